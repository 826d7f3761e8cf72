//! The runs that are open now: their tokens, their chains, and how many each principal has.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use super::Caller;
use super::billing::Reservation;
use super::chain::Chain;
use super::handoff::Detour;
use crate::model::{Handoff, Id, Owner, Principal, RunRecord};
use crate::policy::{Position, unlinked_depth};
use crate::telemetry::TraceContext;
use crate::vault::TokenHash;

#[derive(Default)]
pub(super) struct OpenRuns(Mutex<Table>);

#[derive(Default)]
pub(super) struct Table {
    by_token: HashMap<TokenHash, Arc<OpenRun>, foldhash::fast::RandomState>,
    parties: HashMap<Principal, Party, foldhash::fast::RandomState>,
    count: usize,
}

/// One principal's part in the open runs.
#[derive(Default)]
struct Party {
    served: BTreeSet<i64>,
    served_by_depth: Vec<usize>,
    /// Its open calls, and apart from those its plans, which would otherwise take the room that their steps need.
    calls: [usize; 2],
    unlinked_calls: usize,
}

pub(super) struct OpenRun {
    pub serial: i64,
    pub task: Id,
    pub owner: Owner,
    pub agent: Principal,
    pub standing: Standing,
    pub chain: Arc<Chain>,
    pub is_saved: AtomicBool,
    pub is_over: AtomicBool,
}

/// What a run is beyond its audit record. It is stored while the run is open, so that its token outlasts a restart.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Standing {
    pub position: Position,
    /// The runs above it, the chain's first at the front.
    pub runs_above: Vec<i64>,
    pub began_unlinked: bool,
    pub trace: TraceContext,
    pub token: Option<TokenHash>,
    /// For a plan or a transfer, the key that it was made with.
    pub key: Option<TokenHash>,
    /// The run whose one turn to delegate it has taken.
    pub turn_of: Option<i64>,
    /// Whether its caller waits for its end.
    pub is_awaited: bool,
    /// If the gateway serves it in its agent's place.
    pub detour: Option<Detour>,
    /// The handoff that its agent has received.
    pub receives: Option<Arc<Handoff>>,
}

/// The right to hand one message to an agent. Only admission makes one, and the run is open until it is dropped.
pub(super) struct Permit {
    pub run: Arc<OpenRun>,
    pub turn: Option<OwnedSemaphorePermit>,
    pub reservation: Option<Reservation>,
    table: Arc<OpenRuns>,
}

impl OpenRun {
    pub fn new(record: &RunRecord, task: Id, standing: Standing, chain: Arc<Chain>) -> Self {
        let (owner, agent, (is_saved, is_over)) = (record.owner.clone(), record.agent.clone(), Default::default());
        Self { serial: record.serial, task, owner, agent, standing, chain, is_saved, is_over }
    }

    /// The run at the agent that makes the calls beneath this one. For a plan, that is the one above it.
    pub fn delegating_run(&self) -> i64 {
        self.standing.runs_above.last().copied().filter(|_| self.standing.position.is_no_hop).unwrap_or(self.serial)
    }

    pub fn first_of_chain(&self) -> i64 {
        self.standing.runs_above.first().copied().unwrap_or(self.serial)
    }

    pub fn is_unlinked_call(&self) -> bool {
        self.standing.began_unlinked && self.standing.runs_above.is_empty()
    }
}

impl OpenRuns {
    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock()
    }

    pub fn find_by_hash(&self, hash: &TokenHash) -> Option<Arc<OpenRun>> {
        self.lock().by_token.get(hash).cloned()
    }

    pub fn above(&self, caller: &Caller) -> Above {
        match &caller.run {
            None if caller.signed.as_ref().is_some_and(|signed| !signed.vouched.ancestors.is_empty()) => {
                Above::UpTo(i64::MAX)
            }
            Some(run) if !caller.claim.began_unlinked => {
                Above::Runs(run.standing.runs_above.iter().copied().chain([run.serial]).collect())
            }
            _ => {
                let here = || self.lock().parties.get(caller.name())?.served.last().copied();
                Above::UpTo(caller.activity.as_ref().map_or_else(here, |activity| activity.newest_served).unwrap_or(0))
            }
        }
    }
}

/// The open runs that may have led to a call. For it to wait for one of them would be to wait for ever.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Above {
    Runs(Vec<i64>),
    UpTo(i64),
}

impl Above {
    pub fn includes(&self, serial: i64) -> bool {
        match self {
            Self::Runs(runs) => runs.contains(&serial),
            Self::UpTo(newest) => serial <= *newest,
        }
    }
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn unlinked_depth(&self, caller: &Caller) -> u32 {
        match (&caller.activity, self.parties.get(caller.name())) {
            (Some(everywhere), _) => unlinked_depth(&everywhere.served_by_depth, everywhere.unlinked_calls),
            (None, Some(party)) => unlinked_depth(&party.served_by_depth, party.unlinked_calls),
            (None, None) => unlinked_depth(&[], 0),
        }
    }

    pub fn calls_by(&self, caller: &Principal, plans: bool) -> usize {
        self.parties.get(caller).map_or(0, |party| party.calls[usize::from(plans)])
    }

    pub fn runs_at(&self, agent: &Principal) -> usize {
        self.parties.get(agent).map_or(0, |party| party.served.len())
    }

    /// `table` is the one that this is the inside of.
    pub fn open(&mut self, run: OpenRun, table: &Arc<OpenRuns>) -> Permit {
        let (run, depth) = (Arc::new(run), |run: &OpenRun| run.standing.position.depth as usize);
        let agent = self.parties.entry(run.agent.clone()).or_default();
        agent.served.insert(run.serial);
        agent.served_by_depth.resize(agent.served_by_depth.len().max(depth(&run) + 1), 0);
        agent.served_by_depth[depth(&run)] += 1;
        let caller = self.parties.entry(run.owner.caller.clone()).or_default();
        caller.calls[usize::from(run.agent.is_plan())] += 1;
        caller.unlinked_calls += usize::from(run.is_unlinked_call());
        self.by_token.extend(run.standing.token.map(|hash| (hash, run.clone())));
        self.count += 1;
        Permit { run, turn: None, reservation: None, table: table.clone() }
    }

    fn close(&mut self, run: &OpenRun) {
        run.is_over.store(true, Ordering::Relaxed);
        if let Some(agent) = self.parties.get_mut(&run.agent) {
            agent.served.remove(&run.serial);
            agent.served_by_depth[run.standing.position.depth as usize] -= 1;
        }
        if let Some(caller) = self.parties.get_mut(&run.owner.caller) {
            caller.calls[usize::from(run.agent.is_plan())] -= 1;
            caller.unlinked_calls -= usize::from(run.is_unlinked_call());
        }
        if let Some(hash) = &run.standing.token {
            self.by_token.remove(hash);
        }
        self.count -= 1;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.table.lock().close(&self.run);
    }
}
