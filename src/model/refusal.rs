//! The gateway's own ways of saying no.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A call that the gateway did not serve, with what to change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}: {advice}")]
pub struct Refusal {
    pub reason: Reason,
    pub advice: String,
    /// In seconds.
    pub retry_after: Option<u32>,
}

macro_rules! reasons {
    ($($variant:ident = $name:literal, $status:literal;)*) => {
        /// The `reason` of a refusal's `google.rpc.ErrorInfo`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Reason {
            $($variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn http_status(self) -> u16 {
                match self {
                    $(Self::$variant => $status,)*
                }
            }
        }
    };
}

reasons! {
    Unauthenticated = "UNAUTHENTICATED", 401;
    PaymentRequired = "PAYMENT_REQUIRED", 402;
    OutboundDenied = "OUTBOUND_DENIED", 403;
    InboundDenied = "INBOUND_DENIED", 403;
    OrgBoundary = "ORG_BOUNDARY", 403;
    RequesterDenied = "REQUESTER_DENIED", 403;
    ToolDenied = "TOOL_DENIED", 403;
    PlanExcludes = "PLAN_EXCLUDES", 403;
    HopLimit = "HOP_LIMIT", 403;
    AlreadyInChain = "ALREADY_IN_CHAIN", 403;
    ChainBudget = "CHAIN_BUDGET", 403;
    LinkRequired = "LINK_REQUIRED", 403;
    AgentNotFound = "AGENT_NOT_FOUND", 404;
    TooLarge = "TOO_LARGE", 413;
    RateLimited = "RATE_LIMITED", 429;
    AgentUnavailable = "AGENT_UNAVAILABLE", 502;
    Overloaded = "OVERLOADED", 503;
    DeadlineExceeded = "DEADLINE_EXCEEDED", 504;
}

impl Reason {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.name() == name)
    }

    pub fn because(self, advice: impl Into<String>) -> Refusal {
        Refusal { reason: self, advice: advice.into(), retry_after: (self == Self::Overloaded).then_some(1) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
