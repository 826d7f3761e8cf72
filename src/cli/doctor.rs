//! `legate doctor`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::arguments::Options;
use super::connect::connect;
use super::output;
use super::serve::lone_agent;
use crate::admin::AdminClient;
use crate::config::{Config, Remote, TokenSource};
use crate::model::Principal;
use crate::upstream::{Report, Supplies, Way, examine};

pub(super) async fn run(target: &str, probe: Option<String>, options: &Options) -> Result<ExitCode> {
    let report = report_on(target, probe, options).await?;
    if options.json { output::json(&report) } else { show(&report) }?;
    Ok(if report.error.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn report_on(target: &str, probe: Option<String>, options: &Options) -> Result<Report> {
    let ask_gateway = async |name, probe| {
        let admin = connect(options)?;
        admin.ask(admin.client.doctor(name, probe)).await
    };
    let (config, name) = match target.parse::<Principal>() {
        Ok(name) if options.is_remote() => return ask_gateway(name, probe).await,
        Ok(name) => (Config::load(options.file())?, name),
        Err(_) => lone_agent(target, options)?,
    };
    let agent = config
        .agents
        .get(&name)
        .ok_or_else(|| anyhow!("there is no agent or peer {name}{}", config.suggest_agent(&name)))?;
    // Only the gateway has its secrets, its signing keys and its environment.
    let is_the_gateways = |source: &TokenSource| !matches!(source, TokenSource::File(_));
    let needs_gateway = |remote: &Remote| {
        remote.is_signed
            || remote
                .sources()
                .chain(config.egress.proxy_credentials.iter().filter(|_| remote.is_peer))
                .any(is_the_gateways)
    };
    if agent.location.remote().is_some_and(needs_gateway) {
        return ask_gateway(name, probe).await;
    }
    Ok(examine(&config, agent, &Supplies::new(None, Default::default()), probe.as_deref()).await)
}

fn show(report: &Report) -> Result<()> {
    let way = |Way { binding, version, url, tenant }: &Way| {
        format!(
            "{binding} {version} at {url}{}",
            tenant.as_ref().map(|tenant| format!(", tenant {tenant}")).unwrap_or_default()
        )
    };
    for replica in &report.replicas {
        show(replica)?;
        output::line("")?;
    }
    let mut lines = Vec::from_iter(report.replica.clone().map(|name| ("Replica", name)));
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
