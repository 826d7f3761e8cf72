//! The one writer, which commits all waiting calls together.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::digests::Digests;
use super::{blocking, changes};
use crate::store::{Change, Expectation, Result, StoreError};

/// A flush costs far more than a row, so a busy writer lets a batch gather. A lone caller never waits.
const GATHER_TIME: Duration = Duration::from_millis(1);
/// The size of batch that shows the writer to be busy.
const BUSY_BATCH: usize = 4;
const LARGEST_BATCH: usize = 1024;

pub(super) struct Commit {
    pub expected: Vec<Expectation>,
    pub changes: Vec<Change>,
}

type Waiting = (Commit, oneshot::Sender<Result<bool>>);

pub(super) struct Writer {
    queue: mpsc::UnboundedSender<Waiting>,
    shared: Arc<Shared>,
}

struct Shared {
    /// With the lock on its folder, which is let go only after it has closed.
    connection: Mutex<Option<(Connection, File)>>,
    digests: Arc<Digests>,
    is_writable: AtomicBool,
}

impl Writer {
    pub fn start(connection: Connection, digests: Arc<Digests>, lock: File) -> Self {
        let connection = Mutex::new(Some((connection, lock)));
        let shared = Arc::new(Shared { connection, digests, is_writable: AtomicBool::new(true) });
        let (queue, commits) = mpsc::unbounded_channel();
        tokio::spawn(write_batches(shared.clone(), commits));
        Self { queue, shared }
    }

    pub async fn commit(&self, commit: Commit) -> Result<bool> {
        let (done, result) = oneshot::channel();
        self.queue.send((commit, done)).map_err(|_| closed())?;
        result.await.map_err(|_| closed())?
    }

    pub fn is_writable(&self) -> bool {
        self.shared.is_writable.load(Ordering::Relaxed)
    }

    pub fn note_failure(&self, cause: &StoreError) {
        self.shared.note(Some(cause));
    }

    /// Runs `work` between two batches.
    pub async fn alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        blocking(move || shared.with_connection(work)).await
    }

    pub async fn close(&self) {
        let shared = self.shared.clone();
        let _ = tokio::task::spawn_blocking(move || drop(shared.connection.lock().take())).await;
    }
}

/// The waiting calls are woken from here, on the runtime, so that a batch crosses threads once each way.
async fn write_batches(shared: Arc<Shared>, mut commits: mpsc::UnboundedReceiver<Waiting>) {
    let (mut batch, mut is_busy) = (Vec::new(), false);
    while commits.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
        if is_busy && batch.len() < LARGEST_BATCH {
            tokio::time::sleep(GATHER_TIME).await;
            batch.extend(std::iter::from_fn(|| commits.try_recv().ok()).take(LARGEST_BATCH));
        }
        is_busy = batch.len() >= BUSY_BATCH;
        let (changes, waiters): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let writer = shared.clone();
        let result = blocking(move || writer.write(&changes)).await;
        shared.note(result.as_ref().err());
        for (index, waiter) in waiters.into_iter().enumerate() {
            let _ = waiter.send(result.as_ref().map(|made| made[index]).map_err(Clone::clone));
        }
    }
}

impl Shared {
    fn note(&self, failure: Option<&StoreError>) {
        match (self.is_writable.swap(failure.is_none(), Ordering::Relaxed), failure) {
            (true, Some(cause)) => tracing::error!("the store cannot write, so new work is refused: {cause}"),
            (false, None) => tracing::info!("the store writes again"),
            _ => {}
        }
    }

    fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.connection.lock().as_mut().map_or_else(|| Err(closed()), |(connection, _)| work(connection))
    }

    /// Returns for each whether what it expected held.
    fn write(&self, commits: &[Commit]) -> Result<Vec<bool>> {
        self.with_connection(|connection| {
            let transaction = connection.transaction()?;
            let made = changes::apply(&transaction, commits)?;
            let changes =
                commits.iter().zip(&made).filter(|(_, is_made)| **is_made).flat_map(|(commit, _)| &commit.changes);
            let filed = self.digests.before_commit(&transaction, changes)?;
            transaction.commit()?;
            self.digests.after_commit(filed);
            Ok(made)
        })
    }
}

fn closed() -> StoreError {
    StoreError("the store is closed".into())
}
