//! What `/rpc` and `/mcp` share: a request's credential and headers, and the way from them into an operation.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request};
use hyper::body::Incoming;
use serde_json::value::RawValue;

use super::request::{ClientChain, receive, shown};
use crate::broker::delegation::{Invocation, Operation};
use crate::broker::{Broker, Caller};
use crate::model::{Lease, Principal, Refusal};
use crate::protocol::{Error, check_json};
use crate::rooms::Rooms;
use crate::upstream::LEGATE_CHAIN;
use crate::vault::hide_run_tokens_in_text;

#[derive(Clone)]
pub(super) struct Session {
    pub broker: Arc<Broker>,
    pub rooms: Arc<Rooms>,
    headers: Arc<HeaderMap>,
    certificates: Option<ClientChain>,
}

impl Session {
    /// Authenticates, reads the body, and returns the request with its session among its extensions.
    pub async fn open(
        broker: Arc<Broker>,
        rooms: Arc<Rooms>,
        mut head: Parts,
        body: Incoming,
    ) -> Result<Request<Bytes>, Refusal> {
        head.headers.remove(LEGATE_CHAIN);
        // No agent has that name, so no anonymous caller passes.
        let content = receive(&broker, Some(&Principal::plan()), &head, body).await?.content;
        head.extensions.insert(Self {
            broker,
            rooms,
            headers: Arc::new(head.headers.clone()),
            certificates: head.extensions.get().cloned(),
        });
        Ok(Request::from_parts(head, content))
    }

    /// Asked for each call, since a WebSocket outlasts a run token or a key.
    pub async fn caller(&self) -> Result<Caller, Refusal> {
        self.broker.authenticate(shown(&self.headers, self.certificates.as_ref())).await?.elsewhere()
    }

    /// The lease covers the result.
    pub async fn invoke(
        &self,
        operation: &Operation,
        params: &str,
        room: usize,
    ) -> Result<(Box<RawValue>, Lease), Error> {
        let (caller, mut lease, directory) =
            (self.caller().await?, self.broker.budget.lease(), self.broker.directory.load_full());
        let limits = &directory.config.limits;
        lease.try_grow(params.len(), limits.max_buffered.0)?;
        check_json(params, limits.max_json_depth)?;
        let invocation = Invocation {
            broker: self.broker.clone(),
            caller,
            headers: self.headers.clone(),
            room,
            lease,
            client: self.rooms.clone(),
        };
        let invoked = operation.invoke(invocation, &hide_run_tokens_in_text(params));
        let (result, mut lease) = (invoked.await?, self.broker.budget.lease());
        if operation.is_read_only {
            lease.try_grow(0, limits.max_buffered.0)?;
        }
        lease.resize(result.get().len());
        Ok((result, lease))
    }
}
