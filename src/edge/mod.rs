//! Listeners, authentication, and one thin adapter for each binding.

mod cards;
mod cors;
mod grpc;
mod hooks;
mod jsonrpc;
mod listener;
mod mcp;
mod reply_page;
mod replying;
mod request;
mod response;
mod rest;
mod rooms;
mod router;
mod rpc;
mod session;
mod tls;

pub use jsonrpc::serve_as;
pub use listener::{Handler, Listener, Tls};
pub use request::bearer_token;
pub use response::{Body, plain, whole};
pub use router::Edge;
pub use tls::{follow_renewals, server_config};
