//! The ways in which a call to an agent fails.

use http::StatusCode;

use crate::config::Size;
use crate::model::{Principal, Reason};
use crate::protocol::{Code, Error, ProtocolError};

/// Its `Display` is for the operator, and may name internal addresses. Callers get [`Fault::for_caller`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The agent does not have the request.
    #[error("{0}")]
    NotSent(String),
    /// The agent may have the request, and no whole answer came.
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("it answered HTTP {0}")]
    Status(StatusCode),
    /// The agent's text stays out of the log, since it may repeat the message.
    #[error("it answered with error {}", .0.code)]
    Answered(ProtocolError),
    #[error("its answer is not A2A")]
    Nonsense(String),
    #[error("its answer is larger than limits.{setting}, {limit}")]
    TooLarge { setting: &'static str, limit: Size },
}

impl Fault {
    pub fn empty() -> Self {
        Self::Nonsense("it has no event".into())
    }

    pub fn is(&self, code: Code) -> bool {
        matches!(self, Self::Answered(error) if error.is(code))
    }

    pub fn is_unauthenticated(&self) -> bool {
        match self {
            Self::Answered(error) => {
                error.as_refusal().is_some_and(|refusal| refusal.reason == Reason::Unauthenticated)
            }
            other => matches!(other, Self::Status(StatusCode::UNAUTHORIZED)),
        }
    }

    /// Whether the agent says that it has no such operation.
    pub fn is_unsupported(&self) -> bool {
        self.is(Code::MethodNotFound) || self.is(Code::UnsupportedOperation)
    }

    pub fn for_caller(&self, agent: &Principal) -> Error {
        let unavailable =
            |what: &str| Reason::AgentUnavailable.because(format!("{agent} {what}; the gateway's log has the cause"));
        let too_large = || Reason::TooLarge.because(format!("{agent} refused the message for its size; send less"));
        match self {
            Self::NotSent(_) => unavailable("cannot be reached, and did not get the request").into(),
            Self::Broken(_) => unavailable("broke the connection").into(),
            Self::Status(StatusCode::PAYLOAD_TOO_LARGE) => too_large().into(),
            Self::Status(_) => unavailable("did not take the request").into(),
            Self::Nonsense(cause) => {
                Code::InvalidAgentResponse.error(format!("The answer of {agent} is not A2A: {cause}")).into()
            }
            Self::TooLarge { .. } => Code::InvalidAgentResponse.error(format!("{agent} failed: {self}")).into(),
            Self::Answered(error) => match error.as_refusal() {
                None => error.clone().into(),
                Some(refusal) => match refusal.reason {
                    Reason::HopLimit | Reason::AlreadyInChain | Reason::ChainBudget | Reason::DeadlineExceeded => {
                        refusal.into()
                    }
                    Reason::TooLarge => too_large().into(),
                    _ => unavailable("did not take the request").into(),
                },
            },
        }
    }

    pub fn log(&self, agent: &Principal) {
        match self {
            Self::Answered(error) if let Some(refusal) = error.as_refusal() => {
                tracing::warn!("{agent} refused the gateway: {:?}", refusal.to_string());
            }
            Self::Answered(_) => tracing::debug!("{agent}: {self}"),
            Self::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                tracing::warn!("{agent}: {self}; check its token")
            }
            _ => tracing::warn!("{agent}: {self}"),
        }
    }
}
