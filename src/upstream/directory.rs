//! One configuration, with a way to reach each of its agents.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::in_process::InProcess;
use super::remote::{CardCache, RemoteAgent};
use super::{Agent, Egress, Endpoint};
use crate::config::{AgentConfig, Config, Location};
use crate::model::Principal;
use crate::vault::Secrets;

/// A reload replaces it whole, so a call sees one configuration from start to end.
pub struct Directory {
    pub config: Config,
    pub egress: Egress,
    targets: HashMap<Principal, Target, foldhash::fast::RandomState>,
}

#[derive(Clone)]
pub struct Target {
    pub config: Arc<AgentConfig>,
    pub endpoint: Arc<dyn Endpoint>,
}

/// What outlasts a reload.
pub struct Supplies {
    secrets: Arc<Secrets>,
    embedded: HashMap<Principal, Arc<dyn Agent>>,
    cards: CardCache,
}

impl Supplies {
    pub fn new(secrets: Arc<Secrets>, embedded: HashMap<Principal, Arc<dyn Agent>>) -> Self {
        Self { secrets, embedded, cards: CardCache::builder().time_to_idle(Duration::from_hours(24)).build() }
    }
}

impl Directory {
    /// An agent that is where it was in `previous` keeps its connections and its card.
    pub fn new(config: Config, supplies: &Supplies, previous: Option<&Self>) -> Result<Self, String> {
        let previous = previous.filter(|previous| previous.config.limits == config.limits);
        let mut targets = HashMap::default();
        for (name, agent) in &config.agents {
            let kept =
                previous.and_then(|previous| previous.target(name)).filter(|old| old.config.location == agent.location);
            let endpoint: Arc<dyn Endpoint> = match (&agent.location, kept) {
                // A file of authorities or keys may have changed under the same name.
                (Location::Remote(remote), kept)
                    if kept.is_none() || remote.ca.is_some() || remote.signing_keys.is_some() =>
                {
                    Arc::new(
                        RemoteAgent::new(remote, &config.limits, Some(&supplies.secrets), &supplies.cards)
                            .map_err(|cause| format!("{name}: {cause}"))?,
                    )
                }
                (_, Some(kept)) => kept.endpoint.clone(),
                (_, None) => {
                    let agent = supplies.embedded.get(name).cloned();
                    let agent = agent.ok_or_else(|| {
                        format!("{name} has url = \"in-process\", but this program has no such agent")
                    })?;
                    Arc::new(InProcess { card: Arc::new(agent.card()), agent })
                }
            };
            targets.insert(name.clone(), Target { config: agent.clone(), endpoint });
        }
        Ok(Self { egress: Egress::new(&config.egress), config, targets })
    }

    pub fn target(&self, name: &Principal) -> Option<&Target> {
        self.targets.get(name)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.values()
    }
}
