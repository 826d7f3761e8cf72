//! Those who vouch for an organization's callers: its OIDC issuer, its certificate authorities and its own gateway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use moka::sync::Cache;
use ring::digest::{SHA256, digest};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::Value;

use super::http::{Trust, read_authorities};
use super::key_set::{KeySet, KeySource};
use super::services::Services;
use crate::config::{Config, Oidc};
use crate::model::{Principal, Reason, Refusal, Timestamp};
use crate::vault::{Jwt, tls_provider};

/// How far an issuer's clock may be from the gateway's, in seconds.
const LEEWAY: f64 = 30.0;
const REMEMBERED: Duration = Duration::from_mins(1);

pub struct Trustees {
    issuers: HashMap<String, (CompactString, Arc<Oidc>, Arc<KeySet>)>,
    gateways: HashMap<CompactString, Arc<KeySet>>,
    authorities: Vec<(CompactString, Arc<dyn ClientCertVerifier>)>,
    /// Those of all organizations, for the handshake.
    pub client_roots: RootCertStore,
    /// By the hash of a token or certificate: whom it names, and until when.
    checked: Cache<Vec<u8>, (Principal, Timestamp)>,
}

impl Trustees {
    pub(super) fn new(config: &Config, services: &Services, previous: Option<&Self>) -> Result<Self, String> {
        let checked = Cache::builder().max_capacity(100_000).time_to_live(REMEMBERED).build();
        let mut all = Self {
            issuers: HashMap::new(),
            gateways: HashMap::new(),
            authorities: Vec::new(),
            client_roots: RootCertStore::empty(),
            checked,
        };
        for (name, org) in &config.orgs {
            let at = |cause: String| format!("[orgs.{name}]: {cause}");
            let services = org
                .ca
                .as_deref()
                .map(Trust::only)
                .transpose()
                .map_err(at)?
                .map_or_else(|| services.clone(), |trust| services.trusting(trust));
            if let Some(url) = &org.jwks_url {
                let earlier = previous.and_then(|previous| previous.gateways.get(name));
                all.gateways
                    .insert(name.clone(), KeySet::new(KeySource::Jwks(url.to_string()), services.clone(), earlier));
            }
            if let Some(oidc) = &org.oidc {
                let source =
                    oidc.jwks_url.clone().map_or_else(|| KeySource::Issuer(oidc.issuer.clone()), KeySource::Jwks);
                let earlier = previous.and_then(|previous| previous.issuers.get(&oidc.issuer)).map(|(.., keys)| keys);
                all.issuers
                    .insert(oidc.issuer.clone(), (name.clone(), oidc.clone(), KeySet::new(source, services, earlier)));
            }
            if let Some(file) = &org.client_ca {
                let roots = read_authorities(file).map_err(at)?;
                if roots.roots.iter().any(|root| all.client_roots.roots.contains(root)) {
                    return Err(at("its client_ca is another organization's too, and can vouch for only one".into()));
                }
                all.client_roots.roots.extend(roots.roots.iter().cloned());
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider()).build();
                all.authorities.push((name.clone(), verifier.map_err(|cause| at(cause.to_string()))?));
            }
        }
        Ok(all)
    }

    pub fn gateway_of(&self, org: &str) -> Option<&Arc<KeySet>> {
        self.gateways.get(org)
    }

    /// `None` if it is no JWT.
    pub async fn holder_of_jwt(&self, token: &[u8]) -> Result<Option<Principal>, Refusal> {
        let (hash, now) = (digest(&SHA256, token), Timestamp::now());
        if let Some((name, _)) = self.checked.get(hash.as_ref()).filter(|(_, until)| now < *until) {
            return Ok(Some(name));
        }
        let Some((claims, jwt)) = Jwt::parse(token).and_then(|jwt| Some((jwt.claims::<Value>()?, jwt))) else {
            return Ok(None);
        };
        let refused = |cause: &str| Reason::Unauthenticated.because(format!("the JWT {cause}"));
        let issuer = claims["iss"].as_str().and_then(|issuer| self.issuers.get(issuer));
        let (org, oidc, keys) = issuer.ok_or_else(|| refused("is not from an issuer that is configured here"))?;
        if !keys.satisfies(|keys| keys.has_signed(&jwt)).await.map_err(|cause| keys_out_of_reach(org, &cause))? {
            return Err(refused("is not signed by a key of its issuer"));
        }
        let seconds = now.millis() as f64 / 1000.0;
        let expires = claims["exp"]
            .as_f64()
            .filter(|end| seconds < end + LEEWAY)
            .ok_or_else(|| refused("has expired, or has no exp"))?;
        if !claims["nbf"].is_null() && claims["nbf"].as_f64().is_none_or(|start| seconds < start - LEEWAY) {
            return Err(refused("is not valid yet"));
        }
        if !claims["aud"]
            .as_array()
            .map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice)
            .iter()
            .any(|given| *given == oidc.audience)
        {
            return Err(refused("is for another audience"));
        }
        let claim = oidc.claim.as_deref().unwrap_or("sub");
        let is_unverified =
            claim == "email" && (claims["email_verified"] == false || claims["email_verified"] == "false");
        let name = claims[claim].as_str().filter(|_| !is_unverified).and_then(|name| Principal::within(org, name));
        let name = name.ok_or_else(|| {
            refused(&format!("does not have a name in {org} as its {claim}; the operator can choose another claim"))
        })?;
        self.checked
            .insert(hash.as_ref().into(), (name.clone(), Timestamp::from_millis(((expires + LEEWAY) * 1000.0) as i64)));
        Ok(Some(name))
    }

    /// The handshake has shown that the caller holds its key.
    pub fn holder_of_certificate(&self, chain: &[CertificateDer<'_>]) -> Result<Principal, Refusal> {
        let refused = |cause: &str| Reason::Unauthenticated.because(format!("the client certificate {cause}"));
        let (own, others) = chain.split_first().ok_or_else(|| refused("is missing"))?;
        let hash = digest(&SHA256, own);
        if let Some((name, _)) = self.checked.get(hash.as_ref()).filter(|(_, until)| Timestamp::now() < *until) {
            return Ok(name);
        }
        let mut vouching = self
            .authorities
            .iter()
            .filter(|(_, verifier)| verifier.verify_client_cert(own, others, UnixTime::now()).is_ok());
        let (Some((org, _)), None) = (vouching.next(), vouching.next()) else {
            return Err(refused("has expired, or is not from exactly one organization's client_ca"));
        };
        let (_, parsed) = x509_parser::parse_x509_certificate(own).map_err(|_| refused("cannot be read"))?;
        let name =
            parsed.subject().iter_common_name().next().and_then(|name| Principal::within(org, name.as_str().ok()?));
        let name = name.ok_or_else(|| refused(&format!("does not have a name in {org} as its common name")))?;
        let until = Timestamp::from_millis(parsed.validity().not_after.timestamp().saturating_mul(1000));
        self.checked.insert(hash.as_ref().into(), (name.clone(), until));
        Ok(name)
    }
}

/// The credential may well be good, so its holder is told to try again.
pub fn keys_out_of_reach(org: &str, cause: &str) -> Refusal {
    tracing::warn!("the keys of {org} cannot be fetched: {cause}");
    Reason::Overloaded.because("the keys that would check this credential cannot be fetched just now; retry later")
}
