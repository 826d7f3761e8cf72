//! Whether `packs/` and the database belong together, since a start removes what the database does not know.

use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::Connection;

use super::FILE_NAME;
use super::columns::all;
use super::pack_files::{file_of, numbers_in};
use super::packs::dissolve;
use crate::store::{Result, StoreError};

/// Returns the packs that are to stay in `folder`.
pub(super) fn matching_packs(folder: &Path, db: &Connection) -> Result<BTreeSet<i64>> {
    let (files, transaction) = (numbers_in(folder)?, db.unchecked_transaction()?);
    let is_new_here = db.execute("UPDATE marks SET value = 1 WHERE name = 'owns_packs' AND value = 0", [])? > 0;
    if is_new_here && !files.is_empty() {
        return Err(StoreError(format!(
            "{} holds the tasks of another {FILE_NAME}; put that one back, or move the folder away with it",
            folder.display()
        )));
    }
    let packs = all(db, "SELECT id FROM packs", [], |row| row.get(0))?;
    let (kept, lost): (BTreeSet<i64>, BTreeSet<_>) =
        packs.into_iter().partition(|pack| files.contains(&file_of(*pack)));
    let leave_for = |pack: &i64| folder.join(format!("{}.lost", file_of(*pack)));
    let leaves: BTreeSet<_> = lost.iter().map(leave_for).collect();
    if let Some(leave) = leaves.iter().find(|leave| !leave.exists()) {
        return Err(StoreError(format!(
            "{} is missing; put it back, or give up its tasks by making an empty file {}",
            leave.with_extension("").display(),
            leave.display()
        )));
    }
    lost.iter().try_for_each(|pack| dissolve(db, *pack, |_, _| Ok(None)))?;
    transaction.commit()?;
    for leave in leaves {
        tracing::warn!("the tasks of {} have been given up", leave.with_extension("").display());
        std::fs::remove_file(leave)?;
    }
    Ok(kept)
}
