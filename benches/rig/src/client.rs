//! One connection to a server: HTTP/1.1 or HTTP/2, plain or over TLS.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::Error;

pub type Http1 = http1::SendRequest<Full<Bytes>>;

pub enum Connection {
    Http1(Http1),
    Http2(http2::SendRequest<Full<Bytes>>),
}

/// Plain HTTP/1.1.
pub async fn connect(uri: &Uri) -> Result<Http1, Error> {
    start_http1(dial(uri).await?).await
}

pub fn trusting(certificate: &Path, is_http2: bool) -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    #[expect(deprecated, reason = "the gateway uses ring too, so no post-quantum key exchange could be agreed")]
    let provider = crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![if is_http2 { "h2" } else { "http/1.1" }.into()];
    Ok(Arc::new(config).into())
}

impl Connection {
    pub async fn open(uri: &Uri, tls: Option<&TlsConnector>, is_http2: bool) -> Result<Self, Error> {
        let tcp = dial(uri).await?;
        let Some(tls) = tls else { return Self::over(tcp, is_http2).await };
        let name = ServerName::try_from(uri.host().ok_or("a URL with a host")?.to_owned())?;
        Self::over(tls.connect(name, tcp).await?, is_http2).await
    }

    async fn over(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, is_http2: bool) -> Result<Self, Error> {
        if !is_http2 {
            return start_http1(io).await.map(Self::Http1);
        }
        let (connection, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await?;
        tokio::spawn(driver);
        Ok(Self::Http2(connection))
    }

    pub async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(connection) => {
                connection.ready().await?;
                connection.send_request(request).await
            }
            Self::Http2(connection) => {
                connection.ready().await?;
                connection.send_request(request).await
            }
        }
    }
}

async fn dial(uri: &Uri) -> Result<TcpStream, Error> {
    let tcp = TcpStream::connect(uri.authority().ok_or("a URL with a host")?.as_str()).await?;
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

async fn start_http1(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Http1, Error> {
    let (connection, driver) = http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(driver);
    Ok(connection)
}
