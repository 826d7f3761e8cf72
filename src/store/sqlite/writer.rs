//! The connection that writes.

use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;

use super::digests::Digests;
use super::packs::{self, Pack, Packs, SMALLEST_PACK, packable};
use super::{blocking, changes};
use crate::store::Result;
use crate::store::batches::{Commit, closed};

#[derive(Clone)]
pub(super) struct Writer {
    open: Arc<Mutex<Option<Open>>>,
    digests: Arc<Digests>,
    packs: Arc<Packs>,
}

struct Open {
    connection: Connection,
    /// The packs of commits that failed, and that may have reached the disk until a later one succeeds.
    doubtful: Vec<i64>,
    /// On its folder. It is let go only after the connection has closed.
    _lock: File,
}

/// A commit, with what is to become of its ended tasks.
pub(super) struct Job {
    pub commit: Commit,
    pub bodies: Bodies,
}

pub(super) enum Bodies {
    Packed(Pack),
    /// They take about this many bytes.
    Unwritten(usize),
}

impl Writer {
    pub fn new(connection: Connection, lock: File, digests: Arc<Digests>, packs: Arc<Packs>) -> Self {
        let open = Open { connection, doubtful: Vec::new(), _lock: lock };
        Self { open: Arc::new(Mutex::new(Some(open))), digests, packs }
    }

    /// Returns for each commit whether what it expected held.
    pub async fn write(self, jobs: Vec<Job>) -> Result<Vec<bool>> {
        blocking(move || self.write_now(self.open.lock().as_mut().ok_or_else(closed)?, &jobs)).await
    }

    fn write_now(&self, Open { connection, doubtful, .. }: &mut Open, jobs: &[Job]) -> Result<Vec<bool>> {
        let (own_packs, earlier) = (jobs.iter().filter_map(Job::pack), doubtful.len());
        doubtful.extend(own_packs.clone().map(|pack| pack.id));
        let size = jobs.iter().map(Job::unwritten).sum();
        let records = jobs.iter().filter(|job| job.unwritten() > 0).flat_map(|job| packable(&job.commit));
        // While commits fail, each try would leave another pack.
        let shared = (size >= SMALLEST_PACK && earlier == 0).then(|| self.packs.write(records, size)).transpose()?;
        doubtful.extend(shared.as_ref().map(|pack| pack.id));

        let transaction = connection.transaction()?;
        own_packs.chain(&shared).try_for_each(|pack| pack.add_row(&transaction))?;
        let pack_of = |job: &Job| job.pack().or(shared.as_ref().filter(|_| job.unwritten() > 0)).map(|pack| pack.id);
        let (made, mut unused) = changes::apply(&transaction, jobs.iter().map(|job| (&job.commit, pack_of(job))))?;
        if earlier > 0 {
            // Only a commit that writes something takes the place of a failed one in the log.
            changes::probe(&transaction)?;
            unused.extend(packs::without_row(&transaction, &doubtful[..earlier])?);
        }
        let changes = jobs.iter().zip(&made).filter(|(_, is_made)| **is_made).flat_map(|(job, _)| &job.commit.changes);
        let filed = self.digests.before_commit(&transaction, changes)?;
        transaction.commit()?;
        self.digests.after_commit(filed);
        doubtful.clear();
        if !unused.is_empty() {
            self.packs.files.mark_unused(unused);
            // Commits need not wait for it. After a failure the next sweep tries again, and tells.
            let packs = self.packs.clone();
            tokio::task::spawn_blocking(move || packs.files.remove_unused());
        }
        Ok(made)
    }

    /// Runs `work` between two batches.
    pub async fn alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let open = self.open.clone();
        blocking(move || work(&mut open.lock().as_mut().ok_or_else(closed)?.connection)).await
    }

    pub async fn close(&self) {
        let (open, packs) = (self.open.clone(), self.packs.clone());
        let closing = tokio::task::spawn_blocking(move || {
            let _last = open.lock().take();
            // No removal may be left for when another gateway has the folder.
            let _ = packs.files.remove_unused();
        });
        let _ = closing.await;
    }
}

impl Job {
    fn pack(&self) -> Option<&Pack> {
        if let Bodies::Packed(pack) = &self.bodies { Some(pack) } else { None }
    }

    fn unwritten(&self) -> usize {
        if let Bodies::Unwritten(size) = self.bodies { size } else { 0 }
    }
}
