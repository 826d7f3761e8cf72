//! Durations and sizes as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::model::serde_as_text;

const LONGEST_SPAN: Duration = Duration::from_hours(100 * 366 * 24);

/// A length of time above zero, such as `30s`, `5m` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The parser would read `5M` as five months.
        if text.contains('M') {
            return Err(format!("{text:?} could mean minutes or months; write it like \"5m\" or \"150d\""));
        }
        match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
            Ok(span) if span.as_millis() == 0 || span > LONGEST_SPAN => {
                Err(format!("{text:?} must be above zero, from 1ms to 100 years"))
            }
            Ok(span) => Ok(Self(span)),
            Err(_) => Err(format!("{text:?} is not a duration; write it like \"30s\", \"5m\" or \"7d\"")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
        let (unit, length) = units.into_iter().find(|(_, length)| millis.is_multiple_of(*length)).unwrap_or(("ms", 1));
        write!(f, "{}{unit}", millis / length)
    }
}

serde_as_text!(Span);

/// A number of bytes above zero, such as `64KiB` or `72MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.trim().parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
        let size = bytes.filter(|bytes| *bytes > 0).map(Self);
        size.ok_or_else(|| format!("{text:?} is not a size; write it like \"64KiB\" or \"72MiB\""))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        let (unit, bytes) = units.into_iter().find(|(_, bytes)| self.0.is_multiple_of(*bytes)).unwrap_or(("B", 1));
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

serde_as_text!(Size);

macro_rules! schema_as_text {
    ($($type:ty = $name:literal, $description:literal;)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "description": $description})
            }
        }
    )*};
}

schema_as_text! {
    Span = "Duration", "A length of time, such as 30s, 5m or 7d.";
    Size = "Size", "A number of bytes, such as 64KiB or 72MiB.";
    crate::model::Money = "Amount", "A decimal amount with at most six places, such as 0.002.";
    crate::model::Rate = "Rate", "Calls in a length of time, such as 100/s, 60/m, 1000/h or 5000/d.";
    crate::model::Period = "Period", "A year, month or day in UTC, such as 2027-01, or two with .. between them.";
    crate::model::Pattern = "Pattern", "org/name, org/*, * or anonymous.";
    crate::model::Principal = "Name", "org/name.";
}
