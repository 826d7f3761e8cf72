//! HTTP clients, each for one origin.
//!
//! The one for HTTP/1.1 differs from a general client in three ways. It reports whether a request was fully sent,
//! and never sends one twice. The task that waits for an answer also drives the connection, which saves two task
//! switches for each chunk. And a silent stream holds no buffer, where hyper's would hold two of 8 KiB.

mod channel;
mod connection;
mod dial;
mod framing;
mod gather;
mod headers;
mod joining;
mod pool;
mod proxy;
mod trust;

use std::error::Error;

pub use channel::{Channel, Slot};
pub use connection::{Answer, Body};
pub use dial::{Dialer, Io, Route, resolve};
pub use gather::Gathering;
pub use headers::Headers;
pub use joining::Joining;
pub use pool::Client;
pub use proxy::Proxy;
pub use trust::{Trust, read_authorities, read_certificates};

pub const PRODUCT: &str = concat!("legate/", env!("CARGO_PKG_VERSION"));

/// An error with its causes, which is where hyper and rustls put what matters.
fn describe(error: &dyn Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", describe(cause)),
        None => error.to_string(),
    }
}
