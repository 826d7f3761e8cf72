//! Finds an agent's card, and in it the way to call the agent.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_ENCODING, LOCATION};
use http::{HeaderMap, Request};
use url::{Position, Url};

use super::http::{Body, Channel};
use super::port::{Line, Port};
use super::remote::RemoteAgent;
use super::{A2A_VERSION, Fault, LEGATE_CHAIN, Voucher};
use crate::config::{Remote, Size};
use crate::protocol::chain_token::Asked;
use crate::protocol::jsonrpc::decode_answer;
use crate::protocol::{AgentCard, Binding, Interface, Version};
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

/// A card as it was published, and where.
pub(super) struct Published {
    pub url: Url,
    pub json: Bytes,
    pub card: AgentCard,
    life: Duration,
}

pub(super) async fn discover(agent: &RemoteAgent) -> Result<Discovered, Fault> {
    let Published { card, life, .. } = find_card(agent).await.map_err(Fault::NotSent)?;
    let card = agent.trusted(card).map_err(Fault::NotSent)?;
    let (port, _) = choose_port(agent, &card).map_err(Fault::NotSent)?;
    Ok(Discovered { card: Arc::new(card), life, port })
}

/// Also returns the address that it dials.
pub(super) fn choose_port(agent: &RemoteAgent, card: &AgentCard) -> Result<(Port, Url), String> {
    let location = &agent.location;
    let usable = card.interfaces().into_iter().filter_map(|interface| {
        let (binding, version) = (interface.binding?, location.version.or(interface.version)?);
        let is_usable = binding.has(version) && location.binding.is_none_or(|wanted| wanted == binding);
        is_usable.then_some((binding, version, interface))
    });
    let best = usable.min_by_key(|(binding, version, interface)| {
        (interface.version != Some(*version), *binding == Binding::Grpc, *version != Version::V1_0, *binding)
    });
    let (binding, version, listed, tenant) = match best {
        Some((binding, version, interface)) => (binding, version, interface.url, interface.tenant),
        None if location.endpoint.is_some() => (
            location.binding.unwrap_or(Binding::JsonRpc),
            location.version.unwrap_or(Version::V1_0),
            String::new(),
            None,
        ),
        None => {
            let (kind, settings) =
                location.binding.map_or(("usable", " and `binding`"), |wanted| (wanted.as_str(), ""));
            return Err(format!("its card lists no {kind} interface; if it has one, set `endpoint`{settings}"));
        }
    };
    let url = match &location.endpoint {
        Some(endpoint) => endpoint.clone(),
        None if binding == Binding::Grpc => grpc_address(location, &listed)?,
        // The card gives the path and never the host, for which it often has `localhost` or `0.0.0.0`.
        None => {
            let listed = if listed.starts_with('/') || listed.contains("://") { listed } else { format!("//{listed}") };
            let listed = location.url.join(&listed).map_err(|_| "the URL in its card is not valid; set `endpoint`")?;
            let mut url = with_path(&location.url, listed.path());
            url.set_query(listed.query());
            url
        }
    };
    let path =
        url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| "the path in its card is too long")?;
    let line = match binding {
        Binding::JsonRpc => Line::JsonRpc(agent.client_for(&url), path),
        Binding::Rest => Line::Rest(agent.client_for(&url), path),
        Binding::Grpc => Line::Grpc(Channel::new(agent.dialer_for(&url))),
    };
    Ok((Port::new(line, version, tenant, location.streaming.unwrap_or(card.can("streaming"))), url))
}

/// gRPC nearly always has a port of its own, so there the card gives the port.
fn grpc_address(location: &Remote, listed: &str) -> Result<Url, String> {
    let mut url = with_path(&location.url, "");
    url.set_query(None);
    let port = listed.trim_end_matches('/').rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    if port.is_none() || port == url.port_or_known_default() || location.socket.is_some() {
        return Ok(url);
    }
    if location.is_signed || location.sources().next().is_some() {
        return Err(
            "its card gives another port for gRPC, and a token goes only where the configuration says; set `endpoint`"
                .into(),
        );
    }
    let _ = url.set_port(port);
    Ok(url)
}

pub(super) async fn find_card(agent: &RemoteAgent) -> Result<Published, String> {
    let found = tokio::time::timeout(TIMEOUT, search(agent)).await;
    found.unwrap_or_else(|_| Err("its card did not come within 10 seconds".into()))
}

async fn search(agent: &RemoteAgent) -> Result<Published, String> {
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
        if let Ok(found) = fetch(agent, url).await
            && found.card.interfaces().iter().any(names_prefix)
        {
            return Ok(found);
        }
    }
    Err(first_miss.unwrap_or_default())
}

fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url
}

async fn fetch(agent: &RemoteAgent, url: &Url) -> Result<Published, Fault> {
    let (client, authorization, mut url) = (agent.client_for(url), agent.authorization().await?, url.clone());
    for _ in 0..=MOST_REDIRECTS {
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(ACCEPT, "application/json")
            .header(A2A_VERSION, Version::V1_0.as_str());
        if let Some(authorization) = &authorization {
            request = request.header(&authorization.name, &authorization.value);
        }
        if let Some((signer, headers)) =
            agent.signer.as_ref().filter(|_| agent.location.is_signed).zip(request.headers_mut())
        {
            let token = signer.sign(&Voucher { org: signer.card_reader.clone(), ..Voucher::default() }, Asked::CARD);
            headers.extend(token.map(|token| (LEGATE_CHAIN, token)));
        }
        let request = request.body(Bytes::new()).map_err(|cause| Fault::NotSent(cause.to_string()))?;
        let (head, body) = client.send(request).await?.into_parts();
        if head.status.is_success() {
            let json = hide_run_tokens(
                content(&head.headers, body).await?,
                authorization.as_ref().and_then(|given| given.secret()),
            );
            let card = AgentCard::parse(&json).map_err(|cause| Fault::Nonsense(cause.to_string()))?;
            return Ok(Published { url, json, card, life: life(&head.headers) });
        }
        if head.status == http::StatusCode::UNAUTHORIZED {
            agent.drops_token::<()>(authorization.as_ref(), &Err(Fault::Status(head.status)));
            // Another gateway says what is wrong with the credential.
            let said = body
                .collect("", LARGEST_CARD)
                .await
                .ok()
                .and_then(|json| decode_answer::<()>(&json, usize::MAX).ok()?.err()?.as_refusal());
            let advice = match agent.location.is_signed {
                true => "its gateway needs a jwks_url for this organization, federates_with and inbound",
                false => "set a credential that it accepts, such as token or auth",
            };
            return Err(said.map_or(Fault::Status(head.status), |refusal| {
                Fault::NotSent(format!("its card is refused: {:?}; {advice}", refusal.to_string()))
            }));
        }
        // The token goes with the request, so a redirect is followed only within the origin.
        let next = head.headers.get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        url = next
            .filter(|next| head.status.is_redirection() && next.origin() == url.origin())
            .ok_or(Fault::Status(head.status))?;
    }
    Err(Fault::Nonsense("it redirects too often".into()))
}

/// The gateway asks for no compression, but storage buckets and CDNs serve a file as it was uploaded.
async fn content(headers: &HeaderMap, body: Body) -> Result<Bytes, Fault> {
    let too_large = || Fault::Nonsense(format!("it is larger than {LARGEST_CARD}"));
    let sent = body
        .collect("", LARGEST_CARD)
        .await
        .map_err(|fault| if let Fault::TooLarge { .. } = fault { too_large() } else { fault })?;
    if headers.get(CONTENT_ENCODING).is_none_or(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"gzip")) {
        return Ok(sent);
    }
    let mut json = Vec::new();
    let read = flate2::read::GzDecoder::new(&sent[..]).take(LARGEST_CARD.0 as u64 + 1).read_to_end(&mut json);
    read.map_err(|cause| Fault::Nonsense(format!("its gzip is damaged: {cause}")))?;
    if json.len() > LARGEST_CARD.0 { Err(too_large()) } else { Ok(json.into()) }
}

fn life(headers: &HeaderMap) -> Duration {
    let directives = headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let stated = directives.flat_map(|list| list.split(',')).find_map(|directive| match directive.trim() {
        "no-cache" | "no-store" => Some(0),
        other => other.strip_prefix("max-age=")?.parse().ok(),
    });
    Duration::from_secs(stated.unwrap_or(DEFAULT_LIFE).clamp(SHORTEST_LIFE, LONGEST_LIFE))
}
