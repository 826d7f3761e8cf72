//! One turn of a conversation.

use xxhash_rust::xxh3::xxh3_128;

use super::fingerprint::{fingerprint, list};
use super::json::{self, Raw, non_empty, wire_object};
use super::{Decode, Encode, Fields, Flaw, Parts, Reader, Text, Version};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub message_id: Text,
    pub context_id: Option<Text>,
    pub task_id: Option<Text>,
    pub role: Role,
    pub parts: Parts,
    pub reference_task_ids: Vec<Text>,
    /// Every other member, `metadata` and `extensions` among them.
    pub extra: Fields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    User,
    Agent,
}

wire_object! {
    pub(super) struct WireMessage("a message") {
        _kind: () = "kind",
        message_id: Option<Text> = "messageId" | "message_id",
        context_id: Option<Text> = "contextId" | "context_id",
        task_id: Option<Text> = "taskId" | "task_id",
        role: Option<Role> = "role",
        parts: Option<Parts> = "parts",
        reference_task_ids: Option<Vec<Text>> = "referenceTaskIds" | "reference_task_ids",
    }
}

impl Message {
    /// A message with a new id.
    pub fn new(role: Role, parts: impl Into<Parts>) -> Self {
        let wire = WireMessage { message_id: Some(random_id()), ..WireMessage::default() };
        Self { role, parts: parts.into(), ..wire.into() }
    }

    pub(crate) fn edit_metadata(&mut self, edit: impl FnOnce(&mut Fields)) {
        let mut metadata = self.extra.raw("metadata").and_then(Raw::read).unwrap_or_default();
        self.extra.remove("metadata");
        edit(&mut metadata);
        self.extra.insert_object("metadata", &metadata);
    }

    /// The same for any two texts that mean the same message.
    pub(crate) fn fingerprint(&self) -> u128 {
        let Self { message_id, context_id, task_id, role, parts, reference_task_ids, extra } = self;
        let mut carried = Vec::new();
        if !extra.is_empty() {
            json::object(&mut carried, |out| out.fields(extra));
        }
        let ids = [Some(message_id), context_id.as_ref(), task_id.as_ref()].into_iter();
        let ids = ids.chain(reference_task_ids.iter().map(Some)).map(|id| xxh3_128(id.map_or(&[], |id| id.as_bytes())));
        list([parts.fingerprint(), fingerprint(&carried), *role as u128].into_iter().chain(ids))
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.message_id.len() + self.parts.size() + self.extra.size()
    }
}

/// A user's message with this text.
impl<T: Into<Parts>> From<T> for Message {
    fn from(parts: T) -> Self {
        Self::new(Role::User, parts)
    }
}

pub(crate) fn random_id() -> Text {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string().into()
}

impl WireMessage {
    /// A caller's message must be whole, where an agent's is taken as it comes.
    pub(super) fn checked(self) -> Result<Message, String> {
        let has_role = self.role.is_some();
        let message = Message::from(self);
        match message.parts.flaw() {
            _ if message.message_id.is_empty() => Err("message.messageId is required".into()),
            _ if !has_role => Err("message.role is required".into()),
            Some(flaw) => Err(format!("message.parts: {flaw}")),
            None => Ok(message),
        }
    }
}

impl From<WireMessage> for Message {
    fn from(wire: WireMessage) -> Self {
        Self {
            message_id: wire.message_id.unwrap_or_default(),
            context_id: non_empty(wire.context_id),
            task_id: non_empty(wire.task_id),
            role: wire.role.unwrap_or(Role::Agent),
            parts: wire.parts.unwrap_or_default(),
            reference_task_ids: wire.reference_task_ids.unwrap_or_default(),
            extra: wire.extra,
        }
    }
}

impl Decode<'_> for Message {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.count_node()?;
        json.read::<WireMessage>().map(Self::from)
    }
}

impl Encode for Message {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let role = match self.role {
            Role::User => version.pick("ROLE_USER", "user"),
            Role::Agent => version.pick("ROLE_AGENT", "agent"),
        };
        out.reserve(self.size() + 128);
        json::object(out, |out| {
            out.kind(version, "message");
            out.text("messageId", &self.message_id);
            out.text_some("contextId", self.context_id.as_deref());
            out.text_some("taskId", self.task_id.as_deref());
            out.word("role", role);
            self.parts.encode(version, out.member("parts"));
            out.put_some("referenceTaskIds", Some(&self.reference_task_ids).filter(|ids| !ids.is_empty()));
            out.fields(&self.extra);
        });
    }
}

impl Decode<'_> for Role {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        // Protobuf's JSON allows an enum's number in place of its name.
        match json.read::<Raw>()?.get() {
            r#""ROLE_USER""# | r#""user""# | "1" => Ok(Self::User),
            r#""ROLE_AGENT""# | r#""agent""# | "2" => Ok(Self::Agent),
            _ => Err(Flaw::new("expected ROLE_USER or ROLE_AGENT (in 0.3: user or agent)")),
        }
    }
}
