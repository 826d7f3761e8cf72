//! Operator tokens, and the console's sign-in links and sessions.
//!
//! Only hashes are kept, and each use reads the store, so a revocation holds at once on every node.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::token::hash_of;
use super::{Secrets, Token, TokenKind, VaultError};
use crate::config::Span;
use crate::model::{Principal, Timestamp};
use crate::store::{Filed, Order, Store};

pub const LINK_LIFE: Duration = Duration::from_mins(10);
pub const SESSION_LIFE: Duration = Duration::from_hours(12);
const ID_DIGITS: usize = 16;
const LONGEST_NAME: usize = 64;

pub struct Operators {
    store: Arc<dyn Store>,
    secrets: Arc<Secrets>,
}

/// What a token is limited to. The default is no limit.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Scope {
    pub org: Option<CompactString>,
    pub read_only: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OperatorRecord {
    pub id: String,
    pub name: String,
    #[serde(flatten)]
    pub scope: Scope,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
}

/// Who is using the admin API.
pub struct Operator {
    pub name: String,
    pub scope: Scope,
    /// The hash of the token that it showed itself. A session has none, and so cannot renew itself.
    token: Option<String>,
}

/// The two halves of a session's credential. Cookies go to every port of a host, so the cookie alone opens nothing.
pub struct SessionKeys {
    pub cookie: SecretString,
    pub proof: SecretString,
}

#[derive(Serialize, Deserialize)]
struct Issued {
    record: OperatorRecord,
    hash: String,
}

/// A link or a session. It stands for a token, and lapses with it.
#[derive(Serialize, Deserialize)]
struct Pass {
    key: String,
    token: String,
    expires: Timestamp,
}

impl Filed for Issued {
    const SHELF: &str = "operator";
    const EXPIRES: bool = true;

    fn key(&self) -> String {
        self.record.id.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        self.record.expires
    }
}

impl Filed for Pass {
    const SHELF: &str = "console-pass";
    const EXPIRES: bool = true;

    fn key(&self) -> String {
        self.key.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Operators {
    pub fn new(store: Arc<dyn Store>, secrets: Arc<Secrets>) -> Self {
        Self { store, secrets }
    }

    /// The token itself is returned this once, and kept nowhere.
    pub async fn create(
        &self,
        name: String,
        scope: Scope,
        life: Option<Span>,
    ) -> Result<(OperatorRecord, SecretString), VaultError> {
        if name.trim().is_empty() || name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
            return Err(VaultError::Invalid(format!("a name is one line of 1 to {LONGEST_NAME} characters")));
        }
        let org = scope.org.as_deref().map(Principal::parse_org).transpose();
        let scope = Scope { org: org.map_err(|cause| VaultError::Invalid(cause.to_string()))?, ..scope };
        let (token, created) = (Token::generate(TokenKind::Operator), Timestamp::now());
        let (hash, expires) = (digest(token.expose()), life.map(|life| created + life.0));
        let record = OperatorRecord { id: id_of(&hash).into(), name, scope, created, expires };
        self.store.commit(vec![Issued { record: record.clone(), hash }.put()]).await?;
        Ok((record, token.to_secret()))
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<OperatorRecord>, VaultError> {
        let all = self.store.list::<Issued>("", None, Order::Rising, usize::MAX).await?;
        let mut records: Vec<_> = all.into_iter().map(|issued| issued.value.record).collect();
        records.retain(|record| holds(record.expires));
        records.sort_by_key(|record| record.created);
        Ok(records)
    }

    pub async fn revoke(&self, id: &str) -> Result<OperatorRecord, VaultError> {
        let issued = self.store.get::<Issued>(&id.to_ascii_lowercase()).await?.ok_or_else(|| {
            VaultError::Invalid("there is no such operator token; `legate operator list` shows their ids".into())
        })?;
        self.store.commit(vec![issued.delete()]).await?;
        Ok(issued.value.record)
    }

    /// Takes an operator token, or the master key's.
    pub async fn bearer_of(&self, shown: &[u8]) -> Result<Option<Operator>, VaultError> {
        let master = self.secrets.master().admin_token_in(shown);
        let hash = digest(master.as_ref().map_or(shown, |token| token.expose_secret().as_bytes()));
        Ok(self.holder(&hash).await?.map(|operator| Operator { token: Some(hash), ..operator }))
    }

    /// The secret of a sign-in link.
    pub async fn make_link(&self, operator: &Operator) -> Result<SecretString, VaultError> {
        let token = operator.token.clone();
        let token = token.ok_or_else(|| VaultError::Invalid("only a token can make a sign-in link".into()))?;
        let secret = Token::generate(TokenKind::Console);
        let link = Pass { key: link_key(secret.expose()), token, expires: Timestamp::now() + LINK_LIFE };
        self.store.commit(vec![link.put()]).await?;
        Ok(secret.to_secret())
    }

    /// Spends a link. Of two that race for it, one gets `None`.
    pub async fn sign_in(&self, secret: &[u8]) -> Result<Option<SessionKeys>, VaultError> {
        let Some(link) = self.store.get::<Pass>(&link_key(secret)).await? else { return Ok(None) };
        if self.bearer_of_pass(&link).await?.is_none() {
            return Ok(None);
        }
        let [cookie, proof] = [(); 2].map(|()| Token::generate(TokenKind::Console).to_secret());
        let keys = SessionKeys { cookie, proof };
        let session = Pass { key: keys.key(), token: link.token.clone(), expires: Timestamp::now() + SESSION_LIFE };
        let is_first = self.store.commit_if(vec![link.unchanged.clone()], vec![link.delete(), session.put()]).await?;
        Ok(is_first.then_some(keys))
    }

    pub async fn in_session(&self, keys: &SessionKeys) -> Result<Option<Operator>, VaultError> {
        match self.store.get::<Pass>(&keys.key()).await? {
            Some(session) => self.bearer_of_pass(&session).await,
            None => Ok(None),
        }
    }

    pub async fn sign_out(&self, keys: &SessionKeys) -> Result<(), VaultError> {
        if let Some(session) = self.store.get::<Pass>(&keys.key()).await? {
            self.store.commit(vec![session.delete()]).await?;
        }
        Ok(())
    }

    async fn bearer_of_pass(&self, pass: &Pass) -> Result<Option<Operator>, VaultError> {
        if holds(Some(pass.expires)) { self.holder(&pass.token).await } else { Ok(None) }
    }

    async fn holder(&self, hash: &str) -> Result<Option<Operator>, VaultError> {
        if self.secrets.master().admin_tokens().any(|token| digest(token.expose_secret().as_bytes()) == hash) {
            return Ok(Some(Operator { name: "Master key".into(), scope: Scope::default(), token: None }));
        }
        let issued = self.store.get::<Issued>(id_of(hash)).await?.map(|issued| issued.value);
        let record = issued.filter(|issued| issued.hash == hash && holds(issued.record.expires));
        Ok(record.map(|Issued { record, .. }| Operator { name: record.name, scope: record.scope, token: None }))
    }
}

impl SessionKeys {
    fn key(&self) -> String {
        let [cookie, proof] = [&self.cookie, &self.proof].map(|half| digest(half.expose_secret().as_bytes()));
        format!("session/{cookie}{proof}")
    }
}

fn link_key(secret: &[u8]) -> String {
    format!("link/{}", digest(secret))
}

fn digest(secret: &[u8]) -> String {
    hex::encode(hash_of(secret))
}

fn id_of(hash: &str) -> &str {
    hash.get(..ID_DIGITS).unwrap_or(hash)
}

/// The store deletes what has lapsed only from time to time.
fn holds(expires: Option<Timestamp>) -> bool {
    expires.is_none_or(|end| Timestamp::now() < end)
}
