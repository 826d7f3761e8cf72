//! What belongs to an organization, for a token that is limited to one. Any other token covers everything.

use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Principal, Reason, RunOutcome, RunRecord};
use crate::policy;
use crate::store::{LedgerQuery, Usage};
use crate::vault::Scope;

impl Scope {
    pub(super) fn covers(&self, org: &str) -> bool {
        self.org.as_ref().is_none_or(|own| own == org)
    }

    /// A call belongs to the organizations at its two ends, and not to the one that began its chain.
    pub(super) fn is_party(&self, caller: &Principal, agent: &Principal) -> bool {
        self.covers(caller.org()) || self.covers(agent.org())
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
