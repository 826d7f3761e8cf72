//! What the chat services' HTTP APIs have in common.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use serde_json::Value;

use crate::config::TokenSource;
use crate::outbox::Failure;
use crate::upstream::Services;

pub(super) const JSON: &str = "application/json";

pub(super) fn token(services: &Services, source: &TokenSource) -> Result<String, Failure> {
    services.credential(source).text().map_err(Failure::passing)
}

pub(super) fn address(configured: Option<&String>, usual: &str, path: &str) -> String {
    format!("{}/{path}", configured.map_or(usual, |url| url.trim().trim_end_matches('/')))
}

/// An answer that is not JSON reads as null.
pub(super) async fn post(
    services: &Services,
    url: &str,
    headers: &[(HeaderName, String)],
    body: &Value,
) -> Result<Response<Value>, Failure> {
    let mut all = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"))]);
    for (name, value) in headers {
        all.insert(name, value.parse().map_err(|_| Failure::passing("its token is not one line of text".into()))?);
    }
    let answer = services.ask(Method::POST, url, all, body.to_string().into()).await.map_err(Failure::passing)?;
    Ok(answer.map(|body| serde_json::from_slice(&body).unwrap_or_default()))
}

/// `is_final`: the notice itself is refused. Any other failure the operator or time may cure.
pub(super) fn failure(answer: &Response<Value>, said: &Value, is_final: bool, wait: Option<f64>) -> Failure {
    let said: String = text(said).unwrap_or_default().chars().take(200).collect();
    let cause = format!("it answered HTTP {} {said}", answer.status().as_u16()).trim_end().to_owned();
    Failure { is_final, ..Failure::passing(cause) }.waiting_as_told(answer.headers(), wait)
}

pub(super) fn header<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub(super) fn json(request: &Request<Bytes>) -> Value {
    serde_json::from_slice(request.body()).unwrap_or_default()
}

/// A string, or a number as one.
pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into).or_else(|| value.as_number().map(ToString::to_string))
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
