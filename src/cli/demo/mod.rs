//! `legate demo`: two real gateways, sample agents, and calls over HTTP. All that it shows is read back from them.

mod activity;
mod agents;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use futures_util::TryStreamExt;

use self::agents::{BILLING, Coordinator, Deployer, LICENSING, PRICING, Relay, SECURITY, SUPPORT};
use super::arguments::Options;
use super::connect::connect;
use super::output::{self, line};
use super::serve::{Signals, curl_line, supervise};
use super::{billing, call, operators};
use crate::admin::{AdminClient, AuditEntry};
use crate::config::Config;
use crate::config::watch::stamp;
use crate::gateway::{Gateway, GatewayBuilder};
use crate::protocol::Event;
use crate::store::RunQuery;
use crate::upstream::Fault;

const PLAN: &str = "Run the AGPL search index on 12 servers as root.";

pub(super) async fn run(listen: Option<SocketAddr>) -> Result<()> {
    let (signals, folder) = (Signals::listen()?, tempfile::Builder::new().prefix("legate-demo-").tempdir()?);
    let (globex, _) = prepare(&folder.path().join("globex"), include_str!("globex.toml"))?;
    let globex = globex.agent("globex/pricing", PRICING).start().await?;
    let config = include_str!("acme.toml")
        .replace("{listen}", &output::or(listen, "127.0.0.1:0"))
        .replace("{pricing}", &globex.agent_url("globex/pricing")?);
    let (acme, file) = prepare(&folder.path().join("acme"), &config)?;
    let acme =
        acme.agent("acme/coordinator", Coordinator).agent("acme/security", SECURITY).agent("acme/licensing", LICENSING);
    let acme = acme.agent("acme/support", SUPPORT).agent("acme/billing", BILLING).agent("acme/deployer", Deployer);
    let acme = acme.agent("acme/ping", Relay("acme/pong")).agent("acme/pong", Relay("acme/ping")).start().await?;
    acme.set_secret("globex-pricing", &globex.create_key("acme/gateway", None).await?).await?;

    let loaded = stamp(&file);
    tour(&acme, &Options { config: Some(file.clone()), ..Options::default() }).await?;
    supervise(acme, signals, Some(&file), loaded, |config| config).await;
    globex.shutdown().await;
    Ok(())
}

fn prepare(folder: &Path, config: &str) -> Result<(GatewayBuilder, PathBuf)> {
    let file = folder.join("legate.toml");
    std::fs::create_dir(folder)?;
    std::fs::write(&file, config)?;
    Ok((Gateway::builder(Config::load(&file)?), file))
}

async fn tour(acme: &Gateway, options: &Options) -> Result<()> {
    line("1. A delegation. An outside buyer calls Acme's coordinator, which asks two siblings and a peer.")?;
    scene(acme, options, "globex/buyer", "acme/coordinator", PLAN).await?;
    line("2. A refusal. Only the coordinator may call the security agent.")?;
    scene(acme, options, "acme/intern", "acme/security", PLAN).await?;
    line("3. A loop. Two agents hand a message to each other until the gateway stops them.")?;
    scene(acme, options, "acme/intern", "acme/ping", "Your turn.").await?;
    line("4. The bill.\n")?;
    billing::usage(Default::default(), false, options).await?;

    activity::fill(acme, options).await?;
    line("\n5. The console. More callers have been busy, and two wait in the inbox for your answer.\n")?;
    line(format_args!("   {}", operators::sign_in_link(options).await?))?;

    let (file, key) = (options.file().display(), acme.create_key("acme/you", None).await?);
    line(format_args!("\nThe gateway stays up until Ctrl-C. From another terminal, try:\n"))?;
    line(curl_line(&acme.agent_url("acme/coordinator")?, &key, "Keep the password on 3 servers."))?;
    Ok(line(format_args!(
        "\nlegate --config {file} audit\nlegate --config {file} explain acme/intern acme/security\nlegate --config {file} console"
    ))?)
}

/// Makes one call, then shows its answer and the runs that it left in the audit trail.
async fn scene(gateway: &Gateway, options: &Options, caller: &str, agent: &str, text: &str) -> Result<()> {
    let admin = connect(options)?;
    let audit = || admin.ask(admin.client.audit(RunQuery { limit: 100, ..RunQuery::default() }));
    let earlier = audit().await?.len();
    let exchange = call::send(&gateway.agent_url(agent)?, &gateway.create_key(caller, None).await?, None, text.into())?;
    let answer = match exchange.events.try_collect::<Vec<_>>().await {
        Ok(events) => events.iter().filter(|event| !matches!(event, Event::Task(_))).map(Event::to_text).collect(),
        Err(Fault::Answered(refusal)) => refusal.message,
        Err(fault) => return Err(call::explain(fault)),
    };
    line(format_args!("\n   > {text}\n   < {}\n", answer.replace('\n', "\n   < ")))?;
    for AuditEntry { caller, agent, depth, outcome, .. } in audit().await?.into_iter().rev().skip(earlier) {
        let indent = "  ".repeat(depth as usize);
        line(format_args!("   {indent}{caller} -> {agent}  depth {depth}, {}", output::or(outcome, "open")))?;
    }
    Ok(line("")?)
}
