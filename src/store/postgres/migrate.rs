//! Brings the database's format up to date, one starting node at a time.

use super::connection::{Access, Connection, firsts};
use crate::store::{Result, StoreError};

/// The step to each format version, from version 1 on.
const MIGRATIONS: [&str; 1] = [concat!(include_str!("schema.sql"), include_str!("commit.sql"))];
const STARTING_LOCK: i64 = 0x4c67_7465_0000_0000;

/// No other node starts until the returned connection is dropped.
pub(super) async fn start_alone(access: &Access) -> Result<Connection> {
    let mut connection = access.connect(0, None).await?;
    connection.query("SELECT pg_advisory_lock($1)", &[&STARTING_LOCK]).await?;
    let transaction = connection.client.transaction().await?;
    transaction.batch_execute("CREATE TABLE IF NOT EXISTS legate_format (version integer PRIMARY KEY)").await?;
    let stored = firsts::<i32>(transaction.query("SELECT coalesce(max(version), 0) FROM legate_format", &[]).await?)?;
    let (version, known) = (stored.into_iter().next().unwrap_or_default(), MIGRATIONS.len());
    let Some(steps) = usize::try_from(version).ok().and_then(|version| MIGRATIONS.get(version..)) else {
        return Err(StoreError(format!(
            "it has format {version}, and this Legate reads up to {known}; run a newer Legate"
        )));
    };
    for (step, version) in steps.iter().zip(version + 1..) {
        transaction.batch_execute(step).await?;
        transaction.execute("INSERT INTO legate_format VALUES ($1)", &[&version]).await?;
    }
    transaction.commit().await?;
    Ok(connection)
}
