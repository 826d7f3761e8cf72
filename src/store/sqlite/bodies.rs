//! Large ended tasks, each in a file of its own.
//!
//! SQLite would copy such a task three times and write it twice, while every other call waited for the writer.
//! A file is on disk before the row that stands for it, whose `body` is empty, and goes after that row does.
//! So a crash can leave only a file with no row, which the next start removes.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};

use super::columns::all;
use crate::model::Id;
use crate::store::{Result, Sealing, TaskRecord};

/// Below this, a file's two flushes cost more than they save.
const SMALLEST_FILED: usize = 256 * 1024;
const PARTIAL: &str = "partial-";

pub(super) struct Bodies {
    path: PathBuf,
    folder: File,
    pub sealing: Sealing,
}

pub(super) fn is_filed(record: &TaskRecord) -> bool {
    record.has_ended() && record.task.size() >= SMALLEST_FILED
}

impl Bodies {
    /// Removes the files that a crash has left without a row.
    pub fn open(data_dir: &Path, db: &Connection) -> Result<Self> {
        let path = data_dir.join("large");
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        File::open(data_dir)?.sync_all()?;
        let kept: HashSet<_> = filed_tasks(db)?.into_iter().collect();
        for file in fs::read_dir(&path)? {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            if name.parse().map_or(name.starts_with(PARTIAL), |serial| !kept.contains(&serial)) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(Self { folder: File::open(&path)?, path, sealing: Sealing::default() })
    }

    pub fn write(&self, record: &TaskRecord) -> Result<()> {
        let mut partial = tempfile::NamedTempFile::with_prefix_in(PARTIAL, &self.path)?;
        partial.write_all(&record.body())?;
        partial.as_file().sync_data()?;
        // It is seldom read, and pages that are given back at once are cheap to take for the next.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(partial.as_file(), 0, None, rustix::fs::Advice::DontNeed);
        partial.persist(self.path_of(record.id.serial())).map_err(|failure| failure.error)?;
        Ok(self.folder.sync_all()?)
    }

    pub fn remove(&self, tasks: &[Id]) -> Result<()> {
        for task in tasks {
            unless_missing(fs::remove_file(self.path_of(task.serial())))?;
        }
        Ok(self.folder.sync_all()?)
    }

    /// `None` if the task has just been deleted.
    pub fn read(&self, serial: i64) -> Result<Option<Vec<u8>>> {
        unless_missing(fs::read(self.path_of(serial)))
    }

    /// Makes a copy of the database whole by itself.
    pub fn put_into(&self, copy: &Connection) -> Result<()> {
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        for serial in filed_tasks(copy)? {
            match self.read(serial)? {
                Some(body) => copy.execute("UPDATE tasks SET body = ? WHERE id = ?", params![body, serial])?,
                None => {
                    copy.execute("DELETE FROM deliveries WHERE task = ?", [serial])?;
                    copy.execute("DELETE FROM tasks WHERE id = ?", [serial])?
                }
            };
        }
        Ok(())
    }

    fn path_of(&self, serial: i64) -> PathBuf {
        self.path.join(serial.to_string())
    }
}

fn filed_tasks(db: &Connection) -> Result<Vec<i64>> {
    all(db, "SELECT id FROM tasks INDEXED BY tasks_filed WHERE body = x''", [], |row| row.get(0))
}

fn unless_missing<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result?)),
    }
}
