//! `/rooms/{org}/{name}`: a room's history, which for a public room needs no key, and its GitHub webhook.

use std::collections::HashMap;
use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response, StatusCode};
use hyper::body::Incoming;

use super::request::{read_small, visitor};
use super::response::{JSON, whole};
use super::{Body, plain, rest};
use crate::broker::Broker;
use crate::broker::delegation::invalid;
use crate::config::Size;
use crate::model::{Principal, Reason};
use crate::protocol::Error;
use crate::rooms::{Browse, Delivered, Rooms};

pub(super) const PATH: &str = "/rooms/";
/// GitHub sends nothing larger.
const LARGEST_EVENT: Size = Size(25 << 20);

/// `below` is what follows the room's name.
pub(super) async fn serve(
    broker: &Broker,
    rooms: &Arc<Rooms>,
    (room, below): (Principal, &str),
    head: &Parts,
    body: Incoming,
) -> Response<Body> {
    let served = match (&head.method, below.trim_matches('/')) {
        (&Method::POST, "github") => hear_github(broker, rooms, &room, head, body).await,
        (&Method::GET | &Method::HEAD, below) => read(broker, rooms, &room, below, head).await,
        _ => Ok(plain(StatusCode::METHOD_NOT_ALLOWED, "A room is read here. Its other operations are at /rpc.\n")),
    };
    served.unwrap_or_else(|error| rest::error(&error))
}

async fn read(
    broker: &Broker,
    rooms: &Rooms,
    room: &Principal,
    below: &str,
    head: &Parts,
) -> Result<Response<Body>, Error> {
    let caller = visitor(broker, head).await?.elsewhere()?;
    caller.check_tool("room_read")?;
    let query: HashMap<_, _> = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    let number = |name: &str| {
        query.get(name).map(|text| text.parse().map_err(|_| invalid(format!("{name} must be a number")))).transpose()
    };
    let json = match below.parse() {
        Ok(number) => rooms.read_whole(room, Some(caller.name()), number).await.map(|whole| serde_json::to_vec(&whole)),
        Err(_) if below.is_empty() => {
            let limit = number("limit")?.map(|limit: u64| limit.try_into().unwrap_or(usize::MAX));
            let browse = Browse {
                thread: number("thread")?,
                after: number("after")?,
                before: number("before")?,
                around: number("around")?,
                limit,
            };
            rooms.read(room, Some(caller.name()), &browse).await.map(|page| serde_json::to_vec(&page))
        }
        Err(_) => Err(invalid("after a room's name comes only a message's number")),
    };
    match json {
        Err(error) if error.reason() != Some(Reason::Overloaded) => {
            Ok(plain(StatusCode::NOT_FOUND, "There is no such room or message that you may read.\n"))
        }
        json => Ok(whole(JSON, broker.budget.counted(json?.unwrap_or_default()))),
    }
}

async fn hear_github(
    broker: &Broker,
    rooms: &Arc<Rooms>,
    room: &Principal,
    head: &Parts,
    body: Incoming,
) -> Result<Response<Body>, Error> {
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (body, _lease) = read_small(broker, head, body, LARGEST_EVENT).await?;
    let delivered =
        Delivered { event: header("x-github-event"), signature: header("x-hub-signature-256"), body: &body };
    Ok(match rooms.hear_github(room, delivered).await? {
        true => plain(StatusCode::OK, ""),
        false => plain(StatusCode::UNAUTHORIZED, "The request is not signed with the secret of a room's webhook.\n"),
    })
}
