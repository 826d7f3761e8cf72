//! `/channels/{service}`: where the chat services deliver what people say.

use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::request::read_small;
use super::response::{refusal, whole};
use super::{Body, plain};
use crate::broker::Broker;
use crate::channels;
use crate::config::Size;
use crate::model::{Channel, Refusal};
use crate::rooms::Rooms;

pub(super) const PATH: &str = "/channels/";
/// WhatsApp's batches are the largest, at 3 MB.
const LARGEST: Size = Size(4 << 20);

pub(super) async fn serve(
    broker: Arc<Broker>,
    rooms: Arc<Rooms>,
    channel: Channel,
    head: Parts,
    body: Incoming,
) -> Response<Body> {
    let directory = broker.directory.load_full();
    if !directory.config.destinations.values().any(|destination| destination.channel() == channel) {
        return plain(StatusCode::NOT_FOUND, "This gateway has no destination on that service.\n");
    }
    let mut heard = match read_small(&broker, &head, body, LARGEST).await {
        Ok((content, _lease)) => channels::hear(&directory, channel, &Request::from_parts(head, content)),
        Err(refused) => return refusal(refused),
    };
    if heard.is_empty() {
        return plain(StatusCode::UNAUTHORIZED, "The request is not signed as its service signs them.\n");
    }
    let answer = heard.iter_mut().find_map(|(_, heard)| heard.answer.take());
    // In a task of its own, since the services hang up after three seconds.
    let acted = tokio::spawn(async move {
        for (destination, heard) in &heard {
            for event in &heard.events {
                if !rooms.hear_chat(destination, event).await.ok()? {
                    broker.hear_person(destination, event).await.ok()?;
                }
            }
        }
        Some(())
    });
    match (acted.await, answer) {
        (Ok(Some(())), Some((media_type, body))) => whole(media_type, body),
        (Ok(Some(())), None) => plain(StatusCode::OK, ""),
        _ => refusal(Refusal::store_failing()),
    }
}
