//! Opens a connection: TCP or a Unix socket, through a proxy or not, with or without TLS.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use ipnet::IpNet;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use super::{Joining, Proxy, Trust};
use crate::model::is_public_address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long each of a name's addresses is given before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);
/// Finds out within about two minutes that the host of a silent stream is gone.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Dialer {
    pub url: Url,
    pub route: Route,
    pub trust: Trust,
}

#[derive(Clone)]
pub enum Route {
    /// To a host that the operator named.
    Direct,
    Unix(PathBuf),
    Proxy(Arc<Proxy>),
    /// To a host that a caller named: only to its public addresses, and those in these ranges.
    Guarded(Arc<[IpNet]>),
}

impl Dialer {
    pub(super) fn for_http2(mut self) -> Self {
        if self.url.scheme() == "https" {
            self.trust = self.trust.for_http2();
        }
        self
    }

    pub async fn dial(&self) -> Result<Box<dyn Io>, String> {
        let dialled = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await;
        dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|cause| match &self.route {
            Route::Unix(path) => format!("cannot connect to {}: {cause}", path.display()),
            _ => format!("cannot connect to {}: {cause}", self.url.origin().ascii_serialization()),
        })
    }

    async fn open(&self) -> io::Result<Box<dyn Io>> {
        if let Route::Unix(path) = &self.route {
            return Ok(Box::new(UnixStream::connect(path).await?));
        }
        let first_hop = if let Route::Proxy(proxy) = &self.route { &proxy.url } else { &self.url };
        let addresses = resolve(first_hop, &self.route).await?;
        let attempts = addresses.into_iter().zip(0..).map(|(address, turn)| {
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep(STAGGER * turn).await;
                }
                TcpStream::connect(address).await
            })
        });
        let (tcp, _) = select_ok(attempts).await?;
        tcp.set_nodelay(true)?;
        SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
        let mut io: Box<dyn Io> = Box::new(Joining(tcp));
        if let Route::Proxy(proxy) = &self.route {
            io = proxy.tunnel(io, &self.url).await?;
        }
        if self.url.scheme() != "https" {
            return Ok(io);
        }
        let name = ServerName::try_from(self.url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned());
        let connector = TlsConnector::from(self.trust.for_handshake().map_err(io::Error::other)?);
        Ok(Box::new(connector.connect(name.map_err(io::Error::other)?, io).await?))
    }
}

/// The addresses that may be dialled for `url`: at least one, with IPv4 first. The error for a host that the
/// guard forbids has the kind `PermissionDenied`.
pub async fn resolve(url: &Url, route: &Route) -> io::Result<Vec<SocketAddr>> {
    let port = url.port_or_known_default().unwrap_or_default();
    let mut addresses: Vec<SocketAddr> = match url.host() {
        Some(Host::Ipv4(address)) => vec![(address, port).into()],
        Some(Host::Ipv6(address)) => vec![(address, port).into()],
        Some(Host::Domain(name)) => tokio::net::lookup_host((name, port)).await?.collect(),
        None => Vec::new(),
    };
    if let Route::Guarded(ranges) = route {
        let is_allowed =
            |address: IpAddr| is_public_address(address) || ranges.iter().any(|range| range.contains(&address));
        addresses.retain(|address| is_allowed(address.ip()));
    }
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "its address is not public, and egress.allow does not name it",
        ));
    }
    Ok(addresses)
}
