//! The gRPC binding, toward agents.

use std::error::Error as _;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::{CONTENT_TYPE, TE};
use http_body_util::BodyExt;
use tonic::codec::EncodeBody;
use tonic::{Code, Status, Streaming};

use super::Fault;
use super::http::{Channel, Headers, Slot};
use super::port::{Messages, Outgoing, Reader};
use crate::config::Size;
use crate::protocol::chain_token::Asked;
use crate::protocol::grpc::{self, Shape};

/// Room for a task of a million chunks.
const MOST_FIELDS: usize = 4_000_000;

pub(super) struct Frames {
    frames: Streaming<Bytes>,
    shape: Shape,
    limit: (&'static str, Size),
    _slot: Slot,
}

pub(super) async fn call(
    channel: &Channel,
    mut outgoing: Outgoing<'_>,
    reader: &Reader,
) -> Result<(Headers, Messages), Fault> {
    let ((request_shape, shape), mut json) = (grpc::shapes(outgoing.operation), Vec::new());
    outgoing.write_params(outgoing.tenant, &mut json);
    let message = (request_shape.from_json)(&json).map_err(|cause| {
        Fault::Answered(
            crate::protocol::Code::InvalidParams
                .error(format!("Invalid params: the agent speaks gRPC, which cannot carry them: {cause}")),
        )
    })?;
    drop(json);
    outgoing.sign(Asked { verb: "POST", target: outgoing.operation.name(), body: &message });

    let Outgoing { operation, mut headers, limits, sent, .. } = outgoing;
    headers.add(&CONTENT_TYPE, grpc::MEDIA_TYPE);
    headers.add(&TE, "trailers");
    // HTTP/2 shares its connection, so the nearest that can be known of a message's leaving is that it was taken.
    let body = || {
        let progress = sent.clone();
        let taken = stream::iter([Ok(message.clone())]).inspect(move |_| progress.sent.store(true, Ordering::Relaxed));
        EncodeBody::new_client(grpc::Frames, taken, None, None).boxed_unsync()
    };
    let mut headers = headers.to_map();
    // Its own value is marked as sensitive, which keeps it out of the tables of HPACK.
    headers.extend(reader.authorization.clone().map(|given| (given.name, given.value)));
    let (response, slot) =
        channel.send(&format!("{}{}", grpc::SERVICE_PATH, operation.name()), headers, body, &sent.sent).await?;

    let (head, body) = response.into_parts();
    let limit =
        if operation.streams() { ("max_event", limits.max_event) } else { ("max_response", limits.max_response) };
    if let Some(status) = Status::from_header_map(&head.headers).filter(|status| status.code() != Code::Ok) {
        return Err(fault(&status, limit, reader));
    }
    if head.status != StatusCode::OK {
        return Err(Fault::Status(head.status));
    }
    let frames = Streaming::new_response(grpc::Frames, body, head.status, None, Some(limit.1.0));
    Ok((Headers::from(&head.headers), Messages::Frames(Box::new(Frames { frames, shape, limit, _slot: slot }))))
}

impl Frames {
    pub fn poll_next(&mut self, cx: &mut Context<'_>, reader: &Reader) -> Poll<Option<Result<Bytes, Fault>>> {
        self.frames.poll_next_unpin(cx).map(|next| {
            next.map(|frame| {
                let frame = frame.map_err(|status| fault(&status, self.limit, reader))?;
                Ok((self.shape.to_json)(frame, MOST_FIELDS).map_err(Fault::Nonsense)?.to_string().into())
            })
        })
    }
}

fn fault(status: &Status, (setting, limit): (&'static str, Size), reader: &Reader) -> Fault {
    // tonic reports its own troubles as statuses too.
    if status.source().is_some()
        || status.message().starts_with("Unexpected EOF")
        || status.message().starts_with("protocol error: missing grpc-status")
    {
        return Fault::Broken(status.message().into());
    }
    if let Some(mut error) = grpc::decode_error(status) {
        error.message = String::from_utf8_lossy(&reader.hide_secrets(error.message.into())).into();
        return Fault::Answered(error);
    }
    Fault::Status(match status.code() {
        Code::OutOfRange if status.message().contains("decoded message length too large") => {
            return Fault::TooLarge { setting, limit };
        }
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::ResourceExhausted if status.message().contains("larger than max") => StatusCode::PAYLOAD_TOO_LARGE,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    })
}
