//! Where the broker tells telemetry what happens, and what it shows of its own state.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Broker, Call, Reply};
use crate::config::Config;
use crate::model::{Reason, Refusal, RunOutcome, RunRecord};
use crate::telemetry::{Exchanged, Readings, TraceContext};
use crate::upstream::Directory;

impl Broker {
    /// Why it should get no new calls, if it should not.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match (self.is_draining.load(Ordering::Relaxed), self.store.is_writable()) {
            (true, _) => Some("The gateway is stopping.\n"),
            (_, false) => Some("The store cannot write.\n"),
            _ => None,
        }
    }

    pub fn metrics_page(&self) -> Result<String, std::fmt::Error> {
        let directory = self.directory.load_full();
        directory.telemetry.metrics.retain_agents(|name| name.is_plan() || directory.target(name).is_some());
        let down = directory.targets().map(|target| (&target.config.name, target.endpoint.replicas_down()));
        let open_runs = self.open_runs.lock().count();
        directory.telemetry.page(Readings {
            currency: directory.config.billing.currency.clone(),
            open_runs,
            is_store_writable: self.store.is_writable(),
            outbox_lags: self.outbox.lags(),
            replicas_down: down.filter(|(_, count)| *count > 0).map(|(name, count)| (name.clone(), count)).collect(),
        })
    }

    /// For a request that is refused before it is a call.
    pub fn count_refusal(&self, refusal: &Refusal) {
        self.directory.load().telemetry.metrics.count_refusal(refusal.reason, None);
    }

    pub(super) fn observe_run(&self, run: &Exchanged<'_>) {
        let directory = self.directory.load();
        directory.telemetry.metrics.count_run(run.record, run.outcome, run.lasted);
        report(&directory, run);
    }
}

pub(super) fn observe_refusal(directory: &Directory, call: &Call, record: &RunRecord, reason: Reason) {
    directory.telemetry.metrics.count_refusal(reason, directory.target(&call.agent).map(|_| &call.agent));
    let (trace, outcome) = (call.new_span(&directory.config), RunOutcome::Refused(reason));
    let refused = Exchanged { trace, operation: call.operation, record, outcome, lasted: Duration::ZERO, task: None };
    report(directory, &refused);
}

fn report(directory: &Directory, exchanged: &Exchanged<'_>) {
    let Exchanged { trace, record, outcome, lasted, .. } = exchanged;
    tracing::debug!(
        caller = record.owner.caller.as_str(),
        agent = record.agent.as_str(),
        outcome = outcome.name(),
        depth = record.depth,
        seconds = lasted.as_secs_f64(),
        task = record.task.map(tracing::field::display),
        trace_id = trace.trace_id(),
        "call ended"
    );
    if directory.config.telemetry.otlp.is_some() && trace.is_sampled() {
        directory.telemetry.spans.record(exchanged);
    }
}

impl Call {
    /// Beneath the run whose token it bears, or else beneath the span that its caller named.
    pub(super) fn new_span(&self, config: &Config) -> TraceContext {
        let above = self.caller.run.as_ref().map(|run| run.standing.trace).or(self.trace);
        above.map_or_else(|| TraceContext::root(config.telemetry.sample), TraceContext::child)
    }
}

impl Reply {
    pub(super) fn counted(mut self, directory: &Directory) -> Self {
        if let Self::Stream { feed, .. } = &mut self {
            feed.count_as(directory.telemetry.metrics.open_stream());
        }
        self
    }
}
