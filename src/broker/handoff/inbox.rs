//! What people see of handoffs and do with them, wherever they are.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::transcript::{Reader, Turn};
use super::{Listed, audit_record, audited, check_size};
use crate::broker::Broker;
use crate::channels::Handled;
use crate::model::{
    Handback, Handoff, Id, Principal, Reason, Receiver, Releaser, Reply, RunOutcome, RunRecord, Thread, Timestamp,
};
use crate::protocol::{Code, Error, Text};
use crate::store::Order;

/// For all the replies that the caller has not been given.
const MOST_UNSENT_BYTES: usize = 64 * 1024;
const PAGE: usize = 500;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InboxEntry {
    pub id: Id,
    pub caller: Principal,
    pub agent: Principal,
    pub context_id: Text,
    /// The task in which it began.
    pub task: Id,
    pub to: Receiver,
    pub is_transfer: bool,
    pub reason: String,
    pub since: Timestamp,
    /// Messages that wait for a person's answer.
    pub waiting: usize,
    /// Where its notices go, where they went before, and where they could.
    pub destination: Option<Principal>,
    pub moved_from: Vec<Principal>,
    pub may_move_to: Vec<Principal>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Conversation {
    #[serde(flatten)]
    pub entry: InboxEntry,
    pub context: String,
    pub turns: Vec<Turn>,
    /// Replies that were made while no message waited. The caller gets them with its next.
    pub unsent: Vec<String>,
}

/// Where a person's action comes from. The default is the operator.
#[derive(Default)]
pub struct Origin {
    pub(super) place: String,
    /// How often the conversation had been moved when the person was told of it.
    pub(super) moves: Option<usize>,
    /// Makes it happen once, however often it is delivered.
    pub(super) cause: Option<Handled>,
    /// Whether the others at the destination have seen it.
    pub(super) is_visible: bool,
}

impl Broker {
    /// The open handoffs, the oldest first: all, or those of one organization's agents.
    pub async fn inbox(&self, org: Option<&str>, limit: usize) -> Result<Vec<InboxEntry>, Error> {
        let (mut entries, mut after) = (Vec::new(), None);
        loop {
            let page = self.store.list::<Listed>("", after.as_deref(), Order::Rising, PAGE).await?;
            let wanted = page.iter().filter(|listed| org.is_none_or(|org| listed.thread.agent.org() == org));
            for listed in wanted.take(limit - entries.len()).collect::<Vec<_>>() {
                if let Some(handoff) = self.latest_handoff(&listed.thread).await?.filter(|open| open.id == listed.id) {
                    entries.push(self.inbox_entry(&handoff, self.waiting_in(&handoff.thread).await?.len()));
                }
            }
            after = page.get(PAGE - 1).filter(|_| entries.len() < limit).map(|last| last.id.to_string());
            if after.is_none() {
                return Ok(entries);
            }
        }
    }

    pub async fn read_handoff(self: &Arc<Self>, id: Id) -> Result<Conversation, Error> {
        let handoff = self.open_handoff(id).await?;
        let waiting = self.saved_waiting_in(&handoff.thread).await?;
        Ok(Conversation {
            entry: self.inbox_entry(&handoff, waiting.len()),
            turns: self.transcript(&handoff, Reader::Person, None).await?,
            context: handoff.notes,
            unsent: handoff.unsent.into_iter().map(|reply| reply.text).collect(),
        })
    }

    /// Answers every message that waits, and returns how many there were. With none, the reply is kept for the next.
    pub async fn answer_handoff(self: &Arc<Self>, id: Id, text: &str, origin: &Origin) -> Result<usize, Error> {
        let Handoff { thread, receiver, .. } = self.open_handoff(id).await?;
        if receiver.agent().is_some() {
            return Err(invalid(format!(
                "{receiver} answers in this conversation; release it, or leave it to that agent"
            )));
        }
        if text.trim().is_empty() {
            return Err(invalid("a reply needs text".into()));
        }
        let amended = self.amend_handoff((&thread, id), origin, |handoff, waiting| {
            let is_open = |task: &&Id| !handoff.unsent.iter().any(|reply| reply.answers.contains(task));
            let answers = waiting.iter().filter(is_open).copied().collect();
            let reply = Reply { id: self.ids.next(Timestamp::now()), text: text.into(), answers };
            let record = audit_record(handoff, reply.id.serial(), RunOutcome::Answered);
            let record = audited(RunRecord { step: Some(origin.step("by a person")), ..record });
            let notice = self.reply_notice(handoff, &reply, origin.is_visible);
            handoff.unsent.push(reply);
            if handoff.unsent.iter().map(|reply| reply.text.len()).sum::<usize>() > MOST_UNSENT_BYTES {
                return Err(Reason::TooLarge
                    .because("the replies that the caller has not had may have 64 KiB together")
                    .into());
            }
            Ok([record].into_iter().chain(notice).collect())
        });
        amended.await?.ok_or_else(|| not_open(id))?;
        self.settle_waiting(&thread).await
    }

    pub async fn release_handoff(self: &Arc<Self>, id: Id, notes: String, origin: &Origin) -> Result<(), Error> {
        check_size(notes.len())?;
        let (handoff, back) = (self.open_handoff(id).await?, Handback { notes, ..Handback::default() });
        self.release((&handoff.thread, id), Releaser::Owner, back, origin).await.map(drop)
    }

    /// Goes on in a new thread at another destination. The old one says where, and takes no more replies.
    pub async fn move_handoff(self: &Arc<Self>, id: Id, to: &Principal, origin: &Origin) -> Result<(), Error> {
        let (open, directory) = (self.open_handoff(id).await?, self.directory.load_full());
        let quoted = self.saved_waiting_in(&open.thread).await?;
        let turns = self.transcript(&open, Reader::Agent, None).await?;
        let amended = self.amend_handoff((&open.thread, id), origin, |handoff, _| {
            let from = handoff
                .destination
                .clone()
                .ok_or_else(|| invalid("this conversation is at no chat destination".into()))?;
            let trusted = directory.config.trusted_by(&from).find(|name| *name == to);
            let destination = trusted.and_then(|name| directory.config.destinations.get(name));
            let destination =
                destination.ok_or_else(|| invalid(format!("{from} and {to} must each name the other in trusts")))?;
            let farewell = self.moving_notice(handoff, to);
            (handoff.receiver, handoff.destination) = (Receiver::Person(destination.channel()), Some(to.clone()));
            handoff.moved_from.push(from);
            let record = audit_record(handoff, self.ids.next(Timestamp::now()).serial(), RunOutcome::HandedOff);
            let record = audited(RunRecord { step: Some(origin.step(&format!("moved to {to}"))), ..record });
            Ok([farewell, self.notice_with(handoff, &turns), Some(record)].into_iter().flatten().collect())
        });
        amended.await?.ok_or_else(|| not_open(id))?;

        // A message that came meanwhile may have been announced at the old destination.
        let (moved, mut late) = (self.open_handoff(id).await?, Vec::new());
        for task in self.waiting_in(&open.thread).await?.into_iter().filter(|task| !quoted.contains(task)) {
            let record = self.read_task_afresh(task).await?;
            late.extend(
                record.and_then(|record| self.message_notice(&moved, task, record.task.history.last()?, late.len())),
            );
        }
        Ok(self.outbox.commit_if(Vec::new(), late).await.map(drop)?)
    }

    /// To read a task has it saved, and one that has just begun to wait may not be yet.
    async fn saved_waiting_in(self: &Arc<Self>, thread: &Thread) -> Result<Vec<Id>, Error> {
        let waiting = self.waiting_in(thread).await?;
        for task in &waiting {
            self.read_task_afresh(*task).await?;
        }
        Ok(waiting)
    }

    pub(super) async fn open_handoff(&self, id: Id) -> Result<Handoff, Error> {
        let listed = self.store.get::<Listed>(&id.to_text()).await?.ok_or_else(|| not_open(id))?;
        let latest = self.latest_handoff(&listed.thread).await?.map(|latest| latest.value);
        latest.filter(|latest| latest.id == id && latest.is_open()).ok_or_else(|| not_open(id))
    }

    fn inbox_entry(&self, handoff: &Handoff, waiting: usize) -> InboxEntry {
        let directory = self.directory.load();
        InboxEntry {
            id: handoff.id,
            caller: handoff.thread.owner.caller.clone(),
            agent: handoff.thread.agent.clone(),
            context_id: handoff.thread.context.clone(),
            task: handoff.task,
            to: handoff.receiver.clone(),
            is_transfer: handoff.is_transfer(),
            reason: handoff.reason.clone(),
            since: handoff.id.created(),
            waiting,
            destination: handoff.destination.clone(),
            moved_from: handoff.moved_from.clone(),
            may_move_to: handoff.destination.iter().flat_map(|at| directory.config.trusted_by(at)).cloned().collect(),
        }
    }
}

impl Origin {
    pub(super) fn check(&self, handoff: &Handoff) -> Result<(), Error> {
        match handoff.destination.as_ref().filter(|_| self.moves.is_some_and(|moves| moves != handoff.moved_from.len()))
        {
            Some(now) => Err(invalid(format!("the conversation has moved to {now}, where it has a newer thread"))),
            None => Ok(()),
        }
    }

    /// For the audit trail.
    pub(super) fn step(&self, what: &str) -> Text {
        format!("{what} {}", self.place).trim_end().into()
    }
}

fn not_open(id: Id) -> Error {
    invalid(format!("there is no open handoff {id}; it may have been released"))
}

pub(super) fn invalid(cause: String) -> Error {
    Code::InvalidParams.error(cause).into()
}
