//! A task as the result of an operation: one answer in text, and its artifacts or links to them.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::broker::tasks::task_not_found;
use crate::broker::{Broker, Caller};
use crate::protocol::{Artifact, Encode, Error, Parts, Task, TaskState, Text, Version};

/// Followed by a task's id, a slash and the number of one of its outputs.
pub const LINK_PATH: &str = "/artifacts/";
/// What a link is taken to need. Those that find no room follow the same pattern.
const LINK_BYTES: usize = 512;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    answer: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    answer_is_cut: bool,
    state: TaskState,
    task_id: Text,
    conversation: Text,
    artifacts: Vec<Box<RawValue>>,
}

/// Its artifacts, and then its status message if that holds part of the result.
pub(in crate::broker) fn outputs(task: &Task) -> impl Iterator<Item = std::borrow::Cow<'_, Artifact>> {
    let message = task
        .status
        .message
        .as_ref()
        .filter(|message| task.artifacts.is_empty() || !message.parts.attachments().is_empty());
    let message = message.map(|message| Artifact::new("message", message.parts.clone()));
    task.artifacts.values().map(std::borrow::Cow::Borrowed).chain(message.map(std::borrow::Cow::Owned))
}

/// What a model is to read. A question or a failure says more than the work so far.
pub(in crate::broker) fn answer(task: &Task) -> String {
    let said = task.status.message.as_ref().map(|message| message.parts.to_prose()).filter(|text| !text.is_empty());
    let text =
        said.filter(|_| task.status.state != TaskState::Completed).unwrap_or_else(|| task.text_by(Parts::to_prose));
    if text.is_empty() { outputs(task).map(|output| output.parts.describe()).collect() } else { text }
}

impl Outcome {
    /// It holds at most about `room` bytes of JSON.
    pub fn of(broker: &Broker, task: &Task, mut room: usize) -> Self {
        let mut answer = answer(task);
        let fitting = fitting_length(&answer, room / 2);
        let answer_is_cut = fitting < answer.len();
        answer.truncate(fitting);
        room /= 2;

        let (mut artifacts, mut links, most_links) = (Vec::new(), 0, (room / LINK_BYTES).max(1));
        for (index, output) in outputs(task).enumerate() {
            let is_only_the_answer =
                index >= task.artifacts.len() && !answer_is_cut && output.parts.attachments().is_empty();
            let entry = match room.checked_sub(output.size()) {
                _ if is_only_the_answer => continue,
                Some(left) => {
                    room = left;
                    String::from_utf8(output.to_json(Version::V1_0))
                        .ok()
                        .and_then(|json| RawValue::from_string(json).ok())
                }
                None if links == most_links => break,
                None => {
                    links += 1;
                    let link = format!("{}{LINK_PATH}{}/{index}", broker.public_url(), task.id);
                    to_raw_value(
                        &json!({"artifactId": output.artifact_id.chars().take(100).collect::<String>(), "link": link, "size": output.parts.size()}),
                    ).ok()
                }
            };
            artifacts.extend(entry);
        }
        Self {
            answer,
            answer_is_cut,
            state: task.status.state,
            task_id: task.id.clone(),
            conversation: task.context_id.clone(),
            artifacts,
        }
    }
}

/// How much of `text` takes at most `room` bytes as a JSON string.
fn fitting_length(text: &str, mut room: usize) -> usize {
    if text.len().saturating_mul("\\u0000".len()) <= room {
        return text.len();
    }
    let overflows = |(_, character): &(usize, char)| {
        let width = match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => "\\u0000".len(),
            other => other.len_utf8(),
        };
        room.checked_sub(width).map(|left| room = left).is_none()
    };
    text.char_indices().find(overflows).map_or(text.len(), |(at, _)| at)
}

impl Broker {
    /// Only the link's path counts, and it is never dialled.
    pub async fn follow_link(self: &Arc<Self>, caller: &Caller, link: &str) -> Result<Artifact, Error> {
        let named = link.rsplit_once(LINK_PATH).and_then(|(_, name)| name.split_once('/'));
        let (task, index) = named
            .and_then(|(task, index)| Some((task, index.parse().ok()?)))
            .ok_or_else(|| super::invalid("a link must be one that this gateway gave"))?;
        let record = self.readable_task(caller, task).await?;
        outputs(&record.task).nth(index).map(std::borrow::Cow::into_owned).ok_or_else(task_not_found)
    }
}
