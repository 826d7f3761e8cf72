//! Keys, encryption and signing.

mod cipher;
mod keys;
mod master;
mod secrets;
mod signing;
mod token;

pub use cipher::Cipher;
pub use keys::Keys;
pub use master::MasterKeys;
pub use secrets::{SecretInfo, Secrets};
pub use signing::WebhookKeys;
pub use token::{Token, TokenHash, TokenKind, hide_run_tokens};

use crate::store::StoreError;

/// The cryptography behind every TLS connection, in and out.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, and keeps the build free of a second crypto library"
)]
pub fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("{0}")]
    Invalid(String),
    #[error("the store failed: {0}")]
    Store(#[from] StoreError),
}
