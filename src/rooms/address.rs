//! Whom a message asks for work, and in what order. It is pure.

/// Words that may stand before a name that is spoken to.
const LEADS: [&str; 17] = [
    "hey",
    "hi",
    "hello",
    "ok",
    "okay",
    "please",
    "so",
    "now",
    "also",
    "and",
    "but",
    "first",
    "then",
    "next",
    "finally",
    "afterwards",
    "meanwhile",
];
/// In a question, these may too.
const QUESTION_LEADS: [&str; 4] = ["can", "could", "would", "will"];
const LATER: [&str; 4] = ["then", "next", "finally", "afterwards"];
/// Before a name, these put it in an order that could be read either way.
const VAGUE_ORDER: [&str; 5] = ["after", "before", "once", "when", "until"];
/// After a name, these make it the subject of a statement.
const STATEMENTS: [&str; 22] = [
    "has", "had", "is", "was", "did", "does", "will", "would", "can", "could", "said", "says", "wrote", "thinks",
    "found", "made", "ran", "told", "knows", "wants", "needs", "already",
];
const COURTESIES: [&str; 5] = ["thanks", "thank", "thx", "cheers", "cc"];

/// What a name after `@` stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Named<N> {
    Agent(N),
    Person(N),
    /// All the agents.
    Everyone,
    /// Several members have that name.
    Several,
    Nobody,
}

#[derive(Debug, PartialEq)]
pub struct Address<N> {
    /// Each stage waits for the one before it. A request has the words that are meant for it.
    pub stages: Vec<Vec<(N, String)>>,
    /// The members whose names it has, outside quotes and code.
    pub mentioned: Vec<N>,
    /// Whether it is spoken to anyone by name, even to someone who is no agent or no member.
    pub is_addressed: bool,
}

/// What to write instead.
#[derive(Debug, PartialEq)]
pub struct Unclear(pub String);

struct Mention<N> {
    start: usize,
    end: usize,
    named: Named<N>,
}

/// Names that are spoken to together.
struct Group {
    mentions: std::ops::Range<usize>,
    /// Where the words that lead up to it begin.
    start: usize,
    is_later: bool,
}

/// `resolve` is given each name in lower case. `agents` are those whom `@everyone` asks.
pub fn parse<N: Clone + PartialEq>(
    text: &str,
    resolve: impl Fn(&str) -> Named<N>,
    agents: &[N],
) -> Result<Address<N>, Unclear> {
    let plain = without_quotes(text);
    let mentions = mentions(&plain, resolve);
    let groups = groups(&plain, &mentions);
    let asked = |group: &Group| {
        let each = mentions[group.mentions.clone()].iter().flat_map(|mention| match &mention.named {
            Named::Agent(name) => std::slice::from_ref(name),
            Named::Everyone => agents,
            _ => &[],
        });
        distinct(each)
    };
    let is_ordered = groups.iter().any(|group| group.is_later && !asked(group).is_empty())
        || groups.iter().skip(1).any(|group| group.is_later) && groups.iter().any(|group| !asked(group).is_empty());
    let mut stages: Vec<Vec<_>> = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let members = &mentions[group.mentions.clone()];
        let end = groups.get(index + 1).map_or(text.len(), |next| next.start);
        let words = text[members.last().map_or(end, |last| last.end.min(end))..end].trim_matches(is_filler);
        check_group(&plain, (index, group), members, words, is_ordered)?;
        if group.is_later || stages.is_empty() {
            stages.push(Vec::new());
        }
        let words = match is_ordered {
            true => format!("{} {words}", text[..groups[0].start].trim()).trim().into(),
            false if groups.len() == 1 && group.start == 0 && !words.is_empty() => words.into(),
            false => text.trim().to_owned(),
        };
        for name in asked(group) {
            stages
                .last_mut()
                .filter(|stage| stage.iter().all(|(other, _)| *other != name))
                .into_iter()
                .for_each(|stage| stage.push((name.clone(), words.clone())));
        }
    }
    stages.retain(|stage| !stage.is_empty());
    if !stages.is_empty() {
        check_order_words(&plain, &mentions)?;
    }
    let mentioned = distinct(mentions.iter().flat_map(|mention| match &mention.named {
        Named::Agent(name) | Named::Person(name) => std::slice::from_ref(name),
        Named::Everyone => agents,
        _ => &[],
    }));
    Ok(Address { stages, mentioned, is_addressed: !groups.is_empty() })
}

/// Every name that is mentioned outside quotes and code, in lower case.
pub fn names_in(text: &str) -> Vec<String> {
    let plain = without_quotes(text);
    mentions(&plain, |_| Named::<()>::Nobody)
        .iter()
        .map(|mention| plain[mention.start + 1..mention.end].into())
        .collect()
}

fn check_group<N>(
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
        None if words.is_empty() => unclear(format!("say what each is to do, as in {EXAMPLE}")),
        None if index > 0 && !group.is_later => {
            unclear(format!("begin each later step with \"then\", as in {EXAMPLE}"))
        }
        None => Ok(()),
    }
}

const EXAMPLE: &str = "\"@a do this; then @b and @c do that\"";

fn check_order_words<N>(plain: &str, mentions: &[Mention<N>]) -> Result<(), Unclear> {
    let is_vague = |mention: &&Mention<N>| {
        let before = plain[..mention.start].split_whitespace().next_back().unwrap_or_default();
        matches!(mention.named, Named::Agent(_))
            && VAGUE_ORDER.contains(&before)
            && !is_possessive(&plain[mention.end..])
    };
    mentions
        .iter()
        .find(is_vague)
        .map_or(Ok(()), |_| Err(Unclear(format!("give the steps in their order, as in {EXAMPLE}"))))
}

/// In lower case and of the same length, with every byte of quotes and code replaced.
fn without_quotes(text: &str) -> String {
    const PAIRS: [(&str, &str); 7] =
        [("```", "```"), ("``", "``"), ("`", "`"), ("\"", "\""), ("“", "”"), ("‘", "’"), ("'", "'")];
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    // So that a mark that is never closed is looked for once.
    let mut is_unclosed = [false; PAIRS.len()];
    while let Some(first) = rest.chars().next() {
        let before = plain.chars().next_back();
        let pair = PAIRS.iter().position(|(open, _)| rest.starts_with(open));
        let hidden = match pair
            .filter(|pair| !is_unclosed[*pair] && (first == '`' || !before.is_some_and(char::is_alphanumeric)))
        {
            _ if first == '>' && before.is_none_or(|before| before == '\n') => {
                Some(rest.find('\n').unwrap_or(rest.len()))
            }
            Some(pair) => {
                let ((open, close), inner) = (PAIRS[pair], &rest[PAIRS[pair].0.len()..]);
                let is_end = |at: &usize| first == '`' || !inner[at + close.len()..].starts_with(char::is_alphanumeric);
                let end = inner.match_indices(close).map(|(at, _)| at).find(is_end);
                is_unclosed[pair] = end.is_none();
                end.map(|end| open.len() + end + close.len()).or((pair == 0).then_some(rest.len()))
            }
            None => None,
        };
        match hidden {
            Some(length) => plain.extend(std::iter::repeat_n('x', length)),
            None => plain.push(first.to_ascii_lowercase()),
        }
        rest = &text[plain.len()..];
    }
    plain
}

fn mentions<N>(plain: &str, resolve: impl Fn(&str) -> Named<N>) -> Vec<Mention<N>> {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || "._-+/@".contains(character);
    let begins_word =
        |at: &usize| !plain[..*at].ends_with(|before: char| before.is_alphanumeric() || is_in_name(before));
    let found = plain.match_indices('@').map(|(at, _)| at).filter(begins_word).filter_map(|start| {
        let name = plain[start + 1..].split(|character| !is_in_name(character)).next()?;
        let name =
            Some(name.trim_end_matches(|last: char| !last.is_ascii_alphanumeric())).filter(|name| !name.is_empty())?;
        Some(Mention { start, end: start + 1 + name.len(), named: resolve(name) })
    });
    found.collect()
}

fn groups<N>(plain: &str, mentions: &[Mention<N>]) -> Vec<Group> {
    let (mut groups, mut first) = (Vec::new(), 0);
    while first < mentions.len() {
        let is_joined = |pair: &[Mention<N>]| {
            let between = &plain[pair[0].end..pair[1].start];
            !between.contains('\n') && matches!(between.replace(',', " ").trim(), "" | "and" | "&" | "+")
        };
        let last = first + mentions[first..].windows(2).take_while(|pair| is_joined(pair)).count();
        let from = first.checked_sub(1).map_or(0, |earlier| mentions[earlier].end);
        let after = &plain[mentions[last].end..mentions.get(last + 1).map_or(plain.len(), |next| next.start)];
        if let Some((lead, is_later)) =
            lead_of(&plain[from..mentions[first].start], after, (first == 0, !groups.is_empty()))
        {
            groups.push(Group { mentions: first..last + 1, start: from + lead, is_later });
        }
        first = last + 1;
    }
    groups
}

/// If the names between `before` and `after` are spoken to: where in `before` their lead begins, and whether it says
/// that they come later.
fn lead_of(before: &str, after: &str, (is_first, follows_request): (bool, bool)) -> Option<(usize, bool)> {
    let sentence = &after[..after.find(['.', '!', '?', ';', '\n']).map_or(after.len(), |end| end + 1)];
    let (is_question, next) = (sentence.ends_with('?'), after.split_whitespace().next().unwrap_or_default());
    let next = next.trim_end_matches(|last: char| !last.is_alphanumeric());
    let is_past = next.len() > 4 && next.ends_with("ed") && !next.ends_with("eed") && next != "embed";
    let is_set_off = after.starts_with([',', ':']);
    let is_statement = !is_set_off && !is_question && (STATEMENTS.contains(&next) || is_past);
    if is_possessive(after) || is_statement {
        return None;
    }
    let (mut rest, mut leads) = (before.trim_end_matches([' ', '\t', '*', '(']), Vec::new());
    loop {
        let bare = rest.trim_end_matches([' ', '\t', ',']);
        let word = &bare[bare.trim_end_matches(char::is_alphanumeric).len()..];
        let is_lead = LEADS.contains(&word) || is_question && QUESTION_LEADS.contains(&word);
        if !is_lead {
            break;
        }
        leads.push(word);
        rest = &bare[..bare.len() - word.len()];
    }
    let is_later = leads.iter().any(|word| LATER.contains(word));
    let ahead = rest.trim_end_matches([' ', '\t', '-', '*']);
    let clause = ahead.rsplit(['.', '!', '?', ';', ':', '\n']).next().unwrap_or_default();
    let begins_clause = clause.trim().is_empty() && (is_first || !ahead.is_empty());
    let stands_alone = is_set_off || sentence.trim_matches(|mark: char| !mark.is_alphanumeric()).is_empty();
    let is_courtesy = clause.split(|mark: char| !mark.is_alphanumeric()).any(|word| COURTESIES.contains(&word));
    let is_aside =
        ahead.ends_with(',') && !is_courtesy && (stands_alone || follows_request || next == "please" || is_question);
    let goes_on = follows_request && (leads.contains(&"then") || leads.contains(&"and") && !stands_alone);
    (begins_clause || is_aside || goes_on).then_some((rest.len(), is_later))
}

fn is_possessive(after: &str) -> bool {
    after.starts_with("'s") || after.starts_with("’s")
}

fn is_filler(character: char) -> bool {
    character.is_whitespace() || ",:;".contains(character)
}

fn distinct<'a, N: Clone + PartialEq + 'a>(names: impl Iterator<Item = &'a N>) -> Vec<N> {
    names.fold(Vec::new(), |mut seen, name| {
        seen.extend((!seen.contains(name)).then(|| name.clone()));
        seen
    })
}
