//! The ids of tasks, conversations and runs.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use compact_str::CompactString;
use uuid::Uuid;

use super::Timestamp;

const COUNTER_BITS: u32 = 12;
const COUNTER_MASK: i64 = (1 << COUNTER_BITS) - 1;

/// A version 7 UUID. Its first half only ever rises, so the store appends; its second half cannot be guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id {
    serial: i64,
    nonce: i64,
}

impl Id {
    pub(crate) const fn from_halves(serial: i64, nonce: i64) -> Self {
        Self { serial, nonce }
    }

    /// For what is never stored under its serial.
    pub(crate) fn unordered(now: Timestamp) -> Self {
        let variant = 1 << 63;
        Self { serial: Self::first_serial_at(now), nonce: (rand::random::<u64>() >> 2 | variant).cast_signed() }
    }

    /// The id of a conversation that this task begins. The shared serial lets the store find the task by it.
    pub(crate) fn for_conversation(self) -> Self {
        Self { serial: self.serial, ..Self::unordered(self.created()) }
    }

    /// The lowest serial of the ids made at `moment`.
    pub(crate) fn first_serial_at(moment: Timestamp) -> i64 {
        moment.millis().saturating_mul(1 << COUNTER_BITS)
    }

    pub(crate) fn time_of_serial(serial: i64) -> Timestamp {
        Timestamp::from_millis(serial >> COUNTER_BITS)
    }

    pub(crate) const fn serial(self) -> i64 {
        self.serial
    }

    pub(crate) const fn nonce(self) -> i64 {
        self.nonce
    }

    pub fn created(self) -> Timestamp {
        Self::time_of_serial(self.serial)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (high, low) = Uuid::try_parse(text).ok().filter(|uuid| uuid.get_version_num() == 7)?.as_u64_pair();
        let serial = (high >> 16).cast_signed() << COUNTER_BITS | high.cast_signed() & COUNTER_MASK;
        Some(Self { serial, nonce: low.cast_signed() })
    }

    pub(crate) fn to_text(self) -> CompactString {
        let high = (self.serial >> COUNTER_BITS) << 16 | 0x7000 | self.serial & COUNTER_MASK;
        let uuid = Uuid::from_u64_pair(high.cast_unsigned(), self.nonce.cast_unsigned());
        CompactString::new(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| format!("{text:?} is not an id that the gateway issued"))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_text())
    }
}

super::serde_as_text!(Id);

/// Issues ids in rising order, even when the clock steps back.
pub(crate) struct IdSource {
    last_serial: AtomicI64,
    /// In a cluster, the low byte of each of its serials. Otherwise negative.
    slot: AtomicI64,
}

impl IdSource {
    pub fn after(last_serial: i64) -> Self {
        Self { last_serial: AtomicI64::new(last_serial), slot: AtomicI64::new(-1) }
    }

    pub fn take_slot(&self, slot: u8) {
        self.slot.store(slot.into(), Ordering::Relaxed);
    }

    /// Makes later ids higher than this one, which a node with a faster clock may have issued.
    pub fn pass(&self, serial: i64) {
        self.last_serial.fetch_max(serial, Ordering::Relaxed);
    }

    pub fn next(&self, now: Timestamp) -> Id {
        let slot = self.slot.load(Ordering::Relaxed);
        let following = |last: i64| match last.max(Id::first_serial_at(now)) {
            last if slot < 0 => last + 1,
            last => (last | i64::from(u8::MAX)) + 1 + slot,
        };
        let last = self.last_serial.update(Ordering::Relaxed, Ordering::Relaxed, following);
        Id { serial: following(last), ..Id::unordered(now) }
    }
}
