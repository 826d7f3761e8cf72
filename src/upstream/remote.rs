//! An agent or peer that is reached over a socket, and the cache of its card.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryFutureExt};
use moka::future::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::credential::{Authorization, Credential};
use super::discovery::{Discovered, discover};
use super::http::{Client, Dialer, Route, Trust};
use super::{Call, Endpoint, Exchange, Fault, Progress, jsonrpc};
use crate::config::{Limits, Remote};
use crate::protocol::{AgentCard, Code};
use crate::vault::Secrets;

/// For a call that only reads or cancels a task.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const REFRESH_RETRY: Duration = Duration::from_secs(5);

/// Shared by all agents. It also makes one fetch serve every call that waits for the same card.
pub type CardCache = Cache<u64, Arc<Discovered>>;

pub(super) struct RemoteAgent {
    pub location: Remote,
    limits: Limits,
    credential: Option<Credential>,
    trust: Trust,
    client: Arc<Client>,
    cards: CardCache,
    card_key: u64,
    refresh_at: Mutex<Option<Instant>>,
}

impl RemoteAgent {
    pub fn new(location: &Remote, limits: &Limits, secrets: &Arc<Secrets>, cards: &CardCache) -> Result<Self, String> {
        static CARD_KEYS: AtomicU64 = AtomicU64::new(0);

        let trust = location.ca.as_deref().map(Trust::only).transpose()?.unwrap_or_default();
        let route = location.socket.clone().map_or(Route::Direct, Route::Unix);
        Ok(Self {
            client: Client::new(Dialer { url: location.url.clone(), route, trust: trust.clone() }),
            credential: location.token.clone().map(|source| Credential { source, secrets: secrets.clone() }),
            location: location.clone(),
            limits: limits.clone(),
            trust,
            cards: cards.clone(),
            card_key: CARD_KEYS.fetch_add(1, Ordering::Relaxed),
            refresh_at: Mutex::default(),
        })
    }

    /// `url` is always one that the configuration names.
    pub fn client_for(&self, url: &Url) -> Arc<Client> {
        if url.origin() == self.location.url.origin() {
            return self.client.clone();
        }
        Client::new(Dialer { url: url.clone(), route: Route::Direct, trust: self.trust.clone() })
    }

    pub fn authorization(&self) -> Result<Option<Authorization>, Fault> {
        self.credential.as_ref().map(Credential::authorization).transpose()
    }

    /// A card that is due is fetched again in the background, and stays in use for as long as that fails.
    async fn discovered(self: &Arc<Self>) -> Result<Arc<Discovered>, Fault> {
        let Some(known) = self.cards.get(&self.card_key).await else {
            return Box::pin(self.cards.try_get_with(self.card_key, self.fetch())).await.map_err(Arc::unwrap_or_clone);
        };
        let now = Instant::now();
        if self.refresh_at.lock().take_if(|due| *due <= now).is_some() {
            tokio::spawn(self.clone().refresh());
        }
        Ok(known)
    }

    async fn fetch(&self) -> Result<Arc<Discovered>, Fault> {
        let found = discover(self).await;
        *self.refresh_at.lock() = Some(Instant::now() + found.as_ref().map_or(REFRESH_RETRY, |found| found.life));
        found.map(Arc::new)
    }

    async fn refresh(self: Arc<Self>) {
        match self.fetch().await {
            Ok(found) => self.cards.insert(self.card_key, found).await,
            Err(fault) => {
                tracing::debug!("keeping the card of {}: {fault}", self.location.url.origin().ascii_serialization())
            }
        }
    }

    async fn open(self: Arc<Self>, call: Call, progress: Arc<Progress>) -> Result<jsonrpc::Answer, Fault> {
        let Discovered { port, .. } = &*self.discovered().await?;
        let authorization = self.authorization()?;
        let is_message = matches!(call, Call::Send { .. });
        let answer = match call {
            Call::Subscribe { .. } if !port.streams => {
                return Err(Fault::Answered(Code::UnsupportedOperation.error("the agent does not stream")));
            }
            Call::Send { .. } | Call::Subscribe { .. } => {
                jsonrpc::call(port, &self.limits, authorization, call, &progress).await
            }
            Call::Get { .. } | Call::Cancel { .. } => {
                let answer = Box::pin(tokio::time::timeout(
                    QUERY_TIMEOUT,
                    jsonrpc::call(port, &self.limits, authorization, call, &progress),
                ));
                answer.await.unwrap_or_else(|_| Err(Fault::Broken("no answer came within 30 seconds".into())))
            }
        };
        if is_message && answer.as_ref().is_err_and(suggests_outdated_card) {
            Box::pin(self.cards.invalidate(&self.card_key)).await;
        }
        answer
    }
}

/// The agent may have been deployed again, with another path, version or capability.
fn suggests_outdated_card(fault: &Fault) -> bool {
    fault.is_unsupported()
        || fault.is(Code::VersionNotSupported)
        || matches!(fault, Fault::Status(status) if matches!(status.as_u16(), 404 | 405))
}

#[async_trait]
impl Endpoint for RemoteAgent {
    async fn card(self: Arc<Self>) -> Result<Arc<AgentCard>, Fault> {
        Ok(self.discovered().await?.card.clone())
    }

    fn call(self: Arc<Self>, call: Call) -> Exchange {
        let progress = Arc::<Progress>::default();
        // Boxed apart, so that a stream that stays open does not keep the memory that opening it took.
        let events = Box::pin(self.open(call, progress.clone())).try_flatten_stream().boxed();
        Exchange { events, progress }
    }
}
