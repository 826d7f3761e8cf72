//! Who may call whom.

use std::fmt;

use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Owner, Pattern, Principal, Reason, Refusal};

/// Who calls, and for whom.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Claim {
    pub owner: Owner,
    /// The chain began with an agent's or a peer's own key, so nobody knows whom it really serves.
    pub began_unlinked: bool,
}

impl Claim {
    /// The claim of a caller that shows only its own key.
    pub fn direct(config: &Config, caller: Principal) -> Self {
        Self { began_unlinked: config.agents.contains_key(&caller), owner: Owner { requester: caller.clone(), caller } }
    }
}

/// What one rule says of one call. Its `Display` is the explanation.
pub struct Verdict<'a> {
    pub rule: u8,
    finding: Finding<'a>,
    claim: &'a Claim,
    target: &'a AgentConfig,
}

enum Finding<'a> {
    NoOutboundNeeded,
    Outbound(Option<&'a Pattern>),
    Inbound(Option<&'a Pattern>),
    NoBoundary,
    Federated,
    ClosedBoundary { org: &'a str, to: &'a str },
    AnyRequester,
    Requester(Option<&'a Pattern>),
}

/// Rules 1 to 4, in order.
pub fn verdicts<'a>(config: &'a Config, claim: &'a Claim, target: &'a AgentConfig) -> [Verdict<'a>; 4] {
    let Owner { caller, requester } = &claim.owner;
    let naming = |patterns: &'a [Pattern], name| patterns.iter().find(|pattern| pattern.matches(name));
    let outbound = match config.agents.get(caller) {
        Some(agent) if agent.kind == Kind::Sibling => Finding::Outbound(naming(&agent.outbound, &target.name)),
        _ => Finding::NoOutboundNeeded,
    };
    let (caller_org, target_org) = (caller.org(), target.name.org());
    let boundary = if caller.is_anonymous() || caller_org == target_org {
        Finding::NoBoundary
    } else {
        config
            .closed_side(target_org, caller_org)
            .map_or(Finding::Federated, |(org, to)| Finding::ClosedBoundary { org, to })
    };
    let requesters = target.requesters.as_ref().map_or(Finding::AnyRequester, |patterns| {
        let mut usable = patterns.iter().filter(|pattern| !claim.began_unlinked || pattern.exact().is_some());
        Finding::Requester(usable.find(|pattern| pattern.matches(requester)))
    });
    [(1, outbound), (2, Finding::Inbound(naming(&target.inbound, caller))), (3, boundary), (4, requesters)]
        .map(|(rule, finding)| Verdict { rule, finding, claim, target })
}

pub fn authorize(config: &Config, claim: &Claim, target: &AgentConfig) -> Result<(), Refusal> {
    let verdicts = verdicts(config, claim, target);
    let refusal = verdicts.iter().find_map(|verdict| Some(verdict.refusal()?.because(verdict.to_string())));
    refusal.map_or(Ok(()), Err)
}

pub fn may_call(config: &Config, claim: &Claim, target: &AgentConfig) -> bool {
    verdicts(config, claim, target).iter().all(|verdict| verdict.refusal().is_none())
}

pub fn may_read_card(config: &Config, claim: &Claim, target: &AgentConfig) -> bool {
    target.public || !claim.owner.caller.is_anonymous() && may_call(config, claim, target)
}

/// Whether rules 2 and 3 hold for anyone in `org`.
pub fn org_may_call(config: &Config, org: &str, target: &AgentConfig) -> bool {
    target.inbound.iter().any(|pattern| pattern.reaches(org)) && config.closed_side(target.name.org(), org).is_none()
}

/// What a refused caller is told. To a stranger, a private agent and a missing one are the same.
pub fn as_told_to_caller(caller: &Principal, name: &Principal, refused: Option<(&AgentConfig, Refusal)>) -> Refusal {
    match refused {
        _ if caller.is_anonymous() => needs_key(),
        Some((target, refusal)) if target.public || target.name.org() == caller.org() => refusal,
        _ => Reason::AgentNotFound
            .because(format!("there is no agent {name} that {caller} may call; GET /agents lists those")),
    }
}

/// The rule that refuses with this reason, if one does.
pub fn rule_of(reason: Reason) -> Option<u8> {
    match reason {
        Reason::OutboundDenied => Some(1),
        Reason::InboundDenied => Some(2),
        Reason::OrgBoundary => Some(3),
        Reason::RequesterDenied => Some(4),
        Reason::PaymentRequired | Reason::PlanExcludes | Reason::RateLimited => Some(5),
        Reason::ToolDenied | Reason::HopLimit | Reason::AlreadyInChain | Reason::ChainBudget | Reason::LinkRequired => {
            Some(5)
        }
        _ => None,
    }
}

pub fn needs_key() -> Refusal {
    Reason::Unauthenticated.because("send a key or a run token as `Authorization: Bearer KEY` or `X-API-Key: KEY`")
}

impl Verdict<'_> {
    /// The reason, if this rule refuses the call.
    pub fn refusal(&self) -> Option<Reason> {
        match self.finding {
            Finding::Outbound(None) => Some(Reason::OutboundDenied),
            Finding::Inbound(None) => Some(Reason::InboundDenied),
            Finding::ClosedBoundary { .. } => Some(Reason::OrgBoundary),
            Finding::Requester(None) => Some(Reason::RequesterDenied),
            _ => None,
        }
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Owner { caller, requester }, target) = (&self.claim.owner, &self.target.name);
        match self.finding {
            Finding::NoOutboundNeeded => write!(f, "{caller} is not an agent here, so it needs no outbound"),
            Finding::Outbound(Some(pattern)) => write!(f, "the outbound of {caller} has \"{pattern}\""),
            Finding::Outbound(None) => {
                write!(f, "{caller} may not call {target}; add \"{target}\" to the outbound of {caller}")
            }
            Finding::Inbound(Some(pattern)) => write!(f, "the inbound of {target} has \"{pattern}\""),
            Finding::Inbound(None) => {
                write!(f, "{target} does not admit {caller}; add \"{caller}\" to the inbound of {target}")
            }
            Finding::NoBoundary => write!(f, "the call does not pass from one organization to another"),
            Finding::Federated => write!(f, "{} and {} federate", caller.org(), target.org()),
            Finding::ClosedBoundary { org, to } => {
                write!(f, "{org} does not federate with {to}; add \"{to}\" to federates_with under [orgs.{org}]")
            }
            Finding::AnyRequester => write!(f, "{target} serves any requester"),
            Finding::Requester(Some(pattern)) => write!(f, "the requesters of {target} have \"{pattern}\""),
            Finding::Requester(None) if self.claim.began_unlinked => write!(
                f,
                "{target} does not serve unlinked calls of {requester}; send the Legate-Run token as the bearer \
                 credential, or add exactly \"{requester}\" to the requesters of {target}"
            ),
            Finding::Requester(None) => {
                write!(
                    f,
                    "{target} does not serve chains that {requester} began; add \"{requester}\" to its requesters"
                )
            }
        }
    }
}
