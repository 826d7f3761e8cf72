//! The statements for each [`Change`].

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::inserts::{Inserts, RunRow, TaskRow};
use super::ledger::Sums;
use super::packs::Losses;
use crate::model::{Id, RunRecord};
use crate::protocol::{Encode, Version};
use crate::store::batches::Commit;
use crate::store::{Change, Delivery, Digest, Document, Entry, First, Result, Resume, TaskRecord, sealing};

/// Each commit comes with the pack that holds its ended tasks, if one does.
/// Returns for each whether what it expected held, and the packs that are left with no task.
pub(super) fn apply<'c>(
    db: &Connection,
    commits: impl Iterator<Item = (&'c Commit, Option<i64>)>,
) -> Result<(Vec<bool>, Vec<i64>)> {
    let mut batch =
        Batch { db, tasks: Inserts::new(), runs: Inserts::new(), sums: Sums::default(), losses: Losses::default() };
    let mut made = Vec::with_capacity(commits.size_hint().0);
    for (Commit { expected, changes }, pack) in commits {
        let holds = super::documents::all_hold(db, expected)?;
        changes.iter().filter(|_| holds).try_for_each(|change| batch.apply(change, pack))?;
        made.push(holds);
    }
    batch.tasks.write(db)?;
    batch.runs.write(db)?;
    batch.sums.write(db)?;
    Ok((made, batch.losses.write(db)?))
}

pub(super) fn probe(db: &Connection) -> Result<()> {
    Ok(db.execute_batch("UPDATE marks SET value = value + 1 WHERE name = 'probes'")?)
}

struct Batch<'a, 'c> {
    db: &'a Connection,
    tasks: Inserts<TaskRow<'c>>,
    runs: Inserts<RunRow<'c>>,
    sums: Sums<'c>,
    losses: Losses,
}

impl<'c> Batch<'_, 'c> {
    fn apply(&mut self, change: &'c Change, pack: Option<i64>) -> Result<()> {
        match change {
            Change::PutTask { record, first } => self.put_task(record, *first, pack),
            Change::ExtendTask { id, events, seal, state, updated } => {
                let mut json = Vec::new();
                events.iter().for_each(|event| event.encode(Version::V1_0, &mut json));
                sealing::close(&mut json, 0, seal.as_ref());
                self.add_events(*id, &json)?;
                self.tasks.settle(self.db, id.serial())?;
                let sql = "UPDATE tasks SET state = ?2, updated = ?3 WHERE id = ?1 AND (state, updated) != (?2, ?3)";
                self.run(sql, params![id.serial(), state, updated])
            }
            Change::DeleteTask { id } => {
                self.run("DELETE FROM deliveries WHERE task = ?", [id.serial()])?;
                self.delete_task(*id)
            }
            Change::PutRun { record, first, digest, resume } => {
                self.put_run(record, *first, *digest, resume.as_deref())
            }
            Change::AddAdjustment(entry) => {
                let Entry { id, payer, amount, refunds, caller, agent, note, .. } = &**entry;
                self.sums.add_adjustment(entry);
                self.run(
                    "INSERT INTO adjustments VALUES (?, ?, ?, ?, ?, ?, ?)",
                    params![id, payer.as_str(), amount, refunds, caller, agent, note],
                )
            }
            Change::SetCurrency(currency) => self.run("REPLACE INTO marks VALUES ('currency', ?)", [currency]),
            Change::PutDocument(Document { key, version, due, expires, body }) => self
                .run("REPLACE INTO documents VALUES (?, ?, ?, ?, ?)", params![key, version, due, expires, &body[..]]),
            Change::DeleteDocuments { from, to } => {
                self.run("DELETE FROM documents WHERE key >= ? AND key < ?", [from, to])
            }
            Change::PutKey(key) => self.run(
                "INSERT INTO keys VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![key.id, key.hash, key.principal, key.created, key.expires, key.rate, key.monthly_budget],
            ),
            Change::DeleteKey { id } => self.run("DELETE FROM keys WHERE id = ?", [id]),
            Change::PutSecret(secret) => {
                self.run("REPLACE INTO secrets VALUES (?, ?, ?)", params![secret.name, secret.sealed, secret.updated])
            }
            Change::DeleteSecret { name } => self.run("DELETE FROM secrets WHERE name = ?", [name]),
            Change::AddDelivery(delivery) => self.add_delivery(delivery),
            Change::RescheduleDelivery { id, schedule } => self.run(
                "UPDATE deliveries SET attempts = ?, due = ?, give_up_at = ?, last_error = ? WHERE id = ?",
                params![schedule.attempts, schedule.due, schedule.give_up_at, schedule.last_error, id.serial()],
            ),
            Change::DeleteDelivery { id } => self.run("DELETE FROM deliveries WHERE id = ?", [id.serial()]),
            Change::RedirectLane { lane, destination, due } => self.run(
                "UPDATE deliveries SET destination = ?, due = min(due, ?) WHERE lane = ?",
                params![&destination[..], due, lane.as_str()],
            ),
            Change::DeleteLane { lane } => self.run("DELETE FROM deliveries WHERE lane = ?", [lane.as_str()]),
            Change::Announce(_) => Ok(()),
            Change::Probe => probe(self.db),
        }
    }

    fn put_task(&mut self, record: &'c TaskRecord, first: First, pack: Option<i64>) -> Result<()> {
        if first != First::Yes {
            self.delete_task(record.id)?;
        }
        if !record.has_ended() {
            let mut json = Vec::new();
            record.write_body(&mut json);
            self.add_events(record.id, &json)?;
        }
        self.tasks.add(self.db, record.id.serial(), TaskRow { record, pack })
    }

    fn add_events(&self, task: Id, json: &[u8]) -> Result<()> {
        self.run("INSERT INTO task_events (task, events) VALUES (?, ?)", params![task.serial(), json])
    }

    fn delete_task(&mut self, id: Id) -> Result<()> {
        self.tasks.settle(self.db, id.serial())?;
        self.run("DELETE FROM task_events WHERE task = ?", [id.serial()])?;
        let mut statement =
            self.db.prepare_cached("SELECT body FROM tasks WHERE id = ? AND typeof(body) = 'integer'")?;
        statement
            .query_row([id.serial()], |row| row.get(0))
            .optional()?
            .into_iter()
            .for_each(|pack| self.losses.add(pack));
        self.run("DELETE FROM tasks WHERE id = ?", [id.serial()])
    }

    fn put_run(
        &mut self,
        run: &'c RunRecord,
        first: First,
        digest: Option<Digest>,
        resume: Option<&'c Resume>,
    ) -> Result<()> {
        self.runs.settle(self.db, run.serial)?;
        // A commit that failed may have reached the disk, and its charge must not be summed again.
        let replace = || {
            self.db
                .prepare_cached("DELETE FROM runs WHERE id = ? RETURNING charged")?
                .query_row([run.serial], |row| row.get(0))
        };
        let was_charged = first != First::Yes && replace().optional()? == Some(true);
        if run.charged && !was_charged {
            self.sums.add_charge(run);
        }
        self.runs.add(self.db, run.serial, RunRow { run, digest, resume })
    }

    fn add_delivery(&self, delivery: &Delivery) -> Result<()> {
        let Delivery { id, lane, task, destination, body, schedule } = delivery;
        self.run(
            "REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                id.serial(),
                id.nonce(),
                lane.as_str(),
                task.map(Id::serial),
                task.map(Id::nonce),
                schedule.attempts,
                schedule.due,
                schedule.give_up_at,
                schedule.last_error,
                &destination[..],
                &body[..],
            ],
        )
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}
