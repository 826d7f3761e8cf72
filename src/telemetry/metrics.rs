//! The counts that calls add to. Past an agent's first call, none of them allocates or formats a label.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::model::{Principal, Reason, RunOutcome, RunRecord};

const RUN_SECONDS: [f64; 13] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0];
const COMMIT_SECONDS: [f64; 11] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
const DEPTHS: [f64; 8] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 8.0, 16.0];

pub struct Metrics {
    /// Only those that have been called.
    pub(super) agents: RwLock<HashMap<Principal, AgentMetrics, foldhash::fast::RandomState>>,
    /// In the order of [`Reason::ALL`].
    pub(super) refusals: [AtomicU64; Reason::ALL.len()],
    pub(super) depths: Histogram,
    pub(super) commits: Histogram,
    pub(super) streams: Gauge,
}

pub(super) struct AgentMetrics {
    /// In the order of [`RunOutcome::all`].
    pub calls: [AtomicU64; RunOutcome::COUNT],
    pub durations: Histogram,
    pub charged_millionths: AtomicU64,
}

/// Counts as an open stream until it is dropped.
pub struct OpenStream(Gauge);

impl Default for Metrics {
    fn default() -> Self {
        Self {
            agents: RwLock::default(),
            refusals: Default::default(),
            depths: Histogram::new(DEPTHS),
            commits: Histogram::new(COMMIT_SECONDS),
            streams: Gauge::default(),
        }
    }
}

impl Default for AgentMetrics {
    fn default() -> Self {
        Self { calls: Default::default(), durations: Histogram::new(RUN_SECONDS), charged_millionths: 0.into() }
    }
}

impl Metrics {
    pub fn count_run(&self, run: &RunRecord, outcome: RunOutcome, lasted: Duration) {
        self.depths.observe(run.depth.into());
        if let RunOutcome::Refused(reason) = outcome {
            self.count_refusal(reason, None);
        }
        self.update(&run.agent, |agent| {
            agent.count(outcome);
            agent.durations.observe(lasted.as_secs_f64());
            if run.charged {
                agent.charged_millionths.fetch_add(run.price.millionths().unsigned_abs(), Ordering::Relaxed);
            }
        });
    }

    /// `agent` must be in the configuration: a caller can name anything.
    pub fn count_refusal(&self, reason: Reason, agent: Option<&Principal>) {
        self.refusals[reason as usize].fetch_add(1, Ordering::Relaxed);
        if let Some(agent) = agent {
            self.update(agent, |agent| agent.count(RunOutcome::Refused(reason)));
        }
    }

    pub fn count_commit(&self, lasted: Duration) {
        self.commits.observe(lasted.as_secs_f64());
    }

    pub fn open_stream(&self) -> OpenStream {
        self.streams.inc();
        OpenStream(self.streams.clone())
    }

    pub fn retain_agents(&self, is_kept: impl Fn(&Principal) -> bool) {
        self.agents.write().retain(|name, _| is_kept(name));
    }

    fn update(&self, agent: &Principal, change: impl FnOnce(&AgentMetrics)) {
        if let Some(known) = self.agents.read().get(agent) {
            return change(known);
        }
        change(self.agents.write().entry(agent.clone()).or_default());
    }
}

impl AgentMetrics {
    fn count(&self, outcome: RunOutcome) {
        if let Some((_, calls)) = RunOutcome::all().zip(&self.calls).find(|(listed, _)| *listed == outcome) {
            calls.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}
