//! Whether a call would be allowed, rule by rule.

use serde::{Deserialize, Serialize};

use super::{Ask, Claim, place, verdicts};
use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Owner, Principal, Timestamp};

#[derive(Clone, Serialize, Deserialize)]
pub struct Explanation {
    pub allowed: bool,
    /// The first rule that refuses, and its reason.
    pub rule: Option<u8>,
    pub reason: Option<String>,
    pub rules: Vec<Ruling>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ruling {
    pub rule: u8,
    pub holds: bool,
    pub explanation: String,
}

/// With a `requester`, the call is a linked one.
pub fn explain(
    config: &Config,
    caller: Principal,
    target: &AgentConfig,
    requester: Option<Principal>,
    now: Timestamp,
) -> Result<Explanation, String> {
    let is_linked = requester.is_some();
    if is_linked && config.agents.get(&caller).is_none_or(|agent| agent.kind != Kind::Sibling) {
        return Err(format!("only an agent makes linked calls, and {caller} is not one"));
    }
    let mut claim = Claim::direct(config, requester.unwrap_or_else(|| caller.clone()));
    claim.owner = Owner { caller, ..claim.owner };

    let verdicts = verdicts(config, &claim, target);
    let mut rules: Vec<_> =
        verdicts.iter().map(|verdict| (verdict.rule, verdict.refusal(), verdict.to_string())).collect();
    // Of rule 5, the file alone decides only whether a first, unlinked call could be placed.
    let ask = Ask {
        claim: &claim,
        target: Some(target),
        parent: None,
        vouched: None,
        inferred_depth: 1,
        stated_depth: None,
        blocks: true,
        narrowing: None,
    };
    let unplaced = place(config, &ask, now).err().filter(|_| !is_linked);
    rules.extend(unplaced.map(|refusal| (5, Some(refusal.reason), refusal.advice)));
    let (rule, reason) = rules.iter().find_map(|(rule, reason, _)| Some((*rule, (*reason)?.name().into()))).unzip();
    let rules =
        rules.into_iter().map(|(rule, reason, explanation)| Ruling { rule, holds: reason.is_none(), explanation });
    Ok(Explanation { allowed: rule.is_none(), rule, reason, rules: rules.collect() })
}
