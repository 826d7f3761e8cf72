//! Where a call stands in its chain, and whether the chain has room for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Claim;
use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Money, Owner, Principal, Reason, Refusal, Timestamp};

/// A run without this tool may not delegate, by any entrance.
pub const DELEGATION_TOOL: &str = "delegate_to_agent";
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
    /// Whether the run is kept from its requester.
    pub hidden: bool,
    /// A plan is no hop: its steps stand where it does. Nor is the agent that has transferred a conversation.
    pub is_no_hop: bool,
    /// Whether its task is stored encrypted.
    pub is_sealed: bool,
    /// The most that its chain may cost.
    pub budget: Option<Money>,
    /// What other gateways above it have written of their own part of the chain, for only them to read.
    pub trail: Vec<String>,
}

/// What another gateway has signed of a call's place in its chain.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Vouched {
    pub depth: u32,
    pub deadline: Option<Timestamp>,
    /// This gateway's own agents that the chain has been through.
    pub ancestors: Vec<Principal>,
    pub trail: Vec<String>,
}

/// What a caller adds to the terms of its own call. It can only take away.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Narrowing {
    pub timeout: Option<Duration>,
    pub tools: Option<Vec<String>>,
    pub private: bool,
    pub sealed: bool,
}

/// A message that is about to become a run.
pub struct Ask<'a> {
    pub claim: &'a Claim,
    /// `None` for a plan.
    pub target: Option<&'a AgentConfig>,
    /// For a linked call: the position of the run whose token it bears, and the runs that its chain has had.
    pub parent: Option<(&'a Position, u32)>,
    pub vouched: Option<&'a Vouched>,
    /// For an agent's or a peer's unlinked call: [`unlinked_depth`].
    pub inferred_depth: u32,
    /// The caller's `Legate-Depth`.
    pub stated_depth: Option<u32>,
    pub blocks: bool,
    pub narrowing: Option<&'a Narrowing>,
}

impl Position {
    fn allows(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|allowed| allowed == tool))
    }

    pub fn check_tool(&self, tool: &str) -> Result<(), Refusal> {
        let advice = || {
            format!("this run's tools do not allow that; add \"{tool}\" to the tools of the edges and calls above it")
        };
        if self.allows(tool) { Ok(()) } else { Err(Reason::ToolDenied.because(advice())) }
    }

    fn narrow_tools(&mut self, allowed: Option<&Vec<String>>) {
        if let Some(allowed) = allowed {
            self.tools.get_or_insert_with(|| allowed.clone()).retain(|tool| allowed.contains(tool));
        }
    }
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
    let (caller, limits) = (&ask.claim.owner.caller, &config.limits);
    let calling_agent = config.agents.get(caller);
    let mut position = match (ask.parent, calling_agent) {
        (Some((parent, runs)), _) => beneath(config, ask, parent, runs)?,
        (None, _) if ask.vouched.is_some() => Position { ancestors: vec![caller.clone()], ..Position::default() },
        (None, Some(agent)) if agent.require_link => {
            return Err(Reason::LinkRequired.because(format!("{caller} must link its calls: {HOW_TO_LINK}")));
        }
        (None, Some(_)) => {
            Position { depth: ask.inferred_depth, ancestors: vec![caller.clone()], ..Position::default() }
        }
        (None, None) => Position::default(),
    };
    position.is_no_hop = ask.target.is_none();
    if let Some(vouched) = ask.vouched {
        position.depth = position.depth.max(vouched.depth);
        position.deadline = position.deadline.into_iter().chain(vouched.deadline).min();
        position.ancestors.extend(
            vouched.ancestors.iter().filter(|name| !position.ancestors.contains(name)).cloned().collect::<Vec<_>>(),
        );
        position.trail.clone_from(&vouched.trail);
    }
    let is_linked = ask.parent.is_some() || ask.vouched.is_some();
    if let Some(target) =
        ask.target.filter(|target| is_linked && !target.allow_revisit && position.ancestors.contains(&target.name))
    {
        let advice =
            format!("{} is already in this chain; set allow_revisit = true on it if that is meant", target.name);
        return Err(Reason::AlreadyInChain.because(advice));
    }
    if position.deadline.is_some_and(|deadline| deadline <= now) {
        return Err(Reason::DeadlineExceeded.because("the run that makes this call has no time left"));
    }
    let plan = config.orgs.get(caller.org()).map(|org| &org.plan);
    if calling_agent.is_some_and(|agent| agent.kind == Kind::Sibling) && plan.is_some_and(|plan| !plan.delegation) {
        return Err(Reason::PlanExcludes
            .because(format!("the plan of {} has delegation = false, so its agents call no others", caller.org())));
    }
    if ask.parent.is_none() {
        position.budget = plan
            .and_then(|plan| plan.chain_budget)
            .into_iter()
            .chain(ask.target.and_then(|target| target.chain_budget))
            .min();
    }

    position.depth = position.depth.max(ask.stated_depth.filter(|_| calling_agent.is_some()).unwrap_or(0));
    if position.depth > limits.max_hops {
        let advice = match is_linked {
            true => "shorten the chain, or raise limits.max_hops".into(),
            false => format!("the depth was inferred, so if this is no loop, {HOW_TO_LINK}"),
        };
        let (target, depth, most) =
            (ask.target.map_or("the plan's agents", |target| target.name.as_str()), position.depth, limits.max_hops);
        return Err(Reason::HopLimit
            .because(format!("calling {target} would be hop {depth}, and the limit is {most}; {advice}")));
    }

    let edge = calling_agent.zip(ask.target).and_then(|(agent, target)| agent.delegates.get(&target.name));
    position.narrow_tools(edge.and_then(|edge| edge.tools.as_ref()));
    position.narrow_tools(ask.narrowing.and_then(|own| own.tools.as_ref()));
    position.hidden |= ask.narrowing.is_some_and(|own| own.private) && ask.parent.is_some();
    position.is_sealed |= ask.narrowing.is_some_and(|own| own.sealed);
    let is_hop = position.depth > 0 && !position.is_no_hop;
    // A gateway follows every run by a stream, and says by the deadline whether its own caller waits.
    let is_awaited = ask.blocks && ask.vouched.is_none_or(|vouched| vouched.deadline.is_some());
    let hop_deadline = is_hop.then(|| now + edge.and_then(|edge| edge.timeout).unwrap_or(limits.delegation_timeout).0);
    let while_blocking = [position.deadline, hop_deadline].into_iter().flatten().filter(|_| is_awaited);
    position.deadline = while_blocking.chain(ask.narrowing.and_then(|own| Some(now + own.timeout?))).min();
    Ok(position)
}

fn beneath(config: &Config, ask: &Ask<'_>, parent: &Position, runs: u32) -> Result<Position, Refusal> {
    let (Owner { caller, requester }, mut position) = (&ask.claim.owner, parent.clone());
    if !parent.is_no_hop {
        position.depth += 1;
        position.ancestors.push(caller.clone());
        // Whom another organization's agent asks is that organization's affair.
        position.hidden |= caller.org() != requester.org();
    }
    parent.check_tool(DELEGATION_TOOL)?;
    if runs >= config.limits.max_runs_per_chain {
        return Err(too_many_runs(config.limits.max_runs_per_chain));
    }
    Ok(position)
}

pub fn too_many_runs(most: u32) -> Refusal {
    let advice =
        format!("this chain would have more than {most} runs; delegate less, or raise limits.max_runs_per_chain");
    Reason::ChainBudget.because(advice)
}
