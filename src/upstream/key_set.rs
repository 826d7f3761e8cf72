//! The published keys of an issuer or of another gateway, kept up to date.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use serde_json::Value;
use tokio::time::Instant;

use super::services::Services;
use crate::config::secure_url;
use crate::vault::PublicKeys;

const LIFE: Duration = Duration::from_mins(5);
/// After this long with no attempt to fetch them, keys are not believed until there has been one.
const LONGEST_UNCHECKED: Duration = Duration::from_mins(10);
/// While the keys cannot be fetched, the last ones are believed for this long.
const LONGEST_OUTAGE: Duration = Duration::from_hours(24);
/// Forged tokens cannot make the gateway fetch more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Keys that are withdrawn still serve the tokens that were on their way.
const OVERLAP: Duration = Duration::from_mins(1);

#[derive(Clone, PartialEq)]
pub(super) enum KeySource {
    Jwks(String),
    /// By OpenID Connect discovery.
    Issuer(String),
}

pub struct KeySet {
    pub(super) source: KeySource,
    services: Services,
    known: ArcSwap<Known>,
    /// Held during a fetch. It has when the last began, and how that went.
    fetching: Arc<tokio::sync::Mutex<Attempt>>,
}

type Attempt = Option<(Instant, Result<(), String>)>;

#[derive(Clone, Default)]
struct Known {
    json: bytes::Bytes,
    keys: PublicKeys,
    fetched: Option<Instant>,
    /// When the last fetch began, whether or not it failed.
    tried: Option<Instant>,
    earlier: Option<(PublicKeys, Instant)>,
}

impl KeySet {
    /// It starts with what `previous` knew, in case the source is down just now.
    pub(super) fn new(source: KeySource, services: Services, previous: Option<&Arc<Self>>) -> Arc<Self> {
        let known = previous.filter(|previous| previous.source == source).map(|previous| previous.known.load_full());
        Arc::new(Self { source, services, known: ArcSwap::new(known.unwrap_or_default()), fetching: Arc::default() })
    }

    /// Whether `check` holds for its keys. If it does not for those known, they may have been rotated, and are fetched.
    pub async fn satisfies(self: &Arc<Self>, check: impl Fn(&PublicKeys) -> bool) -> Result<bool, String> {
        let (asked, known) = (Instant::now(), self.known.load_full());
        if known.satisfies(&check) && known.tried.is_some_and(|tried| tried.elapsed() < LONGEST_UNCHECKED) {
            if known.fetched.is_some_and(|fetched| fetched.elapsed() > LIFE)
                && let Ok(mut attempt) = self.fetching.clone().try_lock_owned()
            {
                let set = self.clone();
                tokio::spawn(async move { set.refresh(&mut attempt, asked).await });
            }
            return Ok(true);
        }
        let (set, mut attempt) = (self.clone(), self.fetching.clone().lock_owned().await);
        // The fetch that it has waited behind may have brought the key.
        if self.known.load().tried != known.tried && self.known.load().satisfies(&check) {
            return Ok(true);
        }
        // In a task of its own: others wait for the same fetch, and this caller may leave before it ends.
        let refreshed = tokio::spawn(async move { set.refresh(&mut attempt, asked).await }).await;
        if self.known.load().satisfies(&check) {
            return Ok(true);
        }
        refreshed.map_err(|cause| cause.to_string())?.map(|()| false)
    }

    async fn refresh(&self, last: &mut Attempt, asked: Instant) -> Result<(), String> {
        match last {
            Some((began, result)) if *began >= asked => return result.clone(),
            Some((began, _)) => tokio::time::sleep_until(*began + SHORTEST_PAUSE).await,
            None => {}
        }
        let began = Instant::now();
        let fetched = self.fetch(began).await;
        let known = fetched.clone().unwrap_or_else(|_| Known::clone(&self.known.load()));
        self.known.store(Arc::new(Known { tried: Some(began), ..known }));
        last.insert((began, fetched.map(drop))).1.clone()
    }

    async fn fetch(&self, began: Instant) -> Result<Known, String> {
        let url = match &self.source {
            KeySource::Jwks(url) => url.clone(),
            KeySource::Issuer(issuer) => self.discover(issuer).await?,
        };
        let (json, old) = (self.services.get(&url).await?, self.known.load());
        // An empty set is no outage: every key has been withdrawn.
        let is_empty = serde_json::from_slice::<Value>(&json).is_ok_and(|set| set["keys"] == Value::Array(Vec::new()));
        let keys = if is_empty { Ok(PublicKeys::default()) } else { PublicKeys::parse(&json) };
        let keys = keys.map_err(|cause| format!("{url} {cause}"))?;
        let is_replaced = json != old.json && old.fetched.is_some_and(|fetched| fetched.elapsed() < LIFE);
        let earlier = if is_replaced { Some((old.keys.clone(), began + OVERLAP)) } else { old.earlier.clone() };
        Ok(Known { json, keys, fetched: Some(began), tried: None, earlier })
    }

    async fn discover(&self, issuer: &str) -> Result<String, String> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let document: Value = serde_json::from_slice(&self.services.get(&url).await?).unwrap_or_default();
        let keys = document["jwks_uri"].as_str().filter(|_| document["issuer"] == issuer);
        Ok(secure_url(keys.ok_or_else(|| format!("{url} does not give a jwks_uri for exactly the issuer {issuer}"))?)?
            .into())
    }
}

impl Known {
    fn satisfies(&self, check: &impl Fn(&PublicKeys) -> bool) -> bool {
        self.fetched.is_some_and(|fetched| fetched.elapsed() < LONGEST_OUTAGE) && check(&self.keys)
            || self.earlier.as_ref().is_some_and(|(keys, until)| Instant::now() < *until && check(keys))
    }
}
