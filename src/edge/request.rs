//! What every binding reads from a request: the credential, the gateway's headers and the body.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, EXPECT};
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use crate::broker::{Broker, Call, Caller};
use crate::config::Limits;
use crate::model::{Lease, Principal, Reason, Refusal};
use crate::upstream::{A2A_VERSION, LEGATE_DEPTH, TRACEPARENT, TraceId};
use crate::vault::hide_run_tokens;

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

pub(super) fn caller(broker: &Broker, headers: &HeaderMap) -> Result<Caller, Refusal> {
    let other = || headers.get(API_KEY).or(headers.get(AUTHORIZATION)).map(|value| value.as_bytes());
    broker.authenticate(bearer_token(headers).or_else(other))
}

/// The `A2A-Version` header, or the query parameter of that name.
pub(super) fn stated_version(head: &Parts) -> Option<&str> {
    let in_query = || head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("A2A-Version="));
    head.headers.get(A2A_VERSION).map(|value| value.to_str().unwrap_or("?")).or_else(in_query)
}

/// Authenticates the caller, and only then reads the body.
pub(super) async fn receive(
    broker: &Broker,
    agent: Principal,
    head: &Parts,
    mut body: Incoming,
) -> Result<(Call, Bytes), Refusal> {
    let received = async {
        let caller = caller(broker, &head.headers)?;
        broker.screen(&caller, &agent)?;
        let (directory, mut lease) = (broker.directory.load_full(), broker.budget.lease());
        let content = read(&mut body, &directory.config.limits, &mut lease).await?;
        let stated_depth = head.headers.get_all(LEGATE_DEPTH).iter().filter_map(|value| depth(value.as_bytes())).max();
        let trace = head.headers.get(TRACEPARENT).and_then(|value| TraceId::from_traceparent(value.as_bytes()));
        // An agent that repeats its token in a message would hand it to the next agent, and to the store.
        Ok((Call { caller, agent, stated_depth, trace, lease }, hide_run_tokens(content, None)))
    };
    let received = received.await;
    // Closing on a caller that is still sending would reset the connection before it has read why.
    if received.is_err() && !body.is_end_stream() && !head.headers.contains_key(EXPECT) {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
    received
}

fn depth(digits: &[u8]) -> Option<u32> {
    let digits = str::from_utf8(digits)
        .ok()
        .filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some(digits.parse().unwrap_or(u32::MAX))
}

async fn read(body: &mut Incoming, limits: &Limits, lease: &mut Lease) -> Result<Bytes, Refusal> {
    let stated_length = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let (mut chunks, mut length) = (Vec::new(), 0);
    let reading = async {
        while length.max(stated_length) <= limits.max_request.0 {
            let frame = if body.is_end_stream() { None } else { body.frame().await };
            let Some(frame) = frame else { return Ok(()) };
            let frame =
                frame.map_err(|_| Reason::DeadlineExceeded.because("the request's body broke off; send it again"))?;
            let chunk = frame.into_data().unwrap_or_default();
            lease.try_grow(chunk.len(), limits.max_buffered.0)?;
            length += chunk.len();
            chunks.push(chunk);
        }
        Err(Reason::TooLarge
            .because(format!("the request is larger than limits.max_request, {}; send less", limits.max_request)))
    };
    timeout(limits.body_timeout.0, reading).await.map_err(|_| {
        Reason::DeadlineExceeded
            .because(format!("the request's body did not arrive within limits.body_timeout, {}", limits.body_timeout))
    })??;
    Ok(if chunks.len() == 1 { chunks.swap_remove(0) } else { chunks.concat().into() })
}
