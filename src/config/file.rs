//! The configuration file as it is written. The doc comments become its JSON Schema.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::channels::ChannelTables;
use super::orgs::OrgTable;
use super::rooms::{Room, Route, Wakes};
use super::telemetry::TelemetryTable;
use super::{Billing, DatabaseUrl, Escalation, Limits, Plan, Span};
use crate::model::{Channel, Money, Pattern, Principal};
use crate::protocol::{Binding, Version};

/// Legate's configuration.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub server: Server,
    pub limits: Limits,
    pub egress: Egress,
    pub billing: Billing,
    pub telemetry: TelemetryTable,
    /// Plans, by name.
    pub plans: BTreeMap<String, Plan>,
    /// Organizations, by name.
    pub orgs: BTreeMap<String, OrgTable>,
    /// The agents that run behind this gateway, by org/name.
    pub agents: BTreeMap<String, AgentTable>,
    /// External A2A endpoints, by org/name.
    pub peers: BTreeMap<String, AgentTable>,
    pub channels: ChannelTables,
    /// Rooms, by org/name.
    pub rooms: BTreeMap<String, Room>,
    /// What each chat destination is bound to, by its name.
    pub routes: BTreeMap<String, Route>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// Where callers connect. Port 0 takes any free port.
    #[serde(deserialize_with = "socket_address")]
    pub listen: SocketAddr,
    /// Where the admin API and the console listen.
    #[serde(deserialize_with = "socket_address")]
    pub admin_listen: SocketAddr,
    /// The console's address behind a proxy or under a host name, such as https://legate.acme.example.
    pub admin_url: Option<String>,
    /// The gateway's address as cards give it. The default is the address that it listens on.
    pub public_url: Option<String>,
    /// The folder of the embedded store.
    pub data_dir: PathBuf,
    /// A PostgreSQL database that several nodes share, in place of the embedded store.
    #[schemars(with = "Option<String>")]
    pub database_url: Option<DatabaseUrl>,
    /// Its password, from the environment or a file.
    pub database_password: Option<TokenSource>,
    /// A PEM file with the only certificate authorities to trust for it.
    pub database_ca: Option<PathBuf>,
    /// Serves callers over TLS.
    pub tls: Option<TlsFiles>,
    /// Whose card is at /.well-known/agent-card.json, and who gets the gRPC calls that name no tenant.
    pub default_agent: Option<Principal>,
    /// Whether cards list gRPC. It is served either way.
    pub advertise_grpc: bool,
    /// The origins whose pages may call from a browser, such as https://app.acme.example, or *.
    pub cors_origins: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The certificate chain, in PEM.
    pub cert: PathBuf,
    /// The private key, in PEM.
    pub key: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    /// Private ranges that callers' webhooks may name, such as 10.1.0.0/16.
    #[serde(deserialize_with = "address_ranges")]
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<IpNet>,
    /// An HTTP proxy through which peers, key sets and billing services are reached.
    pub proxy: Option<String>,
    /// The proxy's user:password.
    pub proxy_credentials: Option<TokenSource>,
    /// What is reached without the proxy: hosts with their subdomains, addresses, ranges, or *.
    pub no_proxy: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentTable {
    /// Where its card is found: http(s)://…, unix:PATH, or in-process for an embedded agent. A list names its replicas.
    pub url: Urls,
    /// The card's own URL or path, if it is not in a well-known place.
    pub card_url: Option<String>,
    /// The URL or path to call, in place of the one that the card gives.
    pub endpoint: Option<String>,
    /// The binding to call it by, in place of the best that its card lists.
    pub binding: Option<Binding>,
    /// The version of A2A to speak to it, in place of the one that its card gives.
    pub version: Option<Version>,
    /// Whether to ask it for streams, in place of what its card says.
    pub streaming: Option<bool>,
    /// A JWKS file. Its card is refused unless one of these keys signed it.
    pub signing_keys: Option<PathBuf>,
    /// Headers that are passed on to it from callers.
    #[serde(default)]
    pub forward_headers: Vec<String>,
    /// The bearer token that the gateway shows it.
    pub token: Option<TokenSource>,
    /// The header that takes the token as it is, in place of Authorization: Bearer.
    pub token_header: Option<String>,
    /// Gets its bearer tokens by OAuth 2 client credentials.
    pub oauth: Option<OAuth>,
    /// The certificate that the gateway shows it.
    pub client_cert: Option<ClientCert>,
    /// For a peer that is a Legate gateway: calls are authenticated by the signed chain alone.
    pub auth: Option<Auth>,
    /// A PEM file with the only certificate authorities to trust for it.
    pub ca: Option<PathBuf>,
    /// Whether its card needs no key.
    #[serde(default)]
    pub public: bool,
    /// Which fields its card has.
    #[serde(default)]
    pub card: CardStyle,
    /// Who may call it.
    #[serde(default)]
    pub inbound: Vec<Pattern>,
    /// Whom it may call. Not for peers.
    pub outbound: Option<Vec<Pattern>>,
    /// Whose chains it serves. The default is anyone's.
    pub requesters: Option<Vec<Pattern>>,
    /// The charge for each call, paid by the caller's organization.
    #[serde(default)]
    pub price: Money,
    /// The most that a chain which begins at it may cost.
    pub chain_budget: Option<Money>,
    /// Whether it may be asked again further down a chain that it is in.
    #[serde(default)]
    pub allow_revisit: bool,
    /// Whether its own calls must bear a run token.
    #[serde(default)]
    pub require_link: bool,
    /// Whether one of its runs may have several delegations open at once. The default is true.
    pub parallel: Option<bool>,
    /// Whether a repeated messageId gets the first call's answer. The default is true.
    pub deduplicate: Option<bool>,
    /// Its own limits.task_retention.
    pub task_retention: Option<Span>,
    /// Terms for its calls to one agent or peer, by that one's name. Not for peers.
    #[serde(default)]
    pub delegates: BTreeMap<String, Edge>,
    /// The channels to which it may hand a conversation off. Not for peers.
    #[serde(default)]
    pub handoff: Vec<Channel>,
    /// When the gateway hands its conversations off by itself. Not for peers.
    #[serde(default)]
    pub escalate: Vec<Escalation>,
    /// The person who answers for it in rooms, and for whom it always wakes.
    pub owner: Option<Principal>,
    /// What it wakes for in a room.
    #[serde(default)]
    pub wakes: Wakes,
    /// It also wakes for anything that is said after it has slept so long.
    pub look: Option<Span>,
    /// Which destination it uses, for each service on which its organization has several.
    #[serde(default)]
    pub destinations: Vec<Principal>,
    /// The agents of other organizations that may transfer a conversation to it.
    #[serde(default)]
    pub accept_transfers_from: Vec<Pattern>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "url must be a string, or a list of strings")]
pub(super) enum Urls {
    One(String),
    Replicas(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TokenSource {
    /// The name of a secret stored with `legate secret set`.
    Secret(String),
    /// The name of an environment variable.
    Env(String),
    /// A file that holds the token.
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: TokenSource,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// Sends the id and the secret in the form, for servers that do not take HTTP Basic.
    #[serde(default)]
    pub in_body: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientCert {
    /// The certificate chain's file, in PEM.
    pub cert: PathBuf,
    /// The private key, in PEM.
    pub key: TokenSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    Signed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CardStyle {
    /// The fields of both 1.0 and 0.3.
    #[default]
    Compatible,
    /// Only the fields of 1.0, for validators.
    Strict,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Edge {
    /// What the target is for.
    pub description: Option<String>,
    /// Its own limits.delegation_timeout.
    pub timeout: Option<Span>,
    /// The only tools allowed in runs along this edge.
    pub tools: Option<Vec<String>>,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            admin_listen: (Ipv4Addr::LOCALHOST, 8081).into(),
            admin_url: None,
            public_url: None,
            data_dir: "data".into(),
            database_url: None,
            database_password: None,
            database_ca: None,
            tls: None,
            default_agent: None,
            advertise_grpc: false,
            cors_origins: Vec::new(),
        }
    }
}

fn socket_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let address = text.trim().to_socket_addrs().ok().and_then(|found| found.min());
    address.ok_or_else(|| D::Error::custom(format!("{text:?} is not an address and port like \"127.0.0.1:8080\"")))
}

fn address_ranges<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let range = |text: String| {
        let range = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
        range.map_err(|_| D::Error::custom(format!("{text:?} is not an address range like \"10.1.0.0/16\"")))
    };
    Vec::deserialize(deserializer)?.into_iter().map(range).collect()
}
