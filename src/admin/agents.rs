//! The configured agents and peers, as an operator sees them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jsonrpsee::core::RpcResult;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::api::{Found, Search};
use super::methods::{Methods, failed};
use crate::config::{AgentConfig, Kind, Location};
use crate::model::{Money, Pattern, Principal};
use crate::upstream::{Directory, Report, Supplies, examine};

const MOST_CHECKED: usize = 50;
const CARD_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentSummary {
    pub name: Principal,
    pub is_peer: bool,
    /// It has no endpoint and no card, and fetches its work from rooms.
    pub has_inbox: bool,
    pub public: bool,
    pub price: Money,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AgentDetail {
    pub agent: AgentSummary,
    /// Its address on the gateway.
    pub url: String,
    /// As callers get it. `None` if it cannot be fetched.
    pub card: Option<Box<RawValue>>,
    /// `None` for another organization's.
    pub rules: Option<AgentRules>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AgentRules {
    pub inbound: Vec<Pattern>,
    pub outbound: Vec<Pattern>,
    pub requesters: Option<Vec<Pattern>>,
}

/// Whether it gives a usable card just now.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub agent: Principal,
    pub has_inbox: bool,
    /// `None` for an agent with no endpoint to ask.
    pub millis: Option<u64>,
    pub error: Option<String>,
}

impl Methods {
    pub(super) fn visible_agent<'a>(&self, directory: &'a Directory, name: &Principal) -> RpcResult<&'a AgentConfig> {
        let is_seen = |agent: &&AgentConfig| self.operator.scope.sees_agent(&directory.config, agent);
        directory.config.agents.get(name).map(|agent| &**agent).filter(is_seen).ok_or_else(|| no_agent(name))
    }

    /// By name.
    pub(super) fn visible_agents<'a>(&self, directory: &'a Directory, text: &str) -> Vec<&'a AgentConfig> {
        let (config, text) = (&directory.config, text.trim().to_ascii_lowercase());
        let is_wanted =
            |agent: &&AgentConfig| agent.name.as_str().contains(&text) && self.operator.scope.sees_agent(config, agent);
        let mut agents: Vec<_> = config.agents.values().map(|agent| &**agent).filter(is_wanted).collect();
        agents.sort_unstable_by_key(|agent| &agent.name);
        agents
    }

    pub(super) fn find_agents(&self, search: &Search) -> Found<AgentSummary> {
        let directory = self.broker.directory.load();
        search.page(self.visible_agents(&directory, &search.text), AgentSummary::from)
    }

    pub(super) async fn describe_agent(&self, name: &Principal) -> RpcResult<AgentDetail> {
        let directory = self.broker.directory.load_full();
        let agent = self.visible_agent(&directory, name)?;
        let card = self.broker.served_cards(&directory, directory.target(name).as_slice()).await.pop().flatten();
        let AgentConfig { inbound, outbound, requesters, .. } = agent.clone();
        Ok(AgentDetail {
            agent: AgentSummary::from(agent),
            url: self.broker.url_of(name),
            card: card.and_then(|card| serde_json::from_slice(&card.json).ok()),
            rules: self.operator.scope.runs(agent).then_some(AgentRules { inbound, outbound, requesters }),
        })
    }

    pub(super) async fn examine_agent(&self, name: &Principal, probe: Option<&str>) -> RpcResult<Report> {
        let directory = self.broker.directory.load_full();
        let agent = directory.config.agents.get(name).filter(|agent| self.operator.scope.runs(agent));
        Ok(examine(&directory.config, agent.ok_or_else(|| no_agent(name))?, &self.supplies(), probe).await)
    }

    pub(super) async fn check_agents(&self, names: &[Principal]) -> RpcResult<Vec<Health>> {
        if names.len() > MOST_CHECKED {
            return Err(failed(format!("at most {MOST_CHECKED} agents are checked at once")));
        }
        let (directory, supplies) = (self.broker.directory.load_full(), self.supplies());
        let agents = names.iter().filter_map(|name| self.visible_agent(&directory, name).ok());
        Ok(join_all(agents.map(|agent| self.check(&directory, agent, &supplies))).await)
    }

    async fn check(&self, directory: &Directory, agent: &AgentConfig, supplies: &Supplies) -> Health {
        let (name, began) = (agent.name.clone(), Instant::now());
        if agent.location.remote().is_none() {
            return Health { agent: name, has_inbox: agent.location == Location::Inbox, millis: None, error: None };
        }
        let error = match timeout(CARD_PATIENCE, examine(&directory.config, agent, supplies, None)).await {
            Ok(report) => report.error,
            Err(_) => Some(format!("it gave no card within {} seconds", CARD_PATIENCE.as_secs())),
        };
        // A cause may name internal addresses.
        let error = error.map(|cause| if self.operator.scope.runs(agent) { cause } else { "it gives no card".into() });
        Health { agent: name, has_inbox: false, millis: began.elapsed().as_millis().try_into().ok(), error }
    }

    /// With no cache, so that the agent itself is asked.
    fn supplies(&self) -> Supplies {
        Supplies::new(Some((self.admin.secrets.clone(), self.broker.signing_keys.clone())), Default::default())
    }
}

impl From<&AgentConfig> for AgentSummary {
    fn from(agent: &AgentConfig) -> Self {
        Self {
            name: agent.name.clone(),
            is_peer: agent.kind == Kind::Peer,
            has_inbox: agent.location == Location::Inbox,
            public: agent.public,
            price: agent.price,
        }
    }
}

fn no_agent(name: &Principal) -> jsonrpsee::types::ErrorObjectOwned {
    failed(format!("the running gateway has no agent or peer {name}"))
}
