//! Serving cards: who may see which, and the headers that let clients cache them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use httpdate::HttpDate;
use moka::sync::Cache;

use super::Body;
use super::response::{JSON, whole};
use crate::broker::{Broker, Caller};
use crate::config::{AgentConfig, CardStyle, Kind, Location};
use crate::model::{Principal, Reason, Refusal};
use crate::policy;
use crate::protocol::{AgentCard, Presentation};
use crate::upstream::{Fault, Target};

const FETCHES_AT_ONCE: usize = 256;
/// How long the list waits for cards. An agent that is slower is listed without its card.
const LIST_WAIT: Duration = Duration::from_secs(2);
const CREDENTIAL_HEADERS: HeaderValue = HeaderValue::from_static("Authorization, X-API-Key");

pub(super) struct Cards {
    broker: Arc<Broker>,
    local_url: String,
    served: Cache<Principal, Arc<Served>>,
}

/// A card as it is sent, with what it was made from.
struct Served {
    source: (Arc<AgentCard>, Arc<AgentConfig>),
    json: Bytes,
    etag: String,
    modified: HttpDate,
}

impl Cards {
    pub fn new(broker: Arc<Broker>, local_url: String) -> Self {
        Self { broker, local_url, served: Cache::builder().time_to_idle(Duration::from_hours(24)).build() }
    }

    pub fn url_of(&self, agent: &Principal) -> String {
        let directory = self.broker.directory.load();
        format!("{}/agents/{agent}/", directory.config.server.public_url.as_ref().unwrap_or(&self.local_url))
    }

    pub async fn one(
        &self,
        caller: &Caller,
        agent: &Principal,
        request: &HeaderMap,
    ) -> Result<Response<Body>, Refusal> {
        let directory = self.broker.directory.load_full();
        let target = directory
            .target(agent)
            .filter(|target| policy::may_read_card(&directory.config, caller.claim(), &target.config));
        let target = target.ok_or_else(|| policy::as_told_to_caller(caller.name(), agent, None))?;
        let card = self.served(target).await.map_err(|fault| {
            fault.log(agent);
            Reason::AgentUnavailable
                .because(format!("the card of {agent} cannot be fetched; the gateway's log has the cause"))
        })?;

        let mut response = whole(JSON, if card.is_held_by(request) { Bytes::new() } else { card.json.clone() });
        if card.is_held_by(request) {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        }
        let audience = if target.config.public { "public, max-age=60" } else { "private, max-age=60" };
        let headers = [(CACHE_CONTROL, audience), (ETAG, &card.etag), (LAST_MODIFIED, &card.modified.to_string())];
        response
            .headers_mut()
            .extend(headers.into_iter().filter_map(|(name, value)| Some((name, value.parse::<HeaderValue>().ok()?))));
        response.headers_mut().insert(VARY, CREDENTIAL_HEADERS);
        Ok(response)
    }

    pub async fn all(&self, caller: &Caller) -> Response<Body> {
        let directory = self.broker.directory.load_full();
        let is_visible = |target: &&Target| policy::may_read_card(&directory.config, caller.claim(), &target.config);
        let mut visible: Vec<_> = directory.targets().filter(is_visible).collect();
        visible.sort_by_key(|target| &target.config.name);
        let deadline = tokio::time::Instant::now() + LIST_WAIT;
        let fetches: Vec<_> =
            visible.iter().map(|target| tokio::time::timeout_at(deadline, self.served(target))).collect();
        let cards: Vec<_> = stream::iter(fetches).buffered(FETCHES_AT_ONCE).collect().await;

        let mut json = Vec::from(r#"{"agents":["#);
        for (index, (target, card)) in visible.iter().zip(cards).enumerate() {
            let (name, separator) = (&target.config.name, if index == 0 { "" } else { "," });
            let url = serde_json::Value::from(self.url_of(name));
            json.extend_from_slice(format!(r#"{separator}{{"name":"{name}","url":{url},"card":"#).as_bytes());
            json.extend_from_slice(
                &card.ok().and_then(Result::ok).map_or(Bytes::from("null"), |card| card.json.clone()),
            );
            json.push(b'}');
        }
        json.extend_from_slice(b"]}");
        let mut response = whole(JSON, json);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
        response
    }

    async fn served(&self, target: &Target) -> Result<Arc<Served>, Fault> {
        let (card, agent) = (target.endpoint.clone().card().await?, &target.config);
        let earlier = self.served.get(&agent.name);
        if let Some(same) =
            earlier.clone().filter(|old| Arc::ptr_eq(&old.source.0, &card) && Arc::ptr_eq(&old.source.1, agent))
        {
            return Ok(same);
        }
        let presentation = Presentation {
            url: &self.url_of(&agent.name),
            private_hosts: (agent.kind == Kind::Sibling).then(|| dialled_hosts(&agent.location)),
            strict: agent.card == CardStyle::Strict,
            admits_anonymous: agent.admits_anonymous(),
        };
        let json = Bytes::from(card.served(&presentation).to_string());
        let served = Arc::new(Served {
            etag: format!("\"{:032x}\"", xxhash_rust::xxh3::xxh3_128(&json)),
            modified: earlier
                .filter(|old| old.json == json)
                .map_or_else(|| SystemTime::now().into(), |old| old.modified),
            source: (card, agent.clone()),
            json,
        });
        self.served.insert(agent.name.clone(), served.clone());
        Ok(served)
    }
}

impl Served {
    fn is_held_by(&self, request: &HeaderMap) -> bool {
        let header = |name| request.get(name).and_then(|value| value.to_str().ok());
        match header(IF_NONE_MATCH) {
            Some(tags) => {
                tags.split(',').map(str::trim).any(|tag| tag == "*" || tag.trim_start_matches("W/") == self.etag)
            }
            None => header(IF_MODIFIED_SINCE)
                .and_then(|date| date.parse::<HttpDate>().ok())
                .is_some_and(|held| held >= self.modified),
        }
    }
}

fn dialled_hosts(location: &Location) -> Vec<String> {
    let Location::Remote(remote) = location else { return Vec::new() };
    let urls = [Some(&remote.url), remote.card_url.as_ref(), remote.endpoint.as_ref()];
    urls.into_iter().flatten().filter_map(|url| Some(url.host_str()?.to_owned())).collect()
}
