//! The gRPC binding, as a translation between protobuf and the JSON of A2A 1.0. Everything else is shared.

use a2a_pb::protojson as pb;
use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic_types::{ErrorDetails, StatusExt};

use super::json::quote_large_integers;
use super::{Error, Operation, ProtocolError};

pub const MEDIA_TYPE: &str = "application/grpc";
pub const SERVICE_PATH: &str = "/lf.a2a.v1.A2AService/";
/// Every whole number up to this is exact in protobuf's `Value`, which holds only doubles.
const LARGEST_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// One protobuf message type.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Takes the most fields that the message may have.
    pub to_json: fn(Bytes, usize) -> Result<Value, String>,
    pub from_json: fn(&[u8]) -> Result<Bytes, String>,
}

/// Passes messages through tonic as they are.
#[derive(Clone, Copy)]
pub struct Frames;

/// Bytes that run out after so many steps of a decoder. A field takes two bytes, and hundreds once it is decoded.
struct Metered {
    bytes: Bytes,
    steps_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        // A decoder reads the last few bytes one by one, having counted them before.
        const TAIL: usize = 16;
        self.bytes.advance(count);
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.steps_left == 0 && self.bytes.len() > TAIL {
            self.bytes.clear();
        }
    }
}

/// The shapes of an operation's request and of its answer.
pub fn shapes(operation: Operation) -> (Shape, Shape) {
    match operation {
        Operation::SendMessage => (shape::<pb::SendMessageRequest>(), shape::<pb::SendMessageResponse>()),
        Operation::SendStreamingMessage => (shape::<pb::SendMessageRequest>(), shape::<pb::StreamResponse>()),
        Operation::GetTask => (shape::<pb::GetTaskRequest>(), shape::<pb::Task>()),
        Operation::ListTasks => (shape::<pb::ListTasksRequest>(), shape::<pb::ListTasksResponse>()),
        Operation::CancelTask => (shape::<pb::CancelTaskRequest>(), shape::<pb::Task>()),
        Operation::SubscribeToTask => (shape::<pb::SubscribeToTaskRequest>(), shape::<pb::StreamResponse>()),
        Operation::CreatePushConfig => {
            (shape::<pb::TaskPushNotificationConfig>(), shape::<pb::TaskPushNotificationConfig>())
        }
        Operation::GetPushConfig => {
            (shape::<pb::GetTaskPushNotificationConfigRequest>(), shape::<pb::TaskPushNotificationConfig>())
        }
        Operation::ListPushConfigs => (
            shape::<pb::ListTaskPushNotificationConfigsRequest>(),
            shape::<pb::ListTaskPushNotificationConfigsResponse>(),
        ),
        // Any message with no field set has the bytes of `google.protobuf.Empty`.
        Operation::DeletePushConfig => {
            (shape::<pb::DeleteTaskPushNotificationConfigRequest>(), shape::<pb::StringList>())
        }
        Operation::GetExtendedAgentCard => (shape::<pb::GetExtendedAgentCardRequest>(), shape::<pb::AgentCard>()),
    }
}

fn shape<M: prost::Message + Default + Serialize + DeserializeOwned>() -> Shape {
    Shape {
        to_json: |bytes, most_fields| {
            let mut metered = Metered { bytes, steps_left: 2 * most_fields };
            let message = M::decode(&mut metered);
            if metered.steps_left == 0 {
                return Err(format!("it has more than {most_fields} fields"));
            }
            to_json(&message.map_err(|cause| cause.to_string())?)
        },
        from_json: |json| Ok(from_json::<M>(json)?.encode_to_vec().into()),
    }
}

/// With members in order, so that the same message always has the same text, and `42` where protobuf has `42.0`.
pub(super) fn to_json(message: &impl Serialize) -> Result<Value, String> {
    fn restore_integers(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(restore_integers),
            Value::Object(members) => members.values_mut().for_each(restore_integers),
            _ => {
                if let Some(whole) =
                    value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() <= LARGEST_EXACT)
                {
                    *value = (whole as i64).into();
                }
            }
        }
    }

    let mut json = serde_json::to_value(message).map_err(|cause| cause.to_string())?;
    json.sort_all_objects();
    restore_integers(&mut json);
    Ok(json)
}

/// An integer that a double cannot hold becomes a string, as 64-bit integers do elsewhere in protobuf's JSON.
pub(super) fn from_json<M: DeserializeOwned>(json: &[u8]) -> Result<M, String> {
    serde_json::from_slice(&quote_large_integers(json)).map_err(|cause| cause.to_string().chars().take(300).collect())
}

pub fn encode_error(error: &Error) -> Status {
    let mapping = error.mapping();
    // A status travels in headers, of which clients accept only a few kilobytes.
    let message: String = error.to_string().chars().take(500).collect();
    let mut details = ErrorDetails::with_error_info(mapping.reason, mapping.domain, []);
    if let Some(seconds) = error.retry_after() {
        details.set_retry_info(Some(std::time::Duration::from_secs(seconds.into())));
    }
    Status::with_error_details(mapping.rpc, message, details)
}

/// `None` if it is not about the call.
pub fn decode_error(status: &Status) -> Option<ProtocolError> {
    let info = status.get_details_error_info();
    let info = info.as_ref().map(|info| (info.reason.as_str(), info.domain.as_str()));
    ProtocolError::from_status(Some(status.code()), info, status.message().into())
}

impl Codec for Frames {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, frame: &mut EncodeBuf<'_>) -> Result<(), Status> {
        frame.put(message);
        Ok(())
    }
}

impl Decoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, frame: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(frame.copy_to_bytes(frame.remaining())))
    }
}
