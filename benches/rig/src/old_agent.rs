//! The echo agent in A2A 0.3.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};

use crate::Error;
use crate::agent::{Call, STAMP, new_task_id};
use crate::server::{Body, event_stream, json, listen};

pub async fn serve(port: u16) -> Result<(), Error> {
    listen(port, move |request| answer(request, port)).await
}

async fn answer(request: Request<Incoming>, port: u16) -> Result<Response<Body>, Error> {
    if request.method() == Method::GET {
        return Ok(json(card(port)));
    }
    let body = request.into_body().collect().await?.to_bytes();
    let call: Call = serde_json::from_slice(&body)?;
    let (id, parts) = (new_task_id(), call.params.message.ok_or("a message")?.parts);
    let reply = |result: String| format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, call.id);
    let status = |state: &str| format!(r#""status":{{"state":"{state}","timestamp":"{STAMP}"}}"#);
    let task = format!(r#""kind":"task","id":"{id}","contextId":"c{id}""#);
    let ids = format!(r#""taskId":"{id}","contextId":"c{id}""#);
    let artifact = format!(r#"{{"artifactId":"echo","parts":{parts}}}"#);
    match call.method {
        "message/send" => Ok(json(reply(format!(r#"{{{task},{},"artifacts":[{artifact}]}}"#, status("completed"))))),
        "message/stream" => {
            let events = [
                format!("{{{task},{}}}", status("working")),
                format!(r#"{{"kind":"artifact-update",{ids},"artifact":{artifact},"append":false,"lastChunk":true}}"#),
                format!(r#"{{"kind":"status-update",{ids},{},"final":true}}"#, status("completed")),
            ];
            Ok(event_stream(events.map(reply).into(), false))
        }
        other => Err(format!("{other} does not send a message in 0.3").into()),
    }
}

fn card(port: u16) -> String {
    serde_json::json!({
        "name": "Bench echo",
        "description": "Repeats what it is told.",
        "version": "1.0.0",
        "protocolVersion": "0.3.0",
        "url": format!("http://127.0.0.1:{port}/"),
        "preferredTransport": "JSONRPC",
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "Echo", "description": "Repeats the text.", "tags": ["echo"]}]
    })
    .to_string()
}
