//! A message's headers as the lines of HTTP/1.1, which cost far less to write and to keep than a map.

use http::{HeaderMap, HeaderName, HeaderValue};

pub struct Headers(Vec<u8>);

impl Headers {
    pub fn new() -> Self {
        Self(Vec::with_capacity(512))
    }

    /// `lines` must have been parsed as headers.
    pub(super) fn of_lines(lines: &[u8]) -> Self {
        Self(lines.to_vec())
    }

    pub(super) fn lines(&self) -> &[u8] {
        &self.0
    }

    /// Leaves out a value that no header can have, so that none can end its line.
    #[inline]
    pub fn add(&mut self, name: &HeaderName, value: impl AsRef<[u8]>) {
        self.add_line(name.as_str(), value.as_ref());
    }

    fn add_line(&mut self, name: &str, value: &[u8]) {
        if value.iter().fold(true, |is_valid, byte| is_valid & (!byte.is_ascii_control() | (*byte == b'\t'))) {
            self.0.extend_from_slice(name.as_bytes());
            self.0.extend_from_slice(b": ");
            self.0.extend_from_slice(value);
            self.0.extend_from_slice(b"\r\n");
        }
    }

    /// The values under `name`, in their order.
    pub fn all(&self, name: &HeaderName) -> impl Iterator<Item = &[u8]> {
        self.iter().filter(|(its, _)| its.eq_ignore_ascii_case(name.as_ref())).map(|(_, value)| value)
    }

    pub fn to_map(&self) -> HeaderMap {
        let typed = |(name, value)| HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok());
        let mut map = HeaderMap::new();
        // A map holds only so many.
        let _ = self.iter().filter_map(typed).try_for_each(|(name, value)| map.try_append(name, value).map(drop));
        map
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.0).filter_map(move |end| {
            let line = &self.0[std::mem::replace(&mut start, end + 1)..end];
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            Some((name, value[1..].trim_ascii()))
        })
    }
}

impl From<&HeaderMap> for Headers {
    fn from(map: &HeaderMap) -> Self {
        let mut headers = Self::new();
        map.iter().for_each(|(name, value)| headers.add(name, value));
        headers
    }
}
