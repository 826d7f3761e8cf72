//! AES-256-GCM, with each sealed value bound to a name.

use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::{Aes256Gcm, Nonce};

use crate::store::Seal;

const NONCE_BYTES: usize = 12;

#[derive(Clone)]
pub struct Cipher(Aes256Gcm);

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Aes256Gcm::new(key.into()))
    }

    /// A random nonce, then the ciphertext and its tag.
    pub fn seal(&self, name: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        // Only a message of 64 GiB fails, and then the empty result opens as nothing.
        let sealed =
            self.0.encrypt(&Nonce::from(nonce), Payload { msg: plain, aad: name.as_bytes() }).unwrap_or_default();
        [&nonce[..], &sealed].concat()
    }

    /// `None` if it was sealed with another key or under another name, or has been changed.
    pub fn open(&self, name: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.0.decrypt(&Nonce::from(*nonce), Payload { msg: sealed, aad: name.as_bytes() }).ok()
    }
}

/// The name to which a sealed task is bound.
const TASK: &str = "task";

impl Seal for Cipher {
    fn close(&self, plain: &[u8]) -> Vec<u8> {
        self.seal(TASK, plain)
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        Cipher::open(self, TASK, sealed)
    }
}

impl std::fmt::Debug for Cipher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Cipher")
    }
}
