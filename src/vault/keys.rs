//! Callers' API keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use secrecy::SecretString;

use super::{Token, TokenHash, TokenKind, VaultError};
use crate::config::Span;
use crate::model::{Money, Principal, Rate, Timestamp};
use crate::store::{Change, Cluster, KeyRecord, Store, StoreError};

/// Every call is checked against this table, so a revocation needs no cache to expire.
pub struct Keys {
    store: Arc<dyn Store>,
    by_hash: RwLock<HashMap<TokenHash, Arc<Key>, foldhash::fast::RandomState>>,
}

pub struct Key {
    pub record: KeyRecord,
    is_revoked: AtomicBool,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeyTerms {
    pub expires: Option<Span>,
    pub rate: Option<Rate>,
    pub monthly_budget: Option<Money>,
}

impl Key {
    fn new(record: KeyRecord) -> (TokenHash, Arc<Self>) {
        (record.hash, Arc::new(Self { record, is_revoked: AtomicBool::new(false) }))
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Relaxed)
    }
}

impl Keys {
    pub fn new(store: Arc<dyn Store>, records: Vec<KeyRecord>) -> Self {
        Self { store, by_hash: RwLock::new(records.into_iter().map(Key::new).collect()) }
    }

    pub fn find(&self, key: &Token) -> Option<Arc<Key>> {
        self.find_by_hash(&key.hash()).filter(|key| key.record.expires.is_none_or(|end| Timestamp::now() < end))
    }

    /// Expired or not.
    pub fn find_by_hash(&self, hash: &TokenHash) -> Option<Arc<Key>> {
        self.by_hash.read().get(hash).cloned()
    }

    /// The key itself is returned this once, and kept nowhere.
    pub async fn create(
        &self,
        principal: Principal,
        KeyTerms { expires, rate, monthly_budget }: KeyTerms,
    ) -> Result<(KeyRecord, SecretString), VaultError> {
        if principal.org().is_empty() {
            return Err(VaultError::Invalid(format!(
                "{principal} is the caller that has no key; name one as org/name"
            )));
        }
        if monthly_budget.is_some_and(|budget| budget < Money::ZERO) {
            return Err(VaultError::Invalid("a budget cannot be negative".into()));
        }
        let (key, created) = (Token::generate(TokenKind::Key), Timestamp::now());
        let hash = key.hash();
        let record = KeyRecord {
            id: hex::encode(&hash[..8]),
            principal,
            created,
            expires: expires.map(|life| created + life.0),
            rate,
            monthly_budget,
            hash,
        };
        self.store.commit(vec![Change::PutKey(record.clone())]).await?;
        self.by_hash.write().extend([Key::new(record.clone())]);
        Ok((record, key.to_secret()))
    }

    /// Takes in what another node has done to one key, or with `None` to any. False if it only made one.
    pub async fn reload(&self, cluster: &dyn Cluster, id: Option<&str>) -> Result<bool, StoreError> {
        let stored: HashMap<_, _> = cluster.keys(id).await?.into_iter().map(Key::new).collect();
        let mut known = self.by_hash.write();
        let may_have_revoked = id.is_none() || stored.is_empty();
        if may_have_revoked {
            let gone =
                known.extract_if(|hash, key| id.is_none_or(|id| id == key.record.id) && !stored.contains_key(hash));
            gone.for_each(|(_, key)| key.is_revoked.store(true, Ordering::Relaxed));
        }
        stored.into_iter().for_each(|(hash, key)| _ = known.entry(hash).or_insert(key));
        Ok(may_have_revoked)
    }

    /// Oldest first.
    pub fn list(&self, is_wanted: impl Fn(&KeyRecord) -> bool) -> Vec<KeyRecord> {
        let mut records: Vec<_> =
            self.by_hash.read().values().map(|key| &key.record).filter(|record| is_wanted(record)).cloned().collect();
        records.sort_unstable_by(|one, other| (one.created, &one.id).cmp(&(other.created, &other.id)));
        records
    }

    /// Takes the key's id, or the key itself for whoever finds one that has leaked.
    pub async fn revoke(
        &self,
        id_or_key: &str,
        is_in_reach: impl Fn(&KeyRecord) -> bool,
    ) -> Result<KeyRecord, VaultError> {
        let hash = Token::parse(id_or_key.as_bytes()).map(|(_, key)| key.hash());
        let is_named = |record: &&KeyRecord| Some(record.hash) == hash || record.id.eq_ignore_ascii_case(id_or_key);
        let record = self.by_hash.read().values().map(|key| &key.record).find(is_named).cloned().filter(is_in_reach);
        let record = record
            .ok_or_else(|| VaultError::Invalid("there is no such key; `legate key list` shows their ids".into()))?;
        self.store.commit(vec![Change::DeleteKey { id: record.id.clone() }]).await?;
        self.by_hash.write().remove(&record.hash).inspect(|key| key.is_revoked.store(true, Ordering::Relaxed));
        Ok(record)
    }
}
