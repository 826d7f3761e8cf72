//! A party that signs JWTs and publishes its keys: an OIDC issuer, or another organization's gateway.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};

use super::{Reply, Server, Value, json};

pub struct Issuer {
    pub server: Server,
    pub key: SigningKey,
    published: Arc<Mutex<Value>>,
}

pub struct SigningKey {
    pair: EcdsaKeyPair,
    pub id: String,
}

impl Issuer {
    /// Its keys are at `/keys`, and its discovery document says so.
    pub async fn start() -> Self {
        let key = SigningKey::new();
        let published = Arc::new(Mutex::new(json!({"keys": [key.jwk()]})));
        let keys = published.clone();
        let server = Server::start(move |request| {
            let url = format!("http://{}", request.header("host").unwrap());
            std::future::ready(match request.path.as_str() {
                "/keys" => Reply::json(&keys.lock()),
                path if path.ends_with("/.well-known/openid-configuration") => {
                    Reply::json(&json!({"issuer": url, "jwks_uri": format!("{url}/keys")}))
                }
                _ => Reply::status(404),
            })
        })
        .await;
        Self { server, key, published }
    }

    pub fn publish(&self, keys: &[Value]) {
        *self.published.lock() = json!({"keys": keys});
    }

    pub fn fetches(&self) -> usize {
        self.server.received().iter().filter(|request| request.path == "/keys").count()
    }
}

impl SigningKey {
    pub fn new() -> Self {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).unwrap();
        Self { pair, id: rand::random::<u64>().to_string() }
    }

    pub fn jwk(&self) -> Value {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }

    /// `header` has what goes beside, or in place of, its own `alg` and `kid`.
    pub fn sign(&self, header: Value, claims: &Value) -> String {
        let signed = signing_input(&changed(json!({"alg": "ES256", "kid": self.id}), header), claims);
        format!("{signed}.{}", BASE64.encode(self.pair.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}

/// A JWT without its signature.
pub fn signing_input(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

pub fn claims_of(token: &str) -> Value {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

/// `object` with each member of `changes`. A null takes the member out.
pub fn changed(mut object: Value, changes: Value) -> Value {
    let members = object.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    object
}

pub fn seconds_now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}
