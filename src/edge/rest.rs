//! The HTTP+JSON binding, toward callers.

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{Response, StatusCode};
use hyper::body::Incoming;

use super::Body;
use super::replying::{Wire, respond};
use super::request::{receive, stated_version, wrong_media_type};
use super::response::{JSON, whole, with_status};
use crate::broker::Broker;
use crate::model::Principal;
use crate::protocol::rest::{MEDIA_TYPE, Route, encode_error};
use crate::protocol::{Error, Version};

struct Rest {
    media_type: &'static str,
    streams: bool,
}

pub(super) async fn serve(
    broker: Arc<Broker>,
    agent: Principal,
    route: Route,
    head: Parts,
    body: Incoming,
) -> Response<Body> {
    let header =
        |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase();
    let (accepted, given) = (header(ACCEPT), header(CONTENT_TYPE));
    let wanted = if accepted.contains("json") { &accepted } else { &given };
    let wire = Rest {
        media_type: if wanted.contains(MEDIA_TYPE) { MEDIA_TYPE } else { JSON },
        streams: route.operation.streams(),
    };

    let target = head.uri.query().map_or_else(|| route.path.clone(), |query| format!("{}?{query}", route.path));
    let (call, json) = match receive(&broker, Some(&agent), &head, body)
        .await
        .and_then(|received| received.into_call(&broker, agent, &head, &target))
    {
        Ok(received) => received,
        Err(refusal) => return wire.error(&refusal.into()),
    };
    if let Some(error) = wrong_media_type(&head.headers).filter(|_| !json.is_empty()) {
        // This one is about the request itself, for which HTTP has a status. The mapped 400 is about a message's parts.
        return wire.error_with(StatusCode::UNSUPPORTED_MEDIA_TYPE.as_u16(), &error.into());
    }
    let max_depth = broker.directory.load().config.limits.max_json_depth;
    let request = route.decode(head.uri.query().unwrap_or_default(), &json, stated_version(&head), max_depth);
    drop((head, json));
    respond(wire, broker, call, request).await
}

pub(super) fn error(error: &Error) -> Response<Body> {
    Rest { media_type: JSON, streams: false }.error(error)
}

impl Rest {
    fn error(&self, error: &Error) -> Response<Body> {
        self.error_with(error.http_status(), error)
    }

    fn error_with(&self, status: u16, error: &Error) -> Response<Body> {
        let mut json = Vec::new();
        encode_error(status, error, &mut json);
        with_status(status, error.retry_after(), whole(self.media_type, json))
    }
}

impl Wire for Rest {
    const HAS_ERRORS_IN_BODY: bool = false;

    fn version(&self) -> Version {
        Version::V1_0
    }

    fn streams(&self) -> bool {
        self.streams
    }

    fn media_type(&self) -> &'static str {
        self.media_type
    }

    fn write_result(&self, out: &mut Vec<u8>, result: impl FnOnce(&mut Vec<u8>)) {
        result(out);
    }

    fn write_error(&self, error: &Error, out: &mut Vec<u8>) {
        encode_error(error.http_status(), error, out);
    }

    fn failure(&self, error: &Error) -> Option<Response<Body>> {
        Some(self.error(error))
    }
}
