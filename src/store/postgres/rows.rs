//! The tables' rows as composite values, and the records that they stand for.

use std::str::FromStr;
use std::sync::Arc;

use postgres_types::{FromSql, ToSql};
use serde_json::value::RawValue;

use crate::model::{Day, Id, Money, Owner, RunRecord, Timestamp};
use crate::protocol::Text;
use crate::store::reading::replay;
use crate::store::*;

macro_rules! rows {
    ($($name:ident = $table:tt { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Debug, Default, PartialEq, ToSql, FromSql)]
        #[postgres(name = $table)]
        pub(super) struct $name { $(pub $field: $type),* }
    )*};
}

type Blob = Vec<u8>;

rows! {
    TaskRow = "tasks" {
        id: i64, nonce: i64, agent: String, owner: String, phase: i16, state: i16, updated: i64, context: Option<Blob>,
        agent_task: Option<Blob>, agent_context: Option<Blob>, replica: Option<String>, push_configs: Option<Blob>,
        holder: i64, body: Blob
    }
    RunRow = "runs" {
        id: i64, owner: String, agent: String, parent: Option<i64>, chain: Option<i64>, depth: i64, task: Option<i64>,
        task_nonce: Option<i64>, outcome: Option<String>, ended: Option<i64>, price: i64, charged: bool,
        step: Option<String>, hidden: bool, key: Option<String>, reference: Option<Blob>
    }
    OpenRunRow = "open_runs" {
        run: RunRow, node: i64, token: Option<Blob>, turn_of: Option<i64>, unlinked: bool, digest: Option<Blob>, resume: String
    }
    DigestRow = "digests" { digest: Blob, run: i64, task: i64, nonce: i64 }
    AdjustmentRow = "adjustments" {
        id: i64, payer: String, amount: i64, run: Option<i64>, caller: Option<String>, agent: Option<String>, note: Option<Blob>
    }
    UsageRow = "daily_usage" { day: i64, caller: String, agent: String, slot: i16, calls: i64, amount: i64 }
    AccountRow = "accounts" { name: String, balance: i64, reserved: i64, month: i64, spent: i64 }
    KeyRow = "keys" {
        id: String, hash: Blob, principal: String, created: i64, expires: Option<i64>, rate: Option<String>, budget: Option<i64>
    }
    SecretRow = "secrets" { name: String, sealed: Blob, updated: i64 }
    DeliveryRow = "deliveries" {
        id: i64, nonce: i64, lane: Blob, task: Option<i64>, task_nonce: Option<i64>, attempts: i64, due: Option<i64>,
        give_up_at: i64, last_error: Option<Blob>, destination: Blob, body: Blob
    }
    DocumentRow = "documents" { key: Blob, version: i64, due: Option<i64>, expires: Option<i64>, body: Blob }
}

pub(super) fn blob(text: impl AsRef<[u8]>) -> Blob {
    text.as_ref().into()
}

pub(super) fn text(blob: impl AsRef<[u8]>) -> Text {
    Text::from_utf8_lossy(blob.as_ref())
}

pub(super) fn parsed<T: FromStr>(text: String) -> Result<T> {
    text.parse().map_err(|_| damaged(&text))
}

fn damaged(what: &str) -> StoreError {
    StoreError(format!("the database holds a value that cannot be read: {what}"))
}

fn owner(key: &str) -> Result<Owner> {
    Owner::from_key(key).map_err(|_| damaged(key))
}

fn id(serial: Option<i64>, nonce: Option<i64>) -> Option<Id> {
    Some(Id::from_halves(serial?, nonce?))
}

impl TaskRow {
    pub fn of(record: &TaskRecord, holder: NodeId) -> Self {
        let mut body = Vec::new();
        record.write_body(&mut body);
        Self {
            id: record.id.serial(),
            nonce: record.id.nonce(),
            agent: record.agent.to_string(),
            owner: record.owner.key().into(),
            phase: record.phase as i16,
            state: record.task.status.state as i16,
            updated: record.updated().millis(),
            context: record.resumable.then(|| blob(&record.task.context_id)),
            agent_task: record.agent_task.as_ref().map(blob),
            agent_context: record.agent_context.as_ref().map(blob),
            replica: record.replica.as_deref().map(Into::into),
            push_configs: record.push_configs.as_ref().map(blob),
            holder,
            body,
        }
    }

    pub fn into_record(self, updates: Vec<Blob>, sealing: &Sealing) -> Result<TaskRecord> {
        let mut task = None;
        let seal = replay(&mut task, &self.body, sealing)?;
        updates.iter().try_for_each(|events| replay(&mut task, events, sealing).map(drop))?;
        Ok(TaskRecord {
            id: Id::from_halves(self.id, self.nonce),
            owner: owner(&self.owner)?,
            agent: parsed(self.agent)?,
            phase: Phase::from_number(self.phase.into()).ok_or_else(|| damaged("a task's phase"))?,
            resumable: self.context.is_some(),
            agent_task: self.agent_task.map(text),
            agent_context: self.agent_context.map(text),
            replica: self.replica.map(Into::into),
            push_configs: self.push_configs.map(Into::into),
            seal,
            task: Arc::new(task.ok_or_else(|| damaged("a task's body"))?),
        })
    }
}

impl RunRow {
    pub fn of(run: &RunRecord) -> Self {
        Self {
            id: run.serial,
            owner: run.owner.key().into(),
            agent: run.agent.to_string(),
            parent: run.parent,
            chain: run.chain,
            depth: run.depth.into(),
            task: run.task.map(Id::serial),
            task_nonce: run.task.map(Id::nonce),
            outcome: run.end.map(|(outcome, _)| outcome.name().into()),
            ended: run.end.map(|(_, ended)| ended.millis()),
            price: run.price.millionths(),
            charged: run.charged,
            step: run.step.as_deref().map(Into::into),
            hidden: run.hidden,
            key: run.key.as_deref().map(Into::into),
            reference: run.reference.as_ref().map(blob),
        }
    }

    pub fn into_record(self) -> Result<RunRecord> {
        Ok(RunRecord {
            serial: self.id,
            owner: owner(&self.owner)?,
            agent: parsed(self.agent)?,
            parent: self.parent,
            chain: self.chain,
            depth: self.depth.try_into().unwrap_or(u32::MAX),
            step: self.step.map(Into::into),
            hidden: self.hidden,
            task: id(self.task, self.task_nonce),
            end: self.outcome.map(parsed).transpose()?.zip(self.ended.map(Timestamp::from_millis)),
            price: Money::from_millionths(self.price),
            charged: self.charged,
            key: self.key.map(Into::into),
            reference: self.reference.map(text),
        })
    }
}

impl OpenRunRow {
    pub fn of(record: &RunRecord, digest: Option<Digest>, resume: Option<&Resume>, node: NodeId) -> Self {
        Self {
            run: RunRow::of(record),
            node,
            token: resume.and_then(|resume| resume.token).map(blob),
            turn_of: resume.and_then(|resume| resume.turn_of),
            unlinked: resume.is_some_and(|resume| resume.is_unlinked_call),
            digest: digest.map(Digest::to_be_bytes).map(blob),
            resume: resume.map(|resume| resume.state.get().into()).unwrap_or_default(),
        }
    }

    pub fn into_parts(self) -> Result<(RunRecord, Option<Digest>, Resume)> {
        let resume = Resume {
            token: self.token.and_then(|hash| hash.try_into().ok()),
            turn_of: self.turn_of,
            is_unlinked_call: self.unlinked,
            state: RawValue::from_string(self.resume).map_err(|_| damaged("an open run"))?,
        };
        let digest = self.digest.and_then(|bytes| bytes.try_into().ok()).map(Digest::from_be_bytes);
        Ok((self.run.into_record()?, digest, resume))
    }
}

impl AdjustmentRow {
    pub fn of(entry: &Entry) -> Self {
        Self {
            id: entry.id,
            payer: entry.payer.to_string(),
            amount: entry.amount.millionths(),
            run: entry.refunds.as_ref().and_then(|run| run.parse().ok()),
            caller: entry.caller.as_ref().map(ToString::to_string),
            agent: entry.agent.as_ref().map(ToString::to_string),
            note: entry.note.as_ref().map(blob),
        }
    }

    pub fn into_entry(self) -> Result<Entry> {
        let entry = Entry::adjustment(self.id, &self.payer, Money::from_millionths(self.amount), self.run);
        let entry = entry.between(self.caller.map(parsed).transpose()?, self.agent.map(parsed).transpose()?);
        Ok(Entry { note: self.note.map(|note| text(note).into()), ..entry })
    }
}

impl AccountRow {
    pub fn name_of(account: &AccountName) -> String {
        match account {
            AccountName::Org(org) => org.to_string(),
            AccountName::Key(id) => format!(":{id}"),
        }
    }

    pub fn of(account: &AccountName, funds: &Funds) -> Self {
        let [balance, reserved, spent] = [funds.balance, funds.reserved, funds.spent_in_month].map(Money::millionths);
        Self { name: Self::name_of(account), balance, reserved, month: funds.month.0, spent }
    }

    pub fn into_funds(self) -> (AccountName, Funds) {
        let name = self
            .name
            .strip_prefix(':')
            .map_or(AccountName::Org(self.name.as_str().into()), |id| AccountName::Key(id.into()));
        let [balance, reserved, spent_in_month] = [self.balance, self.reserved, self.spent].map(Money::from_millionths);
        (name, Funds { balance, reserved, month: Day(self.month), spent_in_month })
    }
}

impl KeyRow {
    pub fn of(key: &KeyRecord) -> Self {
        Self {
            id: key.id.clone(),
            hash: blob(key.hash),
            principal: key.principal.to_string(),
            created: key.created.millis(),
            expires: key.expires.map(Timestamp::millis),
            rate: key.rate.map(|rate| rate.to_string()),
            budget: key.monthly_budget.map(Money::millionths),
        }
    }

    pub fn into_record(self) -> Result<KeyRecord> {
        Ok(KeyRecord {
            id: self.id,
            hash: self.hash.try_into().map_err(|_| damaged("a key's hash"))?,
            principal: parsed(self.principal)?,
            created: Timestamp::from_millis(self.created),
            expires: self.expires.map(Timestamp::from_millis),
            rate: self.rate.map(parsed).transpose()?,
            monthly_budget: self.budget.map(Money::from_millionths),
        })
    }
}

impl SecretRow {
    pub fn of(SecretRecord { name, sealed, updated }: &SecretRecord) -> Self {
        Self { name: name.clone(), sealed: sealed.clone(), updated: updated.millis() }
    }

    pub fn into_record(self) -> SecretRecord {
        SecretRecord { name: self.name, sealed: self.sealed, updated: Timestamp::from_millis(self.updated) }
    }
}

impl DeliveryRow {
    pub fn scheduled(id: Id, schedule: &Schedule) -> Self {
        Self {
            id: id.serial(),
            nonce: id.nonce(),
            attempts: schedule.attempts.into(),
            due: schedule.due.map(Timestamp::millis),
            give_up_at: schedule.give_up_at.millis(),
            last_error: schedule.last_error.as_ref().map(blob),
            ..Self::default()
        }
    }

    pub fn of(Delivery { id, lane, task, destination, body, schedule }: &Delivery) -> Self {
        let (task, task_nonce) = (task.map(Id::serial), task.map(Id::nonce));
        Self {
            lane: blob(lane),
            task,
            task_nonce,
            destination: blob(destination),
            body: blob(body),
            ..Self::scheduled(*id, schedule)
        }
    }

    pub fn into_delivery(self) -> Delivery {
        Delivery {
            id: Id::from_halves(self.id, self.nonce),
            lane: text(self.lane),
            task: id(self.task, self.task_nonce),
            destination: self.destination.into(),
            body: self.body.into(),
            schedule: Schedule {
                attempts: self.attempts.try_into().unwrap_or(u32::MAX),
                due: self.due.map(Timestamp::from_millis),
                give_up_at: Timestamp::from_millis(self.give_up_at),
                last_error: self.last_error.map(|error| text(error).into()),
            },
        }
    }
}

impl DocumentRow {
    pub fn of(Document { key, version, due, expires, body }: &Document) -> Self {
        let [due, expires] = [due, expires].map(|moment| moment.map(Timestamp::millis));
        Self { key: key.clone(), version: *version, due, expires, body: blob(body) }
    }

    pub fn into_document(self) -> Document {
        let [due, expires] = [self.due, self.expires].map(|moment| moment.map(Timestamp::from_millis));
        Document { key: self.key, version: self.version, due, expires, body: self.body.into() }
    }
}
