//! Writes JSON straight into the buffer that is sent or stored.

use super::text::plain_length;
use super::{Fields, Raw};
use crate::protocol::Version;

/// A value with a JSON form in each version of A2A.
pub trait Encode {
    fn encode(&self, version: Version, out: &mut Vec<u8>);

    fn to_json(&self, version: Version) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(version, &mut out);
        out
    }
}

/// Writes the members of one object.
pub(in crate::protocol) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    separator: u8,
}

pub(in crate::protocol) fn object(out: &mut Vec<u8>, members: impl FnOnce(&mut Writer<'_>)) {
    let mut writer = Writer { out, separator: b'{' };
    members(&mut writer);
    if writer.separator == b'{' {
        writer.out.push(b'{');
    }
    writer.out.push(b'}');
}

pub(in crate::protocol) fn array<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

pub(in crate::protocol) fn value(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    // Writing to memory cannot fail, and no caller passes a map whose keys are not strings.
    let _ = serde_json::to_writer(out, value);
}

#[inline(never)]
fn string(out: &mut Vec<u8>, text: &str) {
    if plain_length(text.as_bytes()) < text.len() { value(out, text) } else { quoted(out, text.as_bytes()) }
}

#[inline(never)]
fn quoted(out: &mut Vec<u8>, plain: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(plain);
    out.push(b'"');
}

impl Writer<'_> {
    /// Starts a member whose name needs no escapes. The caller writes its value.
    #[inline(always)]
    pub fn member(&mut self, name: &'static str) -> &mut Vec<u8> {
        self.out.reserve(name.len() + 4);
        self.out.extend_from_slice(&[std::mem::replace(&mut self.separator, b','), b'"']);
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    #[inline]
    pub fn put(&mut self, name: &'static str, content: &(impl serde::Serialize + ?Sized)) {
        value(self.member(name), content);
    }

    #[inline]
    pub fn put_some(&mut self, name: &'static str, content: Option<impl serde::Serialize>) {
        if let Some(content) = content {
            self.put(name, &content);
        }
    }

    #[inline(always)]
    pub fn text(&mut self, name: &'static str, text: &str) {
        string(self.member(name), text);
    }

    /// A string that needs no escapes.
    #[inline(always)]
    pub fn word(&mut self, name: &'static str, word: impl AsRef<[u8]>) {
        quoted(self.member(name), word.as_ref());
    }

    #[inline(always)]
    pub fn text_some(&mut self, name: &'static str, text: Option<&str>) {
        if let Some(text) = text {
            self.text(name, text);
        }
    }

    #[inline(always)]
    pub fn raw(&mut self, name: &'static str, json: Option<Raw<'_>>) {
        if let Some(Raw(json)) = json {
            self.member(name).extend_from_slice(json.as_bytes());
        }
    }

    /// The tag by which 0.3 tells its objects apart.
    #[inline]
    pub fn kind(&mut self, version: Version, kind: &'static str) {
        self.text_some("kind", version.pick(None, Some(kind)));
    }

    #[inline]
    pub fn fields(&mut self, fields: &Fields) {
        if !fields.is_empty() {
            self.each_of(fields);
        }
    }

    #[inline(never)]
    fn each_of(&mut self, fields: &Fields) {
        for (name, content) in fields.iter() {
            self.out.push(std::mem::replace(&mut self.separator, b','));
            string(self.out, name);
            self.out.push(b':');
            self.out.extend_from_slice(content.as_bytes());
        }
    }

    /// Writes `fields` as an object under `name`, unless there are none.
    #[inline]
    pub fn nested(&mut self, name: &'static str, fields: &Fields) {
        if !fields.is_empty() {
            object(self.member(name), |inner| inner.fields(fields));
        }
    }
}
