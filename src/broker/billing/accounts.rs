//! What each organization and key has spent and reserved, so that racing calls can never overspend.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use compact_str::CompactString;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::broker::chain::Chain;
use crate::config::Config;
use crate::model::{Day, Id, Money, Principal, Rate, Reason, Refusal, RunRecord, Timestamp};
use crate::policy::Meter;
use crate::store::{Books, KeyRecord};

type Table = HashMap<CompactString, Account, foldhash::fast::RandomState>;

pub(in crate::broker) struct Accounts {
    tables: Mutex<Tables>,
    /// Held while the operator makes an entry.
    pub(super) adjusting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Tables {
    orgs: Table,
    keys: Table,
}

#[derive(Default)]
struct Account {
    /// Credits and refunds, less charges.
    balance: Money,
    /// For open runs, whichever month they began in.
    reserved: Money,
    month: Day,
    spent_in_month: Money,
    meter: Option<Meter>,
}

/// A run's price. It is released when this is dropped, which must not be before the run's end is on disk.
pub(in crate::broker) struct Reservation {
    accounts: Arc<Accounts>,
    chain: Arc<Chain>,
    org: CompactString,
    key: Option<CompactString>,
    month: Day,
    price: Money,
    pub is_charged: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub org: CompactString,
    pub currency: String,
    pub prepaid: bool,
    pub balance: Money,
    #[serde(flatten)]
    pub spending: Spending,
    /// If the caller's key has limits of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Spending>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub reserved: Money,
    pub spent_this_month: Money,
    pub monthly_budget: Option<Money>,
    pub rate: Option<Rate>,
}

impl Account {
    fn spent_in(&self, month: Day) -> Money {
        if self.month == month { self.spent_in_month } else { Money::ZERO }
    }

    fn post(&mut self, month: Day, price: Money) {
        self.balance -= price;
        if month >= self.month {
            (self.spent_in_month, self.month) = (self.spent_in(month) + price, month);
        }
    }

    fn check(
        &mut self,
        whose: &dyn Fn() -> String,
        (rate, budget): (Option<Rate>, Option<Money>),
        run: &RunRecord,
    ) -> Result<(), Refusal> {
        if let Some(budget) = budget.filter(|budget| {
            run.price > Money::ZERO && self.spent_in(month_of(run)) + self.reserved + run.price > *budget
        }) {
            let advice = format!(
                "the call costs {}, which would take {} past its monthly budget of {budget}",
                run.price,
                whose()
            );
            return Err(Reason::PaymentRequired.because(advice));
        }
        let (Some(rate), now) = (rate, Instant::now) else { return Ok(()) };
        self.meter.get_or_insert_with(|| Meter::new(now())).check(rate, &run.owner.caller, now()).map_err(|wait| {
            let seconds = wait.as_secs_f64().ceil().max(1.0) as u32;
            let refusal = Reason::RateLimited.because(format!("{} may send {rate}; retry in {seconds} s", whose()));
            Refusal { retry_after: Some(seconds), ..refusal }
        })
    }

    fn count(&mut self, rate: Option<Rate>, caller: &Principal) {
        self.meter.iter_mut().filter(|_| rate.is_some()).for_each(|meter| meter.take(caller));
    }

    fn spending(&self, rate: Option<Rate>, monthly_budget: Option<Money>) -> Spending {
        Spending {
            reserved: self.reserved,
            spent_this_month: self.spent_in(Day::of(Timestamp::now()).month()),
            monthly_budget,
            rate,
        }
    }
}

impl Tables {
    fn of(&mut self, org: &str, key: Option<&str>) -> impl Iterator<Item = &mut Account> {
        [self.orgs.entry(org.into()).or_default()]
            .into_iter()
            .chain(key.map(|key| self.keys.entry(key.into()).or_default()))
    }
}

impl Accounts {
    pub fn new(books: Books) -> Arc<Self> {
        let mut tables = Tables::default();
        for (caller, key, amount) in books.spent {
            tables.of(caller.org(), key.as_deref()).for_each(|account| account.post(books.month, amount));
        }
        for (org, balance) in books.balances {
            tables.orgs.entry(org).or_default().balance = balance;
        }
        Arc::new(Self { tables: Mutex::new(tables), adjusting: Default::default() })
    }

    /// The money and the rates of rule 5. A refusal uses up nothing.
    pub fn admit(
        self: &Arc<Self>,
        config: &Config,
        key: Option<&KeyRecord>,
        run: &RunRecord,
        chain: &Arc<Chain>,
    ) -> Result<Option<Reservation>, Refusal> {
        let (caller, price) = (&run.owner.caller, run.price);
        let (name, org) = (caller.org(), config.orgs.get(caller.org()));
        let (rate, budget) = org.map_or((None, None), |org| (org.plan.rate, org.plan.monthly_budget));
        let key = key.filter(|key| key.rate.is_some() || key.monthly_budget.is_some());
        if price == Money::ZERO && rate.is_none() && key.is_none() {
            return Ok(None);
        }
        let mut tables = self.tables.lock();
        let Tables { orgs, keys } = &mut *tables;
        let account = orgs.entry(name.into()).or_default();
        if org.is_some_and(|org| org.prepaid) && price > Money::ZERO && account.balance - account.reserved < price {
            let left = (account.balance - account.reserved).max(Money::ZERO);
            return Err(Reason::PaymentRequired
                .because(format!("the call costs {price}, and {name} has {left} of credit left; add credit")));
        }
        let mut own = key.map(|key| (keys.entry(key.id.as_str().into()).or_default(), key));
        if let Some((own, key)) = &mut own {
            own.check(&|| "this key".into(), (key.rate, key.monthly_budget), run)?;
        }
        account.check(&|| name.into(), (rate, budget), run)?;
        account.count(rate, caller);
        own.into_iter().for_each(|(own, key)| own.count(key.rate, caller));
        Ok(self.reserve_in(&mut tables, run, chain))
    }

    /// For a run that an earlier gateway admitted.
    pub fn reserve(self: &Arc<Self>, run: &RunRecord, chain: &Arc<Chain>) -> Option<Reservation> {
        self.reserve_in(&mut self.tables.lock(), run, chain)
    }

    fn reserve_in(self: &Arc<Self>, tables: &mut Tables, run: &RunRecord, chain: &Arc<Chain>) -> Option<Reservation> {
        let (org, price) = (run.owner.caller.org(), Some(run.price).filter(|price| *price > Money::ZERO)?);
        tables.of(org, run.key.as_deref()).for_each(|account| account.reserved += price);
        chain.add_cost(price);
        Some(Reservation {
            accounts: self.clone(),
            chain: chain.clone(),
            org: org.into(),
            key: run.key.clone(),
            month: month_of(run),
            price,
            is_charged: false,
        })
    }

    pub(super) fn add(&self, org: &str, amount: Money) {
        self.tables.lock().orgs.entry(org.into()).or_default().balance += amount;
    }

    pub fn standing(&self, config: &Config, org: &str, key: Option<&KeyRecord>) -> Standing {
        let (tables, unused, settings) = (self.tables.lock(), Account::default(), config.orgs.get(org));
        let (account, plan) =
            (tables.orgs.get(org).unwrap_or(&unused), settings.map(|org| org.plan.clone()).unwrap_or_default());
        let key = key.filter(|key| key.rate.is_some() || key.monthly_budget.is_some());
        Standing {
            org: org.into(),
            currency: config.billing.currency.clone(),
            prepaid: settings.is_some_and(|org| org.prepaid),
            balance: account.balance,
            spending: account.spending(plan.rate, plan.monthly_budget),
            key: key
                .map(|key| tables.keys.get(key.id.as_str()).unwrap_or(&unused).spending(key.rate, key.monthly_budget)),
        }
    }

    /// Of every organization that is configured or has an account, by name.
    pub fn all(&self, config: &Config) -> Vec<Standing> {
        let known: std::collections::BTreeSet<_> =
            self.tables.lock().orgs.keys().chain(config.orgs.keys()).cloned().collect();
        known.iter().filter(|org| !org.is_empty()).map(|org| self.standing(config, org, None)).collect()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for account in self.accounts.tables.lock().of(&self.org, self.key.as_deref()) {
            account.reserved -= self.price;
            if self.is_charged {
                account.post(self.month, self.price);
            }
        }
        if !self.is_charged {
            self.chain.add_cost(Money::ZERO - self.price);
        }
    }
}

fn month_of(run: &RunRecord) -> Day {
    Day::of(Id::time_of_serial(run.serial)).month()
}
