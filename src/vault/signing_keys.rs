//! The keys with which the gateway signs cards, chains and statements.

use std::sync::Arc;

use arc_swap::ArcSwap;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Secrets, VaultError};
use crate::protocol::Signature;

const PURPOSE: &str = "signing-keys";

/// Every key signs a card, so whoever has pinned an older one goes on working until it is retired.
pub struct SigningKeys {
    secrets: Arc<Secrets>,
    /// The newest first.
    keys: ArcSwap<Vec<Key>>,
    changing: tokio::sync::Mutex<()>,
}

struct Key {
    pair: EcdsaKeyPair,
    jwk: Value,
}

impl SigningKeys {
    pub async fn open(secrets: Arc<Secrets>) -> Result<Self, VaultError> {
        let keys = Self { secrets, keys: ArcSwap::default(), changing: Default::default() };
        match keys.stored().as_slice() {
            [] => keys.rotate().await?,
            stored => keys.keys.store(parse(stored)?),
        }
        Ok(keys)
    }

    /// Takes in what other nodes have changed, of the secrets too.
    pub async fn reload(&self) -> Result<(), VaultError> {
        let _changing = self.changing.lock().await;
        self.secrets.reload().await?;
        self.keys.store(parse(&self.stored())?);
        Ok(())
    }

    pub async fn rotate(&self) -> Result<(), VaultError> {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).map_err(|_| unusable())?;
        self.change(|documents| documents.insert(0, document.as_ref().into())).await
    }

    /// Drops all but the newest.
    pub async fn retire(&self) -> Result<(), VaultError> {
        self.change(|documents| documents.truncate(1)).await
    }

    pub fn jwks(&self) -> Value {
        json!({"keys": self.keys.load().iter().map(|key| &key.jwk).collect::<Vec<_>>()})
    }

    pub fn ids(&self) -> Vec<String> {
        self.keys.load().iter().filter_map(|key| Some(key.jwk["kid"].as_str()?.into())).collect()
    }

    /// One signature by each key. `header` has what the JWS header holds beside `alg` and `kid`.
    pub fn sign(&self, payload: &[u8], header: &Value) -> Vec<Signature> {
        let payload = BASE64.encode(payload);
        self.keys.load().iter().filter_map(|key| key.sign(&payload, header.clone())).collect()
    }

    /// By the newest key.
    pub fn jwt(&self, kind: &str, claims: &impl serde::Serialize) -> Option<String> {
        let payload = BASE64.encode(serde_json::to_vec(claims).ok()?);
        let Signature { protected, signature } = self.keys.load().first()?.sign(&payload, json!({"typ": kind}))?;
        Some(format!("{protected}.{payload}.{signature}"))
    }

    /// The private keys in PKCS #8.
    fn stored(&self) -> Vec<Vec<u8>> {
        self.secrets.own(PURPOSE).and_then(|json| serde_json::from_slice(json.expose_secret()).ok()).unwrap_or_default()
    }

    async fn change(&self, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Result<(), VaultError> {
        let (_changing, mut documents) = (self.changing.lock().await, self.stored());
        change(&mut documents);
        let keys = parse(&documents)?;
        self.secrets.put_own(PURPOSE, json!(documents).to_string().into()).await?;
        self.keys.store(keys);
        Ok(())
    }
}

impl Key {
    fn sign(&self, payload: &str, mut header: Value) -> Option<Signature> {
        (header["alg"], header["kid"]) = ("ES256".into(), self.jwk["kid"].clone());
        let protected = BASE64.encode(header.to_string());
        let signature = self.pair.sign(&SystemRandom::new(), format!("{protected}.{payload}").as_bytes()).ok()?;
        Some(Signature { protected, signature: BASE64.encode(signature) })
    }
}

fn parse(documents: &[Vec<u8>]) -> Result<Arc<Vec<Key>>, VaultError> {
    let key = |document: &Vec<u8>| {
        let pair = EcdsaKeyPair::from_pkcs8(&ES256, document, &SystemRandom::new()).ok()?;
        let (x, y) = pair.public_key().as_ref().get(1..)?.split_at_checked(32)?;
        // These members, in this order, are what RFC 7638 takes a key's thumbprint of.
        let mut jwk = json!({"crv": "P-256", "kty": "EC", "x": BASE64.encode(x), "y": BASE64.encode(y)});
        jwk["kid"] = BASE64.encode(digest(&SHA256, jwk.to_string().as_bytes())).into();
        (jwk["alg"], jwk["use"]) = ("ES256".into(), "sig".into());
        Some(Key { pair, jwk })
    };
    documents.iter().map(key).collect::<Option<_>>().map(Arc::new).ok_or_else(unusable)
}

fn unusable() -> VaultError {
    VaultError::Invalid("a signing key is unusable".into())
}
