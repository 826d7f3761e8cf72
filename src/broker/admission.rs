//! The checks between a call and a run, and the record that a refusal leaves.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::caller::run_is_over;
use super::claims::RunOf;
use super::handoff::Detour;
use super::open_runs::{OpenRun, Permit, Standing, Table};
use super::{Broker, Call, Caller};
use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Money, Principal, Reason, Refusal, RunOutcome, RunRecord, Timestamp};
use crate::policy::{self, Ask, Position};
use crate::protocol::Error;
use crate::store::{Ceilings, Change, First, Obstacle};
use crate::upstream::{Directory, Target};
use crate::vault::{Token, TokenKind};

/// Why policy does not allow a call. `None` if there is no such agent.
pub(super) struct Denial(Option<Refusal>);

/// An admitted run.
pub(super) struct Admitted {
    pub permit: Permit,
    /// For a sibling.
    pub token: Option<Token>,
    pub record: RunRecord,
    pub ceilings: Ceilings,
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self(Some(refusal))
    }
}

impl Denial {
    pub fn told_to(self, directory: &Directory, caller: &Caller, agent: &Principal) -> Refusal {
        match self.0 {
            Some(refusal) if matches!(refusal.reason, Reason::Unauthenticated | Reason::ToolDenied) => refusal,
            refusal => policy::as_told_to_caller(
                caller.name(),
                agent,
                directory.target(agent).map(|target| &*target.config).zip(refusal),
            ),
        }
    }
}

impl Broker {
    /// Rules 1 to 4 and the run's tools, which hold for every operation.
    pub(super) fn authorize<'a>(
        &self,
        directory: &'a Directory,
        caller: &Caller,
        agent: &Principal,
    ) -> Result<&'a Target, Denial> {
        caller.check_proof(&directory.config)?;
        let target = directory.target(agent).ok_or(Denial(None))?;
        policy::authorize(&directory.config, &caller.claim, &target.config)?;
        caller.check_tool(policy::DELEGATION_TOOL)?;
        Ok(target)
    }

    /// Records the true reason, and returns the one that the caller may know.
    pub(super) async fn deny(self: &Arc<Self>, directory: &Directory, call: &Call, denial: Denial) -> Refusal {
        self.record_refusal(directory, call, denial.0.as_ref().map_or(Reason::AgentNotFound, |refusal| refusal.reason))
            .await;
        denial.told_to(directory, &call.caller, &call.agent)
    }

    /// Where a call to `target`, or a plan, would stand.
    pub(super) fn place(
        &self,
        config: &Config,
        target: Option<&AgentConfig>,
        call: &Call,
        blocks: bool,
        table: &Table,
    ) -> Result<Position, Refusal> {
        let Caller { claim, run: parent, .. } = &call.caller;
        if parent.as_ref().is_some_and(|parent| parent.is_over.load(Ordering::Relaxed)) {
            return Err(run_is_over());
        }
        let ask = Ask {
            claim,
            target,
            parent: parent.as_ref().map(|run| (&run.standing.position, run.chain.runs())),
            vouched: call.caller.signed.as_ref().map(|signed| &signed.vouched),
            inferred_depth: table.unlinked_depth(&call.caller),
            stated_depth: call.stated_depth,
            blocks,
            narrowing: call.terms.as_ref().map(|terms| &terms.narrowing),
        };
        policy::place(config, &ask, Timestamp::now())
    }

    /// For a blocking call that joins another's run, and so is not held to the chain's limits.
    pub(super) fn deadline_of(&self, config: &Config, target: Option<&AgentConfig>, call: &Call) -> Option<Timestamp> {
        let placed = self.place(config, target, call, true, &self.open_runs.lock());
        let as_any_hop = || Some(Timestamp::now() + config.limits.delegation_timeout.0);
        placed.map_or_else(|_| as_any_hop(), |position| position.deadline)
    }

    /// Rule 5, for a call that has been authorized. `run` is the new run's serial, and `task` its task.
    pub(super) fn admit(
        &self,
        config: &Config,
        target: Option<&AgentConfig>,
        call: &Call,
        (task, run): RunOf,
        blocks: bool,
        detour: Option<&Detour>,
    ) -> Result<Admitted, Refusal> {
        let Caller { claim, run: parent, .. } = &call.caller;
        if !self.store.is_writable() {
            return Err(Refusal::store_failing());
        }
        // Open runs may still delegate, so that they can finish.
        if self.is_draining.load(Ordering::Relaxed) && parent.is_none() && !claim.began_unlinked {
            return Err(stopping());
        }
        // A peer is not given the token. Its hash only lets a chain that comes back find this run.
        let token = target.map(|_| Token::generate(TokenKind::Run));
        let token_hash = token.as_ref().map(Token::hash);
        let token = token.filter(|_| target.is_some_and(|target| target.kind == Kind::Sibling));

        let mut table = self.open_runs.lock();
        let mut position = self.place(config, target, call, blocks, &table)?;
        position.is_no_hop |= detour.is_some_and(Detour::is_transfer);
        if table.calls_by(call.caller.name(), target.is_none()) >= config.limits.max_runs_per_caller {
            let advice = format!("{} has limits.max_runs_per_caller open; wait for some to end", call.caller.name());
            return Err(Reason::Overloaded.because(advice));
        }
        if table.runs_at(&call.agent) >= config.limits.max_runs_per_agent {
            return Err(
                Reason::Overloaded.because(format!("{} has limits.max_runs_per_agent open; retry later", call.agent))
            );
        }

        let receives = call.terms.as_ref().and_then(|terms| terms.receives.clone());
        let price = target.filter(|_| !detour.is_some_and(Detour::is_free)).map_or(Money::ZERO, |target| target.price);
        let price = receives.as_ref().and_then(|handoff| handoff.transfer_price).map_or(price, |most| price.min(most));
        let record =
            RunRecord { task: Some(task), price, hidden: position.hidden, ..run_record(call, run, position.depth) };
        let chain = parent.as_ref().map_or_else(Arc::default, |parent| parent.chain.clone());
        let org = config.orgs.get(call.caller.name().org());
        let ceilings = Ceilings {
            is_prepaid: org.is_some_and(|org| org.prepaid),
            org_budget: org.and_then(|org| org.plan.monthly_budget),
            key_budget: call.caller.key().and_then(|key| key.monthly_budget),
            needs_parent: !call.is_assigned(),
            chain_runs: config.limits.max_runs_per_chain,
            chain_cost: position.budget,
        };
        let reservation = self.accounts.admit(config, call.caller.key(), (&record, &ceilings), &chain)?;
        chain.add(&record);
        let standing = Standing {
            key: call.caller.key().filter(|_| position.is_no_hop).map(|key| key.hash),
            position,
            runs_above: parent
                .iter()
                .flat_map(|run| run.standing.runs_above.iter().copied().chain([run.serial]))
                .collect(),
            began_unlinked: claim.began_unlinked,
            trace: call.new_span(config),
            token: token_hash,
            is_awaited: blocks,
            detour: detour.cloned(),
            receives,
            turn_of: turn_of(config, target, &call.caller),
        };
        let run = OpenRun::new(&record, task, standing, chain);
        let mut permit = table.open(run, &self.open_runs);
        permit.reservation = reservation;
        Ok(Admitted { permit, token, record, ceilings })
    }

    /// Anonymous callers leave none, or anyone could fill the disk.
    async fn record_refusal(self: &Arc<Self>, directory: &Directory, call: &Call, reason: Reason) {
        let Caller { claim, run, .. } = &call.caller;
        let depth = match run {
            Some(parent) => parent.standing.position.depth + u32::from(!parent.standing.position.is_no_hop),
            None if claim.began_unlinked => self.open_runs.lock().unlinked_depth(&call.caller),
            None => 0,
        };
        let stated_depth = call.stated_depth.filter(|_| directory.target(call.caller.name()).is_some());
        let stated_depth = stated_depth.max(call.caller.signed.as_ref().map(|signed| signed.vouched.depth));
        let now = Timestamp::now();
        let record = run_record(call, self.ids.next(now).serial(), depth.max(stated_depth.unwrap_or(0)));
        let record = RunRecord { end: Some((RunOutcome::Refused(reason), now)), ..record };
        super::observing::observe_refusal(directory, call, &record, reason);
        if claim.owner.caller.is_anonymous() || !self.store.is_writable() {
            return;
        }
        if let Some(parent) = run {
            self.wait_until_saved(parent).await;
        }
        // The call is refused either way, and the store logs its own failure.
        let _ = self.store.commit(vec![Change::PutRun { record, first: First::Yes, digest: None, resume: None }]).await;
    }

    /// Records a refusal of a call that has been authorized, and returns it.
    pub(super) async fn refuse(self: &Arc<Self>, directory: &Directory, call: &Call, refusal: Refusal) -> Error {
        self.record_refusal(directory, call, refusal.reason).await;
        refusal.into()
    }
}

/// The run whose turn this call must wait for, if its agent has `parallel = false`. A plan waits step by step.
pub(super) fn turn_of(config: &Config, target: Option<&AgentConfig>, caller: &Caller) -> Option<i64> {
    // A run that has ended has no token, and no turns.
    let run = caller
        .run
        .as_ref()
        .filter(|run| target.is_some() && (run.standing.token.is_some() || run.standing.position.is_no_hop))?;
    config.agents.get(caller.name()).filter(|agent| !agent.parallel).map(|_| run.delegating_run())
}

pub(super) fn refusal_for(obstacle: Obstacle, run: &RunRecord, ceilings: &Ceilings) -> Refusal {
    let (price, org) = (run.price, run.owner.caller.org());
    let past = |whose: &str, kind: &str, budget: Option<Money>| {
        format!("the call costs {price}, which would take {whose} past its {kind} of {}", budget.unwrap_or_default())
    };
    match obstacle {
        Obstacle::Repeat => Reason::Overloaded.because("another copy of this message is being admitted; send it again"),
        Obstacle::ParentOver => run_is_over(),
        Obstacle::TurnTaken => turn_never_came(&run.owner.caller),
        Obstacle::ChainRuns => policy::too_many_runs(ceilings.chain_runs),
        Obstacle::ChainCost => Reason::ChainBudget.because(past("this chain", "chain_budget", ceilings.chain_cost)),
        Obstacle::KeyBudget => Reason::PaymentRequired.because(past("this key", "monthly budget", ceilings.key_budget)),
        Obstacle::OrgBudget => Reason::PaymentRequired.because(past(org, "monthly budget", ceilings.org_budget)),
        Obstacle::Credit { left } => {
            let left = left.max(Money::ZERO);
            Reason::PaymentRequired
                .because(format!("the call costs {price}, and {org} has {left} of credit left; add credit"))
        }
    }
}

pub(super) fn turn_never_came(agent: &Principal) -> Refusal {
    Reason::DeadlineExceeded
        .because(format!("{agent} has parallel = false, and its other delegation did not end in time"))
}

pub(super) fn run_record(call: &Call, serial: i64, depth: u32) -> RunRecord {
    let parent = call.caller.run.as_ref();
    RunRecord {
        serial,
        owner: call.owner().clone(),
        agent: call.agent.clone(),
        parent: parent.map(|run| run.serial),
        chain: parent.map(|run| run.first_of_chain()),
        depth,
        step: call.step().cloned(),
        // A refusal could tell of an agent that the requester is not to know.
        hidden: parent.is_some(),
        task: None,
        end: None,
        price: Money::ZERO,
        charged: false,
        key: call.caller.key().filter(|key| key.monthly_budget.is_some()).map(|key| key.id.as_str().into()),
        reference: call.caller.signed.as_ref().and_then(|signed| signed.claims.call.clone()),
    }
}

pub(super) fn stopping() -> Refusal {
    Reason::Overloaded
        .because("the gateway is stopping; when it is back, send the same messageId again, or subscribe to the task")
}
