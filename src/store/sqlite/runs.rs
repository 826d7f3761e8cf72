//! Reading run records.

use rusqlite::{Connection, Row};

use super::columns::{Conditions, all, row_limit, text_at};
use super::tasks::{IN_THREAD, thread_params};
use crate::model::{Id, Principal, RunRecord, Thread, Timestamp};
use crate::store::reading::{COUNTS, MOST_REFUSALS};
use crate::store::{Phase, Result, RunQuery};

pub(super) const RUN_COLUMNS: &str = "id, owner, agent, parent, chain, depth, task, task_nonce, outcome, ended, price, charged, step, hidden, key, reference";

pub(super) fn run_from(row: &Row<'_>) -> rusqlite::Result<RunRecord> {
    Ok(RunRecord {
        serial: row.get(0)?,
        owner: row.get(1)?,
        agent: row.get(2)?,
        parent: row.get(3)?,
        chain: row.get(4)?,
        depth: row.get(5)?,
        task: Option::zip(row.get(6)?, row.get(7)?).map(|(serial, nonce)| Id::from_halves(serial, nonce)),
        end: Option::zip(row.get(8)?, row.get(9)?),
        price: row.get(10)?,
        charged: row.get(11)?,
        step: text_at(row, 12)?,
        hidden: row.get(13)?,
        key: text_at(row, 14)?,
        reference: text_at(row, 15)?,
    })
}

pub(super) fn list(db: &Connection, query: &RunQuery) -> Result<Vec<RunRecord>> {
    let mut conditions = Conditions::new(if query.open_only { "outcome IS NULL" } else { "TRUE" });
    conditions
        .and_caller(query.caller.as_ref())
        .and_party(query.org.as_ref())
        .and("(parent IS NULL) = ?", query.first_only.then_some(true))
        .and("agent = ?", query.agent.as_ref().map(Principal::to_string))
        .and("outcome = ?", query.outcome.map(|outcome| outcome.to_string()))
        .and("id >= ?", query.since.map(Id::first_serial_at))
        .and("id < ?", query.until.map(Id::first_serial_at));
    let limit = conditions.bind(row_limit(query.limit));
    let sql = format!("SELECT {RUN_COLUMNS} FROM runs WHERE {} ORDER BY id DESC LIMIT {limit}", conditions.sql);
    all(db, &sql, conditions.params(), run_from)
}

pub(super) fn chains_of(db: &Connection, task: Id) -> Result<Vec<RunRecord>> {
    let sql = format!(
        "WITH roots AS (
             SELECT coalesce(chain, id) FROM runs WHERE id = ?1 AND task_nonce = ?2
             UNION SELECT coalesce(chain, id) FROM runs WHERE task = ?1 AND task != id AND task_nonce = ?2
         )
         SELECT {RUN_COLUMNS} FROM runs WHERE id IN roots
         UNION ALL SELECT {RUN_COLUMNS} FROM runs WHERE chain IN roots AND {COUNTS}
         UNION ALL SELECT * FROM (SELECT {RUN_COLUMNS} FROM runs WHERE chain IN roots AND NOT {COUNTS} LIMIT {MOST_REFUSALS})
         ORDER BY id"
    );
    all(db, &sql, [task.serial(), task.nonce()], run_from)
}

pub(super) fn in_thread(db: &Connection, thread: &Thread, limit: usize) -> Result<Vec<RunRecord>> {
    let sql = format!(
        "WITH latest AS ({IN_THREAD}) SELECT {RUN_COLUMNS} FROM runs WHERE id IN latest
         UNION ALL SELECT {RUN_COLUMNS} FROM runs WHERE task IN latest AND task != id ORDER BY id DESC LIMIT ?4"
    );
    all(db, &sql, thread_params(thread, limit, Phase::Unanswered), run_from)
}

pub(super) fn forget(db: &Connection, before: Timestamp, limit: usize) -> Result<usize> {
    let sql =
        "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE id < ? AND outcome IS NOT NULL ORDER BY id LIMIT ?)";
    Ok(db.execute(sql, [Id::first_serial_at(before), row_limit(limit)])?)
}
