//! The content of a message or an artifact.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::json::{self, Present, Raw, wire_object};
use super::{Decode, Encode, Fields, Flaw, Reader, Version};

/// 0.3 allows only objects as data. The official SDKs wrap other values as `{"value": …}` under this mark.
const WRAPPED_DATA_MARK: &str = "data_part_compat";
/// What a member takes beside its value.
const NAME_BYTES: usize = 16;

/// A list of parts, held as their A2A 1.0 JSON so that to append or to send them is one copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parts {
    /// The parts, with commas between them and no brackets around them. A task, its events and its messages share it.
    json: Option<Arc<Vec<u8>>>,
    /// What a caller is told about the first part that breaks the specification. An agent's parts pass as they are.
    flaw: Option<&'static str>,
}

wire_object! {
    struct WirePart<'a>("a part") {
        kind: Option<Cow<'a, str>> = "kind",
        text: Option<Raw<'a>> = "text",
        raw: Option<Raw<'a>> = "raw",
        url: Option<Raw<'a>> = "url",
        data: Present<'a> = "data",
        file: Option<WireFile<'a>> = "file",
        filename: Option<Raw<'a>> = "filename",
        media_type: Option<Raw<'a>> = "mediaType" | "media_type",
        metadata: Option<Raw<'a>> = "metadata",
    }
}

wire_object! {
    struct WireFile<'a>("a file") {
        bytes: Option<Raw<'a>> = "bytes",
        uri: Option<Raw<'a>> = "uri",
        name: Option<Raw<'a>> = "name",
        mime_type: Option<Raw<'a>> = "mimeType" | "mime_type",
    }
}

impl<'a> WirePart<'a> {
    fn prose(&self) -> Option<Raw<'a>> {
        self.text.filter(|_| self.filename.is_none_or(|name| name.get() == "\"\""))
    }
}

impl Parts {
    /// One text part.
    pub fn text(text: &str) -> Self {
        let mut json = Vec::with_capacity(text.len() + 16);
        json::object(&mut json, |part| part.text("text", text));
        Self::of(json)
    }

    /// One part with this JSON as its data.
    pub fn data(data: &RawValue) -> Self {
        let mut json = Vec::with_capacity(data.get().len() + NAME_BYTES);
        json::object(&mut json, |part| part.put("data", data));
        Self::of(json)
    }

    /// One file, whose content is given in base64.
    pub fn file(name: Option<&str>, media_type: Option<&str>, base64: &str) -> Self {
        let mut json = Vec::with_capacity(base64.len() + 128);
        json::object(&mut json, |part| {
            part.text("raw", base64);
            part.put_some("filename", name);
            part.put_some("mediaType", media_type);
        });
        Self::of(json)
    }

    /// A list of parts in any version.
    pub fn from_json(json: &str) -> Result<Self, Flaw> {
        Reader::own(json).whole()
    }

    /// The data of the first part that has any.
    pub fn to_data<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        let mut found = None;
        self.for_each(|part| found = found.take().or_else(|| serde_json::from_str(part.data.0?.get()).ok()));
        found
    }

    /// Whether any part's data is an object with this member, in any letter case.
    pub(crate) fn has_data_member(&self, name: &str) -> bool {
        let mut has = false;
        self.for_each(|part| {
            // One that cannot be read is not known to lack it.
            let members = part.data.0.filter(|data| data.get().starts_with('{')).map(Raw::read::<Fields>);
            has |= members.is_some_and(|read| {
                read.is_none_or(|members| members.iter().any(|(its, _)| its.eq_ignore_ascii_case(name)))
            });
        });
        has
    }

    /// Its files and data. Text with a file's name is a file.
    pub fn attachments(&self) -> Self {
        let mut rest = Self::default();
        self.for_each(|part| {
            if part.prose().is_none() {
                rest.push(part);
            }
        });
        rest
    }

    /// Its text without its attachments.
    pub(crate) fn to_prose(&self) -> String {
        let mut text = String::new();
        self.for_each(|part| text.extend(part.prose().and_then(Raw::read::<Cow<str>>)));
        text
    }

    /// The size of each file that it holds as bytes.
    pub fn file_sizes(&self) -> Vec<usize> {
        let mut sizes = Vec::new();
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'-' | b'_');
        if memchr::memmem::find(self.json(), b"\"raw\":").is_some() {
            self.for_each(|part| sizes.extend(part.raw.map(|raw| raw.get().bytes().filter(is_digit).count() * 3 / 4)));
        }
        sizes
    }

    pub fn count(&self) -> usize {
        json::read_own::<()>(self.json()).map_while(Result::ok).count()
    }

    pub fn is_empty(&self) -> bool {
        self.json.is_none()
    }

    pub fn append(&mut self, more: &Self) {
        if self.is_empty() {
            self.json.clone_from(&more.json);
        } else if !more.is_empty() {
            self.room_for_next(more.size()).extend_from_slice(more.json());
        }
    }

    /// The text parts, joined.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        self.for_each(|part| text.extend(part.text.and_then(Raw::read::<Cow<str>>)));
        text
    }

    /// For a person to read: text as it is, data as JSON, and a line for each file.
    pub fn describe(&self) -> String {
        let mut lines = String::new();
        let string = |raw: Option<Raw>| raw.and_then(Raw::read::<String>);
        self.for_each(|part| match (string(part.text), part.data.0) {
            (Some(text), _) => lines += &text,
            (None, Some(data)) => lines.extend([data.get(), "\n"]),
            (None, None) => {
                let name = string(part.url).or(string(part.filename)).or(string(part.media_type));
                lines += &format!("[file {}]\n", name.as_deref().unwrap_or("with no name"));
            }
        });
        lines
    }

    pub(super) fn flaw(&self) -> Option<&'static str> {
        if self.is_empty() { Some("at least one part is required") } else { self.flaw }
    }

    pub fn size(&self) -> usize {
        self.json().len()
    }

    pub(super) fn fingerprint(&self) -> u128 {
        super::fingerprint::fingerprint(self.json())
    }

    /// The parts that follow `earlier`, if these begin with them.
    pub(super) fn after(&self, earlier: &Self) -> Option<Self> {
        let rest = self.json().strip_prefix(earlier.json())?;
        Some(Self::of(rest.trim_prefix(b",").to_vec()))
    }

    fn of(json: Vec<u8>) -> Self {
        Self { json: (!json.is_empty()).then(|| Arc::new(json)), flaw: None }
    }

    fn json(&self) -> &[u8] {
        self.json.as_ref().map_or(&[], |json| json)
    }

    /// Where a further part, of about `size` bytes, must then be written.
    fn room_for_next(&mut self, size: usize) -> &mut Vec<u8> {
        let json = Arc::make_mut(self.json.get_or_insert_default());
        json.reserve(size + 1);
        if !json.is_empty() {
            json.push(b',');
        }
        json
    }

    fn for_each(&self, visit: impl FnMut(WirePart<'_>)) {
        json::read_own(self.json()).map_while(Result::ok).for_each(visit);
    }

    fn push(&mut self, mut part: WirePart<'_>) {
        let file = part.file.take().unwrap_or_default();
        let strings = [("text", part.text), ("raw", part.raw.or(file.bytes)), ("url", part.url.or(file.uri))];
        let contents = strings.iter().filter_map(|(name, content)| Some((*name, (*content)?)));
        let data = part.data.0.filter(|data| data.get() != "null" || contents.clone().next().is_none());
        if contents.clone().count() + usize::from(data.is_some()) != 1 {
            self.flaw
                .get_or_insert("each part needs exactly one of text, raw, url and data (in 0.3: text, file, data)");
        } else if contents.clone().any(|(_, content)| !content.get().starts_with('"')) {
            self.flaw.get_or_insert("a part's text, bytes or URL must be a string");
        }
        let unwrapped = part.kind.as_ref().and(data).zip(part.metadata).and_then(unwrap_data);

        let sized = contents.clone().map(|(_, content)| content).chain(data).chain(part.metadata);
        json::object(self.room_for_next(sized.map(|value| value.get().len() + NAME_BYTES).sum()), |out| {
            contents.for_each(|(name, content)| out.raw(name, Some(content)));
            if let Some((wrapper, metadata)) = &unwrapped {
                out.raw("data", wrapper.raw("value"));
                out.nested("metadata", metadata);
            } else {
                out.raw("data", data);
                out.raw("metadata", part.metadata);
            }
            out.raw("filename", part.filename.or(file.name));
            out.raw("mediaType", part.media_type.or(file.mime_type));
            out.nested("file", &file.extra);
            out.fields(&part.extra);
        });
    }
}

/// The wrapper, and the metadata without its mark.
fn unwrap_data((data, metadata): (Raw<'_>, Raw<'_>)) -> Option<(Fields, Fields)> {
    let mut metadata: Fields = metadata.read()?;
    metadata.remove(WRAPPED_DATA_MARK).filter(|mark| &**mark == "true")?;
    Some((data.read().filter(|wrapper: &Fields| wrapper.get("value").is_some())?, metadata))
}

fn encode_v0_3(part: WirePart<'_>, out: &mut Vec<u8>) {
    json::object(out, |out| {
        let metadata = part.metadata.filter(|raw| raw.get().starts_with('{'));
        let (file_extra, mut is_wrapped) = (part.file.map(|file| file.extra).unwrap_or_default(), false);
        if part.raw.is_some() || part.url.is_some() {
            out.text("kind", "file");
            json::object(out.member("file"), |file| {
                file.raw("bytes", part.raw);
                file.raw("uri", part.url);
                file.raw("name", part.filename);
                file.raw("mimeType", part.media_type);
                file.fields(&file_extra);
            });
        } else {
            out.text("kind", if part.data.0.is_some() { "data" } else { "text" });
            match (part.data.0, part.text) {
                (Some(data), _) if data.get().starts_with('{') => out.raw("data", Some(data)),
                (Some(data), _) => {
                    json::object(out.member("data"), |wrapper| wrapper.raw("value", Some(data)));
                    is_wrapped = true;
                }
                (None, Some(text)) => out.raw("text", Some(text)),
                (None, None) => out.text("text", ""),
            }
            out.raw("filename", part.filename);
            out.raw("mediaType", part.media_type);
        }
        match is_wrapped {
            true => out.member("metadata").extend_from_slice(with_wrapped_mark(metadata).as_bytes()),
            false => out.raw("metadata", metadata),
        }
        out.fields(&part.extra);
    });
}

fn with_wrapped_mark(metadata: Option<Raw<'_>>) -> String {
    let members = metadata.and_then(|raw| raw.get().strip_circumfix('{', '}')).unwrap_or_default().trim();
    let comma = if members.is_empty() { "" } else { "," };
    format!("{{{members}{comma}\"{WRAPPED_DATA_MARK}\":true}}")
}

impl Encode for Parts {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.push(b'[');
        match version {
            Version::V1_0 => out.extend_from_slice(self.json()),
            Version::V0_3 => self.for_each(|part| {
                if out.last() != Some(&b'[') {
                    out.push(b',');
                }
                encode_v0_3(part, out);
            }),
        }
        out.push(b']');
    }
}

impl From<&str> for Parts {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Parts {
    fn from(text: String) -> Self {
        Self::text(&text)
    }
}

impl Decode<'_> for Parts {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        let mut parts = Self::default();
        json.array("a list of parts", |json| json.read().map(|part| parts.push(part)))?;
        Ok(parts)
    }
}
