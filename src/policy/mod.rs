//! The rules, as pure functions: who may call whom, and where a call stands in its chain.

mod access;
mod chain;

pub use access::{Claim, as_told_to_caller, authorize, may_call, may_read_card, needs_key, rule_of, verdicts};
pub use chain::{Ask, DELEGATION_TOOL, Narrowing, Position, place, unlinked_depth};
