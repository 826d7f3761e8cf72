//! The errors that a caller can get.

use serde_json::value::RawValue;

use super::json;
use crate::model::{Reason, Refusal};

/// The JSON-RPC code of every refusal.
pub(super) const REFUSAL_CODE: i64 = -31000;
const REFUSAL_DOMAIN: &str = "legate";
const A2A_DOMAIN: &str = "a2a-protocol.org";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
}

/// One of JSON-RPC's or A2A's own errors, or an agent's error with a code of its own.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ProtocolError {
    pub code: i64,
    pub message: String,
    /// The agent's own details.
    pub data: Option<Box<RawValue>>,
}

macro_rules! codes {
    ($($variant:ident = $number:literal, $reason:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(i64)]
        pub enum Code {
            $($variant = $number,)*
        }

        impl Code {
            const ALL: &[(Self, &str)] = &[$((Self::$variant, $reason),)*];
        }
    };
}

codes! {
    Parse = -32700, "PARSE_ERROR";
    InvalidRequest = -32600, "INVALID_REQUEST";
    MethodNotFound = -32601, "METHOD_NOT_FOUND";
    InvalidParams = -32602, "INVALID_PARAMS";
    Internal = -32603, "INTERNAL_ERROR";
    TaskNotFound = -32001, "TASK_NOT_FOUND";
    TaskNotCancelable = -32002, "TASK_NOT_CANCELABLE";
    PushNotificationNotSupported = -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED";
    UnsupportedOperation = -32004, "UNSUPPORTED_OPERATION";
    ContentTypeNotSupported = -32005, "CONTENT_TYPE_NOT_SUPPORTED";
    InvalidAgentResponse = -32006, "INVALID_AGENT_RESPONSE";
    ExtendedAgentCardNotConfigured = -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED";
    ExtensionSupportRequired = -32008, "EXTENSION_SUPPORT_REQUIRED";
    VersionNotSupported = -32009, "VERSION_NOT_SUPPORTED";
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

    pub(super) fn code(&self) -> i64 {
        match self {
            Self::Refused(_) => REFUSAL_CODE,
            Self::Protocol(error) => error.code,
        }
    }

    /// Writes the list of `google.rpc` details. An agent's own list stands if it is of that form; any other
    /// details that it gave follow the `ErrorInfo` as a `google.protobuf.Value`.
    pub(super) fn encode_details(&self, out: &mut Vec<u8>) {
        #[derive(serde::Deserialize)]
        struct Typed {
            #[serde(rename = "@type")]
            _type: String,
        }

        let (reason, domain, data) = match self {
            Self::Refused(refusal) => (refusal.reason.name(), REFUSAL_DOMAIN, None),
            Self::Protocol(error) => match Code::ALL.iter().find(|(code, _)| error.is(*code)) {
                Some((_, reason)) => (*reason, A2A_DOMAIN, error.data.as_deref()),
                None => ("AGENT_ERROR", REFUSAL_DOMAIN, error.data.as_deref()),
            },
        };
        if let Some(data) = data
            && serde_json::from_str::<Vec<Typed>>(data.get()).is_ok_and(|details| !details.is_empty())
        {
            return json::value(out, data);
        }
        out.push(b'[');
        json::object(out, |info| {
            info.put("@type", "type.googleapis.com/google.rpc.ErrorInfo");
            info.put("reason", reason);
            info.put("domain", domain);
        });
        if let Some(data) = data {
            out.push(b',');
            json::object(out, |other| {
                other.put("@type", "type.googleapis.com/google.protobuf.Value");
                other.put("value", data);
            });
        }
        out.push(b']');
    }
}
