//! Who may be handed a conversation, and when the gateway hands one off by itself.

use super::{Claim, authorize};
use crate::config::{AgentConfig, Config, Escalation, Kind};
use crate::model::{Reason, Refusal};

/// `claim` is that of the first agent's own call to `target`, which must be allowed as well.
pub fn authorize_transfer(config: &Config, claim: &Claim, payer: &str, target: &AgentConfig) -> Result<(), Refusal> {
    let (from, to) = (&claim.owner.caller, &target.name);
    authorize(config, claim, target)?;
    if target.kind == Kind::Peer {
        return Err(Reason::InboundDenied.because(format!("{to} is a peer, which takes a bridge and no transfer")));
    }
    if from.org() != to.org() && !target.accept_transfers_from.iter().any(|pattern| pattern.matches(from)) {
        let advice = format!("{to} takes no transfers from {from}; add \"{from}\" to its accept_transfers_from");
        return Err(Reason::InboundDenied.because(advice));
    }
    match config.closed_side(to.org(), payer).filter(|_| !payer.is_empty()) {
        Some((org, other)) => Err(Reason::OrgBoundary.because(format!("{org} does not federate with {other}"))),
        None => Ok(()),
    }
}

/// The first rule that applies, and why. `unresolved` counts such turns at the end of the conversation.
pub fn escalation<'a>(rules: &'a [Escalation], text: &str, unresolved: usize) -> Option<(&'a Escalation, String)> {
    let said = words(text);
    rules.iter().find_map(|rule| {
        let keyword = rule.keywords.iter().find(|keyword| said.contains(&words(keyword)));
        let turns = rule.unresolved_turns.filter(|turns| unresolved >= *turns);
        let why = keyword.map(|keyword| format!("The caller wrote {keyword:?}."));
        Some((rule, why.or(turns.map(|turns| format!("{turns} turns in a row were not resolved.")))?))
    })
}

/// In one letter case, with one space before, between and after them.
fn words(text: &str) -> String {
    let mut spaced = String::from(" ");
    for word in text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()) {
        spaced.extend(word.chars().flat_map(char::to_uppercase).chain([' ']));
    }
    spaced
}
