//! An A2A (Agent2Agent protocol) gateway and delegation broker.
//!
//! The `legate` binary is the usual way to run it. A Rust program can also embed the gateway together with its
//! agents, which are then called with no network hop and under the same policy, chain rules and billing:
//!
//! ```
//! use legate::protocol::AgentCard;
//! use legate::{Agent, AgentError, Config, Gateway, Outcome, Run, async_trait};
//!
//! struct Shout;
//!
//! #[async_trait]
//! impl Agent for Shout {
//!     fn card(&self) -> AgentCard {
//!         AgentCard::new("Shout", "Repeats what it is told, louder.")
//!     }
//!
//!     async fn run(&self, run: Run) -> Result<Outcome, AgentError> {
//!         Ok(Outcome::Answer(run.message.parts.to_text().to_uppercase().into()))
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), AgentError> {
//! # let folder = tempfile::tempdir()?;
//! # let file = folder.path().join("legate.toml");
//! let config = r#"
//!     server = { listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0" }
//!
//!     [agents."acme/shout"]
//!     url = "in-process"
//!     inbound = ["acme/*"]
//! "#;
//! let gateway = Gateway::builder(Config::parse(config, &file)?).agent("acme/shout", Shout).start().await?;
//! let key = gateway.create_key("acme/app", None).await?;
//! println!("call {} with {key}", gateway.agent_url("acme/shout")?);
//! gateway.shutdown().await;
//! # Ok(()) }
//! ```

// Each module uses only those before it.
pub mod model;

pub mod protocol;

pub mod config;

mod telemetry;

mod policy;

mod store;

mod vault;

mod upstream;

mod outbox;

mod channels;

mod broker;

#[doc(hidden)]
pub mod rooms;

mod edge;

mod admin;

mod gateway;

#[doc(hidden)]
pub mod cli;

pub use async_trait::async_trait;
pub use config::Config;
pub use gateway::{Gateway, GatewayBuilder, GatewayError};
pub use upstream::{Agent, AgentError, Outcome, Run};
