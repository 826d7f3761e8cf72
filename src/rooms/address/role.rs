//! What a name is in its sentence. A doubtful one is not asked, since a run costs money.

use super::clauses::*;
use super::vocabulary::*;

pub enum Role {
    /// Its request follows it. The words that lead up to the name begin at `lead`.
    Opens {
        lead: usize,
    },
    /// Its request stands before it, as in "Review this, @atlas".
    Closes,
    /// It is spoken to, and asked nothing: "Thanks, @atlas".
    Greeted,
    Referred,
}

/// It goes from name to name, so that the work is linear.
#[derive(Default)]
pub struct Reader {
    has_read_a_name: bool,
    has_found_a_request: bool,
    /// Whether the sentence so far is a request that no name has taken.
    is_in_request: bool,
}

/// What stands before a name, as far back as the last one.
struct Before<'a> {
    /// Words such as "hey" and "ok then", the nearest first.
    leads: Vec<&'a str>,
    /// All that precedes those.
    rest: &'a str,
    /// What `rest` has of the name's own sentence.
    sentence: &'a str,
}

impl Reader {
    /// `before` and `after` reach to the neighbouring names.
    pub fn role_between(&mut self, before: &str, after: &str, is_last: bool) -> Role {
        let start = last_start(before);
        let (goes_on, sentence) = (start.is_none() && self.has_read_a_name, &before[start.unwrap_or(0)..]);
        let new_clauses = if goes_on { sentence.split_once([',', ':']).unwrap_or_default().1 } else { sentence };
        self.is_in_request = has_request(new_clauses) || goes_on && self.is_in_request;
        // The next name's sentence is not said to this one.
        let after = &after[..last_start(after).filter(|_| !is_last).unwrap_or(after.len())];
        let (lead, sentence) =
            (Before::read(before, after, self.has_found_a_request), sentence.trim_end_matches([' ', '\t', '*']));
        let is_subject = !after.starts_with([',', ':']) && is_predicate(first_sentence(after));
        let role = match () {
            () if is_possessive(after) || is_subject => Role::Referred,
            () if !is_pleasantry(after) && self.opens(&lead, after) => Role::Opens { lead: lead.rest.len() },
            () if self.closes(sentence, first_sentence(after)) => Role::Closes,
            () if self.is_greeted(&lead, sentence, after) => Role::Greeted,
            () => Role::Referred,
        };
        self.has_read_a_name = true;
        if matches!(role, Role::Opens { .. } | Role::Closes) {
            (self.has_found_a_request, self.is_in_request) = (true, false);
        }
        role
    }

    fn begins_sentence(&self, before: &Before<'_>) -> bool {
        let is_list_mark = before.sentence.strip_suffix(')').is_some_and(|number| number.parse::<u8>().is_ok());
        let has_break = !self.has_read_a_name || before.rest.contains(SENTENCE_ENDS);
        is_list_mark || before.sentence.is_empty() && has_break
    }

    /// At the start of a sentence any words will do, in any language. Elsewhere they must be known for a request.
    fn opens(&self, before: &Before<'_>, after: &str) -> bool {
        let (said, mut back) = (first_sentence(after), words(before.sentence).rev());
        let (next, last) = (words(said).next().unwrap_or_default(), back.next().unwrap_or_default());
        let has_lead = |list| before.leads.iter().any(|lead| is_among(lead, list));
        let is_set_off = after.starts_with([',', ':']);
        match () {
            () if self.has_found_a_request && has_lead(LATER) => true,
            // "Can @atlas read this?" names a piece of work, and "Can @atlas read PDFs?" does not.
            () if has_lead(MODALS) && !has_any(said, DETERMINERS) && !has_any(said, PLEAS) => false,
            () if self.begins_sentence(before) => !next.is_empty() || self.is_called_alone(before, after),
            () if is_among_any(last, &[THANKS, PRAISE, COPIES]) || is_pleasantry(before.sentence) => {
                asks(after) && (next.is_empty() || is_set_off || !is_among(last, PREPOSITIONS))
            }
            () if next.is_empty() => before.sentence.ends_with(',') && !self.is_in_request && asks(after),
            () if before.sentence.ends_with(':') => !is_among_any(last, &[PREPOSITIONS, "said says wrote"]),
            () if next == "to" => {
                is_among(last, WISHES) && (last != "like" || matches!(back.next(), Some("would" | "d")))
            }
            () if self.has_found_a_request && has_lead("and") => true,
            () if before.sentence.ends_with(',') => is_set_off || self.has_found_a_request || asks(said),
            () if is_among(last, STATES) && !self.is_in_request => asks(said),
            () => (is_appeal(said) || after.starts_with(':') && asks(said)) && !binds_name(last) && !self.is_in_request,
        }
    }

    /// For a name with no words after it in its sentence.
    fn is_called_alone(&self, before: &Before<'_>, after: &str) -> bool {
        let earlier = before.rest.trim_end_matches([' ', '\t', '\n', '\r', '-', '*']);
        if earlier.is_empty() && !self.has_read_a_name {
            let is_bare = after.chars().all(|mark| SENTENCE_ENDS.contains(&mark) || " \t\r,:*".contains(mark));
            return words(after).next().is_some() || is_bare && before.leads.iter().all(|lead| is_among(lead, PLEAS));
        }
        let previous = &earlier[last_start(earlier.trim_end_matches(SENTENCE_ENDS)).unwrap_or(0)..];
        let is_material = words(previous).next().is_some() && !is_pleasantry(previous) && !previous.ends_with(':');
        let has_own_line = before.rest[earlier.len()..].contains('\n') && before.leads.is_empty();
        asks(previous) || asks(after) || has_own_line && (is_material || earlier.is_empty() && self.has_found_a_request)
    }

    fn closes(&self, before: &str, after: &str) -> bool {
        let tail: Vec<_> = words(after.split(',').next().unwrap_or_default()).collect();
        let is_condition =
            matches!(tail[..], [first, second, ..] if is_among(first, CONDITIONS) && is_among(second, YOU));
        if !is_condition && !tail.iter().all(|word| is_among_any(word, &[PLEAS, THANKS, AFTERTHOUGHTS])) {
            return false;
        }
        let (last, is_question) = (words(before).next_back().unwrap_or_default(), has_question_mark(after));
        if before.ends_with([',', '，', ':', '-', '–', '—']) || is_among(last, PLEAS) {
            let is_plea = has_any(before, PLEAS) || tail.iter().any(|word| is_among(word, PLEAS));
            let is_asking = self.is_in_request || (is_question || is_plea) && !is_among(last, THANKS);
            return is_asking && !(before.ends_with(':') && binds_name(last));
        }
        let clause = before.rsplit(',').next().unwrap_or_default();
        (self.is_in_request || is_question) && !before.ends_with('(') && !takes_name(clause)
    }

    fn is_greeted(&self, lead: &Before<'_>, before: &str, after: &str) -> bool {
        let ends_clause = words(first_sentence(after).split(',').next().unwrap_or_default()).next().is_none();
        let is_hailed = before.ends_with(',') || is_pleasantry(before) && !has_any(before, "to");
        is_hailed && ends_clause || self.begins_sentence(lead) && (ends_clause || is_pleasantry(after))
    }
}

impl<'a> Before<'a> {
    fn read(before: &'a str, after: &str, follows_request: bool) -> Self {
        // A line, or a quick message, can break off after "then".
        let before =
            Some(before.trim_end()).filter(|start| follows_request && start.ends_with(" then")).unwrap_or(before);
        let is_question = has_question_mark(first_sentence(after));
        let (mut rest, mut leads) = (before.trim_end_matches([' ', '\t', '*', '(']), Vec::new());
        loop {
            let bare = rest.trim_end_matches([' ', '\t', ',']);
            let word = &bare[bare.trim_end_matches(char::is_alphanumeric).len()..];
            if !(is_among(word, LEADS) || is_question && is_among(word, MODALS)) {
                break;
            }
            leads.push(word);
            rest = &bare[..bare.len() - word.len()];
        }
        let sentence = rest.rsplit(SENTENCE_ENDS).next().unwrap_or_default();
        Self { leads, rest, sentence: sentence.trim_matches([' ', '\t', '-', '*']) }
    }
}
