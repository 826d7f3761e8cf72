//! The `[orgs]` tables: whom an organization deals with, who vouches for its callers, and how it pays.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::location::{Mistake, secure_url};
use super::{Plan, suggestion};
use crate::model::Principal;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OrgTable {
    /// The organizations with which calls may pass, or *.
    federates_with: Vec<String>,
    /// The public keys of its own Legate gateway, whose signed calls and statements are then believed.
    jwks_url: Option<String>,
    /// The issuer whose JWTs name its callers.
    oidc: Option<Oidc>,
    /// A PEM file with the certificate authorities whose client certificates name its callers.
    client_ca: Option<PathBuf>,
    /// A PEM file with the only certificate authorities to trust when fetching its keys.
    ca: Option<PathBuf>,
    /// The name of its plan.
    plan: Option<String>,
    /// Whether its calls stop when its credit is spent.
    prepaid: bool,
    /// Its customer id at Stripe, without which its charges are not sent there.
    stripe_customer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// Exactly as its tokens have it in iss.
    pub issuer: String,
    /// What a token must have in aud.
    pub audience: String,
    /// Its public keys. The default is what its discovery document says.
    pub jwks_url: Option<String>,
    /// The claim that is the caller's name. The default is sub.
    pub claim: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Org {
    /// Names of organizations, or `*`.
    pub federates_with: Vec<CompactString>,
    /// Whether it has a sibling on this gateway, and so a say in who crosses its boundary.
    pub runs_agents: bool,
    pub jwks_url: Option<Arc<Url>>,
    pub oidc: Option<Arc<Oidc>>,
    pub client_ca: Option<Arc<Path>>,
    pub ca: Option<PathBuf>,
    pub plan: Plan,
    pub prepaid: bool,
    pub stripe_customer: Option<String>,
}

impl OrgTable {
    pub fn checked(&self, plans: &BTreeMap<String, Plan>, folder: &Path) -> Result<Org, Mistake> {
        let partner = |text: &String| match text.as_str() {
            "*" => Ok("*".into()),
            text => Principal::parse_org(text).map_err(|cause| ("federates_with", cause.to_string())),
        };
        let plan = self.plan.as_ref().map(|name| {
            let found = plans.iter().find(|(its, _)| its.eq_ignore_ascii_case(name)).map(|(_, plan)| plan.clone());
            found.ok_or_else(|| {
                ("plan", format!("there is no [plans.{name}]{}", suggestion(name, plans.keys().map(String::as_str))))
            })
        });
        if let Some(oidc) = &self.oidc {
            secure_url(oidc.jwks_url.as_ref().unwrap_or(&oidc.issuer)).map_err(|cause| ("oidc", cause))?;
        }
        Ok(Org {
            federates_with: self.federates_with.iter().map(partner).collect::<Result<_, _>>()?,
            runs_agents: false,
            jwks_url: self
                .jwks_url
                .as_deref()
                .map(secure_url)
                .transpose()
                .map_err(|cause| ("jwks_url", cause))?
                .map(Arc::new),
            oidc: self.oidc.clone().map(Arc::new),
            client_ca: self.client_ca.as_ref().map(|path| folder.join(path).into()),
            ca: self.ca.as_ref().map(|path| folder.join(path)),
            plan: plan.transpose()?.unwrap_or_default(),
            prepaid: self.prepaid,
            stripe_customer: self.stripe_customer.clone(),
        })
    }
}
