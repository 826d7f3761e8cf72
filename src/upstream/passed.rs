//! The headers that pass through the gateway: extensions both ways, and those that an agent is configured to get.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::http::Headers;
use crate::protocol::Version;
use crate::vault::hide_run_tokens;

const EXTENSIONS: HeaderName = HeaderName::from_static("a2a-extensions");
const EXTENSIONS_V0_3: HeaderName = HeaderName::from_static("x-a2a-extensions");

/// It has no `Debug`, because a forwarded header may be a credential.
pub struct Passed {
    /// As the caller sent them.
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The extensions that the agent says it has activated.
    activated: OnceLock<HeaderValue>,
}

impl Passed {
    /// `None` if there is nothing to pass on.
    pub fn from_request(request: &HeaderMap, forwarded: &[HeaderName]) -> Option<Arc<Self>> {
        let is_passed = |name: &HeaderName| is_for_extensions(name) || forwarded.contains(name);
        let hidden = |value: &HeaderValue| {
            HeaderValue::from_maybe_shared(hide_run_tokens(Bytes::copy_from_slice(value.as_bytes()), None))
        };
        let headers = request.iter().filter(|(name, _)| is_passed(name));
        Self::new(headers.filter_map(|(name, value)| Some((name.clone(), hidden(value).ok()?))).collect())
    }

    fn new(headers: Vec<(HeaderName, HeaderValue)>) -> Option<Arc<Self>> {
        (!headers.is_empty()).then(|| Arc::new(Self { headers, activated: OnceLock::new() }))
    }

    pub fn to_map(&self) -> HeaderMap {
        self.headers.iter().cloned().collect()
    }

    /// A line for each header. Neither a name nor a value can hold a line break.
    pub fn to_lines(&self) -> Vec<u8> {
        self.headers
            .iter()
            .flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"])
            .flatten()
            .copied()
            .collect()
    }

    pub fn from_lines(lines: &[u8]) -> Option<Arc<Self>> {
        let header = |line: &[u8]| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
        };
        Self::new(lines.split(|byte| *byte == b'\n').filter_map(header).collect())
    }

    /// Tells the caller which extensions are active, under each name that it asked by.
    pub fn write_activated(&self, response: &mut HeaderMap) {
        let Some(activated) = self.activated.get() else { return };
        for (name, _) in self.headers.iter().filter(|(name, _)| is_for_extensions(name)) {
            response.insert(name, activated.clone());
        }
    }

    pub fn activated(&self) -> Option<&str> {
        self.activated.get()?.to_str().ok()
    }

    /// For an answer that another node has had.
    pub fn note_activated(&self, list: &str) {
        list.parse().into_iter().for_each(|list| _ = self.activated.set(list));
    }

    /// A header that the gateway has written stands alone.
    pub(super) fn write_headers(&self, version: Version, request: &mut Headers) {
        let is_free = |name: &HeaderName| !is_for_extensions(name) && request.all(name).next().is_none();
        for (name, value) in Vec::from_iter(self.headers.iter().filter(|(name, _)| is_free(name))) {
            request.add(name, value);
        }
        let lists = self.headers.iter().filter(|(name, _)| is_for_extensions(name)).map(|(_, list)| list.as_bytes());
        if let Some(list) = extensions(lists) {
            request.add(&if version == Version::V0_3 { EXTENSIONS_V0_3 } else { EXTENSIONS }, list);
        }
    }

    pub(super) fn names_user_agent(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == USER_AGENT)
    }

    pub(super) fn note_answer(&self, answer: &Headers) {
        if let Some(list) = extensions(answer.all(&EXTENSIONS).chain(answer.all(&EXTENSIONS_V0_3))) {
            let _ = self.activated.set(list);
        }
    }
}

fn is_for_extensions(name: &HeaderName) -> bool {
    name == EXTENSIONS || name == EXTENSIONS_V0_3
}

/// One list, from all the headers of either name.
fn extensions<'a>(lists: impl Iterator<Item = &'a [u8]>) -> Option<HeaderValue> {
    let lists = lists.filter_map(|list| str::from_utf8(list).ok()).filter(|list| list.is_ascii());
    let uris: indexmap::IndexSet<_> =
        lists.flat_map(|list| list.split(',')).map(str::trim).filter(|uri| !uri.is_empty()).collect();
    Vec::from_iter(uris).join(",").parse().ok().filter(|list: &HeaderValue| !list.is_empty())
}
