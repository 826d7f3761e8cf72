//! Tells an agent's new question from the one that has just been answered.
//!
//! Many agents leave a task as it was while they work on a reply, so for a while they still show the old question.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Timestamp;
use crate::protocol::{Status, TaskState, Text};

/// An agent that shows the old question for this long did not get the reply, or has dropped it.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Answered {
    state: TaskState,
    question: Option<Text>,
    since: Timestamp,
}

impl Answered {
    pub fn new(status: &Status) -> Self {
        Self { state: status.state, question: question(status).cloned(), since: Timestamp::now() }
    }

    /// `may_be_stale` decides for a status that has no message to know it by.
    pub fn is_shown_by(&self, status: &Status, may_be_stale: bool) -> bool {
        status.state == self.state && question(status).map_or(may_be_stale, |id| Some(id) == self.question.as_ref())
    }

    pub fn is_overdue(&self) -> bool {
        Timestamp::now().since(self.since) > PATIENCE
    }
}

fn question(status: &Status) -> Option<&Text> {
    status.message.as_ref().map(|message| &message.message_id).filter(|id| !id.is_empty())
}
