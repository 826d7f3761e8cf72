//! The JSON-RPC and HTTP+JSON bindings, toward agents.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::TryFutureExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, StatusCode, Uri};

use super::Fault;
use super::http::{Answer, Body, Client, Headers};
use super::port::{Messages, Outgoing, Reader};
use crate::config::{Limits, Size};
use crate::model::{Budget, Lease};
use crate::protocol::chain_token::Asked;
use crate::protocol::{Decode, Event, Operation, jsonrpc, rest, sse};

const JSON: &str = "application/json";
const LARGEST_ERROR: Size = Size(64 * 1024);
const ERROR_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Events {
    /// `None` once it has ended.
    body: Option<Body>,
    decoder: sse::Decoder,
    max_event: Size,
    room: Room,
}

/// An answer's share of `limits.max_buffered` while it arrives.
struct Room {
    lease: Lease,
    limit: Size,
}

impl Room {
    /// The fault is that of a broken link, after which the agent is asked for the task again.
    fn hold(&mut self, bytes: usize) -> Result<(), Fault> {
        let is_held = self.lease.may_hold(bytes, self.limit.0);
        is_held.ok_or_else(|| Fault::Broken("the gateway holds limits.max_buffered of content".into()))
    }
}

pub(super) fn call_rpc<'a>(
    client: &'a Arc<Client>,
    path: &Uri,
    mut outgoing: Outgoing<'a>,
    reader: &'a Reader,
) -> impl Future<Output = Result<(Headers, Messages), Fault>> + use<'a> {
    let body =
        jsonrpc::encode_call(outgoing.operation, outgoing.version, |out| outgoing.write_params(outgoing.tenant, out));
    outgoing.sign(Asked { verb: "POST", target: "", body: &body });
    send(client, (&Method::POST, path), body, outgoing, reader)
}

pub(super) async fn call_rest(
    client: &Arc<Client>,
    base: &Uri,
    mut outgoing: Outgoing<'_>,
    reader: &Reader,
) -> Result<(Headers, Messages), Fault> {
    let (verb, below) = rest::address(outgoing.operation, outgoing.tenant, outgoing.call.task().unwrap_or_default());
    let query = base.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = format!("{}{below}{query}", base.path().trim_end_matches('/')).parse();
    let path = path.map_err(|_| Fault::NotSent("its task's id does not fit in a URL".into()))?;
    let mut body = Vec::new();
    if verb == Method::POST && outgoing.operation != Operation::SubscribeToTask {
        outgoing.write_params(None, &mut body);
    }
    outgoing.sign(Asked { verb: verb.as_str(), target: &format!("{below}{query}"), body: &body });
    send(client, (&verb, &path), body, outgoing, reader).await
}

fn send<'a>(
    client: &'a Arc<Client>,
    line: (&Method, &Uri),
    body: Vec<u8>,
    Outgoing { operation, mut headers, limits, budget, sent, .. }: Outgoing<'a>,
    reader: &'a Reader,
) -> impl Future<Output = Result<(Headers, Messages), Fault>> + use<'a> {
    if !body.is_empty() {
        // Every server takes this type, where some refuse `application/a2a+json`.
        headers.add(&CONTENT_TYPE, JSON);
    }
    headers.add(&ACCEPT, if operation.streams() { sse::MEDIA_TYPE } else { JSON });
    client.exchange(line, headers, body.into(), &sent.sent).and_then(|answer| open(answer, limits, budget, reader))
}

async fn open(
    Answer { status, headers, body }: Answer,
    limits: &Limits,
    budget: &Budget,
    reader: &Reader,
) -> Result<(Headers, Messages), Fault> {
    if !status.is_success() {
        return Err(Box::pin(refusal(status, body, reader)).await);
    }
    let media_type = headers.all(&CONTENT_TYPE).next().and_then(|value| value.get(..sse::MEDIA_TYPE.len()));
    let mut room = Room { lease: budget.lease(), limit: limits.max_buffered };
    let messages = if media_type.is_some_and(|given| given.eq_ignore_ascii_case(sse::MEDIA_TYPE.as_bytes())) {
        let max_event = limits.max_event;
        Messages::Events(Events { body: Some(body), decoder: sse::Decoder::new(max_event.0), max_event, room })
    } else {
        Messages::Whole(Some(body.collect_while("max_response", limits.max_response, |bytes| room.hold(bytes)).await?))
    };
    Ok((headers, messages))
}

/// A2A's own errors come with these statuses. Others are about the gateway, not the caller.
async fn refusal(status: StatusCode, body: Body, reader: &Reader) -> Fault {
    let is_about_the_call = matches!(status.as_u16(), 400 | 404 | 409 | 415 | 422 | 500 | 501);
    let json = tokio::time::timeout(ERROR_TIMEOUT, body.collect("", LARGEST_ERROR)).await;
    match json.ok().and_then(Result::ok).map(|json| reader.read::<Event>(json)) {
        Some(Err(Fault::Answered(error))) if is_about_the_call || error.as_refusal().is_some() => {
            Fault::Answered(error)
        }
        _ => Fault::Status(status),
    }
}

impl Events {
    pub fn poll_next<T: for<'t> Decode<'t>>(
        &mut self,
        cx: &mut Context<'_>,
        reader: &Reader,
    ) -> Poll<Result<Option<T>, Fault>> {
        while let Some(body) = &mut self.body {
            let too_large = |_| Fault::TooLarge { setting: "max_event", limit: self.max_event };
            match self.decoder.next_event().map_err(too_large)? {
                Some(data) if is_filler(&data) => {}
                Some(json) => return Poll::Ready(reader.read(json).map(Some)),
                None => {
                    self.room.hold(self.decoder.held())?;
                    match ready!(body.poll_chunk(cx))? {
                        Some(chunk) => self.decoder.feed(chunk),
                        None => self.body = None,
                    }
                }
            }
        }
        Poll::Ready(match self.decoder.finish().filter(|data| !is_filler(data)).map(|json| reader.read(json)) {
            Some(Err(Fault::Nonsense(_))) => Err(Fault::Broken("the stream ended inside an event".into())),
            last => last.transpose(),
        })
    }
}

/// Servers that are built for chat keep a stream alive or end it with data such as `ping`, `{}` or `[DONE]`.
fn is_filler(data: &[u8]) -> bool {
    matches!(data.trim_ascii(), b"{}") || !data.trim_ascii_start().starts_with(b"{")
}

impl Drop for Events {
    fn drop(&mut self) {
        self.body.take().into_iter().for_each(Body::finish);
    }
}
