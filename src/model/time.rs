//! Moments in whole milliseconds.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Milliseconds since 1970, written in RFC 3339 with `Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    pub fn now() -> Self {
        Self::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// In UTC, and within the years that have four digits.
    pub(super) fn civil(self) -> DateTime {
        const YEAR_0: i64 = -62_167_219_200_000;
        Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(self.0.max(YEAR_0)).unwrap_or(jiff::Timestamp::MAX))
    }

    /// A call writes three, and a formatter would take five times as long.
    pub(crate) fn to_ascii(self) -> [u8; 24] {
        let (time, mut text) = (self.civil(), *b"0000-00-00T00:00:00.000Z");
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i16::from);
        for (digits, mut number) in [
            (0..4, time.year()),
            (5..7, month),
            (8..10, day),
            (11..13, hour),
            (14..16, minute),
            (17..19, second),
            (20..23, time.millisecond()),
        ] {
            for digit in text[digits].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
        }
        text
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let moment: jiff::Timestamp =
            text.parse().map_err(|_| format!("{text:?} is not a time like \"2027-01-31T09:30:00Z\""))?;
        Ok(Self(moment.as_millisecond()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.to_ascii()))
    }
}

super::serde_as_text!(Timestamp);
