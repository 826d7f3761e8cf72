//! The HTTP+JSON binding, toward callers.

use std::sync::Arc;

use http::Response;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use hyper::body::Incoming;

use super::Body;
use super::replying::{Wire, respond};
use super::request::{receive, stated_version};
use super::response::{JSON, whole, with_status};
use crate::broker::Broker;
use crate::model::Principal;
use crate::protocol::rest::{MEDIA_TYPE, Route, encode_error};
use crate::protocol::{Code, Error, Version};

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

    let (call, json) = match receive(&broker, Some(&agent), &head, body).await {
        Ok(received) => received.into_call(&broker, agent, &head.headers),
        Err(refusal) => return wire.error(&refusal.into()),
    };
    // `curl -d` says that it sends a form, whatever it sends.
    let is_readable = json.is_empty()
        || ["json", "x-www-form-urlencoded"].iter().any(|kind| given.is_empty() || given.contains(kind));
    let max_depth = broker.directory.load().config.limits.max_json_depth;
    let request =
        match is_readable {
            true => route.decode(head.uri.query().unwrap_or_default(), &json, stated_version(&head), max_depth),
            false => Err(Code::ContentTypeNotSupported
                .error(format!("The request's Content-Type must be {MEDIA_TYPE} or {JSON}"))),
        };
    drop((head, json));
    respond(wire, broker, call, request).await
}

impl Rest {
    fn error(&self, error: &Error) -> Response<Body> {
        let mut json = Vec::new();
        encode_error(error, &mut json);
        with_status(error.http_status(), whole(self.media_type, json))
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
        encode_error(error, out);
    }

    fn failure(&self, error: &Error) -> Option<Response<Body>> {
        Some(self.error(error))
    }
}
