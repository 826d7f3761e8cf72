//! Mistakes in the file, each with its line and cause.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

/// An error or a warning about the configuration.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Problem {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
}

impl Problem {
    /// A mistake that shows only when a setting is put to use.
    pub(crate) fn at_setting(file: &Path, setting: &[&str], cause: String) -> Self {
        Source::new(file, &std::fs::read_to_string(file).unwrap_or_default()).at(setting, cause)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.cause),
            None => write!(f, "{}: {}", self.file.display(), self.cause),
        }
    }
}

/// The file's text, for finding the line of a setting.
pub(super) struct Source<'a> {
    file: &'a Path,
    text: &'a str,
    line_starts: Vec<usize>,
    root: DeValue<'a>,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a Path, text: &'a str) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file, text, line_starts, root: DeValue::Table(DeTable::parse_recoverable(text).0.into_inner()) }
    }

    /// A problem at the deepest step of `path` that the file has. A step names a key, or a string in a list.
    pub fn at(&self, path: &[&str], cause: impl fmt::Display) -> Problem {
        let (mut value, mut span) = (&self.root, None);
        for step in path {
            let next = match value {
                DeValue::Table(table) => (table.get_key_value(*step))
                    .or_else(|| table.iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case(step)))
                    .map(|(key, value)| (key.span(), value)),
                DeValue::Array(items) => (items.iter())
                    .find(|item| item.get_ref().as_str().is_some_and(|text| text.eq_ignore_ascii_case(step)))
                    .map(|item| (item.span(), item)),
                _ => None,
            };
            let Some((found, inner)) = next else { break };
            (value, span) = (inner.get_ref(), Some(found));
        }
        self.problem(span, cause.to_string())
    }

    pub fn explain(&self, error: &toml::de::Error) -> Problem {
        let message = error.message();
        let mut quoted = message.split('`').skip(1).step_by(2);
        let cause = if let Some(cause) = error.span().and_then(|span| self.lookalike_in(span)) {
            cause.into()
        } else if message.starts_with("unknown variant") && message.contains("`secret`") {
            // What was written may be the token itself.
            "a token is given as { secret = \"NAME\" }, { env = \"NAME\" } or { file = \"PATH\" }, never in this file"
                .into()
        } else if let Some(given) = quoted.next().filter(|_| message.starts_with("unknown ")) {
            let known: Vec<_> = quoted.collect();
            let what = if message.starts_with("unknown field") { "setting" } else { "value" };
            match likely(given, known.iter().copied()) {
                Some(name) => format!("unknown {what} `{given}`; did you mean `{name}`?"),
                None => format!("unknown {what} `{given}`; here there can be {}", known.join(", ")),
            }
        } else if message.starts_with("invalid unquoted key") {
            "a name that has a slash needs quotes, as in [agents.\"acme/assistant\"]".into()
        } else if message.ends_with("expected a string") {
            format!("{message}; put the value in quotes")
        } else {
            message
                .replace("expected a sequence", "expected a list in [brackets]")
                .replace("missing field", "missing setting")
        };
        self.problem(error.span(), cause)
    }

    /// What a word processor or a web page puts in place of a quote or a space.
    fn lookalike_in(&self, span: Range<usize>) -> Option<&'static str> {
        let (start, end) = (span.start.saturating_sub(1), span.end.saturating_add(1));
        let near = &self.text[self.text.floor_char_boundary(start)..self.text.ceil_char_boundary(end)];
        near.trim_start_matches('\n').lines().next()?.chars().take_while(|character| *character != '#').find_map(
            |character| match character {
                '\u{2018}'..='\u{201f}' => Some("this line has curly quotes; type straight ones (\")"),
                '\u{200b}' | '\u{feff}' => Some("this line has an invisible character; type it again"),
                _ if character.is_whitespace() && !character.is_ascii() => {
                    Some("this line has a non-breaking or other special space; type a plain one")
                }
                _ => None,
            },
        )
    }

    fn problem(&self, span: Option<Range<usize>>, cause: String) -> Problem {
        let line = span.map(|span| self.line_starts.partition_point(|start| *start <= span.start));
        Problem { file: self.file.into(), line, cause }
    }
}

/// The one of `known` that `given` is most likely a misspelling of.
pub fn likely<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let given = given.to_ascii_lowercase();
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&given, name), name));
    distances.min().filter(|(distance, name)| *distance <= (name.len() / 3).clamp(1, 3)).map(|(_, name)| name)
}

/// `; did you mean …?`, or nothing.
pub fn suggestion<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    likely(given, known).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}
