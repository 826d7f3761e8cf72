//! What a peer is told of a call, signed by the gateway.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::Passed;
use crate::model::{Principal, Timestamp};
use crate::protocol::chain_token::{self, Asked, Claims};
use crate::protocol::{Text, random_id};
use crate::vault::SigningKeys;

pub const LEGATE_CHAIN: HeaderName = HeaderName::from_static("legate-chain");

/// For whom the gateway calls an agent. It goes with every call about one task.
#[derive(Clone, Default)]
pub struct Behalf {
    pub passed: Option<Arc<Passed>>,
    /// Only toward a peer.
    pub voucher: Option<Arc<Voucher>>,
    /// The one that has the task.
    pub replica: Option<Arc<str>>,
}

#[derive(Default)]
pub struct Voucher {
    pub org: Text,
    pub caller: Option<Principal>,
    pub depth: u32,
    pub deadline: Option<Timestamp>,
    pub trail: Vec<String>,
    /// The serial of the run.
    pub call: Option<i64>,
}

/// Signs for one peer.
pub(super) struct Signer {
    pub keys: Arc<SigningKeys>,
    pub audience: String,
    /// In whose name its card is fetched.
    pub card_reader: Text,
}

impl Signer {
    /// The value of [`LEGATE_CHAIN`].
    pub fn sign(&self, voucher: &Voucher, asked: Asked<'_>) -> Option<HeaderValue> {
        let now = Timestamp::now().millis() as f64 / 1000.0;
        let claims = Claims {
            iss: voucher.org.clone(),
            sub: voucher.caller.clone(),
            aud: self.audience.clone(),
            iat: now,
            exp: now + chain_token::LIFE_SECONDS,
            jti: random_id(),
            req: asked.digest(),
            depth: voucher.depth,
            deadline: voucher.deadline,
            trail: voucher.trail.clone(),
            call: voucher.call.map(|serial| serial.to_string().into()),
        };
        self.keys.jwt(chain_token::KIND, &claims)?.try_into().ok()
    }
}
