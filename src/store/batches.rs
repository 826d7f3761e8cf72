//! The one writer, which commits all waiting calls together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::{Change, Expectation, Result, StoreError};

/// A flush costs far more than a row, so a busy writer lets a batch gather. A lone caller never waits.
const GATHER_TIME: Duration = Duration::from_millis(1);
/// The size of batch that shows the writer to be busy.
const BUSY_BATCH: usize = 4;
const LARGEST_BATCH: usize = 1024;

pub(super) struct Commit {
    pub expected: Vec<Expectation>,
    pub changes: Vec<Change>,
}

/// Commits of the type `C` are made in the order in which they came, and each has an outcome `O`.
pub(super) struct Batches<C, O> {
    queue: mpsc::UnboundedSender<(C, oneshot::Sender<Result<O>>)>,
    is_writable: Arc<AtomicBool>,
}

impl<C: Send + 'static, O: Send + 'static> Batches<C, O> {
    /// The waiting calls are woken from the runtime, so that a batch crosses threads at most once each way.
    pub fn start<F: Future<Output = Result<Vec<O>>> + Send>(write: impl Fn(Vec<C>) -> F + Send + 'static) -> Self {
        let (queue, mut commits) = mpsc::unbounded_channel();
        let batches = Self { queue, is_writable: Arc::new(true.into()) };
        let is_writable = batches.is_writable.clone();
        tokio::spawn(async move {
            let (mut batch, mut is_busy) = (Vec::new(), false);
            while commits.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
                if is_busy && batch.len() < LARGEST_BATCH {
                    tokio::time::sleep(GATHER_TIME).await;
                    batch.extend(std::iter::from_fn(|| commits.try_recv().ok()).take(LARGEST_BATCH));
                }
                is_busy = batch.len() >= BUSY_BATCH;
                let (batch, waiters): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let written = write(batch).await;
                note(&is_writable, written.as_ref().err());
                match written {
                    Ok(outcomes) => {
                        waiters.into_iter().zip(outcomes).for_each(|(waiter, outcome)| _ = waiter.send(Ok(outcome)))
                    }
                    Err(cause) => waiters.into_iter().for_each(|waiter| _ = waiter.send(Err(cause.clone()))),
                }
            }
        });
        batches
    }

    pub async fn commit(&self, commit: C) -> Result<O> {
        let (done, outcome) = oneshot::channel();
        self.queue.send((commit, done)).map_err(|_| closed())?;
        outcome.await.map_err(|_| closed())?
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable.load(Ordering::Relaxed)
    }

    pub fn note_failure(&self, cause: &StoreError) {
        note(&self.is_writable, Some(cause));
    }
}

fn note(is_writable: &AtomicBool, failure: Option<&StoreError>) {
    match (is_writable.swap(failure.is_none(), Ordering::Relaxed), failure) {
        (true, Some(cause)) => tracing::error!("the store cannot write, so new work is refused: {cause}"),
        (false, None) => tracing::info!("the store writes again"),
        _ => {}
    }
}

pub(super) fn closed() -> StoreError {
    StoreError("the store is closed".into())
}
