//! Server-sent events, as the HTML standard defines them.

use bytes::{Buf, Bytes};

pub const MEDIA_TYPE: &str = "text/event-stream";
/// Keeps a silent stream alive.
pub const COMMENT: &[u8] = b": waiting\n\n";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Writes one event whose data is the JSON that `json` writes.
pub fn encode(out: &mut Vec<u8>, json: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(b"data: ");
    let mut from = out.len();
    json(out);
    // Carried content may be indented. In JSON a line break is only ever white space.
    while let Some(at) = memchr::memchr2(b'\n', b'\r', &out[from..]) {
        from += at;
        out[from] = b' ';
    }
    out.extend_from_slice(b"\n\n");
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event is larger than the limit")]
pub struct EventTooLarge;

/// Turns chunks of a stream, cut anywhere, into the data of its events.
pub struct Decoder {
    max_event: usize,
    chunk: Bytes,
    /// The start of a line whose end has not arrived.
    unfinished: Vec<u8>,
    data: Data,
    after_carriage_return: bool,
    at_start: bool,
}

/// Nearly every event has one data line, which is then handed on without a copy.
enum Data {
    None,
    Line(Bytes),
    Lines(Vec<u8>),
}

impl Decoder {
    pub fn new(max_event: usize) -> Self {
        let (chunk, unfinished) = Default::default();
        Self { max_event, chunk, unfinished, data: Data::None, after_carriage_return: false, at_start: true }
    }

    /// Takes the next chunk. Call it only after [`Self::next_event`] has returned `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    pub fn next_event(&mut self) -> Result<Option<Bytes>, EventTooLarge> {
        while let Some(line) = self.next_line()? {
            if line.is_empty() {
                self.at_start = false;
                if let Some(data) = self.take_data() {
                    return Ok(Some(data));
                }
            } else {
                self.read_field(line)?;
            }
        }
        Ok(None)
    }

    /// The bytes of the event that has not ended yet.
    pub fn held(&self) -> usize {
        self.unfinished.len()
            + match &self.data {
                Data::None => 0,
                Data::Line(line) => line.len(),
                Data::Lines(lines) => lines.len(),
            }
    }

    /// At the end of the stream: the data of a last event that no blank line closed. It may be cut short.
    pub fn finish(&mut self) -> Option<Bytes> {
        let line = std::mem::take(&mut self.unfinished);
        self.read_field(line.into()).ok()?;
        self.take_data()
    }

    fn next_line(&mut self) -> Result<Option<Bytes>, EventTooLarge> {
        if !self.chunk.is_empty() && std::mem::take(&mut self.after_carriage_return) && self.chunk[0] == b'\n' {
            self.chunk.advance(1);
        }
        let end = memchr::memchr2(b'\n', b'\r', &self.chunk);
        if self.unfinished.len() + end.unwrap_or(self.chunk.len()) > self.max_event.saturating_add("data: ".len()) {
            return Err(EventTooLarge);
        }
        let Some(end) = end else {
            self.unfinished.extend_from_slice(&std::mem::take(&mut self.chunk));
            return Ok(None);
        };
        self.after_carriage_return = self.chunk[end] == b'\r';
        let line = self.chunk.split_to(end);
        self.chunk.advance(1);
        if self.unfinished.is_empty() {
            return Ok(Some(line));
        }
        self.unfinished.extend_from_slice(&line);
        Ok(Some(std::mem::take(&mut self.unfinished).into()))
    }

    fn read_field(&mut self, mut line: Bytes) -> Result<(), EventTooLarge> {
        if std::mem::take(&mut self.at_start) && line.starts_with(BYTE_ORDER_MARK) {
            line.advance(BYTE_ORDER_MARK.len());
        }
        let Some(name) = [&b"data: "[..], b"data:"].into_iter().find(|name| line.starts_with(name)) else {
            return Ok(());
        };
        line.advance(name.len());
        let mut lines = match std::mem::replace(&mut self.data, Data::None) {
            Data::None if line.len() > self.max_event => return Err(EventTooLarge),
            Data::None => {
                self.data = Data::Line(line);
                return Ok(());
            }
            Data::Line(first) => Vec::from(first),
            Data::Lines(lines) => lines,
        };
        if lines.len() + line.len() >= self.max_event {
            return Err(EventTooLarge);
        }
        lines.push(b'\n');
        lines.extend_from_slice(&line);
        self.data = Data::Lines(lines);
        Ok(())
    }

    fn take_data(&mut self) -> Option<Bytes> {
        let data = match std::mem::replace(&mut self.data, Data::None) {
            Data::None => return None,
            Data::Line(line) => line,
            Data::Lines(lines) => lines.into(),
        };
        (!data.trim_ascii().is_empty()).then_some(data)
    }
}
