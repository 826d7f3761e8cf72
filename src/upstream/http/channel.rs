//! The HTTP/2 connections to one origin.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;

use super::{Dialer, describe};
use crate::upstream::Fault;

/// The least that RFC 9113 asks a server to allow. Past its limit, a call would wait for a long stream to end.
const CALLS_PER_CONNECTION: usize = 100;

type Outbound = UnsyncBoxBody<Bytes, tonic::Status>;

pub struct Channel {
    dialer: Dialer,
    connections: Mutex<Vec<Slot>>,
}

/// Counts as one call on its connection for as long as it is held.
#[derive(Clone)]
pub struct Slot(Arc<SendRequest<Outbound>>);

impl Channel {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer: dialer.for_http2(), connections: Mutex::default() }
    }

    /// `sent` must be set by the body.
    pub async fn send(
        &self,
        path: &str,
        headers: HeaderMap,
        body: impl Fn() -> Outbound,
        sent: &AtomicBool,
    ) -> Result<(Response<Incoming>, Slot), Fault> {
        let url = format!("{}{path}", self.dialer.url.origin().ascii_serialization());
        loop {
            let mut request = Request::post(&url).body(body()).map_err(|cause| Fault::NotSent(cause.to_string()))?;
            request.headers_mut().clone_from(&headers);
            let (slot, is_new) = match self.free_slot() {
                Some(slot) => (slot, false),
                None => (self.connect().await?, true),
            };
            match SendRequest::clone(&slot.0).send_request(request).await {
                Ok(response) => return Ok((response, slot)),
                Err(cause) if sent.load(Ordering::Relaxed) => return Err(Fault::Broken(describe(&cause))),
                Err(cause) if is_new => return Err(Fault::NotSent(describe(&cause))),
                // The server has said that this connection takes no more calls.
                Err(_) => self.connections.lock().retain(|other| !Arc::ptr_eq(&other.0, &slot.0)),
            }
        }
    }

    fn free_slot(&self) -> Option<Slot> {
        let (mut connections, mut free) = (self.connections.lock(), None);
        connections.retain(|Slot(connection)| {
            let calls = Arc::strong_count(connection) - 1;
            let is_kept = !connection.is_closed() && (calls > 0 || free.is_none());
            if is_kept && calls < CALLS_PER_CONNECTION && free.is_none() {
                free = Some(Slot(connection.clone()));
            }
            is_kept
        });
        free
    }

    async fn connect(&self) -> Result<Slot, Fault> {
        let io = TokioIo::new(self.dialer.dial().await.map_err(Fault::NotSent)?);
        let (sender, driver) =
            http2::handshake(TokioExecutor::new(), io).await.map_err(|cause| Fault::NotSent(describe(&cause)))?;
        tokio::spawn(driver);
        let slot = Slot(Arc::new(sender));
        self.connections.lock().push(slot.clone());
        Ok(slot)
    }
}
