//! Callers' API keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use secrecy::SecretString;

use super::{Token, TokenHash, TokenKind, VaultError};
use crate::model::{Principal, Timestamp};
use crate::store::{Change, KeyRecord, Store};

/// Every call is checked against this table, so a revocation needs no cache to expire.
pub struct Keys {
    store: Arc<dyn Store>,
    by_hash: RwLock<HashMap<TokenHash, KeyRecord, foldhash::fast::RandomState>>,
}

impl Keys {
    pub fn new(store: Arc<dyn Store>, records: Vec<KeyRecord>) -> Self {
        Self { store, by_hash: RwLock::new(records.into_iter().map(|record| (record.hash, record)).collect()) }
    }

    pub fn holder(&self, key: &Token, now: Timestamp) -> Option<Principal> {
        let hash = key.hash();
        let keys = self.by_hash.read();
        keys.get(&hash)
            .filter(|record| record.expires.is_none_or(|end| now < end))
            .map(|record| record.principal.clone())
    }

    /// The key itself is returned this once, and kept nowhere.
    pub async fn create(
        &self,
        principal: Principal,
        life: Option<Duration>,
    ) -> Result<(KeyRecord, SecretString), VaultError> {
        if principal.org().is_empty() {
            return Err(VaultError::Invalid(format!(
                "{principal} is the caller that has no key; name one as org/name"
            )));
        }
        let (key, created) = (Token::generate(TokenKind::Key), Timestamp::now());
        let hash = key.hash();
        let record = KeyRecord {
            id: hex::encode(&hash[..8]),
            principal,
            created,
            expires: life.map(|life| created + life),
            hash,
        };
        self.store.commit(vec![Change::PutKey(record.clone())]).await?;
        self.by_hash.write().insert(hash, record.clone());
        Ok((record, String::from_utf8_lossy(key.expose()).into_owned().into()))
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<KeyRecord> {
        let mut records: Vec<_> = self.by_hash.read().values().cloned().collect();
        records.sort_by(|one, other| (one.created, &one.id).cmp(&(other.created, &other.id)));
        records
    }

    /// Takes the key's id, or the key itself for whoever finds one that has leaked.
    pub async fn revoke(&self, id_or_key: &str) -> Result<KeyRecord, VaultError> {
        let hash = Token::parse(id_or_key.as_bytes()).map(|(_, key)| key.hash());
        let is_named = |record: &&KeyRecord| Some(record.hash) == hash || record.id.eq_ignore_ascii_case(id_or_key);
        let record = self.by_hash.read().values().find(is_named).cloned();
        let record = record
            .ok_or_else(|| VaultError::Invalid("there is no such key; `legate key list` shows their ids".into()))?;
        self.store.commit(vec![Change::DeleteKey { id: record.id.clone() }]).await?;
        self.by_hash.write().remove(&record.hash);
        Ok(record)
    }
}
