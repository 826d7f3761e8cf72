//! The idle connections to one origin.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Position;

use super::connection::Connection;
use super::framing::LONGEST_IDLE_LIFE;
use super::{Body, Dialer, PRODUCT};
use crate::upstream::Fault;

pub struct Client {
    dialer: Dialer,
    host: HeaderValue,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// Each with when it expires, the most recently used last.
    connections: Vec<(Box<Connection>, Instant)>,
    is_swept: bool,
}

impl Client {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        let host = HeaderValue::from_str(&dialer.url[Position::BeforeHost..Position::AfterPort]);
        Arc::new(Self { host: host.unwrap_or(HeaderValue::from_static("")), dialer, idle: Mutex::default() })
    }

    /// Sets `sent` once the whole request has left. Redirects are answers like any other.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Bytes>,
        sent: &AtomicBool,
    ) -> Result<Response<Body>, Fault> {
        request.headers_mut().insert(HOST, self.host.clone());
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        let connection = match self.take() {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        connection.send(request, sent, self.clone()).await
    }

    async fn connect(&self) -> Result<Box<Connection>, Fault> {
        self.dialer.dial().await.map(Connection::over).map_err(Fault::NotSent)
    }

    fn take(&self) -> Option<Box<Connection>> {
        loop {
            let (mut connection, expires) = self.idle.lock().connections.pop()?;
            if Instant::now() < expires && connection.is_usable() {
                return Some(connection);
            }
        }
    }

    pub(super) fn keep(self: &Arc<Self>, connection: Box<Connection>, life: Duration) {
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now() + life));
        if !idle.is_swept
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            idle.is_swept = true;
            runtime.spawn(self.clone().sweep());
        }
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LONGEST_IDLE_LIFE).await;
            let mut idle = self.idle.lock();
            idle.connections.retain(|(_, expires)| Instant::now() < *expires);
            if idle.connections.is_empty() {
                *idle = Idle::default();
                return;
            }
        }
    }
}
