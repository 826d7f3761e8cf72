//! What orchestrators read. It needs no token, and takes any `Host`.

use http::{Method, Request, Response, StatusCode};

use crate::broker::Broker;
use crate::edge::{Body, plain};

/// `None` for a request that is none of these.
pub(super) fn answer<B>(broker: &Broker, request: &Request<B>) -> Option<Response<Body>> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return None;
    }
    Some(match request.uri().path().trim_end_matches('/') {
        "/healthz" => plain(StatusCode::OK, "Alive.\n"),
        "/readyz" => match broker.unreadiness() {
            Some(cause) => plain(StatusCode::SERVICE_UNAVAILABLE, cause),
            None => plain(StatusCode::OK, "Ready.\n"),
        },
        _ => return None,
    })
}
