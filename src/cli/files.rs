//! The commands that need only the configuration file: `init` and `check`.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::arguments::Options;
use super::output;
use crate::config::{Config, Kind, Problem};
use crate::edge::server_config;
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
        if let Some(remote) = agent.location.remote() {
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
