//! Chains that pass between gateways: what this one signs for a peer, and what it believes of another's signature.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::identity::Proof;
use super::open_runs::OpenRun;
use super::{Broker, Call, Caller};
use crate::config::{AgentConfig, Kind};
use crate::model::{Owner, Principal, Reason, Refusal, Timestamp};
use crate::policy::{Claim, Vouched};
use crate::protocol::chain_token::{Claims, KIND, LIFE_SECONDS};
use crate::store::Filed;
use crate::upstream::{Behalf, Voucher, keys_out_of_reach};
use crate::vault::Jwt;

/// How far the signer's clock may be ahead, in seconds.
const LEEWAY: f64 = 30.0;
const LONGEST_CALL_ID: usize = 64;
/// The name to which a mark is bound when it is sealed.
const MARK: &str = "chain mark";
/// A mark is padded to a multiple of this, so that its length says little.
const MARK_BLOCK: usize = 128;

/// Another gateway's word on a call.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Signed {
    pub claims: Claims,
    pub vouched: Vouched,
}

/// What a gateway leaves in a chain's trail, for itself to find if the chain comes back.
#[derive(Serialize, Deserialize)]
struct Mark {
    /// The hash under which the run at the peer is open, in hex.
    run: String,
    ancestors: Vec<Principal>,
}

/// The tokens that have been used, for as long as they are alive.
pub(super) struct Spent {
    /// What was used before this is not known, so no older token is accepted.
    since: f64,
    generations: Mutex<(f64, [HashSet<u128>; 2])>,
}

/// The same in a cluster, where a token could be shown to each node once.
#[derive(Serialize, Deserialize)]
struct SpentToken(String);

impl Filed for SpentToken {
    const SHELF: &str = "spent-token";
    const EXPIRES: bool = true;

    fn key(&self) -> String {
        self.0.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        Some(Timestamp::now() + std::time::Duration::from_secs_f64(2.0 * (LIFE_SECONDS + LEEWAY)))
    }
}

impl Spent {
    pub fn new() -> Self {
        Self { since: seconds_now(), generations: Mutex::default() }
    }

    fn is_first_use(&self, claims: &Claims, now: f64) -> bool {
        let id = xxhash_rust::xxh3::xxh3_128(format!("{} {}", claims.iss, claims.jti).as_bytes());
        let (begun, [newer, older]) = &mut *self.generations.lock();
        if now - *begun > LIFE_SECONDS + LEEWAY {
            (*begun, *older) = (now, std::mem::take(newer));
        }
        claims.iat >= self.since && !older.contains(&id) && newer.insert(id)
    }
}

impl Broker {
    /// `caller` is who the request's other credential names. With none, the token names the caller.
    pub(super) async fn link_by_chain(&self, caller: Caller, token: &[u8]) -> Result<Caller, Refusal> {
        let (directory, is_named) = (self.directory.load_full(), !caller.name().is_anonymous());
        let refused = |cause: &str| Reason::Unauthenticated.because(format!("the Legate-Chain {cause}"));
        let known = Jwt::parse(token).and_then(|jwt| {
            let claims = jwt.claims::<Claims>().filter(|claims| !is_named || claims.iss == caller.name().org())?;
            Some((directory.trustees.gateway_of(&claims.iss)?, claims, jwt))
        });
        // The caller then stands on its other credential, or as anonymous.
        let Some((keys, mut claims, jwt)) = known else { return Ok(caller) };
        let is_signed = keys
            .satisfies(|keys| keys.has_signed(&jwt))
            .await
            .map_err(|cause| keys_out_of_reach(&claims.iss, &cause))?;
        let now = seconds_now();
        if !is_signed || jwt.header.typ.as_deref() != Some(KIND) {
            return Err(refused("is not signed by a key of its issuer"));
        }
        if now >= claims.exp.min(claims.iat + LIFE_SECONDS) || claims.iat > now + LEEWAY {
            return Err(refused("has expired, or the two gateways' clocks differ"));
        }
        if claims.sub.as_ref().is_some_and(|name| name.org() != claims.iss) {
            return Err(refused("names a caller outside its issuer's organization"));
        }
        if !self.is_first_use(&claims, now).await? {
            return Err(refused("has been used, or was signed before this gateway started"));
        }

        claims.call.take_if(|id| id.len() > LONGEST_CALL_ID);
        let trail = std::mem::take(&mut claims.trail);
        let marks: Vec<_> = trail.iter().filter_map(|text| self.open_mark(text)).collect();
        let mut parent = None;
        for mark in marks.iter().rev().filter(|_| is_named || claims.sub.is_some()).collect::<Vec<_>>() {
            if let (None, Ok(hash)) = (&parent, hex::FromHex::from_hex(&mark.run)) {
                parent = self.run_with_token(hash).await?.filter(|run| run.agent.org() == claims.iss);
            }
        }
        let ancestors = marks.into_iter().flat_map(|mark| mark.ancestors).collect();
        let (name, proof) = match claims.sub.clone().filter(|_| !is_named) {
            Some(name) => {
                (name, Proof::Gateway(directory.config.orgs.get(&claims.iss).and_then(|org| org.jwks_url.clone())))
            }
            None => (caller.name().clone(), caller.proof),
        };
        let requester = parent.as_ref().map_or(&name, |run| &run.owner.requester).clone();
        let claim = Claim {
            owner: Owner { caller: name, requester },
            began_unlinked: parent.as_ref().is_some_and(|run| run.standing.began_unlinked),
        };
        let vouched = Vouched { depth: claims.depth, deadline: claims.deadline, ancestors, trail };
        Ok(Caller { signed: Some(Arc::new(Signed { claims, vouched })), ..Caller::new(claim, parent, proof) })
    }

    async fn is_first_use(&self, claims: &Claims, now: f64) -> Result<bool, Refusal> {
        if self.store.cluster().is_none() {
            return Ok(self.spent_tokens.is_first_use(claims, now));
        }
        // The signer chooses the length of `jti`, and an index takes only short keys.
        let name = format!("{} {}", claims.iss, claims.jti);
        let spent = SpentToken(hex::encode(ring::digest::digest(&ring::digest::SHA256, name.as_bytes())));
        Ok(self.store.commit_if(vec![spent.is_new()], vec![spent.put()]).await?)
    }

    /// For a call that is no run.
    pub(super) fn behalf_of(&self, agent: &AgentConfig, call: &Call) -> Behalf {
        let trail = call
            .caller
            .signed
            .as_ref()
            .map(|signed| &signed.vouched.trail)
            .or(call.caller.position().map(|position| &position.trail));
        let voucher = voucher(call.caller.name()).filter(|_| agent.kind == Kind::Peer);
        Behalf {
            passed: call.passed.clone(),
            voucher: voucher.map(|voucher| Arc::new(Voucher { trail: trail.cloned().unwrap_or_default(), ..voucher })),
            replica: None,
        }
    }

    /// `None` unless `agent` is a peer.
    pub(super) fn voucher_for(
        &self,
        caller: &Principal,
        agent: &Principal,
        run: Option<&OpenRun>,
    ) -> Option<Arc<Voucher>> {
        self.directory.load().target(agent).filter(|target| target.config.kind == Kind::Peer)?;
        let mut voucher = voucher(caller)?;
        if let Some(OpenRun { serial, standing, .. }) = run {
            let (position, run) = (&standing.position, hex::encode(standing.token?));
            let mut mark = serde_json::to_vec(&Mark {
                run,
                ancestors: position.ancestors.iter().chain([agent]).cloned().collect(),
            })
            .ok()?;
            mark.resize(mark.len().next_multiple_of(MARK_BLOCK), b' ');
            voucher.trail =
                position.trail.iter().cloned().chain([BASE64.encode(self.cipher.seal(MARK, &mark))]).collect();
            (voucher.depth, voucher.deadline, voucher.call) = (position.depth, position.deadline, Some(*serial));
        }
        Some(Arc::new(voucher))
    }

    fn open_mark(&self, text: &str) -> Option<Mark> {
        serde_json::from_slice(&self.cipher.open(MARK, &BASE64.decode(text).ok()?)?).ok()
    }
}

impl Caller {
    /// The organization whose gateway asks in its own name, as it does for a card.
    pub fn asking_gateway(&self) -> Option<&str> {
        self.signed.as_ref().filter(|signed| signed.claims.sub.is_none()).map(|signed| signed.claims.iss.as_str())
    }
}

fn voucher(caller: &Principal) -> Option<Voucher> {
    (!caller.is_anonymous()).then(|| Voucher {
        org: caller.org().into(),
        caller: Some(caller.clone()),
        ..Voucher::default()
    })
}

fn seconds_now() -> f64 {
    Timestamp::now().millis() as f64 / 1000.0
}
