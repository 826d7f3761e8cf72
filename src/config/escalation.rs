//! An agent's `escalate` list.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Receiver;

/// Bounds what is read of a conversation for each message.
const MOST_TURNS: usize = 100;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Escalation {
    /// Words or phrases in a caller's message, matched whole and in any letter case.
    #[serde(default)]
    pub keywords: Vec<String>,
    /// Turns in a row that ended failed, rejected or asking for input.
    pub unresolved_turns: Option<usize>,
    /// A channel to a person, or the name of an agent or peer.
    #[schemars(with = "String")]
    pub to: Receiver,
}

impl Escalation {
    pub(super) fn flaw(&self) -> Option<&'static str> {
        match self.unresolved_turns {
            None if self.keywords.is_empty() => Some("each entry of escalate needs keywords or unresolved_turns"),
            Some(turns) if !(1..=MOST_TURNS).contains(&turns) => Some("unresolved_turns must be from 1 to 100"),
            _ if self.keywords.iter().any(|keyword| !keyword.chars().any(char::is_alphanumeric)) => {
                Some("each keyword needs a letter or a digit")
            }
            _ => None,
        }
    }
}
