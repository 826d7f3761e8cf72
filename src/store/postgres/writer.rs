//! The connection that writes.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::Member;
use super::connection::{Connection, firsts};
use super::steps::{Steps, Work};
use crate::model::Money;
use crate::store::{Obstacle, Result, StoreError};

/// A statement ends early at these, to stay within the server's limits on a value and on locks.
const MOST_BYTES: usize = 32 << 20;
const MOST_LOCKS: usize = 48;
const DEADLOCK_TRIES: usize = 5;
/// A statement has this long, and a second more for each so many bytes and steps.
const PATIENCE: Duration = Duration::from_secs(10);
const BYTES_A_SECOND: usize = 2 << 20;
const STEPS_A_SECOND: usize = 500;
/// The classes of SQLSTATE that blame what was written: bad data, a broken constraint, and a limit passed.
const DATA_ERRORS: [&str; 3] = ["22", "23", "54"];

pub(super) enum Outcome {
    Made,
    /// What it expected did not hold.
    Changed,
    Refused(Obstacle),
}

pub(super) struct Writer {
    pub member: Arc<Member>,
    /// With its number.
    pub connection: tokio::sync::Mutex<Option<(Connection, i64)>>,
}

impl Writer {
    /// A commit whose data the server refuses fails alone. Any other failure is the whole batch's, which may have
    /// been made all the same, and costs the connection.
    pub async fn write(self: Arc<Self>, batch: Vec<Work>) -> Result<Vec<Result<Outcome>>> {
        let (mut slot, node) = (self.connection.lock().await, self.member.node().id);
        let (mut connection, number) = match slot.take().filter(|(connection, _)| connection.serves(node)) {
            Some(kept) => kept,
            None => self.connect().await?,
        };
        let (mut outcomes, mut alone_until) = (Vec::new(), 0);
        while outcomes.len() < batch.len() {
            let (first, mut steps) = (outcomes.len(), Steps { node: connection.node, ..Steps::default() });
            for work in batch.iter().skip(first) {
                steps.add(work);
                if first < alone_until || steps.bytes >= MOST_BYTES || steps.locks.len() >= MOST_LOCKS {
                    break;
                }
            }
            let parts = steps.parts.cast_unsigned() as usize;
            match run(&mut connection, number, steps).await? {
                Ok(refusals) => {
                    outcomes.extend((0..parts).map(|_| Ok(Outcome::Made)));
                    for row in refusals {
                        let refused = outcomes.get_mut(first + row.try_get::<_, i32>(0)?.cast_unsigned() as usize);
                        *refused.ok_or_else(unexpected)? = Ok(refusal(&row)?);
                    }
                }
                Err(cause) if !is_about_data(&cause) => return Err(cause.into()),
                Err(_) if parts > 1 => alone_until = first + parts,
                Err(cause) => {
                    let cause = StoreError::from(cause);
                    tracing::error!("the database refuses one commit: {cause}");
                    outcomes.push(Err(cause));
                }
            }
        }
        *slot = Some((connection, number));
        Ok(outcomes)
    }

    /// Waits for a batch that the last connection left running, and shuts out one that is still on its way.
    async fn connect(&self) -> Result<(Connection, i64)> {
        let mut connection = self.member.access.connect(self.member.node().id, None).await?;
        let (sql, node) =
            ("UPDATE nodes SET connection = connection + 1 WHERE id = $1 RETURNING connection", connection.node);
        let number = firsts(connection.query_within(PATIENCE, sql, &[&node]).await??)?.pop();
        Ok((connection, number.ok_or_else(|| StoreError("this node has lost its lease".into()))?))
    }
}

async fn run(
    connection: &mut Connection,
    number: i64,
    Steps { node, steps, locks, bytes, .. }: Steps,
) -> Result<std::result::Result<Vec<Row>, tokio_postgres::Error>> {
    let patience = PATIENCE + Duration::from_secs((bytes / BYTES_A_SECOND + steps.len() / STEPS_A_SECOND) as u64);
    let (sql, locks, mut tries) = ("SELECT * FROM commit_batch($1, $2, $3, $4)", Vec::from_iter(locks), 1);
    loop {
        match connection.query_within(patience, sql, &[&node, &number, &locks, &steps]).await? {
            Err(cause) if cause.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) && tries < DEADLOCK_TRIES => {
                tries += 1
            }
            rows => return Ok(rows),
        }
    }
}

fn is_about_data(cause: &tokio_postgres::Error) -> bool {
    cause.code().is_some_and(|state| DATA_ERRORS.iter().any(|class| state.code().starts_with(class)))
}

fn refusal(row: &Row) -> Result<Outcome> {
    Ok(Outcome::Refused(match row.try_get(1)? {
        "changed" => return Ok(Outcome::Changed),
        "repeat" => Obstacle::Repeat,
        "parent-over" => Obstacle::ParentOver,
        "turn-taken" => Obstacle::TurnTaken,
        "chain-runs" => Obstacle::ChainRuns,
        "chain-cost" => Obstacle::ChainCost,
        "credit" => Obstacle::Credit { left: Money::from_millionths(row.try_get(2)?) },
        "key-budget" => Obstacle::KeyBudget,
        "org-budget" => Obstacle::OrgBudget,
        _ => return Err(unexpected()),
    }))
}

fn unexpected() -> StoreError {
    StoreError("the database's commit_batch gave an answer that this Legate does not know".into())
}
