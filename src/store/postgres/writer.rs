//! The connection that writes.

use std::sync::Arc;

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
    pub async fn write(self: Arc<Self>, batch: Vec<Work>) -> Result<Vec<Outcome>> {
        let (mut slot, node) = (self.connection.lock().await, self.member.node().id);
        let (mut connection, number) = match slot.take().filter(|(connection, _)| connection.serves(node)) {
            Some(kept) => kept,
            None => self.connect().await?,
        };
        let (mut batch, mut outcomes) = (batch.into_iter().peekable(), Vec::new());
        while batch.peek().is_some() {
            let mut steps = Steps { node: connection.node, ..Steps::default() };
            while let Some(work) = batch.next_if(|_| steps.bytes < MOST_BYTES && steps.locks.len() < MOST_LOCKS) {
                steps.add(&work);
            }
            let first = outcomes.len();
            outcomes.extend((0..steps.parts).map(|_| Outcome::Made));
            for row in run(&mut connection, number, steps).await? {
                let refused = outcomes.get_mut(first + row.try_get::<_, i32>(0)?.cast_unsigned() as usize);
                *refused.ok_or_else(unexpected)? = refusal(&row)?;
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
        let number = firsts(connection.query(sql, &[&node]).await?)?.pop();
        Ok((connection, number.ok_or_else(|| StoreError("this node has lost its lease".into()))?))
    }
}

async fn run(connection: &mut Connection, number: i64, Steps { node, steps, locks, .. }: Steps) -> Result<Vec<Row>> {
    let (locks, mut tries) = (Vec::from_iter(locks), 1);
    loop {
        match connection.query("SELECT * FROM commit_batch($1, $2, $3, $4)", &[&node, &number, &locks, &steps]).await {
            Err(cause) if cause.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) && tries < DEADLOCK_TRIES => {
                tries += 1
            }
            rows => return Ok(rows?),
        }
    }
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
