//! Whom a message asks for work, and in what order. It is pure.

mod clauses;
mod order;
mod quotes;
mod role;
mod vocabulary;

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::ops::Range;

use clauses::{has_any, words};
use order::{check_group, check_names};
use quotes::without_quotes;
use role::{Reader, Role};
use vocabulary::LATER;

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
pub struct Address<'t, N> {
    /// Each stage waits for the one before it. A request has the words that are meant for it.
    pub stages: Vec<Vec<(N, Words<'t>)>>,
    /// The members whose names it has, outside quotes and code.
    pub mentioned: Vec<N>,
    /// The agents that it speaks to and asks nothing of, as in "Thanks, @atlas".
    pub greeted: Vec<N>,
    /// Whether it asks anyone by name, or greets someone who is no agent or no member.
    pub is_addressed: bool,
}

impl<N> Default for Address<'_, N> {
    fn default() -> Self {
        Self { stages: Vec::new(), mentioned: Vec::new(), greeted: Vec::new(), is_addressed: false }
    }
}

impl<N: PartialEq> Address<'_, N> {
    /// Whether it asks nobody by name, and is not spoken to someone else.
    pub fn is_open_to(&self, agent: &N) -> bool {
        !self.is_addressed && (self.greeted.is_empty() || self.greeted.contains(agent))
    }

    pub fn asked(&self) -> impl Iterator<Item = &N> {
        self.stages.iter().flatten().map(|(agent, _)| agent)
    }
}

/// What is meant for one agent. It is borrowed, since any number of requests can share the same long text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Words<'t> {
    /// In ordered work, what was said before the first step.
    preamble: &'t str,
    own: &'t str,
}

impl<'t> From<&'t str> for Words<'t> {
    fn from(own: &'t str) -> Self {
        Self { preamble: "", own }
    }
}

impl fmt::Display for Words<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.preamble.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", self.preamble, self.own)
    }
}

/// What to write instead.
#[derive(Clone, Debug, PartialEq)]
pub struct Unclear(pub String);

struct Mention<N> {
    start: usize,
    end: usize,
    named: Named<N>,
}

impl<N> Mention<N> {
    fn agents<'a>(&'a self, everyone: &'a [N]) -> &'a [N] {
        match &self.named {
            Named::Agent(name) => std::slice::from_ref(name),
            Named::Everyone => everyone,
            _ => &[],
        }
    }
}

/// Names that are spoken to together.
struct Group {
    mentions: Range<usize>,
    /// Where the words that lead up to it begin.
    start: usize,
    is_later: bool,
    /// Its request stands before it, as in "Review this, @atlas".
    is_closing: bool,
}

/// `resolve` is given each name in lower case. `agents` are those whom `@everyone` asks.
pub fn parse<'t, N: Clone + Eq + Hash>(
    text: &'t str,
    resolve: impl Fn(&str) -> Named<N>,
    agents: &[N],
) -> Result<Address<'t, N>, Unclear> {
    if !text.contains('@') {
        return Ok(Address::default());
    }
    let plain = without_quotes(text);
    let mentions = mentions(&plain, resolve);
    let (groups, greetings) = groups(&plain, &mentions);
    let asked = |group: &Group| mentions[group.mentions.clone()].iter().flat_map(|mention| mention.agents(agents));
    let asks = |group: &Group| asked(group).next().is_some();
    let is_ordered = groups.iter().any(|group| group.is_later && asks(group))
        || groups.iter().skip(1).any(|group| group.is_later) && groups.iter().any(asks);
    let (whole, preamble) = (text.trim(), groups.first().map_or("", |first| text[..first.start].trim()));
    let (mut stages, mut stage, mut in_stage) = (Vec::new(), Vec::new(), HashSet::new());
    for (index, group) in groups.iter().enumerate() {
        let members = &mentions[group.mentions.clone()];
        let end = groups.get(index + 1).map_or(text.len(), |next| next.start);
        let own = text[members.last().map_or(end, |last| last.end.min(end))..end].trim_matches(is_filler);
        check_group(&plain, (index, group), members, own, is_ordered)?;
        if group.is_later {
            stages.push(std::mem::take(&mut stage));
            in_stage.clear();
        }
        let words = match is_ordered {
            true => Words { preamble, own },
            false if groups.len() == 1 && group.start == 0 && !own.is_empty() => own.into(),
            false => whole.into(),
        };
        stage.extend(asked(group).filter(|name| in_stage.insert(*name)).map(|name| (name.clone(), words)));
    }
    stages.push(stage);
    stages.retain(|stage| !stage.is_empty());
    if !stages.is_empty() {
        check_names(&plain, &mentions, &groups)?;
    }
    let mut seen = HashSet::new();
    let named = mentions.iter().flat_map(|mention| match &mention.named {
        Named::Person(name) => std::slice::from_ref(name),
        _ => mention.agents(agents),
    });
    let mentioned = named.filter(|name| seen.insert(*name)).cloned().collect();
    seen.clear();
    let greeted = greetings.iter().flat_map(|mention| mention.agents(agents));
    let greeted: Vec<_> = greeted.filter(|name| seen.insert(*name)).cloned().collect();
    let is_addressed = !groups.is_empty() || !greetings.is_empty() && greeted.is_empty();
    Ok(Address { stages, mentioned, greeted, is_addressed })
}

fn mentions<N>(plain: &str, resolve: impl Fn(&str) -> Named<N>) -> Vec<Mention<N>> {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || "._-+/@".contains(character);
    let mut found: Vec<Mention<N>> = Vec::new();
    for (start, _) in plain.match_indices('@') {
        // Before any other @, the word is an address or a link.
        let begins_word = match plain[..start].chars().next_back() {
            Some('/') => found.last().is_some_and(|last| last.end + 1 == start),
            Some(before) => before == '.' || !before.is_alphanumeric() && !is_in_name(before),
            None => true,
        };
        if !begins_word {
            continue;
        }
        let rest = &plain[start + 1..];
        let ends_name = |(at, mark): &(usize, char)| {
            !is_in_name(*mark) || ["..", ".@", "/@"].iter().any(|end| rest[*at..].starts_with(end))
        };
        let name = &rest[..rest.char_indices().find(ends_name).map_or(rest.len(), |(at, _)| at)];
        let name = name.trim_end_matches(|last: char| !last.is_ascii_alphanumeric());
        found.extend((!name.is_empty()).then(|| Mention { start, end: start + 1 + name.len(), named: resolve(name) }));
    }
    found
}

/// Those that are asked, and the names that are only greeted.
fn groups<'m, N>(plain: &str, mentions: &'m [Mention<N>]) -> (Vec<Group>, Vec<&'m Mention<N>>) {
    let (mut groups, mut greeted, mut first, mut reader) = (Vec::new(), Vec::new(), 0, Reader::default());
    while first < mentions.len() {
        let is_joined = |pair: &[Mention<N>]| {
            let between = &plain[pair[0].end..pair[1].start];
            !between.contains('\n') && matches!(between.replace(',', " ").trim(), "" | "and" | "&" | "+" | "/")
        };
        let last = first + mentions[first..].windows(2).take_while(|pair| is_joined(pair)).count();
        let (before, after) = around(plain, mentions, first..last + 1);
        let (these, start) = (first..last + 1, mentions[first].start);
        match reader.role_between(before, after, last + 1 == mentions.len()) {
            Role::Opens { lead } => {
                let (start, leads) = (start - before.len() + lead, &before[lead..]);
                // With no name before it, "next" and "ok then" only carry the talk on. A bare "then" waits for something.
                let waits = words(leads).find(|word| *word != "and") == Some("then") || has_any(leads, "afterwards");
                let is_later = waits || first > 0 && has_any(leads, LATER);
                groups.push(Group { mentions: these, start, is_later, is_closing: false });
            }
            Role::Closes => groups.push(Group { mentions: these, start, is_later: false, is_closing: true }),
            Role::Greeted => greeted.extend(&mentions[these]),
            Role::Referred => {}
        }
        first = last + 1;
    }
    (groups, greeted)
}

/// The text on each side of these mentions, as far as the next ones.
fn around<'a, N>(plain: &'a str, mentions: &[Mention<N>], these: Range<usize>) -> (&'a str, &'a str) {
    let from = these.start.checked_sub(1).map_or(0, |earlier| mentions[earlier].end);
    let to = mentions.get(these.end).map_or(plain.len(), |next| next.start);
    (&plain[from..mentions[these.start].start], &plain[mentions[these.end - 1].end..to])
}

fn is_filler(character: char) -> bool {
    character.is_whitespace() || ",:;".contains(character)
}
