//! Keeps a room's records sealed in the store.

use std::marker::PhantomData;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::model::Timestamp;
use crate::protocol::{Code, Error};
use crate::store::{Change, Filed, Order, Store, Stored};
use crate::vault::Cipher;

pub(super) struct Cabinet {
    pub store: Arc<dyn Store>,
    pub cipher: Cipher,
}

#[derive(Serialize, Deserialize)]
struct Sealed<T> {
    key: String,
    #[serde(skip)]
    due: Option<Timestamp>,
    sealed: String,
    #[serde(skip)]
    kind: PhantomData<fn() -> T>,
}

impl<T: Filed> Filed for Sealed<T> {
    const SHELF: &str = T::SHELF;

    fn key(&self) -> String {
        self.key.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        self.due
    }
}

impl Cabinet {
    pub fn put<T: Filed>(&self, record: &T) -> Change {
        let (key, json) = (record.key(), serde_json::to_vec(record).unwrap_or_default());
        let sealed = BASE64_STANDARD.encode(self.cipher.seal(&name::<T>(&key), &json));
        Sealed::<T> { key, due: record.due(), sealed, kind: PhantomData }.put()
    }

    pub async fn get<T: Filed>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.stored(key).await?.map(|stored| stored.value))
    }

    pub async fn stored<T: Filed>(&self, key: &str) -> Result<Option<Stored<T>>, Error> {
        self.store.get(key).await?.map(|stored| self.open(stored)).transpose()
    }

    pub async fn list<T: Filed>(
        &self,
        prefix: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<T>, Error> {
        self.store
            .list(prefix, after, order, limit)
            .await?
            .into_iter()
            .map(|stored| Ok(self.open(stored)?.value))
            .collect()
    }

    fn open<T: Filed>(&self, Stored { value, unchanged }: Stored<Sealed<T>>) -> Result<Stored<T>, Error> {
        let json = BASE64_STANDARD
            .decode(&value.sealed)
            .ok()
            .and_then(|sealed| self.cipher.open(&name::<T>(&value.key), &sealed));
        let value = json.and_then(|json| serde_json::from_slice(&json).ok());
        Ok(Stored {
            value: value.ok_or_else(|| Code::Internal.error(format!("A stored {} is damaged", T::SHELF)))?,
            unchanged,
        })
    }
}

fn name<T: Filed>(key: &str) -> String {
    format!("{} {key}", T::SHELF)
}
