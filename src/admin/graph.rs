//! Who may call whom, as a graph that is small enough to draw.

use jsonrpsee::core::RpcResult;
use serde::{Deserialize, Serialize};

use super::agents::AgentSummary;
use super::methods::Methods;
use crate::config::{AgentConfig, Config, Kind};
use crate::model::{Pattern, Principal};
use crate::policy::{self, Claim};

const MOST_AGENTS: usize = 20;
/// Of the apps and people that one agent's `inbound` names.
const MOST_CALLERS: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Graph {
    pub agents: Vec<AgentSummary>,
    pub edges: Vec<Edge>,
    /// Whether agents or callers were left out.
    pub partial: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edge {
    /// An agent, or a pattern that stands for apps and people.
    pub from: String,
    pub to: Principal,
    /// Why calls are refused, for an edge that only one side allows.
    pub flaw: Option<String>,
}

impl Methods {
    /// Of the agents whose names hold `text`, or of `around` and its neighbours.
    pub(super) fn draw_graph(&self, text: &str, around: Option<&Principal>) -> RpcResult<Graph> {
        let (directory, scope) = (self.broker.directory.load(), &self.operator.scope);
        let config = &directory.config;
        // Another organization's `outbound` is its own affair, so its agents count as plain callers.
        let link = |from: &AgentConfig, to| scope.runs(from).then(|| between(config, from, to)).flatten();
        let mut agents = self.visible_agents(&directory, text);
        if let Some(name) = around {
            let centre = self.visible_agent(&directory, name)?;
            agents.retain(|other| link(centre, other).or_else(|| link(other, centre)).is_some());
            agents.insert(0, centre);
        }
        let mut partial = agents.len() > MOST_AGENTS;
        agents.truncate(MOST_AGENTS);

        let mut edges = Vec::new();
        for to in &agents {
            let is_wanted = |name| around.is_none_or(|centre| centre == name);
            let callers = agents.iter().filter(|from| is_wanted(&from.name) || is_wanted(&to.name));
            edges.extend(callers.filter_map(|from| link(from, to)));
            let is_outsider = |pattern: &&Pattern| {
                let agent = pattern.exact().and_then(|name| config.agents.get(name));
                agent.is_none_or(|agent| !scope.runs(agent))
                    && (scope.runs(to) || pattern.org().is_none_or(|org| scope.covers(org)))
            };
            let mut outsiders = to.inbound.iter().filter(is_outsider).filter(|_| is_wanted(&to.name));
            edges.extend(outsiders.by_ref().take(MOST_CALLERS).map(|pattern| from_outside(config, pattern, to)));
            partial |= outsiders.next().is_some();
        }
        Ok(Graph { agents: agents.into_iter().map(AgentSummary::from).collect(), edges, partial })
    }
}

/// A pattern such as `acme/*` is no wish for any one edge, so only a name makes an edge one-sided.
fn between(config: &Config, from: &AgentConfig, to: &AgentConfig) -> Option<Edge> {
    let names = |patterns: &[Pattern], name| patterns.iter().any(|pattern| pattern.exact() == Some(name));
    let is_named = names(&from.outbound, &to.name) || names(&to.inbound, &from.name);
    let claim = Claim::direct(config, from.name.clone());
    // Rule 4 depends on who began the chain, and so is no property of the edge.
    let [verdicts @ .., _] = policy::verdicts(config, &claim, to);
    let refusing = verdicts.iter().find(|verdict| verdict.refusal().is_some());
    let is_drawn = from.name != to.name && (is_named || refusing.is_none() && from.kind == Kind::Sibling);
    is_drawn.then(|| Edge { from: from.name.to_string(), to: to.name.clone(), flaw: refusing.map(ToString::to_string) })
}

fn from_outside(config: &Config, pattern: &Pattern, to: &AgentConfig) -> Edge {
    let closed = pattern.org().and_then(|org| config.closed_side(to.name.org(), org));
    let flaw = closed.map(|(org, other)| format!("{org} does not federate with {other}"));
    Edge { from: pattern.to_string(), to: to.name.clone(), flaw }
}
