//! An HTTP/1.1 client for one origin.
//!
//! It differs from a general client in two ways. The task that waits for an answer also drives the connection, which
//! saves two task switches for each chunk. And it reports whether a request was fully sent, and never sends one twice.

mod connection;
mod dial;
mod pool;

use std::error::Error;

pub use connection::Body;
pub use dial::{Dialer, Io, Route, Trust, resolve};
pub use pool::Client;

/// An error with its causes, which is where hyper and rustls put what matters.
fn describe(error: &dyn Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", describe(cause)),
        None => error.to_string(),
    }
}
