//! What a load has counted, and the JSON line that reports it.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use crate::Error;

/// How much of a wrong answer is reported.
const SAMPLE: usize = 2000;

#[derive(Default)]
pub struct Tally {
    micros: Vec<u64>,
    wrong: u64,
    sample: Option<String>,
}

impl Tally {
    pub fn right(&mut self, latency: Duration) {
        self.micros.push(latency.as_micros() as u64);
    }

    pub fn wrong(&mut self, answer: &[u8]) {
        self.wrong += 1;
        self.sample.get_or_insert_with(|| String::from_utf8_lossy(&answer[..answer.len().min(SAMPLE)]).into());
    }

    /// Waits for the loop of each connection, and prints their sum.
    pub async fn report(loops: Vec<JoinHandle<Result<Self, Error>>>, started: Instant) -> Result<(), Error> {
        let mut all = Self::default();
        for one in loops {
            let one = one.await??;
            all.micros.extend(one.micros);
            all.wrong += one.wrong;
            all.sample = all.sample.or(one.sample);
        }
        all.micros.sort_unstable();
        let at = |share: f64| all.micros.get((all.micros.len() as f64 * share) as usize).copied().unwrap_or(0);
        let line = serde_json::json!({
            "calls": all.micros.len(),
            "wrong": all.wrong,
            "sample": all.sample,
            "seconds": started.elapsed().as_secs_f64(),
            "p50_us": at(0.5),
            "p99_us": at(0.99),
        });
        println!("{line}");
        Ok(())
    }
}
