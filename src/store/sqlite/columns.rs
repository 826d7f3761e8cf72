//! How the model's types stand in columns, and conditions put together from optional filters.

use std::str::FromStr;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, Value, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql};

use crate::model::{Id, Money, Owner, Principal, Rate, RunOutcome, Timestamp};
use crate::protocol::{TaskState, Text};
pub(super) use crate::store::reading::row_limit;
use crate::store::{Phase, Result, Resume};

fn parsed<T: FromStr>(value: ValueRef<'_>) -> FromSqlResult<T> {
    value.as_str()?.parse().map_err(|_| FromSqlError::InvalidType)
}

macro_rules! columns {
    ($($type:ty: |$this:ident| $to:expr, |$value:ident| $from:expr;)*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
                let $this = self;
                $to.to_sql(column)
            }
        }

        impl FromSql for $type {
            fn column_result($value: ValueRef<'_>) -> FromSqlResult<Self> {
                $from
            }
        }
    )*};
}

columns! {
    Principal: |name| name.as_str(), |value| parsed(value);
    Rate: |rate| rate.to_string().as_str(), |value| parsed(value);
    RunOutcome: |outcome| outcome.name(), |value| parsed(value);
    Owner: |owner| owner.key().as_str(), |value| Owner::from_key(value.as_str()?).map_err(FromSqlError::other);
    Resume: |resume| serde_json::to_string(resume).unwrap_or_default().as_str(),
        |value| serde_json::from_str(value.as_str()?).map_err(FromSqlError::other);
    Timestamp: |moment| moment.millis(), |value| value.as_i64().map(Timestamp::from_millis);
    Money: |amount| amount.millionths(), |value| value.as_i64().map(Money::from_millionths);
    TaskState: |state| *state as i64,
        |value| TaskState::from_number(u8::column_result(value)?.into()).ok_or(FromSqlError::InvalidType);
    Phase: |phase| *phase as i64, |value| Phase::from_number(value.as_i64()?).ok_or(FromSqlError::InvalidType);
}

/// The id whose halves are in column `first` and the next.
pub(super) fn id_at(row: &Row<'_>, first: usize) -> rusqlite::Result<Id> {
    Ok(Id::from_halves(row.get(first)?, row.get(first + 1)?))
}

pub(super) fn text_at(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<Text>> {
    Ok(row.get_ref(column)?.as_str_or_null()?.map(Text::from))
}

pub(super) fn all<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
}

/// A `WHERE` clause. Only fixed text enters it; every value is bound.
pub(super) struct Conditions {
    pub sql: String,
    values: Vec<Value>,
}

impl Conditions {
    pub fn new(first: &'static str) -> Self {
        Self { sql: first.into(), values: Vec::new() }
    }

    /// Adds `condition` if there is a value for it, which stands for each of its `?`.
    pub fn and(&mut self, condition: &'static str, value: Option<impl Into<Value>>) -> &mut Self {
        if let Some(value) = value {
            let placeholder = self.bind(value);
            self.sql += &format!(" AND {}", condition.replace('?', &placeholder));
        }
        self
    }

    /// Returns the placeholder that stands for `value`.
    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        format!("?{}", self.values.len())
    }

    /// An owner is its caller's name, alone or before a space. `!` is the next character after the space.
    pub fn and_caller(&mut self, caller: Option<&Principal>) -> &mut Self {
        self.and("owner >= ? AND owner < ? || '!'", caller.map(Principal::to_string))
    }

    /// The organization of the caller or of the agent.
    pub fn and_party(&mut self, org: Option<&Text>) -> &mut Self {
        self.and("(instr(owner, ?) = 1 OR instr(agent, ?) = 1)", org.map(|org| format!("{org}/")))
    }

    pub fn params(&self) -> impl Params {
        rusqlite::params_from_iter(&self.values)
    }
}
