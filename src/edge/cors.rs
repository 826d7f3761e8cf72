//! Calls from web pages, which only the configured origins may make.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS, AUTHORIZATION, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::request::API_KEY;
use super::{Body, plain};
use crate::broker::Broker;

const EXPOSED: &str = "A2A-Extensions, X-A2A-Extensions, ETag, Retry-After, WWW-Authenticate";

pub(super) fn allows(broker: &Broker, origin: &HeaderValue) -> bool {
    let is_own =
        || url::Url::parse(&broker.public_url()).is_ok_and(|url| *origin == url.origin().ascii_serialization());
    broker.directory.load().config.server.cors_origins.iter().any(|allowed| allowed == "*" || origin == allowed)
        || is_own()
}

/// The answer to a request that goes no further: a preflight, or one that its origin may not make.
pub(super) fn intercept(head: &Parts, is_allowed: bool) -> Option<Response<Body>> {
    // A browser posts a form from any page without asking, which would reach agents that admit anonymous callers.
    let has_credential = head.headers.contains_key(AUTHORIZATION) || head.headers.contains_key(API_KEY);
    if !is_allowed && (head.method == Method::OPTIONS || !head.method.is_safe() && !has_credential) {
        return Some(forbidden());
    }
    (head.method == Method::OPTIONS).then(|| {
        let mut response = plain(StatusCode::NO_CONTENT, "");
        let headers = response.headers_mut();
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
        headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
        headers.extend(
            head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS).map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())),
        );
        response
    })
}

pub(super) fn forbidden() -> Response<Body> {
    plain(
        StatusCode::FORBIDDEN,
        "Pages of this origin may not call the gateway. The operator can add it to cors_origins.\n",
    )
}

/// `allowed` is the request's origin, if it may read the response.
pub(super) fn mark(allowed: Option<HeaderValue>, response: &mut HeaderMap) {
    response.append(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = allowed {
        response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    }
}
