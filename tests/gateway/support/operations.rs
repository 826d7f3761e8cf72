//! Plain clients of `/rpc` and `/mcp`, and a team of agents to use them with.

use reqwest::Method;
use soketto::handshake::{Client, ServerResponse, client::Header};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use super::{Agent, Caller, Events, Legate, PATIENCE, Value, json, member, open_task};

/// `acme/lead` has a run open for `acme/app`, and may call `acme/a`, `acme/b` and `acme/c`, which are one agent.
pub struct Team {
    pub legate: Legate,
    pub coordinator: Agent,
    pub worker: Agent,
    pub app: Caller,
    /// The task of that run, and a caller that bears its token.
    pub task: Value,
    pub lead: Caller,
}

pub struct Socket(soketto::Sender<Compat<TcpStream>>, soketto::Receiver<Compat<TcpStream>>);

impl Team {
    /// `more` goes on after the entry of `acme/lead`. Only it and the workers may call the workers.
    pub async fn start(more: &str) -> Self {
        let (coordinator, worker) = (Agent::start().await, Agent::start().await);
        let workers = ["a", "b", "c"]
            .map(|name| member(name, &worker, "").replacen("[\"acme/*\"]", r#"["acme/lead", "acme/a", "acme/b"]"#, 1));
        let legate =
            Legate::start(&(workers.concat() + &member("lead", &coordinator, &more.replace("{worker}", &worker.url))))
                .await;
        let app = legate.caller("acme/app", "acme/lead").await;
        let (task, lead) = open_task(&app, &coordinator).await;
        Self { legate, coordinator, worker, app, task, lead }
    }

    /// A caller that bears the token of the worker's latest run, once it has had `count` messages.
    pub async fn within_worker(&self, count: usize) -> Caller {
        super::until("the worker has the message", async || self.worker.messages().len() >= count).await;
        self.app.with_key(self.worker.messages()[count - 1].header("legate-run").unwrap())
    }
}

impl Caller {
    /// The same caller, at `/rpc`.
    pub fn broker(&self) -> Self {
        let mut caller = self.clone();
        caller.url = reqwest::Url::parse(&self.url).unwrap().join("/rpc").unwrap().into();
        caller
    }

    pub async fn delegate(&self, agent: &str, text: &str) -> Value {
        self.broker().result("delegate_to_agent", json!({"agent": agent, "message": text})).await
    }

    /// The result of an MCP request.
    pub async fn mcp(&self, method: &str, params: Value) -> Value {
        let request = self.request(Method::POST, "/mcp").header("accept", "application/json, text/event-stream");
        let request = request.header("mcp-protocol-version", "2025-06-18");
        let response =
            request.json(&json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})).send().await.unwrap();
        let mut response: Value = match response.headers()["content-type"].to_str().unwrap() {
            "text/event-stream" => Events::of(response).next().await.unwrap(),
            _ => response.json().await.unwrap(),
        };
        assert!(response["error"].is_null(), "{response}");
        response["result"].take()
    }

    pub async fn tool(&self, name: &str, arguments: Value) -> Value {
        self.mcp("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    pub async fn socket(&self) -> Socket {
        let (host, key) = (self.url.split('/').nth(2).unwrap(), format!("Bearer {}", self.key));
        let headers = [Header { name: "Authorization", value: key.as_bytes() }];
        let mut client = Client::new(TcpStream::connect(host).await.unwrap().compat(), host, "/rpc");
        assert!(matches!(client.set_headers(&headers).handshake().await.unwrap(), ServerResponse::Accepted { .. }));
        let (sender, receiver) = client.into_builder().finish();
        Socket(sender, receiver)
    }
}

impl Socket {
    /// The whole response.
    pub async fn rpc(&mut self, method: &str, params: Value) -> Value {
        self.0
            .send_text(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string())
            .await
            .unwrap();
        self.0.flush().await.unwrap();
        self.next().await
    }

    pub async fn notice(&mut self) -> Value {
        self.next().await["params"]["result"].take()
    }

    async fn next(&mut self) -> Value {
        let mut text = Vec::new();
        tokio::time::timeout(PATIENCE, self.1.receive_data(&mut text)).await.unwrap().unwrap();
        serde_json::from_slice(&text).unwrap()
    }
}
