//! `legate explain`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::arguments::Options;
use super::connect::connect;
use super::output;
use crate::admin::AdminClient;
use crate::config::Config;
use crate::model::{Principal, Timestamp};
use crate::policy;

/// It reads the file, so that a change can be tried before it is in force. With a token it asks the gateway.
pub(super) async fn run(
    caller: Principal,
    agent: Principal,
    requester: Option<Principal>,
    options: &Options,
) -> Result<ExitCode> {
    let found = if options.is_remote() {
        let admin = connect(options)?;
        admin.ask(admin.client.explain(caller.clone(), agent.clone(), requester)).await?
    } else {
        let config = Config::load(options.file())?;
        let target = config.agents.get(&agent);
        let target =
            target.ok_or_else(|| anyhow!("there is no agent or peer {agent}{}", config.suggest_agent(&agent)))?;
        policy::explain(&config, caller.clone(), target, requester, Timestamp::now())
            .map_err(|cause| anyhow!("{cause}{}", config.suggest_agent(&caller)))?
    };
    if options.json {
        output::json(&found)?;
    } else {
        match found.rule.zip(found.reason.as_ref()) {
            None => output::line(format_args!("allowed: {caller} may call {agent}"))?,
            Some((rule, reason)) => output::line(format_args!("denied: {reason}, by rule {rule}"))?,
        }
        for ruling in &found.rules {
            let mark = if ruling.holds { "ok " } else { "NO " };
            output::line(format_args!("  {}. {mark}  {}", ruling.rule, ruling.explanation))?;
        }
    }
    Ok(if found.allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
