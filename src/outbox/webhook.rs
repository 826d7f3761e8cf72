//! One attempt to post a delivery to a caller's webhook.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use moka::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::Url;

use super::Failure;
use crate::model::{Principal, Timestamp};
use crate::store::Delivery;
use crate::upstream::Directory;
use crate::vault::{Cipher, WebhookKeys};

const TIMEOUT: Duration = Duration::from_secs(15);
/// Requests at once. The limit for an origin is far above that for a URL, so that a path that hangs leaves room.
const MOST_PER_URL: usize = 32;
const MOST_PER_ORIGIN: usize = 512;

pub struct Webhooks {
    pub(super) directory: Arc<ArcSwap<Directory>>,
    cipher: Cipher,
    pub keys: WebhookKeys,
    turns: Cache<String, Arc<Semaphore>>,
}

/// It has no `Debug`, because it holds credentials.
#[derive(Serialize, Deserialize)]
pub struct Destination {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// Keys the symmetric signature.
    pub secret: Option<String>,
    /// Whose key makes the asymmetric one.
    pub signer: Principal,
}

impl Destination {
    pub fn header_map(&self) -> Option<HeaderMap> {
        let header = |(name, value): &(String, String)| {
            Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?))
        };
        self.headers.iter().map(header).collect()
    }

    pub(super) fn origin(&self) -> String {
        Url::parse(&self.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }
}

impl Webhooks {
    pub fn new(directory: Arc<ArcSwap<Directory>>, cipher: Cipher, keys: WebhookKeys) -> Self {
        Self { directory, cipher, keys, turns: Cache::builder().time_to_idle(4 * TIMEOUT).build() }
    }

    pub fn seal(&self, lane: &str, destination: &Destination) -> Bytes {
        self.cipher.seal(lane, &serde_json::to_vec(destination).unwrap_or_default()).into()
    }

    pub(super) fn open(&self, lane: &str, sealed: &[u8]) -> Option<Destination> {
        serde_json::from_slice(&self.cipher.open(lane, sealed)?).ok()
    }

    pub(super) async fn send(&self, delivery: &Delivery) -> Result<(), Failure> {
        let unreadable = || Failure::lasting("its destination cannot be read".into());
        let destination = self.open(&delivery.lane, &delivery.destination).ok_or_else(unreadable)?;
        let url = Url::parse(&destination.url).map_err(|_| unreadable())?;
        let _turns =
            (self.turn(url.to_string(), MOST_PER_URL).await, self.turn(destination.origin(), MOST_PER_ORIGIN).await);
        let headers = self.signed_headers(&destination, delivery).ok_or_else(unreadable)?;
        let directory = self.directory.load_full();
        let cause =
            match tokio::time::timeout(TIMEOUT, directory.egress.post(&url, headers, delivery.body.clone())).await {
                Ok(Ok(status)) if status.is_success() => return Ok(()),
                Ok(Ok(StatusCode::GONE)) => {
                    return Err(Failure::lasting("it answered HTTP 410 Gone".into()));
                }
                Ok(Ok(status)) => format!("it answered HTTP {status}"),
                Ok(Err(fault)) => fault.to_string(),
                Err(_) => "no answer came within 15 seconds".into(),
            };
        Err(Failure::passing(cause))
    }

    async fn turn(&self, receiver: String, most: usize) -> Option<OwnedSemaphorePermit> {
        self.turns.get_with(receiver, || Arc::new(Semaphore::new(most))).acquire_owned().await.ok()
    }

    fn signed_headers(&self, destination: &Destination, delivery: &Delivery) -> Option<HeaderMap> {
        let (id, seconds) = (delivery.id.to_string(), Timestamp::now().millis() / 1000);
        let signature =
            self.keys.of(&destination.signer)?.sign(&id, seconds, &delivery.body, destination.secret.as_deref());
        let mut headers = destination.header_map()?;
        headers.insert("webhook-id", id.parse().ok()?);
        headers.insert("webhook-timestamp", seconds.into());
        headers.insert("webhook-signature", signature.parse().ok()?);
        Some(headers)
    }
}
