//! What the store holds of an open run, beside its record.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use super::question::Answered;
use crate::broker::chain::Chain;
use crate::broker::open_runs::{OpenRun, Standing};
use crate::store::{OpenRunRecord, Resume};

#[derive(Serialize, Deserialize)]
pub(in crate::broker) struct RunState {
    standing: Standing,
    /// False while it has only been admitted.
    pub(super) is_kept: bool,
    pub(super) sent: bool,
    pub(super) answered: Option<Box<Answered>>,
    /// Sealed, in hex.
    pub(super) passed: Option<String>,
}

impl RunState {
    pub fn admitted(run: &OpenRun) -> Self {
        Self { standing: run.standing.clone(), is_kept: false, sent: false, answered: None, passed: None }
    }

    pub fn to_resume(&self, run: &OpenRun) -> Resume {
        let (token, turn_of) = (run.standing.token, run.standing.turn_of);
        Resume {
            token,
            turn_of,
            is_unlinked_call: run.is_unlinked_call(),
            state: to_raw_value(self).unwrap_or_default(),
        }
    }

    pub fn read(stored: &OpenRunRecord, chain: Arc<Chain>) -> Option<(OpenRun, Self)> {
        let state = serde_json::from_str::<Self>(stored.resume.state.get()).ok();
        let Some((state, task)) = state.zip(stored.record.task) else {
            tracing::error!("the record of open run {} is damaged", stored.record.serial);
            return None;
        };
        let run = OpenRun::new(&stored.record, task, state.standing.clone(), chain);
        run.is_saved.store(true, Ordering::Relaxed);
        Some((run, state))
    }
}
