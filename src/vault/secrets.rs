//! Stored tokens, and the gateway's own keys, sealed under the master key.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::{Deserialize, Serialize};

use super::{Cipher, MasterKeys, VaultError};
use crate::config::secret_name;
use crate::model::Timestamp;
use crate::store::{Change, Filed, Guard, SecretRecord, Store};

/// Begins the names of the gateway's own keys. No user's secret can.
const OWN: char = ':';
const LONGEST_SECRET: usize = 16 * 1024;

pub struct Secrets {
    store: Arc<dyn Store>,
    master: ArcSwap<MasterKeys>,
    opened: RwLock<BTreeMap<String, Opened>>,
    /// Held from sealing to commit, so that a rotation misses nothing.
    changing: tokio::sync::Mutex<()>,
}

struct Opened {
    value: Arc<SecretSlice<u8>>,
    updated: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: String,
    pub updated: Timestamp,
}

impl Secrets {
    /// Fails unless the master keys open everything in the store.
    pub fn open(store: Arc<dyn Store>, master: MasterKeys, records: Vec<SecretRecord>) -> Result<Self, VaultError> {
        let opened = RwLock::new(open_all(&master, records)?);
        Ok(Self { store, master: ArcSwap::from_pointee(master), opened, changing: Default::default() })
    }

    /// Takes in what other nodes have changed.
    pub async fn reload(&self) -> Result<(), VaultError> {
        let _changing = self.changing.lock().await;
        self.read_again().await
    }

    async fn read_again(&self) -> Result<(), VaultError> {
        if let Some(cluster) = self.store.cluster() {
            let opened = open_all(&self.master(), cluster.secrets().await?)?;
            *self.opened.write() = opened;
        }
        Ok(())
    }

    /// Tells the other nodes which master keys this one has.
    pub async fn present_keys(&self) -> Result<(), VaultError> {
        let Some(cluster) = self.store.cluster() else { return Ok(()) };
        Ok(cluster.present_keys(self.master().fingerprints()).await?)
    }

    async fn keys_of_nodes(&self) -> Result<Vec<Vec<String>>, VaultError> {
        let Some(cluster) = self.store.cluster() else { return Ok(Vec::new()) };
        Ok(cluster.presented_keys().await?)
    }

    pub fn master(&self) -> Arc<MasterKeys> {
        self.master.load_full()
    }

    pub fn get(&self, name: &str) -> Option<Arc<SecretSlice<u8>>> {
        self.opened.read().get(name).map(|secret| secret.value.clone())
    }

    pub fn list(&self) -> Vec<SecretInfo> {
        let opened = self.opened.read();
        let users = opened.iter().filter(|(name, _)| !name.starts_with(OWN));
        users.map(|(name, secret)| SecretInfo { name: name.clone(), updated: secret.updated }).collect()
    }

    pub async fn set(&self, name: &str, value: &SecretString) -> Result<(), VaultError> {
        let (name, value) = (secret_name(name).map_err(VaultError::Invalid)?, value.expose_secret());
        let has_lines = value.contains(char::is_control) && !value.contains("-----BEGIN ");
        if value.is_empty() || value.len() > LONGEST_SECRET || has_lines {
            return Err(VaultError::Invalid(
                "a secret is one line of text or a key in PEM, of 1 to 16384 bytes".into(),
            ));
        }
        self.put(name, value.as_bytes().to_vec()).await
    }

    pub async fn remove(&self, name: &str) -> Result<(), VaultError> {
        let name = secret_name(name).map_err(VaultError::Invalid)?;
        let _changing = self.changing.lock().await;
        if self.get(&name).is_none() {
            return Err(VaultError::Invalid(format!(
                "there is no secret {name}; `legate secret list` shows their names"
            )));
        }
        self.store.commit(vec![Change::DeleteSecret { name: name.clone() }, guard().put()]).await?;
        self.opened.write().remove(&name);
        Ok(())
    }

    /// The gateway's own random key for `purpose`, made the first time. It outlasts rotations.
    pub async fn own_key(&self, purpose: &str) -> Result<[u8; 32], VaultError> {
        if let Some(key) = self.own(purpose).and_then(|key| key.expose_secret().try_into().ok()) {
            return Ok(key);
        }
        let key: [u8; 32] = rand::random();
        self.put_own(purpose, key.to_vec()).await?;
        Ok(key)
    }

    /// Seals what is said in rooms, and lets the store open the tasks that hold it.
    pub async fn room_cipher(&self) -> Result<Cipher, VaultError> {
        let cipher = Cipher::new(&self.own_key("rooms").await?);
        self.store.sealing().0.get_or_init(|| Arc::new(cipher.clone()));
        Ok(cipher)
    }

    pub(super) fn own(&self, purpose: &str) -> Option<Arc<SecretSlice<u8>>> {
        self.get(&format!("{OWN}{purpose}"))
    }

    pub(super) async fn put_own(&self, purpose: &str, value: Vec<u8>) -> Result<(), VaultError> {
        self.put(format!("{OWN}{purpose}"), value).await
    }

    /// Seals everything again under a new master key. The old key stays in its source until that is on disk,
    /// so the store opens wherever this is interrupted, and a second call finishes the work.
    pub async fn rotate(&self) -> Result<(), VaultError> {
        let _changing = self.changing.lock().await;
        let unchanged = self.store.watch(&guard()).await?;
        self.master().check_rotation(&self.keys_of_nodes().await?)?;
        self.read_again().await?;
        let both = Arc::new(self.master().begin_rotation()?);
        self.master.store(both.clone());
        let resealed = |(name, secret): (&String, &Opened)| {
            let sealed = both.seal(name, secret.value.expose_secret(), &[]);
            Change::PutSecret(SecretRecord { name: name.clone(), sealed, updated: secret.updated })
        };
        let changes = self.opened.read().iter().map(resealed).collect();
        if !self.store.commit_if(vec![unchanged], changes).await? {
            return Err(VaultError::Invalid("a secret was changed meanwhile; run this again".into()));
        }
        self.master.store(Arc::new(both.finish_rotation()?));
        self.present_keys().await
    }

    async fn put(&self, name: String, value: Vec<u8>) -> Result<(), VaultError> {
        let _changing = self.changing.lock().await;
        let (sealed, updated) = (self.master().seal(&name, &value, &self.keys_of_nodes().await?), Timestamp::now());
        self.store
            .commit(vec![Change::PutSecret(SecretRecord { name: name.clone(), sealed, updated }), guard().put()])
            .await?;
        self.opened.write().insert(name, Opened { value: Arc::new(value.into()), updated });
        Ok(())
    }
}

fn open_all(master: &MasterKeys, records: Vec<SecretRecord>) -> Result<BTreeMap<String, Opened>, VaultError> {
    let mut opened = BTreeMap::new();
    for SecretRecord { name, sealed, updated } in records {
        let value = master.open(&name, &sealed).ok_or_else(|| {
            VaultError::Invalid(if opened.is_empty() {
                format!("the master key in {} is not the one that this store was sealed with", master.source())
            } else {
                format!("the stored secret {name} has been altered, or was sealed with a master key that is not here")
            })
        })?;
        opened.insert(name, Opened { value: Arc::new(value.into()), updated });
    }
    Ok(opened)
}

fn guard() -> Guard {
    Guard("secrets".into())
}
