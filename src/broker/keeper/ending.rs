//! The ends of a run that are not a status from the agent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

use super::following::Link;
use super::run::Settlement;
use super::{Keeper, with_own_ids};
use crate::config::Location;
use crate::model::{Reason, Refusal, RunOutcome, Timestamp};
use crate::protocol::{Error, Event, Fields, Message, Role, Status, Task, TaskState};
use crate::store::Phase;
use crate::upstream::{Call, Fault};

/// How long an abandoned agent is given to say which task it made, and then to take the cancellation.
const CALL_OFF_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) fn outcome_of(state: TaskState) -> RunOutcome {
    match state {
        TaskState::Completed => RunOutcome::Completed,
        TaskState::Canceled => RunOutcome::Canceled,
        TaskState::Rejected => RunOutcome::Rejected,
        TaskState::InputRequired => RunOutcome::InputRequired,
        TaskState::AuthRequired => RunOutcome::AuthRequired,
        TaskState::Failed | TaskState::Unknown | TaskState::Submitted | TaskState::Working => RunOutcome::Failed,
    }
}

impl Keeper {
    /// Ends the task on the gateway's own word.
    pub(super) fn end_task(&mut self, state: TaskState, why: String) {
        let mut message = Message::new(Role::Agent, why);
        self.adopt_message(&mut message);
        self.announce();
        self.set_status(Status::new(state, Some(message)));
    }

    /// Ends the task, and asks the agent to stop working on it.
    pub(super) fn abandon(&mut self, state: TaskState, why: String) {
        self.call_off();
        self.end_task(state, why);
    }

    pub(super) fn give_up(&mut self, fault: &Fault) {
        fault.log(&self.record.agent);
        self.abandon(TaskState::Failed, format!("The gateway stopped listening to the agent: {fault}."));
    }

    pub(super) fn end_at_deadline(&mut self) {
        let (agent, task) = (&self.record.agent, self.record.id);
        let worker = if agent.is_plan() { "the plan" } else { agent.as_str() };
        let advice = format!(
            "{worker} did not finish in time, and was canceled; give it a longer timeout. Task {task} has what was done"
        );
        self.end_with_refusal(Reason::DeadlineExceeded.because(advice));
    }

    pub(super) fn end_with_refusal(&mut self, refusal: Refusal) {
        self.call_off();
        self.announce();
        self.close_run(RunOutcome::Refused(refusal.reason), Settlement::Served);
        self.end_task(TaskState::Canceled, refusal.to_string());
        self.audience.end_run(Err(refusal.into()));
    }

    /// The agent answered with an error after it had begun the task, or after the caller was given it.
    pub(super) fn end_with_error(&mut self, error: Error, settlement: Settlement) {
        self.announce();
        self.close_run(error.reason().map_or(RunOutcome::Error, RunOutcome::Refused), settlement);
        self.end_task(TaskState::Failed, format!("The agent failed: {error}"));
    }

    /// The agent did not take the message. The task is left as it was before, which for a new one is not at all.
    pub(super) fn end_untaken(&mut self, fault: &Fault, error: Error) {
        let before = self.run.as_mut().and_then(|run| run.before.take());
        if before.is_none() && self.record.phase == Phase::Task {
            return self.end_with_error(error, Settlement::Void);
        }
        self.close_run(error.reason().map_or(RunOutcome::Error, RunOutcome::Refused), Settlement::Void);
        self.link = Link::Idle;
        match before {
            None => self.unsaved.delete(),
            Some(before) => {
                self.go_back_to(Arc::unwrap_or_clone(before));
                // The reason may be that the task has ended there.
                if matches!(fault, Fault::Answered(_)) {
                    self.poll_agent();
                }
            }
        }
        self.audience.end_run(Err(error));
    }

    /// The agent answered with a message, and said nothing of a task.
    pub(super) fn end_with_reply(&mut self) {
        let Some(run) = &mut self.run else { return };
        let (Some((mut reply, _)), before) = (run.reply.take(), run.before.take()) else { return };
        let wants_task = run.wants_task;
        if wants_task {
            self.announce();
        }
        if self.record.phase == Phase::Unanswered {
            self.record.phase = Phase::Reply;
        }
        self.adopt_message(&mut reply);
        self.close_run(RunOutcome::Replied, Settlement::Served);
        if !self.charge_to_tell.is_empty() {
            reply.edit_metadata(|metadata| metadata.merge(&self.charge_to_tell));
        }
        match before {
            None => self.set_status(Status::new(TaskState::Completed, Some(reply.clone()))),
            Some(before) => {
                self.set_status(Status::new(before.status.state, Some(reply.clone())));
                self.link = Link::Idle;
                if self.can_ask_agent() {
                    self.poll_agent();
                }
            }
        }
        self.audience.end_run(Ok(if wants_task {
            Event::Task(self.record.task.clone())
        } else {
            Event::Message(reply)
        }));
    }

    fn go_back_to(&mut self, mut before: Task) {
        before.status.timestamp = Some(Timestamp::now().max(self.record.updated()));
        let event = Arc::new(before.status_event(before.status.clone()));
        (self.record.task, self.known_messages) = (Arc::new(before), Default::default());
        self.rewrite();
        self.push(&event, true);
        self.audience.relay(&event);
    }

    pub(super) fn explain(&self, fault: &Fault) -> Error {
        // In a transfer the gateway's own refusal of credit or rate is about the caller.
        if let Fault::Answered(error) = fault
            && let Some(refusal) = error.as_refusal().filter(|_| self.is_transferred())
            && matches!(refusal.reason, Reason::PaymentRequired | Reason::RateLimited)
        {
            return refusal.into();
        }
        with_own_ids(fault.for_caller(&self.record.agent), &self.record)
    }

    /// An in-process agent knows a task only while its run lasts.
    pub(super) fn can_ask_agent(&self) -> bool {
        self.broker
            .directory
            .load()
            .target(&self.record.agent)
            .is_none_or(|target| target.config.location != Location::InProcess)
    }

    fn call_off(&mut self) {
        let is_at_agent = self.run.as_ref().is_none_or(|run| run.detour().is_none());
        let exchange = self.link.take().filter(|exchange| exchange.progress.is_sent() && is_at_agent);
        let Some(target) =
            self.broker.directory.load().target(&self.record.agent).filter(|_| self.can_ask_agent()).cloned()
        else {
            return;
        };
        let (known_id, behalf) = (self.record.agent_task.clone(), self.behalf.clone());
        tokio::spawn(tokio::time::timeout(CALL_OFF_TIMEOUT, async move {
            let mut exchange = exchange;
            let task = match known_id {
                Some(id) => id,
                None => exchange
                    .as_mut()?
                    .events
                    .next()
                    .await?
                    .ok()
                    .filter(|event| !matches!(event, Event::Message(_)))?
                    .ids()
                    .0
                    .into(),
            };
            target.endpoint.call(Call::Cancel { task, extra: Fields::default() }, behalf).first().await.ok()
        }));
    }
}
