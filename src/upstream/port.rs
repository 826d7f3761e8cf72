//! One way to call an agent, and all that the bindings share: what is asked, and how answers are read.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::Uri;
use http::header::USER_AGENT;

use super::credential::Authorization;
use super::http::{Channel, Client, Headers, PRODUCT};
use super::voucher::{LEGATE_CHAIN, Signer, Voucher};
use super::{A2A_VERSION, Call, Fault, Passed, Progress, grpc, json};
use crate::config::Limits;
use crate::model::Budget;
use crate::protocol::chain_token::Asked;
use crate::protocol::{Binding, Decode, Fields, Operation, Version, encode_query, jsonrpc, rest};
use crate::vault::hide_run_tokens;

pub(super) struct Port {
    pub line: Line,
    pub tenant: Option<String>,
    pub streams: bool,
    /// Its card may say 1.0 of an agent that turns out to have only the methods of 0.3.
    speaks_v0_3: AtomicBool,
}

pub(super) enum Line {
    JsonRpc(Arc<Client>, Uri),
    Rest(Arc<Client>, Uri),
    Grpc(Channel),
}

/// One call, as any binding is to send it.
pub(super) struct Outgoing<'a> {
    pub call: &'a Call,
    pub operation: Operation,
    pub version: Version,
    pub tenant: Option<&'a str>,
    pub headers: Headers,
    pub limits: &'a Limits,
    pub budget: &'a Budget,
    pub sent: &'a Arc<Progress>,
    signing: Option<(&'a Signer, &'a Voucher)>,
}

/// An answer's messages, each as JSON.
pub(super) enum Messages {
    Whole(Option<Bytes>),
    Events(json::Events),
    Frames(Box<grpc::Frames>),
}

pub(super) struct Answer<T> {
    messages: Messages,
    reader: Reader,
    item: std::marker::PhantomData<fn() -> T>,
}

pub(super) struct Reader {
    binding: Binding,
    pub authorization: Option<Authorization>,
    max_depth: usize,
}

impl Port {
    pub fn new(line: Line, version: Version, tenant: Option<String>, streams: bool) -> Self {
        Self { line, tenant, streams, speaks_v0_3: AtomicBool::new(version == Version::V0_3) }
    }

    pub fn binding(&self) -> Binding {
        match self.line {
            Line::JsonRpc(..) => Binding::JsonRpc,
            Line::Rest(..) => Binding::Rest,
            Line::Grpc(_) => Binding::Grpc,
        }
    }

    pub fn version(&self) -> Version {
        if self.speaks_v0_3.load(Ordering::Relaxed) { Version::V0_3 } else { Version::V1_0 }
    }

    pub fn fall_back_to_v0_3(&self) {
        self.speaks_v0_3.store(true, Ordering::Relaxed);
    }

    pub async fn call<T: for<'t> Decode<'t>>(
        &self,
        call: &Call,
        version: Version,
        Circumstances { limits, budget, authorization, passed, signing, progress }: Circumstances<'_>,
    ) -> Result<Answer<T>, Fault> {
        let operation = match call {
            Call::Send { .. } if self.streams => Operation::SendStreamingMessage,
            Call::Send { .. } => Operation::SendMessage,
            Call::Get { .. } => Operation::GetTask,
            Call::Cancel { .. } => Operation::CancelTask,
            Call::Subscribe { .. } => Operation::SubscribeToTask,
            Call::ExtendedCard => Operation::GetExtendedAgentCard,
        };
        progress.streams.store(operation.streams(), Ordering::Relaxed);
        let mut headers = Headers::new();
        authorization.iter().for_each(|given| headers.add(&given.name, &given.value));
        passed.iter().for_each(|passed| passed.write_headers(version, &mut headers));
        if !passed.is_some_and(Passed::names_user_agent) {
            headers.add(&USER_AGENT, PRODUCT);
        }
        if let Call::Send { run: Some(run), .. } = call {
            run.write_headers(&mut headers);
        }
        headers.add(&A2A_VERSION, version.as_str());

        let tenant = self.tenant.as_deref().filter(|_| version == Version::V1_0);
        let outgoing = Outgoing { call, operation, version, tenant, headers, limits, budget, sent: progress, signing };
        let reader = Reader { binding: self.binding(), authorization, max_depth: limits.max_json_depth };
        let (headers, messages) = match &self.line {
            Line::JsonRpc(client, path) => json::call_rpc(client, path, outgoing, &reader).await?,
            Line::Rest(client, base) => Box::pin(json::call_rest(client, base, outgoing, &reader)).await?,
            Line::Grpc(channel) => Box::pin(grpc::call(channel, outgoing, &reader)).await?,
        };
        passed.iter().for_each(|passed| passed.note_answer(&headers));
        Ok(Answer { messages, reader, item: std::marker::PhantomData })
    }
}

/// What goes with a call, whatever it is.
#[derive(Clone)]
pub(super) struct Circumstances<'a> {
    pub limits: &'a Limits,
    pub budget: &'a Budget,
    pub authorization: Option<Authorization>,
    pub passed: Option<&'a Passed>,
    pub signing: Option<(&'a Signer, &'a Voucher)>,
    pub progress: &'a Arc<Progress>,
}

impl Outgoing<'_> {
    pub fn sign(&mut self, asked: Asked<'_>) {
        if let Some(token) = self.signing.and_then(|(signer, voucher)| signer.sign(voucher, asked)) {
            self.headers.add(&LEGATE_CHAIN, token);
        }
    }

    pub fn write_params(&self, tenant: Option<&str>, out: &mut Vec<u8>) {
        match self.call {
            Call::Send { request, .. } => {
                // The point of an early answer is the task's id. With that known, it could only show the old state.
                let return_immediately = !self.operation.streams() && request.message.task_id.is_none();
                request.encode_params(return_immediately, tenant, self.version, out);
            }
            Call::Cancel { task, extra } => encode_query(Some(task), tenant, extra, out),
            call => encode_query(call.task(), tenant, &Fields::default(), out),
        }
    }
}

impl Reader {
    pub fn hide_secrets(&self, content: Bytes) -> Bytes {
        hide_run_tokens(content, self.authorization.as_ref().and_then(Authorization::secret))
    }

    pub fn read<T: for<'t> Decode<'t>>(&self, json: Bytes) -> Result<T, Fault> {
        let json = self.hide_secrets(json);
        let decode = if self.binding == Binding::JsonRpc { jsonrpc::decode_answer } else { rest::decode_answer };
        decode(&json, self.max_depth).map_err(Fault::Nonsense)?.map_err(Fault::Answered)
    }
}

impl<T: for<'t> Decode<'t>> Answer<T> {
    /// The error that it is, if that has come whole.
    pub fn unless_error(self) -> Result<Self, Fault> {
        const LARGEST_LOOKED_AT: usize = 4096;
        match &self.messages {
            Messages::Whole(Some(json))
                if json.len() <= LARGEST_LOOKED_AT && memchr::memmem::find(json, b"\"error\"").is_some() =>
            {
                self.reader.read::<T>(json.clone()).map(|_| self)
            }
            _ => Ok(self),
        }
    }

    pub async fn first(mut self) -> Result<T, Fault> {
        self.next().await.unwrap_or_else(|| Err(Fault::empty()))
    }
}

impl<T: for<'t> Decode<'t>> Stream for Answer<T> {
    type Item = Result<T, Fault>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { messages, reader, .. } = &mut *self;
        match messages {
            Messages::Whole(json) => Poll::Ready(json.take().map(|json| reader.read(json))),
            Messages::Events(events) => events.poll_next(cx, reader).map(Result::transpose),
            Messages::Frames(frames) => frames.poll_next(cx, reader).map(|next| next.map(|json| reader.read(json?))),
        }
    }
}
