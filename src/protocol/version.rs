//! The versions of A2A that the codecs speak.

use serde::{Deserialize, Serialize};

use super::{Code, ProtocolError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    #[serde(rename = "0.3")]
    V0_3,
    #[serde(rename = "1.0")]
    V1_0,
}

impl Version {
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
