//! A plain JSON-RPC client that shares no code with the gateway.

use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response};

use super::{PATIENCE, Value, eventually, json};

#[derive(Clone)]
pub struct Caller {
    pub url: String,
    pub key: String,
    headers: Vec<(&'static str, String)>,
    client: Client,
}

/// The events of a stream, as whole JSON-RPC responses.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

/// A user's message with a new id.
pub fn message(text: &str) -> Value {
    json!({"messageId": format!("{:032x}", rand::random::<u128>()), "role": "ROLE_USER", "parts": [{"text": text}]})
}

/// Without its `TASK_STATE_`.
pub fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_else(|| panic!("no task: {task}")).trim_start_matches("TASK_STATE_")
}

/// The text of all artifacts, or else of the status message.
pub fn answer_text(task: &Value) -> String {
    let holders = task["artifacts"].as_array().map_or(vec![&task["status"]["message"]], |all| all.iter().collect());
    holders
        .iter()
        .filter_map(|holder| holder["parts"].as_array())
        .flatten()
        .filter_map(|part| part["text"].as_str())
        .collect()
}

/// The reason of a refusal, which must have all the form that the docs give it.
pub fn reason(response: &Value) -> &str {
    let (error, info) = (&response["error"], &response["error"]["data"][0]);
    assert_eq!((&error["code"], &info["domain"]), (&json!(-31000), &json!("legate")), "{response}");
    assert_eq!(info["@type"], "type.googleapis.com/google.rpc.ErrorInfo");
    let reason = info["reason"].as_str().unwrap();
    assert!(error["message"].as_str().unwrap().starts_with(&format!("{reason}: ")), "{response}");
    reason
}

impl Caller {
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), key: String::new(), headers: Vec::new(), client: client(|builder| builder) }
    }

    pub fn with_client(&self, adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        Self { client: client(adjust), ..self.clone() }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.headers.push((name, value.into()));
        caller
    }

    /// The same caller, at another agent of the same gateway.
    pub fn at(&self, agent: &str) -> Self {
        Self { url: format!("{}/agents/{agent}/", self.url.split_once("/agents/").unwrap().0), ..self.clone() }
    }

    /// `path` starts at the agent's address, or at the gateway's if it begins with a slash.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, reqwest::Url::parse(&self.url).unwrap().join(path).unwrap());
        let request = if self.key.is_empty() { request } else { request.bearer_auth(&self.key) };
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().await.unwrap()
    }

    pub async fn card(&self) -> Value {
        self.get(".well-known/agent-card.json").await.error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn post(&self, body: impl Into<reqwest::Body>) -> Response {
        self.request(Method::POST, "").header("content-type", "application/json").body(body).send().await.unwrap()
    }

    pub async fn try_rpc(&self, method: &str, params: Value) -> reqwest::Result<Response> {
        self.request(Method::POST, "")
            .json(&json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}))
            .send()
            .await
    }

    /// The whole response.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        self.try_rpc(method, params).await.unwrap().json().await.unwrap()
    }

    pub async fn result(&self, method: &str, params: Value) -> Value {
        let mut response = self.rpc(method, params).await;
        assert!(response["error"].is_null() && response["id"] == 7, "{method}: {response}");
        response["result"].take()
    }

    pub async fn error_code(&self, method: &str, params: Value) -> i64 {
        let response = self.rpc(method, params).await;
        response["error"]["code"].as_i64().unwrap_or_else(|| panic!("{method} did not fail: {response}"))
    }

    /// The whole response to a blocking message.
    pub async fn send(&self, text: &str) -> Value {
        self.rpc("SendMessage", json!({"message": message(text)})).await
    }

    pub async fn task_for(&self, message: Value) -> Value {
        self.result("SendMessage", json!({"message": message})).await["task"].take()
    }

    /// The task of a blocking message.
    pub async fn task(&self, text: &str) -> Value {
        self.task_for(message(text)).await
    }

    /// The task of a message with `returnImmediately`.
    pub async fn begin(&self, text: &str) -> Value {
        let params = json!({"message": message(text), "configuration": {"returnImmediately": true}});
        self.result("SendMessage", params).await["task"].take()
    }

    pub async fn reply(&self, task: &Value, text: &str) -> Value {
        let mut reply = message(text);
        reply["taskId"] = task["id"].clone();
        self.rpc("SendMessage", json!({"message": reply})).await
    }

    pub async fn reread(&self, task: &Value) -> Value {
        self.result("GetTask", json!({"id": task["id"]})).await
    }

    pub async fn wait_for(&self, task: &Value, wanted: &str) -> Value {
        eventually(&format!("the task is {wanted}"), async || {
            Some(self.reread(task).await).filter(|task| state(task) == wanted)
        })
        .await
    }

    pub async fn open(&self, method: &str, params: Value) -> Events {
        Events::of(self.try_rpc(method, params).await.unwrap())
    }

    pub async fn stream(&self, text: &str) -> Events {
        self.open("SendStreamingMessage", json!({"message": message(text)})).await
    }
}

impl Events {
    pub fn of(response: Response) -> Self {
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].as_bytes()),
            (200, &b"text/event-stream"[..])
        );
        Self { response, unread: Vec::new() }
    }

    /// `None` at the end of the stream, or where it breaks.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") {
                let event: Vec<_> = self.unread.drain(..end + 2).collect();
                if let Some(data) = event.strip_prefix(b"data: ") {
                    assert!(!data.trim_ascii_end().contains(&b'\n'), "an event takes several lines");
                    return Some(serde_json::from_slice(data).unwrap());
                }
            }
            self.unread.extend(self.response.chunk().await.ok()??);
        }
    }

    /// The task that a stream begins with.
    pub async fn task(&mut self) -> Value {
        let mut first = self.next().await.unwrap();
        assert!(first["result"]["task"].is_object(), "{first}");
        first["result"]["task"].take()
    }

    /// The result of each event that is left, or the whole response where it is an error.
    pub async fn rest(mut self) -> Vec<Value> {
        let mut results = Vec::new();
        while let Some(mut event) = self.next().await {
            results.push(if event["error"].is_null() { event["result"].take() } else { event });
        }
        results
    }
}

fn client(adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Client {
    super::tls::install_provider();
    adjust(Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only([])).build().unwrap()
}
