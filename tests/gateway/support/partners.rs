//! Two gateways that federate over TLS, each with its own authority, keys and store.

use std::fs;

use super::{Agent, Authority, Caller, Legate, Received, eventually, free_port};

/// One organization. It has the agents `a` and `b`, and the other's two as peers.
pub struct Partner {
    pub legate: Legate,
    /// Serves both of its agents.
    pub agent: Agent,
    authority: Authority,
    org: &'static str,
}

impl Partner {
    /// Acme and Globex. `agents` goes on after the entry of each agent, and `peers` after that of each peer.
    pub async fn pair(agents: &str, peers: &str) -> (Self, Self) {
        let (mut acme, mut globex) = (Self::new("acme").await, Self::new("globex").await);
        acme.serve(&globex, agents, peers).await;
        globex.serve(&acme, agents, peers).await;
        (acme, globex)
    }

    async fn new(org: &'static str) -> Self {
        let (mut legate, authority) = (Legate::new(), Authority::new());
        legate.server = format!("{}advertise_grpc = true", authority.install(&legate.path("")));
        legate.url = format!("https://127.0.0.1:{}", free_port());
        Self { legate, agent: Agent::start().await, authority, org }
    }

    async fn serve(&mut self, other: &Self, agents: &str, peers: &str) {
        let (org, partner, url) = (self.org, other.org, &other.legate.url);
        fs::write(self.legate.path("partner.pem"), &other.authority.ca_pem).unwrap();
        let orgs = format!(
            "[orgs.{org}]\nfederates_with = [\"{partner}\"]\n\
             [orgs.{partner}]\njwks_url = \"{url}/.well-known/jwks.json\"\nca = \"partner.pem\"\n"
        );
        let entries = ["a", "b"].map(|name| {
            format!(
                "[agents.\"{org}/{name}\"]\nurl = \"{}\"\ninbound = [\"{org}/*\", \"{partner}/*\"]\n\
                 outbound = [\"*\"]\nprice = \"0.25\"\n{agents}\n\
                 [peers.\"{partner}/{name}\"]\nurl = \"{url}/agents/{partner}/{name}/\"\nauth = \"signed\"\n\
                 ca = \"partner.pem\"\ninbound = [\"{org}/*\"]\nprice = \"0.25\"\n{peers}\n",
                self.agent.url
            )
        });
        self.legate.configure(&(orgs + &entries.concat()));
        self.legate.serve().await;
    }

    /// Its own `app`, calling through its own gateway.
    pub async fn app(&self, agent: &str) -> Caller {
        self.legate.caller(&format!("{}/app", self.org), agent).await.trusting(&self.authority)
    }

    /// Has `caller` open a run at one of this organization's agents, and returns a caller that bears its token.
    pub async fn run_for(&self, caller: &Caller, agent: &str) -> Caller {
        let (before, caller) = (self.agent.messages().len(), caller.at(agent));
        caller.begin("hold").await;
        self.within(&self.message(before).await, agent)
    }

    /// Waits for its agent to have that message, counting from 0.
    pub async fn message(&self, number: usize) -> Received {
        eventually("the agent has the message", async || self.agent.messages().get(number).cloned()).await
    }

    pub fn within(&self, run: &Received, agent: &str) -> Caller {
        self.legate.anonymous(agent).trusting(&self.authority).with_key(run.header("legate-run").unwrap())
    }
}

impl Caller {
    /// On a new connection.
    pub fn trusting(&self, authority: &Authority) -> Self {
        self.with_client(|client| client.tls_certs_only([authority.certificate()]))
    }
}

impl Legate {
    /// Replaces text above the `[server]` table, and waits until the gateway has taken the file.
    pub async fn edit(&self, old: &str, new: &str) {
        let file = fs::read_to_string(self.path("legate.toml")).unwrap();
        let config = file.split_once("\n[server]").unwrap().0;
        assert!(config.contains(old), "{old:?} is not in: {config}");
        self.reconfigure(&config.replace(old, new)).await;
    }
}

impl Received {
    /// The caller, the requester and the depth that an agent is told.
    pub fn standing(&self) -> [&str; 3] {
        ["legate-caller", "legate-requester", "legate-depth"].map(|name| self.header(name).unwrap())
    }
}
