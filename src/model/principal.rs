//! Who calls and is called, and the patterns that name them.

use std::fmt;
use std::str::FromStr;

use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

const ANONYMOUS: &str = "anonymous";
const PLAN: &str = "(plan)";
const LONGEST_WORD: usize = 64;

/// An app, a person, an agent or a peer: `org/name`, held in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Principal(CompactString);

/// A text that is not a name.
#[derive(Debug, thiserror::Error)]
#[error(
    "{text:?} is not {expected}; each word is 1 to 64 letters, digits or any of . _ - @ +, and starts with a letter or digit"
)]
pub struct NameError {
    text: String,
    expected: &'static str,
}

impl Principal {
    /// The caller that shows no credential. It belongs to no organization.
    pub const fn anonymous() -> Self {
        Self(CompactString::const_new(ANONYMOUS))
    }

    /// Stands for the agent in a plan's task and run, which the gateway serves itself.
    pub const fn plan() -> Self {
        Self(CompactString::const_new(PLAN))
    }

    pub fn is_plan(&self) -> bool {
        self.0 == PLAN
    }

    pub fn is_anonymous(&self) -> bool {
        self.0 == ANONYMOUS
    }

    pub fn org(&self) -> &str {
        split(&self.0).map_or("", |(org, _)| org)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A name for which `org` vouches: one word, or `org/name` in that organization.
    pub fn within(org: &str, name: &str) -> Option<Self> {
        let name: Self = if name.contains('/') { name.parse() } else { format!("{org}/{name}").parse() }.ok()?;
        (name.org() == org).then_some(name)
    }

    /// Checks an organization's name and folds its case.
    pub fn parse_org(text: &str) -> Result<CompactString, NameError> {
        is_word(text).then(|| folded(text)).ok_or_else(|| NameError::new(text, "an organization's name"))
    }
}

impl FromStr for Principal {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match split(text) {
            Some((org, name)) if is_word(org) && is_word(name) => Ok(Self(folded(text))),
            None if text.eq_ignore_ascii_case(ANONYMOUS) => Ok(Self::anonymous()),
            None if text == PLAN => Ok(Self::plan()),
            _ => Err(NameError::new(text, "a name of the form org/name")),
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

super::serde_as_text!(Principal);

/// `org/name`, `org/*`, `*` or `anonymous`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Exact(Principal),
    Org(CompactString),
    /// Everyone who has a credential.
    Any,
}

impl Pattern {
    pub fn exact(&self) -> Option<&Principal> {
        match self {
            Self::Exact(name) => Some(name),
            Self::Org(_) | Self::Any => None,
        }
    }

    /// The one organization that it names.
    pub fn org(&self) -> Option<&str> {
        match self {
            Self::Exact(name) => Some(name.org()).filter(|org| !org.is_empty()),
            Self::Org(org) => Some(org),
            Self::Any => None,
        }
    }

    /// Whether it matches anyone in `org`.
    pub fn reaches(&self, org: &str) -> bool {
        match self {
            Self::Exact(name) => name.org() == org,
            Self::Org(named) => named == org,
            Self::Any => true,
        }
    }

    pub fn matches(&self, principal: &Principal) -> bool {
        match self {
            Self::Exact(name) => name == principal,
            Self::Org(org) => org == principal.org(),
            Self::Any => !principal.is_anonymous(),
        }
    }
}

impl FromStr for Pattern {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let pattern = match text.strip_suffix("/*") {
            Some(org) => Principal::parse_org(org).map(Self::Org),
            None if text == "*" => Ok(Self::Any),
            None => text.parse().map(Self::Exact),
        };
        pattern.map_err(|_| NameError::new(text, "one of org/name, org/*, * and anonymous"))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => name.fmt(f),
            Self::Org(org) => write!(f, "{org}/*"),
            Self::Any => f.write_str("*"),
        }
    }
}

super::serde_as_text!(Pattern);

/// Whose a task is. An agent that serves two requesters cannot reach one's work while it serves the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub caller: Principal,
    pub requester: Principal,
}

impl Owner {
    /// One text for both names, which starts with the caller's.
    pub(crate) fn key(&self) -> CompactString {
        if self.caller == self.requester {
            self.caller.0.clone()
        } else {
            format_compact!("{} {}", self.caller, self.requester)
        }
    }

    pub(crate) fn from_key(key: &str) -> Result<Self, NameError> {
        let (caller, requester) = key.split_once(' ').unwrap_or((key, key));
        Ok(Self { caller: caller.parse()?, requester: requester.parse()? })
    }
}

impl NameError {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(2 * LONGEST_WORD + 2).collect(), expected }
    }
}

/// For a text this short, `split_once` takes longer to begin than this does to end.
fn split(name: &str) -> Option<(&str, &str)> {
    let slash = name.bytes().position(|byte| byte == b'/')?;
    name.get(..slash).zip(name.get(slash + 1..))
}

pub(crate) fn is_word(text: &str) -> bool {
    text.len() <= LONGEST_WORD
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-' | b'@' | b'+'))
}

fn folded(text: &str) -> CompactString {
    let mut name = CompactString::new(text);
    name.make_ascii_lowercase();
    name
}
