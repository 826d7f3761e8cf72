//! The callers' addresses.

use std::sync::Arc;

use futures_util::FutureExt;
use http::header::{ALLOW, CACHE_CONTROL, ORIGIN, VARY};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;

use super::mcp::Mcp;
use super::response::{JSON, refusal, whole};
use super::rpc::Rpc;
use super::{Body, Handler, cards, cors, grpc, hooks, jsonrpc, plain, reply_page, request, rest, rooms};
use crate::broker::delegation::LINK_PATH;
use crate::broker::{Broker, JWKS_PATH, REPLY_PATH};
use crate::model::{Channel, Principal, Reason, Refusal};
use crate::policy::needs_key;
use crate::protocol::{self, Encode, Operation, Version};
use crate::rooms::Rooms;

const NOTHING_HERE: &str = "Nothing is here. Agents are at /agents/ORG/NAME/, and GET /agents lists them.\n";

pub struct Edge {
    broker: Arc<Broker>,
    rooms: Arc<Rooms>,
    rpc: Rpc,
    mcp: Mcp,
}

enum Route {
    JsonRpc(Principal),
    Rest(Principal, protocol::rest::Route),
    Grpc(Option<Operation>),
    Rpc,
    Mcp,
    Hook(Channel),
    ReplyPage,
    Room(Principal, String),
    Page(Page),
}

/// What is no A2A call.
enum Page {
    Card(Principal),
    DefaultCard,
    Artifact,
    Agents,
    SigningKeys,
    WebhookKey,
    WrongMethod { allowed: String },
    Missing,
}

impl Edge {
    pub fn new(broker: Arc<Broker>, rooms: Arc<Rooms>) -> Arc<Self> {
        Arc::new(Self { broker, rooms, rpc: Rpc::new(), mcp: Mcp::new() })
    }

    async fn serve(&self, head: Parts, body: Incoming) -> Response<Body> {
        let broker = self.broker.clone();
        // All but the commonest are boxed, so that it does not carry their size.
        match route(&head.method, head.uri.path()) {
            Route::JsonRpc(agent) => jsonrpc::serve(broker, agent, head, body).await,
            Route::Rest(agent, route) => Box::pin(rest::serve(broker, agent, route, head, body)).await,
            Route::Grpc(method) => Box::pin(grpc::serve(broker, method, head, body)).await,
            Route::Rpc => Box::pin(self.rpc.serve(broker, self.rooms.clone(), head, body)).await,
            Route::Mcp => Box::pin(self.mcp.clone().serve(broker, self.rooms.clone(), head, body)).await,
            Route::Hook(channel) => Box::pin(hooks::serve(broker, self.rooms.clone(), channel, head, body)).await,
            Route::Room(room, below) => Box::pin(rooms::serve(&broker, &self.rooms, (room, &below), &head, body)).await,
            Route::ReplyPage => Box::pin(reply_page::serve(broker, head, body)).await,
            Route::Page(page) => {
                let page = Box::pin(async move { self.page(page, &head).await });
                page.await.inspect_err(|refused| broker.count_refusal(refused)).unwrap_or_else(refusal)
            }
        }
    }

    async fn serve_browser(&self, origin: HeaderValue, head: Parts, body: Incoming) -> Response<Body> {
        let is_allowed = cors::allows(&self.broker, &origin);
        let mut response = match cors::intercept(&head, is_allowed) {
            Some(response) => response,
            None => self.serve(head, body).await,
        };
        cors::mark(is_allowed.then_some(origin), response.headers_mut());
        response
    }

    async fn page(&self, page: Page, head: &Parts) -> Result<Response<Body>, Refusal> {
        let (broker, visitor) = (&self.broker, || request::visitor(&self.broker, head));
        let caller = || visitor().map(|visitor| visitor?.elsewhere());
        match page {
            Page::Card(agent) => cards::one(broker, visitor().await?, &agent, &head.headers).await,
            Page::DefaultCard => match broker.directory.load_full().config.server.default_agent.as_ref() {
                Some(agent) => cards::one(broker, visitor().await?, agent, &head.headers).await,
                None => Ok(plain(StatusCode::NOT_FOUND, NOTHING_HERE)),
            },
            Page::Artifact => {
                let caller =
                    Some(caller().await?).filter(|caller| !caller.name().is_anonymous()).ok_or_else(needs_key)?;
                let found = broker.follow_link(&caller, head.uri.path()).await;
                Ok(found.map_or_else(
                    |error| rest::error(&error),
                    |artifact| whole(JSON, broker.budget.counted(artifact.to_json(Version::V1_0))),
                ))
            }
            Page::Agents => Ok(cards::all(broker, &caller().await?).await),
            Page::SigningKeys => {
                let mut response = whole(JSON, broker.signing_keys.jwks().to_string());
                response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("public, max-age=60"));
                response.headers_mut().insert(VARY, HeaderValue::from_static("Origin"));
                Ok(response)
            }
            Page::WebhookKey => {
                let signer = broker.outbox.webhooks.keys.of(caller().await?.name());
                let key = signer.ok_or_else(|| Reason::Overloaded.because("the signing key is unusable"))?.public_key();
                Ok(whole(JSON, serde_json::json!({"key": key}).to_string()))
            }
            Page::WrongMethod { allowed } => {
                let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "This address does not take that method.\n");
                response.headers_mut().extend(allowed.parse().ok().map(|list| (ALLOW, list)));
                Ok(response)
            }
            Page::Missing => Ok(plain(StatusCode::NOT_FOUND, NOTHING_HERE)),
        }
    }
}

impl Handler for Edge {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        // The reply page hides its address from every request, its own form included, and its link is its credential.
        match head.headers.get(ORIGIN).filter(|_| !head.uri.path().starts_with(REPLY_PATH)).cloned() {
            Some(origin) => Box::pin(self.serve_browser(origin, head, body)).await,
            None => self.serve(head, body).await,
        }
    }
}

fn route(method: &Method, path: &str) -> Route {
    let wrong_method = |allowed: &str| Route::Page(Page::WrongMethod { allowed: allowed.into() });
    let reads = |page| {
        if matches!(*method, Method::GET | Method::HEAD) { Route::Page(page) } else { wrong_method("GET, HEAD") }
    };
    let is_card = |path: &str| matches!(path, ".well-known/agent-card.json" | ".well-known/agent.json");
    let path = path.trim_end_matches('/');
    let Some(below) = path.strip_prefix("/agents/") else {
        return match path {
            "/agents" => reads(Page::Agents),
            "/rpc" => Route::Rpc,
            "/mcp" => Route::Mcp,
            _ if path.starts_with(LINK_PATH) => reads(Page::Artifact),
            _ if path.starts_with(REPLY_PATH) => Route::ReplyPage,
            _ if let Some(channel) = path.strip_prefix(hooks::PATH).and_then(Channel::to_people) => {
                Route::Hook(channel)
            }
            _ if let Some((room, below)) = path.strip_prefix(rooms::PATH).and_then(split_name) => {
                Route::Room(room, below.into())
            }
            "/webhook-key" => reads(Page::WebhookKey),
            JWKS_PATH => reads(Page::SigningKeys),
            _ if is_card(path.trim_start_matches('/')) => reads(Page::DefaultCard),
            _ => match path.strip_prefix(protocol::grpc::SERVICE_PATH) {
                Some(name) => Route::Grpc(Operation::from_name(name)),
                None => Route::Page(Page::Missing),
            },
        };
    };
    let Some((agent, rest)) = split_name(below) else { return Route::Page(Page::Missing) };
    // Clients that join an address and a path carelessly double the slash.
    match (rest.trim_start_matches('/'), method) {
        ("", &Method::POST) => Route::JsonRpc(agent),
        ("", &Method::GET | &Method::HEAD) => Route::Page(Page::Card(agent)),
        ("", _) => wrong_method("GET, HEAD, POST"),
        (rest, _) if is_card(rest) => reads(Page::Card(agent)),
        (rest, _) => match protocol::rest::Route::find(method.as_str(), rest) {
            Ok(route) => Route::Rest(agent, route),
            Err(verbs) if verbs.is_empty() => Route::Page(Page::Missing),
            Err(verbs) => wrong_method(&verbs.join(", ")),
        },
    }
}

/// The name takes two segments, or one where a client has escaped it as a tenant.
fn split_name(path: &str) -> Option<(Principal, &str)> {
    let ends = path.bytes().enumerate().filter(|(_, byte)| *byte == b'/').map(|(at, _)| at).chain([path.len()]).take(2);
    ends.map(|end| path.split_at(end)).find_map(|(name, rest)| {
        let name = percent_decode_str(name).decode_utf8().ok().filter(|name| name.bytes().any(|byte| byte == b'/'))?;
        Some((name.parse().ok()?, rest))
    })
}
