//! The rules, as pure functions: who may call whom, where a call stands in its chain, and how often.

mod access;
mod chain;
mod explain;
mod handoff;
mod rate;

pub use access::{
    Claim, as_told_to_caller, authorize, may_call, may_read_card, needs_key, org_may_call, rule_of, verdicts,
};
pub use chain::{Ask, DELEGATION_TOOL, Narrowing, Position, Vouched, place, too_many_runs, unlinked_depth};
pub use explain::{Explanation, explain};
pub use handoff::{authorize_transfer, escalation};
pub use rate::Meter;
