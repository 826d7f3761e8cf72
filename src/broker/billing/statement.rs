//! Signed statements of one organization's calls, and checking another gateway's against this one's ledger.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::config::Kind;
use crate::model::{Money, Period, Principal, Timestamp};
use crate::protocol::{MOST_SIGNATURES, Signature};
use crate::store::{Entry, EntryKind, LedgerQuery};

const KIND: &str = "legate-statement+json";

#[derive(Clone, Serialize, Deserialize)]
pub struct SignedStatement {
    statement: Statement,
    signatures: Vec<Signature>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Statement {
    payee: CompactString,
    payer: CompactString,
    period: Period,
    issued: Timestamp,
    currency: String,
    total: Money,
    calls: Vec<Line>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    entry: String,
    /// The payer's gateway's own id for the call.
    call: Option<CompactString>,
    time: Timestamp,
    caller: Option<Principal>,
    agent: Option<Principal>,
    amount: Money,
    refunded: Money,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconciliation {
    /// What is wrong with the statement as a whole.
    pub flaws: Vec<String>,
    pub agreed: usize,
    pub their_total: Money,
    pub our_total: Money,
    pub differences: Vec<Difference>,
}

/// An amount is `None` where that side has no such call.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub time: Timestamp,
    pub caller: Option<Principal>,
    pub agent: Option<Principal>,
    pub their_entry: Option<String>,
    pub our_entry: Option<String>,
    pub theirs: Option<Money>,
    pub ours: Option<Money>,
}

impl Statement {
    fn signed_form(&self) -> Vec<u8> {
        serde_json_canonicalizer::to_vec(self).unwrap_or_default()
    }
}

impl Line {
    fn net(&self) -> Money {
        self.amount - self.refunded
    }
}

impl From<Entry> for Line {
    fn from(Entry { id, reference, time, caller, agent, amount, refunded, .. }: Entry) -> Self {
        Self {
            entry: id.to_string(),
            call: reference,
            time,
            caller,
            agent,
            amount,
            refunded: refunded.unwrap_or_default(),
        }
    }
}

impl Broker {
    /// `payee` may be left out if only one other organization runs agents here.
    pub async fn statement(
        &self,
        payer: CompactString,
        payee: Option<CompactString>,
        period: Period,
    ) -> Result<SignedStatement, String> {
        let directory = self.directory.load_full();
        let mut sellers =
            directory.config.orgs.iter().filter(|(name, org)| org.runs_agents && **name != payer).map(|(name, _)| name);
        let only_seller = sellers.next().filter(|_| sellers.next().is_none()).cloned();
        let payee = payee.or(only_seller).ok_or("say with --payee whose statement this is")?;
        let calls = self
            .charges(LedgerQuery {
                payer: Some(payer.clone()),
                payee: Some(payee.clone()),
                period: Some(period),
                ..LedgerQuery::default()
            })
            .await?;
        let unknown = [&payer, &payee].into_iter().find(|org| !directory.config.orgs.contains_key(*org));
        if let Some(org) = unknown.filter(|_| calls.is_empty()) {
            return Err(format!("the configuration has no organization {org}, and the ledger has no such calls"));
        }
        let (currency, total) = (directory.config.billing.currency.clone(), calls.iter().map(Line::net).sum());
        let statement = Statement { payee, payer, period, issued: Timestamp::now(), currency, total, calls };
        Ok(SignedStatement {
            signatures: self.signing_keys.sign(&statement.signed_form(), &serde_json::json!({"typ": KIND})),
            statement,
        })
    }

    pub async fn reconcile(
        &self,
        SignedStatement { statement, signatures }: SignedStatement,
    ) -> Result<Reconciliation, String> {
        let (directory, payee, form) = (self.directory.load_full(), &statement.payee, statement.signed_form());
        let keys = directory
            .trustees
            .gateway_of(payee)
            .ok_or_else(|| format!("to check a statement of {payee:?}, set jwks_url under its [orgs] table"))?;
        let is_signed = keys
            .satisfies(|keys| signatures.iter().take(MOST_SIGNATURES).any(|signature| keys.verify(signature, &form)))
            .await?;
        let (their_total, currency) = (statement.calls.iter().map(Line::net).sum(), &directory.config.billing.currency);
        let flaws = [
            (!is_signed).then(|| format!("it is not signed by a present key of {payee}, or has been changed since")),
            (their_total != statement.total)
                .then(|| format!("its total is {}, and its calls add up to {their_total}", statement.total)),
            (statement.currency != *currency)
                .then(|| format!("it is in {:?}, and this ledger in {currency}", statement.currency)),
        ];

        let between =
            LedgerQuery { payer: Some(statement.payer), payee: Some(statement.payee), ..LedgerQuery::default() };
        let is_to_peer = |line: &Line| {
            line.agent
                .as_ref()
                .and_then(|agent| directory.config.agents.get(agent))
                .is_none_or(|agent| agent.kind == Kind::Peer)
        };
        let ours = self.charges(LedgerQuery { period: Some(statement.period), ..between.clone() }).await?;
        let mut ours: BTreeMap<_, _> =
            ours.into_iter().filter(is_to_peer).map(|line| (line.entry.clone(), line)).collect();
        let (mut pairs, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for theirs in statement.calls {
            let call = theirs.call.as_ref().and_then(|call| call.parse::<i64>().ok()).filter(|call| seen.insert(*call));
            let mut own = call.and_then(|call| ours.remove(&call.to_string()));
            // A call that left here just before the period began arrived within it.
            if own.is_none() && call.is_some() {
                own = self.charges(LedgerQuery { id: call, ..between.clone() }).await?.pop();
            }
            pairs.push((Some(theirs), own));
        }
        pairs.extend(ours.into_values().filter(|own| own.time <= statement.issued).map(|own| (None, Some(own))));

        let our_total = pairs.iter().filter_map(|(_, own)| own.as_ref().map(Line::net)).sum();
        let differences: Vec<_> =
            pairs.iter().filter_map(|(theirs, ours)| difference(theirs.as_ref(), ours.as_ref())).collect();
        Ok(Reconciliation {
            flaws: flaws.into_iter().flatten().collect(),
            agreed: pairs.len() - differences.len(),
            their_total,
            our_total,
            differences,
        })
    }

    /// The oldest first.
    async fn charges(&self, query: LedgerQuery) -> Result<Vec<Line>, String> {
        let entries =
            self.store.ledger(LedgerQuery { limit: usize::MAX, ..query }).await.map_err(super::store_failed)?;
        Ok(entries.into_iter().rev().filter(|entry| entry.kind == EntryKind::Charge).map(Line::from).collect())
    }
}

fn difference(theirs: Option<&Line>, ours: Option<&Line>) -> Option<Difference> {
    let (Line { time, caller, agent, .. }, entry) = (theirs.or(ours)?.clone(), |line: &Line| line.entry.clone());
    let (their_entry, our_entry, theirs, ours) =
        (theirs.map(entry), ours.map(entry), theirs.map(Line::net), ours.map(Line::net));
    (theirs.unwrap_or_default() != ours.unwrap_or_default()).then_some(Difference {
        time,
        caller,
        agent,
        their_entry,
        our_entry,
        theirs,
        ours,
    })
}
