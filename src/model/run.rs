//! The audit record that each run and each refusal leaves.

use std::fmt;
use std::str::FromStr;

use super::{Id, Money, Owner, Principal, Reason, Timestamp};

/// One message handed to an agent, or refused. It holds no content.
#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    /// The serial of the run's id, which also tells when it began. A task's first run has the task's.
    pub serial: i64,
    pub owner: Owner,
    pub agent: Principal,
    /// The run whose token the call bore, and the first run of their chain.
    pub parent: Option<i64>,
    pub chain: Option<i64>,
    pub depth: u32,
    /// Its id in its plan, if it is a step of one, or its part in a handoff.
    pub step: Option<compact_str::CompactString>,
    /// Whether it is kept from its requester.
    pub hidden: bool,
    pub task: Option<Id>,
    /// `None` while the run is open.
    pub end: Option<(RunOutcome, Timestamp)>,
    /// The agent's price when the call was admitted.
    pub price: Money,
    pub charged: bool,
    /// The id of the caller's key, if that has a budget.
    pub key: Option<compact_str::CompactString>,
    /// The caller's own gateway's name for the call, by which the two ledgers are compared.
    pub reference: Option<compact_str::CompactString>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    Completed,
    /// The agent answered with a message and made no task.
    Replied,
    InputRequired,
    AuthRequired,
    Failed,
    Canceled,
    Rejected,
    /// The agent answered with a protocol error.
    Error,
    Refused(Reason),
    /// An agent that takes its work from an inbox was asked for some. That is no run, but is a hop.
    Asked,
    /// These three are no runs, but steps of a handoff.
    HandedOff,
    Answered,
    Released,
}

const NAMES: [(RunOutcome, &str); 12] = [
    (RunOutcome::Completed, "completed"),
    (RunOutcome::Replied, "replied"),
    (RunOutcome::InputRequired, "input-required"),
    (RunOutcome::AuthRequired, "auth-required"),
    (RunOutcome::Failed, "failed"),
    (RunOutcome::Canceled, "canceled"),
    (RunOutcome::Rejected, "rejected"),
    (RunOutcome::Error, "error"),
    (RunOutcome::HandedOff, "handed-off"),
    (RunOutcome::Answered, "answered"),
    (RunOutcome::Asked, "asked"),
    (RunOutcome::Released, "released"),
];

impl RunOutcome {
    pub const COUNT: usize = NAMES.len() + Reason::ALL.len();

    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|(outcome, _)| *outcome).chain(Reason::ALL.iter().copied().map(Self::Refused))
    }

    /// Whether the work beneath a run that ended so is to be canceled.
    pub fn calls_off(self) -> bool {
        matches!(self, Self::Canceled | Self::Refused(Reason::DeadlineExceeded))
    }

    /// Whether the caller is left without what it asked for.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Failed | Self::Error | Self::Rejected | Self::InputRequired)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Refused(reason) => reason.name(),
            _ => NAMES.iter().find(|(outcome, _)| *outcome == self).map_or("", |(_, name)| name),
        }
    }
}

impl FromStr for RunOutcome {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(outcome, _)| *outcome);
        named.or_else(|| Reason::from_name(&text.to_ascii_uppercase()).map(Self::Refused)).ok_or_else(|| {
            let names = NAMES.map(|(_, name)| name).join(", ");
            format!("{text:?} is not an outcome; use one of {names}, or a refusal's reason such as HOP_LIMIT")
        })
    }
}

impl fmt::Display for RunOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

super::serde_as_text!(RunOutcome);
