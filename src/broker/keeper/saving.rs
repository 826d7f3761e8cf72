//! Getting a task onto the disk before anyone is told of it, at a cost linear in its size.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Keeper;
use crate::broker::billing::Reservation;
use crate::broker::claims::Claim;
use crate::broker::open_runs::OpenRun;
use crate::model::Refusal;
use crate::protocol::{Error, Event};
use crate::store::{Change, Delivery, First, Phase};

/// How long a change that nobody is waiting for may stay in memory. A quicker run costs one commit.
const COMMIT_DELAY: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The stored updates are folded into a new snapshot once they outweigh the task by this much.
const SLACK_BYTES: usize = 256 * 1024;

pub(super) struct Unsaved {
    first: First,
    task: TaskChange,
    others: Vec<Change>,
    /// Of closed runs. They are let go once the store can answer for them.
    pub claims: SmallVec<Claim, 1>,
    pub reservations: SmallVec<Reservation, 1>,
    /// The run that its own refers to, which must not reach the disk later.
    pub parent: Option<Arc<OpenRun>>,
    /// The task was canceled, and once that is on disk the work beneath it is to be.
    pub cancels_beneath: bool,
    /// When to commit. `None` if there is nothing to.
    pub due: Option<Instant>,
    /// Someone is about to be told something that must be on disk first.
    is_urgent: bool,
    is_overdue: bool,
    has_failed: bool,
    stored_update_bytes: usize,
}

enum TaskChange {
    Updates(Vec<Arc<Event>>),
    Whole,
    Delete,
    Deleted,
}

impl Unsaved {
    pub fn new(first: First) -> Self {
        Self {
            first,
            task: TaskChange::Updates(Vec::new()),
            others: Vec::new(),
            claims: SmallVec::new(),
            reservations: SmallVec::new(),
            parent: None,
            cancels_beneath: false,
            due: None,
            is_urgent: false,
            is_overdue: false,
            has_failed: false,
            stored_update_bytes: 0,
        }
    }

    pub fn soon(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + COMMIT_DELAY);
    }

    pub fn on_alarm(&mut self, now: Instant) {
        self.is_overdue = self.due.is_some_and(|due| due <= now);
    }

    pub fn hurry(&mut self) {
        self.is_urgent = self.due.is_some();
    }

    pub fn queue(&mut self, change: Change) {
        // Most runs have only their own record.
        self.others.reserve_exact(usize::from(self.others.is_empty()));
        self.others.push(change);
        self.soon();
    }

    pub fn takes_updates(&self) -> bool {
        matches!(self.task, TaskChange::Updates(_))
    }

    pub fn add_update(&mut self, event: &Arc<Event>, task_size: usize) {
        if let TaskChange::Updates(events) = &mut self.task {
            self.stored_update_bytes += event.size();
            events.push(event.clone());
            if self.stored_update_bytes > 4 * task_size + SLACK_BYTES {
                self.task = TaskChange::Whole;
            }
        }
    }

    pub fn whole(&mut self) {
        if !self.is_deleted() {
            self.task = TaskChange::Whole;
            self.soon();
        }
    }

    pub fn delete(&mut self) {
        self.others.retain(|change| !matches!(change, Change::AddDelivery(Delivery { task: Some(_), .. })));
        self.task = TaskChange::Delete;
        self.soon();
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.task, TaskChange::Delete | TaskChange::Deleted)
    }
}

impl Keeper {
    /// For a change to the task that no update describes.
    pub(super) fn rewrite(&mut self) {
        self.measure();
        self.unsaved.whole();
    }

    /// Commits what is due, and then lets the audience hear.
    pub(super) async fn settle(&mut self) {
        let is_overdue = std::mem::take(&mut self.unsaved.is_overdue);
        if (self.unsaved.is_urgent && !self.unsaved.has_failed || is_overdue) && self.save().await.is_err() {
            return;
        }
        if self.unsaved.has_failed {
            return self.audience.dismiss(&Refusal::store_failing().into());
        }
        let is_announced = self.record.phase == Phase::Task && self.run.as_ref().is_none_or(|run| run.is_announced());
        let max_backlog = self.broker.directory.load().config.limits.max_subscriber_backlog.0;
        self.audience.release(is_announced.then_some(&self.record.task), self.record.has_ended(), max_backlog);
    }

    /// If it fails, nobody is told anything, and the keeper holds on to the task and tries again.
    pub(super) async fn save(&mut self) -> Result<(), Error> {
        if self.unsaved.due.is_none() {
            return Ok(());
        }
        if let Some(parent) = self.unsaved.parent.take() {
            Box::pin(self.broker.wait_until_saved(&parent)).await;
        }
        let (id, is_new) = (self.record.id, self.unsaved.first == First::Yes);
        let mut changes = Vec::with_capacity(2 + self.unsaved.others.len());
        changes.extend(self.task_change());
        changes.extend(self.run.as_mut().and_then(|run| run.change(&self.broker.cipher)));
        changes.extend(self.unsaved.others.iter().cloned());
        let chains: Vec<_> = changes.iter().filter_map(chain_of).collect();
        let began = Instant::now();
        let committed = self.broker.store.commit(changes).await;
        self.broker.directory.load().telemetry.metrics.count_commit(began.elapsed());
        if committed.is_err() {
            return Err(self.on_failed_commit());
        }

        chains.into_iter().for_each(|chain| self.broker.chain_news.announce(chain));
        let unsaved = &mut self.unsaved;
        if std::mem::take(&mut unsaved.cancels_beneath) {
            tokio::spawn(self.broker.clone().cancel_beneath(id, self.last_chain.take()));
        }
        self.broker.outbox.committed(std::mem::take(&mut unsaved.others));
        unsaved.task = if unsaved.is_deleted() { TaskChange::Deleted } else { TaskChange::Updates(Vec::new()) };
        (unsaved.first, unsaved.due, unsaved.is_urgent, unsaved.has_failed) = (First::No, None, false, false);
        unsaved.claims.clear();
        unsaved.reservations.clear();
        self.run.iter_mut().for_each(|run| run.mark_saved());
        if !is_new && self.record.has_ended() {
            self.broker.ended_tasks.forget(id);
        }
        Ok(())
    }

    fn task_change(&mut self) -> Option<Change> {
        let (unsaved, record) = (&mut self.unsaved, &self.record);
        match &mut unsaved.task {
            TaskChange::Updates(events) if events.is_empty() => None,
            TaskChange::Updates(events) if !record.has_ended() => {
                let (state, updated) = (record.task.status.state, record.updated());
                Some(Change::ExtendTask {
                    id: record.id,
                    events: std::mem::take(events),
                    seal: record.seal.clone(),
                    state,
                    updated,
                })
            }
            TaskChange::Updates(_) | TaskChange::Whole => {
                unsaved.stored_update_bytes = 0;
                Some(Change::PutTask { record: record.clone(), first: unsaved.first })
            }
            TaskChange::Delete if unsaved.first != First::Yes => Some(Change::DeleteTask { id: record.id }),
            TaskChange::Delete | TaskChange::Deleted => None,
        }
    }

    fn on_failed_commit(&mut self) -> Error {
        self.withdraw_unsent(Refusal::store_failing());
        let unsaved = &mut self.unsaved;
        // The commit may have reached the disk all the same, so the next must be right in both cases.
        unsaved.whole();
        unsaved.first = First::Perhaps;
        for change in &mut unsaved.others {
            if let Change::PutRun { first, .. } = change {
                *first = First::Perhaps;
            }
        }
        (unsaved.due, unsaved.has_failed) = (Some(Instant::now() + RETRY_DELAY), true);
        let error = Refusal::store_failing().into();
        self.audience.dismiss(&error);
        error
    }
}

fn chain_of(change: &Change) -> Option<i64> {
    if let Change::PutRun { record, .. } = change { record.chain } else { None }
}
