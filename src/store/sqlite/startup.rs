//! Reading what a starting gateway needs.

use rusqlite::Connection;

use super::columns::{all, id_at};
use super::runs::{RUN_COLUMNS, run_from};
use crate::store::{Digest, KeyRecord, OpenRunRecord, Result, SecretRecord, Startup};

pub(super) fn read(db: &Connection) -> Result<Startup> {
    let last_serial = "SELECT coalesce(max(id), 0) FROM (
        SELECT max(id) AS id FROM tasks UNION SELECT max(id) FROM runs UNION SELECT max(id) FROM deliveries
        UNION SELECT max(id) FROM adjustments)";
    let open_runs = format!(
        "SELECT {RUN_COLUMNS}, digest, resume,
             (SELECT 1 + count(*) FROM runs AS other WHERE other.chain = coalesce(runs.chain, runs.id) AND other.task IS NOT NULL),
             (SELECT outcome FROM runs AS above WHERE above.id = runs.parent),
             (SELECT coalesce(sum(price), 0) FROM runs AS other
              WHERE charged AND (other.chain = coalesce(runs.chain, runs.id) OR other.id = runs.chain))
         FROM runs INDEXED BY runs_open WHERE outcome IS NULL ORDER BY id"
    );
    let active_tasks = "SELECT id, nonce FROM tasks INDEXED BY tasks_open WHERE body IS NULL AND state != 6";
    Ok(Startup {
        last_serial: db.query_row(last_serial, [], |row| row.get(0))?,
        keys: all(db, "SELECT id, hash, principal, created, expires, rate, budget FROM keys", [], |row| {
            Ok(KeyRecord {
                id: row.get(0)?,
                hash: row.get(1)?,
                principal: row.get(2)?,
                created: row.get(3)?,
                expires: row.get(4)?,
                rate: row.get(5)?,
                monthly_budget: row.get(6)?,
            })
        })?,
        secrets: all(db, "SELECT name, sealed, updated FROM secrets", [], |row| {
            Ok(SecretRecord { name: row.get(0)?, sealed: row.get(1)?, updated: row.get(2)? })
        })?,
        open_runs: all(db, &open_runs, [], |row| {
            let digest = row.get::<_, Option<_>>("digest")?.map(Digest::from_be_bytes);
            Ok(OpenRunRecord {
                record: run_from(row)?,
                digest,
                resume: row.get("resume")?,
                runs_in_chain: row.get(18)?,
                parents_outcome: row.get(19)?,
                spent_in_chain: row.get(20)?,
            })
        })?,
        books: super::ledger::books(db)?,
        active_tasks: all(db, active_tasks, [], |row| id_at(row, 0))?,
        pending_lanes: all(db, "SELECT DISTINCT lane FROM deliveries WHERE (due IS NULL) = 0", [], |row| {
            Ok(row.get::<_, String>(0)?.into())
        })?,
    })
}
