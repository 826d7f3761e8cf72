//! Reads JSON into the gateway's types in one pass, within the limits on what comes from outside.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::Text;
use super::cursor::{Cursor, Malformed};
use crate::protocol::{Code, ProtocolError};

/// An artifact, a message or a carried member takes up to 100 times the room of its text. Content is not counted.
const MOST_NODES: usize = 250_000;
/// For the objects that are read, which take room on the stack. Those that are carried take none.
const DEEPEST_READ: usize = 32;
const LONGEST_FLAW: usize = 300;

/// A value that can be read from JSON of any version of A2A.
pub trait Decode<'a>: Sized {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw>;
}

/// Why JSON cannot be read, after the names of the members that lead there. It is short enough to show.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(Box<str>);

#[derive(Clone)]
pub struct Reader<'a> {
    cursor: Cursor<'a>,
    nodes_left: usize,
    /// `None` for what the gateway wrote itself.
    max_depth: Option<usize>,
}

/// One value, as the text that arrived.
#[derive(Clone, Copy)]
pub(in crate::protocol) struct Raw<'a>(pub(super) &'a str);

/// A member for which `null` is a value, not an absence.
#[derive(Clone, Copy, Default)]
pub(in crate::protocol) struct Present<'a>(pub Option<Raw<'a>>);

/// A rare value, which is left to its `Deserialize`.
pub(in crate::protocol) struct Serde<T>(pub T);

impl Flaw {
    #[cold]
    pub(in crate::protocol) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().chars().take(LONGEST_FLAW).collect())
    }

    #[cold]
    fn within(self, name: &str) -> Self {
        Self::new(format_args!("{name:.100}: {self}"))
    }
}

impl From<Malformed> for Flaw {
    #[cold]
    fn from(Malformed(at): Malformed) -> Self {
        Self::new(format_args!("it is not JSON from byte {at} on"))
    }
}

impl From<serde_json::Error> for Flaw {
    fn from(error: serde_json::Error) -> Self {
        // The position counts from the start of one value, which would only mislead.
        let text = error.to_string();
        Self::new(text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause))
    }
}

impl<'a> Raw<'a> {
    pub fn get(self) -> &'a str {
        self.0
    }

    pub fn read<T: Decode<'a>>(self) -> Option<T> {
        Reader::outside(self.0, usize::MAX).whole().ok()
    }
}

impl<'a> Reader<'a> {
    /// For what a caller or an agent wrote.
    pub(in crate::protocol) fn outside(text: &'a str, max_depth: usize) -> Self {
        Self { cursor: Cursor::new(text), nodes_left: MOST_NODES, max_depth: Some(max_depth) }
    }

    pub(in crate::protocol) fn own(text: &'a str) -> Self {
        Self { cursor: Cursor::new(text), nodes_left: usize::MAX, max_depth: None }
    }

    pub(in crate::protocol) fn is_own(&self) -> bool {
        self.max_depth.is_none()
    }

    pub(in crate::protocol) fn read<T: Decode<'a>>(&mut self) -> Result<T, Flaw> {
        T::decode(self)
    }

    /// The one value that the text is.
    pub(in crate::protocol) fn whole<T: Decode<'a>>(mut self) -> Result<T, Flaw> {
        let value = self.read()?;
        self.end()?;
        self.check_depth().map(|()| value)
    }

    /// The next of the values that stand one after another, with or without commas.
    pub(in crate::protocol) fn next_value<T: Decode<'a>>(&mut self) -> Option<Result<T, Flaw>> {
        if self.cursor.peek()? == b',' {
            self.cursor.has_next(b']', false).ok()?;
        }
        Some(self.read())
    }

    pub(in crate::protocol) fn end(&mut self) -> Result<(), Flaw> {
        Ok(self.cursor.end()?)
    }

    pub(in crate::protocol) fn check_depth(&self) -> Result<(), Flaw> {
        let passed = self.max_depth.filter(|limit| self.cursor.deepest > *limit);
        passed
            .map_or(Ok(()), |limit| Err(Flaw::new(format_args!("it nests deeper than limits.max_json_depth, {limit}"))))
    }

    /// The next value's text, and what `read` makes of it if that succeeds.
    pub(in crate::protocol) fn attempt<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Result<(Raw<'a>, Option<T>), Flaw> {
        self.cursor.peek();
        let start = self.clone();
        let value = read(self);
        if value.is_none() {
            *self = start.clone();
            self.cursor.value()?;
        }
        Ok((Raw(self.cursor.since(&start.cursor)), value))
    }

    /// `member` gets each member's name, and must read its value.
    #[inline]
    pub(in crate::protocol) fn object(
        &mut self,
        what: &str,
        mut member: impl FnMut(&str, &mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.open(b'}', what)?;
        let mut is_first = true;
        while let Some(name) = self.next_name(std::mem::take(&mut is_first))? {
            member(&name, self).map_err(|flaw| flaw.within(&name))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn next_name(&mut self, is_first: bool) -> Result<Option<Cow<'a, str>>, Flaw> {
        if self.cursor.has_next(b'}', is_first)? { unescaped(self.cursor.name()?).map(Some) } else { Ok(None) }
    }

    #[inline]
    pub(in crate::protocol) fn array(
        &mut self,
        what: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.open(b']', what)?;
        let mut is_first = true;
        while self.cursor.has_next(b']', std::mem::take(&mut is_first))? {
            item(self)?;
        }
        Ok(())
    }

    pub(in crate::protocol) fn count_node(&mut self) -> Result<(), Flaw> {
        let too_many = || Flaw::new(format_args!("there are more than {MOST_NODES} artifacts, messages and members"));
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or_else(too_many)?;
        Ok(())
    }

    #[inline(never)]
    fn open(&mut self, closer: u8, what: &str) -> Result<(), Flaw> {
        if self.cursor.depth >= DEEPEST_READ {
            return Err(Flaw::new(format_args!("{what} cannot stand this deep")));
        }
        if self.cursor.opens(closer) { Ok(()) } else { Err(self.expected(what)) }
    }

    #[cold]
    #[inline(never)]
    fn expected(&mut self, what: &str) -> Flaw {
        let found = match self.cursor.value().map(str::as_bytes) {
            Ok([b'{', ..]) => "an object",
            Ok([b'[', ..]) => "a list",
            Ok([b'"', ..]) => "a string",
            Ok(b"true" | b"false") => "a boolean",
            Ok(b"null") => "null",
            Ok(_) => "a number",
            Err(malformed) => return malformed.into(),
        };
        Flaw::new(format_args!("expected {what}, not {found}"))
    }
}

#[inline]
fn unescaped((text, has_escapes): (&str, bool)) -> Result<Cow<'_, str>, Flaw> {
    if has_escapes { unescape(text).map(Cow::Owned) } else { Ok(text.into()) }
}

#[cold]
fn unescape(text: &str) -> Result<String, Flaw> {
    Ok(serde_json::from_str(&format!("\"{text}\""))?)
}

impl<'a> Decode<'a> for Raw<'a> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        Ok(Self(json.cursor.value()?))
    }
}

impl<'a> Decode<'a> for Present<'a> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        json.read().map(|value| Self(Some(value)))
    }
}

/// Ignores any value.
impl Decode<'_> for () {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.read::<Raw>().map(drop)
    }
}

impl Decode<'_> for bool {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        match json.cursor.peek() {
            Some(b't' | b'f') => Ok(json.cursor.value()? == "true"),
            _ => Err(json.expected("true or false")),
        }
    }
}

impl<'a> Decode<'a> for Cow<'a, str> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        if json.cursor.peek() == Some(b'"') { unescaped(json.cursor.string()?) } else { Err(json.expected("a string")) }
    }
}

impl Decode<'_> for Text {
    #[inline(never)]
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.read::<Cow<str>>().map(Self::from)
    }
}

impl Decode<'_> for String {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.read().map(Cow::into_owned)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    #[inline]
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        if json.cursor.peek() == Some(b'n') { json.read().map(|()| None) } else { json.read().map(Some) }
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Box<T> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        json.read().map(Self::new)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Vec<T> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        let mut items = Self::new();
        json.array("a list", |json| json.read().map(|item| items.push(item)))?;
        Ok(items)
    }
}

impl<T: DeserializeOwned> Decode<'_> for Serde<T> {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        Ok(Self(serde_json::from_str(json.cursor.value()?)?))
    }
}

impl Decode<'_> for Box<serde_json::value::RawValue> {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        json.read().map(|Serde(value)| value)
    }
}

/// Declares an object as it arrives: each listed member under any of its names, and all others in `extra`.
macro_rules! wire_object {
    ($vis:vis struct $name:ident $(<$life:lifetime>)? ($what:literal) {
        $($field:ident: $type:ty = $($key:literal)|+,)*
    }) => {
        #[derive(Default)]
        $vis struct $name $(<$life>)? {
            $($vis $field: $type,)*
            $vis extra: $crate::protocol::Fields,
        }

        impl<'text $(: $life, $life)?> $crate::protocol::Decode<'text> for $name $(<$life>)? {
            #[inline]
            fn decode(json: &mut $crate::protocol::Reader<'text>) -> Result<Self, $crate::protocol::Flaw> {
                let mut object = Self::default();
                json.object($what, |name, json| match name {
                    $($($key)|+ => json.read().map(|value| object.$field = value),)*
                    _ => object.extra.carry(name, json),
                })?;
                Ok(object)
            }
        }
    };
}
pub(in crate::protocol) use wire_object;

/// Protobuf's JSON writes an unset id as an empty string.
pub(in crate::protocol) fn non_empty(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.is_empty())
}

/// A caller's body as text.
pub(in crate::protocol) fn checked_text(body: &[u8]) -> Result<&str, ProtocolError> {
    simdutf8::basic::from_utf8(body).map_err(|_| Code::Parse.error("Invalid JSON: the body is not UTF-8"))
}

/// The error for a caller's text that is not JSON, or nests too deep.
pub(crate) fn check_json(text: &str, max_depth: usize) -> Result<(), ProtocolError> {
    Reader::outside(text, max_depth).whole::<()>().map_err(|flaw| match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Code::InvalidRequest.error(format!("Invalid request: {flaw}")),
        Err(cause) => Code::Parse.error(format!("Invalid JSON: {cause}")),
    })
}

pub(in crate::protocol) fn from_agent<'a, T: Decode<'a>>(json: &'a [u8], max_depth: usize) -> Result<T, String> {
    let text = simdutf8::basic::from_utf8(json).map_err(|_| "it is not UTF-8")?;
    Reader::outside(text, max_depth).whole().map_err(|flaw| flaw.to_string())
}

/// The values that the gateway has written one after another. It must not be asked for more after a flaw.
pub(crate) fn read_own<'a, T: Decode<'a>>(json: &'a [u8]) -> impl Iterator<Item = Result<T, Flaw>> {
    let mut reader = simdutf8::basic::from_utf8(json).map(Reader::own);
    std::iter::from_fn(move || reader.as_mut().map_or_else(|cause| Some(Err(Flaw::new(cause))), Reader::next_value))
}
