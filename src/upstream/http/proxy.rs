//! A tunnel through an HTTP proxy.

use std::io;

use bytes::Bytes;
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use url::Url;

use super::Io;
use crate::upstream::credential::{Authorization, Credential};

pub struct Proxy {
    pub url: Url,
    pub credentials: Option<Credential>,
}

impl Proxy {
    pub(super) async fn tunnel(&self, to_proxy: Box<dyn Io>, target: &Url) -> io::Result<Box<dyn Io>> {
        let authority =
            format!("{}:{}", target.host_str().unwrap_or_default(), target.port_or_known_default().unwrap_or_default());
        let mut request = Request::connect(&authority).header(HOST, &authority);
        if let Some(credentials) = &self.credentials {
            let basic = credentials.read().and_then(|given| Authorization::basic(given.expose_secret()));
            request = request.header(PROXY_AUTHORIZATION, basic.map_err(io::Error::other)?.value);
        }
        let (mut sender, driver) =
            hyper::client::conn::http1::handshake(TokioIo::new(to_proxy)).await.map_err(io::Error::other)?;
        let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades()));
        let answer = sender
            .send_request(request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?)
            .await
            .map_err(io::Error::other)?;
        if !answer.status().is_success() {
            return Err(io::Error::other(format!("the proxy answered HTTP {}", answer.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(answer).await.map_err(io::Error::other)?)))
    }
}
