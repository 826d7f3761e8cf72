//! Single calls to the gateway's front door, for its own commands.

use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryFutureExt};
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use serde_json::Value;
use url::{Position, Url};

use super::credential::Authorization;
use super::http::{Client, Dialer, Route, Trust};
use super::port::{Circumstances, Line, Port};
use super::{Call, Exchange, Fault, Progress};
use crate::config::{Limits, Size};
use crate::protocol::{Message, SendRequest, Version};

/// An empty key makes the call anonymous.
fn reach(url: &str, key: &str, ca: Option<&Path>) -> Result<(Arc<Client>, Uri, Option<Authorization>), String> {
    let url = Url::parse(url)
        .ok()
        .filter(Url::has_host)
        .ok_or("the gateway's address must start with http:// or https://")?;
    let path =
        url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| "the gateway's address is not valid")?;
    let authorization = (!key.is_empty())
        .then(|| Authorization::bearer(key.as_bytes()).map_err(|_| "the key is not one line of text"))
        .transpose()?;
    let trust = ca.map(Trust::only).transpose()?.unwrap_or_default();
    Ok((Client::new(Dialer { url, route: Route::Direct, trust }), path, authorization))
}

/// Posts `json`, or with none makes a GET. Returns the JSON of the answer, whatever its status.
pub async fn fetch_json(url: &str, key: &str, ca: Option<&Path>, json: Option<&Value>) -> Result<Value, String> {
    let (client, path, authorization) = reach(url, key, ca)?;
    let request = match json {
        Some(json) => Request::post(path).header(CONTENT_TYPE, "application/json").body(json.to_string().into()),
        None => Request::get(path).body(Default::default()),
    };
    let mut request = request.map_err(|cause| cause.to_string())?;
    request.headers_mut().extend(authorization.map(|given| (given.name, given.value)));
    let answer = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok::<_, Fault>((head.status, body.collect("", Size(usize::MAX)).await?))
    };
    let (status, body) = answer.await.map_err(|fault| format!("the call to the gateway failed: {fault}"))?;
    serde_json::from_slice(&body).map_err(|_| format!("{url} answered HTTP {status}"))
}

/// In JSON-RPC and A2A 1.0.
pub fn stream_message(url: &str, key: &str, ca: Option<&Path>, message: Message) -> Result<Exchange, String> {
    let (client, path, authorization) = reach(url, key, ca)?;
    let port = Port::new(Line::JsonRpc(client, path), Version::V1_0, None, true);
    let call = Call::Send { request: Box::new(SendRequest::new(message)), run: None };
    let progress = Arc::<Progress>::default();
    let watched = progress.clone();
    let answer = async move {
        let circumstances = Circumstances {
            limits: &Limits::default(),
            budget: &Default::default(),
            authorization,
            passed: None,
            signing: None,
            progress: &watched,
        };
        port.call(&call, Version::V1_0, circumstances).await
    };
    Ok(Exchange { events: answer.try_flatten_stream().boxed(), progress })
}
