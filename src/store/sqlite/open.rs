//! Opens the database file and brings its format up to date.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::store::{Result, StoreError};

/// The step to each format version, from version 1 on.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
/// "Lgte", which tells this file from any other SQLite database.
const APPLICATION_ID: i32 = 0x4c67_7465;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes the folder for this process alone, until the returned file is closed.
pub(super) fn lock(folder: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let file = File::create(folder.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(StoreError("another gateway is using it; stop that one, or set another data_dir".into()))
        }
        Err(TryLockError::Error(cause)) => Err(cause.into()),
    }
}

pub(super) fn writer(path: &Path) -> Result<Connection> {
    // SQLite gives its log the mode of this file.
    File::options().append(true).create(true).mode(0o600).open(path)?;
    let mut connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let (application, version, changes) =
        (number("application_id")?, number("user_version")?, number("schema_version")?);
    if application != APPLICATION_ID && changes != 0 {
        return Err(StoreError(format!("{} is not a Legate store", path.display())));
    }
    let known = MIGRATIONS.len();
    let Some(steps) = usize::try_from(version).ok().and_then(|version| MIGRATIONS.get(version..)) else {
        return Err(StoreError(format!(
            "it has format {version}, and this Legate reads up to {known}; run a newer Legate"
        )));
    };
    connection.execute_batch(
        "PRAGMA page_size = 16384;
         PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA cache_size = -4096;
         PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 1000;
         PRAGMA journal_size_limit = 67108864;",
    )?;
    for (step, version) in steps.iter().zip(version + 1..) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(connection)
}

pub(super) fn reader(path: &Path) -> Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Otherwise a statement is planned again whenever its LIMIT is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}
