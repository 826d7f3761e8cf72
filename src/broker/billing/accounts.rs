//! What each organization and key has spent and reserved, so that racing calls can never overspend.
//!
//! In a cluster the money is in the store alone, and a node keeps only its share of each rate.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use compact_str::CompactString;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::broker::admission::refusal_for;
use crate::broker::chain::Chain;
use crate::config::Config;
use crate::model::{Day, Id, Money, Principal, Rate, Reason, Refusal, RunRecord, Timestamp};
use crate::policy::Meter;
use crate::store::{AccountName, Books, Ceilings, Funds, KeyRecord, Obstacle};

type Table = HashMap<AccountName, Account, foldhash::fast::RandomState>;

/// Each with how a refusal names its holder.
type Rates<'a> = [Option<(AccountName, Rate, &'a str)>; 2];

pub(in crate::broker) struct Accounts {
    table: Mutex<Table>,
    keeps_money: bool,
    /// How many share each rate.
    nodes: AtomicU32,
    /// Held while the operator makes an entry.
    pub(super) adjusting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Account {
    funds: Funds,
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

impl Accounts {
    pub fn new(books: Books, keeps_money: bool) -> Arc<Self> {
        let table = books.accounts.into_iter().map(|(name, funds)| (name, Account { funds, meter: None }));
        Arc::new(Self {
            table: Mutex::new(table.collect()),
            keeps_money,
            nodes: 1.into(),
            adjusting: Default::default(),
        })
    }

    pub fn share_rates_among(&self, nodes: usize) {
        self.nodes.store(nodes.max(1).try_into().unwrap_or(1), Ordering::Relaxed);
    }

    /// The money and the rates of rule 5. A refusal uses up nothing.
    pub fn admit(
        self: &Arc<Self>,
        config: &Config,
        key: Option<&KeyRecord>,
        (run, ceilings): (&RunRecord, &Ceilings),
        chain: &Arc<Chain>,
    ) -> Result<Option<Reservation>, Refusal> {
        let (caller, is_priced) = (&run.owner.caller, self.keeps_money && run.price > Money::ZERO);
        let rates = rates_for(config, key, caller);
        if !is_priced && rates.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut table = self.table.lock();
        if is_priced && let Some(obstacle) = money_obstacle(&table, run, ceilings, chain) {
            return Err(refusal_for(obstacle, run, ceilings));
        }
        self.meter(&mut table, &rates, caller, self.keeps_money)?;
        Ok(self.reserve_in(&mut table, run, chain))
    }

    /// In a cluster a call counts toward its rates only once the store has admitted it.
    pub fn count(&self, config: &Config, key: Option<&KeyRecord>, caller: &Principal) -> Result<(), Refusal> {
        self.meter(&mut self.table.lock(), &rates_for(config, key, caller), caller, true)
    }

    fn meter(&self, table: &mut Table, rates: &Rates<'_>, caller: &Principal, takes: bool) -> Result<(), Refusal> {
        for (name, rate, whose) in rates.iter().flatten() {
            let (now, share) = (Instant::now(), rate.shared_by(self.nodes.load(Ordering::Relaxed)));
            let meter = table.entry(name.clone()).or_default().meter.get_or_insert_with(|| Meter::new(now));
            meter.check(share, caller, now).map_err(|wait| {
                let seconds = wait.as_secs_f64().ceil().max(1.0) as u32;
                let refusal = Reason::RateLimited.because(format!("{whose} may send {rate}; retry in {seconds} s"));
                Refusal { retry_after: Some(seconds), ..refusal }
            })?;
        }
        for (name, ..) in rates.iter().flatten().filter(|_| takes) {
            table.get_mut(name).into_iter().flat_map(|account| &mut account.meter).for_each(|meter| meter.take(caller));
        }
        Ok(())
    }

    /// For a run that an earlier gateway admitted.
    pub fn reserve(self: &Arc<Self>, run: &RunRecord, chain: &Arc<Chain>) -> Option<Reservation> {
        self.reserve_in(&mut self.table.lock(), run, chain)
    }

    fn reserve_in(self: &Arc<Self>, table: &mut Table, run: &RunRecord, chain: &Arc<Chain>) -> Option<Reservation> {
        let (org, price) =
            (run.owner.caller.org(), Some(run.price).filter(|price| self.keeps_money && *price > Money::ZERO)?);
        AccountName::of(org, run.key.as_deref())
            .for_each(|name| table.entry(name).or_default().funds.reserved += price);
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
        self.table.lock().entry(AccountName::Org(org.into())).or_default().funds.balance += amount;
    }

    pub(super) fn standing(&self, config: &Config, org: &str, key: Option<&KeyRecord>) -> Standing {
        let (table, settings) = (self.table.lock(), config.orgs.get(org));
        let spending = |funds: Funds, rate, monthly_budget| {
            let spent_this_month = spent_in(funds, Day::of(Timestamp::now()).month());
            Spending { reserved: funds.reserved, spent_this_month, monthly_budget, rate }
        };
        let (funds, plan) =
            (funds_of(&table, &AccountName::Org(org.into())), settings.map(|org| org.plan.clone()).unwrap_or_default());
        let key = key.filter(|key| key.rate.is_some() || key.monthly_budget.is_some());
        Standing {
            org: org.into(),
            currency: config.billing.currency.clone(),
            prepaid: settings.is_some_and(|org| org.prepaid),
            balance: funds.balance,
            spending: spending(funds, plan.rate, plan.monthly_budget),
            key: key.map(|key| {
                spending(funds_of(&table, &AccountName::Key(key.id.as_str().into())), key.rate, key.monthly_budget)
            }),
        }
    }

    /// Of every organization that is configured or has an account, by name.
    pub(super) fn all(&self, config: &Config) -> Vec<Standing> {
        let as_org = |name: &AccountName| if let AccountName::Org(org) = name { Some(org.clone()) } else { None };
        let known: BTreeSet<_> =
            self.table.lock().keys().filter_map(as_org).chain(config.orgs.keys().cloned()).collect();
        known.iter().filter(|org| !org.is_empty()).map(|org| self.standing(config, org, None)).collect()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut table = self.accounts.table.lock();
        for name in AccountName::of(&self.org, self.key.as_deref()) {
            let funds = &mut table.entry(name).or_default().funds;
            funds.reserved -= self.price;
            if self.is_charged {
                funds.balance -= self.price;
            }
            if self.is_charged && self.month >= funds.month {
                (funds.spent_in_month, funds.month) = (spent_in(*funds, self.month) + self.price, self.month);
            }
        }
        if !self.is_charged {
            self.chain.add_cost(Money::ZERO - self.price);
        }
    }
}

fn rates_for<'a>(config: &Config, key: Option<&KeyRecord>, caller: &'a Principal) -> Rates<'a> {
    let of_org = config.orgs.get(caller.org()).and_then(|org| org.plan.rate);
    [
        key.and_then(|key| key.rate.map(|rate| (AccountName::Key(key.id.as_str().into()), rate, "this key"))),
        of_org.map(|rate| (AccountName::Org(caller.org().into()), rate, caller.org())),
    ]
}

fn money_obstacle(table: &Table, run: &RunRecord, ceilings: &Ceilings, chain: &Chain) -> Option<Obstacle> {
    let org = funds_of(table, &AccountName::Org(run.owner.caller.org().into()));
    let key = || run.key.clone().map(|id| funds_of(table, &AccountName::Key(id))).unwrap_or_default();
    let would_pass = |funds: Funds, budget| spent_in(funds, month_of(run)) + funds.reserved + run.price > budget;
    let left = org.balance - org.reserved;
    let checks = [
        (ceilings.chain_cost.is_some_and(|budget| chain.cost() + run.price > budget), Obstacle::ChainCost),
        (ceilings.is_prepaid && left < run.price, Obstacle::Credit { left }),
        (ceilings.key_budget.is_some_and(|budget| would_pass(key(), budget)), Obstacle::KeyBudget),
        (ceilings.org_budget.is_some_and(|budget| would_pass(org, budget)), Obstacle::OrgBudget),
    ];
    checks.into_iter().find(|(is_in_the_way, _)| *is_in_the_way).map(|(_, obstacle)| obstacle)
}

fn funds_of(table: &Table, name: &AccountName) -> Funds {
    table.get(name).map(|account| account.funds).unwrap_or_default()
}

fn spent_in(funds: Funds, month: Day) -> Money {
    if funds.month == month { funds.spent_in_month } else { Money::ZERO }
}

fn month_of(run: &RunRecord) -> Day {
    Day::of(Id::time_of_serial(run.serial)).month()
}
