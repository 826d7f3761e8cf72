//! Puts the gateway's ids in place of the agent's in all that the agent says, and takes out any charge that it names.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::Keeper;
use crate::protocol::{Error, Event, Message, PRICE_EXTENSION, Text};
use crate::store::{Phase, TaskRecord};

/// A shorter id could be an ordinary word or number in an error's text.
const SHORTEST_REPLACED: usize = 8;

impl Keeper {
    /// The first event of a run decides, since an agent may answer a reply with a new task.
    pub(super) fn learn_ids(&mut self, event: &Event, is_first: bool) {
        let (task, context) = event.ids();
        let task = if matches!(event, Event::Message(_)) || task == self.record.task.id { "" } else { task };
        let mut has_changed = false;
        for (known, given) in [(&mut self.record.agent_task, task), (&mut self.record.agent_context, context)] {
            if !given.is_empty() && (known.is_none() || is_first && known.as_deref() != Some(given)) {
                (*known, has_changed) = (Some(given.into()), true);
            }
        }
        if has_changed {
            self.unsaved.whole();
            // A step is never sent again, so a crash before this is on disk would fail its plan.
            if self.run.as_ref().is_some_and(|run| run.is_step()) {
                self.unsaved.hurry();
            }
        }
    }

    pub(super) fn adopt(&self, event: &mut Event) {
        let own = &self.record.task;
        // What a peer says that it has charged is not what this gateway's caller pays. In a transfer it is.
        match event {
            _ if self.is_transferred() => {}
            Event::Status(update) => _ = update.metadata.remove(PRICE_EXTENSION),
            Event::Task(task) if task.metadata.get(PRICE_EXTENSION).is_some() => {
                _ = Arc::make_mut(task).metadata.remove(PRICE_EXTENSION)
            }
            _ => {}
        }
        let (task_id, context_id, status) = match event {
            Event::Message(message) => return self.adopt_message(message),
            Event::Artifact(update) => (&mut update.task_id, &mut update.context_id, None),
            Event::Status(update) => (&mut update.task_id, &mut update.context_id, Some(&mut update.status)),
            Event::Task(task) => {
                let task = Arc::make_mut(task);
                task.history.iter_mut().for_each(|message| self.adopt_message(message));
                (&mut task.id, &mut task.context_id, Some(&mut task.status))
            }
        };
        task_id.clone_from(&own.id);
        context_id.clone_from(&own.context_id);
        if let Some(message) = status.and_then(|status| status.message.as_mut()) {
            self.adopt_message(message);
        }
    }

    pub(super) fn adopt_message(&self, message: &mut Message) {
        let TaskRecord { task, agent_task, phase, .. } = &self.record;
        message.task_id = (*phase != Phase::Reply).then(|| task.id.clone());
        message.context_id = Some(task.context_id.clone());
        if message.extra.get("metadata").is_some_and(|metadata| metadata.contains(PRICE_EXTENSION)) {
            message.edit_metadata(|metadata| _ = metadata.remove(PRICE_EXTENSION));
        }
        if message.message_id.is_empty() {
            // From its content, so that the same message is known again in a later snapshot.
            let content = crate::protocol::Encode::to_json(message, crate::protocol::Version::V1_0);
            message.message_id = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&content)).into();
        }
        // A task that the gateway cannot name is one that the caller could not ask for.
        let references = self.run.iter().flat_map(|run| &run.references).map(|(own, at_agent)| (own, at_agent));
        let known = references.chain(agent_task.iter().map(|at_agent| (&task.id, at_agent)));
        let own_id = |id: &Text| known.clone().find(|(_, at_agent)| *at_agent == id).map(|(own, _)| own.clone());
        message.reference_task_ids = message.reference_task_ids.iter().filter_map(own_id).collect();
    }
}

/// An agent's error, as its caller is to see it.
pub(in crate::broker) fn with_own_ids(mut error: Error, record: &TaskRecord) -> Error {
    let Error::Protocol(answer) = &mut error else { return error };
    for (at_agent, own) in [(&record.agent_task, &record.task.id), (&record.agent_context, &record.task.context_id)] {
        let Some(at_agent) = at_agent.as_deref().filter(|id| id.len() >= SHORTEST_REPLACED) else { continue };
        answer.message = answer.message.replace(at_agent, own);
        let in_json = serde_json::Value::from(own.as_str()).to_string();
        let in_json = &in_json[1..in_json.len() - 1];
        answer.data =
            answer.data.take().and_then(|data| RawValue::from_string(data.get().replace(at_agent, in_json)).ok());
    }
    error
}
