//! A count of the bytes of content held in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::{Reason, Refusal};

/// Less than this goes straight into a socket's buffer.
const SMALLEST_COUNTED: usize = 16 * 1024;
/// Letting go of less would free little, and fail ordinary calls.
const SMALLEST_LET_GO: usize = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<AtomicUsize>);

/// A share of the budget, given back when it is dropped.
pub(crate) struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }

    /// Counts `content`, if it is large, until the last part of it is dropped.
    pub fn counted(&self, content: Vec<u8>) -> Bytes {
        struct Counted(Vec<u8>, Lease);

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        if content.len() < SMALLEST_COUNTED {
            return content.into();
        }
        let mut counted = Counted(content, self.lease());
        counted.1.resize(counted.0.len());
        Bytes::from_owner(counted)
    }
}

impl Lease {
    /// Takes more, unless all leases together would then pass `limit`.
    pub fn try_grow(&mut self, bytes: usize, limit: usize) -> Result<(), Refusal> {
        if self.budget.0.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes) > limit {
            self.budget.0.fetch_sub(bytes, Ordering::Relaxed);
            return Err(Reason::Overloaded.because("the gateway holds limits.max_buffered of content; retry shortly"));
        }
        self.bytes += bytes;
        Ok(())
    }

    /// For content that is still arriving. False if all other leases together pass `limit`, so it is to be let go.
    pub fn may_hold(&mut self, bytes: usize, limit: usize) -> bool {
        if bytes.max(self.bytes) >= SMALLEST_COUNTED {
            self.resize(bytes);
        }
        bytes < SMALLEST_LET_GO || self.budget.0.load(Ordering::Relaxed).saturating_sub(bytes) <= limit
    }

    /// Accounts for content that is already held, and so cannot be refused.
    pub fn resize(&mut self, bytes: usize) {
        self.budget.0.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
