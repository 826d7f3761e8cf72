//! Stays in touch with the agent until the task stops: by its stream, by subscribing again, or by polling.
//!
//! The message itself is never sent twice. Whenever a link ends early the agent is asked for the task, and then for
//! a stream if it has one.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use super::Keeper;
use super::run::Settlement;
use crate::model::{Reason, Timestamp};
use crate::protocol::{Code, Error, Event, Role, SendRequest, TaskState};
use crate::upstream::{Call, Exchange, Fault};

/// The pause between polls is a tenth of the time spent polling, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A stream that lasted this long was healthy, so the polling after it starts quick again.
const HEALTHY_STREAM: Duration = Duration::from_secs(10);
/// After a restart, the first polls are spread over this time.
const PICK_UP_SPREAD: Duration = Duration::from_millis(250);

pub(super) enum Link {
    Idle,
    Paused { until: Instant },
    Open { exchange: Exchange, purpose: Purpose, opened: Instant, is_fresh: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Send,
    Poll,
    Subscribe,
    /// Subscribes to a task that has not changed for a long time, to learn whether anything still works on it.
    CheckLife,
}

pub(super) struct Pursuit {
    /// When the polling began.
    since: Option<Instant>,
    unreachable_since: Option<Instant>,
    can_subscribe: bool,
    /// The task's size and time at the last poll, and since when polls have found those.
    last_seen: Option<((usize, Timestamp), Instant)>,
    /// A new stream did not begin with the task, so updates may have been missed before it.
    has_gap: bool,
    /// The last status of such a stream. It is used only if the agent cannot be asked for the whole task.
    unconfirmed_end: Option<Box<Event>>,
}

impl Pursuit {
    pub fn new() -> Self {
        Self {
            since: None,
            unreachable_since: None,
            can_subscribe: true,
            last_seen: None,
            has_gap: false,
            unconfirmed_end: None,
        }
    }
}

impl Link {
    pub fn open(exchange: Exchange, purpose: Purpose) -> Self {
        Self::Open { exchange, purpose, opened: Instant::now(), is_fresh: true }
    }

    pub fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Event, Fault>>> {
        match self {
            Self::Open { exchange, .. } => exchange.events.poll_next_unpin(cx),
            Self::Idle | Self::Paused { .. } => Poll::Pending,
        }
    }

    pub fn retry_at(&self) -> Option<Instant> {
        if let Self::Paused { until } = self { Some(*until) } else { None }
    }

    pub fn take(&mut self) -> Option<Exchange> {
        if let Self::Open { exchange, .. } = std::mem::replace(self, Self::Idle) { Some(exchange) } else { None }
    }
}

impl Keeper {
    /// For a task that was read from the store.
    pub(super) fn pick_up(&mut self) {
        if self.run.is_none() && !self.may_change() {
            return;
        }
        if let Some(run) = self.run.as_ref().filter(|_| self.record.agent.is_plan()) {
            self.link = Link::open(
                self.broker.carry_out_plan(run.open().clone(), &self.record.task, self.behalf.passed.clone(), true),
                Purpose::Send,
            );
            return;
        }
        let asked = self.record.task.history.iter().rfind(|message| message.role == Role::User);
        if let Some((run, message)) = self.run.as_ref().zip(asked)
            && let Some(detour) = run.detour()
        {
            let (request, passed) = (Box::new(SendRequest::new(message.clone())), self.behalf.passed.clone());
            self.link = Link::open(self.broker.take_detour((run.open(), detour), request, passed, true), Purpose::Send);
            return;
        }
        if self.record.agent_task.is_none() {
            return self.end_unknown("The gateway restarted before the agent answered");
        }
        self.link = Link::Paused { until: Instant::now() + PICK_UP_SPREAD.mul_f64(rand::random()) };
    }

    /// `None` is the end of the link.
    pub(super) fn on_link_item(&mut self, item: Option<Result<Event, Fault>>) {
        if matches!(item, Some(Err(Fault::NotSent(_)))) && self.try_next_replica() {
            return;
        }
        self.fallback = None;
        let Link::Open { exchange, purpose, opened, is_fresh } = &mut self.link else { return };
        let (purpose, is_first) = (*purpose, std::mem::take(is_fresh));
        let fault = match item {
            Some(Ok(event)) => {
                let may_be_stale = is_first && (purpose == Purpose::Poll || exchange.progress.streams());
                return self.on_event(event, purpose, is_first, may_be_stale);
            }
            Some(Err(fault)) => Some(fault),
            None => is_first.then(Fault::empty),
        };
        if purpose == Purpose::Send || purpose == Purpose::Subscribe && opened.elapsed() > HEALTHY_STREAM {
            self.pursuit.since = None;
        }
        self.link = Link::Idle;
        match (purpose, fault) {
            (_, Some(fault @ Fault::TooLarge { .. })) => self.give_up(&fault),
            (Purpose::Send, fault) => self.after_send(fault),
            (Purpose::Poll, Some(fault)) => self.after_failed_poll(&fault),
            (Purpose::Poll, None) if !self.may_change() => {}
            // If the reply was lost, a stream would show the old question and then stay silent.
            (Purpose::Poll, None) if self.run.as_ref().is_some_and(|run| run.awaits_news_of_reply()) => self.pause(),
            (Purpose::Poll, None) if self.pursuit.can_subscribe => self.ask_agent(Purpose::Subscribe),
            (Purpose::Poll, None) => {
                if self.has_stalled() {
                    self.ask_agent(Purpose::CheckLife)
                } else {
                    self.pause()
                }
            }
            // An agent of 0.3 whose work has crashed shows the task as working for ever, and has no stream for it.
            (Purpose::CheckLife, Some(fault)) if is_first && fault.is(Code::TaskNotFound) => {
                self.abandon(TaskState::Failed, "The agent has stopped working on this task without ending it.".into());
            }
            (Purpose::CheckLife, _) => self.pause(),
            (Purpose::Subscribe, fault) => {
                self.pursuit.can_subscribe = !is_first || matches!(fault, Some(Fault::NotSent(_) | Fault::Broken(_)));
                self.pause();
            }
        }
    }

    fn on_event(&mut self, event: Event, purpose: Purpose, is_first: bool, may_be_stale: bool) {
        let pursuit = &mut self.pursuit;
        if purpose == Purpose::Poll && event.status().is_none() {
            self.link = Link::Idle;
            return self.after_failed_poll(&Fault::Nonsense("it is not a task".into()));
        }
        pursuit.unreachable_since = None;
        if purpose != Purpose::Send && is_first {
            pursuit.has_gap = purpose != Purpose::Poll && !matches!(event, Event::Task(_));
            pursuit.unconfirmed_end = None;
        }
        let state = self.record.task.status.state;
        if pursuit.has_gap && event.status().is_some_and(|status| status.state.ends_run() && status.state != state) {
            pursuit.unconfirmed_end = Some(Box::new(event));
            return self.poll_agent();
        }
        self.hear(event, may_be_stale);
    }

    /// The answer to the message is over, and the task has not stopped.
    fn after_send(&mut self, fault: Option<Fault>) {
        if let Some(fault) = &fault {
            fault.log(&self.record.agent);
        }
        let has_run = self.run.is_some();
        let untaken = self.run.as_mut().filter(|run| !run.is_accepted);
        match (untaken, fault) {
            (Some(run), None | Some(Fault::Broken(_))) if run.reply.is_some() => self.end_with_reply(),
            (Some(run), None | Some(Fault::Broken(_))) => {
                // The agent may have the message, so from here on only the agent can say what became of it.
                (run.is_accepted, run.before) = (true, None);
                self.announce();
                self.pause();
            }
            (Some(_), Some(fault)) => self.end_untaken(&fault, self.explain(&fault)),
            (None, Some(fault @ Fault::Answered(_))) if has_run => match fault.for_caller(&self.record.agent) {
                Error::Refused(refusal) if refusal.reason == Reason::DeadlineExceeded => self.end_with_refusal(refusal),
                // Another gateway has dropped the stream, and still has the task.
                Error::Refused(_) => self.pause(),
                Error::Protocol(_) => self.end_with_error(self.explain(&fault), Settlement::Waived),
            },
            (None, _) => self.pause(),
        }
    }

    fn after_failed_poll(&mut self, fault: &Fault) {
        let is_answer = matches!(fault, Fault::Answered(_));
        if let Some(end) = self.pursuit.unconfirmed_end.take_if(|_| is_answer) {
            self.pursuit.has_gap = false;
            return self.hear(*end, false);
        }
        if fault.is(Code::TaskNotFound) {
            return self.end_task(TaskState::Failed, "The agent has lost this task; it may have restarted.".into());
        }
        if self.pursuit.unreachable_since.is_none() {
            fault.log(&self.record.agent);
        }
        let outage = self.pursuit.unreachable_since.get_or_insert_with(Instant::now).elapsed();
        let limit = self.broker.directory.load().config.limits.max_agent_outage;
        if !fault.is_unsupported() && outage < limit.0 {
            return self.pause();
        }
        // A task that waits for its caller can still be answered when the agent is back.
        if self.record.task.status.state.is_interrupted() {
            return;
        }
        if fault.is_unsupported() {
            self.end_unknown("The agent's stream ended early, and the agent cannot be asked about its tasks");
        } else {
            self.end_unknown(&format!("The agent has not answered for {limit}"));
        }
    }

    /// True once for each `max_agent_outage` in which a working task has not changed.
    fn has_stalled(&mut self) -> bool {
        let (seen, limit) =
            ((self.size, self.record.updated()), self.broker.directory.load().config.limits.max_agent_outage);
        let unchanged_since = self.pursuit.last_seen.filter(|(last, _)| *last == seen).map(|(_, since)| since);
        let has_stalled = self.run.is_some() && unchanged_since.is_some_and(|since| since.elapsed() >= limit.0);
        self.pursuit.last_seen = Some((seen, unchanged_since.filter(|_| !has_stalled).unwrap_or_else(Instant::now)));
        has_stalled
    }

    fn end_unknown(&mut self, why: &str) {
        self.end_task(
            TaskState::Failed,
            format!("{why}, so whether it did the work cannot be known. The message was not sent again."),
        );
    }

    /// Whether the agent may change the task without hearing from the caller.
    fn may_change(&self) -> bool {
        match self.record.task.status.state {
            TaskState::AuthRequired => self.can_ask_agent() && self.record.agent_task.is_some(),
            state => !state.ends_run(),
        }
    }

    fn pause(&mut self) {
        if !self.may_change() {
            return;
        }
        if self.record.agent_task.is_none() {
            return self.end_unknown("The connection broke after the agent was sent the message");
        }
        let pause =
            (self.pursuit.since.get_or_insert_with(Instant::now).elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.link = Link::Paused { until: Instant::now() + pause };
    }

    pub(super) fn poll_agent(&mut self) {
        self.ask_agent(Purpose::Poll);
    }

    fn ask_agent(&mut self, purpose: Purpose) {
        self.link = Link::Idle;
        let Some(task) = self.record.agent_task.clone() else { return };
        let endpoint = self.broker.directory.load().target(&self.record.agent).map(|target| target.endpoint.clone());
        let is_last_resort = purpose == Purpose::CheckLife;
        let call = if purpose == Purpose::Poll { Call::Get { task } } else { Call::Subscribe { task, is_last_resort } };
        match endpoint {
            Some(endpoint) => self.link = Link::open(endpoint.call(call, self.behalf.clone()), purpose),
            None => self.after_failed_poll(&Fault::NotSent("it is no longer in the configuration".into())),
        }
    }
}
