//! Strings that have escapes. They are read a window at a time, since a branch for each escape is mostly mispredicted.

use std::borrow::Cow;

use wide::u8x16;

use super::text::{is_control, plain_length};

/// As many bytes as a mask has bits.
const WINDOW: usize = 64;
/// An escape that begins within this much of a window ends in it.
const STEP: usize = WINDOW - br"\u0000".len();
const EVEN: u64 = 0x5555_5555_5555_5555;

/// How many bytes come before the first quote that is not escaped, control character or wrong escape.
#[inline(never)]
pub(super) fn escaped_length(bytes: &[u8]) -> usize {
    let mut passed = 0;
    loop {
        let (rest, mut padded) = (bytes.get(passed..).unwrap_or_default(), [0; WINDOW]);
        let window = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let escaped = openers(mask(window, |block| any_of(block, b"\\"))) << 1;
        let hex = mask(window, |block| between(block, b'0', b'9') | between(block | u8x16::splat(0x20), b'a', b'f'));
        let unicode = mask(window, |block| any_of(block, b"u")) & hex >> 1 & hex >> 2 & hex >> 3 & hex >> 4;
        let right = unicode | mask(window, |block| any_of(block, br#""\/bfnrt"#));
        let ends = mask(window, |block| any_of(block, b"\"") | is_control(block));
        match (ends & !escaped | (escaped & !right) >> 1).trailing_zeros() as usize {
            stop if stop < STEP => return passed + stop,
            _ if escaped == 0 => passed += plain_length(rest),
            _ => passed += STEP + (escaped >> STEP & 1) as usize,
        }
    }
}

/// The backslashes that begin an escape: every other one of each run. Adding a run's first bit to it clears the run.
fn openers(backslashes: u64) -> u64 {
    let even_starts = backslashes & !(backslashes << 1) & EVEN;
    let odd_runs = backslashes & backslashes.wrapping_add(even_starts);
    backslashes & (odd_runs ^ EVEN)
}

#[inline(always)]
fn mask(window: &[u8; WINDOW], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let blocks = window.as_chunks().0.iter().rev();
    blocks.fold(0, |mask, block| mask << 16 | u64::from(test(u8x16::from_array(*block)).to_bitmask()))
}

#[inline(always)]
fn any_of<const N: usize>(block: u8x16, bytes: &[u8; N]) -> u8x16 {
    bytes.iter().fold(u8x16::splat(0), |found, byte| found | block.simd_eq(u8x16::splat(*byte)))
}

#[inline(always)]
fn between(block: u8x16, low: u8, high: u8) -> u8x16 {
    block.simd_eq(block.max(u8x16::splat(low)).min(u8x16::splat(high)))
}

/// Bytes that are the same for every spelling of a valid string's content, and differ for any other.
/// Only `\u` and `\/` have other spellings, so the common escapes stay as they are.
pub(in crate::protocol) fn one_spelling(content: &[u8]) -> Cow<'_, [u8]> {
    let (mut spelled, mut copied) = (Vec::new(), 0);
    for at in memchr::memchr2_iter(b'u', b'/', content) {
        if at < copied || content[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0 {
            continue;
        }
        spelled.reserve(content.len() - copied);
        spelled.extend_from_slice(&content[copied..at - 1]);
        copied = at - 1 + respell(&content[at - 1..], &mut spelled);
    }
    if copied == 0 {
        return content.into();
    }
    spelled.extend_from_slice(&content[copied..]);
    spelled.into()
}

/// Writes the character of the first escape, and returns how many bytes it took.
fn respell(escapes: &[u8], out: &mut Vec<u8>) -> usize {
    let units = escapes.as_chunks().0.iter().map_while(|escape: &[u8; 6]| {
        let mut unit = [0; 2];
        hex::decode_to_slice(escape.strip_prefix(br"\u")?, &mut unit).ok().map(|()| u16::from_be_bytes(unit))
    });
    match char::decode_utf16(units).next() {
        Some(Ok(character)) => {
            match ['"', '\\', '\x08', '\x0c', '\n', '\r', '\t'].iter().position(|short| *short == character) {
                Some(index) => out.extend([b'\\', br#""\bfnrt"#[index]]),
                None => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
            6 * character.len_utf16()
        }
        Some(Err(half)) => {
            out.extend(format!(r"\u{:x}", half.unpaired_surrogate()).bytes());
            6
        }
        None => {
            out.push(b'/');
            2
        }
    }
}
