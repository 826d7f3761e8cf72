//! A task, with its status and artifacts.

use std::fmt;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, Error as _};
use serde_json::value::RawValue;

use super::json::{self, Raw, wire_object};
use super::{Decode, Encode, Fields, Flaw, Message, Parts, Reader, Role, Text, Version};
use crate::model::Timestamp;

const LARGEST_ECHO: usize = 64 * 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub id: Text,
    pub context_id: Text,
    pub status: Status,
    /// By their ids, in the order in which they first appeared.
    pub artifacts: IndexMap<Text, Artifact, foldhash::fast::RandomState>,
    pub history: Vec<Message>,
    pub metadata: Fields,
    pub extra: Fields,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: TaskState,
    pub message: Option<Box<Message>>,
    pub timestamp: Option<Timestamp>,
    pub extra: Fields,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Artifact {
    pub artifact_id: Text,
    pub parts: Parts,
    pub metadata: Fields,
    /// Every other member, `name` and `description` among them.
    pub extra: Fields,
}

/// How much of a task's history to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    #[default]
    Whole,
    Last(usize),
    /// What follows the caller's last large upload, which is not sent back unasked.
    AfterUpload,
}

/// The states, with the numbers that the specification gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskState {
    #[default]
    Unknown = 0,
    Submitted = 1,
    Working = 2,
    Completed = 3,
    Failed = 4,
    Canceled = 5,
    InputRequired = 6,
    Rejected = 7,
    AuthRequired = 8,
}

const STATES: [(TaskState, &str, &str); 9] = [
    (TaskState::Unknown, "TASK_STATE_UNSPECIFIED", "unknown"),
    (TaskState::Submitted, "TASK_STATE_SUBMITTED", "submitted"),
    (TaskState::Working, "TASK_STATE_WORKING", "working"),
    (TaskState::Completed, "TASK_STATE_COMPLETED", "completed"),
    (TaskState::Failed, "TASK_STATE_FAILED", "failed"),
    (TaskState::Canceled, "TASK_STATE_CANCELED", "canceled"),
    (TaskState::InputRequired, "TASK_STATE_INPUT_REQUIRED", "input-required"),
    (TaskState::Rejected, "TASK_STATE_REJECTED", "rejected"),
    (TaskState::AuthRequired, "TASK_STATE_AUTH_REQUIRED", "auth-required"),
];

impl TaskState {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for its caller.
    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether a blocking call returns in this state.
    pub fn ends_run(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }

    pub fn name(self, version: Version) -> &'static str {
        let (_, v1_0, v0_3) = STATES[self as usize];
        version.pick(v1_0, v0_3)
    }

    pub(crate) fn from_number(number: usize) -> Option<Self> {
        STATES.get(number).map(|(state, ..)| *state)
    }
}

impl FromStr for TaskState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = match text {
            // Drafts of 1.0, and the SDKs built on them, had this spelling.
            "TASK_STATE_CANCELLED" | "cancelled" => "canceled",
            name => name,
        };
        let named = STATES.iter().find(|(_, v1_0, v0_3)| name == *v1_0 || name == *v0_3).map(|(state, ..)| *state);
        named.or_else(|| Self::from_number(text.parse().ok()?)).ok_or_else(|| format!("{text:?} is not a task state"))
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name(Version::V0_3))
    }
}

impl serde::Serialize for TaskState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer)?.get().trim_matches('"').parse().map_err(D::Error::custom)
    }
}

impl Decode<'_> for TaskState {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.read::<Raw>()?.get().trim_matches('"').parse().map_err(Flaw::new)
    }
}

wire_object! {
    struct WireStatus<'a>("a status") {
        state: Option<TaskState> = "state",
        message: Option<Box<Message>> = "message",
        timestamp: Option<Raw<'a>> = "timestamp",
    }
}

wire_object! {
    struct WireArtifact("an artifact") {
        artifact_id: Option<Text> = "artifactId" | "artifact_id",
        parts: Option<Parts> = "parts",
        metadata: Option<Fields> = "metadata",
    }
}

impl Status {
    pub fn new(state: TaskState, message: Option<Message>) -> Self {
        Self { state, message: message.map(Box::new), ..Self::default() }
    }

    pub(super) fn size(&self) -> usize {
        self.message.as_ref().map_or(0, |message| message.size()) + self.extra.size()
    }
}

impl Decode<'_> for Status {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        let wire: WireStatus = json.read()?;
        // The gateway dates each status itself, so an agent's time is not read.
        let timestamp =
            wire.timestamp.filter(|_| json.is_own()).and_then(|raw| raw.get().trim_matches('"').parse().ok());
        Ok(Self { state: wire.state.unwrap_or_default(), message: wire.message, timestamp, extra: wire.extra })
    }
}

impl Encode for Status {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        json::object(out, |out| {
            out.word("state", self.state.name(version));
            if let Some(message) = &self.message {
                message.encode(version, out.member("message"));
            }
            if let Some(timestamp) = self.timestamp {
                out.word("timestamp", timestamp.to_ascii());
            }
            out.fields(&self.extra);
        });
    }
}

impl Artifact {
    pub fn new(artifact_id: &str, parts: impl Into<Parts>) -> Self {
        Self { artifact_id: artifact_id.into(), parts: parts.into(), ..Self::default() }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.artifact_id.len() + self.parts.size() + self.metadata.size() + self.extra.size()
    }
}

impl Decode<'_> for Artifact {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.count_node()?;
        let wire: WireArtifact = json.read()?;
        Ok(Self {
            artifact_id: wire.artifact_id.unwrap_or_default(),
            parts: wire.parts.unwrap_or_default(),
            metadata: wire.metadata.unwrap_or_default(),
            extra: wire.extra,
        })
    }
}

impl Encode for Artifact {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.reserve(self.size());
        json::object(out, |out| {
            out.text("artifactId", &self.artifact_id);
            self.parts.encode(version, out.member("parts"));
            out.nested("metadata", &self.metadata);
            out.fields(&self.extra);
        });
    }
}

impl Task {
    /// The answer as text: that of the artifacts, one to a line, or else that of the status message.
    pub fn to_text(&self) -> String {
        self.text_by(Parts::to_text)
    }

    pub(crate) fn text_by(&self, read: fn(&Parts) -> String) -> String {
        let texts = self.artifacts.values().map(|artifact| read(&artifact.parts)).filter(|text| !text.is_empty());
        match (texts.collect::<Vec<_>>().join("\n"), &self.status.message) {
            (text, Some(message)) if text.is_empty() => read(&message.parts),
            (text, _) => text,
        }
    }

    /// About how many bytes it takes, in memory or as JSON.
    pub fn size(&self) -> usize {
        let content = self.artifacts.values().map(Artifact::size).chain(self.history.iter().map(Message::size));
        size_of::<Self>() + self.status.size() + content.sum::<usize>() + self.metadata.size() + self.extra.size()
    }

    pub(crate) fn history_of(&self, length: History) -> &[Message] {
        let is_upload = |message: &Message| message.role == Role::User && message.parts.size() > LARGEST_ECHO;
        &self.history[match length {
            History::Whole => 0,
            History::Last(count) => self.history.len().saturating_sub(count),
            History::AfterUpload => self.history.iter().rposition(is_upload).map_or(0, |at| at + 1),
        }..]
    }

    /// `with_artifacts` is `None` where the caller did not say, and an empty list is then left out.
    pub(super) fn encode_part(
        &self,
        history: History,
        with_artifacts: Option<bool>,
        version: Version,
        out: &mut Vec<u8>,
    ) {
        let history = self.history_of(history);
        let shows_artifacts = with_artifacts.unwrap_or(!self.artifacts.is_empty());
        let artifacts = self.artifacts.values().filter(|_| shows_artifacts).map(Artifact::size);
        out.reserve(artifacts.chain(history.iter().map(Message::size)).sum::<usize>() + self.status.size() + 512);
        json::object(out, |out| {
            out.kind(version, "task");
            out.text("id", &self.id);
            out.text("contextId", &self.context_id);
            self.status.encode(version, out.member("status"));
            if shows_artifacts {
                json::array(out.member("artifacts"), self.artifacts.values(), |item, out| item.encode(version, out));
            }
            if !history.is_empty() {
                json::array(out.member("history"), history, |message, out| message.encode(version, out));
            }
            out.nested("metadata", &self.metadata);
            out.fields(&self.extra);
        });
    }
}

impl Encode for Task {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        self.encode_part(History::Whole, None, version, out);
    }
}
