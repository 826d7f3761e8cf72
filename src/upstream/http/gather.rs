//! Joins a body's chunks.

use bytes::Bytes;

/// Whatever length was stated, room is made for no more than this, or this many times what has arrived.
const FIRST_ROOM: usize = 1 << 20;
const GROWTH: usize = 16;

/// A body of one chunk is not copied. Any other is at once, since each chunk keeps a whole read buffer alive.
pub struct Gathering {
    first: Bytes,
    joined: Vec<u8>,
    stated_length: usize,
}

impl Gathering {
    pub fn new(stated_length: u64) -> Self {
        let stated_length = usize::try_from(stated_length).unwrap_or(usize::MAX);
        Self { first: Bytes::new(), joined: Vec::new(), stated_length }
    }

    /// The body has at least this many bytes.
    pub fn length(&self) -> usize {
        self.stated_length.max(self.held())
    }

    pub fn held(&self) -> usize {
        self.first.len() + self.joined.len()
    }

    pub fn push(&mut self, chunk: Bytes) {
        if self.first.is_empty() && self.joined.is_empty() {
            self.first = chunk;
            return;
        }
        if self.joined.capacity() < self.held() + chunk.len() {
            let room = self.stated_length.min(FIRST_ROOM.max(self.held().saturating_mul(GROWTH)));
            self.joined.reserve_exact(room.saturating_sub(self.joined.len()));
        }
        self.joined.extend_from_slice(&std::mem::take(&mut self.first));
        self.joined.extend_from_slice(&chunk);
    }

    pub fn finish(self) -> Bytes {
        if self.joined.is_empty() { self.first } else { self.joined.into() }
    }
}
