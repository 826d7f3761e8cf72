//! Finds a message by its digest without an index on a random key.
//!
//! Recent digests are in memory, rebuilt from the runs at start. When enough have gathered they are filed as one
//! sorted batch, of which memory keeps only a Bloom filter. So a new message, the usual case, never touches the disk.

use std::collections::HashMap;

use fastbloom::BloomFilter;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use super::columns::{all, id_at};
use crate::model::Timestamp;
use crate::store::{Change, Digest, First, Replay, Result, oldest_replayed};

const BATCH_SIZE: usize = 50_000;
const FALSE_POSITIVE_RATE: f64 = 0.000_01;
const ENTRY_BYTES: usize = 16;

pub(super) struct Digests(Mutex<Index>);

struct Index {
    /// The run of each short digest that is in no batch.
    recent: HashMap<u64, i64, foldhash::fast::RandomState>,
    /// No run before this one is in `recent`.
    first_unbatched_run: i64,
    batches: Vec<Batch>,
}

struct Batch {
    id: i64,
    newest_run: i64,
    filter: BloomFilter,
}

/// What a commit adds to the index, once it has succeeded.
pub(super) struct Filed {
    added: Vec<(u64, i64)>,
    first_unbatched_run: i64,
    batch: Option<Batch>,
}

/// Where a digest may be.
pub(super) struct Candidates {
    digest: Digest,
    recent_run: Option<i64>,
    batches: Vec<i64>,
}

fn short(digest: Digest) -> u64 {
    digest as u64
}

fn entries(blob: &[u8]) -> &[[u8; ENTRY_BYTES]] {
    blob.as_chunks().0
}

fn split(entry: &[u8; ENTRY_BYTES]) -> (u64, i64) {
    let both = u128::from_be_bytes(*entry);
    ((both >> 64) as u64, both as i64)
}

impl Batch {
    fn new(id: i64, newest_run: i64, blob: &[u8]) -> Self {
        let mut filter = BloomFilter::with_false_pos(FALSE_POSITIVE_RATE).expected_items(entries(blob).len().max(1));
        for entry in entries(blob) {
            filter.insert_hash(split(entry).0);
        }
        Self { id, newest_run, filter }
    }
}

impl Digests {
    pub fn load(db: &Connection, now: Timestamp) -> Result<Self> {
        let first_unbatched_run: i64 =
            db.query_row("SELECT value FROM marks WHERE name = 'first_unbatched_run'", [], |row| row.get(0))?;
        let sql = "SELECT digest, id FROM runs WHERE id >= ? AND digest IS NOT NULL";
        let recent = all(db, sql, [first_unbatched_run.max(oldest_replayed(now))], |row| {
            Ok((short(Digest::from_be_bytes(row.get(0)?)), row.get(1)?))
        })?;
        let sql = "SELECT id, newest_run, entries FROM digest_batches WHERE newest_run >= ? ORDER BY id";
        let batches = all(db, sql, [oldest_replayed(now)], |row| {
            Ok(Batch::new(row.get(0)?, row.get(1)?, row.get_ref(2)?.as_blob()?))
        })?;
        Ok(Self(Mutex::new(Index { recent: recent.into_iter().collect(), first_unbatched_run, batches })))
    }

    pub fn candidates(&self, digest: Digest) -> Option<Candidates> {
        let index = self.0.lock();
        let recent_run = index.recent.get(&short(digest)).copied();
        let holders = index.batches.iter().rev().filter(|batch| batch.filter.contains_hash(short(digest)));
        let batches: Vec<_> = holders.map(|batch| batch.id).collect();
        (recent_run.is_some() || !batches.is_empty()).then_some(Candidates { digest, recent_run, batches })
    }

    pub fn before_commit<'a>(&self, db: &Connection, changes: impl Iterator<Item = &'a Change>) -> Result<Filed> {
        let added: Vec<_> = changes
            .filter_map(|change| match change {
                Change::PutRun { record, digest: Some(digest), first: First::Yes | First::Perhaps, .. } => {
                    Some((short(*digest), record.serial))
                }
                _ => None,
            })
            .collect();
        let (old_mark, mut full) = {
            let index = self.0.lock();
            let is_full = index.recent.len() + added.len() >= BATCH_SIZE;
            let recent = index.recent.iter().map(|(digest, run)| (*digest, *run));
            (index.first_unbatched_run, is_full.then(|| recent.chain(added.iter().copied()).collect::<Vec<_>>()))
        };
        let batch = full.as_mut().map(|pairs| file_batch(db, pairs)).transpose()?;
        let first_unbatched_run = match &batch {
            Some(batch) => old_mark.max(batch.newest_run + 1),
            // Runs are committed only roughly in order, so one may come after the batch that it belongs in.
            None => added.iter().map(|(_, run)| *run).fold(old_mark, i64::min),
        };
        if first_unbatched_run != old_mark {
            db.execute("UPDATE marks SET value = ? WHERE name = 'first_unbatched_run'", [first_unbatched_run])?;
        }
        Ok(Filed { added, first_unbatched_run, batch })
    }

    pub fn after_commit(&self, filed: Filed) {
        let mut index = self.0.lock();
        index.first_unbatched_run = filed.first_unbatched_run;
        match filed.batch {
            Some(batch) => {
                index.recent.clear();
                index.batches.push(batch);
            }
            None => index.recent.extend(filed.added),
        }
    }

    pub fn forget_old(&self, db: &Connection, now: Timestamp) -> Result<()> {
        self.0.lock().batches.retain(|batch| batch.newest_run >= oldest_replayed(now));
        db.execute("DELETE FROM digest_batches WHERE newest_run < ?", [oldest_replayed(now)])?;
        Ok(())
    }
}

fn file_batch(db: &Connection, pairs: &mut [(u64, i64)]) -> Result<Batch> {
    pairs.sort_unstable();
    let newest_run = pairs.iter().map(|(_, run)| *run).max().unwrap_or_default();
    let blob: Vec<u8> =
        pairs.iter().flat_map(|(digest, run)| [digest.to_be_bytes(), run.to_be_bytes()]).flatten().collect();
    db.execute("INSERT INTO digest_batches (newest_run, entries) VALUES (?, ?)", params![newest_run, blob])?;
    Ok(Batch::new(db.last_insert_rowid(), newest_run, &blob))
}

impl Candidates {
    pub fn confirm(self, db: &Connection, now: Timestamp) -> Result<Option<Replay>> {
        let mut runs = Vec::from_iter(self.recent_run);
        for batch in self.batches {
            let found = all(db, "SELECT entries FROM digest_batches WHERE id = ?", [batch], |row| {
                let entries = entries(row.get_ref(0)?.as_blob()?);
                let first = entries.partition_point(|entry| split(entry).0 < short(self.digest));
                let same = entries[first..].iter().map(split).take_while(|(digest, _)| *digest == short(self.digest));
                Ok(same.last().map(|(_, run)| run))
            })?;
            runs.extend(found.into_iter().flatten());
        }
        let mut statement =
            db.prepare_cached("SELECT task, task_nonce, outcome IS NULL FROM runs WHERE id = ? AND digest = ?")?;
        for run in runs.into_iter().filter(|run| *run >= oldest_replayed(now)) {
            let read = |row: &rusqlite::Row<'_>| Ok(Replay { task: id_at(row, 0)?, run, is_open: row.get(2)? });
            if let Some(found) = statement.query_row(params![run, self.digest.to_be_bytes()], read).optional()? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
