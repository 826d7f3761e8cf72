//! The JSON-RPC binding, toward agents.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::Stream;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::Full;

use super::credential::Authorization;
use super::http::{Body, Client};
use super::{A2A_VERSION, Call, Fault, Progress};
use crate::config::{Limits, Size};
use crate::protocol::jsonrpc::{decode_answer, encode_call, encode_task_params};
use crate::protocol::{Event, Fields, Operation, Version, is_nested_deeper, sse};
use crate::vault::hide_run_tokens;

const JSON: &str = "application/json";
const LARGEST_ERROR: Size = Size(64 * 1024);

/// Where and how an agent is called.
pub(super) struct Port {
    pub client: Arc<Client>,
    pub path: Uri,
    pub version: Version,
    pub tenant: Option<String>,
    pub streams: bool,
}

pub(super) enum Answer {
    Whole(Option<Event>),
    Stream(EventStream),
}

pub(super) struct EventStream {
    /// `None` once it has ended.
    body: Option<Body>,
    decoder: sse::Decoder,
    reader: Reader,
    max_event: Size,
}

struct Reader {
    authorization: Option<Authorization>,
    max_depth: usize,
}

pub(super) async fn call(
    port: &Port,
    limits: &Limits,
    authorization: Option<Authorization>,
    call: Call,
    progress: &Progress,
) -> Result<Answer, Fault> {
    let reader = Reader { authorization, max_depth: limits.max_json_depth };
    let request = request(port, call, reader.authorization.clone(), progress);
    let (head, body) = port.client.send(request, &progress.sent).await?.into_parts();
    if !head.status.is_success() {
        return Err(Box::pin(reader.refusal(head.status, body)).await);
    }
    let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..sse::MEDIA_TYPE.len()));
    if media_type.is_some_and(|given| given.eq_ignore_ascii_case(sse::MEDIA_TYPE.as_bytes())) {
        let max_event = limits.max_event;
        return Ok(Answer::Stream(EventStream {
            body: Some(body),
            decoder: sse::Decoder::new(max_event.0),
            reader,
            max_event,
        }));
    }
    let json = body.collect("max_response", limits.max_response).await?;
    Ok(Answer::Whole(Some(reader.read(json)?)))
}

fn request(port: &Port, call: Call, authorization: Option<Authorization>, progress: &Progress) -> Request<Full<Bytes>> {
    let (version, tenant) = (port.version, port.tenant.as_deref());
    let mut headers = HeaderMap::with_capacity(16);
    let about = |operation, task: &str, extra: &Fields| {
        (operation, encode_call(operation, version, |out| encode_task_params(task, tenant, extra, out)))
    };
    let (operation, body) = match call {
        Call::Send { request, run } => {
            run.iter().for_each(|run| run.write_headers(&mut headers));
            let operation = if port.streams { Operation::SendStreamingMessage } else { Operation::SendMessage };
            // The point of an early answer is the task's id. With that known, it could only show the old state.
            let return_immediately = !port.streams && request.message.task_id.is_none();
            (
                operation,
                encode_call(operation, version, |out| request.encode_params(return_immediately, tenant, version, out)),
            )
        }
        Call::Get { task } => about(Operation::GetTask, &task, &Fields::default()),
        Call::Cancel { task, extra } => about(Operation::CancelTask, &task, &extra),
        Call::Subscribe { task } => about(Operation::SubscribeToTask, &task, &Fields::default()),
    };
    progress.streams.store(operation.streams(), Ordering::Relaxed);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    headers.insert(ACCEPT, HeaderValue::from_static(if operation.streams() { sse::MEDIA_TYPE } else { JSON }));
    headers.insert(A2A_VERSION, HeaderValue::from_static(version.as_str()));
    headers.extend(authorization.map(|given| (AUTHORIZATION, given.0)));
    let mut request = Request::new(Full::new(body.into()));
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (Method::POST, port.path.clone(), headers);
    request
}

impl Reader {
    fn read(&self, json: Bytes) -> Result<Event, Fault> {
        let json = hide_run_tokens(json, self.authorization.as_ref().and_then(Authorization::secret));
        if is_nested_deeper(&json, self.max_depth) {
            return Err(Fault::Nonsense(format!("it nests deeper than limits.max_json_depth, {}", self.max_depth)));
        }
        decode_answer(&json).map_err(Fault::Nonsense)?.map_err(Fault::Answered)
    }

    /// Some servers send A2A's own errors with an HTTP status. Others are about the gateway, not the caller.
    async fn refusal(&self, status: StatusCode, body: Body) -> Fault {
        let is_about_the_call = matches!(status.as_u16(), 400 | 404 | 409 | 415 | 422 | 500 | 501);
        let json = tokio::time::timeout(std::time::Duration::from_secs(5), body.collect("", LARGEST_ERROR)).await;
        match json.ok().and_then(Result::ok).map(|json| self.read(json)) {
            Some(Err(Fault::Answered(error))) if is_about_the_call || error.as_refusal().is_some() => {
                Fault::Answered(error)
            }
            _ => Fault::Status(status),
        }
    }
}

impl EventStream {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>, Fault>> {
        while let Some(body) = &mut self.body {
            let next = self
                .decoder
                .next_event()
                .map_err(|_| Fault::TooLarge { setting: "max_event", limit: self.max_event })?;
            if let Some(json) = next {
                return Poll::Ready(self.reader.read(json).map(Some));
            }
            match ready!(body.poll_chunk(cx))? {
                Some(chunk) => self.decoder.feed(chunk),
                None => self.body = None,
            }
        }
        Poll::Ready(match self.decoder.finish().map(|json| self.reader.read(json)) {
            Some(Err(Fault::Nonsense(_))) => Err(Fault::Broken("the stream ended inside an event".into())),
            last => last.transpose(),
        })
    }
}

impl Stream for Answer {
    type Item = Result<Event, Fault>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match &mut *self {
            Self::Whole(event) => Poll::Ready(event.take().map(Ok)),
            Self::Stream(stream) => stream.poll_event(cx).map(Result::transpose),
        }
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        self.body.take().into_iter().for_each(Body::finish);
    }
}
