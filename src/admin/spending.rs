//! Usage summed to a size that does not grow with the number of payers or agents.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::model::Money;
use crate::store::Usage;

const MOST_RANKED: usize = 10;
const MOST_CHARTED: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct UsageSummary {
    pub total: Sum,
    /// For an organization's token: what it paid, and what its agents were paid. Its calls to its own are in both.
    pub paid: Option<Money>,
    pub earned: Option<Money>,
    pub payers: Breakdown,
    pub agents: Breakdown,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sum {
    pub calls: u64,
    pub amount: Money,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Breakdown {
    pub count: usize,
    /// The largest first.
    pub top: Vec<(String, Sum)>,
    /// For each day or month, the amounts of the first five of `top`, and then of all the rest.
    pub series: BTreeMap<String, [Money; MOST_CHARTED + 1]>,
}

impl Sum {
    fn add(&mut self, usage: &Usage) {
        (self.calls, self.amount) = (self.calls.saturating_add(usage.calls), self.amount + usage.amount);
    }
}

pub(super) fn summarize(rows: &[Usage], org: Option<&str>) -> UsageSummary {
    let mut total = Sum::default();
    rows.iter().for_each(|usage| total.add(usage));
    let share = |org_of: fn(&Usage) -> &str| {
        org.map(|org| {
            rows.iter().filter(|usage| org_of(usage) == org).fold(Money::ZERO, |sum, usage| sum + usage.amount)
        })
    };
    UsageSummary {
        total,
        paid: share(|usage| &usage.payer),
        earned: share(|usage| usage.agent.org()),
        payers: break_down(rows, |usage| &usage.payer),
        agents: break_down(rows, |usage| usage.agent.as_str()),
    }
}

fn break_down(rows: &[Usage], name_of: fn(&Usage) -> &str) -> Breakdown {
    let mut sums = HashMap::<_, Sum>::new();
    rows.iter().for_each(|usage| sums.entry(name_of(usage)).or_default().add(usage));
    let mut ranked: Vec<_> = sums.into_iter().collect();
    ranked.sort_unstable_by_key(|(name, sum)| (std::cmp::Reverse((sum.amount, sum.calls)), *name));

    let mut series = BTreeMap::<_, [Money; MOST_CHARTED + 1]>::new();
    for usage in rows {
        let place = ranked.iter().take(MOST_CHARTED).position(|(name, _)| *name == name_of(usage));
        series.entry(usage.period.clone().unwrap_or_default()).or_default()[place.unwrap_or(MOST_CHARTED)] +=
            usage.amount;
    }
    let top = ranked.iter().take(MOST_RANKED).map(|(name, sum)| ((*name).into(), *sum)).collect();
    Breakdown { count: ranked.len(), top, series }
}
