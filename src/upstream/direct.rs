//! One streamed call to an address that is known to speak JSON-RPC in A2A 1.0, for the gateway's own commands.

use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryFutureExt};
use url::Url;

use super::credential::Authorization;
use super::http::{Client, Dialer, Route, Trust};
use super::port::{Circumstances, Line, Port};
use super::{Call, Exchange, Progress};
use crate::config::Limits;
use crate::protocol::{Message, SendRequest, Version};

/// An empty key makes the call anonymous.
pub fn stream_message(url: &str, key: &str, ca: Option<&Path>, message: Message) -> Result<Exchange, String> {
    let url = Url::parse(url)
        .ok()
        .filter(Url::has_host)
        .ok_or("the gateway's address must start with http:// or https://")?;
    let path = url.path().parse().map_err(|_| "the gateway's address is not valid")?;
    let authorization = (!key.is_empty())
        .then(|| Authorization::bearer(key.as_bytes()).map_err(|_| "the key is not one line of text"))
        .transpose()?;
    let trust = ca.map(Trust::only).transpose()?.unwrap_or_default();
    let client = Client::new(Dialer { url, route: Route::Direct, trust });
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
