//! A conversation that someone other than its agent answers for a while.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Id, Money, Owner, Principal, Timestamp};

/// A kind of receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Agent,
    OwnerInbox,
    Email,
    Telegram,
    Slack,
    Discord,
    Whatsapp,
}

const TO_PEOPLE: [(Channel, &str); 6] = [
    (Channel::OwnerInbox, "owner_inbox"),
    (Channel::Email, "email"),
    (Channel::Telegram, "telegram"),
    (Channel::Slack, "slack"),
    (Channel::Discord, "discord"),
    (Channel::Whatsapp, "whatsapp"),
];

/// Who takes a conversation over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receiver {
    Agent(Principal),
    Person(Channel),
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
    /// Where its notices go, and where they went before it was moved.
    pub destination: Option<Principal>,
    pub moved_from: Vec<Principal>,
    /// What people have said that the caller has not been given yet.
    pub unsent: Vec<Reply>,
    /// It does not time out, or once released is not forgotten, before this.
    pub look_again: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reply {
    pub id: Id,
    pub text: String,
    /// The tasks that were waiting when it was made.
    pub answers: Vec<Id>,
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

impl Channel {
    pub fn name(self) -> &'static str {
        TO_PEOPLE.iter().find(|(channel, _)| *channel == self).map_or("agent", |(_, name)| name)
    }

    pub fn to_people(name: &str) -> Option<Self> {
        TO_PEOPLE.iter().find(|(_, its)| *its == name).map(|(channel, _)| *channel)
    }

    /// Whether it is an outside service, which needs a destination.
    pub fn is_outside(self) -> bool {
        !matches!(self, Self::Agent | Self::OwnerInbox)
    }
}

impl Thread {
    /// Of one length, whatever `contextId` the caller chose.
    pub fn key(&self) -> String {
        let name = format!("{}\n{}\n{}", self.owner.key(), self.agent, self.context);
        hex::encode(ring::digest::digest(&ring::digest::SHA256, name.as_bytes()))
    }
}

impl Handoff {
    pub fn is_open(&self) -> bool {
        self.release.is_none()
    }

    pub fn is_transfer(&self) -> bool {
        self.transfer_price.is_some()
    }

    /// Whether a message that is meant for one may be served under the other.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.receiver, self.transfer_price) == (&other.receiver, other.transfer_price)
    }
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

    pub fn channel(&self) -> Channel {
        if let Self::Person(channel) = self { *channel } else { Channel::Agent }
    }

    pub fn usual_patience(&self) -> Duration {
        self.agent().map_or(Duration::from_hours(24), |_| Duration::from_mins(30))
    }
}

impl FromStr for Receiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().ok().map(Self::Agent).or(Channel::to_people(text).map(Self::Person)).ok_or_else(|| {
            format!("{text:?} is neither an agent's org/name nor one of {}", TO_PEOPLE.map(|(_, name)| name).join(", "))
        })
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(name) => name.fmt(f),
            Self::Person(channel) => f.pad(channel.name()),
        }
    }
}

super::serde_as_text!(Receiver);
