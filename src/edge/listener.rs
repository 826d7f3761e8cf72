//! Accepts connections and serves HTTP/1.1 and HTTP/2 on them, plain or over TLS.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Body;
use super::request::ClientChain;
use super::response::refusal;
use crate::model::{Reason, boxed};
use crate::upstream::Directory;
use crate::upstream::http::{Io, Joining};

const BACKLOG: u32 = 4096;
/// Connections past the limit are told so, up to this many at once, and for this long. Others are just closed.
const MOST_TURNED_AWAY: usize = 1024;
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_STALL: Duration = Duration::from_hours(24);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// How long a stopping gateway lets answers that are on their way be written.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Handler: Send + Sync + 'static {
    fn handle(self: Arc<Self>, request: Request<Incoming>) -> impl Future<Output = Response<Body>> + Send;
}

/// A reload or a renewal replaces it for the connections that follow.
pub type Tls = Arc<ArcSwapOption<rustls::ServerConfig>>;

pub struct Listener {
    tcp: TcpListener,
    tls: Tls,
}

/// What all of one listener's connections share.
struct Shared<H> {
    handler: Arc<H>,
    directory: Arc<ArcSwap<Directory>>,
    tls: Tls,
    stop: Arc<Stop>,
}

/// The token takes two locks each time that it is polled, so a busy connection looks at the flag.
#[derive(Default)]
struct Stop {
    is_set: AtomicBool,
    token: CancellationToken,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Tls) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { tcp: socket.listen(BACKLOG)?, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    /// Returns once `stop` is cancelled and the connections have closed.
    pub async fn serve<H: Handler>(self, handler: Arc<H>, directory: Arc<ArcSwap<Directory>>, stop: CancellationToken) {
        let shared = Arc::new(Shared { handler, directory, tls: self.tls, stop: Arc::default() });
        let (served, turned_away) = (TaskTracker::new(), TaskTracker::new());
        while let Some(accepted) = stop.run_until_cancelled(self.tcp.accept()).await {
            match accepted {
                Ok((tcp, _)) if served.len() < shared.directory.load().config.limits.max_connections => {
                    served.spawn(shared.clone().connection(tcp));
                }
                Ok((tcp, _)) if turned_away.len() < MOST_TURNED_AWAY => {
                    shared.directory.load().telemetry.metrics.count_refusal(Reason::Overloaded, None);
                    let (directory, tls, stop) = (shared.directory.clone(), shared.tls.clone(), shared.stop.clone());
                    let full = Arc::new(Shared { handler: Arc::new(Full), directory, tls, stop });
                    turned_away.spawn(timeout(TURN_AWAY_TIMEOUT, full.connection(tcp)));
                }
                Ok(_) => {}
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(self.tcp);
        shared.stop.is_set.store(true, Ordering::SeqCst);
        shared.stop.token.cancel();
        served.close();
        let _ = timeout(CLOSE_TIMEOUT, served.wait()).await;
    }
}

impl<H: Handler> Shared<H> {
    async fn connection(self: Arc<Self>, tcp: TcpStream) {
        let header_timeout = self.directory.load().config.limits.header_timeout.0;
        let opening = Box::pin(self.stop.token.run_until_cancelled(timeout(header_timeout, self.open(tcp))));
        match opening.await {
            Some(Ok(Ok((io, chain, true)))) => Box::pin(self.http2(io, chain, header_timeout)).await,
            Some(Ok(Ok((io, chain, false)))) => self.http1(io, chain, header_timeout).await,
            _ => {}
        }
    }

    /// The flag says whether the caller speaks HTTP/2.
    async fn open(&self, tcp: TcpStream) -> io::Result<(Box<dyn Io>, Option<ClientChain>, bool)> {
        tcp.set_nodelay(true)?;
        // Closes on a caller that has stopped reading, which would otherwise keep its answer in memory.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&tcp)
            .set_tcp_user_timeout(Some(self.directory.load().config.limits.body_timeout.0.min(LONGEST_STALL)))?;
        if let Some(config) = self.tls.load_full() {
            let tls = TlsAcceptor::from(config).accept(tcp).await?;
            let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
            let chain = tls.get_ref().1.peer_certificates().map(|chain| ClientChain(chain.into()));
            return Ok((Box::new(tls), chain, is_http2));
        }
        let mut start = [0; 4];
        tcp.peek(&mut start).await?;
        Ok((Box::new(Joining(tcp)), None, &start == b"PRI "))
    }

    fn handle(
        &self,
        mut request: Request<Incoming>,
        chain: Option<ClientChain>,
    ) -> impl Future<Output = Result<Response<Body>, !>> + use<H> {
        chain.map(|chain| request.extensions_mut().insert(chain));
        // hyper would keep room for the future in every connection, also while its stream is silent.
        let handler = self.handler.clone();
        boxed(|| handler.handle(request)).map(Ok)
    }

    // Not `async`, in which the compiler cannot show an upgradeable connection to be `Send`.
    fn http1(
        &self,
        io: Box<dyn Io>,
        chain: Option<ClientChain>,
        header_timeout: Duration,
    ) -> impl Future<Output = ()> + Send {
        let service = service_fn(move |request| self.handle(request, chain.clone()));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .max_header_size(self.directory.load().config.limits.max_headers.0)
            .serve_connection(TokioIo::new(io), service)
            .with_upgrades();
        close_when(Box::pin(connection), self.stop.wait(), http1::UpgradeableConnection::graceful_shutdown)
    }

    async fn http2(&self, io: Box<dyn Io>, chain: Option<ClientChain>, header_timeout: Duration) {
        let was_used = AtomicBool::new(false);
        let service = service_fn(|request| {
            was_used.store(true, Ordering::Relaxed);
            self.handle(request, chain.clone())
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(header_timeout)
            .max_concurrent_streams(1000)
            .max_header_list_size(u32::try_from(self.directory.load().config.limits.max_headers.0).unwrap_or(u32::MAX))
            .serve_connection(TokioIo::new(io), service);
        // HTTP/2 has no timeout for headers. A connection that brings no request is closed, and one that brings
        // no more is asked to close once its streams end.
        let mut connection = Box::pin(connection);
        let first_use = self.stop.token.run_until_cancelled(timeout(header_timeout, connection.as_mut())).await;
        if matches!(first_use, Some(Ok(_))) || !was_used.load(Ordering::Relaxed) {
            return;
        }
        let unused = async {
            while was_used.swap(false, Ordering::Relaxed) {
                sleep(header_timeout).await;
            }
        };
        close_when(connection, self.stop.token.run_until_cancelled(unused), http2::Connection::graceful_shutdown).await;
    }
}

impl Stop {
    /// It must be polled by one task only.
    async fn wait(&self) {
        let (mut cancelled, mut is_registered) = (pin!(self.token.cancelled()), false);
        poll_fn(|cx| match std::mem::replace(&mut is_registered, true) && !self.is_set.load(Ordering::SeqCst) {
            true => Poll::Pending,
            false => cancelled.as_mut().poll(cx),
        })
        .await;
    }
}

async fn close_when<C: Future>(mut connection: Pin<Box<C>>, signal: impl Future, close: impl FnOnce(Pin<&mut C>)) {
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = signal => close(connection.as_mut()),
    }
    connection.await;
}

/// Answers the connections past the limit.
struct Full;

impl Handler for Full {
    async fn handle(self: Arc<Self>, _: Request<Incoming>) -> Response<Body> {
        let mut response =
            refusal(Reason::Overloaded.because("the gateway has limits.max_connections open; retry shortly"));
        response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
        response
    }
}
