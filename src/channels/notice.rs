//! What a person is told, and fitting it into a service's limit.

use serde::{Deserialize, Serialize};

use crate::model::Id;

/// No service shows more of one quotation.
const LONGEST_QUOTE: usize = 16_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// What it is about. Notices with one topic share a thread.
    pub topic: Option<Topic>,
    /// It begins a new thread for its topic.
    pub opens: bool,
    /// The gateway's own words, on one line.
    pub heading: String,
    /// Other people's words, each under a label.
    quotes: Vec<(String, String)>,
    /// The reply page. A notice without one only keeps a chat's readers informed.
    pub link: Option<String>,
    /// Even with no link.
    pub takes_replies: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: Id,
    /// How often it had been moved, which tells two stays at one destination apart.
    pub moves: usize,
}

impl Notice {
    pub fn new(topic: Option<Topic>, heading: impl Into<String>) -> Self {
        Self { topic, opens: false, heading: heading.into(), quotes: Vec::new(), link: None, takes_replies: false }
    }

    pub fn quoting(mut self, label: &str, text: &str) -> Self {
        let text = text.trim().chars().take(LONGEST_QUOTE + 1).collect::<String>().replace("\r\n", "\n");
        let text = text.replace(['\r', '\u{2028}', '\u{2029}'], "\n");
        let text = text.replace(|character: char| character.is_control() && !"\n\t".contains(character), " ");
        self.quotes.extend((!text.is_empty()).then(|| (label.into(), text)));
        self
    }

    /// The quotations, escaped, in at most `room` UTF-16 units. The longest are cut first, so that each is shown.
    pub(super) fn quotes_within(&self, room: usize, escape: impl Fn(&str) -> String) -> String {
        let mut longest = LONGEST_QUOTE.min(room);
        loop {
            let quotes: Vec<_> = self.quotes.iter().map(|(label, text)| quote(label, text, longest)).collect();
            let escaped = escape(&quotes.join("\n"));
            if length(&escaped) <= room || longest == 0 {
                return escaped;
            }
            longest = longest * 9 / 10;
        }
    }

    /// The heading and the quotations as a block of code, in which the chat services read no markup.
    pub(super) fn fenced_within(&self, room: usize) -> String {
        let heading = format!("`{}`", self.heading);
        let room = room.saturating_sub(length(&heading) + "\n```\n\n```".len());
        // The invisible space keeps backticks from closing the block.
        match self.quotes_within(room, |text| text.replace('`', "`\u{200b}")) {
            quotes if quotes.is_empty() => heading,
            quotes => format!("{heading}\n```\n{quotes}\n```"),
        }
    }
}

/// In UTF-16 units, which is never less than any service's own count.
pub(super) fn length(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Indented, so that none of its lines can pass for another's.
fn quote(label: &str, text: &str, longest: usize) -> String {
    let (shown, cut) = text.char_indices().nth(longest).map_or((text, ""), |(end, _)| (&text[..end], " […]"));
    format!("{label}: {}{cut}", shown.replace('\n', "\n    "))
}
