//! The claims of `Legate-Chain`, which `spec/federation.md` defines.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::Text;
use crate::model::{Principal, Timestamp};

pub const KIND: &str = "legate-chain+jwt";
pub const LIFE_SECONDS: f64 = 60.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Claims {
    pub iss: Text,
    /// `None` where the gateway itself fetches a card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub: Option<Principal>,
    pub aud: String,
    pub iat: f64,
    pub exp: f64,
    pub jti: Text,
    pub req: String,
    #[serde(default)]
    pub depth: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trail: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Text>,
}

/// What a token is bound to.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub verb: &'a str,
    /// The path and query below the agent's address, or gRPC's method.
    pub target: &'a str,
    pub body: &'a [u8],
}

impl Asked<'_> {
    pub const CARD: Self = Asked { verb: "GET", target: "", body: b"" };

    pub fn digest(self) -> String {
        let mut hash = Context::new(&SHA256);
        [self.verb.as_bytes(), b" ", self.target.trim_start_matches('/').as_bytes(), b"\n", self.body]
            .iter()
            .for_each(|part| hash.update(part));
        BASE64.encode(hash.finish())
    }
}

/// An agent's address in the one form in which audiences are compared.
pub fn audience(url: &str) -> String {
    let url = url.split_once("/.well-known/").map_or(url, |(address, _)| address);
    url.trim_end_matches('/').to_ascii_lowercase()
}
