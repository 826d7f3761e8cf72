//! Turns a batch of commits into the arguments of `commit_batch`.

use std::collections::BTreeSet;

use postgres_types::ToSql;
use xxhash_rust::xxh3::xxh3_64;

use super::rows::*;
use crate::model::{Money, RunRecord, Timestamp};
use crate::protocol::{Encode, Version};
use crate::store::batches::Commit;
use crate::store::*;

/// Held by whoever joins, and by whoever writes to all nodes, so that no node misses a change that it has not read.
pub(super) const MEMBERSHIP_LOCK: i64 = 0x4c67_7465_0000_0001;
/// The `kind` of a sealed letter.
pub(super) const SEALED: i16 = 5;

pub(super) enum Work {
    Commit(Commit),
    Admit(Box<Admission>),
    Post(Option<NodeId>, Mail),
}

#[derive(Debug, Default, ToSql)]
#[postgres(name = "step")]
pub(super) struct Step {
    part: i32,
    kind: &'static str,
    id: Option<i64>,
    state: Option<i16>,
    moment: Option<i64>,
    name: Option<Vec<u8>>,
    content: Option<Vec<u8>>,
    task: Option<TaskRow>,
    run: Option<OpenRunRow>,
    ceilings: Option<CeilingsRow>,
    adjustment: Option<AdjustmentRow>,
    key: Option<KeyRow>,
    secret: Option<SecretRow>,
    delivery: Option<DeliveryRow>,
    document: Option<DocumentRow>,
}

#[derive(Debug, ToSql)]
#[postgres(name = "ceilings")]
struct CeilingsRow {
    prepaid: bool,
    org_budget: Option<i64>,
    key_budget: Option<i64>,
    needs_parent: bool,
    chain_runs: i64,
    chain_cost: Option<i64>,
    oldest_run: i64,
}

#[derive(Default)]
pub(super) struct Steps {
    pub node: NodeId,
    pub steps: Vec<Step>,
    pub locks: BTreeSet<i64>,
    /// How many commits it has.
    pub parts: i32,
    /// About how much content they hold.
    pub bytes: usize,
}

impl Steps {
    pub fn add(&mut self, work: &Work) {
        match work {
            Work::Commit(Commit { expected, changes }) => {
                for Expectation { key, version } in expected {
                    self.lock(key);
                    self.push("expect", Step { id: *version, name: Some(key.clone()), ..Step::default() });
                }
                changes.iter().for_each(|change| self.change(change));
            }
            Work::Admit(admission) => self.admit(admission),
            Work::Post(to, mail) => self.post(*to, mail),
        }
        self.parts += 1;
    }

    fn admit(&mut self, Admission { task, record, digest, resume, ceilings }: &Admission) {
        self.lock_accounts(record);
        self.locks.extend(record.chain);
        let ceilings = Some(CeilingsRow {
            prepaid: ceilings.is_prepaid,
            org_budget: ceilings.org_budget.map(Money::millionths),
            key_budget: ceilings.key_budget.map(Money::millionths),
            needs_parent: ceilings.needs_parent,
            chain_runs: ceilings.chain_runs.into(),
            chain_cost: ceilings.chain_cost.map(Money::millionths),
            oldest_run: oldest_replayed(Timestamp::now()),
        });
        let run = Some(OpenRunRow::of(record, *digest, Some(resume), self.node));
        self.push("admit", Step { run, ceilings, ..Step::default() });
        if let Some(task) = task {
            self.push("add task", Step { task: Some(TaskRow::of(task, self.node)), ..Step::default() });
        }
    }

    fn change(&mut self, change: &Change) {
        let (blank, node) = (Step::default(), self.node);
        let (kind, step) = match change {
            Change::PutTask { record, .. } => ("put task", Step { task: Some(TaskRow::of(record, node)), ..blank }),
            Change::ExtendTask { id, events, seal, state, updated } => {
                let mut json = Vec::new();
                events.iter().for_each(|event| event.encode(Version::V1_0, &mut json));
                sealing::close(&mut json, 0, seal.as_ref());
                let (id, state, moment) = (Some(id.serial()), Some(*state as i16), Some(updated.millis()));
                ("extend task", Step { id, state, moment, content: Some(json), ..blank })
            }
            Change::DeleteTask { id } => ("delete task", Step { id: Some(id.serial()), ..blank }),
            Change::PutRun { record, digest, resume, .. } => {
                record.end.iter().for_each(|_| self.lock_accounts(record));
                let run = Some(OpenRunRow::of(record, *digest, resume.as_deref(), node));
                (if record.end.is_some() { "end run" } else { "update run" }, Step { run, ..blank })
            }
            Change::AddAdjustment(entry) => {
                self.lock(entry.payer.as_bytes());
                ("add adjustment", Step { adjustment: Some(AdjustmentRow::of(entry)), ..blank })
            }
            Change::SetCurrency(currency) => ("set currency", Step { content: Some(blob(currency)), ..blank }),
            Change::PutDocument(document) => {
                ("put document", Step { document: Some(DocumentRow::of(document)), ..blank })
            }
            Change::DeleteDocuments { from, to } => {
                ("delete documents", Step { name: Some(from.clone()), content: Some(to.clone()), ..blank })
            }
            Change::PutKey(key) => ("put key", Step { key: Some(KeyRow::of(key)), ..blank }),
            Change::DeleteKey { id } => ("delete key", Step { name: Some(blob(id)), ..blank }),
            Change::PutSecret(secret) => ("put secret", Step { secret: Some(SecretRow::of(secret)), ..blank }),
            Change::DeleteSecret { name } => ("delete secret", Step { name: Some(blob(name)), ..blank }),
            Change::AddDelivery(delivery) => {
                ("add delivery", Step { delivery: Some(DeliveryRow::of(delivery)), ..blank })
            }
            Change::RescheduleDelivery { id, schedule } => {
                ("reschedule delivery", Step { delivery: Some(DeliveryRow::scheduled(*id, schedule)), ..blank })
            }
            Change::DeleteDelivery { id } => ("delete delivery", Step { id: Some(id.serial()), ..blank }),
            Change::RedirectLane { lane, destination, due } => {
                let (name, content, moment) = (Some(blob(lane)), Some(blob(destination)), Some(due.millis()));
                ("redirect lane", Step { name, content, moment, ..blank })
            }
            Change::DeleteLane { lane } => ("delete lane", Step { name: Some(blob(lane)), ..blank }),
            Change::Announce(name) => return self.post(None, &Mail::Announced(name.clone())),
            // Every batch writes, since it locks its node's row.
            Change::Probe => return,
        };
        self.push(kind, step);
        news_of(change).into_iter().for_each(|mail| self.post(None, &mail));
    }

    fn post(&mut self, to: Option<NodeId>, mail: &Mail) {
        self.locks.extend((to.is_none() && !matches!(mail, Mail::Announced(_))).then_some(MEMBERSHIP_LOCK));
        let (kind, content) = match mail {
            Mail::KeyChanged(id) => (0, blob(id)),
            Mail::SecretsChanged => (1, Vec::new()),
            Mail::LaneChanged(lane) => (2, blob(lane)),
            Mail::LaneGrew(lane) => (3, blob(lane)),
            Mail::AllLanesChanged => (4, Vec::new()),
            Mail::Sealed(body) => (SEALED, blob(body)),
            Mail::Announced(name) => (6, blob(name)),
        };
        self.push("post", Step { id: to, state: Some(kind), content: Some(content), ..Step::default() });
    }

    fn lock_accounts(&mut self, run: &RunRecord) {
        // A key's account changes only together with its organization's.
        if run.price > Money::ZERO {
            self.lock(run.owner.caller.org().as_bytes());
        }
    }

    fn lock(&mut self, name: &[u8]) {
        self.locks.insert(xxh3_64(name).cast_signed());
    }

    fn push(&mut self, kind: &'static str, step: Step) {
        let bodies = [
            step.content.as_ref(),
            step.task.as_ref().map(|task| &task.body),
            step.delivery.as_ref().map(|row| &row.body),
            step.document.as_ref().map(|row| &row.body),
        ];
        self.bytes += bodies.into_iter().flatten().map(Vec::len).sum::<usize>();
        self.steps.push(Step { part: self.parts, kind, ..step });
    }
}

fn news_of(change: &Change) -> Option<Mail> {
    match change {
        Change::PutKey(KeyRecord { id, .. }) | Change::DeleteKey { id } => Some(Mail::KeyChanged(id.clone())),
        Change::PutSecret(_) | Change::DeleteSecret { .. } => Some(Mail::SecretsChanged),
        Change::RedirectLane { lane, .. } | Change::DeleteLane { lane } => Some(Mail::LaneChanged(lane.clone())),
        _ => None,
    }
}

/// `None` for a kind that a newer node has sent.
pub(super) fn read_mail(kind: i16, body: Vec<u8>) -> Option<Mail> {
    Some(match kind {
        0 => Mail::KeyChanged(text(body).into()),
        1 => Mail::SecretsChanged,
        2 => Mail::LaneChanged(text(body)),
        3 => Mail::LaneGrew(text(body)),
        4 => Mail::AllLanesChanged,
        SEALED => Mail::Sealed(body.into()),
        6 => Mail::Announced(text(body)),
        _ => return None,
    })
}
