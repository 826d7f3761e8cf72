//! What belongs to an organization, for a token that is limited to one. Any other token covers everything.

use super::api::TaskSummary;
use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Owner, Principal, Reason, RunOutcome, RunRecord};
use crate::policy;
use crate::store::{Entry, LedgerQuery, Usage};
use crate::vault::Scope;

impl Scope {
    pub(super) fn covers(&self, org: &str) -> bool {
        self.org.as_ref().is_none_or(|own| own == org)
    }

    /// A call belongs to the organizations at its two ends, and not to the one that began its chain.
    pub(super) fn is_party(&self, caller: &Principal, agent: &Principal) -> bool {
        self.covers(caller.org()) || self.covers(agent.org())
    }

    /// Whether it may know on whose behalf a call was made. As a peer it may not: its own gateway is not told.
    fn sees_chain(&self, config: &Config, Owner { caller, requester }: &Owner, agent: &Principal) -> bool {
        (self.covers(caller.org()) && self.covers(requester.org()))
            || self.runs_named(config, caller)
            || self.runs_named(config, agent)
    }

    fn runs_named(&self, config: &Config, name: &Principal) -> bool {
        config.agents.get(name).is_some_and(|agent| self.runs(agent))
    }

    pub(super) fn task_as_told(&self, config: &Config, mut task: TaskSummary) -> TaskSummary {
        let owner = Owner { caller: task.caller.clone(), requester: task.requester.clone() };
        if !self.sees_chain(config, &owner, &task.agent) {
            task.requester = owner.caller;
        }
        task
    }

    pub(super) fn entry_as_told(&self, config: &Config, mut entry: Entry) -> Entry {
        if !self.covers(&entry.payer) && entry.agent.as_ref().is_none_or(|agent| !self.runs_named(config, agent)) {
            entry.chain = None;
        }
        entry
    }

    /// What it has paid, and what it has been paid.
    pub(super) fn sees_usage(&self, usage: &Usage) -> bool {
        self.covers(&usage.payer) || self.covers(usage.agent.org())
    }

    /// A peer's entry holds the credential and the rules of whoever calls it, so its name does not say whose it is.
    pub(super) fn runs(&self, agent: &AgentConfig) -> bool {
        self.org.as_ref().is_none_or(|own| agent.kind == Kind::Sibling && own == agent.name.org())
    }

    /// Its own agents, and those whose cards its keys could read.
    pub(super) fn sees_agent(&self, config: &Config, agent: &AgentConfig) -> bool {
        self.runs(agent)
            || agent.public
            || self.org.as_ref().is_some_and(|own| policy::org_may_call(config, own, agent))
    }

    /// Asking for another payer's entries gives those that it paid to this organization.
    pub(super) fn narrow_ledger(&self, query: LedgerQuery) -> Option<LedgerQuery> {
        let Some(own) = &self.org else { return Some(query) };
        match (&query.payer, &query.payee) {
            (Some(org), _) | (_, Some(org)) if org == own => Some(query),
            (None, _) => Some(LedgerQuery { payer: Some(own.clone()), ..query }),
            (_, None) => Some(LedgerQuery { payee: Some(own.clone()), ..query }),
            _ => None,
        }
    }

    /// The record has a refusal's true reason, which would tell a private agent from a missing one.
    pub(super) fn as_told(&self, config: &Config, mut run: RunRecord) -> RunRecord {
        if let Some((RunOutcome::Refused(reason), _)) = &mut run.end
            && is_denial(*reason)
            && !self.covers(run.agent.org())
            && config.agents.get(&run.agent).is_none_or(|agent| !self.sees_agent(config, agent))
        {
            *reason = Reason::AgentNotFound;
        }
        if !self.sees_chain(config, &run.owner, &run.agent) {
            (run.owner.requester, run.parent) = (run.owner.caller.clone(), None);
        }
        run
    }

    /// The outcomes to look for, to find every run that is told as `outcome`.
    pub(super) fn recorded_as(&self, outcome: Option<RunOutcome>) -> Vec<Option<RunOutcome>> {
        let hides_others = self.org.is_some() && outcome == Some(RunOutcome::Refused(Reason::AgentNotFound));
        let denials = Reason::ALL.iter().copied().filter(|reason| hides_others && is_denial(*reason));
        denials.map(|reason| Some(RunOutcome::Refused(reason))).chain([outcome]).collect()
    }
}

fn is_denial(reason: Reason) -> bool {
    matches!(policy::rule_of(reason), Some(1..=4))
}
