//! A gateway in the test's own process, whose timers the test can move on.

use std::time::Duration;

use legate::{Config, Gateway};
use tempfile::TempDir;

use super::Caller;

pub struct Hurried {
    pub gateway: Gateway,
    _folder: TempDir,
}

impl Hurried {
    pub async fn start(config: &str) -> Self {
        let text = format!("{config}\n[server]\nlisten = \"127.0.0.1:0\"\nadmin_listen = \"127.0.0.1:0\"");
        let folder = TempDir::new().unwrap();
        let config = Config::parse(&text, &folder.path().join("legate.toml")).unwrap();
        Self { gateway: Gateway::builder(config).start().await.unwrap(), _folder: folder }
    }

    /// On a new connection, since skipping time closes the idle ones.
    pub fn caller(&self, agent: &str, credential: &str) -> Caller {
        Caller::new(&self.gateway.agent_url(agent).unwrap()).with_key(credential)
    }

    /// The time of day stays as it is.
    pub async fn skip(&self, minutes: u64) {
        tokio::time::pause();
        tokio::time::advance(Duration::from_mins(minutes)).await;
        tokio::time::resume();
    }
}
