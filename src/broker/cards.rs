//! The cards that callers see.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use moka::sync::Cache;
use serde_json::{Value, json};
use url::Url;

use super::{Broker, Call};
use crate::config::{AgentConfig, CardStyle, Kind, Location};
use crate::model::{Money, Principal, Reason, Refusal};
use crate::policy;
use crate::protocol::{AgentCard, Answer, Code, Error, Presentation, signed_form};
use crate::upstream::{Directory, Fault, Target};

pub const JWKS_PATH: &str = "/.well-known/jwks.json";
const FETCHES_AT_ONCE: usize = 256;
const LIST_WAIT: Duration = Duration::from_secs(2);

pub struct Cards {
    /// Where the gateway listens, with no final slash.
    pub local_url: String,
    served: Cache<Principal, Arc<ServedCard>>,
}

pub struct ServedCard {
    pub json: Bytes,
    pub description: String,
    /// The same for as long as the content and the signing keys are.
    pub version: u128,
    pub modified: SystemTime,
    source: (Arc<AgentCard>, Arc<AgentConfig>, Vec<String>),
}

impl Cards {
    pub(super) fn new(local_url: String) -> Self {
        Self { local_url, served: Cache::builder().time_to_idle(Duration::from_hours(24)).build() }
    }
}

impl Broker {
    /// The gateway's address as cards give it, with no final slash.
    pub fn public_url(&self) -> String {
        self.directory.load().config.server.public_url.as_ref().unwrap_or(&self.cards.local_url).clone()
    }

    pub fn url_of(&self, agent: &Principal) -> String {
        format!("{}/agents/{agent}/", self.public_url())
    }

    pub async fn served_card(&self, directory: &Directory, target: &Target) -> Result<Arc<ServedCard>, Refusal> {
        let (agent, key_ids) = (&target.config, self.signing_keys.ids());
        let card = target.endpoint.clone().card().await.map_err(|fault| no_card(&fault, &agent.name))?;
        let earlier = self.cards.served.get(&agent.name);
        let is_current = |old: &Arc<ServedCard>| {
            Arc::ptr_eq(&old.source.0, &card) && Arc::ptr_eq(&old.source.1, agent) && old.source.2 == key_ids
        };
        if let Some(current) = earlier.clone().filter(is_current) {
            return Ok(current);
        }
        let unsigned = self.present(directory, agent, &card, card.has_extended_card());
        let version = xxhash_rust::xxh3::xxh3_128(format!("{unsigned}{key_ids:?}").as_bytes());
        let description = unsigned["description"].as_str().unwrap_or_default().into();
        // Each signing gives other bytes, so a card that has not changed keeps its signatures.
        let (json, modified) = match earlier.filter(|old| old.version == version) {
            Some(old) => (old.json.clone(), old.modified),
            None => (self.signed(unsigned, &agent.name), SystemTime::now()),
        };
        let served =
            Arc::new(ServedCard { json, description, version, modified, source: (card, agent.clone(), key_ids) });
        self.cards.served.insert(agent.name.clone(), served.clone());
        Ok(served)
    }

    /// `None` for each agent that is down, or slow to give its card.
    pub async fn served_cards(&self, directory: &Directory, targets: &[&Target]) -> Vec<Option<Arc<ServedCard>>> {
        let deadline = tokio::time::Instant::now() + LIST_WAIT;
        let fetches: Vec<_> = targets
            .iter()
            .map(|target| tokio::time::timeout_at(deadline, self.served_card(directory, target)))
            .collect();
        stream::iter(fetches).buffered(FETCHES_AT_ONCE).map(|card| card.ok()?.ok()).collect().await
    }

    pub(super) async fn extended_card(
        &self,
        directory: &Directory,
        target: &Target,
        call: Call,
    ) -> Result<Answer, Error> {
        let (endpoint, agent) = (&target.endpoint, &target.config);
        if !endpoint.clone().card().await.map_err(|fault| no_card(&fault, &agent.name))?.has_extended_card() {
            return Err(Code::UnsupportedOperation.error("This agent has no extended card").into());
        }
        if call.caller.name().is_anonymous() {
            return Err(policy::needs_key().into());
        }
        let card = endpoint
            .clone()
            .extended_card(self.behalf_of(agent, &call))
            .await
            .inspect_err(|fault| fault.log(&agent.name));
        let card = card.map_err(|fault| fault.for_caller(&agent.name))?;
        Ok(Answer::Card(self.signed(self.present(directory, agent, &card, true), &agent.name)))
    }

    fn present(&self, directory: &Directory, agent: &AgentConfig, card: &AgentCard, has_extended_card: bool) -> Value {
        let grpc = Url::parse(&self.public_url()).ok().filter(|_| directory.config.server.advertise_grpc);
        let grpc = grpc.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?)));
        let config = &directory.config;
        let admitted = || config.orgs.iter().filter(|(name, _)| policy::org_may_call(config, name, agent));
        card.served(&Presentation {
            url: &self.url_of(&agent.name),
            private_hosts: (agent.kind == Kind::Sibling).then(|| dialled_hosts(&agent.location)),
            grpc: grpc.as_deref().map(|address| (address, agent.name.as_str())),
            strict: agent.card == CardStyle::Strict,
            admits_anonymous: agent.admits_anonymous(),
            has_extended_card,
            price: (agent.price > Money::ZERO).then_some((agent.price, &config.billing.currency)),
            // Another organization's issuer would tell every reader that it is a customer.
            openid_issuer: admitted()
                .find(|(name, _)| *name == agent.name.org())
                .and_then(|(_, org)| Some(org.oidc.as_ref()?.issuer.as_str())),
            takes_certificates: admitted().any(|(_, org)| org.client_ca.is_some()),
            takes_signed_chains: admitted().any(|(_, org)| org.jwks_url.is_some()),
        })
    }

    fn signed(&self, mut card: Value, agent: &Principal) -> Bytes {
        match signed_form(&card) {
            Ok(form) => {
                card["signatures"] = json!(
                    self.signing_keys
                        .sign(&form, &json!({"typ": "JOSE", "jku": format!("{}{JWKS_PATH}", self.public_url())}))
                )
            }
            Err(_) => tracing::warn!(
                "the card of {agent} is served unsigned; `legate doctor {agent}` says what is wrong with it"
            ),
        }
        card.to_string().into()
    }
}

fn no_card(fault: &Fault, agent: &Principal) -> Refusal {
    fault.log(agent);
    Reason::AgentUnavailable.because(format!("the card of {agent} cannot be fetched; the gateway's log has the cause"))
}

fn dialled_hosts(location: &Location) -> Vec<String> {
    let replicas = location.replicas().iter();
    let urls = replicas.flat_map(|remote| [Some(&remote.url), remote.card_url.as_ref(), remote.endpoint.as_ref()]);
    urls.flatten().filter_map(|url| Some(url.host_str()?.to_owned())).collect()
}
