//! An agent or peer that is reached over a socket, and the cache of its card.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryFutureExt, stream};
use moka::future::Cache;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};
use url::Url;

use super::credential::{Authorization, Credential};
use super::discovery::{Discovered, discover};
use super::http::{Client, Dialer, Route, Trust};
use super::oauth::TokenClient;
use super::port::{Answer, Circumstances};
use super::voucher::Signer;
use super::{Behalf, Call, Endpoint, Exchange, Fault, Placement, Progress, Services};
use crate::config::{ClientCert, Limits, Remote};
use crate::model::{Budget, boxed};
use crate::protocol::{AgentCard, Binding, Code, Decode, Version};
use crate::vault::PublicKeys;

/// For a call that only reads or cancels a task.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const REFRESH_RETRY: Duration = Duration::from_secs(5);

/// Shared by all agents. It also makes one fetch serve every call that waits for the same card.
pub type CardCache = Cache<u64, Arc<Discovered>>;

pub(super) struct RemoteAgent {
    pub location: Remote,
    limits: Limits,
    budget: Budget,
    services: Services,
    proof: Proof,
    pub signer: Option<Signer>,
    trust: Trust,
    pinned: Option<PublicKeys>,
    client: Arc<Client>,
    cards: CardCache,
    card_key: u64,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    /// Saves a call the look into the cache.
    card: Weak<Discovered>,
    refresh_at: Option<Instant>,
}

enum Proof {
    None,
    Token(Credential),
    OAuth(Arc<TokenClient>),
}

impl RemoteAgent {
    pub fn new(
        location: &Remote,
        limits: &Limits,
        budget: &Budget,
        services: &Services,
        signer: Option<Signer>,
        cards: &CardCache,
    ) -> Result<Self, String> {
        static CARD_KEYS: AtomicU64 = AtomicU64::new(0);

        let believed = location.ca.as_deref().map(Trust::only).transpose()?.unwrap_or_default();
        let trust = match &location.client_cert {
            Some(ClientCert { cert, key }) => believed.showing(cert, services.credential(key))?,
            None => believed.clone(),
        };
        let proof = match (&location.token, &location.oauth) {
            (Some(source), _) => Proof::Token(services.credential(source)),
            (_, Some(oauth)) => Proof::OAuth(TokenClient::new(
                oauth.clone(),
                services.credential(&oauth.client_secret),
                services.trusting(believed),
            )),
            (None, None) => Proof::None,
        };
        Ok(Self {
            client: Client::new(dialer(location, services, &trust, &location.url)),
            location: location.clone(),
            limits: limits.clone(),
            budget: budget.clone(),
            services: services.clone(),
            proof,
            signer,
            trust,
            pinned: location.signing_keys.as_deref().map(PublicKeys::load).transpose()?,
            cards: cards.clone(),
            card_key: CARD_KEYS.fetch_add(1, Ordering::Relaxed),
            latest: Mutex::default(),
        })
    }

    /// `url` is always one that the configuration names.
    pub fn client_for(&self, url: &Url) -> Arc<Client> {
        if url.origin() == self.location.url.origin() {
            return self.client.clone();
        }
        Client::new(self.dialer_for(url))
    }

    pub fn dialer_for(&self, url: &Url) -> Dialer {
        dialer(&self.location, &self.services, &self.trust, url)
    }

    /// Of a pinned agent's card, only what its signature covers is believed.
    pub fn trusted(&self, card: AgentCard) -> Result<AgentCard, String> {
        let Some(keys) = &self.pinned else { return Ok(card) };
        card.verified(|signature, form| keys.verify(signature, form)).ok_or_else(|| {
            let flaw = if card.is_signed() {
                "no signature of its card is by"
            } else {
                "its card has no signature, and needs one by"
            };
            format!("{flaw} a key in signing_keys")
        })
    }

    pub async fn authorization(&self) -> Result<Option<Authorization>, Fault> {
        let authorization = match &self.proof {
            Proof::None => return Ok(None),
            Proof::Token(token) => token.authorization(self.location.token_header.as_ref()),
            Proof::OAuth(client) => Box::pin(client.authorization()).await,
        };
        authorization.map(Some).map_err(Fault::NotSent)
    }

    /// Whether to try once more, because the agent has refused an OAuth token before its time.
    pub fn drops_token<T>(&self, shown: Option<&Authorization>, answer: &Result<T, Fault>) -> bool {
        let (Proof::OAuth(client), Some(shown), Err(fault)) = (&self.proof, shown, answer) else { return false };
        fault.is_unauthenticated().then(|| client.forget(shown)).is_some()
    }

    /// A card that is due is fetched again in the background, and stays in use for as long as that fails.
    pub async fn discovered(self: &Arc<Self>) -> Result<Arc<Discovered>, Fault> {
        let now = Instant::now();
        let fresh = self.latest.lock().fresh_at(now);
        match fresh {
            Some(fresh) => Ok(fresh),
            None => Box::pin(self.cached(now)).await,
        }
    }

    async fn cached(self: &Arc<Self>, now: Instant) -> Result<Arc<Discovered>, Fault> {
        let Some(known) = self.cards.get(&self.card_key).await else {
            return Box::pin(self.cards.try_get_with(self.card_key, self.fetch())).await.map_err(Arc::unwrap_or_clone);
        };
        if self.latest.lock().refresh_at.take_if(|due| *due <= now).is_some() {
            tokio::spawn(self.clone().refresh());
        }
        Ok(known)
    }

    async fn fetch(&self) -> Result<Arc<Discovered>, Fault> {
        let found = discover(self).await.map(Arc::new);
        let mut latest = self.latest.lock();
        latest.refresh_at = Some(Instant::now() + found.as_ref().map_or(REFRESH_RETRY, |found| found.life));
        found.inspect(|found| latest.card = Arc::downgrade(found))
    }

    /// Returns whether the card came.
    pub async fn refresh(self: Arc<Self>) -> bool {
        let found = self.fetch().await;
        match &found {
            Ok(found) => self.cards.insert(self.card_key, found.clone()).await,
            Err(fault) => tracing::debug!("the card of {} cannot be fetched: {fault}", self.location.name),
        }
        found.is_ok()
    }

    async fn open<T: for<'t> Decode<'t>>(
        self: Arc<Self>,
        call: Call,
        behalf: Behalf,
        progress: Arc<Progress>,
    ) -> Result<Answer<T>, Fault> {
        let Discovered { port, .. } = &*self.discovered().await?;
        // Agents on the Python SDK of 0.3 store each chunk once more for every subscriber.
        if matches!(call, Call::Subscribe { is_last_resort, .. } if !port.streams || port.version() == Version::V0_3 && !is_last_resort)
        {
            return Err(Fault::Answered(Code::UnsupportedOperation.error("the agent is polled")));
        }
        let (limits, authorization, version) = (&self.limits, self.authorization().await?, port.version());
        let signing = self.signer.as_ref().zip(behalf.voucher.as_deref());
        let mut circumstances = Circumstances {
            limits,
            budget: &self.budget,
            authorization,
            passed: behalf.passed.as_deref(),
            signing,
            progress: &progress,
        };
        let may_be_older =
            version == Version::V1_0 && self.location.version.is_none() && port.binding() == Binding::JsonRpc;
        let mut answer = port.call(&call, version, circumstances.clone()).await.and_then(Answer::unless_error);
        // An agent that refuses the token or has no such method has not taken the message, so this does not repeat it.
        if self.drops_token(circumstances.authorization.as_ref(), &answer) {
            progress.sent.store(false, Ordering::Relaxed);
            circumstances.authorization = self.authorization().await?;
            answer = Box::pin(port.call(&call, version, circumstances.clone())).await.and_then(Answer::unless_error);
        }
        if may_be_older && answer.as_ref().is_err_and(lacks_version) {
            progress.sent.store(false, Ordering::Relaxed);
            let older = Box::pin(port.call(&call, Version::V0_3, circumstances)).await.and_then(Answer::unless_error);
            if !older.as_ref().is_err_and(lacks_version) {
                older.iter().for_each(|_| port.fall_back_to_v0_3());
                answer = older;
            }
        }
        if matches!(call, Call::Send { .. }) && answer.as_ref().is_err_and(suggests_outdated_card) {
            self.latest.lock().card = Weak::new();
            Box::pin(self.cards.invalidate(&self.card_key)).await;
        }
        answer
    }

    async fn query<T: for<'t> Decode<'t>>(
        self: Arc<Self>,
        call: Call,
        behalf: Behalf,
        progress: Arc<Progress>,
    ) -> Result<T, Fault> {
        let answer = timeout(QUERY_TIMEOUT, async { self.open(call, behalf, progress).await?.first().await });
        answer.await.unwrap_or_else(|_| Err(Fault::Broken("no answer came within 30 seconds".into())))
    }
}

impl Latest {
    fn fresh_at(&self, now: Instant) -> Option<Arc<Discovered>> {
        self.refresh_at.filter(|due| now < *due).and_then(|_| self.card.upgrade())
    }
}

fn dialer(location: &Remote, services: &Services, trust: &Trust, url: &Url) -> Dialer {
    let route = match &location.socket {
        Some(socket) if url.origin() == location.url.origin() => Route::Unix(socket.clone()),
        _ if location.is_peer => services.route_to(url),
        _ => Route::Direct,
    };
    Dialer { url: url.clone(), route, trust: trust.clone() }
}

fn lacks_version(fault: &Fault) -> bool {
    fault.is(Code::MethodNotFound) || fault.is(Code::VersionNotSupported)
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

    async fn extended_card(self: Arc<Self>, behalf: Behalf) -> Result<AgentCard, Fault> {
        let json: Box<RawValue> = self.clone().query(Call::ExtendedCard, behalf, Arc::default()).await?;
        let card = AgentCard::parse(json.get().as_bytes()).map_err(|cause| Fault::Nonsense(cause.to_string()))?;
        self.trusted(card).map_err(Fault::NotSent)
    }

    fn call(self: Arc<Self>, call: Call, behalf: Behalf) -> Exchange {
        let progress = Arc::<Progress>::default();
        let events = match call {
            // Boxed apart, so that a stream that stays open does not keep the memory that opening it took.
            Call::Send { .. } | Call::Subscribe { .. } => {
                let watched = progress.clone();
                boxed(|| self.open(call, behalf, watched)).try_flatten_stream().boxed()
            }
            _ => stream::once(self.query(call, behalf, progress.clone())).boxed(),
        };
        Exchange { events, progress }
    }

    /// Its name is stored too, so that its tasks stay with it when the agent is given replicas.
    fn place(&self, _: Option<&str>, _: &str) -> Placement {
        Placement { replica: Some(self.location.name.clone()), spares: Vec::new() }
    }
}
