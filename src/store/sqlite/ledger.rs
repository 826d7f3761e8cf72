//! Reading the ledger, and keeping its sums.

use std::collections::HashMap;

use compact_str::CompactString;
use rusqlite::{Connection, OptionalExtension, params};

use super::columns::{Conditions, all, row_limit, text_at};
use super::runs::{RUN_COLUMNS, run_from};
use crate::model::{Day, Id, Money, Principal, RunRecord, Timestamp};
use crate::store::{AccountName, Books, Entry, Funds, Grain, LedgerQuery, Result, Usage, UsageQuery};

/// What one commit adds to the sums, so that a batch of calls costs a few statements.
#[derive(Default)]
pub(super) struct Sums<'a> {
    usage: HashMap<(Day, &'a Principal, &'a Principal, &'a str), Totals, foldhash::fast::RandomState>,
    balances: HashMap<&'a str, Money, foldhash::fast::RandomState>,
}

#[derive(Default)]
struct Totals {
    calls: i64,
    amount: Money,
    refunded: Money,
}

impl<'a> Sums<'a> {
    pub fn add_charge(&mut self, run: &'a RunRecord) {
        let (day, caller) = (Day::of(Id::time_of_serial(run.serial)), &run.owner.caller);
        let totals = self.usage.entry((day, caller, &run.agent, run.key.as_deref().unwrap_or_default())).or_default();
        (totals.calls, totals.amount) = (totals.calls + 1, totals.amount + run.price);
        if run.price != Money::ZERO {
            *self.balances.entry(caller.org()).or_default() -= run.price;
        }
    }

    pub fn add_adjustment(&mut self, entry: &'a Entry) {
        if let Some((caller, agent)) = entry.caller.as_ref().zip(entry.agent.as_ref()) {
            self.usage.entry((Day::of(entry.time), caller, agent, "")).or_default().refunded += entry.amount;
        }
        *self.balances.entry(&entry.payer).or_default() += entry.amount;
    }

    pub fn write(self, db: &Connection) -> Result<()> {
        for ((day, caller, agent, key), Totals { calls, amount, refunded }) in self.usage {
            let sql = "INSERT INTO daily_usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                       ON CONFLICT DO UPDATE SET calls = calls + ?5, amount = amount + ?6, refunded = refunded + ?7";
            db.prepare_cached(sql)?.execute(params![day.0, caller, agent, key, calls, amount, refunded])?;
        }
        for (org, amount) in self.balances {
            db.prepare_cached("INSERT INTO balances VALUES (?1, ?2) ON CONFLICT DO UPDATE SET amount = amount + ?2")?
                .execute(params![org, amount])?;
        }
        Ok(())
    }
}

pub(super) fn books(db: &Connection) -> Result<Books> {
    let month = Day::of(Timestamp::now()).month();
    let currency = "SELECT value FROM marks WHERE name = 'currency' AND EXISTS (SELECT 1 FROM balances)";
    let spent = "SELECT caller, nullif(key, ''), sum(amount) FROM daily_usage WHERE day >= ? GROUP BY caller, key";
    let mut accounts = HashMap::<_, Funds>::new();
    for (org, balance) in all(db, "SELECT org, amount FROM balances", [], |row| Ok((text_at(row, 0)?, row.get(1)?)))? {
        accounts.entry(AccountName::Org(org.unwrap_or_default())).or_default().balance = balance;
    }
    for (caller, key, amount) in
        all(db, spent, [month.0], |row| Ok((row.get::<_, Principal>(0)?, text_at(row, 1)?, row.get(2)?)))?
    {
        for name in AccountName::of(caller.org(), key.as_deref()) {
            let funds = accounts.entry(name).or_default();
            (funds.month, funds.spent_in_month) = (month, funds.spent_in_month + amount);
        }
    }
    Ok(Books {
        currency: db.query_row(currency, [], |row| row.get(0)).optional()?,
        accounts: accounts.into_iter().collect(),
    })
}

pub(super) fn entries(db: &Connection, query: &LedgerQuery) -> Result<Vec<Entry>> {
    let select = |first, payer_is, columns: &str, table: &str| {
        let (mut conditions, text) =
            (Conditions::new(first), |org: &Option<CompactString>| org.as_ref().map(ToString::to_string));
        conditions
            .and("id = ?", query.id)
            .and(payer_is, text(&query.payer))
            .and("instr(agent, ? || '/') = 1", text(&query.payee))
            .and("id >= ?", query.period.map(|period| Id::first_serial_at(period.first.start())))
            .and("id < ?", query.period.map(|period| Id::first_serial_at(period.end.start())));
        let limit = conditions.bind(row_limit(query.limit));
        (format!("SELECT {columns} FROM {table} WHERE {} ORDER BY id DESC LIMIT {limit}", conditions.sql), conditions)
    };
    let columns =
        format!("{RUN_COLUMNS}, (SELECT coalesce(sum(amount), 0) FROM adjustments WHERE run = runs.id) AS refunded");
    let (sql, conditions) = select("charged", "instr(owner, ? || '/') = 1", &columns, "runs");
    let mut entries = all(db, &sql, conditions.params(), |row| {
        Ok(Entry { refunded: row.get("refunded")?, ..Entry::charge_for(&run_from(row)?) })
    })?;

    let (sql, conditions) = select("TRUE", "payer = ?", "id, payer, amount, run, caller, agent, note", "adjustments");
    entries.extend(all(db, &sql, conditions.params(), adjustment_from)?);
    Ok(query.newest_of(entries))
}

pub(super) fn adjustment_from(row: &rusqlite::Row<'_>) -> rusqlite::Result<Entry> {
    let entry = Entry::adjustment(row.get(0)?, &row.get::<_, String>(1)?, row.get(2)?, row.get(3)?);
    Ok(Entry { note: row.get(6)?, ..entry.between(row.get(4)?, row.get(5)?) })
}

pub(super) fn usage(db: &Connection, query: &UsageQuery) -> Result<Vec<Usage>> {
    let mut conditions = Conditions::new("TRUE");
    conditions
        .and("instr(caller, ? || '/') = 1", query.payer.as_ref().map(ToString::to_string))
        .and("caller = ?", query.caller.as_ref().map(Principal::to_string))
        .and("agent = ?", query.agent.as_ref().map(Principal::to_string))
        .and("day >= ?", query.period.map(|period| period.first.0))
        .and("day < ?", query.period.map(|period| period.end.0));
    let period = match query.by {
        None => "NULL",
        Some(Grain::Day) => "date(day * 86400, 'unixepoch')",
        Some(Grain::Month) => "strftime('%Y-%m', day * 86400, 'unixepoch')",
    };
    let sql = format!(
        "SELECT {period}, substr(caller, 1, instr(caller || '/', '/') - 1), agent, sum(calls), sum(amount - refunded)
         FROM daily_usage WHERE {} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
        conditions.sql
    );
    all(db, &sql, conditions.params(), |row| {
        Ok(Usage {
            period: row.get(0)?,
            payer: row.get(1)?,
            agent: row.get(2)?,
            calls: row.get::<_, i64>(3)?.cast_unsigned(),
            amount: row.get(4)?,
        })
    })
}
