//! From what a request shows to who is calling.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use url::Url;

use super::federation::Signed;
use super::{Broker, Caller};
use crate::config::{Config, Oidc};
use crate::model::{Principal, Reason, Refusal};
use crate::policy::{Claim, needs_key};
use crate::protocol::chain_token::{Asked, audience};
use crate::vault::{Key, Token, TokenKind};

#[derive(Clone, Copy, Default)]
pub struct Shown<'a> {
    /// A key, a run token or a JWT.
    pub token: Option<&'a [u8]>,
    pub chain: Option<&'a [u8]>,
    pub certificate: Option<&'a [CertificateDer<'static>]>,
}

/// What a caller's name rests on.
#[derive(Clone)]
pub(super) enum Proof {
    /// An open run, or nothing at all.
    Own,
    Key(Arc<Key>),
    /// These three have the setting under which it was accepted.
    Issuer(Arc<Oidc>),
    Certificate(Option<Arc<Path>>),
    Gateway(Option<Arc<Url>>),
    /// A key that no longer exists.
    Revoked,
}

/// A caller whose signed chain, if it has one, is yet to be held against its request.
pub struct Visitor(pub(super) Caller);

impl Broker {
    /// No credential makes the caller anonymous. A wrong one is never taken for none.
    pub async fn authenticate(&self, shown: Shown<'_>) -> Result<Visitor, Refusal> {
        let direct = |name, proof| Caller::new(Claim::direct(&self.directory.load().config, name), None, proof);
        let unknown = || {
            Reason::Unauthenticated
                .because("the key is unknown, revoked or expired; `legate key create` makes a new one")
        };
        let caller = match (shown.token.map(|text| Token::parse(text).ok_or(text)), shown.certificate) {
            (Some(Ok((TokenKind::Run, token))), _) => return Ok(Visitor(self.within_run(&token).await?)),
            (Some(Ok((_, key))), _) => {
                let key = match self.store.cluster() {
                    Some(_) => Box::pin(self.find_current_key(&key)).await?,
                    None => self.keys.find(&key),
                };
                let key = key.ok_or_else(unknown)?;
                direct(key.record.principal.clone(), Proof::Key(key))
            }
            (Some(Err(jwt)), _) => {
                let directory = self.directory.load_full();
                let name = Box::pin(directory.trustees.holder_of_jwt(jwt)).await?.ok_or_else(unknown)?;
                let oidc = directory.config.orgs.get(name.org()).and_then(|org| org.oidc.clone());
                direct(name, Proof::Issuer(oidc.ok_or_else(unknown)?))
            }
            (None, Some(chain)) => {
                let directory = self.directory.load();
                let name = directory.trustees.holder_of_certificate(chain)?;
                let authority = directory.config.orgs.get(name.org()).and_then(|org| org.client_ca.clone());
                direct(name, Proof::Certificate(authority))
            }
            (None, None) => direct(Principal::anonymous(), Proof::Own),
        };
        match shown.chain {
            Some(token) => Box::pin(self.link_by_chain(caller, token)).await.map(Visitor),
            None => Ok(Visitor(caller)),
        }
    }

    /// Refuses a caller with no credential before its request is read, unless the agent admits such callers.
    /// Where only the request says which agent it is for, any that does is enough.
    pub fn screen(&self, visitor: &Visitor, agent: Option<&Principal>) -> Result<(), Refusal> {
        let is_open = || match (self.directory.load(), agent) {
            (directory, Some(agent)) => directory.target(agent).is_some_and(|target| target.config.admits_anonymous()),
            (directory, None) => directory.targets().any(|target| target.config.admits_anonymous()),
        };
        if visitor.0.name().is_anonymous() && !is_open() { Err(needs_key()) } else { Ok(()) }
    }
}

impl Visitor {
    /// For a request to an agent's address.
    pub fn asking(self, broker: &Broker, agent: &Principal, asked: Asked<'_>) -> Result<Caller, Refusal> {
        let Some(Signed { claims, .. }) = self.0.signed.as_deref() else { return Ok(self.0) };
        let (address, refused) = (broker.url_of(agent), |cause: String| {
            Reason::Unauthenticated.because(format!("the Legate-Chain {cause}"))
        });
        if audience(&claims.aud) != audience(&address) {
            return Err(refused(format!("is for another audience; the peer's url must be {address}")));
        }
        if claims.req != asked.digest() { Err(refused("is for another request".into())) } else { Ok(self.0) }
    }

    /// For a request to any other address, where a signed chain means nothing.
    pub fn elsewhere(self) -> Result<Caller, Refusal> {
        self.0.signed.as_ref().map_or(Ok(()), |_| Err(needs_key())).map(|()| self.0)
    }
}

impl Caller {
    /// Whether what it showed would still be accepted. A stream is not ended only because its token has expired.
    pub fn check_proof(&self, config: &Config) -> Result<(), Refusal> {
        let org = || config.orgs.get(self.name().org());
        let holds = match &self.proof {
            Proof::Own => true,
            Proof::Revoked => false,
            Proof::Key(key) => !key.is_revoked(),
            Proof::Issuer(oidc) => org().is_some_and(|org| org.oidc.as_ref() == Some(oidc)),
            Proof::Certificate(authority) => org().is_some_and(|org| org.client_ca == *authority),
            Proof::Gateway(keys) => org().is_some_and(|org| org.jwks_url == *keys),
        };
        if holds { Ok(()) } else { Err(Reason::Unauthenticated.because("the credential has been revoked")) }
    }
}
