//! Signatures on webhooks, in the form of Standard Webhooks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::model::Principal;

/// Each caller has a signing key of its own, so that none can have a message signed for another's receiver.
pub struct WebhookKeys(hmac::Key);

pub struct WebhookSigner(Ed25519KeyPair);

impl WebhookKeys {
    pub fn new(root: &[u8; 32]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, root))
    }

    pub fn of(&self, caller: &Principal) -> Option<WebhookSigner> {
        let seed = hmac::sign(&self.0, caller.as_str().as_bytes());
        Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).ok().map(WebhookSigner)
    }
}

impl WebhookSigner {
    /// The `webhook-signature` header: one signature keyed by the receiver's token, if any, then the caller's own.
    pub fn sign(&self, id: &str, unix_seconds: i64, body: &[u8], token: Option<&str>) -> String {
        let content = [format!("{id}.{unix_seconds}.").as_bytes(), body].concat();
        let symmetric = token.map(|token| {
            let decoded = token.strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
            let key = hmac::Key::new(hmac::HMAC_SHA256, decoded.as_deref().unwrap_or(token.as_bytes()));
            format!("v1,{} ", BASE64_STANDARD.encode(hmac::sign(&key, &content)))
        });
        format!("{}v1a,{}", symmetric.unwrap_or_default(), BASE64_STANDARD.encode(self.0.sign(&content)))
    }

    pub fn public_key(&self) -> String {
        format!("whpk_{}", BASE64_STANDARD.encode(self.0.public_key()))
    }
}
