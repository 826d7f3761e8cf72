//! The run that is open in a task: how it starts, what it waits for, and how it is closed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::following::{Link, Purpose, Pursuit};
use super::question::Answered;
use super::{Keeper, RunState, Until, Watcher};
use crate::broker::Broker;
use crate::broker::chain::Chain;
use crate::broker::claims::Claim;
use crate::broker::cluster::Registration;
use crate::broker::handoff::{Detour, Waiting};
use crate::broker::open_runs::{OpenRun, Permit};
use crate::model::{Id, Lease, Money, Refusal, RunOutcome, RunRecord, Timestamp};
use crate::protocol::{Message, Operation, Parts, SendRequest, Status, Task, TaskState, Text};
use crate::store::{Change, Digest, Filed, First, OpenRunRecord, Phase};
use crate::telemetry::Exchanged;
use crate::upstream::{Behalf, Endpoint, Fault, Passed, Progress, RunContext};
use crate::vault::Cipher;

/// How long a caller who wants the task early waits to learn whether the agent replies with a message instead.
const GRACE: Duration = Duration::from_secs(1);
/// After this, a task whose agent has said nothing is listed anyway, so that it can be found and canceled.
const LONG_SILENCE: Duration = Duration::from_mins(1);

/// The name to which a run's sealed headers are bound.
const PASSED: &str = "passed headers";

/// An admitted message, with all that its run needs.
pub(in crate::broker) struct Start {
    pub permit: Permit,
    /// In a cluster, where the run is in the store already.
    pub registration: Option<Box<Registration>>,
    pub parent: Option<Arc<OpenRun>>,
    pub record: RunRecord,
    pub claim: Option<Claim>,
    pub request: Box<SendRequest>,
    pub context: Box<RunContext>,
    pub passed: Option<Arc<Passed>>,
    /// `None` for a plan.
    pub endpoint: Option<Arc<dyn Endpoint>>,
    /// The tasks that it refers to: the gateway's id, and the agent's.
    pub references: Vec<(Text, Text)>,
    /// For the agent, after the message, and not for the task.
    pub handback: Parts,
    /// Whether a direct reply, too, is to be kept as a task.
    pub wants_task: bool,
    pub watcher: Watcher,
    pub lease: Lease,
}

pub(in crate::broker) struct Run {
    permit: Permit,
    record: RunRecord,
    claim: Option<Claim>,
    digest: Option<Digest>,
    first: First,
    /// `None` after a restart, when `stored_as_sent` is all that is known.
    pub(super) progress: Option<Arc<Progress>>,
    stored_as_sent: bool,
    deadline: Option<Instant>,
    began: Instant,
    /// When to consider announcing the task without waiting for the agent.
    announce_at: Option<Instant>,
    sender: Sender,
    /// The agent has shown that it took the message.
    pub(super) is_accepted: bool,
    /// The task as it was, to go back to if the agent does not take a reply.
    pub(super) before: Option<Arc<Task>>,
    /// The question that its message answers, until the agent shows that it has gone on.
    answered: Option<Box<Answered>>,
    passed: Option<Arc<Passed>>,
    /// A direct reply, and how long to wait for more of it.
    pub(super) reply: Option<(Message, Instant)>,
    pub(super) references: Vec<(Text, Text)>,
    pub(super) wants_task: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sender {
    Blocks,
    Streams,
    ReturnsEarly,
}

/// What a closed run means for the bill, and for a retry of its message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Settlement {
    /// Charged if the message was fully sent. A retry gets this run's task.
    Served,
    /// Not charged. A retry gets this run's task.
    Waived,
    /// Not charged, and a retry is a new run.
    Void,
}

impl Run {
    fn new(permit: Permit, record: RunRecord, claim: Option<Claim>, first: First) -> Self {
        let now = Instant::now();
        if let Some((claim, task)) = claim.as_ref().zip(record.task) {
            claim.point_to((task, record.serial));
        }
        Self {
            deadline: permit.run.standing.position.deadline.map(|deadline| now + deadline.since(Timestamp::now())),
            digest: claim.as_ref().map(|claim| claim.digest),
            permit,
            record,
            claim,
            first,
            progress: None,
            stored_as_sent: false,
            began: now,
            announce_at: None,
            sender: Sender::Blocks,
            is_accepted: false,
            before: None,
            answered: None,
            passed: None,
            reply: None,
            references: Vec::new(),
            wants_task: false,
        }
    }

    /// A run that an earlier gateway admitted. Its token works again.
    pub(in crate::broker) fn reopen(broker: &Broker, stored: OpenRunRecord, chain: Arc<Chain>) -> Option<Self> {
        let (run, RunState { is_kept, sent, answered, passed, .. }) = RunState::read(&stored, chain)?;
        let passed =
            passed.and_then(|sealed| Passed::from_lines(&broker.cipher.open(PASSED, &hex::decode(sealed).ok()?)?));
        let turn = run.standing.turn_of.and_then(|of| run.chain.turn_of(of).try_acquire_owned().ok());
        let mut permit = broker.open_runs.lock().open(run, &broker.open_runs);
        (permit.reservation, permit.turn) = (broker.accounts.reserve(&stored.record, &permit.run.chain), turn);
        let claim = stored.digest.and_then(|digest| broker.claims.try_claim(digest).ok());
        Some(Self {
            digest: stored.digest,
            stored_as_sent: sent,
            is_accepted: true,
            answered,
            passed,
            ..Self::new(permit, stored.record, claim, if is_kept { First::No } else { First::Perhaps })
        })
    }

    pub(super) fn serial(&self) -> i64 {
        self.record.serial
    }

    pub(super) fn is_step(&self) -> bool {
        self.record.step.is_some()
    }

    pub(super) fn open(&self) -> &Arc<OpenRun> {
        &self.permit.run
    }

    fn operation(&self) -> Operation {
        if self.sender == Sender::Streams { Operation::SendStreamingMessage } else { Operation::SendMessage }
    }

    /// After a restart, only its serial tells when it began.
    fn age(&self) -> Duration {
        match self.progress {
            Some(_) => self.began.elapsed(),
            None => Timestamp::now().since(Id::time_of_serial(self.record.serial)),
        }
    }

    pub(super) fn detour(&self) -> Option<&Detour> {
        self.open().standing.detour.as_ref()
    }

    pub(super) fn is_sent(&self) -> bool {
        self.progress.as_ref().map_or(self.stored_as_sent, |progress| progress.is_sent())
    }

    /// Whether the agent shows the question that this run answers, and may yet go on from it.
    pub(super) fn is_unanswered_in(&mut self, status: &Status, may_be_stale: bool) -> bool {
        match self.answered.take() {
            Some(answered) if answered.is_shown_by(status, may_be_stale) => {
                let is_awaited = !answered.is_overdue();
                self.answered = Some(answered);
                is_awaited
            }
            _ => {
                // After a restart, this is what shows that the message was sent.
                self.stored_as_sent |= self.progress.is_none();
                false
            }
        }
    }

    pub(super) fn awaits_news_of_reply(&self) -> bool {
        self.answered.is_some()
    }

    pub(super) fn is_announced(&self) -> bool {
        self.announce_at.is_none()
    }

    pub(super) fn mark_announced(&mut self) {
        self.announce_at = None;
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        let waiting_for_agent = self.reply.as_ref().map(|(_, until)| *until).or(self.announce_at);
        self.deadline.into_iter().chain(waiting_for_agent).min()
    }

    /// The change that brings the store up to date with it, if one is needed.
    pub(super) fn change(&mut self, cipher: &Cipher) -> Option<Change> {
        if self.first == First::No && self.stored_as_sent == self.is_sent() {
            return None;
        }
        self.stored_as_sent = self.is_sent();
        let mut state = RunState::admitted(self.open());
        (state.is_kept, state.sent, state.answered) = (true, self.stored_as_sent, self.answered.clone());
        state.passed = self.passed.as_ref().map(|passed| hex::encode(cipher.seal(PASSED, &passed.to_lines())));
        Some(Change::PutRun {
            record: self.record.clone(),
            first: std::mem::replace(&mut self.first, First::Perhaps),
            digest: self.digest,
            resume: Some(Box::new(state.to_resume(self.open()))),
        })
    }

    /// A reply is saved by its keeper before it is sent.
    pub(super) fn is_unsent_reply(&self) -> bool {
        self.first != First::No && self.record.serial != self.open().task.serial()
    }

    pub(super) fn mark_saved(&mut self) {
        self.first = First::No;
        self.permit.run.is_saved.store(true, Ordering::Relaxed);
    }
}

impl Keeper {
    /// For a task that was read from the store.
    pub(super) fn take_on(&mut self, run: Option<Box<Run>>) {
        (self.behalf, self.run) = (self.behalf_in(run.as_deref()), run);
    }

    pub(super) fn is_transferred(&self) -> bool {
        self.run.as_ref().and_then(|run| run.detour()).is_some_and(Detour::is_transfer)
    }

    fn behalf_in(&self, run: Option<&Run>) -> Behalf {
        let voucher =
            self.broker.voucher_for(&self.record.owner.caller, &self.record.agent, run.map(|run| &**run.open()));
        Behalf { passed: run.and_then(|run| run.passed.clone()), voucher, replica: self.record.replica.clone() }
    }

    pub(super) fn start_run(&mut self, start: Start) {
        let Start {
            registration,
            permit,
            parent,
            record,
            claim,
            mut request,
            context,
            passed,
            endpoint,
            references,
            handback,
            wants_task,
            watcher,
            lease,
        } = start;
        if let Some(config) = request.push_config.take()
            && let Err(error) = self.put_push_config(config)
        {
            return watcher.answer(Err(error));
        }
        registration.into_iter().for_each(|registration| registration.begin());
        let mut run = Box::new(Run::new(permit, record, claim, First::Yes));
        // Its admission may be in the store, but its message is not.
        run.permit.run.is_saved.store(false, Ordering::Relaxed);
        run.announce_at = Some(run.began + GRACE);
        run.sender = match watcher {
            Watcher::Waiter { returns_early: true, .. } => Sender::ReturnsEarly,
            Watcher::Stream { until: Until::RunEnds, .. } => Sender::Streams,
            _ => Sender::Blocks,
        };
        run.before = (self.record.phase == Phase::Task).then(|| self.record.task.clone());
        run.answered = run.before.as_ref().map(|task| Box::new(Answered::new(&task.status)));
        (run.passed, self.unsaved.parent) = (passed, parent);
        self.behalf = self.behalf_in(Some(&run));

        let task = Arc::make_mut(&mut self.record.task);
        let (task_id, context_id) = (Some(task.id.clone()), Some(task.context_id.clone()));
        task.add_turn(Message { task_id, context_id, ..request.message.clone() });
        self.rewrite();
        drop(lease);
        if run.before.is_some() {
            self.set_status(Status::new(TaskState::Working, None));
        }
        // A first message that a crash makes arrive twice leaves a spare task at the agent. A reply would change
        // this one twice, and a plan must not repeat a step, so their runs are committed before they are sent.
        if run.before.is_some() || run.is_step() {
            self.unsaved.hurry();
        }

        request.message.parts.append(&handback);
        request.message.task_id = self.record.agent_task.clone();
        request.message.context_id = self.record.agent_context.clone();
        request.message.reference_task_ids = references.iter().map(|(_, at_agent)| at_agent.clone()).collect();
        let exchange = match (endpoint, &run.open().standing.detour) {
            (_, Some(detour)) => {
                // From here on the task is not the agent's, so the agent is never asked about it.
                self.record.agent_task = None;
                self.broker.take_detour((run.open(), detour), request, run.passed.clone(), false)
            }
            (Some(endpoint), None) => self.send_to_agent(endpoint, request, context),
            (None, None) => {
                self.broker.carry_out_plan(run.open().clone(), &self.record.task, run.passed.clone(), false)
            }
        };
        (run.progress, run.references, run.wants_task) = (Some(exchange.progress.clone()), references, wants_task);
        (self.link, self.pursuit) = (Link::open(exchange, Purpose::Send), Pursuit::new());
        self.run = Some(run);
        self.audience.add(watcher);
    }

    pub(super) fn on_run_alarm(&mut self, now: Instant) {
        let Some(run) = &mut self.run else { return };
        let has_passed = |moment: Option<Instant>| moment.is_some_and(|moment| moment <= now);
        if run.reply.is_some() && has_passed(run.next_alarm()) {
            self.end_with_reply();
        } else if has_passed(run.deadline) {
            self.end_at_deadline();
        } else if run.reply.is_none() && has_passed(run.announce_at) {
            // A stream from an agent that streams begins as the agent begins it.
            let agent_streams = run.progress.as_ref().is_some_and(|progress| progress.streams());
            let is_awaited = run.sender == Sender::ReturnsEarly || run.sender == Sender::Streams && !agent_streams;
            if run.is_sent() && (is_awaited || now >= run.began + LONG_SILENCE) {
                self.announce();
            } else {
                run.announce_at = Some(now + GRACE);
                if run.stored_as_sent != run.is_sent() {
                    self.unsaved.soon();
                }
            }
        }
    }

    /// Takes back a message that has not left, so that its sender can try again.
    pub(super) fn withdraw_unsent(&mut self, why: Refusal) {
        if self.run.as_ref().is_some_and(|run| run.progress.is_some() && !run.is_sent()) {
            self.end_untaken(&Fault::NotSent(why.advice.clone()), why.into());
        }
    }

    /// Ends the run's token and its place in the counts at once, and its record with the next commit.
    pub(super) fn close_run(&mut self, outcome: RunOutcome, settlement: Settlement) {
        let Some(run) = self.run.take() else { return };
        let charged = settlement == Settlement::Served && run.is_sent() && !self.record.agent.is_plan();
        self.last_chain = outcome.calls_off().then(|| run.open().chain.clone());
        if let Some(thread) = run.detour().and_then(Detour::waits_in) {
            self.unsaved.queue(Waiting::new(thread, self.record.id).delete());
        }
        let (trace, operation, lasted) = (run.open().standing.trace, run.operation(), run.age());
        let Run { mut permit, record, claim, digest, first, .. } = *run;
        let task = record.task.filter(|_| self.record.phase != Phase::Unanswered);
        let record = RunRecord { end: Some((outcome, Timestamp::now())), charged, task, ..record };
        let task = Some(&*self.record.task);
        self.broker.observe_run(&Exchanged { trace, operation, record: &record, outcome, lasted, task });
        let digest = digest.filter(|_| settlement != Settlement::Void);
        if let Some(mut reservation) = permit.reservation.take() {
            reservation.is_charged = charged;
            self.unsaved.reservations.push(reservation);
        }
        if charged && record.price > Money::ZERO {
            self.charge_to_tell = self.broker.charge_to_tell(&self.record.task.metadata, &record);
            self.broker.exports_of(&record).into_iter().for_each(|export| self.unsaved.queue(export));
        }
        self.unsaved.queue(Change::PutRun { record, first, digest, resume: None });
        self.unsaved.claims.extend(claim);
        self.unsaved.hurry();
    }
}
