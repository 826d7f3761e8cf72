//! The admin API: JSON-RPC at `/rpc` on its own listener, behind a token derived from the master key.

mod api;
mod methods;

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use jsonrpsee::Methods;
use jsonrpsee::server::{Server, ServerConfig, stop_channel};
use tower::Service;

pub use api::{AdminClient, AuditEntry, NewKey, TaskFilter};

use self::api::AdminServer;
use crate::broker::Broker;
use crate::edge::{Body, Handler, bearer_token, plain};
use crate::vault::Secrets;

pub struct Admin {
    secrets: Arc<Secrets>,
    methods: Methods,
}

impl Admin {
    pub fn new(broker: Arc<Broker>, secrets: Arc<Secrets>) -> Arc<Self> {
        let methods = methods::Methods { broker, secrets: secrets.clone() }.into_rpc().into();
        Arc::new(Self { secrets, methods })
    }
}

impl Handler for Admin {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        if request.uri().path().trim_end_matches('/') != "/rpc" {
            return plain(StatusCode::NOT_FOUND, "Nothing is here. The admin API is at /rpc.\n");
        }
        if !bearer_token(request.headers()).is_some_and(|token| self.secrets.master().is_admin_token(token)) {
            return plain(
                StatusCode::UNAUTHORIZED,
                "The admin API needs the token that is derived from the master key.\n",
            );
        }
        let config = ServerConfig::builder()
            .http_only()
            .max_request_body_size(u32::MAX)
            .max_response_body_size(u32::MAX)
            .build();
        let (stop, _running) = stop_channel();
        let mut service = Server::builder().set_config(config).to_service_builder().build(self.methods.clone(), stop);
        // In a task of its own, so that a command that is interrupted does not leave its work half done.
        let answer = tokio::spawn(async move {
            let (head, body) = service.call(request).await.ok()?.into_parts();
            Some(Response::from_parts(head, Either::Left(Full::new(body.collect().await.ok()?.to_bytes()))))
        });
        answer
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| plain(StatusCode::BAD_REQUEST, "The request could not be read.\n"))
    }
}
