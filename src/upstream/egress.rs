//! Requests to addresses that callers supply.
//!
//! The guard sits in the dialler: a name is resolved once, and only its allowed addresses are connected to.
//! So a name that changes its answer between a check and the call gains nothing.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use moka::sync::Cache;
use url::{Origin, Position, Url};

use super::Fault;
use super::http::{Client, Dialer, Route, Trust, resolve};
use crate::config;

const LONGEST_URL: usize = 4096;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Egress {
    route: Route,
    clients: Cache<Origin, Arc<Client>>,
}

impl Egress {
    pub(super) fn new(config: &config::Egress) -> Self {
        Self { route: Route::Guarded(config.allow.as_slice().into()), clients: Cache::new(1000) }
    }

    /// Tells a caller now of a URL that could never be used. A name that does not resolve yet may do so later.
    pub async fn check(&self, text: &str) -> Result<(), String> {
        let url =
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= LONGEST_URL);
        let url = url.ok_or("it is not an http:// or https:// URL of at most 4096 bytes")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("it holds a user name or password; give those as authentication".into());
        }
        match tokio::time::timeout(LOOKUP_TIMEOUT, resolve(&url, &self.route)).await {
            Ok(Err(cause)) if cause.kind() == ErrorKind::PermissionDenied => Err(cause.to_string()),
            _ => Ok(()),
        }
    }

    pub async fn post(&self, url: &Url, headers: HeaderMap, body: Bytes) -> Result<StatusCode, Fault> {
        let dialer = || Dialer { url: url.clone(), route: self.route.clone(), trust: Trust::default() };
        let client = self.clients.get_with(url.origin(), || Client::new(dialer()));
        let request = Request::post(&url[Position::BeforePath..Position::AfterQuery]).body(body);
        let mut request = request.map_err(|cause| Fault::NotSent(cause.to_string()))?;
        *request.headers_mut() = headers;
        let (head, body) = client.send(request).await?.into_parts();
        body.finish();
        Ok(head.status)
    }
}
