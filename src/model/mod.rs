//! The words that every other module shares, as types.

mod address;
mod boxed;
mod budget;
mod calendar;
mod handoff;
mod id;
mod money;
mod principal;
mod rate;
mod refusal;
mod run;
mod time;

pub use address::is_public_address;
pub(crate) use boxed::boxed;
pub(crate) use budget::{Budget, Lease};
pub use calendar::{Day, Period};
pub use handoff::{Channel, Handback, Handoff, Receiver, Release, Releaser, Reply, Thread};
pub use id::Id;
pub(crate) use id::IdSource;
pub use money::Money;
pub(crate) use principal::is_word;
pub use principal::{NameError, Owner, Pattern, Principal};
pub use rate::Rate;
pub use refusal::{Reason, Refusal};
pub use run::{RunOutcome, RunRecord};
pub use time::Timestamp;

/// Makes a type with `Display` and `FromStr` a string in JSON and TOML.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                compact_str::CompactString::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
