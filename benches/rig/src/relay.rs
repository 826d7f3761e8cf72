//! An agent that passes each message to the next one in a linked call, and answers with that one's artifact.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, Uri};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Error;
use crate::agent::{Call, Message, card, echo};
use crate::client::{Http1, connect};
use crate::server::{Body, json, listen};

struct Relay {
    port: u16,
    next: Uri,
    idle: Mutex<Vec<Http1>>,
}

#[derive(Deserialize)]
struct Answer {
    result: Sent,
}

#[derive(Deserialize)]
struct Sent {
    task: Task,
}

#[derive(Deserialize)]
struct Task {
    artifacts: [Artifact; 1],
}

#[derive(Deserialize)]
struct Artifact {
    parts: Box<RawValue>,
}

pub async fn serve(port: u16, next: Uri) -> Result<(), Error> {
    let relay = Arc::new(Relay { port, next, idle: Mutex::default() });
    listen(port, move |request| relay.clone().answer(request)).await
}

impl Relay {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Error> {
        if request.method() == Method::GET {
            return Ok(json(card(self.port)));
        }
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut call: Call = serde_json::from_slice(&body)?;
        let message = call.params.message.as_mut().ok_or("a message")?;
        let answer = self.ask(message, head.headers.get("legate-run").ok_or("a run token")?.to_str()?).await?;
        let answer: Answer = serde_json::from_slice(&answer)?;
        message.parts = &answer.result.task.artifacts[0].parts;
        Ok(echo(call))
    }

    async fn ask(&self, Message { message_id, parts }: &Message<'_>, run_token: &str) -> Result<Bytes, Error> {
        let message = format!(r#"{{"messageId":"{message_id}","role":"ROLE_USER","parts":{parts}}}"#);
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":{message}}}}}"#);
        let request = Request::post(self.next.path())
            .header("host", self.next.authority().ok_or("a URL with a host")?.as_str())
            .header("authorization", format!("Bearer {run_token}"))
            .header("content-type", "application/json")
            .header("a2a-version", "1.0")
            .body(Full::from(body))?;
        let kept = std::iter::from_fn(|| self.idle().pop()).find(|connection| !connection.is_closed());
        let mut connection = match kept {
            Some(connection) => connection,
            None => connect(&self.next).await?,
        };
        connection.ready().await?;
        let answer = connection.send_request(request).await?.into_body().collect().await?.to_bytes();
        self.idle().push(connection);
        Ok(answer)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Http1>> {
        self.idle.lock().expect("no panic under the lock")
    }
}
