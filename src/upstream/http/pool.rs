//! The idle connections to one origin.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, Uri};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Position;

use super::connection::Connection;
use super::framing::{LONGEST_IDLE_LIFE, write_head};
use super::{Answer, Body, Dialer, Headers, PRODUCT};
use crate::upstream::Fault;

pub struct Client {
    dialer: Dialer,
    host: String,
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
        let host = dialer.url[Position::BeforeHost..Position::AfterPort].into();
        Arc::new(Self { host, dialer, idle: Mutex::default() })
    }

    /// Sets `sent` once the whole request has left. Redirects are answers like any other.
    pub fn exchange<'a>(
        self: &'a Arc<Self>,
        (verb, target): (&Method, &Uri),
        headers: Headers,
        content: Bytes,
        sent: &'a AtomicBool,
    ) -> impl Future<Output = Result<Answer, Fault>> + use<'a> {
        let request = Bytes::from(write_head(verb, target, &self.host, headers, content.len())).chain(content);
        async move {
            let connection = match self.take() {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            connection.send(request, sent, self.clone()).await
        }
    }

    /// The same in the usual types, for a request that may as well fail late as early.
    pub async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, Fault> {
        let ((mut request, content), sent) = (request.into_parts(), AtomicBool::default());
        request.headers.remove(HOST);
        request.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(PRODUCT));
        let Answer { status, headers, body } =
            self.exchange((&request.method, &request.uri), Headers::from(&request.headers), content, &sent).await?;
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers.to_map());
        Ok(response)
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
