//! The `[billing]` and `[plans]` tables.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::TokenSource;
use super::location::{Mistake, http_url, secure_url};
use crate::model::{Money, Rate};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    /// What every amount is in, such as USD or EUR.
    pub currency: String,
    /// Sends each charge to Stripe as a billing meter event.
    pub stripe: Option<Stripe>,
    /// Sends each charge and refund as a CloudEvent.
    pub cloudevents: Option<CloudEvents>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stripe {
    /// A secret or restricted API key.
    pub token: TokenSource,
    /// The meter's event name.
    pub event_name: String,
    /// The API's address.
    #[serde(default = "stripe_url")]
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloudEvents {
    /// Where to post them.
    pub url: String,
    /// The bearer token to show there.
    pub token: Option<TokenSource>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// Whether the organization's agents may call other agents.
    pub delegation: bool,
    /// Messages from all of its callers together.
    pub rate: Option<Rate>,
    /// The most that it may spend in a calendar month, in UTC.
    pub monthly_budget: Option<Money>,
    /// The most that a chain which one of its callers begins may cost.
    pub chain_budget: Option<Money>,
}

impl Default for Billing {
    fn default() -> Self {
        Self { currency: "USD".into(), stripe: None, cloudevents: None }
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self { delegation: true, rate: None, monthly_budget: None, chain_budget: None }
    }
}

fn stripe_url() -> String {
    "https://api.stripe.com".into()
}

impl Billing {
    pub(super) fn checked(mut self, folder: &Path) -> Result<Self, Mistake> {
        self.currency = self.currency.trim().to_ascii_uppercase();
        if !(3..=12).contains(&self.currency.len()) || !self.currency.bytes().all(|byte| byte.is_ascii_uppercase()) {
            return Err(("currency", "a currency is 3 to 12 letters, such as USD".into()));
        }
        if let Some(stripe) = &mut self.stripe {
            let at = |cause| ("stripe", cause);
            secure_url(&stripe.url).map_err(at)?;
            stripe.token.resolve(folder).map_err(at)?;
            if !(1..=100).contains(&stripe.event_name.len()) {
                return Err(at("Stripe's event_name has 1 to 100 characters".into()));
            }
        }
        if let Some(CloudEvents { url, token }) = &mut self.cloudevents {
            let at = |cause| ("cloudevents", cause);
            http_url(url, None).map_err(at)?;
            token.iter_mut().try_for_each(|token| token.resolve(folder)).map_err(at)?;
        }
        Ok(self)
    }
}

impl Plan {
    pub(super) fn flaw(&self) -> Option<Mistake> {
        let budgets = [("monthly_budget", self.monthly_budget), ("chain_budget", self.chain_budget)];
        budgets
            .into_iter()
            .find(|(_, amount)| amount.is_some_and(|amount| amount < Money::ZERO))
            .map(|(name, _)| (name, "a budget cannot be negative".into()))
    }
}
