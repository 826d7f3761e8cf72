//! The metrics' names, and the page that Prometheus reads.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Telemetry;
use crate::model::{Principal, Reason, RunOutcome};

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What is not counted as it happens, but looked up for each scrape.
#[derive(Debug)]
pub struct Readings {
    pub currency: String,
    pub open_runs: usize,
    pub is_store_writable: bool,
    /// For each kind of delivery, the age of the oldest that is pending.
    pub outbox_lags: Vec<(&'static str, Duration)>,
    pub replicas_down: Vec<(Principal, usize)>,
}

/// A copy of all that is served, so that no call waits for a lock while the page is written.
#[derive(Debug)]
struct Scrape {
    readings: Readings,
    agents: Vec<AgentScrape>,
    refusals: [u64; Reason::ALL.len()],
    depths: Histogram,
    commits: Histogram,
    streams: i64,
    dropped_spans: u64,
}

#[derive(Debug)]
struct AgentScrape {
    name: Principal,
    calls: [u64; RunOutcome::COUNT],
    durations: Histogram,
    charged_millionths: u64,
}

impl Telemetry {
    pub fn page(&self, readings: Readings) -> Result<String, fmt::Error> {
        let (metrics, read) = (&self.metrics, |count: &AtomicU64| count.load(Ordering::Relaxed));
        let agents = metrics.agents.read();
        let scrape = Scrape {
            readings,
            agents: Vec::from_iter(agents.iter().map(|(name, agent)| AgentScrape {
                name: name.clone(),
                calls: agent.calls.each_ref().map(read),
                durations: agent.durations.clone(),
                charged_millionths: read(&agent.charged_millionths),
            })),
            refusals: metrics.refusals.each_ref().map(read),
            depths: metrics.depths.clone(),
            commits: metrics.commits.clone(),
            streams: metrics.streams.get(),
            dropped_spans: self.spans.dropped(),
        };
        drop(agents);
        let (mut registry, mut page) = (Registry::with_prefix("legate"), String::new());
        registry.register_collector(Box::new(scrape));
        text::encode(&mut page, &registry).map(|()| page)
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let (out, readings) = (&mut out, &self.readings);
        let calls = self.agents.iter().flat_map(|agent| {
            RunOutcome::all().zip(agent.calls).filter(|(_, count)| *count > 0).map(|(outcome, count)| {
                ([("agent", agent.name.as_str()), ("outcome", outcome.name())], ConstCounter::new(count))
            })
        });
        family(out, "calls", "Runs that ended and calls that were refused.", calls)?;
        let durations = self.agents.iter().map(|agent| ([("agent", agent.name.as_str())], agent.durations.clone()));
        family(out, "run_duration_seconds", "From a run's admission to its end.", durations)?;
        let spend = self.agents.iter().filter(|agent| agent.charged_millionths > 0).map(|agent| {
            let amount = ConstCounter::new(agent.charged_millionths as f64 / 1e6);
            ([("agent", agent.name.as_str()), ("currency", readings.currency.as_str())], amount)
        });
        family(out, "spend", "What runs were charged, before refunds.", spend)?;
        let refusals = Reason::ALL.iter().zip(self.refusals);
        let refusals = refusals.map(|(reason, count)| ([("reason", reason.name())], ConstCounter::new(count)));
        family(out, "refusals", "The gateway's own refusals.", refusals)?;
        single(out, "run_depth", "The depth of each run that ended.", &self.depths)?;
        single(out, "open_runs", "Runs that are open.", &ConstGauge::new(readings.open_runs))?;
        single(out, "open_streams", "Callers' streams of tasks that are open.", &ConstGauge::new(self.streams))?;
        single(out, "commit_duration_seconds", "How long a task waited for a commit.", &self.commits)?;
        let is_writable = ConstGauge::new(i64::from(readings.is_store_writable));
        single(out, "store_writable", "Whether the store takes writes.", &is_writable)?;
        let lags =
            readings.outbox_lags.iter().map(|(kind, lag)| ([("kind", *kind)], ConstGauge::new(lag.as_secs_f64())));
        family(out, "outbox_lag_seconds", "The age of the oldest delivery that is pending.", lags)?;
        let down = readings.replicas_down.iter();
        let down = down.map(|(agent, count)| ([("agent", agent.as_str())], ConstGauge::new(*count)));
        family(out, "replicas_down", "Replicas that get no new conversations.", down)?;
        let dropped = ConstCounter::new(self.dropped_spans);
        single(out, "spans_dropped", "Spans that did not reach the collector.", &dropped)?;
        let version = [([("version", env!("CARGO_PKG_VERSION"))], ConstGauge::new(1))];
        family(out, "build_info", "The gateway's version.", version.into_iter())
    }
}

fn single(out: &mut DescriptorEncoder<'_>, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
    metric.encode(out.encode_descriptor(name, help, None, metric.metric_type())?)
}

/// No label needs escaping: each is a constant or a checked name.
fn family<'a, M: EncodeMetric + TypedMetric, const N: usize>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = ([(&'a str, &'a str); N], M)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, M::TYPE)?;
    series.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}
