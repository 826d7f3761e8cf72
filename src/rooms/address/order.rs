//! The requests that are sent back, because they do not make clear who is to work, or when.

use super::clauses::*;
use super::vocabulary::*;
use super::{Group, Mention, Named, Unclear, around};

const EXAMPLE: &str = "\"@a do this; then @b and @c do that\"";

pub(super) fn check_group<N>(
    plain: &str,
    (index, group): (usize, &Group),
    members: &[Mention<N>],
    words: &str,
    is_ordered: bool,
) -> Result<(), Unclear> {
    let written = |mention: &Mention<N>| plain[mention.start..mention.end].to_owned();
    let unclear = |advice: String| Err(Unclear(advice));
    if let Some(shared) = members.iter().find(|mention| matches!(mention.named, Named::Several)) {
        return unclear(format!("several members are called {}; write it as @org/name", written(shared)));
    }
    match members.iter().find(|mention| !matches!(mention.named, Named::Agent(_) | Named::Everyone)) {
        _ if !is_ordered => Ok(()),
        Some(other) => unclear(format!("{} is no agent in this room, so no step can wait for it", written(other))),
        None if index == 0 && group.is_later => unclear(format!("say who goes first, as in {EXAMPLE}")),
        None if group.is_closing => unclear(format!("begin each step with its name, as in {EXAMPLE}")),
        None if words.is_empty() => unclear(format!("say what each is to do, as in {EXAMPLE}")),
        None if index > 0 && !group.is_later => {
            unclear(format!("begin each later step with \"then\", as in {EXAMPLE}"))
        }
        None => Ok(()),
    }
}

/// Work must not start at once, or be dropped, where the words around an agent's name suggest otherwise.
pub(super) fn check_names<N>(plain: &str, mentions: &[Mention<N>], groups: &[Group]) -> Result<(), Unclear> {
    for (index, mention) in mentions.iter().enumerate() {
        let (before, after) = around(plain, mentions, index..index + 1);
        if !matches!(mention.named, Named::Agent(_)) || is_possessive(after) {
            continue;
        }
        let earlier = groups.partition_point(|group| group.mentions.end <= index);
        let follows_request = groups[..earlier].last().is_some_and(|group| group.mentions.end == index);
        if follows_request && leaves_a_choice(&mentions[index - 1].named, before) {
            return Err(Unclear("name just the agents that are to do it".into()));
        }
        let lead = &before[last_start(before).unwrap_or(0)..];
        let suggests_order = match groups.get(earlier).filter(|group| group.mentions.contains(&index)) {
            _ if earlier == 0 => false,
            Some(own) => !own.is_later && is_dependent(before, lead, after),
            None => is_dropped_step(lead, after),
        };
        if suggests_order || is_awaited(lead, after) {
            let advice = format!("give the steps in their order, as in {EXAMPLE}, or ask each in a message of its own");
            return Err(Unclear(advice));
        }
    }
    Ok(())
}

/// `between` stands between a name that is asked and the next: "@atlas or @scout", "@everyone except @scout".
fn leaves_a_choice<N>(asked: &Named<N>, between: &str) -> bool {
    let all: Vec<_> = words(between).take(3).collect();
    let excludes = all.len() < 3 && all.first().is_some_and(|first| is_among(first, EXCEPTIONS));
    all == ["or"] || excludes && matches!(asked, Named::Everyone)
}

/// Whether a later request seems to rest on an earlier one. `lead` is what `before` has of its sentence.
fn is_dependent(before: &str, lead: &str, after: &str) -> bool {
    let number =
        before.trim_end_matches([' ', '\t', '*']).strip_suffix(['.', ')']).and_then(|start| start.lines().last());
    let is_numbered = number.is_some_and(|line| line.trim().parse::<u8>().is_ok());
    let said = first_sentence(after);
    let waits =
        has_condition(said) || has_any(said, RESULTS) || words(said).next().is_some_and(|first| is_among(first, LATER));
    is_numbered || points_on(lead) || has_any(lead, LATER) || waits
}

/// For a name that is not read as asked: "draft it -> @scout check it".
fn is_dropped_step(lead: &str, after: &str) -> bool {
    let clause = lead.rsplit(',').next().unwrap_or_default();
    let is_told = words(after).next().is_some_and(|next| is_among(next, VERBS) || next.ends_with("ing"));
    let is_mistyped = lead.contains(',') && words(clause).eq(["than"]);
    words(lead).rev().take(2).any(|word| word == "then") || is_told && (points_on(clause) || is_mistyped)
}

fn points_on(lead: &str) -> bool {
    has_condition(lead) || has_any(lead, SEQUELS) || ["->", "=>", "→"].iter().any(|arrow| lead.contains(arrow))
}

/// Not the "if" of "check if it builds", nor the "when" of "when you can".
fn has_condition(text: &str) -> bool {
    let all: Vec<_> = [""].into_iter().chain(words(text)).chain([""]).collect();
    all.windows(3).any(|three| {
        let is_wondering = is_among(three[0], WONDERING) && is_among(three[1], "if when");
        is_among_any(three[1], &[VAGUE_ORDER, WAITING]) && !is_wondering && !is_among(three[2], YOU)
    })
}

/// "Deploy after @scout approved" and "wait for @scout", but not "what happened after @scout joined".
fn is_awaited(lead: &str, after: &str) -> bool {
    let mut back = words(lead).rev();
    let (last, previous) = (back.next().unwrap_or_default(), back.next().unwrap_or_default());
    let is_history = words(after).next().is_some_and(is_past)
        && (has_any(lead.trim_end().trim_end_matches("when"), QUESTION_WORDS) || is_past(previous));
    is_among(last, VAGUE_ORDER) && !is_history || previous == "wait" && is_among(last, "for on")
}
