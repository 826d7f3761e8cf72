//! Passes over JSON text that need not know its structure.

use std::borrow::Cow;

use wide::u8x16;

use super::escapes::escaped_length;

/// How long the string that `bytes` continue is, up to its closing quote or its first flaw, and whether it has escapes.
#[inline(always)]
pub(in crate::protocol) fn content_length(bytes: &[u8]) -> (usize, bool) {
    let plain = plain_length(bytes);
    if bytes.get(plain) == Some(&b'\\') { (plain + escaped_length(&bytes[plain..]), true) } else { (plain, false) }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    // Names and ids end within three blocks.
    let mut passed = 0;
    for block in bytes.as_chunks().0.iter().take(3) {
        match special(block).to_bitmask() {
            0 => passed += block.len(),
            found => return passed + found.trailing_zeros() as usize,
        }
    }
    passed + long_plain_length(&bytes[passed..])
}

#[inline(never)]
fn long_plain_length(bytes: &[u8]) -> usize {
    let (blocks, tail) = bytes.as_chunks();
    let is_plain = |[a, b, c, d]: &&[_; 4]| (special(a) | special(b) | special(c) | special(d)).to_bitmask() == 0;
    let passed = 4 * blocks.as_chunks().0.iter().take_while(is_plain).count();
    let mut found = (passed..).zip(blocks[passed..].iter().map(|block| special(block).to_bitmask()));
    match found.find(|(_, found)| *found != 0) {
        Some((block, found)) => 16 * block + found.trailing_zeros() as usize,
        None => 16 * blocks.len() + tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count(),
    }
}

#[inline]
fn special(block: &[u8; 16]) -> u8x16 {
    let block = u8x16::from_array(*block);
    block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\')) | is_control(block)
}

#[inline(always)]
pub(super) fn is_control(block: u8x16) -> u8x16 {
    block.simd_eq(block.min(u8x16::splat(0x1f)))
}

/// For JSON that is about to be built as a tree, where each value takes a hundred times the room of its text.
pub(crate) fn has_more_values(json: &[u8], limit: usize) -> bool {
    let (mut values, mut rest) = (0, json);
    while let Some(at) = memchr::memchr2(b',', b'"', rest).filter(|_| values <= limit) {
        values += usize::from(rest[at] == b',');
        rest = if rest[at] == b'"' { after_string(&rest[at + 1..]) } else { &rest[at + 1..] };
    }
    values > limit
}

/// Puts each integer of 2^53 or more in quotes.
pub(crate) fn quote_large_integers(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut quoted, mut copied, mut rest) = (Vec::new(), 0, json);
    while let Some((byte, after)) = rest.split_first() {
        let length =
            rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')).count();
        let (start, number) = (json.len() - rest.len(), &rest[..length]);
        let digits = number.trim_prefix(b"-");
        if digits.iter().all(u8::is_ascii_digit) && (digits.len(), digits) >= (16, b"9007199254740992") {
            quoted.extend([&json[copied..start], b"\"", number, b"\""].into_iter().flatten());
            copied = start + length;
        }
        rest = if *byte == b'"' { after_string(after) } else { &rest[length.max(1)..] };
    }
    if copied == 0 {
        return json.into();
    }
    quoted.extend_from_slice(&json[copied..]);
    quoted.into()
}

/// Nothing, if the string has a flaw.
fn after_string(rest: &[u8]) -> &[u8] {
    rest[content_length(rest).0..].strip_prefix(b"\"").unwrap_or_default()
}
