//! The bearer credentials that the gateway issues: API keys, run tokens and operators' tokens.

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;
use ring::digest::{SHA256, digest};
use secrecy::SecretString;

const PREFIX_BYTES: usize = 4;
const RANDOM_BYTES: usize = 24;
const TOKEN_BYTES: usize = PREFIX_BYTES + 2 * RANDOM_BYTES;
const REDACTED: &[u8] = b"[redacted]";

/// All that is kept of a token. A token is long and random, so a fast hash is enough.
pub type TokenHash = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    Key,
    Run,
    Operator,
    /// A sign-in link's secret, or half of a session's.
    Console,
}

/// A prefix, by which secret scanners and people know it, and 192 random bits in hex. It has no `Debug`.
#[derive(Clone)]
pub struct Token([u8; TOKEN_BYTES]);

impl TokenKind {
    const fn prefix(self) -> &'static [u8; PREFIX_BYTES] {
        match self {
            Self::Key => b"lgk_",
            Self::Run => b"lgr_",
            Self::Operator => b"lgo_",
            Self::Console => b"lgc_",
        }
    }
}

impl Token {
    pub fn generate(kind: TokenKind) -> Self {
        let mut text = [0; TOKEN_BYTES];
        let (prefix, digits) = text.split_at_mut(PREFIX_BYTES);
        prefix.copy_from_slice(kind.prefix());
        let _ = hex::encode_to_slice(rand::random::<[u8; RANDOM_BYTES]>(), digits);
        Self(text)
    }

    /// Only the kinds that callers show.
    pub fn parse(text: &[u8]) -> Option<(TokenKind, Self)> {
        let kind = [TokenKind::Key, TokenKind::Run].into_iter().find(|kind| text.starts_with(kind.prefix()))?;
        Some((kind, Self(text.try_into().ok()?)))
    }

    pub fn hash(&self) -> TokenHash {
        hash_of(&self.0)
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn to_secret(&self) -> SecretString {
        String::from_utf8_lossy(&self.0).into_owned().into()
    }
}

pub(super) fn hash_of(token: &[u8]) -> TokenHash {
    let mut hash = TokenHash::default();
    hash.copy_from_slice(digest(&SHA256, token).as_ref());
    hash
}

/// Replaces everything that has the form of a run token, and each occurrence of `also`.
///
/// Going by form also catches the tokens of a task's earlier runs, and of runs begun before a restart.
pub fn hide_run_tokens(content: Bytes, also: Option<&[u8]>) -> Bytes {
    redacted(&content, also).map_or(content, Bytes::from)
}

pub fn hide_run_tokens_in_text(text: &str) -> Cow<'_, str> {
    redacted(text.as_bytes(), None).map_or(text.into(), |hidden| String::from_utf8_lossy_owned(hidden).into())
}

/// `None` if there is nothing to replace.
fn redacted(content: &[u8], also: Option<&[u8]>) -> Option<Vec<u8>> {
    static PREFIX: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(TokenKind::Run.prefix()));

    if also.is_none() && PREFIX.find(content).is_none() {
        return None;
    }
    let is_token = |at: &usize| {
        content.get(at + PREFIX_BYTES..at + TOKEN_BYTES).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    let mut found: Vec<_> = PREFIX.find_iter(content).filter(is_token).map(|at| (at, TOKEN_BYTES)).collect();
    if let Some(secret) = also {
        found.extend(memchr::memmem::find_iter(content, secret).map(|at| (at, secret.len())));
        found.sort_unstable();
    }
    if found.is_empty() {
        return None;
    }
    let (mut hidden, mut copied) = (Vec::with_capacity(content.len()), 0);
    for (at, length) in found {
        hidden.extend_from_slice(content.get(copied..at).unwrap_or_default());
        hidden.extend_from_slice(REDACTED);
        copied = copied.max(at + length);
    }
    hidden.extend_from_slice(&content[copied..]);
    Some(hidden)
}
