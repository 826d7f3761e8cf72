//! `legate migrate-store`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::arguments::Options;
use super::output;
use crate::config::Config;
use crate::gateway::database_access;
use crate::store::{PostgresStore, SqliteStore, Store};
use crate::vault::{MasterKeys, Secrets};

pub(super) async fn run(options: &Options) -> Result<()> {
    let Config { server, master_key_file, .. } = Config::load_server_only(options.file())?;
    let Some((access, url)) = database_access(&server)?.zip(server.database_url.as_ref()) else {
        bail!("set database_url under [server] to the database to move the store into");
    };
    let folder = server.data_dir.display();
    if !SqliteStore::is_in(&server.data_dir) {
        bail!("there is no store in {folder}");
    }
    let source =
        SqliteStore::open(&server.data_dir).await.with_context(|| format!("cannot open the store in {folder}"))?;
    let (source, master) =
        (Arc::new(source), MasterKeys::find(&master_key_file)?.ok_or_else(|| MasterKeys::missing(&master_key_file))?);
    Secrets::open(source.clone(), master, source.startup().await?.secrets)?.room_cipher().await?;
    let counts =
        PostgresStore::import(access, &source).await.with_context(|| format!("cannot move the store into {url}"))?;
    let listed: Vec<_> = counts.iter().map(|(table, count)| format!("{count} {table}")).collect();
    output::done(
        options,
        &counts,
        format_args!(
            "Copied and checked {}. Start each node with the same master key. {folder} is no longer used.",
            listed.join(", ")
        ),
    )
}
