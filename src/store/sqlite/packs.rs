//! Ended tasks that are kept outside the database: a large one, or all those of a busy batch together.
//!
//! SQLite would copy each of their bytes three times and write it twice. A pack is on disk before the rows that
//! point to it, and goes after the last of them, so a crash can leave only a pack with no row. A pack that has
//! lost some of its tasks is dissolved: the others move into their rows.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params};

use super::blocks::Blocks;
use super::columns::all;
use super::pack_files::{FOLDER, PackFiles};
use super::{FILE_NAME, open};
use crate::store::batches::Commit;
use crate::store::{Change, Result, Sealing, StoreError, TaskRecord};

/// Below this, a pack and its flush cost more than they save.
pub(super) const SMALLEST_PACK: usize = 96 * 1024;
const ENTRY_BYTES: usize = 16;

pub(super) struct Packs {
    pub files: PackFiles,
    pub sealing: Sealing,
    database: PathBuf,
}

/// One that is on disk.
pub(super) struct Pack {
    pub id: i64,
    entries: Vec<u8>,
}

/// How many tasks each pack loses in one transaction.
#[derive(Default)]
pub(super) struct Losses(HashMap<i64, i64>);

/// The ended tasks that a commit writes. One that may not be made has its tasks in their rows.
pub(super) fn packable(commit: &Commit) -> impl Iterator<Item = &TaskRecord> {
    commit.changes.iter().filter_map(|change| match change {
        Change::PutTask { record, .. } if record.has_ended() && commit.expected.is_empty() => Some(record),
        _ => None,
    })
}

impl Packs {
    pub fn open(data_dir: &Path, db: &Connection) -> Result<Self> {
        let files = PackFiles::open(data_dir, super::pack_check::matching_packs(&data_dir.join(FOLDER), db)?)?;
        Ok(Self { files, sealing: Sealing::default(), database: data_dir.join(FILE_NAME) })
    }

    /// `size` is about what the tasks take.
    pub fn write<'a>(&self, records: impl Iterator<Item = &'a TaskRecord>, size: usize) -> Result<Pack> {
        let (mut content, mut entries) = (Blocks::with_capacity(size + size / 8), Vec::new());
        for record in records {
            record.write_body(&mut content.bytes);
            entries.extend([record.id.serial().to_be_bytes(), (content.length() as u64).to_be_bytes()].as_flattened());
        }
        Ok(Pack { id: self.files.write(content)?, entries })
    }

    /// The body of a task that is in `pack` as `db` sees it. `None` if the task has just been deleted.
    pub fn read(&self, db: &Connection, pack: i64, serial: i64) -> Result<Option<Vec<u8>>> {
        let place = places(db, pack)?.into_iter().rfind(|(its, _)| *its == serial);
        self.read_at(pack, serial, place.ok_or_else(|| self.damaged(pack, "it lacks a task"))?.1)
    }

    fn read_at(&self, pack: i64, serial: i64, range: Range<usize>) -> Result<Option<Vec<u8>>> {
        if let Some(body) = self.files.read(pack, range).map_err(|cause| self.damaged(pack, cause))? {
            return Ok(Some(body));
        }
        // The pack has gone since the reading began, and the task may have moved.
        let mut current = open::reader(&self.database)?;
        let current = current.transaction()?;
        match current.query_row("SELECT body FROM tasks WHERE id = ?", [serial], |row| row.get(0)).optional()? {
            Some(Value::Blob(body)) => Ok(Some(body)),
            Some(Value::Integer(other)) if other != pack => self.read(&current, other, serial),
            Some(Value::Integer(_)) => Err(self.damaged(pack, "a pack was removed too early")),
            _ => Ok(None),
        }
    }

    fn damaged(&self, pack: i64, cause: impl Display) -> StoreError {
        StoreError(format!("{} is missing or damaged: {cause}", self.files.name_of(pack).display()))
    }

    pub fn dissolve_worn(&self, db: &mut Connection, pack: i64) -> Result<()> {
        let transaction = db.transaction()?;
        // It may have lost its last task since it was found.
        if without_row(&transaction, &[pack])?.is_empty() {
            self.dissolve(&transaction, pack)?;
            transaction.commit()?;
            self.files.mark_unused(vec![pack]);
        }
        Ok(())
    }

    /// Makes a copy of the database whole by itself.
    pub fn put_into(&self, copy: &Connection) -> Result<()> {
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
        all(copy, "SELECT id FROM packs", [], |row| row.get(0))?
            .into_iter()
            .try_for_each(|pack| self.dissolve(copy, pack))?;
        Ok(copy.execute_batch("UPDATE marks SET value = 0 WHERE name = 'owns_packs'; COMMIT")?)
    }

    fn dissolve(&self, db: &Connection, pack: i64) -> Result<()> {
        dissolve(db, pack, |serial, range| self.read_at(pack, serial, range))
    }
}

/// Moves the pack's tasks into their rows, and deletes those of which `read` has no body.
pub(super) fn dissolve(
    db: &Connection,
    pack: i64,
    read: impl Fn(i64, Range<usize>) -> Result<Option<Vec<u8>>>,
) -> Result<()> {
    for (serial, range) in places(db, pack)?.into_iter().rev() {
        if !db.prepare_cached("SELECT 1 FROM tasks WHERE id = ? AND body = ?")?.exists([serial, pack])? {
            continue;
        }
        match read(serial, range)? {
            Some(body) => {
                db.prepare_cached("UPDATE tasks SET body = ? WHERE id = ?")?.execute(params![body, serial])?
            }
            None => {
                db.execute("DELETE FROM deliveries WHERE task = ?", [serial])?;
                db.execute("DELETE FROM tasks WHERE id = ?", [serial])?
            }
        };
    }
    forget(db, pack)
}

impl Pack {
    pub fn add_row(&self, db: &Connection) -> Result<()> {
        db.prepare_cached("INSERT INTO packs VALUES (?, 0, ?)")?.execute(params![self.id, self.entries])?;
        Ok(())
    }
}

impl Losses {
    pub fn add(&mut self, pack: i64) {
        *self.0.entry(pack).or_default() += 1;
    }

    /// Returns the packs that have lost their last task, and with it their row.
    pub fn write(self, db: &Connection) -> Result<Vec<i64>> {
        let mut emptied = Vec::new();
        for (pack, count) in self.0 {
            let sql = "UPDATE packs SET lost = lost + ? WHERE id = ? RETURNING lost * ? = length(entries)";
            if db.prepare_cached(sql)?.query_row([count, pack, ENTRY_BYTES as i64], |row| row.get(0))? {
                forget(db, pack)?;
                emptied.push(pack);
            }
        }
        Ok(emptied)
    }
}

/// Those that have lost a task.
pub(super) fn worn(db: &Connection) -> Result<Vec<i64>> {
    all(db, "SELECT id FROM packs INDEXED BY packs_worn WHERE lost > 0", [], |row| row.get(0))
}

/// Those of `packs` that have no row.
pub(super) fn without_row(db: &Connection, packs: &[i64]) -> Result<Vec<i64>> {
    let has_row = |pack| db.prepare_cached("SELECT 1 FROM packs WHERE id = ?")?.exists([pack]);
    Ok(packs
        .iter()
        .filter_map(|pack| has_row(pack).map(|has| (!has).then_some(*pack)).transpose())
        .collect::<rusqlite::Result<_>>()?)
}

fn forget(db: &Connection, pack: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM packs WHERE id = ?")?.execute([pack])?;
    Ok(())
}

/// The serial of each task that was written to `pack`, and where in the file it is.
fn places(db: &Connection, pack: i64) -> Result<Vec<(i64, Range<usize>)>> {
    let entries: Vec<u8> =
        db.prepare_cached("SELECT entries FROM packs WHERE id = ?")?.query_row([pack], |row| row.get(0))?;
    let mut start = 0;
    let place = |entry: &[u8; ENTRY_BYTES]| {
        let both = u128::from_be_bytes(*entry);
        let end = both as u64 as usize;
        ((both >> 64) as i64, std::mem::replace(&mut start, end)..end)
    };
    Ok(entries.as_chunks().0.iter().map(place).collect())
}
