//! The errors that a caller can get, and what each is in every binding.

use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Code as Rpc;

use super::json;
use crate::model::{Reason, Refusal};

/// The JSON-RPC code of every refusal.
const REFUSAL_CODE: i64 = -31000;
const REFUSAL_DOMAIN: &str = "legate";
const A2A_DOMAIN: &str = "a2a-protocol.org";
const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";

#[derive(Clone, Debug, serde::Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
}

/// One of JSON-RPC's or A2A's own errors, or an agent's error with a code of its own.
#[derive(Clone, Debug, serde::Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ProtocolError {
    pub code: i64,
    pub message: String,
    /// The agent's own details.
    pub data: Option<Box<RawValue>>,
}

/// One of a `google.rpc.Status`'s details.
#[derive(Deserialize)]
pub(super) struct Detail {
    #[serde(rename = "@type")]
    kind: String,
    reason: Option<String>,
    domain: Option<String>,
}

/// An error in the terms of HTTP+JSON and gRPC.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub reason: &'static str,
    pub domain: &'static str,
    pub http: u16,
    pub rpc: Rpc,
}

macro_rules! codes {
    ($($variant:ident = $number:literal, $reason:literal, $http:literal, $rpc:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(i64)]
        pub enum Code {
            $($variant = $number,)*
        }

        impl Code {
            const ALL: &[(Self, Mapping)] =
                &[$((Self::$variant, Mapping { reason: $reason, domain: A2A_DOMAIN, http: $http, rpc: Rpc::$rpc }),)*];
        }
    };
}

// Where several share a gRPC code, the first is what an agent's error with no reason is taken for.
codes! {
    InvalidParams = -32602, "INVALID_PARAMS", 400, InvalidArgument;
    Parse = -32700, "PARSE_ERROR", 400, InvalidArgument;
    InvalidRequest = -32600, "INVALID_REQUEST", 400, InvalidArgument;
    MethodNotFound = -32601, "METHOD_NOT_FOUND", 501, Unimplemented;
    Internal = -32603, "INTERNAL_ERROR", 500, Internal;
    TaskNotFound = -32001, "TASK_NOT_FOUND", 404, NotFound;
    UnsupportedOperation = -32004, "UNSUPPORTED_OPERATION", 400, FailedPrecondition;
    TaskNotCancelable = -32002, "TASK_NOT_CANCELABLE", 400, FailedPrecondition;
    PushNotificationNotSupported = -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED", 400, FailedPrecondition;
    ContentTypeNotSupported = -32005, "CONTENT_TYPE_NOT_SUPPORTED", 400, InvalidArgument;
    InvalidAgentResponse = -32006, "INVALID_AGENT_RESPONSE", 500, Internal;
    ExtendedAgentCardNotConfigured = -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED", 400, FailedPrecondition;
    ExtensionSupportRequired = -32008, "EXTENSION_SUPPORT_REQUIRED", 400, FailedPrecondition;
    VersionNotSupported = -32009, "VERSION_NOT_SUPPORTED", 400, FailedPrecondition;
}

impl Code {
    pub fn error(self, message: impl Into<String>) -> ProtocolError {
        ProtocolError { code: self as i64, message: message.into(), data: None }
    }
}

impl ProtocolError {
    pub fn is(&self, code: Code) -> bool {
        self.code == code as i64
    }

    /// The refusal that this carries, if it came from another Legate gateway.
    pub fn as_refusal(&self) -> Option<Refusal> {
        let (reason, advice) = self.message.split_once(": ").filter(|_| self.code == REFUSAL_CODE)?;
        Some(Reason::from_name(reason)?.because(advice))
    }

    /// An agent's error over HTTP+JSON or gRPC, from its `ErrorInfo`'s reason and domain or else from its code.
    /// `None` if it is not about the call, such as a refusal of the gateway's credential.
    pub(super) fn from_status(rpc: Option<Rpc>, info: Option<(&str, &str)>, message: String) -> Option<Self> {
        let find = |is_it: &dyn Fn(&Mapping) -> bool| Code::ALL.iter().find(|(_, mapping)| is_it(mapping));
        let known = info.and_then(|(reason, _)| find(&|mapping| mapping.reason == reason));
        let code = match (info, known.or_else(|| find(&|mapping| Some(mapping.rpc) == rpc))) {
            (Some((reason, REFUSAL_DOMAIN)), _) if Reason::from_name(reason).is_some() => REFUSAL_CODE,
            (_, Some((code, _))) => *code as i64,
            (_, None) if rpc == Some(Rpc::Unknown) => Code::Internal as i64,
            (_, None) => return None,
        };
        Some(Self { code, message, data: None })
    }
}

impl Detail {
    /// The reason and the domain, if it is an `ErrorInfo`.
    pub fn info(&self) -> Option<(&str, &str)> {
        Some((self.reason.as_deref().filter(|_| self.kind == ERROR_INFO)?, self.domain.as_deref().unwrap_or_default()))
    }
}

impl Error {
    pub fn is(&self, code: Code) -> bool {
        matches!(self, Self::Protocol(error) if error.is(code))
    }

    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Refused(refusal) => Some(refusal.reason),
            Self::Protocol(_) => None,
        }
    }

    /// In seconds.
    pub fn retry_after(&self) -> Option<u32> {
        if let Self::Refused(refusal) = self { refusal.retry_after } else { None }
    }

    /// Its status in HTTP+JSON.
    pub fn http_status(&self) -> u16 {
        self.mapping().http
    }

    pub(crate) fn code(&self) -> i64 {
        match self {
            Self::Refused(_) => REFUSAL_CODE,
            Self::Protocol(error) => error.code,
        }
    }

    pub(super) fn mapping(&self) -> Mapping {
        let Self::Refused(Refusal { reason, .. }) = self else {
            let agents_own = Mapping { reason: "AGENT_ERROR", domain: REFUSAL_DOMAIN, http: 500, rpc: Rpc::Unknown };
            return Code::ALL.iter().find(|(code, _)| self.is(*code)).map_or(agents_own, |(_, mapping)| *mapping);
        };
        let rpc = match reason.http_status() {
            401 => Rpc::Unauthenticated,
            404 => Rpc::NotFound,
            402 | 413 | 429 => Rpc::ResourceExhausted,
            502 | 503 => Rpc::Unavailable,
            504 => Rpc::DeadlineExceeded,
            _ => Rpc::PermissionDenied,
        };
        Mapping { reason: reason.name(), domain: REFUSAL_DOMAIN, http: reason.http_status(), rpc }
    }

    /// Writes the list of `google.rpc` details, which always has an `ErrorInfo`. An agent's own details stand as they
    /// are if they are of that form, and otherwise inside a `google.protobuf.Value`.
    pub(crate) fn encode_details(&self, out: &mut Vec<u8>) {
        let data = if let Self::Protocol(error) = self { error.data.as_deref() } else { None };
        let typed = data.and_then(|data| serde_json::from_str::<Vec<Detail>>(data.get()).ok()).unwrap_or_default();
        if typed.iter().any(|detail| detail.info().is_some()) {
            return json::value(out, &data);
        }
        out.push(b'[');
        json::object(out, |info| {
            info.put("@type", ERROR_INFO);
            info.put("reason", self.mapping().reason);
            info.put("domain", self.mapping().domain);
        });
        match data.map(RawValue::get) {
            Some(list) if !typed.is_empty() => out.extend_from_slice(list.replacen('[', ",", 1).as_bytes()),
            Some(_) => {
                out.push(b',');
                json::object(out, |other| {
                    other.put("@type", "type.googleapis.com/google.protobuf.Value");
                    other.put("value", &data);
                });
                out.push(b']');
            }
            None => out.push(b']'),
        }
    }
}
