//! `legate key`, `legate secret` and `legate signing-key`.

use std::io::{IsTerminal, Read, stdin};

use anyhow::{Context, Result};
use serde_json::json;

use super::arguments::{Key, Options, Secret, SigningKey};
use super::connect::connect;
use super::output;
use crate::admin::{AdminClient, NewKey};
use crate::vault::KeyTerms;

/// More than any secret may have, so that a longer one is refused by its size and not cut.
const MOST_READ: u64 = 64 * 1024;

pub(super) async fn key(command: Key, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    match command {
        Key::Create { principal, expires, rate, monthly_budget } => {
            let created: NewKey =
                admin.ask(admin.client.key_create(principal, KeyTerms { expires, rate, monthly_budget })).await?;
            let (id, principal) = (&created.record.id, &created.record.principal);
            output::credential(
                options,
                &created,
                format_args!("Key {id} for {principal}, shown only this once:"),
                &created.key,
            )
        }
        Key::List => output::list(
            options,
            &admin.ask(admin.client.key_list()).await?,
            ["ID", "PRINCIPAL", "CREATED", "EXPIRES", "RATE", "BUDGET"],
            |key| {
                [
                    key.id.clone(),
                    key.principal.to_string(),
                    key.created.to_string(),
                    output::or(key.expires, "never"),
                    output::or(key.rate, ""),
                    output::or(key.monthly_budget, ""),
                ]
            },
        ),
        Key::Revoke { id } => {
            let key = admin.ask(admin.client.key_revoke(id)).await?;
            output::done(options, &key, format_args!("Revoked key {} of {}.", key.id, key.principal))
        }
    }
}

pub(super) async fn secret(command: Secret, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    match command {
        Secret::Set { name } => {
            admin.ask(admin.client.secret_set(name.clone(), read_secret()?)).await?;
            output::done(options, &json!({"name": name}), format_args!("Stored secret {name}."))
        }
        Secret::List => {
            output::list(options, &admin.ask(admin.client.secret_list()).await?, ["NAME", "UPDATED"], |secret| {
                [secret.name.clone(), secret.updated.to_string()]
            })
        }
        Secret::Remove { name } => {
            admin.ask(admin.client.secret_remove(name.clone())).await?;
            output::done(options, &json!({"name": name}), format_args!("Removed secret {name}."))
        }
        Secret::Rotate => {
            let next = if admin.ask(admin.client.secret_rotate()).await? {
                "legate.key now holds only the new key."
            } else {
                "Take the old key out of LEGATE_MASTER_KEY."
            };
            let text = format_args!(
                "Everything is sealed under the new master key. {next} Earlier backups open only with the old one."
            );
            output::done(options, &json!({"rotated": true}), text)
        }
    }
}

pub(super) async fn signing_key(command: SigningKey, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    let ids = match command {
        SigningKey::List => admin.ask(admin.client.signing_key_list()).await,
        SigningKey::Rotate => admin.ask(admin.client.signing_key_rotate()).await,
        SigningKey::Retire => admin.ask(admin.client.signing_key_retire()).await,
    };
    output::list(options, &ids?, ["ID"], |id| [id.clone()])
}

fn read_secret() -> Result<String> {
    if stdin().is_terminal() {
        return rpassword::prompt_password("Secret (not shown): ").context("cannot read the secret");
    }
    let text =
        std::io::read_to_string(stdin().take(MOST_READ)).context("cannot read the secret from standard input")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}
