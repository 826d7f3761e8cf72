//! The embedded store: SQLite in WAL mode, with one writer and a few readers.

mod blocks;
mod changes;
mod columns;
mod deliveries;
mod digests;
mod documents;
mod export;
mod inserts;
mod ledger;
mod open;
mod pack_check;
mod pack_files;
mod packs;
mod runs;
mod startup;
mod tasks;
mod writer;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use self::digests::Digests;
pub(super) use self::export::Export;
use self::packs::{Packs, SMALLEST_PACK, packable};
use self::writer::{Bodies, Job, Writer};
use super::batches::{Batches, Commit};
use super::*;

const FILE_NAME: &str = "legate.db";
const READERS: usize = 4;
const FILE_WRITERS: usize = 16;

pub struct SqliteStore {
    path: PathBuf,
    idle_readers: Arc<Mutex<Vec<Connection>>>,
    reader_turns: Arc<Semaphore>,
    writer: Writer,
    batches: Batches<Job, bool>,
    digests: Arc<Digests>,
    packs: Arc<Packs>,
    file_turns: Semaphore,
}

impl SqliteStore {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(FILE_NAME).exists()
    }

    /// Opens the store in `folder`, or makes one there.
    pub async fn open(folder: &Path) -> Result<Self> {
        let (folder, path) = (folder.to_owned(), folder.join(FILE_NAME));
        blocking(move || {
            let lock = open::lock(&folder)?;
            let connection = open::writer(&path)?;
            let digests = Arc::new(Digests::load(&connection, Timestamp::now())?);
            let packs = Arc::new(Packs::open(&folder, &connection)?);
            let writer = Writer::new(connection, lock, digests.clone(), packs.clone());
            Ok(Self {
                path,
                idle_readers: Arc::default(),
                reader_turns: Semaphore::new(READERS).into(),
                writer: writer.clone(),
                batches: Batches::start(move |jobs| writer.clone().write(jobs)),
                digests,
                packs,
                file_turns: Semaphore::new(FILE_WRITERS),
            })
        })
        .await
    }

    async fn write(&self, commit: Commit) -> Result<bool> {
        let size = packable(&commit).map(|record| record.task.size()).sum();
        let job = match size >= SMALLEST_PACK && self.is_writable() {
            true => Box::pin(self.with_own_pack(commit, size)).await?,
            false => Job { commit, bodies: Bodies::Unwritten(size) },
        };
        self.batches.commit(job).await
    }

    /// Not by the writer, for which every other call would then wait.
    async fn with_own_pack(&self, commit: Commit, size: usize) -> Result<Job> {
        let (_turn, packs) = (self.file_turns.acquire().await, self.packs.clone());
        let job = blocking(move || Ok(Job { bodies: Bodies::Packed(packs.write(packable(&commit), size)?), commit }));
        job.await.inspect_err(|cause| self.batches.note_failure(cause))
    }

    /// Leaves nothing of deleted tasks in the packs. One that is damaged does not hold up the others.
    async fn tidy_packs(&self) -> Result<()> {
        let mut outcome = Ok(());
        for pack in self.read(packs::worn).await? {
            let packs = self.packs.clone();
            outcome = outcome.and(self.writer.alone(move |db| packs.dissolve_worn(db, pack)).await);
        }
        let packs = self.packs.clone();
        blocking(move || Ok(packs.files.remove_unused()?)).await.and(outcome)
    }

    /// Runs `query` on one consistent view of the store.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.reader_turns.clone().acquire_owned().await;
        let (path, idle) = (self.path.clone(), self.idle_readers.clone());
        blocking(move || {
            // The query goes on even if its caller has left.
            let _turn = turn;
            let pooled = idle.lock().pop();
            let mut connection = pooled.map_or_else(|| open::reader(&path), Ok)?;
            let result = query(&*connection.transaction()?);
            idle.lock().push(connection);
            result
        })
        .await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        self.write(Commit { expected: Vec::new(), changes }).await.map(drop)
    }

    async fn commit_if(&self, expected: Vec<Expectation>, changes: Vec<Change>) -> Result<bool> {
        self.write(Commit { expected, changes }).await
    }

    fn is_writable(&self) -> bool {
        self.batches.is_writable()
    }

    fn sealing(&self) -> &Sealing {
        &self.packs.sealing
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }

    async fn startup(&self) -> Result<Startup> {
        self.read(startup::read).await
    }

    async fn task(&self, id: Id) -> Result<Option<TaskRecord>> {
        let packs = self.packs.clone();
        self.read(move |db| Ok(tasks::by_serial(db, &packs, id.serial())?.filter(|record| record.id == id))).await
    }

    async fn tasks(&self, query: TaskQuery) -> Result<TaskList> {
        let packs = self.packs.clone();
        self.read(move |db| tasks::list(db, &packs, &query)).await
    }

    async fn conversation(&self, owner: &Owner, agent: &Principal, context: &str) -> Result<Option<Conversation>> {
        let thread = Thread { owner: owner.clone(), agent: agent.clone(), context: context.into() };
        self.read(move |db| tasks::conversation(db, &thread)).await
    }

    async fn tasks_in(&self, thread: &Thread, limit: usize) -> Result<Vec<TaskRecord>> {
        let (thread, packs) = (thread.clone(), self.packs.clone());
        self.read(move |db| tasks::in_thread(db, &packs, &thread, limit)).await
    }

    async fn runs_in(&self, thread: &Thread, limit: usize) -> Result<Vec<RunRecord>> {
        let thread = thread.clone();
        self.read(move |db| runs::in_thread(db, &thread, limit)).await
    }

    async fn replay(&self, digest: Digest, now: Timestamp) -> Result<Option<Replay>> {
        match self.digests.candidates(digest) {
            Some(candidates) => Box::pin(self.read(move |db| candidates.confirm(db, now))).await,
            None => Ok(None),
        }
    }

    async fn open_tasks(&self, created_before: Timestamp, limit: usize) -> Result<Vec<Id>> {
        self.read(move |db| tasks::open(db, created_before, limit)).await
    }

    async fn expired_tasks(&self, cutoffs: Cutoffs, limit: usize) -> Result<Vec<Id>> {
        self.read(move |db| tasks::expired(db, &cutoffs, limit)).await
    }

    async fn tasks_of(&self, caller: &Principal) -> Result<Vec<Id>> {
        let caller = caller.clone();
        self.read(move |db| tasks::of_caller(db, &caller)).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Vec<RunRecord>> {
        self.read(move |db| runs::list(db, &query)).await
    }

    async fn chains_of(&self, task: Id) -> Result<Vec<RunRecord>> {
        self.read(move |db| runs::chains_of(db, task)).await
    }

    async fn ledger(&self, query: LedgerQuery) -> Result<Vec<Entry>> {
        self.read(move |db| ledger::entries(db, &query)).await
    }

    async fn usage(&self, query: UsageQuery) -> Result<Vec<Usage>> {
        self.read(move |db| ledger::usage(db, &query)).await
    }

    async fn deliveries(&self, query: DeliveryQuery, limit: usize) -> Result<Vec<Delivery>> {
        self.read(move |db| deliveries::list(db, &query, limit)).await
    }

    async fn documents(&self, query: DocumentQuery) -> Result<Vec<Document>> {
        self.read(move |db| documents::list(db, query)).await
    }

    async fn forget_old(&self, before: Timestamp, now: Timestamp) -> Result<bool> {
        let digests = self.digests.clone();
        let forgetting = self.writer.alone(move |db| {
            digests.forget_old(db, now)?;
            let counts = [runs::forget(db, before, FORGET_BATCH)?, documents::forget_expired(db, now, FORGET_BATCH)?];
            Ok(counts.contains(&FORGET_BATCH))
        });
        if forgetting.await? { Ok(true) } else { self.tidy_packs().await.map(|()| false) }
    }

    async fn scrub(&self) -> Result<()> {
        let tidied = self.tidy_packs().await;
        // Deleted rows linger in free pages, in the unused parts of live ones and in the log. Only a rewrite is sure.
        self.writer
            .alone(|db| {
                // Its copy of the whole store must not be in memory.
                let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM");
                db.execute_batch("PRAGMA temp_store = MEMORY").and(rewritten)?;
                match db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
                    0 => Ok(()),
                    _ => Err(StoreError("a long read, such as a backup, still holds the old log; try again".into())),
                }
            })
            .await
            .and(tidied)
    }

    async fn backup(&self, path: &Path) -> Result<()> {
        let (source, path, packs) = (self.path.clone(), path.to_owned(), self.packs.clone());
        blocking(move || {
            let folder = path.parent().ok_or_else(|| StoreError("the backup needs a file name".into()))?;
            // The copy gets its name only when it is whole.
            let partial = tempfile::NamedTempFile::new_in(folder)?;
            open::reader(&source)?.execute("VACUUM INTO ?", [partial.path().to_string_lossy()])?;
            packs.put_into(&Connection::open(partial.path())?)?;
            partial.as_file().sync_all()?;
            partial.persist_noclobber(&path).map_err(|failure| failure.error)?;
            Ok(File::open(folder)?.sync_all()?)
        })
        .await
    }

    async fn close(&self) {
        self.idle_readers.lock().clear();
        self.writer.close().await;
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl From<rusqlite::Error> for StoreError {
    fn from(cause: rusqlite::Error) -> Self {
        Self(cause.to_string())
    }
}

impl From<std::io::Error> for StoreError {
    fn from(cause: std::io::Error) -> Self {
        Self(cause.to_string())
    }
}
