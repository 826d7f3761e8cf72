//! `legate operator` and `legate console`. The doc comments are the help text.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::arguments::Options;
use super::connect::connect;
use super::output;
use crate::admin::AdminClient;
use crate::config::Span;
use crate::model::Principal;
use crate::protocol::Text;
use crate::vault::{LINK_LIFE, Scope};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make a token and print it, this once. Commands take it from LEGATE_TOKEN
    Create {
        /// Who or what it is for
        name: String,
        /// Limit it to this organization's agents, calls, keys and money
        #[arg(long, value_parser = Principal::parse_org)]
        org: Option<Text>,
        /// Let it change nothing
        #[arg(long)]
        read_only: bool,
        /// How long it works, such as 12h or 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires: Option<Span>,
    },
    /// List the tokens' ids, names and limits
    List,
    /// Stop a token from working, and end its console sessions
    Revoke {
        /// Its id, from `legate operator list`
        id: String,
    },
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    match command {
        Command::Create { name, org, read_only, expires } => {
            let created = admin.ask(admin.client.operator_create(name, Scope { org, read_only }, expires)).await?;
            let (id, name) = (&created.record.id, &created.record.name);
            output::credential(
                options,
                &created,
                format_args!("Token {id} for {name}, shown only this once:"),
                &created.token,
            )
        }
        Command::List => {
            let header = ["ID", "NAME", "ORG", "ACCESS", "CREATED", "EXPIRES"];
            output::list(options, &admin.ask(admin.client.operator_list()).await?, header, |token| {
                [
                    token.id.clone(),
                    token.name.clone(),
                    output::or(token.scope.org.as_ref(), "all"),
                    if token.scope.read_only { "read-only" } else { "full" }.into(),
                    token.created.to_string(),
                    output::or(token.expires, "never"),
                ]
            })
        }
        Command::Revoke { id } => {
            let token = admin.ask(admin.client.operator_revoke(id)).await?;
            output::done(options, &token, format_args!("Revoked token {} of {}.", token.id, token.name))
        }
    }
}

pub(super) async fn console(options: &Options) -> Result<()> {
    let link = sign_in_link(options).await?;
    let note = format_args!("This link signs one browser in, within {}:", Span(LINK_LIFE));
    output::credential(options, &json!({"url": link}), note, &link)
}

pub(super) async fn sign_in_link(options: &Options) -> Result<String> {
    let admin = connect(options)?;
    let link = admin.ask(admin.client.console_link()).await?;
    Ok(format!("{}/#{}", link.admin_url.as_ref().unwrap_or(&admin.url), link.fragment))
}
