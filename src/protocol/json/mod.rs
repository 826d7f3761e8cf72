//! Reads the members that the gateway needs from JSON, carries the rest as text, and writes both back.

mod cursor;
mod escapes;
mod fields;
mod read;
mod text;
mod write;

pub(super) use escapes::one_spelling;
pub use fields::Fields;
pub use read::{Decode, Flaw, Reader};
pub(super) use read::{Present, Raw, Serde, checked_text, from_agent, non_empty, wire_object};
pub(crate) use read::{check_json, read_own};
pub(super) use text::content_length;
pub(crate) use text::{has_more_values, quote_large_integers};
pub use write::Encode;
pub(super) use write::{Writer, array, object, value};

/// A short text, such as an id.
pub type Text = compact_str::CompactString;
