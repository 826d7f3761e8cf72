//! The versions and bindings of A2A that the codecs speak.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, ProtocolError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Version {
    #[serde(rename = "0.3")]
    V0_3,
    #[serde(rename = "1.0")]
    V1_0,
}

/// In the order that the gateway prefers: protobuf cannot carry unknown fields or large numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
pub enum Binding {
    #[serde(rename = "jsonrpc", alias = "JSONRPC")]
    JsonRpc,
    #[serde(rename = "http+json", alias = "HTTP+JSON")]
    Rest,
    #[serde(rename = "grpc", alias = "GRPC", alias = "gRPC")]
    Grpc,
}

impl Binding {
    /// Takes the spellings that cards have.
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_uppercase().replace(['-', '_', '+', ' '], "").as_str() {
            "JSONRPC" | "JSONRPC2.0" => Some(Self::JsonRpc),
            "HTTPJSON" | "REST" => Some(Self::Rest),
            "GRPC" => Some(Self::Grpc),
            _ => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::Rest => "HTTP+JSON",
            Self::Grpc => "GRPC",
        }
    }

    /// Whether the gateway speaks this binding in that version.
    pub fn has(self, version: Version) -> bool {
        self == Self::JsonRpc || version == Version::V1_0
    }
}

impl Version {
    /// A caller's `A2A-Version` only has to be one that is known. The request's own form decides how it is answered.
    pub(crate) fn check_stated(stated: Option<&str>) -> Result<(), ProtocolError> {
        stated.filter(|text| !text.is_empty()).map_or(Ok(()), |text| Self::parse(text).map(drop))
    }

    /// Patch numbers do not count, and 0.2 has the wire format of 0.3.
    pub fn parse(text: &str) -> Result<Self, ProtocolError> {
        let mut numbers = text.trim().split('.');
        match (numbers.next(), numbers.next()) {
            (Some("1"), Some("0") | None) => Ok(Self::V1_0),
            (Some("0"), Some("2" | "3")) => Ok(Self::V0_3),
            _ => Err(Code::VersionNotSupported.error(format!("A2A version {text:?} is not supported; use 1.0 or 0.3"))),
        }
    }

    pub fn as_str(self) -> &'static str {
        self.pick("1.0", "0.3")
    }

    pub(super) fn pick<T>(self, v1_0: T, v0_3: T) -> T {
        match self {
            Self::V1_0 => v1_0,
            Self::V0_3 => v0_3,
        }
    }
}
