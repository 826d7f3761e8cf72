//! The ledger's entries and sums, and what is asked of them.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::model::{Day, Id, Money, Period, Principal, RunRecord, Timestamp};

/// One line of the ledger. Runs and entries are numbered in strings, since the numbers are too large for JavaScript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "serial")]
    pub id: i64,
    /// For a charge, when the call was admitted.
    pub time: Timestamp,
    pub kind: EntryKind,
    pub payer: CompactString,
    pub payee: Option<CompactString>,
    pub caller: Option<Principal>,
    pub agent: Option<Principal>,
    pub amount: Money,
    /// For a charge: the first run of its chain, its caller's gateway's name for it, and its refunds so far.
    pub chain: Option<String>,
    pub reference: Option<CompactString>,
    pub refunded: Option<Money>,
    /// For a refund: the charge.
    pub refunds: Option<String>,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    Charge,
    Credit,
    Refund,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LedgerQuery {
    pub id: Option<i64>,
    pub payer: Option<CompactString>,
    pub payee: Option<CompactString>,
    pub period: Option<Period>,
    pub limit: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    pub payer: Option<CompactString>,
    pub caller: Option<Principal>,
    pub agent: Option<Principal>,
    pub period: Option<Period>,
    pub by: Option<Grain>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Grain {
    Day,
    Month,
}

/// The charged calls of one organization to one agent, less its refunds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    pub payer: String,
    pub agent: Principal,
    pub calls: u64,
    pub amount: Money,
}

/// Where the accounts stood when they were read.
#[derive(Default)]
pub struct Books {
    /// `None` until there is any amount.
    pub currency: Option<String>,
    pub accounts: Vec<(AccountName, Funds)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AccountName {
    Org(CompactString),
    /// By its id. Only a key with a budget has an account, and that has no balance of its own.
    Key(CompactString),
}

#[derive(Clone, Copy, Default)]
pub struct Funds {
    /// Credits and refunds, less charges.
    pub balance: Money,
    /// For open runs, whichever month they began in.
    pub reserved: Money,
    pub month: Day,
    pub spent_in_month: Money,
}

impl LedgerQuery {
    pub(super) fn newest_of(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.id));
        entries.truncate(self.limit);
        entries
    }
}

impl AccountName {
    /// Those that a run's price is taken from.
    pub fn of(org: &str, key: Option<&str>) -> impl Iterator<Item = Self> {
        [Self::Org(org.into())].into_iter().chain(key.map(|key| Self::Key(key.into())))
    }
}

impl Entry {
    pub fn new(serial: i64, kind: EntryKind, payer: &str, amount: Money) -> Self {
        let (payee, caller, agent, chain, reference, refunded, refunds, note) = Default::default();
        Self {
            id: serial,
            time: Id::time_of_serial(serial),
            kind,
            payer: payer.into(),
            payee,
            caller,
            agent,
            amount,
            chain,
            reference,
            refunded,
            refunds,
            note,
        }
    }

    /// Credit, or a refund of the charge for `run`.
    pub(super) fn adjustment(serial: i64, payer: &str, amount: Money, run: Option<i64>) -> Self {
        let kind = if run.is_some() { EntryKind::Refund } else { EntryKind::Credit };
        Self { refunds: run.map(|run| run.to_string()), ..Self::new(serial, kind, payer, amount) }
    }

    pub fn between(self, caller: Option<Principal>, agent: Option<Principal>) -> Self {
        Self { payee: agent.as_ref().map(|agent| agent.org().into()), caller, agent, ..self }
    }

    pub fn charge_for(run: &RunRecord) -> Self {
        let entry = Self::new(run.serial, EntryKind::Charge, run.owner.caller.org(), run.price);
        let entry = entry.between(Some(run.owner.caller.clone()), Some(run.agent.clone()));
        Self {
            chain: Some(run.chain.unwrap_or(run.serial).to_string()),
            reference: run.reference.clone(),
            refunded: Some(Money::ZERO),
            ..entry
        }
    }
}

mod serial {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(serial: &i64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(serial)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
