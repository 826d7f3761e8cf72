//! The commands that need only the configuration file: `init`, `check` and `explain`.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;

use super::arguments::Options;
use super::output;
use crate::config::{Config, Kind, Location, Problem};
use crate::edge::server_config;
use crate::model::{Owner, Principal, Timestamp};
use crate::policy::{self, Ask, Claim};
use crate::upstream::http::{Trust, read_certificates};
use crate::vault::PublicKeys;

const STARTER: &str = include_str!("starter.toml");

pub(super) fn init(options: &Options) -> Result<()> {
    let path = options.file();
    if path.exists() {
        bail!("{} exists already; edit it, or name another file with --config", path.display());
    }
    let written = File::create_new(path).and_then(|mut file| file.write_all(STARTER.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    output::done(
        options,
        &json!({"path": path}),
        format_args!("Wrote {}. Name your agent in it, then run `legate serve`.", path.display()),
    )
}

pub(super) fn check(options: &Options) -> Result<()> {
    let config = Config::load(options.file())?;
    config
        .server
        .tls
        .as_ref()
        .map(|files| server_config(files, &rustls::RootCertStore::empty()))
        .transpose()
        .map_err(|cause| Problem::at_setting(options.file(), &["server", "tls"], cause))?;
    for agent in config.agents.values() {
        if let Location::Remote(remote) = &agent.location {
            let at = |setting, cause| {
                Problem::at_setting(options.file(), &[agent.kind.table(), agent.name.as_str(), setting], cause)
            };
            remote
                .client_cert
                .as_ref()
                .map(|given| read_certificates(&given.cert))
                .transpose()
                .map_err(|cause| at("client_cert", cause))?;
            remote.ca.as_deref().map(Trust::only).transpose().map_err(|cause| at("ca", cause))?;
            remote
                .signing_keys
                .as_deref()
                .map(PublicKeys::load)
                .transpose()
                .map_err(|cause| at("signing_keys", cause))?;
        }
    }
    for (name, org) in &config.orgs {
        for (setting, file) in [("ca", org.ca.as_deref()), ("client_ca", org.client_ca.as_deref())] {
            file.map(Trust::only)
                .transpose()
                .map_err(|cause| Problem::at_setting(options.file(), &["orgs", name, setting], cause))?;
        }
    }
    let peers = config.agents.values().filter(|agent| agent.kind == Kind::Peer).count();
    let (agents, warnings) =
        (config.agents.len() - peers, config.warnings.iter().map(ToString::to_string).collect::<Vec<_>>());
    if options.json {
        return output::json(&json!({"agents": agents, "peers": peers, "warnings": warnings}));
    }
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    Ok(output::line(format_args!("{} is valid. Agents: {agents}. Peers: {peers}.", options.file().display()))?)
}

pub(super) fn explain(
    caller: Principal,
    agent: &Principal,
    requester: Option<Principal>,
    options: &Options,
) -> Result<ExitCode> {
    let config = Config::load(options.file())?;
    let target = config
        .agents
        .get(agent)
        .ok_or_else(|| anyhow!("there is no agent or peer {agent}{}", config.suggest_agent(agent)))?;
    let is_linked = requester.is_some();
    if is_linked && config.agents.get(&caller).is_none_or(|agent| agent.kind != Kind::Sibling) {
        bail!("only an agent makes linked calls, and {caller} is not one{}", config.suggest_agent(&caller));
    }
    let mut claim = Claim::direct(&config, requester.unwrap_or_else(|| caller.clone()));
    claim.owner = Owner { caller: caller.clone(), ..claim.owner };

    let verdicts = policy::verdicts(&config, &claim, target);
    let mut rules: Vec<_> =
        verdicts.iter().map(|verdict| (verdict.rule, verdict.refusal(), verdict.to_string())).collect();
    // Of rule 5, the file alone decides only whether a first, unlinked call could be placed.
    let ask = Ask {
        claim: &claim,
        target: Some(target),
        parent: None,
        vouched: None,
        inferred_depth: 1,
        stated_depth: None,
        blocks: true,
        narrowing: None,
    };
    let unplaced = policy::place(&config, &ask, Timestamp::now()).err().filter(|_| !is_linked);
    rules.extend(unplaced.map(|refusal| (5, Some(refusal.reason), refusal.advice)));
    let deciding = rules.iter().find_map(|(rule, reason, _)| Some((*rule, (*reason)?)));

    if options.json {
        let rules: Vec<_> = rules
            .iter()
            .map(|(rule, reason, text)| json!({"rule": rule, "holds": reason.is_none(), "explanation": text}))
            .collect();
        let (rule, reason) = deciding.map(|(rule, reason)| (rule, reason.name())).unzip();
        output::json(&json!({"allowed": deciding.is_none(), "rule": rule, "reason": reason, "rules": rules}))?;
    } else {
        match deciding {
            None => output::line(format_args!("allowed: {caller} may call {agent}"))?,
            Some((rule, reason)) => output::line(format_args!("denied: {reason}, by rule {rule}"))?,
        }
        for (rule, reason, text) in &rules {
            output::line(format_args!("  {rule}. {}  {text}", if reason.is_none() { "ok " } else { "NO " }))?;
        }
    }
    Ok(if deciding.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
