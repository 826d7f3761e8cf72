//! Small JSON records under ordered keys, for state that needs no table of its own.
//!
//! Each has a version, so that of two writers who read the same one, on one node or on two, only the first commits.

use std::ops::Deref;

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Change, Result, Store, StoreError};
use crate::model::Timestamp;

const LONGEST_KEY: usize = 1024;

/// A type that is kept as documents.
pub trait Filed: Serialize + DeserializeOwned {
    /// Its part of the key space. It is stored, so it never changes.
    const SHELF: &str;
    /// Whether the gateway deletes it when it is due.
    const EXPIRES: bool = false;

    fn key(&self) -> String;

    /// When it next needs attention.
    fn due(&self) -> Option<Timestamp> {
        None
    }

    fn put(&self) -> Change {
        let body = serde_json::to_vec(self).unwrap_or_default().into();
        let (due, expires) = if Self::EXPIRES { (None, self.due()) } else { (self.due(), None) };
        Change::PutDocument(Document {
            key: full_key::<Self>(&self.key()),
            version: rand::random(),
            due,
            expires,
            body,
        })
    }

    fn delete(&self) -> Change {
        let from = full_key::<Self>(&self.key());
        Change::DeleteDocuments { to: [&from[..], &[0]].concat(), from }
    }

    fn delete_all(prefix: &str) -> Change {
        let (from, to) = bounds::<Self>(prefix);
        Change::DeleteDocuments { from, to }
    }

    /// Holds while no document has its key.
    fn is_new(&self) -> Expectation {
        Expectation { key: full_key::<Self>(&self.key()), version: None }
    }
}

#[derive(Clone)]
pub struct Document {
    /// The shelf, a colon, and the key on it.
    pub key: Vec<u8>,
    pub version: i64,
    pub due: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub body: Bytes,
}

/// What a commit needs to be true of a document. No version means that there is none.
#[derive(Clone)]
pub struct Expectation {
    pub key: Vec<u8>,
    pub version: Option<i64>,
}

/// The keys from `from` up to, but without, `to`.
pub struct DocumentQuery {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    pub order: Order,
    pub limit: usize,
}

#[derive(Clone, Copy)]
pub enum Order {
    Rising,
    Falling,
    /// Only those that are due by then, the earliest first.
    DueBy(Timestamp),
}

/// A value as it was read.
#[derive(Clone)]
pub struct Stored<T> {
    pub value: T,
    /// Holds until anyone changes it.
    pub unchanged: Expectation,
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// Stands for state outside the documents. Whoever changes that state puts its guard in the same commit.
#[derive(Serialize, Deserialize)]
pub struct Guard(pub String);

impl Filed for Guard {
    const SHELF: &str = "guard";

    fn key(&self) -> String {
        self.0.clone()
    }
}

impl dyn Store {
    /// Holds until anyone puts the guard. It is to be read before the state that it stands for.
    pub async fn watch(&self, guard: &Guard) -> Result<Expectation> {
        Ok(self.get::<Guard>(&guard.0).await?.map_or_else(|| guard.is_new(), |stored| stored.unchanged))
    }

    pub async fn get<T: Filed>(&self, key: &str) -> Result<Option<Stored<T>>> {
        let from = full_key::<T>(key);
        let query = DocumentQuery { to: [&from[..], &[0]].concat(), from, order: Order::Rising, limit: 1 };
        Ok(self.read(query).await?.pop())
    }

    /// Those whose keys begin with `prefix`, going on past the key `after`.
    pub async fn list<T: Filed>(
        &self,
        prefix: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Stored<T>>> {
        let (from, to) = bounds::<T>(prefix);
        let (from, to) = match (after.map(full_key::<T>), order) {
            (Some(after), Order::Falling) => (from, to.min(after)),
            (Some(after), _) => (from.max([&after[..], &[0]].concat()), to),
            (None, _) => (from, to),
        };
        self.read(DocumentQuery { from, to, order, limit }).await
    }

    async fn read<T: Filed>(&self, query: DocumentQuery) -> Result<Vec<Stored<T>>> {
        let parse = |Document { key, version, body, .. }| match serde_json::from_slice(&body) {
            Ok(value) => Ok(Stored { value, unchanged: Expectation { key, version: Some(version) } }),
            Err(cause) => Err(StoreError(format!("a stored {} is damaged: {cause}", T::SHELF))),
        };
        self.documents(query).await?.into_iter().map(parse).collect()
    }
}

fn full_key<T: Filed>(key: &str) -> Vec<u8> {
    // An index takes only so much, and some keys hold what an outside service sent.
    match key.len() {
        0..=LONGEST_KEY => format!("{}:{key}", T::SHELF).into(),
        _ => format!("{}:#{}", T::SHELF, hex::encode(digest(&SHA256, key.as_bytes()))).into(),
    }
}

fn bounds<T: Filed>(prefix: &str) -> (Vec<u8>, Vec<u8>) {
    // No UTF-8 text has this byte.
    (full_key::<T>(prefix), [full_key::<T>(prefix), vec![u8::MAX]].concat())
}
