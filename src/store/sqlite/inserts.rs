//! The rows of tasks and runs that a transaction adds. Many in one statement, in order, cost about half as much each.

use std::collections::BTreeMap;

use rusqlite::{Connection, ToSql, params};

use crate::model::{Id, RunRecord};
use crate::store::{Digest, Result, Resume, TaskRecord};

const ROWS_AT_ONCE: [usize; 3] = [16, 4, 1];

pub(super) trait Row {
    const TABLE: &str;
    const COLUMNS: usize;

    fn with_values<T>(&self, bind: impl FnOnce(&[&dyn ToSql]) -> T) -> T;
}

pub(super) struct TaskRow<'a> {
    pub record: &'a TaskRecord,
    /// The one that holds it, if it has ended.
    pub pack: Option<i64>,
}

pub(super) struct RunRow<'a> {
    pub run: &'a RunRecord,
    pub digest: Option<Digest>,
    pub resume: Option<&'a Resume>,
}

/// Those that are not in their table yet, by their serials.
pub(super) struct Inserts<R>(BTreeMap<i64, R>);

impl<R: Row> Inserts<R> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, db: &Connection, serial: i64, row: R) -> Result<()> {
        self.settle(db, serial)?;
        self.0.insert(serial, row);
        Ok(())
    }

    /// To be called before any other statement about this row.
    pub fn settle(&mut self, db: &Connection, serial: i64) -> Result<()> {
        if self.0.contains_key(&serial) { self.write(db) } else { Ok(()) }
    }

    pub fn write(&mut self, db: &Connection) -> Result<()> {
        let mut rows = std::mem::take(&mut self.0).into_values();
        for count in ROWS_AT_ONCE {
            if rows.len() < count {
                continue;
            }
            let row = format!(", (?{})", ", ?".repeat(R::COLUMNS - 1));
            // Any error undoes the whole transaction, so SQLite need not copy pages to undo this statement alone.
            let sql = format!("INSERT OR FAIL INTO {} VALUES{}", R::TABLE, &row.repeat(count)[1..]);
            let mut statement = db.prepare_cached(&sql)?;
            while rows.len() >= count {
                for (row, first) in rows.by_ref().take(count).zip((1..).step_by(R::COLUMNS)) {
                    let bind = |(value, index): (&&dyn ToSql, usize)| statement.raw_bind_parameter(index, value);
                    row.with_values(|values| values.iter().zip(first..).try_for_each(bind))?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

impl Row for TaskRow<'_> {
    const TABLE: &'static str = "tasks";
    const COLUMNS: usize = 14;

    fn with_values<T>(&self, bind: impl FnOnce(&[&dyn ToSql]) -> T) -> T {
        let (Self { record, pack }, mut json) = (self, Vec::new());
        if record.has_ended() && pack.is_none() {
            record.write_body(&mut json);
        }
        let body: &dyn ToSql = if pack.is_some() { pack } else { &json };
        bind(params![
            record.id.serial(),
            record.id.nonce(),
            record.agent,
            record.owner,
            record.phase,
            record.task.status.state,
            record.updated(),
            record.resumable.then_some(record.task.context_id.as_str()),
            super::tasks::serial_in(&record.task.context_id) == Some(record.id.serial()),
            record.agent_task.as_deref(),
            record.agent_context.as_deref(),
            record.replica.as_deref(),
            record.push_configs.as_deref(),
            record.has_ended().then_some(body),
        ])
    }
}

impl Row for RunRow<'_> {
    const TABLE: &'static str = "runs";
    const COLUMNS: usize = 18;

    fn with_values<T>(&self, bind: impl FnOnce(&[&dyn ToSql]) -> T) -> T {
        let Self { run, digest, resume } = self;
        bind(params![
            run.serial,
            run.owner,
            run.agent,
            run.parent,
            run.chain,
            run.depth,
            run.task.map(Id::serial),
            run.task.map(Id::nonce),
            run.end.map(|(outcome, _)| outcome),
            run.end.map(|(_, ended)| ended),
            run.price,
            run.charged,
            run.step.as_deref(),
            run.hidden,
            run.key.as_deref(),
            run.reference.as_deref(),
            digest.map(Digest::to_be_bytes),
            resume,
        ])
    }
}
