//! Finds an agent's card, and in it the way to call the agent.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CACHE_CONTROL, LOCATION};
use http::{HeaderMap, Request};
use http_body_util::Full;
use url::{Position, Url};

use super::jsonrpc::Port;
use super::remote::RemoteAgent;
use super::{A2A_VERSION, Fault};
use crate::config::Size;
use crate::protocol::{AgentCard, Interface, Version};
use crate::vault::hide_run_tokens;

const WELL_KNOWN: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
const LARGEST_CARD: Size = Size(1 << 20);
const MOST_REDIRECTS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(10);
/// For how long a card is used before it is fetched again: as the agent says, within these bounds.
const SHORTEST_LIFE: u64 = 1;
const DEFAULT_LIFE: u64 = 60;
const LONGEST_LIFE: u64 = 300;

pub(super) struct Discovered {
    pub card: Arc<AgentCard>,
    pub life: Duration,
    pub port: Port,
}

pub(super) async fn discover(agent: &RemoteAgent) -> Result<Discovered, Fault> {
    let found = tokio::time::timeout(TIMEOUT, find_card(agent)).await;
    let (card, life) =
        found.unwrap_or_else(|_| Err("its card did not come within 10 seconds".into())).map_err(Fault::NotSent)?;
    let (interface, version) = choose(agent, &card).ok_or_else(|| {
        Fault::NotSent("its card lists no JSON-RPC interface in A2A 1.0 or 0.3; if it has one, set `endpoint`".into())
    })?;
    // The card gives the path and never the host, for which it often has `localhost` or `0.0.0.0`.
    let (origin, full) = match &agent.location.endpoint {
        Some(endpoint) => (endpoint, Ok(endpoint.clone())),
        None => (&agent.location.url, agent.location.url.join(&interface.url)),
    };
    let path = full.ok().and_then(|url| url[Position::BeforePath..Position::AfterQuery].parse().ok());
    let port = Port {
        path: path.ok_or_else(|| Fault::NotSent("the URL in its card is not valid; set `endpoint`".into()))?,
        client: agent.client_for(origin),
        streams: card.streams(),
        tenant: interface.tenant.filter(|_| version == Version::V1_0),
        version,
    };
    Ok(Discovered { card: Arc::new(card), life, port })
}

fn choose(agent: &RemoteAgent, card: &AgentCard) -> Option<(Interface, Version)> {
    let usable = card.interfaces().into_iter().filter(|interface| interface.binding == "JSONRPC");
    let usable = usable.filter_map(|interface| interface.version.map(|version| (interface, version)));
    usable.min_by_key(|(_, version)| *version != Version::V1_0).or_else(|| {
        let url = agent.location.endpoint.as_ref()?.to_string();
        Some((Interface { url, binding: "JSONRPC".into(), version: None, tenant: None }, Version::V1_0))
    })
}

async fn find_card(agent: &RemoteAgent) -> Result<(AgentCard, Duration), String> {
    let base = &agent.location.url;
    let prefix = base.path().trim_end_matches('/');
    let under = |prefix: &str| WELL_KNOWN.map(|name| with_path(base, &format!("{prefix}{name}")));
    let named = agent.location.card_url.clone().or_else(|| prefix.ends_with(".json").then(|| base.clone()));
    let places = named.clone().map_or_else(|| under(prefix).into(), |url| vec![url]);

    let mut first_miss = None;
    for url in &places {
        match fetch(agent, url).await {
            Ok(found) => return Ok(found),
            Err(Fault::NotSent(cause)) => return Err(cause),
            Err(Fault::Nonsense(cause)) => _ = first_miss.get_or_insert(format!("{} is no card: {cause}", url.path())),
            Err(fault) => _ = first_miss.get_or_insert(format!("no card at {}: {fault}", url.path())),
        }
    }
    // `url` may be the endpoint itself. The origin's card is this agent's only if it names that path.
    for url in under("").iter().filter(|_| named.is_none() && !prefix.is_empty()) {
        let names_prefix = |interface: &Interface| {
            base.join(&interface.url).is_ok_and(|url| url.path().trim_end_matches('/') == prefix)
        };
        if let Ok((card, life)) = fetch(agent, url).await
            && card.interfaces().iter().any(names_prefix)
        {
            return Ok((card, life));
        }
    }
    Err(first_miss.unwrap_or_default())
}

fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url
}

async fn fetch(agent: &RemoteAgent, url: &Url) -> Result<(AgentCard, Duration), Fault> {
    let (client, authorization, mut url) = (agent.client_for(url), agent.authorization()?, url.clone());
    for _ in 0..=MOST_REDIRECTS {
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(ACCEPT, "application/json")
            .header(A2A_VERSION, Version::V1_0.as_str());
        if let Some(authorization) = &authorization {
            request = request.header(AUTHORIZATION, &authorization.0);
        }
        let request = request.body(Full::new(Bytes::new())).map_err(|cause| Fault::NotSent(cause.to_string()))?;
        let (head, body) = client.send(request, &AtomicBool::default()).await?.into_parts();
        if head.status.is_success() {
            let json = body.collect("card", LARGEST_CARD).await.map_err(|fault| match fault {
                Fault::TooLarge { .. } => Fault::Nonsense(format!("it is larger than {LARGEST_CARD}")),
                other => other,
            })?;
            let card =
                AgentCard::parse(&hide_run_tokens(json, authorization.as_ref().and_then(|given| given.secret())));
            return Ok((card.map_err(|cause| Fault::Nonsense(cause.to_string()))?, life(&head.headers)));
        }
        // The token goes with the request, so a redirect is followed only within the origin.
        let next = head.headers.get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        url = next
            .filter(|next| head.status.is_redirection() && next.origin() == url.origin())
            .ok_or(Fault::Status(head.status))?;
    }
    Err(Fault::Nonsense("it redirects too often".into()))
}

fn life(headers: &HeaderMap) -> Duration {
    let directives = headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let stated = directives.flat_map(|list| list.split(',')).find_map(|directive| match directive.trim() {
        "no-cache" | "no-store" => Some(0),
        other => other.strip_prefix("max-age=")?.parse().ok(),
    });
    Duration::from_secs(stated.unwrap_or(DEFAULT_LIFE).clamp(SHORTEST_LIFE, LONGEST_LIFE))
}
