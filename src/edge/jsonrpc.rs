//! The JSON-RPC binding, toward callers.

use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::Body;
use super::replying::{Wire, respond};
use super::request::{StandIn, receive, stated_version, wrong_media_type};
use super::response::{JSON, refusal, whole, with_status};
use crate::broker::Broker;
use crate::model::{Principal, Reason, Refusal};
use crate::protocol::jsonrpc::{Envelope, decode_call};
use crate::protocol::{Code, Error, Version};

pub(super) async fn serve(broker: Arc<Broker>, agent: Principal, head: Parts, body: Incoming) -> Response<Body> {
    let responding = {
        let (call, json) = match receive(&broker, Some(&agent), &head, body)
            .await
            .and_then(|received| received.into_call(&broker, agent, &head, ""))
        {
            Ok(received) => received,
            Err(refusal) => return refused(refusal),
        };
        let (envelope, request) =
            decode_call(&json, stated_version(&head), broker.directory.load().config.limits.max_json_depth);
        let request =
            request.map_err(|error| wrong_media_type(&head.headers).filter(|_| error.is(Code::Parse)).unwrap_or(error));
        // The head shares the connection's read buffer, which is free for the next request once it is dropped.
        drop(head);
        respond(envelope, broker, call, request)
    };
    responding.await
}

/// An operator's call as `caller`. None of the operator's headers goes with it.
pub async fn serve_as(broker: Arc<Broker>, caller: Principal, agent: Principal, body: Incoming) -> Response<Body> {
    let (mut head, body) = Request::new(body).into_parts();
    head.extensions.insert(StandIn(caller));
    serve(broker, agent, head, body).await
}

/// For a request whose body was not read.
pub(super) fn refused(refused: Refusal) -> Response<Body> {
    let keeps_status = keeps_status(refused.reason);
    let mut response = refusal(refused);
    *response.status_mut() = if keeps_status { response.status() } else { StatusCode::OK };
    response
}

/// The Python SDK hides the body of any status but 200, so only those that proxies and clients act on are kept.
pub(super) fn keeps_status(reason: Reason) -> bool {
    matches!(reason, Reason::Unauthenticated | Reason::TooLarge | Reason::RateLimited | Reason::Overloaded)
}

impl Wire for Envelope {
    const HAS_ERRORS_IN_BODY: bool = true;

    fn version(&self) -> Version {
        self.version
    }

    fn streams(&self) -> bool {
        self.streams
    }

    fn media_type(&self) -> &'static str {
        JSON
    }

    fn write_result(&self, out: &mut Vec<u8>, result: impl FnOnce(&mut Vec<u8>)) {
        self.encode_result(out, result);
    }

    fn write_error(&self, error: &Error, out: &mut Vec<u8>) {
        self.encode_error(error, out);
    }

    fn failure(&self, error: &Error) -> Option<Response<Body>> {
        let status = match error.reason() {
            Some(reason) => keeps_status(reason).then(|| reason.http_status())?,
            // The Python SDK of 0.3 shows an error of a streaming method only if it comes as an event.
            None => (self.version == Version::V1_0).then_some(StatusCode::OK.as_u16())?,
        };
        let mut json = Vec::new();
        self.encode_error(error, &mut json);
        Some(with_status(status, error.retry_after(), whole(JSON, json)))
    }
}
