//! Bearer tokens by OAuth 2's client credentials grant (RFC 6749, section 4.4).

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::Instant;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::credential::{Authorization, Credential};
use super::services::{FORM, Services};
use crate::config::OAuth;

/// For a server that does not say.
const DEFAULT_LIFE: Duration = Duration::from_mins(5);
const LONGEST_LIFE: Duration = Duration::from_hours(24);
/// How long a failed request answers for the next ones.
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct TokenClient {
    settings: OAuth,
    secret: Credential,
    services: Services,
    held: Mutex<Option<Held>>,
    /// Held during a request, so that there is one at a time. It has the last failure.
    asking: Arc<tokio::sync::Mutex<Option<(Instant, String)>>>,
}

#[derive(Clone)]
struct Held {
    token: Authorization,
    refresh_at: Instant,
    expires: Instant,
}

impl TokenClient {
    pub fn new(settings: OAuth, secret: Credential, services: Services) -> Arc<Self> {
        Arc::new(Self { settings, secret, services, held: Mutex::default(), asking: Arc::default() })
    }

    /// Past three quarters of a token's life, the next is fetched in the background.
    pub async fn authorization(self: &Arc<Self>) -> Result<Authorization, String> {
        if let Some(held) = self.current() {
            if held.refresh_at <= Instant::now()
                && let Ok(mut asking) = self.asking.clone().try_lock_owned()
            {
                let client = self.clone();
                tokio::spawn(async move { client.refresh(&mut asking).await });
            }
            return Ok(held.token);
        }
        let mut asking = self.asking.lock().await;
        match self.current() {
            Some(held) => Ok(held.token),
            None => self.refresh(&mut asking).await,
        }
    }

    /// For a token that the peer has refused.
    pub fn forget(&self, refused: &Authorization) {
        self.held.lock().take_if(|held| held.token.value == refused.value);
    }

    fn current(&self) -> Option<Held> {
        self.held.lock().clone().filter(|held| held.expires > Instant::now())
    }

    async fn refresh(&self, last_failure: &mut Option<(Instant, String)>) -> Result<Authorization, String> {
        if let Some((_, cause)) = last_failure.as_ref().filter(|(when, _)| when.elapsed() < RETRY) {
            return Err(cause.clone());
        }
        let held = self.ask().await.map_err(|cause| format!("no OAuth token: {cause}"));
        *last_failure = held.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        Ok(self.held.lock().insert(held?).token.clone())
    }

    async fn ask(&self) -> Result<Held, String> {
        let (OAuth { token_url, client_id, scope, audience, in_body, .. }, asked) = (&self.settings, Instant::now());
        let secret = String::from_utf8_lossy(self.secret.read()?.expose_secret().trim_ascii()).into_owned();
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend(
            [("scope", scope), ("audience", audience)]
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.as_deref()?))),
        );
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, FORM), (ACCEPT, HeaderValue::from_static("application/json"))]);
        if *in_body {
            fields.extend([("client_id", client_id.as_str()), ("client_secret", &secret)]);
        } else {
            let [id, secret] = [client_id, &secret].map(|text| byte_serialize(text.as_bytes()).collect::<String>());
            let Authorization { name, value } = Authorization::basic(format!("{id}:{secret}").as_bytes())?;
            headers.insert(name, value);
        }
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();

        let answer = self.services.ask(Method::POST, token_url, headers, form.into()).await?;
        let json: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let Some(token) =
            json["access_token"].as_str().filter(|token| answer.status().is_success() && !token.is_empty())
        else {
            let printable = |code: &str| code.chars().filter(char::is_ascii_graphic).take(60).collect();
            let code: String = json["error"].as_str().map_or_else(|| "no token".into(), printable);
            return Err(format!("the token URL answered HTTP {} with {code}", answer.status()));
        };
        if json["token_type"].as_str().is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            return Err("what the token URL gave is not a bearer token".into());
        }
        let seconds = json["expires_in"].as_f64().or_else(|| json["expires_in"].as_str()?.parse().ok());
        let life = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .unwrap_or(DEFAULT_LIFE)
            .min(LONGEST_LIFE);
        Ok(Held {
            token: Authorization::bearer(token.as_bytes())?,
            refresh_at: asked + life * 3 / 4,
            expires: asked + life * 19 / 20,
        })
    }
}
