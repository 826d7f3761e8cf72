//! Tasks and runs, in the shapes that the admin API gives them.

use jsonrpsee::types::ErrorObjectOwned;
use serde::{Deserialize, Serialize};

use super::api::{AuditEntry, TaskSummary};
use super::methods::failed;
use crate::model::{Id, RunOutcome, RunRecord};
use crate::policy::rule_of;
use crate::protocol::{Parts, Role};
use crate::store::TaskRecord;

const MOST_PIECES: usize = 50;
const LONGEST_PIECE: usize = 20_000;

/// A task as text, cut to a size that a page can show.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskText {
    #[serde(flatten)]
    pub summary: TaskSummary,
    /// The latest, the oldest first. Each is labelled `caller` or `agent`.
    pub messages: Vec<Piece>,
    pub artifacts: Vec<Piece>,
    /// Whether anything was left out.
    pub cut: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub label: String,
    pub text: String,
}

pub(super) fn no_task(id: Id) -> ErrorObjectOwned {
    failed(format!("there is no task {id}; `legate tasks` lists them"))
}

impl From<&TaskRecord> for TaskText {
    fn from(record: &TaskRecord) -> Self {
        let task = &record.task;
        let said: Vec<_> = task.history.iter().chain(task.status.message.as_deref()).collect();
        let mut cut = said.len().max(task.artifacts.len()) > MOST_PIECES;
        let mut piece = |label: &str, parts: &Parts| {
            let mut text = parts.describe();
            cut |= text.len() > LONGEST_PIECE;
            text.truncate(text.floor_char_boundary(LONGEST_PIECE));
            Piece { label: label.chars().take(200).collect(), text }
        };
        let latest = said.iter().skip(said.len().saturating_sub(MOST_PIECES));
        let messages =
            latest.map(|said| piece(if said.role == Role::User { "caller" } else { "agent" }, &said.parts)).collect();
        let artifacts = task.artifacts.values().take(MOST_PIECES).map(|made| {
            let name = made.extra.get("name").and_then(|json| serde_json::from_str::<String>(json).ok());
            piece(name.as_deref().unwrap_or(&made.artifact_id), &made.parts)
        });
        Self { summary: record.clone().into(), messages, artifacts: artifacts.collect(), cut }
    }
}

impl From<TaskRecord> for TaskSummary {
    fn from(record: TaskRecord) -> Self {
        Self {
            id: record.id,
            context_id: record.task.context_id.clone(),
            state: record.task.status.state,
            created: record.id.created(),
            updated: record.updated(),
            caller: record.owner.caller,
            requester: record.owner.requester,
            agent: record.agent,
        }
    }
}

impl From<RunRecord> for AuditEntry {
    fn from(run: RunRecord) -> Self {
        Self {
            run: run.serial.to_string(),
            parent: run.parent.map(|serial| serial.to_string()),
            caller: run.owner.caller,
            agent: run.agent,
            requester: run.owner.requester,
            depth: run.depth,
            step: run.step,
            rule: if let Some((RunOutcome::Refused(reason), _)) = run.end { rule_of(reason) } else { None },
            task: run.task,
            outcome: run.end.map(|(outcome, _)| outcome),
            started: Id::time_of_serial(run.serial),
            ended: run.end.map(|(_, ended)| ended),
            price: run.price,
            charged: run.charged,
        }
    }
}
