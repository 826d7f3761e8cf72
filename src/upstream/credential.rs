//! The credentials that the gateway shows to others.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use ring::hmac;
use secrecy::{ExposeSecret, SecretSlice};
use subtle::ConstantTimeEq;

use crate::config::TokenSource;
use crate::vault::Secrets;

const BEARER: &[u8] = b"Bearer ";
/// A shorter token could be an ordinary word, and taking it out of answers would damage them.
const SHORTEST_HIDDEN: usize = 12;

/// Read at each use, so that a new secret or a rewritten file takes effect at once.
#[derive(Clone)]
pub struct Credential {
    pub source: TokenSource,
    /// `None` in a command, which has no store.
    pub secrets: Option<Arc<Secrets>>,
}

/// A header that holds a credential.
#[derive(Clone)]
pub struct Authorization {
    pub name: HeaderName,
    pub value: HeaderValue,
}

impl Credential {
    pub fn read(&self) -> Result<Arc<SecretSlice<u8>>, String> {
        let own = |bytes: Vec<u8>| Arc::new(bytes.into());
        match &self.source {
            TokenSource::Secret(name) => {
                let secret = self.secrets.as_ref().and_then(|secrets| secrets.get(name));
                secret.ok_or_else(|| format!("its secret is not set; run `legate secret set {name}`"))
            }
            TokenSource::Env(name) => std::env::var(name)
                .map(|token| own(token.into()))
                .map_err(|_| "the environment variable that its token names is not set".into()),
            TokenSource::File(path) => std::fs::read(path)
                .map(own)
                .map_err(|cause| format!("cannot read its token from {}: {cause}", path.display())),
        }
    }

    pub fn text(&self) -> Result<String, String> {
        Ok(String::from_utf8_lossy(self.read()?.expose_secret().trim_ascii()).into_owned())
    }

    /// An empty secret is nobody's.
    pub fn is(&self, shown: &str) -> bool {
        self.text().is_ok_and(|secret| !secret.is_empty() && secret.as_bytes().ct_eq(shown.as_bytes()).into())
    }

    /// Whether `signature` is its HMAC-SHA256 of `content`, in hex.
    pub fn has_signed(&self, content: &[u8], signature: &str) -> bool {
        let key = self.text().ok().filter(|secret| !secret.is_empty());
        key.zip(hex::decode(signature).ok()).is_some_and(|(key, tag)| {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), content, &tag).is_ok()
        })
    }

    /// As a bearer token, or as it is under `header`.
    pub fn authorization(&self, header: Option<&HeaderName>) -> Result<Authorization, String> {
        let token = self.read()?;
        match header {
            Some(name) => Authorization::new(name.clone(), b"", token.expose_secret()),
            None => Authorization::bearer(token.expose_secret()),
        }
    }
}

impl Authorization {
    fn new(name: HeaderName, scheme: &[u8], token: &[u8]) -> Result<Self, String> {
        let mut value = HeaderValue::from_bytes(&[scheme, token.trim_ascii()].concat())
            .map_err(|_| "its token is not one line of text")?;
        value.set_sensitive(true);
        Ok(Self { name, value })
    }

    pub fn bearer(token: &[u8]) -> Result<Self, String> {
        Self::new(AUTHORIZATION, BEARER, token)
    }

    pub fn basic(user_and_password: &[u8]) -> Result<Self, String> {
        Self::new(AUTHORIZATION, b"Basic ", BASE64_STANDARD.encode(user_and_password.trim_ascii()).as_bytes())
    }

    /// What to take out of the agent's answers, should it echo the token.
    pub fn secret(&self) -> Option<&[u8]> {
        let value = self.value.as_bytes();
        Some(value.trim_prefix(BEARER)).filter(|token| token.len() >= SHORTEST_HIDDEN)
    }
}
