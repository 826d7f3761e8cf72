//! Durable state, behind one narrow interface.

mod batches;
mod cluster;
mod documents;
mod money;
mod postgres;
mod reading;
mod records;
mod sealing;
mod sqlite;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

pub use cluster::*;
pub use documents::*;
pub use money::*;
pub use postgres::{Access, PostgresStore};
pub use reading::is_cut_short;
pub use records::*;
pub use sealing::{Seal, Sealing};
pub use sqlite::SqliteStore;

use crate::model::{Id, Owner, Principal, Reason, Refusal, RunRecord, Thread, Timestamp};

/// How long a message is known again by its digest.
const REPLAY_WINDOW: Duration = Duration::from_hours(24);

/// How many rows of each kind [`Store::forget_old`] deletes at once.
const FORGET_BATCH: usize = 2000;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

/// Callers learn that the store failed, and the operator learns why.
impl From<StoreError> for Refusal {
    fn from(cause: StoreError) -> Self {
        tracing::error!("the store failed: {cause}");
        Refusal::store_failing()
    }
}

impl From<StoreError> for crate::protocol::Error {
    fn from(cause: StoreError) -> Self {
        Refusal::from(cause).into()
    }
}

impl From<tokio::task::JoinError> for StoreError {
    fn from(cause: tokio::task::JoinError) -> Self {
        Self(cause.to_string())
    }
}

impl Refusal {
    pub(crate) fn store_failing() -> Self {
        Reason::Overloaded.because("the gateway cannot use its store just now; retry later with the same messageId")
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes all of the changes durable, or none. Commits that wait at the same time share one flush.
    async fn commit(&self, changes: Vec<Change>) -> Result<()>;

    /// The same if all of `expected` holds. Otherwise it changes nothing, and returns false.
    async fn commit_if(&self, expected: Vec<Expectation>, changes: Vec<Change>) -> Result<bool>;

    /// False from a failed commit until the next one that succeeds.
    fn is_writable(&self) -> bool;

    /// `None` unless several nodes can share it.
    fn cluster(&self) -> Option<&dyn Cluster>;

    fn sealing(&self) -> &Sealing;

    /// What a starting gateway needs to go on where the last one stopped.
    async fn startup(&self) -> Result<Startup>;

    async fn task(&self, id: Id) -> Result<Option<TaskRecord>>;

    /// Most recently updated first.
    async fn tasks(&self, query: TaskQuery) -> Result<TaskList>;

    /// `None` if no retained task is in it.
    async fn conversation(&self, owner: &Owner, agent: &Principal, context: &str) -> Result<Option<Conversation>>;

    /// A conversation's tasks, direct replies included, the newest first. Large ones make the list shorter.
    async fn tasks_in(&self, thread: &Thread, limit: usize) -> Result<Vec<TaskRecord>>;

    /// The runs of those tasks, the newest first.
    async fn runs_in(&self, thread: &Thread, limit: usize) -> Result<Vec<RunRecord>>;

    /// The message with this digest, if it came within the last 24 hours.
    async fn replay(&self, digest: Digest, now: Timestamp) -> Result<Option<Replay>>;

    /// Tasks that have not ended, the oldest first.
    async fn open_tasks(&self, created_before: Timestamp, limit: usize) -> Result<Vec<Id>>;

    /// Ended tasks that their agent's retention no longer covers, and that have nothing left to deliver.
    async fn expired_tasks(&self, cutoffs: Cutoffs, limit: usize) -> Result<Vec<Id>>;

    /// Every task that `caller` owns or began the chain of.
    async fn tasks_of(&self, caller: &Principal) -> Result<Vec<Id>>;

    /// Newest first.
    async fn runs(&self, query: RunQuery) -> Result<Vec<RunRecord>>;

    /// Every run and refusal in the chains that this task has had a run in, the oldest first.
    async fn chains_of(&self, task: Id) -> Result<Vec<RunRecord>>;

    /// Newest first.
    async fn ledger(&self, query: LedgerQuery) -> Result<Vec<Entry>>;

    async fn usage(&self, query: UsageQuery) -> Result<Vec<Usage>>;

    /// Oldest first.
    async fn deliveries(&self, query: DeliveryQuery, limit: usize) -> Result<Vec<Delivery>>;

    async fn documents(&self, query: DocumentQuery) -> Result<Vec<Document>>;

    /// Deletes a batch of expired documents, and of run records from before `before`. The days' totals stay.
    /// True if more are left.
    async fn forget_old(&self, before: Timestamp, now: Timestamp) -> Result<bool>;

    /// Removes every trace of deleted content from the files. Commits wait while it works.
    async fn scrub(&self) -> Result<()>;

    /// Writes a consistent copy to a file that does not exist yet.
    async fn backup(&self, path: &Path) -> Result<()>;

    /// Lets another process open the store. Later commits fail.
    async fn close(&self);
}

/// The lowest serial of the runs whose messages are still known again.
fn oldest_replayed(now: Timestamp) -> i64 {
    Id::first_serial_at(now - REPLAY_WINDOW)
}
