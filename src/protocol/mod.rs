//! The A2A types and their codecs. There is no I/O here.
//!
//! One model serves every version. Reading is generous: it takes the shapes of 1.0 and of 0.3 wherever either
//! may stand. Writing is exact, in the [`Version`] asked for. Content is carried as JSON text and never rebuilt,
//! so unknown fields and large numbers survive.

mod card;
pub(crate) mod chain_token;
mod error;
mod event;
mod fingerprint;
pub(crate) mod grpc;
mod json;
pub mod jsonrpc;
mod message;
mod parts;
mod progress;
mod push;
mod request;
pub mod rest;
pub mod sse;
mod task;
mod version;

pub use card::{
    AgentCard, CardError, Interface, MOST_SIGNATURES, PRICE_EXTENSION, Presentation, Signature, signed_form,
};
pub use error::{Code, Error, ProtocolError};
pub use event::{ArtifactUpdate, Event, StatusUpdate};
pub use json::{Decode, Encode, Fields, Flaw, Reader, Text};
pub(crate) use json::{check_json, has_more_values, quote_large_integers, read_own};
pub(crate) use message::random_id;
pub use message::{Message, Role};
pub use parts::Parts;
pub use progress::KnownMessages;
pub use push::{PushAuthentication, PushConfig};
pub(crate) use request::encode_query;
pub use request::{Answer, ListQuery, Operation, Request, SendRequest, TaskPage, TaskView};
pub use task::{Artifact, History, Status, Task, TaskState};
pub use version::{Binding, Version};
