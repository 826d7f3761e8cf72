//! A rate that several callers share, so that the noisiest cannot have it all.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::{Principal, Rate};

/// How many refused callers have a call kept for them.
const MOST_WAITING: usize = 64;
/// How long past its `Retry-After` a call is kept for a caller.
const KEPT_FOR: Duration = Duration::from_secs(5);
/// A lower rate would forget who had its calls before it had given out another.
const LEAST_REMEMBERED: u32 = 4;

/// A bucket of calls. When it runs dry, the next ones are kept for refused callers that have had fewer than the rest.
pub struct Meter {
    calls_left: f64,
    filled: Instant,
    /// Each caller's calls, halved after each length of the rate, or of [`LEAST_REMEMBERED`] calls if that is longer.
    used: HashMap<Principal, u32, foldhash::fast::RandomState>,
    halved: Instant,
    waiting: Vec<(Principal, Instant)>,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self { calls_left: f64::MAX, filled: now, used: HashMap::default(), halved: now, waiting: Vec::new() }
    }

    /// The error is how long `caller` should wait.
    pub fn check(&mut self, rate: Rate, caller: &Principal, now: Instant) -> Result<(), Duration> {
        let each = rate.per.as_secs_f64() / f64::from(rate.calls);
        self.calls_left =
            (self.calls_left + now.saturating_duration_since(self.filled).as_secs_f64() / each).min(rate.calls.into());
        self.filled = now;
        if now.saturating_duration_since(self.halved) >= rate.per.max(rate.per * LEAST_REMEMBERED / rate.calls) {
            self.used.retain(|_, calls| std::mem::replace(calls, *calls / 2) > 1);
            self.halved = now;
        }
        self.waiting.retain(|(other, until)| *until > now && other != caller);
        let used = |name: &Principal| self.used.get(name).copied().unwrap_or(0);
        let kept = self.waiting.iter().filter(|(other, _)| used(other) < used(caller)).count();
        // A full bucket serves anyone, unless its only call is kept for another.
        let missing = (kept as f64 + 1.0).min(rate.calls.max(2).into()) - self.calls_left;
        if missing <= 0.0 {
            return Ok(());
        }
        let wait = Duration::from_secs_f64(missing * each);
        self.waiting.extend((self.waiting.len() < MOST_WAITING).then(|| (caller.clone(), now + wait + KEPT_FOR)));
        Err(wait)
    }

    /// After [`Self::check`] has passed.
    pub fn take(&mut self, caller: &Principal) {
        self.calls_left -= 1.0;
        *self.used.entry(caller.clone()).or_default() += 1;
    }
}
