//! Reading the whole store, a batch at a time, to move it.

use rusqlite::Row;

use super::columns::all;
use super::{SqliteStore, deliveries, documents, ledger, runs, tasks};
use crate::model::{Day, Money, Principal, RunRecord};
use crate::store::reading::PAGE_BYTES;
use crate::store::{Delivery, Digest, Document, Entry, Result, Resume, TaskRecord};

const BATCH: usize = 1000;

/// One table's rows, each with its `rowid`.
pub(in crate::store) struct Export<'a> {
    store: &'a SqliteStore,
    after: i64,
}

pub(in crate::store) type UsageRow = (Day, Principal, Principal, String, i64, Money, Money);

impl<'a> Export<'a> {
    pub fn new(store: &'a SqliteStore) -> Self {
        Self { store, after: i64::MIN }
    }

    pub async fn tasks(&mut self) -> Result<Vec<TaskRecord>> {
        let (packs, after) = (self.store.packs.clone(), self.after);
        let records = self.store.read(move |db| {
            let (mut records, mut bytes) = (Vec::new(), 0);
            for serial in
                all(db, "SELECT id FROM tasks WHERE id > ? ORDER BY id LIMIT ?", [after, BATCH as i64], |row| {
                    row.get(0)
                })?
            {
                if let Some(record) = if bytes <= PAGE_BYTES { tasks::by_serial(db, &packs, serial)? } else { None } {
                    bytes += record.task.size();
                    records.push(record);
                }
            }
            Ok(records)
        });
        records.await.inspect(|records| self.after = records.last().map_or(after, |last| last.id.serial()))
    }

    pub async fn runs(&mut self) -> Result<Vec<(RunRecord, Option<Digest>, Option<Resume>)>> {
        self.next(&format!("{}, digest, resume", runs::RUN_COLUMNS), "runs", BATCH, |row| {
            let digest = row.get::<_, Option<_>>("digest")?.map(Digest::from_be_bytes);
            Ok((runs::run_from(row)?, digest, row.get("resume")?))
        })
        .await
    }

    pub async fn adjustments(&mut self) -> Result<Vec<Entry>> {
        self.next("*", "adjustments", BATCH, ledger::adjustment_from).await
    }

    /// One can be as large as a task.
    pub async fn deliveries(&mut self) -> Result<Vec<Delivery>> {
        self.next(&format!("{}, body", deliveries::COLUMNS), "deliveries", 4, deliveries::delivery_from).await
    }

    pub async fn documents(&mut self) -> Result<Vec<Document>> {
        self.next("*", "documents", BATCH, documents::document_from).await
    }

    pub async fn daily_usage(&self) -> Result<Vec<UsageRow>> {
        let read = |row: &Row<'_>| {
            Ok((Day(row.get(0)?), row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?, row.get(5)?, row.get(6)?))
        };
        self.store.read(move |db| all(db, "SELECT * FROM daily_usage", [], read)).await
    }

    pub async fn count(&self, table: &'static str) -> Result<i64> {
        self.store
            .read(move |db| Ok(db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))?))
            .await
    }

    async fn next<T: Send + 'static>(
        &mut self,
        columns: &str,
        table: &str,
        limit: usize,
        read: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let sql =
            format!("SELECT {columns}, rowid AS position FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {limit}");
        let after = self.after;
        let rows =
            self.store.read(move |db| all(db, &sql, [after], |row| Ok((row.get("position")?, read(row)?)))).await?;
        self.after = rows.last().map_or(after, |(position, _)| *position);
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }
}
