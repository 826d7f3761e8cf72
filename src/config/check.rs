//! Turns the file as written into a [`Config`], or into its first mistake.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::file::{AgentTable, File};
use super::headers::forwardable;
use super::location::{Mistake, http_url};
use super::problem::Source;
use super::{
    AgentConfig, Config, Egress, Escalation, Kind, Location, MASTER_KEY_FILE, Org, Problem, Rooms, Server, TokenSource,
    check_tools, destinations, warnings,
};
use crate::model::{Money, Pattern, Principal};

/// Keeps every sum in the ledger far from the end of its range.
const HIGHEST_PRICE: Money = Money::from_millionths(1_000_000_000_000);

pub(super) fn check(text: &str, path: &Path) -> Result<Config, Problem> {
    let source = Source::new(path, text);
    let file = toml::from_str(text).map_err(|error| source.explain(&error))?;
    Checker::new(source, path).config(file)
}

pub(super) fn check_server_only(text: &str, path: &Path) -> Result<Config, Problem> {
    #[derive(Deserialize)]
    struct ServerOnly {
        #[serde(default)]
        server: Server,
    }

    let source = Source::new(path, text);
    let table = toml::de::Deserializer::from(toml::de::DeTable::parse_recoverable(text).0);
    let ServerOnly { server } = ServerOnly::deserialize(table).map_err(|error| source.explain(&error))?;
    Checker::new(source, path).config(File { server: Server { default_agent: None, ..server }, ..File::default() })
}

struct Checker<'a> {
    source: Source<'a>,
    folder: std::path::PathBuf,
}

impl<'a> Checker<'a> {
    fn new(source: Source<'a>, path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self { source, folder: path.parent().map(Into::into).unwrap_or_default() }
    }

    fn config(&self, file: File) -> Result<Config, Problem> {
        if let Some((setting, rule)) = file.limits.flaw() {
            return Err(self.source.at(&["limits", setting], format_args!("{setting} {rule}")));
        }
        let mut config = Config {
            server: self.server(file.server)?,
            limits: file.limits,
            egress: self.egress(file.egress)?,
            billing: file
                .billing
                .checked(&self.folder)
                .map_err(|(setting, cause)| self.source.at(&["billing", setting], cause))?,
            telemetry: (file.telemetry.checked(&self.folder))
                .map_err(|(setting, cause)| self.source.at(&["telemetry", setting], cause))?,
            orgs: HashMap::default(),
            agents: HashMap::default(),
            destinations: destinations::check(file.channels, &self.source, &self.folder)?,
            rooms: Rooms::default(),
            warnings: Vec::new(),
            master_key_file: self.folder.join(MASTER_KEY_FILE),
        };
        if let Some((name, (setting, cause))) = file.plans.iter().find_map(|(name, plan)| Some((name, plan.flaw()?))) {
            return Err(self.source.at(&["plans", name, setting], cause));
        }
        for (name, table) in &file.orgs {
            self.add_org(&mut config, name, table.checked(&file.plans, &self.folder))?;
        }
        for (kind, tables) in [(Kind::Sibling, &file.agents), (Kind::Peer, &file.peers)] {
            for (name, table) in tables {
                self.add_agent(&mut config, kind, name, table)?;
            }
        }
        if let Some(name) = config.server.default_agent.as_ref().filter(|name| !config.agents.contains_key(*name)) {
            let cause =
                format!("default_agent names {name}, which is no agent or peer here{}", config.suggest_agent(name));
            return Err(self.source.at(&["server", "default_agent"], cause));
        }
        let mut agents: Vec<_> = config.agents.values().collect();
        agents.sort_by_key(|agent| &agent.name);
        agents.iter().try_for_each(|agent| self.targets_exist(&config, agent))?;
        self.secrets_are_not_shared(&agents)?;
        config.warnings = warnings::find(&config, &agents, &self.source);
        config.rooms = Rooms::check((file.rooms, file.routes), &config, &self.source, &self.folder)?;
        Ok(config)
    }

    fn server(&self, mut server: Server) -> Result<Server, Problem> {
        let at = |setting, cause: &str| self.source.at(&["server", setting], cause);
        server.data_dir = self.folder.join(&server.data_dir);
        let resolved = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        if resolved(&self.folder).starts_with(resolved(&server.data_dir)) {
            return Err(at("data_dir", "data_dir must not hold this file, or the master key would lie with the store"));
        }
        if server.listen == server.admin_listen && server.listen.port() != 0 {
            return Err(at("listen", "listen and admin_listen must differ"));
        }
        if let Some(text) = &mut server.public_url {
            let url = http_url(text, None).map_err(|cause| at("public_url", &cause))?;
            if url.query().is_some() || url.fragment().is_some() {
                return Err(at("public_url", "public_url must not have a query or a fragment"));
            }
            *text = url.as_str().trim_end_matches('/').into();
        }
        if let Some(text) = &mut server.admin_url {
            *text = origin(text).ok_or_else(|| {
                at("admin_url", "admin_url must be an origin with no path, like \"https://legate.acme.example\"")
            })?;
        }
        for text in server.cors_origins.iter_mut().filter(|text| *text != "*") {
            *text = origin(text).ok_or_else(|| {
                at("cors_origins", &format!("{text:?} is not an origin like \"https://app.acme.example\", or *"))
            })?;
        }
        server.database_ca = server.database_ca.map(|path| self.folder.join(path));
        match &mut server.database_password {
            Some(TokenSource::Secret(_)) => {
                return Err(at("database_password", "secrets are in the database, so give it by env or file"));
            }
            Some(source) => source.resolve(&self.folder).map_err(|cause| at("database_password", &cause))?,
            None => {}
        }
        if let Some(tls) = &mut server.tls {
            (tls.cert, tls.key) = (self.folder.join(&tls.cert), self.folder.join(&tls.key));
        }
        Ok(server)
    }

    fn egress(&self, mut egress: Egress) -> Result<Egress, Problem> {
        let at = |setting, cause: &str| self.source.at(&["egress", setting], cause);
        if let Some(proxy) = &egress.proxy
            && http_url(proxy, None)
                .map_err(|cause| at("proxy", &cause.replace("`token`", "`proxy_credentials`")))?
                .scheme()
                != "http"
        {
            return Err(at("proxy", "the proxy's URL must start with http://; what passes through it is still TLS"));
        }
        let resolved = egress.proxy_credentials.iter_mut().try_for_each(|source| source.resolve(&self.folder));
        resolved.map(|()| egress).map_err(|cause| at("proxy_credentials", &cause))
    }

    fn add_org(&self, config: &mut Config, name: &str, org: Result<Org, Mistake>) -> Result<(), Problem> {
        let at = |setting, cause: &str| self.source.at(&["orgs", name, setting], cause);
        let org = org.map_err(|(setting, cause)| at(setting, &cause))?;
        let issuer_of = |org: &Org| org.oidc.as_ref().map(|oidc| oidc.issuer.clone());
        if let Some((other, _)) =
            config.orgs.iter().find(|(_, other)| org.oidc.is_some() && issuer_of(other) == issuer_of(&org))
        {
            return Err(at(
                "oidc",
                &format!("that issuer vouches for {other} already, and can for only one organization"),
            ));
        }
        if org.client_ca.is_some() && config.server.tls.is_none() {
            return Err(at("client_ca", "client certificates need tls under [server]"));
        }
        let folded = Principal::parse_org(name).map_err(|cause| at("", &cause.to_string()))?;
        config.orgs.insert(folded, org).map_or(Ok(()), |_| Err(at("", &listed_twice(name))))
    }

    /// One organization's endpoint must never be shown another's credential.
    fn secrets_are_not_shared(&self, agents: &[&Arc<AgentConfig>]) -> Result<(), Problem> {
        let mut holders = HashMap::new();
        for agent in agents {
            let Some(remote) = agent.location.remote() else { continue };
            for source in remote.sources() {
                let TokenSource::Secret(name) = source else { continue };
                let holder = *holders.entry(name).or_insert(&agent.name);
                if holder.org() != agent.name.org() {
                    let cause =
                        format!("the secret {name} is that of {holder}, in another organization; store one for each");
                    return Err(self.source.at(&[agent.kind.table(), agent.name.as_str(), "token"], cause));
                }
            }
        }
        Ok(())
    }

    fn add_agent(&self, config: &mut Config, kind: Kind, written: &str, table: &AgentTable) -> Result<(), Problem> {
        let at = |setting: &str, cause: &str| self.source.at(&[kind.table(), written, setting], cause);
        let name: Principal = written.parse().map_err(|cause| at("", &format!("{cause}")))?;
        let names_anonymous = |patterns: &Option<Vec<Pattern>>| {
            patterns.iter().flatten().any(|pattern| pattern.matches(&Principal::anonymous()))
        };
        let mistakes = [
            (name.org().is_empty(), "", "an agent's name has the form org/name"),
            (
                kind == Kind::Peer && table.outbound.is_some(),
                "outbound",
                "a peer has no outbound; name it in an agent's inbound",
            ),
            (kind == Kind::Peer && !table.delegates.is_empty(), "delegates", "a peer has no delegates"),
            (
                kind == Kind::Peer && table.require_link,
                "require_link",
                "a peer gets no run token to link its calls with",
            ),
            (kind == Kind::Peer && !table.handoff.is_empty(), "handoff", "only an agent here hands conversations off"),
            (
                kind == Kind::Peer && !table.escalate.is_empty(),
                "escalate",
                "only an agent here hands conversations off",
            ),
            (names_anonymous(&table.outbound), "outbound", "anonymous cannot be called"),
            (!(Money::ZERO..=HIGHEST_PRICE).contains(&table.price), "price", "a price must be from 0 to 1000000"),
            (
                table.chain_budget.is_some_and(|budget| budget < table.price),
                "chain_budget",
                "chain_budget must cover its own price",
            ),
        ];
        if let Some((_, setting, cause)) = mistakes.into_iter().find(|(is_made, ..)| *is_made) {
            return Err(at(setting, cause));
        }
        table.escalate.iter().find_map(Escalation::flaw).map_or(Ok(()), |cause| Err(at("escalate", cause)))?;
        let may_call = |target: &&Principal| table.outbound.iter().flatten().any(|pattern| pattern.matches(target));
        if let Some(target) = table.escalate.iter().filter_map(|rule| rule.to.agent()).find(|name| !may_call(name)) {
            return Err(at("escalate", &format!("to escalate to {target}, add it to outbound")));
        }
        let agent = AgentConfig {
            name: name.clone(),
            kind,
            location: Location::read(table, kind, &self.folder).map_err(|(setting, cause)| at(setting, &cause))?,
            public: table.public,
            card: table.card,
            forward_headers: (table.forward_headers.iter().map(|name| forwardable(name)))
                .collect::<Result<_, _>>()
                .map_err(|cause| at("forward_headers", &cause))?,
            inbound: table.inbound.clone(),
            outbound: table.outbound.clone().unwrap_or_default(),
            requesters: table.requesters.clone(),
            price: table.price,
            chain_budget: table.chain_budget,
            allow_revisit: table.allow_revisit,
            require_link: table.require_link,
            parallel: table.parallel.unwrap_or(true),
            deduplicate: table.deduplicate.unwrap_or(true),
            task_retention: table.task_retention.unwrap_or(config.limits.task_retention).0,
            delegates: self.delegates(written, table)?,
            handoff: table.handoff.clone(),
            escalate: table.escalate.clone(),
            destinations: destinations::of_agent(&config.destinations, name.org(), table).map_err(|cause| {
                let settings = [("destinations", table.destinations.len()), ("handoff", table.handoff.len())];
                at(settings.into_iter().find(|(_, count)| *count > 0).map_or("escalate", |(name, _)| name), &cause)
            })?,
            owner: table.owner.clone(),
            wakes: table.wakes,
            look: table.look,
            accept_transfers_from: table.accept_transfers_from.clone(),
        };
        if agent.location == Location::Inbox && agent.price > Money::ZERO {
            return Err(at("price", "an agent that takes its work from an inbox has no runs to charge for"));
        }
        if agent.admits_anonymous() && agent.price > Money::ZERO {
            return Err(at(
                "price",
                "an anonymous caller cannot pay; take anonymous out of inbound, or drop the price",
            ));
        }
        config.orgs.entry(name.org().into()).or_default().runs_agents |= kind == Kind::Sibling;
        match config.agents.insert(name, Arc::new(agent)) {
            Some(_) => Err(at("", &listed_twice(written))),
            None => Ok(()),
        }
    }

    fn delegates(&self, agent: &str, table: &AgentTable) -> Result<HashMap<Principal, super::Edge>, Problem> {
        let mut edges = HashMap::new();
        for (written, edge) in &table.delegates {
            let at =
                |setting: &str, cause: String| self.source.at(&["agents", agent, "delegates", written, setting], cause);
            check_tools(edge.tools.as_deref().unwrap_or_default()).map_err(|cause| at("tools", cause))?;
            let target = written.parse().map_err(|cause| at("", format!("{cause}")))?;
            if edges.insert(target, edge.clone()).is_some() {
                return Err(at("", listed_twice(written)));
            }
        }
        Ok(edges)
    }

    fn targets_exist(&self, config: &Config, agent: &AgentConfig) -> Result<(), Problem> {
        let outbound = agent.outbound.iter().filter_map(Pattern::exact).map(|target| ("outbound", target));
        let escalated = agent.escalate.iter().filter_map(|rule| rule.to.agent()).map(|target| ("escalate", target));
        let mut targets = outbound.chain(escalated).chain(agent.delegates.keys().map(|target| ("delegates", target)));
        match targets.find(|(_, target)| !config.agents.contains_key(*target)) {
            Some((setting, target)) => Err(self.source.at(
                &["agents", agent.name.as_str(), setting, target.as_str()],
                format_args!(
                    "{setting} names {target}, which is no agent or peer here{}",
                    config.suggest_agent(target)
                ),
            )),
            None => Ok(()),
        }
    }
}

fn listed_twice(name: &str) -> String {
    format!("{name} is listed twice; names compare without regard to letter case")
}

fn origin(text: &str) -> Option<String> {
    let url = http_url(text, None).ok().filter(|url| url.path() == "/" && !url.as_str().contains('*'))?;
    Some(url.origin().ascii_serialization())
}
