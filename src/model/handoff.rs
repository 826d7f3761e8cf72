//! A conversation that someone other than its agent answers for a while.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Id, Money, Owner, Principal};

const INBOX: &str = "owner_inbox";

/// A kind of receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Agent,
    OwnerInbox,
}

/// Who takes a conversation over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receiver {
    Agent(Principal),
    OwnerInbox,
}

/// A conversation at an agent's address.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub owner: Owner,
    pub agent: Principal,
    pub context: CompactString,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Handoff {
    pub id: Id,
    pub thread: Thread,
    /// The task in which it began.
    pub task: Id,
    pub receiver: Receiver,
    /// For a transfer, the most that the caller pays for a call.
    pub transfer_price: Option<Money>,
    pub reason: String,
    pub notes: String,
    /// How long the conversation may be silent.
    pub patience: Duration,
    /// From an earlier release, of which the first agent had not been told when this one began.
    pub untold: Handback,
    pub release: Option<Release>,
}

/// How control returned.
#[derive(Clone, Serialize, Deserialize)]
pub struct Release {
    /// The serial of its audit record.
    pub serial: i64,
    pub by: Releaser,
    pub handback: Handback,
}

/// What the first agent is to be told.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Handback {
    pub values: serde_json::Map<String, serde_json::Value>,
    pub notes: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Releaser {
    Receiver,
    Owner,
    Caller,
    Timeout,
}

impl Handback {
    pub fn updated_by(mut self, newer: Self) -> Self {
        self.values.extend(newer.values);
        Self { values: self.values, notes: if newer.notes.is_empty() { self.notes } else { newer.notes } }
    }
}

impl Receiver {
    pub fn agent(&self) -> Option<&Principal> {
        if let Self::Agent(name) = self { Some(name) } else { None }
    }

    pub fn usual_patience(&self) -> Duration {
        self.agent().map_or(Duration::from_hours(24), |_| Duration::from_mins(30))
    }
}

impl FromStr for Receiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(name) => Ok(Self::Agent(name)),
            Err(_) if text == INBOX => Ok(Self::OwnerInbox),
            Err(_) => Err(format!("{text:?} is neither {INBOX} nor an agent's org/name")),
        }
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.agent().map_or(INBOX, Principal::as_str))
    }
}

super::serde_as_text!(Receiver);
