//! The admin listener: the admin API at `/rpc`, and the console that is built on it.

mod access;
mod agents;
mod api;
mod assets;
mod browser;
mod graph;
mod methods;
mod metrics;
mod playground;
mod probes;
mod records;
mod scope;
mod spending;

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use jsonrpsee::server::{Server, ServerConfig, stop_channel};
use tower::Service;

pub use api::{AdminClient, AuditEntry, NewKey, TaskFilter};

use self::browser::Page;
use self::methods::Methods;
use crate::broker::Broker;
use crate::edge::{Body, Handler, bearer_token, plain};
use crate::rooms::Rooms;
use crate::vault::{Operator, Operators, Secrets, VaultError};

pub struct Admin {
    broker: Arc<Broker>,
    secrets: Arc<Secrets>,
    rooms: Arc<Rooms>,
    operators: Operators,
}

/// A request that is turned away before any method runs.
struct Rejection(StatusCode, &'static str);

const NOTHING_HERE: Rejection =
    Rejection(StatusCode::NOT_FOUND, "Nothing is here. The console is at /, and the admin API at /rpc.\n");
const NOT_SIGNED_IN: Rejection = Rejection(
    StatusCode::UNAUTHORIZED,
    "The admin API needs an operator token, or the token that is derived from the master key.\n",
);

impl Admin {
    pub fn new(broker: Arc<Broker>, secrets: Arc<Secrets>, rooms: Arc<Rooms>) -> Arc<Self> {
        Arc::new(Self { operators: Operators::new(broker.store.clone(), secrets.clone()), broker, secrets, rooms })
    }

    async fn route(self: Arc<Self>, head: Parts, body: Incoming) -> Result<Response<Body>, Rejection> {
        let path = head.uri.path().trim_end_matches('/');
        if path == "/metrics" && matches!(head.method, Method::GET | Method::HEAD) {
            return self.metrics(&head).await;
        }
        let page = browser::screen(&head, self.broker.directory.load().config.server.admin_url.as_deref())?;
        match (&head.method, path, page) {
            (_, "/rpc", page) => {
                let operator = self.operator(&head, page.as_ref()).await?;
                self.serve_rpc(operator, Request::from_parts(head, body)).await
            }
            (&Method::POST, "/sign-in", Some(page)) => page.sign_in(&self.operators, &head.headers).await,
            (&Method::POST, "/sign-out", Some(page)) => page.sign_out(&self.operators, &head.headers).await,
            (&Method::POST, "/playground", page) => self.play(head, page, body).await,
            (&Method::GET | &Method::HEAD, ..) => assets::serve(path).ok_or(NOTHING_HERE),
            _ => Err(NOTHING_HERE),
        }
    }

    async fn operator(&self, head: &Parts, page: Option<&Page>) -> Result<Operator, Rejection> {
        let found = match (bearer_token(&head.headers), page.and_then(|page| page.session(&head.headers))) {
            (Some(token), _) => self.operators.bearer_of(token).await?,
            (None, Some(session)) => self.operators.in_session(&session).await?,
            (None, None) => None,
        };
        found.ok_or(NOT_SIGNED_IN)
    }

    async fn serve_rpc(
        self: Arc<Self>,
        operator: Operator,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Rejection> {
        let config = ServerConfig::builder()
            .http_only()
            .max_request_body_size(access::largest_request(&operator.scope))
            .max_response_body_size(u32::MAX)
            .build();
        let methods = access::guarded(Methods { broker: self.broker.clone(), admin: self, operator });
        let (stop, _running) = stop_channel();
        let mut service = Server::builder().set_config(config).to_service_builder().build(methods, stop);
        // In a task of its own, so that a command that is interrupted does not leave its work half done.
        let answer = tokio::spawn(async move {
            let (head, body) = service.call(request).await.ok()?.into_parts();
            Some(Response::from_parts(head, Either::Left(Full::new(body.collect().await.ok()?.to_bytes()))))
        });
        answer.await.ok().flatten().ok_or(Rejection(StatusCode::BAD_REQUEST, "The request could not be read.\n"))
    }
}

impl Handler for Admin {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        if let Some(response) = probes::answer(&self.broker, &request) {
            return response;
        }
        let (head, body) = request.into_parts();
        let mut response = self.route(head, body).await.unwrap_or_else(|Rejection(status, why)| plain(status, why));
        browser::protect(response.headers_mut());
        response
    }
}

impl From<VaultError> for Rejection {
    fn from(cause: VaultError) -> Self {
        tracing::error!("an operator could not be checked: {cause}");
        Self(StatusCode::SERVICE_UNAVAILABLE, "The gateway cannot use its store just now.\n")
    }
}
