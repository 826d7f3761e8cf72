//! The token that the gateway shows an agent or a peer.

use std::sync::Arc;

use http::HeaderValue;
use secrecy::ExposeSecret;

use super::Fault;
use crate::config::TokenSource;
use crate::vault::Secrets;

const SCHEME: &[u8] = b"Bearer ";
/// A shorter token could be an ordinary word, and taking it out of answers would damage them.
const SHORTEST_HIDDEN: usize = 12;

pub(super) struct Credential {
    pub source: TokenSource,
    /// `None` in a command, which has no store.
    pub secrets: Option<Arc<Secrets>>,
}

/// An `Authorization` header.
#[derive(Clone)]
pub(super) struct Authorization(pub HeaderValue);

impl Credential {
    /// Looked up for each call, so that a new secret or a rewritten file takes effect at once.
    pub fn authorization(&self) -> Result<Authorization, Fault> {
        let header = match &self.source {
            TokenSource::Secret(name) => (self
                .secrets
                .as_ref()
                .and_then(|secrets| secrets.get(name))
                .map(|token| Authorization::bearer(token.expose_secret())))
            .ok_or_else(|| format!("its secret is not set; run `legate secret set {name}`")),
            TokenSource::Env(name) => (std::env::var(name).map(|token| Authorization::bearer(token.as_bytes())))
                .map_err(|_| "the environment variable that its token names is not set".into()),
            TokenSource::File(path) => (std::fs::read(path).map(|token| Authorization::bearer(&token)))
                .map_err(|cause| format!("cannot read its token from {}: {cause}", path.display())),
        };
        header
            .and_then(|header| header.ok_or_else(|| "its token is not one line of text".into()))
            .map_err(Fault::NotSent)
    }
}

impl Authorization {
    pub fn bearer(token: &[u8]) -> Option<Self> {
        let mut header = HeaderValue::from_bytes(&[SCHEME, token.trim_ascii()].concat()).ok()?;
        header.set_sensitive(true);
        Some(Self(header))
    }

    /// What to take out of the agent's answers, should it echo the token.
    pub fn secret(&self) -> Option<&[u8]> {
        self.0.as_bytes().strip_prefix(SCHEME).filter(|token| token.len() >= SHORTEST_HIDDEN)
    }
}
