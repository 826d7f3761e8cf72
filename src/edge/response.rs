//! Responses, and the one place where an error gets its HTTP status and headers.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};

use crate::model::Refusal;
use crate::protocol::Error;
use crate::protocol::jsonrpc::Envelope;

pub(super) const JSON: &str = "application/json";

pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, std::io::Error>>;

pub(super) fn with_type(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub fn whole(media_type: &'static str, content: impl Into<Bytes>) -> Response<Body> {
    with_type(media_type, Either::Left(Full::new(content.into())))
}

/// For what is no A2A call, such as a wrong path.
pub fn plain(status: StatusCode, text: &'static str) -> Response<Body> {
    let mut response = whole("text/plain; charset=utf-8", text);
    *response.status_mut() = status;
    response
}

/// A refusal of a request whose body was not read.
pub(super) fn refusal(refusal: Refusal) -> Response<Body> {
    let (error, mut json) = (Error::Refused(refusal), Vec::new());
    Envelope::unknown().encode_error(&error, &mut json);
    with_status(error.http_status(), error.retry_after(), whole(JSON, json))
}

pub(super) fn with_status(status: u16, retry_after: Option<u32>, mut response: Response<Body>) -> Response<Body> {
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"legate\""));
    }
    response.headers_mut().extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
    response
}
