//! `legate doctor`.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};

use super::arguments::Options;
use super::connect::connect;
use super::output;
use super::serve::lone_agent;
use crate::admin::AdminClient;
use crate::config::{Config, Location, TokenSource};
use crate::model::Principal;
use crate::upstream::{Report, Way, examine};

pub(super) async fn run(target: &str, probe: Option<String>, options: &Options) -> Result<ExitCode> {
    let (config, name) = match target.parse::<Principal>() {
        Ok(name) => (Config::load(options.file())?, name),
        Err(_) => lone_agent(target, options)?,
    };
    let agent = config
        .agents
        .get(&name)
        .ok_or_else(|| anyhow!("there is no agent or peer {name}{}", config.suggest_agent(&name)))?;
    let report = match &agent.location {
        Location::InProcess => bail!("{name} runs inside the gateway, so there is nothing to reach"),
        // Only the gateway has its secrets, and its environment.
        Location::Remote(remote) if matches!(remote.token, Some(TokenSource::Secret(_) | TokenSource::Env(_))) => {
            let admin = connect(options)?;
            admin.ask(admin.client.doctor(name, probe)).await?
        }
        Location::Remote(remote) => examine(remote, &config.limits, None, probe.as_deref()).await,
    };
    if options.json { output::json(&report) } else { show(&report) }?;
    Ok(if report.error.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show(report: &Report) -> Result<()> {
    let way = |Way { binding, version, url, tenant }: &Way| {
        format!(
            "{binding} {version} at {url}{}",
            tenant.as_ref().map(|tenant| format!(", tenant {tenant}")).unwrap_or_default()
        )
    };
    let mut lines = Vec::new();
    if let (Some(name), Some(url)) = (&report.name, &report.card_url) {
        lines.push(("Agent", name.clone()));
        lines.push(("Card", format!("{url}, {}", if report.signed { "signed" } else { "not signed" })));
        lines.extend(report.interfaces.iter().map(|interface| ("Lists", way(interface))));
        lines.push((
            "Can",
            if report.capabilities.is_empty() { "nothing optional".into() } else { report.capabilities.join(", ") },
        ));
    }
    lines.extend(report.chosen.iter().map(|chosen| ("Called by", way(chosen))));
    lines.extend(report.probe.iter().map(|probe| {
        ("Probe", format!("{} in {} ms: {}", output::or(probe.state, "replied"), probe.millis, probe.answer))
    }));
    lines.extend(report.warnings.iter().map(|warning| ("Warning", warning.clone())));
    lines.extend(report.error.iter().map(|error| ("Error", error.clone())));
    for (label, text) in lines {
        output::line(format_args!("{label:9}  {}", text.replace(char::is_control, " ")))?;
    }
    Ok(())
}
