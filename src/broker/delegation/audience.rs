//! Who may see delegated work, and the operations that show it: `get_task`, `cancel_task` and `get_chain`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use super::plan::Report;
use super::{Invocation, Method};
use crate::broker::chain::keep_subtree;
use crate::broker::keeper::Canceler;
use crate::broker::tasks::task_not_found;
use crate::broker::{Broker, Caller};
use crate::model::{Id, Principal, RunOutcome, RunRecord, Timestamp};
use crate::policy::DELEGATION_TOOL;
use crate::protocol::{Error, Fields, Text};
use crate::store::{Phase, TaskRecord};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TaskName {
    pub task_id: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct GetTask(TaskName);

#[derive(Deserialize, JsonSchema)]
pub(super) struct CancelTask(TaskName);

#[derive(Deserialize, JsonSchema)]
pub(super) struct GetChain(TaskName);

#[derive(Serialize)]
#[serde(untagged)]
enum Shown {
    Plan(Report),
    Task {
        agent: Principal,
        #[serde(flatten)]
        outcome: Outcome,
    },
}

/// A run as its requester sees it. Runs are numbered in strings, since the numbers are too large for JavaScript.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenRun {
    run: String,
    parent: Option<String>,
    agent: Principal,
    step: Option<Text>,
    depth: u32,
    task_id: Option<Id>,
    /// `None` while the run is open.
    outcome: Option<RunOutcome>,
    started: Timestamp,
    ended: Option<Timestamp>,
}

impl Method for GetTask {
    const NAME: &str = "get_task";
    const DESCRIPTION: &str =
        "Shows a task or plan of yours, or a task that was delegated on your behalf, as it is now.";

    async fn run(self, Invocation { broker, caller, room, .. }: Invocation) -> Result<impl Serialize, Error> {
        let record = broker.readable_task(&caller, &self.0.task_id).await?;
        broker.show(&caller, &record, room).await
    }
}

impl Method for CancelTask {
    const NAME: &str = "cancel_task";
    const DESCRIPTION: &str = "Cancels a task or plan of yours, and all the work that was delegated beneath it.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, invocation: Invocation) -> Result<impl Serialize, Error> {
        let (broker, id) = (&invocation.broker, &self.0.task_id);
        let record = TaskRecord::clone(&*broker.readable_task(&invocation.caller, id).await?);
        let (call, directory) = (invocation.call_to(record.agent.clone()), broker.directory.load_full());
        let task =
            broker.cancel(directory.target(&call.agent), (&call, Canceler::Caller), id, Fields::default()).await?;
        broker.show(&call.caller, &TaskRecord { task, ..record }, invocation.room).await
    }
}

impl Method for GetChain {
    const NAME: &str = "get_chain";
    const DESCRIPTION: &str = "Lists the runs of a task, and those that were delegated beneath it on your behalf.";

    async fn run(self, Invocation { broker, caller, .. }: Invocation) -> Result<impl Serialize, Error> {
        let runs = broker.visible_runs(&caller, broker.readable_task(&caller, &self.0.task_id).await?.id).await?;
        Ok(serde_json::json!({"runs": runs.iter().map(SeenRun::from).collect::<Vec<_>>()}))
    }
}

impl Broker {
    /// A task that `caller` owns and may still call the agent of, or one that it may see as the requester.
    pub(super) async fn readable_task(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<Arc<TaskRecord>, Error> {
        caller.check_tool(DELEGATION_TOOL)?;
        let record = self.read_task(id.parse().map_err(|_| task_not_found())?).await?;
        let record = record.filter(|record| record.phase != Phase::Unanswered).ok_or_else(task_not_found)?;
        self.check_reader(caller, &record).await.map(|()| record)
    }

    pub(super) async fn check_reader(&self, caller: &Caller, record: &TaskRecord) -> Result<(), Error> {
        let directory = self.directory.load_full();
        caller.check_proof(&directory.config)?;
        if record.owner == caller.claim.owner {
            let denial = self.authorize(&directory, caller, &record.agent).err().filter(|_| !record.agent.is_plan());
            return denial.map_or(Ok(()), |denial| Err(denial.told_to(&directory, caller, &record.agent).into()));
        }
        if !is_requester(caller, &record.owner.requester) {
            return Err(task_not_found());
        }
        let runs = self.store.chains_of(record.id).await?;
        let mut its_runs = runs.iter().filter(|run| run.task == Some(record.id)).peekable();
        let mut first_calls =
            runs.iter().filter(|run| run.owner == caller.claim.owner && run.task.is_some() && !run.agent.is_plan());
        let is_visible = its_runs.peek().is_some() && its_runs.all(|run| !run.hidden);
        if is_visible && first_calls.all(|run| self.authorize(&directory, caller, &run.agent).is_ok()) {
            Ok(())
        } else {
            Err(task_not_found())
        }
    }

    /// The runs of a readable task and beneath it that `caller` made itself, or may see as the requester.
    pub(super) async fn visible_runs(&self, caller: &Caller, task: Id) -> Result<Vec<RunRecord>, Error> {
        let mut runs = self.store.chains_of(task).await?;
        keep_subtree(&mut runs, task);
        let mut shown = std::collections::HashSet::new();
        runs.retain(|run| {
            let is_for_caller =
                run.owner == caller.claim.owner || !run.hidden && is_requester(caller, &run.owner.requester);
            let is_shown =
                is_for_caller && (run.task == Some(task) || run.parent.is_some_and(|parent| shown.contains(&parent)));
            shown.extend(is_shown.then_some(run.serial));
            is_shown
        });
        Ok(runs)
    }

    async fn show(self: &Arc<Self>, caller: &Caller, record: &TaskRecord, room: usize) -> Result<Shown, Error> {
        if record.agent.is_plan() {
            return Ok(Shown::Plan(
                self.report_plan(caller, &record.task, record.owner == caller.claim.owner, room).await?,
            ));
        }
        Ok(Shown::Task { agent: record.agent.clone(), outcome: Outcome::of(self, &record.task, room) })
    }
}

/// A run token stands for one run, not for all that its agent has asked for.
fn is_requester(caller: &Caller, requester: &Principal) -> bool {
    caller.run.is_none() && caller.name() == requester
}

impl From<&RunRecord> for SeenRun {
    fn from(run: &RunRecord) -> Self {
        Self {
            run: run.serial.to_string(),
            parent: run.parent.map(|serial| serial.to_string()),
            agent: run.agent.clone(),
            step: run.step.clone(),
            depth: run.depth,
            task_id: run.task,
            outcome: run.end.map(|(outcome, _)| outcome),
            started: Id::time_of_serial(run.serial),
            ended: run.end.map(|(_, ended)| ended),
        }
    }
}
