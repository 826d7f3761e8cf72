//! Signatures on webhooks, in the form of Standard Webhooks.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use moka::sync::Cache;
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::model::Principal;

/// Each caller has a signing key of its own, so that none can have a message signed for another's receiver.
pub struct WebhookKeys {
    root: hmac::Key,
    /// To derive one costs as much as a signature.
    derived: Cache<Principal, Arc<WebhookSigner>>,
}

pub struct WebhookSigner(Ed25519KeyPair);

impl WebhookKeys {
    pub fn new(root: &[u8; 32]) -> Self {
        Self { root: hmac::Key::new(hmac::HMAC_SHA256, root), derived: Cache::new(10_000) }
    }

    pub fn of(&self, caller: &Principal) -> Option<Arc<WebhookSigner>> {
        self.derived.optionally_get_with_by_ref(caller, || {
            let seed = hmac::sign(&self.root, caller.as_str().as_bytes());
            Some(Arc::new(WebhookSigner(Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).ok()?)))
        })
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
