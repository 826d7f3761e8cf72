//! Serving cards: who may see which, and the headers that let clients cache them.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use httpdate::HttpDate;

use super::Body;
use super::response::{JSON, whole};
use crate::broker::{Broker, Caller, Visitor};
use crate::model::{Principal, Refusal};
use crate::policy;
use crate::protocol::chain_token::Asked;
use crate::upstream::Target;

const DECIDING_HEADERS: HeaderValue = HeaderValue::from_static("Authorization, X-API-Key, Origin");

pub(super) async fn one(
    broker: &Broker,
    visitor: Visitor,
    agent: &Principal,
    request: &HeaderMap,
) -> Result<Response<Body>, Refusal> {
    let (caller, directory) = (visitor.asking(broker, agent, Asked::CARD)?, broker.directory.load_full());
    let is_for_its_gateway = |target: &Target| {
        caller.asking_gateway().is_some_and(|org| policy::org_may_call(&directory.config, org, &target.config))
    };
    let target = directory.target(agent).filter(|target| {
        policy::may_read_card(&directory.config, caller.claim(), &target.config) || is_for_its_gateway(target)
    });
    let target = target.ok_or_else(|| policy::as_told_to_caller(caller.name(), agent, None))?;
    let card = broker.served_card(&directory, target).await?;

    let (tag, modified) = (format!("\"{:032x}\"", card.version), HttpDate::from(card.modified));
    let mut response = whole(JSON, card.json.clone());
    if is_held(request, &tag, modified) {
        response = whole(JSON, Bytes::new());
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    }
    let audience = if target.config.public { "public, max-age=60" } else { "private, max-age=60" };
    // The tag is weak because the signatures differ from one start to the next.
    let headers = [(CACHE_CONTROL, audience), (ETAG, &format!("W/{tag}")), (LAST_MODIFIED, &modified.to_string())];
    response
        .headers_mut()
        .extend(headers.into_iter().filter_map(|(name, value)| Some((name, value.parse::<HeaderValue>().ok()?))));
    response.headers_mut().insert(VARY, DECIDING_HEADERS);
    Ok(response)
}

pub(super) async fn all(broker: &Broker, caller: &Caller) -> Response<Body> {
    let directory = broker.directory.load_full();
    let is_visible = |target: &&Target| policy::may_read_card(&directory.config, caller.claim(), &target.config);
    let mut visible: Vec<_> = directory.targets().filter(is_visible).collect();
    visible.sort_by_key(|target| &target.config.name);
    let cards = broker.served_cards(&directory, &visible).await;

    let mut json = Vec::from(r#"{"agents":["#);
    for (index, (target, card)) in visible.iter().zip(cards).enumerate() {
        let (name, separator) = (&target.config.name, if index == 0 { "" } else { "," });
        let url = serde_json::Value::from(broker.url_of(name));
        json.extend_from_slice(format!(r#"{separator}{{"name":"{name}","url":{url},"card":"#).as_bytes());
        json.extend_from_slice(card.as_ref().map_or(b"null", |card| &card.json));
        json.push(b'}');
    }
    json.extend_from_slice(b"]}");
    let mut response = whole(JSON, json);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    response
}

fn is_held(request: &HeaderMap, tag: &str, modified: HttpDate) -> bool {
    let header = |name| request.get(name).and_then(|value| value.to_str().ok());
    match header(IF_NONE_MATCH) {
        Some(tags) => tags.split(',').map(str::trim).any(|held| held == "*" || held.trim_start_matches("W/") == tag),
        None => header(IF_MODIFIED_SINCE)
            .and_then(|date| date.parse::<HttpDate>().ok())
            .is_some_and(|held| held >= modified),
    }
}
