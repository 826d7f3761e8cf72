//! Money: what may be spent, what callers are told of it, and the operator's entries and statements.

mod accounts;
mod statement;

use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

pub use accounts::Standing;
pub(super) use accounts::{Accounts, Reservation};
pub use statement::{Reconciliation, SignedStatement};

use super::Broker;
use crate::model::{Money, RunRecord, Timestamp};
use crate::outbox::exports;
use crate::protocol::{Fields, PRICE_EXTENSION};
use crate::store::{
    self, AccountName, Change, Entry, EntryKind, Expectation, Filed, Guard, KeyRecord, LedgerQuery, StoreError,
};

/// Keeps every balance far from the end of its range.
const LARGEST_CREDIT: Money = Money::from_millionths(1_000_000_000_000_000);

/// What a task's metadata says of its charges so far.
#[derive(Default, Serialize, Deserialize)]
struct Charged {
    amount: Money,
    currency: String,
    calls: u32,
}

impl Broker {
    pub(super) fn charge_to_tell(&self, metadata: &Fields, run: &RunRecord) -> Fields {
        let (directory, earlier) = (self.directory.load(), metadata.get(PRICE_EXTENSION));
        let tell = || {
            let Charged { amount, calls, .. } =
                earlier.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
            let (currency, mut told) = (directory.config.billing.currency.clone(), Fields::default());
            told.insert(PRICE_EXTENSION, &Charged { amount: amount + run.price, currency, calls: calls + 1 });
            told
        };
        let usual = directory.target(&run.agent).filter(|target| earlier.is_none() && target.config.price == run.price);
        usual.map_or_else(tell, |target| target.first_charge.get_or_init(tell).clone())
    }

    pub(super) fn exports_of(&self, run: &RunRecord) -> Vec<Change> {
        let billing = &self.directory.load().config.billing;
        if billing.stripe.is_none() && billing.cloudevents.is_none() {
            Vec::new()
        } else {
            self.exports(&Entry::charge_for(run))
        }
    }

    fn exports(&self, entry: &Entry) -> Vec<Change> {
        let deliveries =
            exports(&self.directory.load().config, entry, &self.public_url(), || self.ids.next(Timestamp::now()));
        deliveries.into_iter().map(Change::AddDelivery).collect()
    }

    pub async fn balances(&self) -> store::Result<Vec<Standing>> {
        Ok(self.current_accounts(None).await?.all(&self.directory.load().config))
    }

    pub(super) async fn standing(&self, org: &str, key: Option<&KeyRecord>) -> store::Result<Standing> {
        let names = AccountName::of(org, key.map(|key| key.id.as_str())).collect();
        Ok(self.current_accounts(Some(names)).await?.standing(&self.directory.load().config, org, key))
    }

    async fn current_accounts(&self, names: Option<Vec<AccountName>>) -> store::Result<Arc<Accounts>> {
        let Some(cluster) = self.store.cluster() else { return Ok(self.accounts.clone()) };
        Ok(Accounts::new(cluster.books(names).await?, true))
    }

    /// A negative amount takes back credit that was added by mistake.
    pub async fn add_credit(
        self: &Arc<Self>,
        org: CompactString,
        amount: Money,
        note: Option<String>,
    ) -> Result<Entry, String> {
        let _adjusting = self.accounts.adjusting.lock().await;
        let directory = self.directory.load_full();
        if !directory.config.orgs.contains_key(&org) {
            let hint = crate::config::suggestion(&org, directory.config.orgs.keys().map(CompactString::as_str));
            return Err(format!("the configuration has no [orgs.{org}]{hint}"));
        }
        let balance = self.standing(&org, None).await.map_err(store_failed)?.balance + amount;
        if amount == Money::ZERO
            || [amount, balance].iter().any(|sum| !(Money::ZERO - LARGEST_CREDIT..=LARGEST_CREDIT).contains(sum))
        {
            return Err(format!("the amount must not be 0, and it and the balance must stay within {LARGEST_CREDIT}"));
        }
        self.adjust(
            Entry { note, ..Entry::new(self.ids.next(Timestamp::now()).serial(), EntryKind::Credit, &org, amount) },
            Vec::new(),
            Vec::new(),
        )
        .await
    }

    /// Without an amount, all that is left of the charge.
    pub async fn refund(
        self: &Arc<Self>,
        charge: i64,
        amount: Option<Money>,
        note: Option<String>,
    ) -> Result<Entry, String> {
        let _adjusting = self.accounts.adjusting.lock().await;
        let guard = Guard(format!("refunds of {charge}"));
        let unchanged = self.store.watch(&guard).await.map_err(store_failed)?;
        let found = self
            .store
            .ledger(LedgerQuery { id: Some(charge), limit: 1, ..LedgerQuery::default() })
            .await
            .map_err(|cause| cause.to_string())?;
        let charge = found
            .into_iter()
            .find(|entry| entry.kind == EntryKind::Charge)
            .ok_or("there is no such charge; `legate ledger` lists them")?;
        let left = charge.amount - charge.refunded.unwrap_or_default();
        let amount = Some(amount.unwrap_or(left)).filter(|amount| Money::ZERO < *amount && *amount <= left);
        let amount = amount.ok_or_else(|| {
            format!("a refund must be above 0 and at most what is left of the charge, which is {left}")
        })?;
        let entry = Entry::new(self.ids.next(Timestamp::now()).serial(), EntryKind::Refund, &charge.payer, amount);
        let entry = Entry { refunds: Some(charge.id.to_string()), note, ..entry.between(charge.caller, charge.agent) };
        let changes = [self.exports(&entry), vec![guard.put()]].concat();
        self.adjust(entry, vec![unchanged], changes).await
    }

    async fn adjust(
        &self,
        entry: Entry,
        expected: Vec<Expectation>,
        mut changes: Vec<Change>,
    ) -> Result<Entry, String> {
        changes.push(Change::AddAdjustment(Box::new(entry.clone())));
        // Credit can be spent only once it is on disk, and not from the moment that it is being taken back.
        let (before, after) = (entry.amount.min(Money::ZERO), entry.amount.max(Money::ZERO));
        self.accounts.add(&entry.payer, before);
        let is_made = self.outbox.commit_if(expected, changes).await;
        self.accounts.add(&entry.payer, if matches!(is_made, Ok(true)) { after } else { Money::ZERO - before });
        is_made
            .map_err(store_failed)?
            .then_some(entry)
            .ok_or_else(|| "the charge was refunded meanwhile; look again".into())
    }
}

fn store_failed(cause: StoreError) -> String {
    format!("the store failed: {cause}")
}
