//! What both stores do with the rows that they read.

use std::sync::Arc;

use super::{Cursor, Delivery, Result, Seal, Sealing, StoreError, TaskList, TaskQuery, TaskRecord};
use crate::protocol::{Event, Task, read_own};

/// A list of tasks ends early once they take this much.
pub(super) const PAGE_BYTES: usize = 16 << 20;
/// A list of deliveries ends early once their bodies take this much.
pub(super) const DELIVERY_BYTES: usize = 1 << 20;
/// Nothing bounds how often an agent can be refused in one chain.
pub(super) const MOST_REFUSALS: usize = 1000;
/// What a chain has only so many of: runs that were taken, and steps that were tried.
pub(super) const COUNTS: &str = "(task IS NOT NULL OR step IS NOT NULL AND outcome != 'OVERLOADED')";

/// Brings a task up to date with a snapshot, or with updates, in A2A 1.0. Returns their seal.
pub(super) fn replay(task: &mut Option<Task>, stored: &[u8], sealing: &Sealing) -> Result<Option<Arc<dyn Seal>>> {
    let (events, seal) = sealing.open(stored)?;
    for event in read_own(&events) {
        match (event.map_err(|cause| StoreError(format!("a stored task is damaged: {cause}")))?, &mut *task) {
            (Event::Task(snapshot), task) => *task = Some(Arc::unwrap_or_clone(snapshot)),
            (update, Some(task)) => _ = task.apply(&update),
            (_, None) => {}
        }
    }
    Ok(seal)
}

/// Whether a list of pending deliveries ended at one of its limits, so that more may follow.
pub fn is_cut_short(deliveries: &[Delivery], limit: usize) -> bool {
    deliveries.len() == limit || deliveries.iter().map(|delivery| delivery.body.len()).sum::<usize>() >= DELIVERY_BYTES
}

/// Gathers the answer to a [`TaskQuery`].
pub(super) struct Page<'a> {
    query: &'a TaskQuery,
    pub list: TaskList,
    last: Option<Cursor>,
    seen: usize,
    bytes: usize,
}

impl<'a> Page<'a> {
    pub fn new(query: &'a TaskQuery, total: i64) -> Self {
        Self {
            query,
            list: TaskList { total: total.cast_unsigned(), ..TaskList::default() },
            last: None,
            seen: 0,
            bytes: 0,
        }
    }

    /// Whether the next task, which is at `cursor`, is still on this page.
    pub fn takes(&mut self, cursor: Cursor) -> bool {
        if self.seen == self.query.limit || self.bytes > PAGE_BYTES {
            self.list.next = self.last;
            return false;
        }
        (self.seen, self.last) = (self.seen + 1, Some(cursor));
        true
    }

    /// `None` if it has just been deleted.
    pub fn add(&mut self, record: Option<TaskRecord>) {
        let Some(mut record) = record else { return };
        let task = Arc::make_mut(&mut record.task);
        task.history.drain(..task.history.len().saturating_sub(task.history_of(self.query.history).len()));
        if !self.query.with_artifacts {
            task.artifacts.clear();
        }
        self.bytes += task.size();
        self.list.records.push(record);
    }
}

pub(super) fn row_limit(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}
