//! Calls that are made later for someone who is no longer there, and calls that follow from a run that has ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::admission::run_record;
use super::caller::Terms;
use super::chain::Chain;
use super::identity::Proof;
use super::open_runs::{OpenRun, Standing};
use super::{Broker, Call, Caller};
use crate::config::AgentConfig;
use crate::model::{Id, Owner, Principal, Refusal, RunOutcome, RunRecord, Timestamp};
use crate::policy::{self, Ask, Claim, Narrowing, Position};
use crate::protocol::Error;
use crate::store::{Change, First};
use crate::vault::TokenHash;

const STEP: &str = "room";

/// A caller, in a form that can be stored. Each call under it is admitted as if that caller made it then.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mandate {
    claim: Claim,
    /// The key with which it all began. It ends if that is revoked.
    key: Option<TokenHash>,
    above: Option<Above>,
}

/// The run beneath which its calls stand.
#[derive(Clone, Serialize, Deserialize)]
struct Above {
    serial: i64,
    task: Id,
    owner: Owner,
    standing: Standing,
}

impl Mandate {
    pub fn of(caller: &Caller) -> Self {
        let above = caller.run.as_ref().map(|run| Above::new(run.serial, run.task, &run.owner, run.standing.clone()));
        Self { claim: caller.claim.clone(), key: caller.key().map(|key| key.hash), above }
    }

    pub fn caller(&self) -> &Principal {
        &self.claim.owner.caller
    }

    pub fn requester(&self) -> &Principal {
        &self.claim.owner.requester
    }

    /// The first run of the chain that its calls join.
    pub fn chain(&self) -> Option<i64> {
        self.above.as_ref().map(|above| above.standing.runs_above.first().copied().unwrap_or(above.serial))
    }

    /// The same for two mandates only if a call under either would be the same call.
    pub fn identity(&self) -> String {
        let key = self.key.map(|hash| hex::encode(&hash[..8])).unwrap_or_default();
        format!("{} {key} {}", self.caller(), self.above.as_ref().map_or(0, |above| above.serial))
    }
}

impl Above {
    /// Its time, its token and its handoff ended with it.
    fn new(serial: i64, task: Id, owner: &Owner, standing: Standing) -> Self {
        let position = Position { deadline: None, ..standing.position };
        let standing = Standing { position, token: None, key: None, detour: None, receives: None, ..standing };
        Self { serial, task, owner: owner.clone(), standing }
    }
}

impl Broker {
    /// For a principal that the configuration names.
    pub fn mandate_for(&self, name: Principal) -> Mandate {
        Mandate { claim: Claim::direct(&self.directory.load().config, name), key: None, above: None }
    }

    pub(super) async fn call_under(&self, mandate: &Mandate, agent: Principal) -> Result<Call, Error> {
        let mut proof = mandate.key.map_or(Proof::Own, |hash| self.proof_of_key(&hash));
        let mut run = None;
        if let Some(Above { serial, task, owner, standing }) = mandate.above.clone() {
            let runs = self.store.chains_of(task).await?;
            let members = runs
                .iter()
                .filter(|run| run.task.is_some() && Some(run.chain.unwrap_or(run.serial)) == mandate.chain());
            let cost = members.clone().filter(|run| run.charged || run.end.is_none()).map(|run| run.price).sum();
            let chain = Chain::resumed(members.count().try_into().unwrap_or(u32::MAX), cost);
            let (agent, is_saved, is_over) = (mandate.caller().clone(), true.into(), false.into());
            run = Some(Arc::new(OpenRun { serial, task, owner, agent, standing, chain, is_saved, is_over }));
            self.ids.pass(serial);
            // The key is the requester's, so its rate and budget are not this caller's.
            proof = if matches!(proof, Proof::Revoked) { proof } else { Proof::Own };
        }
        let narrowing = Narrowing { sealed: true, ..Narrowing::default() };
        let terms = Some(Box::new(Terms { narrowing, step: Some(STEP.into()), receives: None, is_assigned: true }));
        Ok(Call { terms, ..Call::new(Caller::new(mandate.claim.clone(), run, proof), agent, self.budget.lease()) })
    }

    /// A hop is made only if its requester could have made the call too.
    pub(super) async fn check_requester(self: &Arc<Self>, call: &Call, target: &AgentConfig) -> Result<(), Error> {
        let directory = self.directory.load_full();
        let requester = Claim::direct(&directory.config, call.owner().requester.clone());
        match policy::authorize(&directory.config, &requester, target).err().filter(|_| call.caller.run.is_some()) {
            Some(refusal) => Err(self.refuse_in_sight(call, &requester.owner.caller, target, refusal).await),
            None => Ok(()),
        }
    }

    /// Admits and records a request to an agent that takes its work from an inbox. Returns that agent's mandate.
    pub async fn ask_in_place(self: &Arc<Self>, mandate: &Mandate, target: &AgentConfig) -> Result<Mandate, Error> {
        let (call, directory) = (self.call_under(mandate, target.name.clone()).await?, self.directory.load_full());
        let config = &directory.config;
        call.caller.check_proof(config)?;
        self.check_requester(&call, target).await?;
        let placed = policy::authorize(config, &call.caller.claim, target)
            .and_then(|()| self.place(config, Some(target), &call, false, &self.open_runs.lock()));
        let position = match placed {
            Ok(position) => position,
            Err(refusal) => return Err(self.refuse_in_sight(&call, call.caller.name(), target, refusal).await),
        };
        let id = self.ids.next(Timestamp::now());
        let (end, record) = (Some((RunOutcome::Asked, id.created())), run_record(&call, id.serial(), position.depth));
        let record = RunRecord { task: Some(id), end, hidden: position.hidden, ..record };
        let changes = vec![Change::PutRun { record: record.clone(), first: First::Yes, digest: None, resume: None }];
        self.store.commit(changes).await?;
        Ok(self.mandate_beneath(mandate, &call, (&record, id), position))
    }

    /// The mandate of the agent that has answered in `task`, which was assigned under `mandate`.
    pub async fn mandate_after(&self, mandate: &Mandate, task: Id) -> Result<Option<Mandate>, Error> {
        let (runs, directory) = (self.store.chains_of(task).await?, self.directory.load_full());
        let Some(record) = runs.iter().rfind(|run| run.task == Some(task)) else { return Ok(None) };
        let (call, target) =
            (self.call_under(mandate, record.agent.clone()).await?, directory.config.agents.get(&record.agent));
        let ask = Ask {
            claim: &mandate.claim,
            target: target.map(|target| &**target),
            parent: call.caller.position().map(|position| (position, 0)),
            vouched: None,
            inferred_depth: record.depth,
            stated_depth: None,
            blocks: false,
            narrowing: call.terms.as_ref().map(|terms| &terms.narrowing),
        };
        let position = policy::place(&directory.config, &ask, Timestamp::now()).ok().filter(|_| target.is_some());
        Ok(position.map(|position| self.mandate_beneath(mandate, &call, (record, task), position)))
    }

    fn mandate_beneath(
        &self,
        mandate: &Mandate,
        call: &Call,
        (run, task): (&RunRecord, Id),
        position: Position,
    ) -> Mandate {
        let began_unlinked = mandate.claim.began_unlinked;
        let standing = Standing {
            position,
            runs_above: run.chain.into_iter().chain(run.parent.filter(|parent| Some(*parent) != run.chain)).collect(),
            began_unlinked,
            trace: call.new_span(&self.directory.load().config),
            token: None,
            key: None,
            turn_of: None,
            is_awaited: false,
            detour: None,
            receives: None,
        };
        let owner = Owner { caller: run.agent.clone(), requester: mandate.requester().clone() };
        Mandate {
            claim: Claim { owner, began_unlinked },
            key: mandate.key,
            above: Some(Above::new(run.serial, task, &run.owner, standing)),
        }
    }

    /// Records the refusal, and returns what `reader` may know of it.
    async fn refuse_in_sight(
        self: &Arc<Self>,
        call: &Call,
        reader: &Principal,
        target: &AgentConfig,
        refusal: Refusal,
    ) -> Error {
        self.refuse(&self.directory.load_full(), call, refusal.clone()).await;
        let is_policys = policy::rule_of(refusal.reason).is_some_and(|rule| rule < 5);
        if is_policys { policy::as_told_to_caller(reader, &target.name, Some((target, refusal))) } else { refusal }
            .into()
    }
}
