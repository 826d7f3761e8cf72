//! A number of calls in a length of time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const UNITS: [(&str, &str, u64); 4] =
    [("s", "second", 1), ("m", "minute", 60), ("h", "hour", 3600), ("d", "day", 86_400)];

/// Such as `100/s`. All of its calls may come at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub calls: u32,
    pub per: Duration,
}

impl Rate {
    /// What each of so many nodes may let through.
    pub(crate) fn shared_by(self, nodes: u32) -> Self {
        let calls = (self.calls / nodes).max(1);
        Self { calls, per: self.per.mul_f64(f64::from(calls * nodes) / f64::from(self.calls)) }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(calls, unit)| {
            let unit = unit.trim().to_ascii_lowercase();
            let (.., seconds) = UNITS.into_iter().find(|(_, name, _)| !unit.is_empty() && name.starts_with(&unit))?;
            Some(Self {
                calls: calls.trim().parse().ok().filter(|calls| *calls > 0)?,
                per: Duration::from_secs(seconds),
            })
        });
        rate.ok_or_else(|| format!("{text:?} is not a rate like \"100/s\", \"60/m\", \"1000/h\" or \"5000/d\""))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit =
            UNITS.into_iter().find(|(.., seconds)| *seconds == self.per.as_secs()).map_or("s", |(unit, ..)| unit);
        write!(f, "{}/{unit}", self.calls)
    }
}

super::serde_as_text!(Rate);
