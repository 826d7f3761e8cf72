//! The messages that are being served now, so that a duplicate joins its first copy.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::{Broker, Call};
use crate::model::{Id, Timestamp};
use crate::protocol::{Error, Message};
use crate::store::{Digest, Replay};

const UNDECIDED_WAIT: Duration = Duration::from_millis(2);

/// A task, and the serial of one of its runs.
pub(super) type RunOf = (Id, i64);

/// `None` while the first copy is still being admitted.
#[derive(Default)]
pub(super) struct Claims(Mutex<HashMap<Digest, Option<RunOf>, foldhash::fast::RandomState>>);

/// Held until the run's end is in the store, which from then on answers for it.
pub(super) struct Claim {
    pub digest: Digest,
    claims: Arc<Claims>,
}

pub(super) enum Novelty {
    /// With no claim if the message is not to be known again.
    New(Option<Claim>),
    Repeat(RunOf),
}

impl Claims {
    pub fn try_claim(self: &Arc<Self>, digest: Digest) -> Result<Claim, Option<RunOf>> {
        match self.0.lock().entry(digest) {
            Entry::Occupied(first) => Err(*first.get()),
            Entry::Vacant(free) => {
                free.insert(None);
                Ok(Claim { digest, claims: self.clone() })
            }
        }
    }
}

impl Claim {
    pub fn point_to(&self, run: RunOf) {
        self.claims.0.lock().insert(self.digest, Some(run));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.digest);
    }
}

impl Broker {
    pub(super) async fn is_repeat(self: &Arc<Self>, call: &Call, message: &Message) -> Result<bool, Error> {
        Ok(matches!(self.novelty(call, message, Timestamp::now()).await?, Novelty::Repeat(_)))
    }

    pub(super) async fn novelty(
        self: &Arc<Self>,
        call: &Call,
        message: &Message,
        now: Timestamp,
    ) -> Result<Novelty, Error> {
        let digest = digest(call, message);
        let claim = loop {
            match self.claims.try_claim(digest) {
                Ok(claim) => break claim,
                Err(Some((_, run))) if self.open_runs.above(&call.caller).includes(run) => {
                    return Ok(Novelty::New(None));
                }
                Err(Some(first)) => return Ok(Novelty::Repeat(first)),
                Err(None) => Box::pin(tokio::time::sleep(UNDECIDED_WAIT)).await,
            }
        };
        let Some(Replay { task, run, is_open }) = self.store.replay(digest, now).await? else {
            return Ok(Novelty::New(Some(claim)));
        };
        if is_open && self.open_runs.above(&call.caller).includes(run) {
            return Ok(Novelty::New(None));
        }
        // The task may have been erased since.
        match Box::pin(self.read_task(task)).await? {
            Some(_) => Ok(Novelty::Repeat((task, run))),
            None => Ok(Novelty::New(Some(claim))),
        }
    }
}

/// The hash is fast, not cryptographic. So the keeper checks the owner again before it lets a repeat join.
fn digest(call: &Call, message: &Message) -> Digest {
    let [caller, requester, agent] =
        [&call.owner().caller, &call.owner().requester, &call.agent].map(|name| xxh3_128(name.as_str().as_bytes()));
    let chain =
        call.caller.run.as_ref().filter(|_| call.caller.serves_anonymous()).map_or(0, |run| run.first_of_chain());
    xxh3_128([message.fingerprint(), caller, requester, agent, chain as u128].map(u128::to_le_bytes).as_flattened())
}
