//! What an agent says: a task, a message, or a change to a task.

use std::sync::Arc;

use compact_str::format_compact;
use serde::de::{Deserialize, Deserializer, Error as _};
use serde_json::value::RawValue;

use super::json::{self, Writer, non_empty, wire_object};
use super::message::WireMessage;
use super::{
    Artifact, Decode, Encode, Fields, Flaw, History, Message, Parts, Reader, Role, Status, Task, Text, Version,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Task(Arc<Task>),
    Message(Message),
    Status(StatusUpdate),
    Artifact(ArtifactUpdate),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusUpdate {
    pub task_id: Text,
    pub context_id: Text,
    pub status: Status,
    pub metadata: Fields,
    pub extra: Fields,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArtifactUpdate {
    pub task_id: Text,
    pub context_id: Text,
    pub artifact: Artifact,
    pub append: bool,
    pub last_chunk: bool,
    pub metadata: Fields,
    pub extra: Fields,
}

// 1.0 wraps each of the four in an object that names it, and 0.3 does not. This reads any of the eight in one pass.
wire_object! {
    struct WireEvent("a task, a message or an update") {
        wrapped: Option<Event> = "task" | "statusUpdate" | "status_update" | "artifactUpdate" | "artifact_update",
        message: Option<Message> = "message",
        _tags: () = "kind" | "final",
        id: Option<Text> = "id",
        task_id: Option<Text> = "taskId" | "task_id",
        context_id: Option<Text> = "contextId" | "context_id",
        status: Option<Status> = "status",
        artifacts: Option<Vec<Artifact>> = "artifacts",
        history: Option<Vec<Message>> = "history",
        artifact: Option<Artifact> = "artifact",
        append: Option<bool> = "append",
        last_chunk: Option<bool> = "lastChunk" | "last_chunk",
        metadata: Option<Fields> = "metadata",
        message_id: Option<Text> = "messageId" | "message_id",
        role: Option<Role> = "role",
        parts: Option<Parts> = "parts",
        reference_task_ids: Option<Vec<Text>> = "referenceTaskIds" | "reference_task_ids",
    }
}

impl WireEvent {
    fn into_event(self) -> Option<Event> {
        if self.wrapped.is_some() {
            return self.wrapped;
        }
        let (metadata, mut extra) = (self.metadata.unwrap_or_default(), self.extra);
        let (task_id, context_id) = (self.task_id.unwrap_or_default(), self.context_id.unwrap_or_default());
        if let Some(artifact) = self.artifact {
            let (append, last_chunk) = (self.append == Some(true), self.last_chunk == Some(true));
            let update = ArtifactUpdate { task_id, context_id, artifact, append, last_chunk, metadata, extra };
            return Some(Event::Artifact(update));
        }
        match (self.status, non_empty(self.id)) {
            (Some(status), _) if !task_id.is_empty() => {
                Some(Event::Status(StatusUpdate { task_id, context_id, status, metadata, extra }))
            }
            (Some(status), Some(id)) => {
                let history = self.history.unwrap_or_default();
                let mut task = Task { id, context_id, status, history, metadata, extra, ..Task::default() };
                self.artifacts.into_iter().flatten().for_each(|artifact| keep_artifact(&mut task, artifact));
                Some(Event::Task(Arc::new(task)))
            }
            _ if self.parts.is_some() => {
                extra.insert_object("metadata", &metadata);
                let (task_id, context_id) = (Some(task_id), Some(context_id));
                let Self { message_id, role, parts, reference_task_ids, .. } = self;
                let wire =
                    WireMessage { _kind: (), message_id, context_id, task_id, role, parts, reference_task_ids, extra };
                Some(Event::Message(wire.into()))
            }
            _ => self.message.map(Event::Message),
        }
    }
}

/// Ids must be unique within a task. Where an agent's are not, no artifact is lost over it.
fn keep_artifact(task: &mut Task, mut artifact: Artifact) {
    while artifact.artifact_id.is_empty() || task.artifacts.contains_key(&artifact.artifact_id) {
        artifact.artifact_id = format_compact!("{}#{}", artifact.artifact_id, task.artifacts.len() + 1);
    }
    task.artifacts.insert(artifact.artifact_id.clone(), artifact);
}

impl Decode<'_> for Event {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        let event = json.read::<WireEvent>()?.into_event();
        event.ok_or_else(|| Flaw::new("expected a task, a message, a status update or an artifact update"))
    }
}

/// From JSON that the gateway wrote.
impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reader::own(Box::<RawValue>::deserialize(deserializer)?.get()).whole().map_err(D::Error::custom)
    }
}

impl Event {
    /// The ids of the task and of the conversation that it is about. Either may be empty.
    pub fn ids(&self) -> (&str, &str) {
        match self {
            Self::Task(task) => (&task.id, &task.context_id),
            Self::Message(message) => {
                (message.task_id.as_deref().unwrap_or_default(), message.context_id.as_deref().unwrap_or_default())
            }
            Self::Status(update) => (&update.task_id, &update.context_id),
            Self::Artifact(update) => (&update.task_id, &update.context_id),
        }
    }

    /// The text that it carries. For a task, that is its answer.
    pub fn to_text(&self) -> String {
        match self {
            Self::Task(task) => task.to_text(),
            Self::Message(message) => message.parts.to_text(),
            Self::Status(update) => {
                update.status.message.as_ref().map(|message| message.parts.to_text()).unwrap_or_default()
            }
            Self::Artifact(update) => update.artifact.parts.to_text(),
        }
    }

    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Task(task) => Some(&task.status),
            Self::Status(update) => Some(&update.status),
            Self::Message(_) | Self::Artifact(_) => None,
        }
    }

    /// About how many bytes it takes, in memory or as JSON.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Task(task) => task.size(),
                Self::Message(message) => message.size(),
                Self::Status(update) => update.status.size() + update.metadata.size() + update.extra.size(),
                Self::Artifact(update) => update.artifact.size() + update.metadata.size() + update.extra.size(),
            }
    }

    /// Writes it as one of a stream. 0.3 marks the status update after which the stream closes.
    pub fn encode_for(&self, history: History, is_last: bool, version: Version, out: &mut Vec<u8>) {
        let name = match self {
            Self::Task(_) => "task",
            Self::Message(_) => "message",
            Self::Status(_) => "statusUpdate",
            Self::Artifact(_) => "artifactUpdate",
        };
        let body = |out: &mut Vec<u8>| match self {
            Self::Task(task) => task.encode_part(history, None, version, out),
            Self::Message(message) => message.encode(version, out),
            Self::Status(update) => json::object(out, |out| update.encode(is_last, version, out)),
            Self::Artifact(update) => json::object(out, |out| update.encode(version, out)),
        };
        match version {
            Version::V1_0 => json::object(out, |wrapper| body(wrapper.member(name))),
            Version::V0_3 => body(out),
        }
    }
}

impl Encode for Event {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        self.encode_for(History::Whole, self.status().is_some_and(|status| status.state.ends_run()), version, out);
    }
}

impl StatusUpdate {
    fn encode(&self, is_last: bool, version: Version, out: &mut Writer<'_>) {
        out.kind(version, "status-update");
        out.text("taskId", &self.task_id);
        out.text("contextId", &self.context_id);
        self.status.encode(version, out.member("status"));
        out.put_some("final", version.pick(None, Some(is_last)));
        out.nested("metadata", &self.metadata);
        out.fields(&self.extra);
    }
}

impl ArtifactUpdate {
    fn encode(&self, version: Version, out: &mut Writer<'_>) {
        out.kind(version, "artifact-update");
        out.text("taskId", &self.task_id);
        out.text("contextId", &self.context_id);
        self.artifact.encode(version, out.member("artifact"));
        out.put_some("append", self.append.then_some(true));
        out.put_some("lastChunk", self.last_chunk.then_some(true));
        out.nested("metadata", &self.metadata);
        out.fields(&self.extra);
    }
}
