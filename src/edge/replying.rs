//! Turns the broker's reply into an HTTP response, and keeps the caller listening while there is nothing to say.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{CACHE_CONTROL, USER_AGENT};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::Frame;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::response::{JSON, with_type};
use super::{Body, plain};
use crate::broker::{Broker, Call, Feed, News, Reply};
use crate::model::{Budget, boxed};
use crate::protocol::{Encode, Error, History, ProtocolError, Request, Version, sse};
use crate::rooms::WAIT;

/// Python clients give up after 5 silent seconds.
const HEARTBEAT: Duration = Duration::from_secs(3);

const USUAL_ANSWER: usize = 4096;

/// How a binding wraps results and errors.
pub(super) trait Wire: Send + Unpin + 'static {
    /// Whether an error needs no HTTP status, so that the response may begin before its outcome is known.
    const HAS_ERRORS_IN_BODY: bool;

    fn version(&self) -> Version;

    fn streams(&self) -> bool;

    fn media_type(&self) -> &'static str;

    fn write_result(&self, out: &mut Vec<u8>, result: impl FnOnce(&mut Vec<u8>));

    fn write_error(&self, error: &Error, out: &mut Vec<u8>);

    /// The whole response for an error that has an HTTP status of its own.
    fn failure(&self, error: &Error) -> Option<Response<Body>>;
}

enum Stage {
    Asking(BoxFuture<'static, Result<Reply, Error>>),
    Streaming { feed: Feed, history: History },
    Done,
}

struct Replying<W> {
    wire: W,
    stage: Stage,
    budget: Budget,
}

/// The rest of a response whose head has been sent.
struct Remainder<W> {
    replying: Replying<W>,
    first: Option<Bytes>,
    silence: Pin<Box<Sleep>>,
}

pub(super) fn respond<W: Wire>(
    wire: W,
    broker: Arc<Broker>,
    call: Call,
    request: Result<Request, ProtocolError>,
) -> impl Future<Output = Response<Body>> {
    let (passed, budget) = (call.passed.clone(), broker.budget.clone());
    let stage = Stage::Asking(boxed(|| async move { broker.handle(call, request?).await }));
    begin(Replying { wire, stage, budget }).map(move |mut response| {
        passed.iter().for_each(|passed| passed.write_activated(response.headers_mut()));
        response
    })
}

async fn begin<W: Wire>(mut replying: Replying<W>) -> Response<Body> {
    let patience = if W::HAS_ERRORS_IN_BODY || replying.wire.streams() { HEARTBEAT } else { Duration::MAX };
    let first = match timeout(patience, poll_fn(|cx| replying.poll_chunk(cx))).await {
        Ok(Ok(chunk)) => chunk,
        Ok(Err(error)) if let Some(response) = replying.wire.failure(&error) => return response,
        Ok(Err(error)) => replying.error_chunk(&error),
        Err(_) => replying.heartbeat(),
    };
    let streams = replying.wire.streams();
    let media_type = if streams { sse::MEDIA_TYPE } else { replying.wire.media_type() };
    let body = match replying.stage {
        Stage::Done => Either::Left(Full::new(first)),
        _ => Either::Right(
            Remainder { replying, first: Some(first), silence: Box::pin(sleep(HEARTBEAT)) }.boxed_unsync(),
        ),
    };
    if matches!(body, Either::Right(_)) { open_response(media_type, body) } else { with_type(media_type, body) }
}

/// For an answer that a library makes whole. If it is slow, the response begins without it, as events or as JSON.
pub(super) async fn keep_alive(
    answer: impl Future<Output = Option<Response<Bytes>>> + Send + 'static,
    as_events: bool,
    is_silent: bool,
) -> Response<Body> {
    let mut answer = Box::pin(answer);
    match timeout(if is_silent { Duration::MAX } else { HEARTBEAT }, &mut answer).await {
        Ok(Some(response)) => return response.map(|content| Either::Left(Full::new(content))),
        Ok(None) => return plain(StatusCode::BAD_REQUEST, "The request could not be read.\n"),
        Err(_) => {}
    }
    let heartbeat = move || Bytes::from_static(if as_events { sse::COMMENT } else { b" " });
    let rest = stream::unfold(Some(answer), move |answer| async move {
        let mut answer = answer?;
        let Ok(response) = timeout(HEARTBEAT, &mut answer).await else { return Some((heartbeat(), Some(answer))) };
        let (json, mut event) = (response?.into_body(), Vec::new());
        if !as_events {
            return Some((json, None));
        }
        sse::encode(&mut event, |out| out.extend_from_slice(&json));
        Some((event.into(), None))
    });
    let body = StreamBody::new(stream::iter([heartbeat()]).chain(rest).map(|chunk| Ok(Frame::data(chunk))));
    open_response(if as_events { sse::MEDIA_TYPE } else { JSON }, Either::Right(body.boxed_unsync()))
}

fn open_response(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = with_type(media_type, body);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // Tells nginx not to hold back the events and the heartbeats.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

impl<W: Wire> Replying<W> {
    /// An error is returned as such only if nothing came before it in the same chunk.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        if let Stage::Asking(reply) = &mut self.stage {
            let reply = ready!(reply.as_mut().poll(cx));
            self.stage = Stage::Done;
            match reply? {
                Reply::Stream { feed, history } => self.stage = Stage::Streaming { feed, history },
                Reply::Answer(answer) => {
                    let mut out = Vec::with_capacity(USUAL_ANSWER);
                    self.wire.write_result(&mut out, |out| answer.encode(self.wire.version(), out));
                    return Poll::Ready(Ok(self.budget.counted(out)));
                }
            }
        }
        let Stage::Streaming { feed, history } = &mut self.stage else { return Poll::Ready(Ok(Bytes::new())) };
        let (News { events, end }, history) = (ready!(feed.poll_news(cx)), *history);
        if end.is_some() {
            self.stage = Stage::Done;
        }
        let mut out = Vec::with_capacity(events.iter().map(|event| event.size()).sum());
        for (index, event) in events.iter().enumerate() {
            let is_last = matches!(end, Some(Ok(()))) && index + 1 == events.len();
            let write = |out: &mut Vec<u8>| event.encode_for(history, is_last, self.wire.version(), out);
            sse::encode(&mut out, |out| self.wire.write_result(out, write));
        }
        match end {
            Some(Err(error)) if events.is_empty() => return Poll::Ready(Err(error)),
            Some(Err(error)) => out.extend_from_slice(&self.error_chunk(&error)),
            _ => {}
        }
        Poll::Ready(Ok(self.budget.counted(out)))
    }

    fn error_chunk(&self, error: &Error) -> Bytes {
        let mut out = Vec::new();
        if self.wire.streams() {
            out.extend_from_slice(if W::HAS_ERRORS_IN_BODY { b"" } else { b"event: error\n" });
            sse::encode(&mut out, |out| self.wire.write_error(error, out));
        } else {
            self.wire.write_error(error, &mut out);
        }
        out.into()
    }

    fn heartbeat(&self) -> Bytes {
        Bytes::from_static(if self.wire.streams() { sse::COMMENT } else { b" " })
    }
}

impl<W: Wire> hyper::body::Body for Remainder<W> {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { replying, first, silence } = &mut *self;
        let chunk = match first.take() {
            Some(chunk) => chunk,
            None if matches!(replying.stage, Stage::Done) => return Poll::Ready(None),
            None => match replying.poll_chunk(cx) {
                Poll::Ready(chunk) => chunk.unwrap_or_else(|error| replying.error_chunk(&error)),
                Poll::Pending => {
                    ready!(silence.as_mut().poll(cx));
                    replying.heartbeat()
                }
            },
        };
        silence.as_mut().reset(Instant::now() + HEARTBEAT);
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }
}

/// Whoever waits on an inbox has chosen for how long, and thousands of them must cost nothing. So they get no heartbeat,
/// unless they use the client that would give up.
pub(super) fn is_silent_wait(request: &http::Request<Bytes>) -> bool {
    const LARGEST_WAIT: usize = 16 * 1024;
    let is_impatient =
        request.headers().get(USER_AGENT).is_some_and(|name| name.as_bytes().starts_with(b"python-httpx"));
    let body = request.body();
    let names_it = |call: serde_json::Value| call["method"] == WAIT || call["params"]["name"] == WAIT;
    !is_impatient
        && body.len() <= LARGEST_WAIT
        && memchr::memmem::find(body, WAIT.as_bytes()).is_some()
        && serde_json::from_slice(body).is_ok_and(names_it)
}
