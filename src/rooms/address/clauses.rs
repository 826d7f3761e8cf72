//! What kind of thing a piece of English is: a request, a question, a statement or a pleasantry.

use super::vocabulary::*;

pub const SENTENCE_ENDS: [char; 9] = ['.', '!', '?', ';', '\n', '。', '！', '？', '；'];

pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|mark: char| !mark.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub fn is_among_any(word: &str, lists: &[&str]) -> bool {
    lists.iter().any(|list| is_among(word, list))
}

pub fn has_any(text: &str, list: &str) -> bool {
    words(text).any(|word| is_among(word, list))
}

pub fn is_past(word: &str) -> bool {
    word.len() > 4 && word.ends_with("ed") && !word.ends_with("eed") && word != "embed"
}

fn is_participle(word: &str) -> bool {
    is_past(word) || word.ends_with("ing") && !word.ends_with("thing")
}

fn is_auxiliary(word: &str) -> bool {
    is_among_any(word, &[MODALS, BE, AUXILIARIES])
}

pub fn is_possessive(after: &str) -> bool {
    after.starts_with("'s") || after.starts_with("’s")
}

pub fn first_sentence(text: &str) -> &str {
    text.split_inclusive(SENTENCE_ENDS).next().unwrap_or_default()
}

/// Where the last sentence begins, if one ends in `text`. The marks in `main.rs` or in a link end none.
pub fn last_start(text: &str) -> Option<usize> {
    let mut ends = text.rmatch_indices(SENTENCE_ENDS).map(|(at, mark)| (at + mark.len(), mark));
    let is_end = |(start, mark): &(usize, &str)| {
        !matches!(*mark, "." | "?") || text[*start..].chars().next().is_none_or(char::is_whitespace)
    };
    ends.find(is_end).map(|(start, _)| start)
}

pub fn has_question_mark(sentence: &str) -> bool {
    sentence.ends_with(['?', '？'])
}

fn without_leads(clause: &str) -> Vec<&str> {
    words(clause).skip_while(|word| is_among(word, LEADS) || *word == "just").collect()
}

/// Whether any sentence of it is a request or a question.
pub fn asks(text: &str) -> bool {
    text.split_inclusive(SENTENCE_ENDS).any(|sentence| has_question_mark(sentence) || has_request(sentence))
}

pub fn has_request(sentence: &str) -> bool {
    sentence.split_inclusive([',', ':']).take_while(|clause| !is_promise(clause)).any(is_request)
}

/// The verbs that follow it are the speaker's own: "I will build it, test it and ship it".
fn is_promise(clause: &str) -> bool {
    matches!(without_leads(clause)[..], ["i" | "we", "will" | "ll" | "can", ..] | ["let", "me", ..])
}

fn is_request(clause: &str) -> bool {
    let all = without_leads(clause);
    let is_wish = all.windows(3).any(|three| is_among(three[0], WISHES) && three[1..] == ["you", "to"]);
    match all[..] {
        _ if is_wish || has_any(clause, PLEAS) || is_worded_as_question(&all) => true,
        [_] if clause.ends_with(':') => false,
        ["have", "a", "look", ..] => true,
        [wish, "your", ..] | ["i" | "we", wish, "your", ..] if is_among(wish, "need want") => true,
        [verb, ref rest @ ..] => is_among(verb, VERBS) && !is_report(rest),
        [] => false,
    }
}

/// By its order of words, since people leave the mark out: "what do you think", "can u look", "is the build green".
fn is_worded_as_question(words: &[&str]) -> bool {
    let is_helper = |word| is_auxiliary(word) || word == "do";
    match *words {
        [first, second, ..] if is_among(first, QUESTION_WORDS) => is_helper(second),
        [first, second, _, ..] if is_helper(first) && is_among(second, SUBJECTS) => !is_among(second, "who someone"),
        [first, "it" | "this" | "that" | "there", _, ..] => is_among_any(first, &[BE, MODALS]),
        [first, "the" | "my" | "our", _, .., last] => {
            is_auxiliary(first) && last == "yet"
                || is_among(first, BE) && (is_among_any(last, &[STATES, PARTICLES]) || is_participle(last))
        }
        _ => false,
    }
}

/// Whether it begins as only words to a hearer can, whatever stands before it: "please fix it", "can you look".
pub fn is_appeal(sentence: &str) -> bool {
    match words(sentence).collect::<Vec<_>>()[..] {
        [first, _, ..] if is_among(first, PLEAS) => true,
        [first, second, ..] if is_auxiliary(first) && is_among(second, YOU) => true,
        ref all => all.first().is_some_and(|first| is_among(first, QUESTION_WORDS)) && is_worded_as_question(all),
    }
}

/// Whether these words tell of the one before them: "build failed again", but not "fix failed tests".
fn is_report(rest: &[&str]) -> bool {
    let mut bare = rest.iter().take(3).take_while(|word| !is_among(word, DETERMINERS)).enumerate();
    bare.any(|(index, word)| {
        let has_no_noun = rest.get(index + 1).is_none_or(|next| is_among(next, PREPOSITIONS) || *next == "again");
        is_auxiliary(word) && *word != "s"
            || is_among_any(word, &[REPORTS, NO_COMMAND])
            || has_no_noun && (is_past(word) || is_among_any(word, &[STATES, PRAISE]))
    })
}

/// Whether the name before it is its subject: "has done it", "just finished".
pub fn is_predicate(sentence: &str) -> bool {
    let all: Vec<_> = words(sentence).skip_while(|word| is_among(word, ADVERBS)).collect();
    let is_habit = words(sentence).next().is_some_and(|first| is_among(first, "never always"));
    match all[..] {
        _ if has_question_mark(sentence) || is_worded_as_question(&all) => false,
        [] | ["have", "a", ..] | ["looks" | "seems" | "sounds", "like", ..] => false,
        [verb, ..] if is_habit && verb.strip_suffix('s').is_some_and(|stem| is_among(stem, VERBS)) => true,
        [verb, ..] => is_auxiliary(verb) || is_among(verb, REPORTS) || is_past(verb) && !has_any(sentence, PLEAS),
    }
}

/// Thanks or praise that does not go on to something else, as "great, now the docs" does.
pub fn is_pleasantry(text: &str) -> bool {
    let mut opening = words(text).skip_while(|word| is_among(word, "ok okay oh many very really looks"));
    let is_waved_off = |rest: Vec<_>| matches!(rest[..], [trifle] if is_among(trifle, TRIFLES));
    opening.next().is_some_and(|word| {
        is_among_any(word, &[THANKS, PRAISE]) || is_among(word, "no never") && is_waved_off(opening.take(2).collect())
    }) && !asks(text)
        && !text.split(SENTENCE_ENDS).flat_map(|sentence| sentence.split(',')).any(|clause| {
            words(clause).next().is_some_and(|word| is_among(word, "now but next")) || has_any(clause, "morning")
        })
}

/// Whether a name right after this word can only be a part of the same clause.
pub fn binds_name(word: &str) -> bool {
    is_auxiliary(word) || is_among_any(word, &[PREPOSITIONS, BEFORE_OBJECTS, ON_SOMEONE, REPORTS, THANKS, COPIES])
}

/// Whether a name that follows the clause with no comma is its object: "send it to", "please restart", "try asking".
pub fn takes_name(clause: &str) -> bool {
    let mut back = words(clause).rev().skip_while(|word| is_among(word, PARTICLES));
    let (last, previous) = (back.next().unwrap_or_default(), back.next().unwrap_or_default());
    let is_verb = match previous {
        "and" | "or" | "to" | "then" | "now" | "just" | "first" | "also" => is_among(last, VERBS),
        _ => previous.is_empty() || is_among_any(previous, &[SUBJECTS, PLEAS]),
    };
    let wants_object = is_verb || is_participle(last) && !is_among(previous, DETERMINERS) || binds_name(last);
    let following = words(clause).skip(1).chain([""]);
    wants_object && !is_among_any(last, &[WITHOUT_OBJECT, STATES])
        || words(clause)
            .zip(following)
            .any(|(word, next)| is_among(word, ON_SOMEONE) && !matches!(next, "me" | "us" | "it"))
}
