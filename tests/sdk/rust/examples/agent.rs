//! The agent of agent_v1.py, on the official Rust SDK: agent PORT GRPC_PORT BINDING streaming|polled

use std::sync::Arc;
use std::time::Duration;

use a2a::{A2AError, AgentCard, AgentInterface, Message, Part, Role, SendMessageResponse, StreamResponse};
use a2a_pb::proto::a2a_service_server::A2aServiceServer;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, StaticAgentCard};
use anyhow::{Result, bail};
use futures::stream::{self, BoxStream, StreamExt};
use legate_sdk_tests::connect_within_run;
use serde_json::{Value, from_value, json};
use tonic::transport::server::{Server, TcpIncoming};

type Event = Result<StreamResponse, A2AError>;

fn event(fields: Value) -> Event {
    from_value(fields).map_err(|error| A2AError::internal(error.to_string()))
}

fn status(context: &ExecutorContext, status: Value) -> Event {
    event(json!({"statusUpdate": {"taskId": context.task_id, "contextId": context.context_id, "status": status}}))
}

fn chunk(context: &ExecutorContext, text: &str, is_last: bool) -> Event {
    event(json!({"artifactUpdate": {
        "taskId": context.task_id, "contextId": context.context_id, "append": is_last, "lastChunk": is_last,
        "artifact": {"artifactId": "echo", "parts": [{"text": text}]},
    }}))
}

async fn answer(context: &ExecutorContext, text: String) -> Result<String> {
    if let Some(url) = text.strip_prefix("relay ") {
        let request = from_value(json!({"message": Message::new(Role::User, vec![Part::text("reply")])}))?;
        let reply = connect_within_run(context, url).await?.send_message(&request).await?;
        let SendMessageResponse::Message(reply) = reply else { bail!("not a direct reply") };
        return Ok(reply.text().unwrap_or_default().into());
    }
    match &*text {
        "extensions" => {
            let headers = context.service_params.get("a2a-extensions").into_iter().flatten();
            let mut requested = Vec::from_iter(headers.flat_map(|header| header.split(',')).map(str::trim));
            requested.sort();
            return Ok(requested.join(" "));
        }
        "slow" => tokio::time::sleep(Duration::from_secs(7)).await,
        "hold" => tokio::time::sleep(Duration::from_secs(60)).await,
        _ => {}
    }
    Ok(text)
}

struct Echo;

impl AgentExecutor for Echo {
    fn execute(&self, context: ExecutorContext) -> BoxStream<'static, Event> {
        let text = context.message.as_ref().and_then(Message::text).unwrap_or_default().to_owned();
        let says = |text| Message::new(Role::Agent, vec![Part::text(text)]);
        let working = json!({"state": "TASK_STATE_WORKING"});
        let task = event(json!({"task": {"id": context.task_id, "contextId": context.context_id, "status": working}}));
        if text == "reply" {
            return stream::iter([Ok(StreamResponse::Message(says("a direct reply")))]).boxed();
        }
        if text == "ask" {
            let asking = json!({"state": "TASK_STATE_INPUT_REQUIRED", "message": says("Which one?")});
            return stream::iter([task, status(&context, asking)]).boxed();
        }
        let rest = async move {
            let text = answer(&context, text).await.unwrap_or_else(|error| format!("failed: {error}"));
            let (head, tail) = text.split_at(text.ceil_char_boundary(1));
            let completed = status(&context, json!({"state": "TASK_STATE_COMPLETED"}));
            stream::iter([chunk(&context, head, false), chunk(&context, tail, true), completed])
        };
        stream::iter([task]).chain(stream::once(rest).flatten()).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> BoxStream<'static, Event> {
        stream::iter([status(&context, json!({"state": "TASK_STATE_CANCELED"}))]).boxed()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [port, grpc_port, binding, mode] = &arguments[..] else { bail!("four arguments are needed") };
    let url = if binding == "GRPC" { format!("localhost:{grpc_port}") } else { format!("http://localhost:{port}/a2a") };
    let mut fields: Value = serde_json::from_slice(&std::fs::read("card.json")?)?;
    fields["supportedInterfaces"] = json!([AgentInterface::new(url, binding)]);
    fields["capabilities"]["streaming"] = json!(mode == "streaming");
    let card: AgentCard = from_value(fields)?;
    let mut extended = card.clone();
    let whisper = json!({"id": "whisper", "name": "Whisper", "description": "For those with a key.", "tags": ["echo"]});
    extended.skills.push(from_value(whisper)?);

    let handler = DefaultRequestHandler::new(Echo, InMemoryTaskStore::new());
    let handler = Arc::new(handler.with_capabilities(card.capabilities.clone()).with_extended_agent_card(extended));
    let mut app = a2a_server::agent_card::agent_card_router(Arc::new(StaticAgentCard::new(card)));
    match &**binding {
        "JSONRPC" => app = app.nest("/a2a", a2a_server::jsonrpc::jsonrpc_router(handler)),
        "HTTP+JSON" => app = app.nest("/a2a", a2a_server::rest::rest_router(handler)),
        _ => {
            let incoming = TcpIncoming::bind(format!("127.0.0.1:{grpc_port}").parse()?)?;
            let service = A2aServiceServer::new(a2a_grpc::GrpcHandler::new(handler));
            tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        }
    }
    Ok(axum::serve(tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?, app).await?)
}
