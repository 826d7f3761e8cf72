//! A hash of what a JSON text means: the order of members, white space and the choice of escapes do not count.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::json::{content_length, one_spelling};

/// Tells values of different kinds apart.
enum Kind {
    Literal,
    Text,
    Item,
    Member,
}

enum Open {
    Array(u128),
    Object { sum: u128, name: Option<u128> },
}

/// Of values that are known to be JSON, taken as a list. It is fast, not cryptographic.
pub fn fingerprint(mut json: &[u8]) -> u128 {
    let (mut innermost, mut around) = (Open::Array(0), SmallVec::<_, 4>::new());
    while let Some((first, mut rest)) = json.split_first() {
        let value = match first {
            b'[' | b'{' => {
                let opened = if *first == b'[' { Open::Array(1) } else { Open::Object { sum: 0, name: None } };
                around.push(std::mem::replace(&mut innermost, opened));
                None
            }
            b']' | b'}' => around.pop().map(|outer| std::mem::replace(&mut innermost, outer).hash()),
            b'"' => {
                let (length, has_escapes) = content_length(rest);
                let content = &rest[..length];
                rest = rest.get(length + 1..).unwrap_or_default();
                Some(hash(Kind::Text, &if has_escapes { one_spelling(content) } else { content.into() }))
            }
            b',' | b':' | ..=b' ' => None,
            _ => {
                let word;
                (word, rest) =
                    json.split_at(json.iter().take_while(|byte| !matches!(byte, b',' | b']' | b'}' | ..=b' ')).count());
                Some(literal(word))
            }
        };
        value.into_iter().for_each(|value| innermost.add(value));
        json = rest;
    }
    innermost.hash()
}

/// Of values that have been hashed already.
pub fn list(hashes: impl Iterator<Item = u128>) -> u128 {
    hashes.fold(0, |so_far, hash| pair(Kind::Item, so_far, hash))
}

impl Open {
    fn add(&mut self, value: u128) {
        match self {
            Self::Array(so_far) => *so_far = pair(Kind::Item, *so_far, value),
            Self::Object { sum, name } => match name.take() {
                Some(name) => *sum = sum.wrapping_add(pair(Kind::Member, name, value)),
                None => *name = Some(value),
            },
        }
    }

    fn hash(self) -> u128 {
        let (Self::Array(hash) | Self::Object { sum: hash, .. }) = self;
        hash
    }
}

/// `1.0` is `1`. Integers stay as they are, since large ones that differ could be the same double.
fn literal(word: &[u8]) -> u128 {
    let fraction = Some(word).filter(|word| word.iter().any(|byte| b".eE".contains(byte)));
    match fraction.and_then(|word| serde_json::from_slice::<f64>(word).ok()) {
        Some(number) => hash(Kind::Literal, number.to_string().as_bytes()),
        None => hash(Kind::Literal, word),
    }
}

#[inline(never)]
fn hash(kind: Kind, bytes: &[u8]) -> u128 {
    // A seed would not do: for a short input it only stands for other bytes.
    xxh3_128(bytes) ^ kind as u128
}

fn pair(kind: Kind, one: u128, other: u128) -> u128 {
    hash(kind, [one.to_le_bytes(), other.to_le_bytes()].as_flattened())
}
