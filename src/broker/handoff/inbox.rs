//! What the owner sees of handoffs and does with them.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Entry;
use super::transcript::Turn;
use crate::broker::Broker;
use crate::broker::keeper::Command;
use crate::model::{Handback, Handoff, Id, Principal, Receiver, Releaser, Timestamp};
use crate::protocol::{Code, Error, Event, Message, Role, Status, StatusUpdate, TaskState, Text};
use crate::upstream::Exchange;

const UNANSWERED: &str = "Nobody answered before the conversation went back to the agent. Send the message again.";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InboxEntry {
    pub id: Id,
    pub caller: Principal,
    pub agent: Principal,
    pub context_id: Text,
    pub to: Receiver,
    pub is_transfer: bool,
    pub reason: String,
    pub since: Timestamp,
    /// Messages that wait for a person's answer.
    pub waiting: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Conversation {
    #[serde(flatten)]
    pub entry: InboxEntry,
    pub context: String,
    pub turns: Vec<Turn>,
}

/// A task's place among those that wait, for as long as its run lasts.
struct Waiting(Entry, Id);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

impl From<&Entry> for InboxEntry {
    fn from(Entry { handoff, waiting, .. }: &Entry) -> Self {
        Self {
            id: handoff.id,
            caller: handoff.thread.owner.caller.clone(),
            agent: handoff.thread.agent.clone(),
            context_id: handoff.thread.context.clone(),
            to: handoff.receiver.clone(),
            is_transfer: handoff.transfer_price.is_some(),
            reason: handoff.reason.clone(),
            since: handoff.id.created(),
            waiting: waiting.lock().len(),
        }
    }
}

impl Broker {
    /// The open handoffs, the oldest first.
    pub fn inbox(&self) -> Vec<InboxEntry> {
        let mut entries: Vec<_> = self.handoffs.all(Entry::is_open).iter().map(InboxEntry::from).collect();
        entries.sort_by_key(|entry| entry.id);
        entries
    }

    pub async fn read_handoff(self: &Arc<Self>, id: Id) -> Result<Conversation, Error> {
        let entry = self.open_handoff(id)?;
        // To read a task has it saved, and one that has just begun to wait may not be yet.
        let waiting = entry.waiting.lock().clone();
        for task in waiting {
            self.read_task(task).await?;
        }
        let turns = self.transcript(&entry.handoff, None).await?;
        Ok(Conversation { entry: (&entry).into(), context: entry.handoff.notes.clone(), turns })
    }

    /// Answers every message that waits, and returns how many there were.
    pub async fn answer_handoff(self: &Arc<Self>, id: Id, text: &str) -> Result<usize, Error> {
        let (waiting, mut answered) = (self.open_handoff(id)?.waiting.lock().clone(), 0);
        for task in waiting {
            let answer = Message::new(Role::Agent, text);
            let (message_id, end) = (answer.message_id.clone(), status(TaskState::Completed, Some(answer)));
            let task = self.ask(task, |responder| Command::Observe(Some(end), responder)).await?;
            answered += usize::from(task.status.message.as_ref().is_some_and(|said| said.message_id == message_id));
        }
        let none_waits =
            || Code::InvalidParams.error("no message waits for an answer, so the caller could not be given it");
        if answered == 0 { Err(none_waits().into()) } else { Ok(answered) }
    }

    pub async fn release_handoff(self: &Arc<Self>, id: Id, notes: String) -> Result<(), Error> {
        let (thread, back) = (self.open_handoff(id)?.handoff.thread.clone(), Handback { notes, ..Handback::default() });
        self.release(thread, id, Releaser::Owner, back).await.map(drop)
    }

    /// The answer comes through the task's keeper, so this only ends the wait if the handoff ends first.
    pub(super) fn wait_for_person(&self, handoff: &Handoff, task: Id) -> Exchange {
        let entry = self.handoffs.open_in(&handoff.thread).filter(|entry| entry.handoff.receiver.agent().is_none());
        let waiting = entry.inspect(|entry| _ = entry.waiting.lock().insert(task)).map(|entry| Waiting(entry, task));
        let end = stream::once(async move {
            if let Some(waiting) = waiting {
                waiting.0.released.cancelled().await;
            }
            status(TaskState::Rejected, Some(Message::new(Role::Agent, UNANSWERED)))
        });
        Exchange::own(stream::iter([status(TaskState::Working, None)]).chain(end).map(Ok).boxed())
    }

    fn open_handoff(&self, id: Id) -> Result<Entry, Error> {
        let found = self.handoffs.all(|entry| entry.handoff.id == id && entry.is_open()).pop();
        found.ok_or_else(|| {
            Code::InvalidParams.error(format!("there is no open handoff {id}; `legate inbox` lists them")).into()
        })
    }
}

pub(super) fn status(state: TaskState, message: Option<Message>) -> Event {
    Event::Status(StatusUpdate { status: Status::new(state, message), ..StatusUpdate::default() })
}
