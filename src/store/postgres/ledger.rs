//! Reading run records and the ledger.

use tokio_postgres::Row;

use super::PostgresStore;
use super::connection::{Conditions, firsts};
use super::rows::{AdjustmentRow, RunRow, parsed};
use super::tasks::{HAS_CALLER, HAS_PARTY, IN_THREAD};
use crate::model::{Id, Money, RunRecord, Thread};
use crate::store::reading::{COUNTS, MOST_REFUSALS, row_limit};
use crate::store::{Entry, Grain, LedgerQuery, Result, RunQuery, Usage, UsageQuery};

fn records(rows: Vec<Row>) -> Result<Vec<RunRecord>> {
    firsts(rows)?.into_iter().map(RunRow::into_record).collect()
}

impl PostgresStore {
    pub(super) async fn list_runs(&self, query: &RunQuery) -> Result<Vec<RunRecord>> {
        let mut conditions = Conditions::new(if query.first_only { "parent IS NULL" } else { "TRUE" });
        conditions
            .and_text(HAS_CALLER, query.caller.as_ref())
            .and_text(HAS_PARTY, query.org.as_ref())
            .and_text("agent = ?", query.agent.as_ref())
            .and_text("outcome = ?", query.outcome)
            .and("id >= ?", query.since.map(Id::first_serial_at))
            .and("id < ?", query.until.map(Id::first_serial_at));
        let table = if query.open_only { "(SELECT (run).* FROM open_runs)" } else { "all_runs" };
        let limit = conditions.bind(row_limit(query.limit));
        let sql =
            format!("SELECT ROW(r.*)::runs FROM {table} AS r WHERE {} ORDER BY id DESC LIMIT {limit}", conditions.sql);
        records(self.member.query(&sql, &conditions.params()).await?)
    }

    pub(super) async fn runs_of_chains(&self, task: Id) -> Result<Vec<RunRecord>> {
        let sql = format!(
            "WITH roots AS (SELECT ARRAY(
                SELECT coalesce(chain, id) FROM all_runs WHERE id = $1 AND task_nonce = $2
                UNION SELECT coalesce(chain, id) FROM all_runs WHERE task = $1 AND task != id AND task_nonce = $2
            ) AS ids)
            SELECT ROW(r.*)::runs FROM (
                SELECT * FROM all_runs WHERE id = ANY ((TABLE roots)::bigint[])
                UNION ALL SELECT * FROM all_runs WHERE chain = ANY ((TABLE roots)::bigint[]) AND {COUNTS}
                UNION ALL (SELECT * FROM runs WHERE chain = ANY ((TABLE roots)::bigint[]) AND NOT {COUNTS} LIMIT {MOST_REFUSALS})
            ) AS r ORDER BY id"
        );
        records(self.member.query(&sql, &[&task.serial(), &task.nonce()]).await?)
    }

    pub(super) async fn runs_in_thread(&self, thread: &Thread, limit: usize) -> Result<Vec<RunRecord>> {
        let sql = format!(
            "WITH latest AS (SELECT ARRAY(SELECT id {IN_THREAD} ORDER BY id + 0 DESC LIMIT $4) AS ids)
            SELECT ROW(r.*)::runs FROM (
                SELECT * FROM all_runs WHERE id = ANY ((TABLE latest)::bigint[])
                UNION ALL SELECT * FROM all_runs WHERE task = ANY ((TABLE latest)::bigint[]) AND task != id
            ) AS r ORDER BY id + 0 DESC LIMIT $4"
        );
        records(self.query_thread(&sql, thread, limit).await?)
    }

    pub(super) async fn entries(&self, query: &LedgerQuery) -> Result<Vec<Entry>> {
        let select = async |first, payer_is, columns: &str| {
            let mut conditions = Conditions::new(first);
            conditions
                .and("id = ?", query.id)
                .and_text(payer_is, query.payer.as_ref())
                .and_text("split_part(agent, '/', 1) = ?", query.payee.as_ref())
                .and("id >= ?", query.period.map(|period| Id::first_serial_at(period.first.start())))
                .and("id < ?", query.period.map(|period| Id::first_serial_at(period.end.start())));
            let limit = conditions.bind(row_limit(query.limit));
            let sql = format!("SELECT {columns} WHERE {} ORDER BY id DESC LIMIT {limit}", conditions.sql);
            self.member.query(&sql, &conditions.params()).await
        };
        let charges = "runs, (SELECT coalesce(sum(amount), 0)::bigint FROM adjustments WHERE run = runs.id) FROM runs";
        let mut entries = Vec::new();
        for row in select("charged", "split_part(owner, '/', 1) = ?", charges).await? {
            let refunded = Some(Money::from_millionths(row.try_get(1)?));
            entries.push(Entry { refunded, ..Entry::charge_for(&row.try_get::<_, RunRow>(0)?.into_record()?) });
        }
        for row in firsts::<AdjustmentRow>(select("TRUE", "payer = ?", "adjustments FROM adjustments").await?)? {
            entries.push(row.into_entry()?);
        }
        Ok(query.newest_of(entries))
    }

    pub(super) async fn sums(&self, query: &UsageQuery) -> Result<Vec<Usage>> {
        let mut conditions = Conditions::new("TRUE");
        conditions
            .and_text("split_part(caller, '/', 1) = ?", query.payer.as_ref())
            .and_text("caller = ?", query.caller.as_ref())
            .and_text("agent = ?", query.agent.as_ref())
            .and("day >= ?", query.period.map(|period| period.first.0))
            .and("day < ?", query.period.map(|period| period.end.0));
        let period = match query.by {
            None => "NULL::text",
            Some(Grain::Day) => "to_char(date '1970-01-01' + day::integer, 'YYYY-MM-DD')",
            Some(Grain::Month) => "to_char(date '1970-01-01' + day::integer, 'YYYY-MM')",
        };
        let sql = format!(
            "SELECT {period}, split_part(caller, '/', 1), agent, sum(calls)::bigint, sum(amount)::bigint
             FROM daily_usage WHERE {} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
            conditions.sql
        );
        let read = |row: Row| {
            Ok(Usage {
                period: row.try_get(0)?,
                payer: row.try_get(1)?,
                agent: parsed(row.try_get(2)?)?,
                calls: row.try_get::<_, i64>(3)?.cast_unsigned(),
                amount: Money::from_millionths(row.try_get(4)?),
            })
        };
        self.member.query(&sql, &conditions.params()).await?.into_iter().map(read).collect()
    }
}
