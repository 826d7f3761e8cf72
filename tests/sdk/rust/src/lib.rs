//! The recipes of docs/sdks.md for the Rust SDK.

use std::sync::Arc;

use a2a_client::agent_card::AgentCardResolver;
use a2a_client::auth::AuthInterceptor;
use a2a_client::{A2AClient, A2AClientFactory, Transport};
use a2a_grpc::GrpcTransportFactory;
use a2a_server::ExecutorContext;
use anyhow::{Context, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap};

pub type Client = A2AClient<Box<dyn Transport>>;

pub async fn connect(url: &str, key: &str, binding: &str) -> Result<Client> {
    let headers = HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {key}").parse()?)]);
    let http = reqwest::Client::builder().default_headers(headers).build()?;
    let mut card = AgentCardResolver::new(Some(http)).resolve(url).await?;
    card.supported_interfaces.retain(|interface| interface.protocol_binding == binding);
    let factory = A2AClientFactory::builder()
        .register(Arc::new(GrpcTransportFactory::new()))
        .with_interceptor(Arc::new(AuthInterceptor::bearer(key)));
    Ok(factory.build().create_from_card(&card).await?)
}

pub async fn connect_within_run(context: &ExecutorContext, url: &str) -> Result<Client> {
    let token = context.service_params.get("legate-run").context("the call did not come through Legate")?;
    connect(url, &token[0], "JSONRPC").await
}
