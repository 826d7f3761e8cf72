//! Tasks that are kept encrypted, with a key that the store does not have.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::{Result, StoreError};

/// Begins what is sealed, as no JSON can.
const MARK: u8 = 0;

pub trait Seal: Send + Sync + std::fmt::Debug {
    fn close(&self, plain: &[u8]) -> Vec<u8>;

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>>;
}

/// It is empty until the store's secrets have been opened.
#[derive(Default)]
pub struct Sealing(pub OnceLock<Arc<dyn Seal>>);

/// The JSON, and the seal if it had one.
type Opened<'a> = (Cow<'a, [u8]>, Option<Arc<dyn Seal>>);

impl Sealing {
    pub(super) fn open<'a>(&self, stored: &'a [u8]) -> Result<Opened<'a>> {
        let Some(sealed) = stored.strip_prefix(&[MARK]) else { return Ok((stored.into(), None)) };
        let json = self.0.get().and_then(|seal| seal.open(sealed));
        Ok((json.ok_or_else(|| StoreError("a sealed task cannot be opened".into()))?.into(), self.0.get().cloned()))
    }
}

/// Turns the JSON from `start` on into what is stored of it.
pub(super) fn close(out: &mut Vec<u8>, start: usize, seal: Option<&Arc<dyn Seal>>) {
    if let Some(seal) = seal {
        let sealed = seal.close(&out[start..]);
        out.truncate(start);
        out.push(MARK);
        out.extend_from_slice(&sealed);
    }
}
