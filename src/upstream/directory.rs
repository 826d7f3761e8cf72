//! One configuration, with a way to reach each of its agents.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use url::Position;

use super::in_process::InProcess;
use super::remote::{CardCache, RemoteAgent};
use super::replicas::Replicas;
use super::voucher::Signer;
use super::{Agent, Egress, Endpoint, Services, Trustees};
use crate::config::{AgentConfig, Config, Location, Remote};
use crate::model::{Budget, Pattern, Principal};
use crate::protocol::{Fields, chain_token};
use crate::telemetry::Telemetry;
use crate::vault::{Secrets, SigningKeys};

/// A reload replaces it whole, so a call sees one configuration from start to end.
pub struct Directory {
    pub config: Config,
    pub egress: Egress,
    pub services: Services,
    pub trustees: Trustees,
    pub budget: Budget,
    pub telemetry: Arc<Telemetry>,
    targets: HashMap<Principal, Target, foldhash::fast::RandomState>,
}

#[derive(Clone)]
pub struct Target {
    pub config: Arc<AgentConfig>,
    pub endpoint: Arc<dyn Endpoint>,
    /// What a task's metadata says after one call at the agent's price, kept from the first such call.
    pub first_charge: OnceLock<Fields>,
}

/// What outlasts a reload.
pub struct Supplies {
    /// `None` in a command, which has no store.
    vault: Option<(Arc<Secrets>, Arc<SigningKeys>)>,
    embedded: HashMap<Principal, Arc<dyn Agent>>,
    cards: CardCache,
    budget: Budget,
    telemetry: Arc<Telemetry>,
}

impl Supplies {
    pub fn new(vault: Option<(Arc<Secrets>, Arc<SigningKeys>)>, embedded: HashMap<Principal, Arc<dyn Agent>>) -> Self {
        let cards = CardCache::builder().time_to_idle(Duration::from_hours(24)).build();
        Self { vault, embedded, cards, budget: Budget::default(), telemetry: Arc::default() }
    }

    pub fn services(&self, config: &Config) -> Services {
        Services::new(&config.egress, self.vault.as_ref().map(|(secrets, _)| secrets.clone()))
    }

    pub(super) fn remote(
        &self,
        config: &Config,
        agent: &AgentConfig,
        remote: &Remote,
        services: &Services,
    ) -> Result<RemoteAgent, String> {
        let signer = self.vault.as_ref().filter(|_| remote.is_peer).map(|(_, keys)| {
            let callers =
                config.orgs.iter().filter(|(name, _)| agent.inbound.iter().any(|pattern| pattern.reaches(name)));
            let named = agent.inbound.iter().find_map(Pattern::org).map(Into::into);
            let card_reader = callers.filter(|(_, org)| org.runs_agents).map(|(name, _)| name.clone()).min().or(named);
            Signer {
                keys: keys.clone(),
                audience: chain_token::audience(&remote.url[..Position::AfterPath]),
                card_reader: card_reader.unwrap_or_default(),
            }
        });
        RemoteAgent::new(remote, &config.limits, &self.budget, services, signer, &self.cards)
    }
}

impl Directory {
    /// An agent that is where it was in `previous` keeps its connections and its card.
    pub fn new(config: Config, supplies: &Supplies, previous: Option<&Self>) -> Result<Self, String> {
        let services = supplies.services(&config);
        let trustees = Trustees::new(&config, &services, previous.map(|previous| &previous.trustees))?;
        let previous = previous
            .filter(|previous| previous.config.limits == config.limits && previous.config.egress == config.egress);
        let mut targets = HashMap::default();
        for (name, agent) in &config.agents {
            let kept = previous.and_then(|previous| previous.target(name)).filter(|old| may_keep(&old.config, agent));
            let endpoint: Arc<dyn Endpoint> = match (&agent.location, kept) {
                (Location::Inbox, _) => continue,
                (_, Some(kept)) => kept.endpoint.clone(),
                (Location::Remote(replicas), None) => {
                    let reach = |remote| supplies.remote(&config, agent, remote, &services).map(Arc::new);
                    let remotes: Result<Vec<_>, _> = replicas.iter().map(reach).collect();
                    match <[_; 1]>::try_from(remotes.map_err(|cause| format!("{name}: {cause}"))?) {
                        Ok([only]) => only,
                        Err(remotes) => Arc::new(Replicas::new(name, remotes)),
                    }
                }
                (Location::InProcess, None) => {
                    let agent = supplies.embedded.get(name).cloned();
                    let agent = agent.ok_or_else(|| {
                        format!("{name} has url = \"in-process\", but this program has no such agent")
                    })?;
                    Arc::new(InProcess { card: Arc::new(agent.card()), agent })
                }
            };
            targets.insert(name.clone(), Target { config: agent.clone(), endpoint, first_charge: OnceLock::new() });
        }
        Ok(Self {
            egress: Egress::new(&config.egress),
            config,
            services,
            trustees,
            budget: supplies.budget.clone(),
            telemetry: supplies.telemetry.clone(),
            targets,
        })
    }

    pub fn target(&self, name: &Principal) -> Option<&Target> {
        self.targets.get(name)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.values()
    }
}

fn may_keep(old: &AgentConfig, new: &AgentConfig) -> bool {
    let Some(remote) = new.location.remote() else { return old.location == new.location };
    // A file of certificates or keys may have changed under the same name.
    let reads_files = remote.ca.is_some() || remote.signing_keys.is_some() || remote.client_cert.is_some();
    old.location == new.location && !reads_files && (!remote.is_signed || old.inbound == new.inbound)
}
