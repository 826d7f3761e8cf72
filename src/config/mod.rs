//! The configuration file, parsed into checked types.

mod billing;
mod channels;
mod check;
mod database;
mod destinations;
mod escalation;
mod file;
mod headers;
mod limits;
mod location;
mod orgs;
mod problem;
mod rooms;
mod telemetry;
mod units;
mod warnings;
pub(crate) mod watch;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

pub use billing::{Billing, CloudEvents, Plan, Stripe};
pub use channels::{Destination, Discord, Email, Slack, Telegram, Whatsapp};
pub use database::DatabaseUrl;
pub use escalation::Escalation;
pub use file::{CardStyle, ClientCert, Edge, Egress, OAuth, Server, TlsFiles, TokenSource};
pub use limits::Limits;
pub use location::{Location, Remote};
pub(crate) use location::{is_loopback, secure_url};
pub use orgs::{Oidc, Org};
pub use problem::Problem;
pub(crate) use problem::suggestion;
pub use rooms::{Authors, GitHub, LONGEST_PAUSE, MOST_MEMBERS, Room, Rooms, Trigger, Wakes};
pub use telemetry::{Otlp, Telemetry};
pub use units::{Size, Span};

use crate::model::{Channel, Money, Pattern, Principal};

const MASTER_KEY_FILE: &str = "legate.key";

/// A whole configuration in which every check has passed. Its paths no longer depend on the working folder.
#[derive(Clone, Debug)]
pub struct Config {
    pub server: Server,
    pub limits: Limits,
    pub egress: Egress,
    pub billing: Billing,
    pub telemetry: Telemetry,
    pub orgs: HashMap<CompactString, Org, foldhash::fast::RandomState>,
    /// Siblings and peers alike.
    pub agents: HashMap<Principal, Arc<AgentConfig>, foldhash::fast::RandomState>,
    pub destinations: BTreeMap<Principal, Destination>,
    pub rooms: Rooms,
    /// What is allowed but probably not meant.
    pub warnings: Vec<Problem>,
    pub master_key_file: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sibling,
    Peer,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentConfig {
    pub name: Principal,
    pub kind: Kind,
    pub location: Location,
    pub public: bool,
    pub card: CardStyle,
    pub forward_headers: Vec<http::HeaderName>,
    pub inbound: Vec<Pattern>,
    pub outbound: Vec<Pattern>,
    pub requesters: Option<Vec<Pattern>>,
    pub price: Money,
    pub chain_budget: Option<Money>,
    pub allow_revisit: bool,
    pub require_link: bool,
    pub parallel: bool,
    pub deduplicate: bool,
    pub task_retention: Duration,
    pub delegates: HashMap<Principal, Edge>,
    pub handoff: Vec<Channel>,
    pub escalate: Vec<Escalation>,
    /// One for each outside channel that it may use.
    pub destinations: Vec<(Channel, Principal)>,
    pub owner: Option<Principal>,
    pub wakes: Wakes,
    pub look: Option<Span>,
    pub accept_transfers_from: Vec<Pattern>,
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, Problem> {
        Self::parse(&read(file)?, file)
    }

    /// `file` names the text in messages, and relative paths start at its folder. It need not exist.
    pub fn parse(text: &str, file: &Path) -> Result<Self, Problem> {
        check::check(text, file)
    }

    /// Only the `[server]` table, so that commands reach a running gateway whose file has a mistake elsewhere.
    pub fn load_server_only(file: &Path) -> Result<Self, Problem> {
        check::check_server_only(&read(file)?, file)
    }

    pub fn json_schema() -> serde_json::Value {
        schemars::schema_for!(file::File).to_value()
    }

    /// Of two organizations, one that runs agents here and does not federate with the other; and that other.
    pub fn closed_side<'a>(&self, one: &'a str, other: &'a str) -> Option<(&'a str, &'a str)> {
        let is_open = |org: &Org, to: &str| org.federates_with.iter().any(|name| name == "*" || name == to);
        let mut sides = [(one, other), (other, one)].into_iter().filter(|_| one != other);
        sides.find(|(side, to)| self.orgs.get(*side).is_some_and(|org| org.runs_agents && !is_open(org, to)))
    }

    /// The destinations to which a conversation at `from` may be moved.
    pub fn trusted_by<'a>(&'a self, from: &'a Principal) -> impl Iterator<Item = &'a Principal> {
        let named = self.destinations.get(from).map(Destination::trusts).unwrap_or_default().iter();
        named.filter(move |to| *to != from && self.destinations.get(*to).is_some_and(|to| to.trusts().contains(from)))
    }

    /// `; did you mean …?` if `name` is close to the name of an agent or peer.
    pub fn suggest_agent(&self, name: &Principal) -> String {
        suggestion(name.as_str(), self.agents.keys().map(Principal::as_str))
    }
}

impl AgentConfig {
    pub fn may_hand_off(&self) -> bool {
        !self.handoff.is_empty() || !self.escalate.is_empty()
    }

    pub fn admits_anonymous(&self) -> bool {
        self.inbound.iter().any(|pattern| pattern.matches(&Principal::anonymous()))
    }
}

impl Kind {
    /// The table in which the file lists agents of this kind.
    pub fn table(self) -> &'static str {
        match self {
            Self::Sibling => "agents",
            Self::Peer => "peers",
        }
    }
}

/// Checks a secret's name and folds its case.
pub fn secret_name(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte);
    if text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(is_allowed)
    {
        Ok(text.to_ascii_lowercase())
    } else {
        Err("a secret's name is 1 to 128 letters, digits or any of . _ - /, and starts with a letter or digit".into())
    }
}

/// Tools travel in one header, with commas between them.
pub fn check_tools(tools: &[String]) -> Result<(), String> {
    let is_name = |tool: &str| {
        (1..=128).contains(&tool.len()) && tool.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
    };
    match tools.iter().find(|tool| !is_name(tool)) {
        Some(tool) => {
            Err(format!("{tool:?} is not a tool's name, which is 1 to 128 ASCII characters with no space or comma"))
        }
        None if tools.iter().map(|tool| tool.len() + 1).sum::<usize>() > 4096 => {
            Err("the tools' names take more than 4096 bytes".into())
        }
        None => Ok(()),
    }
}

fn read(file: &Path) -> Result<String, Problem> {
    std::fs::read_to_string(file).map_err(|error| {
        let cause = match error.kind() {
            std::io::ErrorKind::NotFound => "no such file; `legate init` writes one".into(),
            std::io::ErrorKind::InvalidData => "the file is not UTF-8; save it again with that encoding".into(),
            _ => error.to_string(),
        };
        Problem { file: file.into(), line: None, cause }
    })
}
