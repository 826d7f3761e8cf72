//! What `/rpc` and `/mcp` share: a request's credential and headers, and the way from them into an operation.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use http::{HeaderMap, Request};
use http_body_util::Full;
use hyper::body::Incoming;

use super::request::{caller, receive};
use crate::broker::delegation::{Invocation, Invoked, Operation};
use crate::broker::{Broker, Caller};
use crate::model::Refusal;
use crate::policy::needs_key;
use crate::protocol::check_depth;
use crate::vault::hide_run_tokens;

#[derive(Clone)]
pub(super) struct Session {
    pub broker: Arc<Broker>,
    headers: Arc<HeaderMap>,
}

impl Session {
    /// Authenticates, reads the body, and returns the request with its session among its extensions.
    pub async fn open(broker: Arc<Broker>, mut head: Parts, body: Incoming) -> Result<Request<Full<Bytes>>, Refusal> {
        // No agent has that name, so no anonymous caller passes.
        let content = receive(&broker, Some(&crate::model::Principal::plan()), &head, body).await?.content;
        head.extensions.insert(Self { broker, headers: Arc::new(head.headers.clone()) });
        Ok(Request::from_parts(head, Full::new(content)))
    }

    /// Asked for each call, since a WebSocket outlasts a run token or a key.
    pub fn caller(&self) -> Result<Caller, Refusal> {
        Some(caller(&self.broker, &self.headers)?).filter(|caller| !caller.name().is_anonymous()).ok_or_else(needs_key)
    }

    pub fn invoke(&self, operation: &Operation, params: Bytes, room: usize) -> Invoked {
        let begin = || {
            let (caller, mut lease, directory) =
                (self.caller()?, self.broker.budget.lease(), self.broker.directory.load());
            lease.try_grow(params.len(), directory.config.limits.max_buffered.0)?;
            check_depth(&params, directory.config.limits.max_json_depth)?;
            let invocation =
                Invocation { broker: self.broker.clone(), caller, headers: self.headers.clone(), room, lease };
            Ok(operation.invoke(invocation, &String::from_utf8_lossy(&hide_run_tokens(params, None))))
        };
        begin().unwrap_or_else(|error| std::future::ready(Err(error)).boxed())
    }
}
