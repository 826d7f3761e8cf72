//! Days and months in UTC, by which money is summed.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::Timestamp;

const DAY_MILLIS: i64 = 86_400_000;
const FIRST: Date = jiff::civil::date(1970, 1, 1);

/// Days since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Day(pub i64);

/// From the start of `first` to the start of `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub first: Day,
    pub end: Day,
}

impl Day {
    pub fn of(moment: Timestamp) -> Self {
        Self(moment.millis().div_euclid(DAY_MILLIS))
    }

    pub fn start(self) -> Timestamp {
        Timestamp::from_millis(self.0.saturating_mul(DAY_MILLIS))
    }

    /// The first day of its month.
    pub fn month(self) -> Self {
        Self(self.0 + 1 - i64::from(self.date().day()))
    }

    fn date(self) -> Date {
        self.start().civil().date()
    }

    fn from_date(date: Date) -> Self {
        Self((date - FIRST).get_days().into())
    }
}

/// From 1970 to the end of the year 9999.
const FIRST_TO_LAST: i64 = 2_932_896;

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.date().fmt(f)
    }
}

impl Period {
    pub const ALL: Self = Self { first: Day(0), end: Day(FIRST_TO_LAST + 1) };
}

/// A year, a month or a day, or two of those with `..` between them, both included.
impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let one = |text: &str| {
            let numbers: Vec<i16> = text.trim().split('-').map(|number| number.parse().ok()).collect::<Option<_>>()?;
            let number = |index: usize| numbers.get(index).map_or(Some(1), |number| i8::try_from(*number).ok());
            let first = Date::new(*numbers.first().filter(|year| **year >= 1970)?, number(1)?, number(2)?).ok()?;
            let days = [first.days_in_year(), first.days_in_month().into(), 1].get(numbers.len() - 1).copied()?;
            Some(Self { first: Day::from_date(first), end: Day(Day::from_date(first).0 + i64::from(days)) })
        };
        let (from, to) = text.split_once("..").unwrap_or((text, text));
        let period = one(from).zip(one(to)).map(|(from, to)| Self { first: from.first, end: to.end });
        period
            .filter(|period| period.first < period.end)
            .ok_or_else(|| format!("{text:?} is not a period like 2027-01, 2027-01-31 or 2027-01-01..2027-01-15"))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.first, Day(self.end.0 - 1))
    }
}

super::serde_as_text!(Period);
