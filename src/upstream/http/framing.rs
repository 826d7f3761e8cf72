//! HTTP/1.1 as bytes (RFC 9112): a request's head, and where an answer's head and body end. No I/O.

use core::fmt::NumBuffer;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode, Uri};
use httparse::Status;

use super::Headers;
use crate::upstream::Fault;

/// For a head, and for any line between a body's chunks.
const LONGEST_HEAD: usize = 64 * 1024;
const MOST_HEADERS: usize = 128;
pub(super) const LARGEST_PIECE: u64 = 512 * 1024;
/// A message that crosses a server's close may or may not have arrived, and cannot be sent again. Servers that do
/// not say when they close do so after 2 seconds (gunicorn) or more.
const USUAL_IDLE_LIFE: Duration = Duration::from_millis(1500);
pub(super) const LONGEST_IDLE_LIFE: Duration = Duration::from_secs(4);

/// What comes next in an answer's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    UntilClose,
}

pub(super) enum Piece {
    Content(Bytes),
    Unfinished,
    End,
}

pub(super) struct Head {
    pub status: StatusCode,
    pub headers: Headers,
    pub framing: Framing,
    /// For how long after the answer the connection may be used again.
    pub idle_life: Option<Duration>,
}

pub(super) fn write_head(verb: &Method, target: &Uri, host: &str, mut headers: Headers, length: usize) -> Vec<u8> {
    if length > 0 || verb == Method::POST {
        headers.add(&CONTENT_LENGTH, length.format_into(&mut NumBuffer::new()));
    }
    let target = target.path_and_query().map_or("/", |target| target.as_str());
    let [verb, target, host] = [verb.as_str(), target, host].map(str::as_bytes);
    [verb, b" ", target, b" HTTP/1.1\r\nhost: ", host, b"\r\n", headers.lines(), b"\r\n"].concat()
}

/// Takes the head from `received` once it is whole, with any interim answers before it.
pub(super) fn read_head(received: &mut BytesMut) -> Result<Option<Head>, Fault> {
    while !received.is_empty() {
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; MOST_HEADERS];
        let mut parsed = httparse::Response::new(&mut []);
        let read =
            httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, received, &mut headers);
        let Status::Complete(length) = read.map_err(|_| not_http())? else { break };
        let is_interim = parsed.code.is_some_and(|code| code < 200 && code != 101);
        let head = if is_interim { None } else { Some(Head::of(&parsed, &received[..length]).ok_or_else(not_http)?) };
        received.advance(length);
        if head.is_some() {
            return Ok(head);
        }
    }
    if received.len() > LONGEST_HEAD { Err(not_http()) } else { Ok(None) }
}

impl Head {
    /// `text` is what was parsed.
    fn of(parsed: &httparse::Response<'_, '_>, text: &[u8]) -> Option<Self> {
        let status = StatusCode::from_u16(parsed.code?).ok()?;
        let listed = |name: &'static str| {
            let values = parsed.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            let items = values.flat_map(|header| header.value.split(|byte| *byte == b','));
            items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
        };
        let (coding, mut lengths) = (listed("transfer-encoding").next_back(), listed("content-length"));
        let length = lengths.next();
        let framing = match (coding, length) {
            _ if matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) => Framing::Length(0),
            _ if status.is_informational() => return None,
            (Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => Framing::ChunkSize,
            (Some(_), _) | (None, None) => Framing::UntilClose,
            (None, Some(length)) if length.iter().all(u8::is_ascii_digit) && lengths.all(|other| other == length) => {
                Framing::Length(str::from_utf8(length).ok()?.parse().ok()?)
            }
            (None, Some(_)) => return None,
        };
        // With both headers, something between may have taken the answer to end elsewhere.
        let keeps_alive = parsed.version == Some(1)
            && (coding.is_none() || length.is_none())
            && !listed("connection").any(|option| option.eq_ignore_ascii_case(b"close"));
        let stated = listed("keep-alive")
            .find_map(|option| str::from_utf8(option.strip_prefix(b"timeout=")?).ok()?.parse().ok());
        let idle_life =
            stated.map_or(USUAL_IDLE_LIFE, |seconds| (Duration::from_secs(seconds) / 2).min(LONGEST_IDLE_LIFE));
        let text = text.trim_ascii_start();
        let headers = Headers::of_lines(&text[memchr::memchr(b'\n', text)? + 1..]);
        Some(Self { status, headers, framing, idle_life: keeps_alive.then_some(idle_life) })
    }
}

impl Framing {
    /// The body has at least this many more bytes.
    pub fn remaining(self) -> u64 {
        if let Self::Length(left) | Self::Chunk(left) = self { left } else { 0 }
    }

    pub fn next(&mut self, received: &mut BytesMut) -> Result<Piece, Fault> {
        loop {
            match self {
                Self::Length(0) => return Ok(Piece::End),
                Self::Chunk(0) => *self = Self::ChunkEnd,
                _ if received.is_empty() => return Ok(Piece::Unfinished),
                // A chunk is usually one event, which then needs no joining.
                Self::Chunk(left) if (received.len() as u64) < LARGEST_PIECE.min(*left) => {
                    return Ok(Piece::Unfinished);
                }
                Self::UntilClose => return Ok(Piece::Content(received.split().freeze())),
                Self::Length(left) | Self::Chunk(left) => {
                    let length = received.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                    *left -= length as u64;
                    return Ok(Piece::Content(received.split_to(length).freeze()));
                }
                Self::ChunkSize | Self::ChunkEnd | Self::Trailers => {
                    let Some(end) = memchr::memchr(b'\n', received) else {
                        return if received.len() > LONGEST_HEAD { Err(bad_chunk()) } else { Ok(Piece::Unfinished) };
                    };
                    *self = self.after_line(&received[..=end]).ok_or_else(bad_chunk)?;
                    received.advance(end + 1);
                }
            }
        }
    }

    fn after_line(self, line: &[u8]) -> Option<Self> {
        match (self, line) {
            (Self::ChunkEnd, b"\r\n") => Some(Self::ChunkSize),
            (Self::Trailers, b"\r\n" | b"\n") => Some(Self::Length(0)),
            (Self::Trailers, _) => Some(self),
            (Self::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line).ok()? {
                    Status::Complete((_, 0)) => Some(Self::Trailers),
                    Status::Complete((_, size)) => Some(Self::Chunk(size)),
                    Status::Partial => None,
                }
            }
            _ => None,
        }
    }
}

fn not_http() -> Fault {
    Fault::Nonsense("it is not HTTP".into())
}

fn bad_chunk() -> Fault {
    Fault::Broken("its chunks are malformed".into())
}
