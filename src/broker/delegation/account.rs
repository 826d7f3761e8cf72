//! `get_balance` and `get_usage`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invocation, Method};
use crate::model::Period;
use crate::protocol::Error;
use crate::store::{Grain, UsageQuery};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GetBalance {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GetUsage {
    period: Option<Period>,
    /// Sums each day or month apart.
    by: Option<Grain>,
}

impl Method for GetBalance {
    const NAME: &str = "get_balance";
    const DESCRIPTION: &str = "Shows your organization's credit, budget and rate, and what it has spent this month.";
    const NEEDS: Option<&str> = Some(Self::NAME);

    async fn run(self, Invocation { broker, caller, .. }: Invocation) -> Result<impl Serialize, Error> {
        Ok(broker.standing(caller.name().org(), caller.key()).await?)
    }
}

impl Method for GetUsage {
    const NAME: &str = "get_usage";
    const DESCRIPTION: &str = "Sums your own charged calls by agent.";
    const NEEDS: Option<&str> = Some(Self::NAME);

    async fn run(self, Invocation { broker, caller, .. }: Invocation) -> Result<impl Serialize, Error> {
        let query = UsageQuery {
            caller: Some(caller.name().clone()),
            period: self.period,
            by: self.by,
            ..UsageQuery::default()
        };
        let usage = broker.store.usage(query).await?;
        Ok(serde_json::json!({"currency": broker.directory.load().config.billing.currency, "usage": usage}))
    }
}
