//! The recent conversation, as a receiver reads it.

use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::model::{Handoff, Id};
use crate::protocol::{Error, Message, Role, Task};

const MOST_TASKS: usize = 20;
const MOST_TURNS: usize = 40;

/// With the most characters of a turn that it is shown.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    Agent = 4000,
    Person = 100_000,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Turn {
    /// `caller` or `agent`. Whoever answers at the agent's address is the latter.
    pub from: String,
    pub text: String,
}

impl Broker {
    /// The oldest first, and without the message that `newest` is waiting to have answered.
    pub(super) async fn transcript(
        &self,
        handoff: &Handoff,
        reader: Reader,
        newest: Option<(Id, &Message)>,
    ) -> Result<Vec<Turn>, Error> {
        let records = self.store.tasks_in(&handoff.thread, MOST_TASKS).await?;
        let mut turns = Vec::new();
        for (index, record) in records.iter().enumerate().rev() {
            let left_out = newest.filter(|(task, _)| *task == record.id).map(|(_, message)| message);
            // One reply answers all that wait, and is shown after the last of them.
            let id_of = |task: &Task| task.status.message.as_ref().map(|said| said.message_id.clone());
            let is_shared = records[..index].iter().any(|later| id_of(&later.task) == id_of(&record.task));
            turns.extend(turns_of(&record.task, reader, left_out, is_shared));
        }
        turns.drain(..turns.len().saturating_sub(MOST_TURNS));
        Ok(turns)
    }
}

fn turns_of(
    task: &Task,
    reader: Reader,
    left_out: Option<&Message>,
    is_answered_later: bool,
) -> impl Iterator<Item = Turn> {
    let said =
        task.history.iter().filter(move |message| left_out.is_none_or(|other| other.message_id != message.message_id));
    let said = said.map(|message| (message.role, message.parts.describe()));
    let made = task.artifacts.values().map(|artifact| (Role::Agent, artifact.parts.describe()));
    let last = task
        .status
        .message
        .iter()
        .filter(move |_| !is_answered_later)
        .map(|message| (Role::Agent, message.parts.describe()));
    said.chain(made).chain(last).filter(|(_, text)| !text.is_empty()).map(move |(role, text)| Turn {
        from: if role == Role::User { "caller" } else { "agent" }.into(),
        text: text.chars().take(reader as usize).collect(),
    })
}
