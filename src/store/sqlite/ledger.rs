//! Reading run records, and summing their charges.

use rusqlite::{Connection, Row};

use super::columns::{Conditions, all, row_limit};
use crate::model::{Id, Principal, RunRecord, Timestamp};
use crate::store::{Result, RunQuery, Usage};

pub(super) const RUN_COLUMNS: &str =
    "id, owner, agent, parent, chain, depth, task, task_nonce, outcome, ended, price, charged, step, hidden";
/// The organization of a run's caller.
const PAYER: &str = "substr(owner, 1, instr(owner || '/', '/') - 1)";
/// Nothing bounds how often an agent can be refused.
const MOST_REFUSALS: usize = 1000;
const FOLD_BATCH: i64 = 2000;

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
        step: row.get::<_, Option<String>>(12)?.map(Into::into),
        hidden: row.get(13)?,
    })
}

pub(super) fn runs(db: &Connection, query: &RunQuery) -> Result<Vec<RunRecord>> {
    let mut conditions = Conditions::new("TRUE");
    conditions
        .and_caller(query.caller.as_ref())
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
         UNION ALL SELECT {RUN_COLUMNS} FROM runs WHERE chain IN roots AND task IS NOT NULL
         UNION ALL SELECT * FROM (SELECT {RUN_COLUMNS} FROM runs WHERE chain IN roots AND task IS NULL LIMIT {MOST_REFUSALS})
         ORDER BY id"
    );
    all(db, &sql, [task.serial(), task.nonce()], run_from)
}

pub(super) fn usage(db: &Connection) -> Result<Vec<Usage>> {
    let sql = format!(
        "SELECT payer, agent, sum(calls), sum(amount) FROM (
             SELECT {PAYER} AS payer, agent, 1 AS calls, price AS amount FROM runs WHERE charged
             UNION ALL SELECT payer, agent, calls, amount FROM daily_usage
         ) GROUP BY payer, agent ORDER BY payer, agent"
    );
    all(db, &sql, [], |row| {
        Ok(Usage {
            payer: row.get(0)?,
            agent: row.get(1)?,
            calls: row.get::<_, i64>(2)?.cast_unsigned(),
            amount: row.get(3)?,
        })
    })
}

pub(super) fn fold(db: &mut Connection, before: Timestamp) -> Result<bool> {
    let batch = format!("SELECT id FROM runs WHERE id < ?1 AND outcome IS NOT NULL ORDER BY id LIMIT {FOLD_BATCH}");
    let add_totals = format!(
        "INSERT INTO daily_usage
         SELECT ended / 86400000, {PAYER}, agent, count(*), sum(price) FROM runs WHERE charged AND id IN ({batch})
         GROUP BY 1, 2, 3
         ON CONFLICT DO UPDATE SET calls = calls + excluded.calls, amount = amount + excluded.amount"
    );
    let transaction = db.transaction()?;
    transaction.execute(&add_totals, [Id::first_serial_at(before)])?;
    let folded =
        transaction.execute(&format!("DELETE FROM runs WHERE id IN ({batch})"), [Id::first_serial_at(before)])?;
    transaction.commit()?;
    Ok(row_limit(folded) == FOLD_BATCH)
}
