//! What the agent says becomes the task.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Keeper;
use super::following::Link;
use super::run::Settlement;
use crate::model::Timestamp;
use crate::protocol::{Event, Message, Status, Task, TaskState};
use crate::store::{Change, Phase};
use crate::upstream::Fault;

/// A stream should close after a direct reply. Some agents send theirs as several messages, and some never close.
const REPLY_PAUSE: Duration = Duration::from_secs(10);

impl Keeper {
    /// `may_be_stale`: it answers a poll or opens a stream, where the task may still be as it was before the message.
    pub(super) fn hear(&mut self, mut event: Event, may_be_stale: bool) {
        let is_first = self.run.as_ref().is_some_and(|run| !run.is_accepted);
        if !is_first && self.is_about_another_task(&event) {
            return;
        }
        self.learn_ids(&event, is_first);
        if let Some((run, status)) = self.run.as_mut().zip(event.status())
            && run.is_unanswered_in(status, may_be_stale && matches!(event, Event::Task(_)))
            && let Event::Task(snapshot) = &mut event
        {
            Arc::make_mut(snapshot).status.state = TaskState::Unknown;
        }
        if is_first {
            match event {
                Event::Message(message) => return self.hold_reply(message),
                _ => self.accept(),
            }
        }
        self.adopt(&mut event);
        if let Event::Task(snapshot) = event {
            return self.catch_up(Arc::unwrap_or_clone(snapshot));
        }
        self.announce();
        match event {
            Event::Message(message) => self.set_status(Status::new(self.record.task.status.state, Some(message))),
            Event::Artifact(mut chunk) => {
                self.record.task.regularize(&mut chunk);
                self.update(Event::Artifact(chunk));
            }
            update => self.update(update),
        }
    }

    /// Some frameworks pass on the status of the tasks that they delegate, which must not end this one.
    fn is_about_another_task(&self, event: &Event) -> bool {
        let (task, _) = event.ids();
        event.status().is_some() && !task.is_empty() && self.record.agent_task.as_ref().is_some_and(|own| own != task)
    }

    fn hold_reply(&mut self, message: Message) {
        let Some(run) = &mut self.run else { return };
        let (reply, until) =
            run.reply.get_or_insert_with(|| (Message { parts: Default::default(), ..message.clone() }, Instant::now()));
        reply.parts.append(&message.parts);
        reply.extra.merge(&message.extra);
        *until = Instant::now() + REPLY_PAUSE;
        self.grow(Event::Message(message).size().cast_signed());
    }

    fn accept(&mut self) {
        let Some(run) = &mut self.run else { return };
        (run.is_accepted, run.before) = (true, None);
        if let Some((mut preamble, _)) = run.reply.take() {
            self.adopt_message(&mut preamble);
            Arc::make_mut(&mut self.record.task).add_turn(preamble);
            self.rewrite();
        }
    }

    fn catch_up(&mut self, snapshot: Task) {
        let (updates, growth) = Arc::make_mut(&mut self.record.task).catch_up(snapshot, &mut self.known_messages);
        if growth > 0 {
            self.unsaved.whole();
            self.grow(growth.cast_signed());
        }
        // A stream begins with a task that is under way, so that it ends with a status update as clients expect.
        if updates.last().and_then(Event::status).is_some_and(|status| status.state.ends_run()) {
            self.announce();
        }
        updates.into_iter().for_each(|update| self.update(update));
        self.announce();
    }

    /// Makes the task known: it is listed, its webhooks hear of it, and those who wait for its id get it.
    pub(super) fn announce(&mut self) {
        if self.record.phase == Phase::Unanswered {
            self.record.phase = Phase::Task;
            self.unsaved.whole();
            self.push(&Event::Task(self.record.task.clone()), true);
        }
        if let Some(run) = self.run.as_mut().filter(|run| !run.is_announced()) {
            run.mark_announced();
            self.unsaved.soon();
            if self.audience.introduce(&self.record.task) {
                self.unsaved.hurry();
            }
        }
    }

    pub(super) fn set_status(&mut self, status: Status) {
        self.update(self.record.task.status_event(status));
    }

    /// The one way in which a status or an artifact changes.
    fn update(&mut self, mut event: Event) {
        let old_state = self.record.task.status.state;
        if old_state.is_terminal() {
            return;
        }
        if let Event::Status(update) = &mut event {
            // Lists are in the order of this time, so it is the gateway's own and never steps back.
            update.status.timestamp = Some(Timestamp::now().max(self.record.updated()));
            if update.status.state == TaskState::Unknown {
                update.status.state = old_state;
            }
            let state = update.status.state;
            if state != old_state && state.ends_run() {
                let settlement = if state == TaskState::Rejected { Settlement::Waived } else { Settlement::Served };
                self.close_run(super::ending::outcome_of(state), settlement);
            }
            update.metadata.merge(&std::mem::take(&mut self.charge_to_tell));
        }
        let growth = Arc::make_mut(&mut self.record.task).apply(&event);
        let state = self.record.task.status.state;
        self.unsaved.soon();
        self.push(&event, state != old_state);
        if self.unsaved.takes_updates() || self.audience.has_streams() {
            let event = Arc::new(event);
            self.unsaved.add_update(&event, self.size);
            if self.audience.relay(&event) && state != old_state {
                self.unsaved.hurry();
            }
        }
        if state != old_state && state.ends_run() {
            self.on_stop(state);
        }
        self.grow(growth);
    }

    fn on_stop(&mut self, state: TaskState) {
        self.audience.end_run(Ok(Event::Task(self.record.task.clone())));
        self.unsaved.cancels_beneath |= state == TaskState::Canceled;
        self.unsaved.hurry();
        // An agent that waits for a credential may get it from elsewhere, and go on without a message.
        if state != TaskState::AuthRequired {
            self.link = Link::Idle;
        }
    }

    fn grow(&mut self, growth: isize) {
        self.size = self.size.saturating_add_signed(growth);
        self.lease.resize(self.size);
        let limit = self.broker.directory.load().config.limits.max_response;
        // Growth is an upper bound: it counts what an update only overwrites.
        if self.size > limit.0 && self.run.as_ref().is_none_or(|run| run.reply.is_none()) {
            self.measure();
        }
        if self.size > limit.0 && !self.record.has_ended() {
            self.give_up(&Fault::TooLarge { setting: "max_response", limit });
        }
    }

    pub(super) fn push(&mut self, event: &Event, changes_state: bool) {
        if !self.webhooks.is_empty() && self.record.phase == Phase::Task {
            for delivery in self.broker.deliveries(&self.webhooks, &self.record, event, changes_state) {
                self.unsaved.queue(Change::AddDelivery(delivery));
            }
        }
    }
}
