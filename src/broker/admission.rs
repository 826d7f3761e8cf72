//! The checks between a call and a run, and the record that a refusal leaves.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::caller::run_is_over;
use super::open_runs::{OpenRun, Permit, Standing};
use super::{Broker, Call, Caller};
use crate::config::Kind;
use crate::model::{Id, Money, Principal, Reason, Refusal, RunOutcome, RunRecord, Timestamp};
use crate::policy::{self, Ask};
use crate::store::{Change, First};
use crate::upstream::{Directory, Target, TraceId};
use crate::vault::{Token, TokenKind};

/// Why policy does not allow a call. `None` if there is no such agent.
pub(super) struct Denial(Option<Refusal>);

/// An admitted run.
pub(super) struct Admitted {
    pub permit: Permit,
    /// For a sibling.
    pub token: Option<Token>,
    pub record: RunRecord,
}

impl Broker {
    /// Rules 1 to 4, which hold for every operation.
    pub(super) fn authorize<'a>(&self, directory: &'a Directory, call: &Call) -> Result<&'a Target, Denial> {
        let target = directory.target(&call.agent).ok_or(Denial(None))?;
        policy::authorize(&directory.config, &call.caller.claim, &target.config)
            .map_err(|refusal| Denial(Some(refusal)))?;
        Ok(target)
    }

    /// Refuses a caller with no credential before its request is read, unless the agent admits such callers.
    /// Where only the request says which agent it is for, any that does is enough.
    pub fn screen(&self, caller: &Caller, agent: Option<&Principal>) -> Result<(), Refusal> {
        let is_open = |directory: &Directory| match agent {
            Some(agent) => directory.target(agent).is_some_and(|target| target.config.admits_anonymous()),
            None => directory.targets().any(|target| target.config.admits_anonymous()),
        };
        if caller.name().is_anonymous() && !is_open(&self.directory.load()) { Err(policy::needs_key()) } else { Ok(()) }
    }

    /// Records the true reason, and returns the one that the caller may know.
    pub(super) async fn deny(self: &Arc<Self>, directory: &Directory, call: &Call, Denial(refusal): Denial) -> Refusal {
        self.record_refusal(directory, call, refusal.as_ref().map_or(Reason::AgentNotFound, |refusal| refusal.reason))
            .await;
        let refused = directory.target(&call.agent).map(|target| &*target.config).zip(refusal);
        policy::as_told_to_caller(call.caller.name(), &call.agent, refused)
    }

    /// Rule 5, for a call that has been authorized.
    pub(super) fn admit(
        &self,
        directory: &Directory,
        target: &Target,
        call: &Call,
        task: Id,
        blocks: bool,
        now: Timestamp,
    ) -> Result<Admitted, Refusal> {
        let (config, Caller { claim, run: parent }) = (&directory.config, &call.caller);
        if !self.store.is_writable() {
            return Err(Refusal::store_failing());
        }
        // Open runs may still delegate, so that they can finish.
        if self.is_draining.load(Ordering::Relaxed) && parent.is_none() && !claim.began_unlinked {
            return Err(stopping());
        }
        let token = (target.config.kind == Kind::Sibling).then(|| Token::generate(TokenKind::Run));
        let token_hash = token.as_ref().map(Token::hash);

        let mut table = self.open_runs.lock();
        if parent.as_ref().is_some_and(|parent| parent.is_over.load(Ordering::Relaxed)) {
            return Err(run_is_over());
        }
        let ask = Ask {
            claim,
            target: &target.config,
            parent: parent.as_ref().map(|run| (&run.standing.position, run.runs_in_chain.load(Ordering::Relaxed))),
            inferred_depth: table.unlinked_depth(call.caller.name()),
            stated_depth: call.stated_depth,
            blocks,
        };
        let position = policy::place(config, &ask, now)?;
        if table.calls_by(call.caller.name()) >= config.limits.max_runs_per_caller {
            let advice = format!("{} has limits.max_runs_per_caller open; wait for some to end", call.caller.name());
            return Err(Reason::Overloaded.because(advice));
        }
        if table.runs_at(&call.agent) >= config.limits.max_runs_per_agent {
            return Err(
                Reason::Overloaded.because(format!("{} has limits.max_runs_per_agent open; retry later", call.agent))
            );
        }

        let record =
            RunRecord { task: Some(task), price: target.config.price, ..self.run_record(call, position.depth, now) };
        let runs_in_chain = parent.as_ref().map_or_else(Arc::default, |parent| parent.runs_in_chain.clone());
        runs_in_chain.fetch_add(1, Ordering::Relaxed);
        let standing = Standing {
            position,
            runs_above: parent
                .iter()
                .flat_map(|run| run.standing.runs_above.iter().copied().chain([run.serial]))
                .collect(),
            began_unlinked: claim.began_unlinked,
            trace: parent.as_ref().map(|run| run.standing.trace).or(call.trace).unwrap_or_else(TraceId::random),
            token: token_hash,
        };
        let run = OpenRun::new(&record, task, standing, runs_in_chain);
        Ok(Admitted { permit: table.open(run, &self.open_runs), token, record })
    }

    /// Anonymous callers leave none, or anyone could fill the disk.
    pub(super) async fn record_refusal(self: &Arc<Self>, directory: &Directory, call: &Call, reason: Reason) {
        let Caller { claim, run } = &call.caller;
        if claim.owner.caller.is_anonymous() || !self.store.is_writable() {
            return;
        }
        let depth = match run {
            Some(parent) => parent.standing.position.depth + 1,
            None if claim.began_unlinked => self.open_runs.lock().unlinked_depth(call.caller.name()),
            None => 0,
        };
        let stated_depth = call.stated_depth.filter(|_| directory.target(call.caller.name()).is_some());
        let now = Timestamp::now();
        let record = self.run_record(call, depth.max(stated_depth.unwrap_or(0)), now);
        let record = RunRecord { end: Some((RunOutcome::Refused(reason), now)), ..record };
        if let Some(parent) = run {
            self.wait_until_saved(parent).await;
        }
        // The call is refused either way, and the store logs its own failure.
        let _ = self.store.commit(vec![Change::PutRun { record, first: First::Yes, digest: None, resume: None }]).await;
    }

    fn run_record(&self, call: &Call, depth: u32, now: Timestamp) -> RunRecord {
        let parent = call.caller.run.as_ref();
        RunRecord {
            serial: self.ids.next(now).serial(),
            owner: call.owner().clone(),
            agent: call.agent.clone(),
            parent: parent.map(|run| run.serial),
            chain: parent.map(|run| run.standing.runs_above.first().copied().unwrap_or(run.serial)),
            depth,
            task: None,
            end: None,
            price: Money::ZERO,
            charged: false,
        }
    }
}

pub(super) fn stopping() -> Refusal {
    Reason::Overloaded
        .because("the gateway is stopping; when it is back, send the same messageId again, or subscribe to the task")
}
