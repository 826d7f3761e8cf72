//! A hash of what a JSON text means: the order of members, white space and the choice of escapes do not count.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use xxhash_rust::xxh3::xxh3_128_with_seed;

struct Fingerprint(u128);

/// Tells values of different kinds apart.
enum Kind {
    Literal,
    Number,
    Text,
    Item,
    Member,
}

/// It is fast, not cryptographic.
pub fn fingerprint(json: &[u8]) -> u128 {
    // As numbers, large integers that differ could be read as the same double.
    let exact = super::quote_large_integers(json);
    let parsed = simdutf8::basic::from_utf8(&exact).ok().and_then(|text| serde_json::from_str(text).ok());
    // What serde refuses, such as half a surrogate pair, is still the same as its own repeat.
    parsed.unwrap_or_else(|| hash(Kind::Literal, json)).0
}

fn hash(kind: Kind, bytes: &[u8]) -> Fingerprint {
    Fingerprint(xxh3_128_with_seed(bytes, kind as u64))
}

fn pair(kind: Kind, one: u128, other: u128) -> u128 {
    hash(kind, [one.to_le_bytes(), other.to_le_bytes()].as_flattened()).0
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Hasher)
    }
}

struct Hasher;

impl<'de> Visitor<'de> for Hasher {
    type Value = Fingerprint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Fingerprint, E> {
        Ok(hash(Kind::Literal, b""))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Fingerprint, E> {
        Ok(hash(Kind::Literal, &[value.into()]))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Fingerprint, E> {
        Ok(hash(Kind::Number, value.to_string().as_bytes()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Fingerprint, E> {
        Ok(hash(Kind::Number, value.to_string().as_bytes()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Fingerprint, E> {
        Ok(hash(Kind::Number, value.to_string().as_bytes()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Fingerprint, E> {
        Ok(hash(Kind::Text, value.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Fingerprint, A::Error> {
        let mut so_far = 1;
        while let Some(Fingerprint(item)) = items.next_element()? {
            so_far = pair(Kind::Item, so_far, item);
        }
        Ok(Fingerprint(so_far))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Fingerprint, A::Error> {
        let mut sum = 0_u128;
        while let Some((Fingerprint(name), Fingerprint(value))) = members.next_entry()? {
            sum = sum.wrapping_add(pair(Kind::Member, name, value));
        }
        Ok(Fingerprint(sum))
    }
}
