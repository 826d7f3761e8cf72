//! The callers' addresses.

use std::sync::Arc;

use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::cards::Cards;
use super::response::{JSON, refusal, whole};
use super::{Body, Handler, jsonrpc, plain, request};
use crate::broker::Broker;
use crate::model::{Principal, Reason, Refusal};

pub struct Edge {
    broker: Arc<Broker>,
    cards: Cards,
}

enum Route {
    JsonRpc(Principal),
    Card(Principal),
    Agents,
    WebhookKey,
    WrongMethod { allowed: &'static str },
    Missing,
}

impl Edge {
    /// `local_url` is the gateway's address when the configuration gives no `public_url`.
    pub fn new(broker: Arc<Broker>, local_url: String) -> Arc<Self> {
        Arc::new(Self { cards: Cards::new(broker.clone(), local_url), broker })
    }

    pub fn url_of(&self, agent: &Principal) -> String {
        self.cards.url_of(agent)
    }

    async fn get(&self, route: Route, head: &Parts) -> Result<Response<Body>, Refusal> {
        let caller = || request::caller(&self.broker, &head.headers);
        match route {
            Route::Card(agent) => self.cards.one(&caller()?, &agent, &head.headers).await,
            Route::Agents => Ok(self.cards.all(&caller()?).await),
            Route::WebhookKey => {
                let signer = self.broker.outbox.webhooks.keys.of(caller()?.name());
                let key = signer.ok_or_else(|| Reason::Overloaded.because("the signing key is unusable"))?.public_key();
                Ok(whole(JSON, serde_json::json!({"key": key}).to_string()))
            }
            Route::WrongMethod { allowed } => {
                let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "This address does not take that method.\n");
                response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
                Ok(response)
            }
            Route::JsonRpc(_) | Route::Missing => Ok(plain(
                StatusCode::NOT_FOUND,
                "Nothing is here. Agents are at /agents/ORG/NAME/, and GET /agents lists them.\n",
            )),
        }
    }
}

impl Handler for Edge {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        match route(&head.method, head.uri.path()) {
            Route::JsonRpc(agent) => jsonrpc::serve(self.broker.clone(), agent, head, body).await,
            other => Box::pin(async move { self.get(other, &head).await.unwrap_or_else(refusal) }).await,
        }
    }
}

fn route(method: &Method, path: &str) -> Route {
    let reads = |route| {
        if matches!(*method, Method::GET | Method::HEAD) { route } else { Route::WrongMethod { allowed: "GET, HEAD" } }
    };
    let path = path.trim_end_matches('/');
    let Some(below) = path.strip_prefix("/agents/") else {
        return match path {
            "/agents" => reads(Route::Agents),
            "/webhook-key" => reads(Route::WebhookKey),
            _ => Route::Missing,
        };
    };
    let (name, rest) = below.split_at(below.match_indices('/').nth(1).map_or(below.len(), |(at, _)| at));
    let Some(agent) = name.parse().ok().filter(|agent: &Principal| !agent.is_anonymous()) else {
        return Route::Missing;
    };
    // Clients that join an address and a path carelessly double the slash.
    match (rest.trim_start_matches('/'), method) {
        ("", &Method::POST) => Route::JsonRpc(agent),
        ("", &Method::GET | &Method::HEAD) => Route::Card(agent),
        ("", _) => Route::WrongMethod { allowed: "GET, HEAD, POST" },
        (".well-known/agent-card.json" | ".well-known/agent.json", _) => reads(Route::Card(agent)),
        _ => Route::Missing,
    }
}
