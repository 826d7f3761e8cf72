//! Where a call stands in its chain, and whether the chain has room for it.

use serde::{Deserialize, Serialize};

use super::Claim;
use crate::config::{AgentConfig, Config};
use crate::model::{Principal, Reason, Refusal, Timestamp};

/// A run without this tool may not delegate, by any entrance.
const DELEGATION_TOOL: &str = "delegate_to_agent";
const HOW_TO_LINK: &str = "send the Legate-Run header's token as the bearer credential in place of the agent's key";

/// What a run hands down to the calls made under it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub depth: u32,
    /// The agents above this run, the chain's first at the front.
    pub ancestors: Vec<Principal>,
    /// When the gateway stops waiting for a blocking hop.
    pub deadline: Option<Timestamp>,
    /// `None` allows every tool.
    pub tools: Option<Vec<String>>,
}

/// A message that is about to become a run.
pub struct Ask<'a> {
    pub claim: &'a Claim,
    pub target: &'a AgentConfig,
    /// For a linked call: the position of the run whose token it bears, and the runs that its chain has had.
    pub parent: Option<(&'a Position, u32)>,
    /// For an agent's or a peer's unlinked call: [`unlinked_depth`].
    pub inferred_depth: u32,
    /// The caller's `Legate-Depth`.
    pub stated_depth: Option<u32>,
    pub blocks: bool,
}

/// The depth of an unlinked call. `open_runs` counts the runs open at the caller by their depth, and
/// `open_calls` its unlinked calls that are open already: each of those is taken to belong to a shallower run.
pub fn unlinked_depth(open_runs: &[usize], open_calls: usize) -> u32 {
    let (mut depth, mut passed) = (0, 0);
    for (runs_depth, count) in (0..).zip(open_runs).filter(|(_, count)| **count > 0) {
        (depth, passed) = (runs_depth, passed + count);
        if passed > open_calls {
            break;
        }
    }
    depth + 1
}

pub fn place(config: &Config, ask: &Ask<'_>, now: Timestamp) -> Result<Position, Refusal> {
    let (caller, target, limits) = (&ask.claim.owner.caller, &ask.target.name, &config.limits);
    let calling_agent = config.agents.get(caller);
    let mut position = match (ask.parent, calling_agent) {
        (Some((parent, runs)), _) => beneath(config, ask, parent, runs, now)?,
        (None, Some(agent)) if agent.require_link => {
            return Err(Reason::LinkRequired.because(format!("{caller} must link its calls: {HOW_TO_LINK}")));
        }
        (None, Some(_)) => {
            Position { depth: ask.inferred_depth, ancestors: vec![caller.clone()], ..Position::default() }
        }
        (None, None) => return Ok(Position::default()),
    };

    position.depth = position.depth.max(ask.stated_depth.unwrap_or(0));
    if position.depth > limits.max_hops {
        let advice = match ask.parent {
            Some(_) => "shorten the chain, or raise limits.max_hops".into(),
            None => format!("the depth was inferred, so if this is no loop, {HOW_TO_LINK}"),
        };
        let (depth, most) = (position.depth, limits.max_hops);
        return Err(Reason::HopLimit
            .because(format!("calling {target} would be hop {depth}, and the limit is {most}; {advice}")));
    }

    let edge = calling_agent.and_then(|agent| agent.delegates.get(target));
    if let Some(allowed) = edge.and_then(|edge| edge.tools.as_ref()) {
        position.tools.get_or_insert_with(|| allowed.clone()).retain(|tool| allowed.contains(tool));
    }
    let own_deadline = now + edge.and_then(|edge| edge.timeout).unwrap_or(limits.delegation_timeout).0;
    position.deadline = ask.blocks.then(|| position.deadline.map_or(own_deadline, |left| left.min(own_deadline)));
    Ok(position)
}

fn beneath(config: &Config, ask: &Ask<'_>, parent: &Position, runs: u32, now: Timestamp) -> Result<Position, Refusal> {
    let (caller, target) = (&ask.claim.owner.caller, &ask.target.name);
    let mut position = Position { depth: parent.depth + 1, ..parent.clone() };
    position.ancestors.push(caller.clone());
    if parent.tools.as_ref().is_some_and(|tools| !tools.iter().any(|tool| tool == DELEGATION_TOOL)) {
        let advice =
            format!("this run may not delegate; add \"{DELEGATION_TOOL}\" to the tools of the edges above {caller}");
        return Err(Reason::ToolDenied.because(advice));
    }
    if !ask.target.allow_revisit && position.ancestors.contains(target) {
        let advice = format!("{target} is already in this chain; set allow_revisit = true on it if that is meant");
        return Err(Reason::AlreadyInChain.because(advice));
    }
    if runs >= config.limits.max_runs_per_chain {
        let advice = format!("this chain has had its {runs} runs; delegate less, or raise limits.max_runs_per_chain");
        return Err(Reason::ChainBudget.because(advice));
    }
    if parent.deadline.is_some_and(|deadline| deadline <= now) {
        return Err(Reason::DeadlineExceeded.because("the run that makes this call has no time left"));
    }
    Ok(position)
}
