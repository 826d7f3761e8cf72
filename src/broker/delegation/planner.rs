//! Carries out a plan. To its keeper this is an agent like any other, which reports each step as an artifact.
//!
//! It keeps nothing that the store does not have: the plan is its task's first message, and each step's run is
//! committed, under the step's id, before it is sent. So after a restart it starts again and finds what was begun.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{mpsc, oneshot};

use super::Timeout;
use super::delegate::{narrowing, task_of};
use super::files::check_size;
use super::outcome::{answer, outputs};
use crate::broker::admission::stopping;
use crate::broker::caller::Terms;
use crate::broker::keeper::{Command, Watcher};
use crate::broker::open_runs::OpenRun;
use crate::broker::{Broker, Call, Caller, Reply};
use crate::model::{Id, Principal, Reason, RunOutcome, RunRecord};
use crate::protocol::{
    Answer, Artifact, Code, Encode, Error, Event, History, Message, Parts, Request, SendRequest, Status, Task,
    TaskState, Text, Version,
};
use crate::upstream::{Exchange, Fault, Passed};

const LONGEST_ERROR: usize = 500;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(in crate::broker) struct Step {
    pub id: Text,
    pub agent: Principal,
    pub parts: Box<RawValue>,
    pub after: indexmap::IndexSet<Text>,
    pub(super) timeout: Option<Timeout>,
    pub tools: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::broker) struct Progress {
    pub id: Text,
    pub agent: Principal,
    pub state: StepState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(in crate::broker) enum StepState {
    Pending,
    Working,
    Completed,
    Failed,
    Blocked,
    Canceled,
}

struct Planner {
    broker: Arc<Broker>,
    run: Arc<OpenRun>,
    headers: HeaderMap,
    is_resumed: bool,
}

impl Step {
    pub fn plain(id: Text, agent: Principal, parts: &Parts, after: indexmap::IndexSet<Text>) -> Self {
        let parts = serde_json::from_slice(&parts.to_json(Version::V1_0)).unwrap_or_default();
        Self { id, agent, parts, after, timeout: None, tools: None }
    }
}

impl Progress {
    /// A plan that was canceled did not get to say so of its steps.
    pub fn stop_with(&mut self, plan: TaskState) {
        if plan.is_terminal() && matches!(self.state, StepState::Pending | StepState::Working) {
            self.state = StepState::Canceled;
        }
    }
}

impl Broker {
    pub(in crate::broker) fn carry_out_plan(
        self: &Arc<Self>,
        run: Arc<OpenRun>,
        task: &Task,
        passed: Option<Arc<Passed>>,
        is_resumed: bool,
    ) -> Exchange {
        let steps: Vec<Step> = task.history.first().and_then(|plan| plan.parts.to_data()).unwrap_or_default();
        // What has been reported as over stays so, even if a step's question has been answered since.
        let progress = steps.iter().map(|step| {
            let stored = task.artifacts.get(&step.id).and_then(|artifact| artifact.parts.to_data::<Progress>());
            let pending = || Progress {
                id: step.id.clone(),
                agent: step.agent.clone(),
                state: StepState::Pending,
                task_id: None,
                error: None,
            };
            stored
                .filter(|stored| matches!(stored.state, StepState::Failed | StepState::Blocked))
                .unwrap_or_else(pending)
        });
        let progress = progress.collect();
        let planner = Planner {
            broker: self.clone(),
            run,
            headers: passed.map(|passed| passed.to_map()).unwrap_or_default(),
            is_resumed,
        };
        Exchange::spawned(|reports| planner.carry_out(steps, progress, reports))
    }

    pub(in crate::broker) async fn run_of_step(
        &self,
        within: &OpenRun,
        step: &str,
    ) -> Result<Option<RunRecord>, Error> {
        let is_its = |run: &RunRecord| {
            let was_put_off = run.end.is_some_and(|(outcome, _)| outcome == RunOutcome::Refused(Reason::Overloaded));
            run.parent == Some(within.serial) && run.step.as_deref() == Some(step) && !was_put_off
        };
        Ok(self.store.chains_of(within.task).await?.into_iter().find(is_its))
    }
}

impl Planner {
    async fn carry_out(
        self,
        steps: Vec<Step>,
        mut progress: Vec<Progress>,
        reports: mpsc::UnboundedSender<Result<Event, Fault>>,
    ) {
        let (mut results, mut running) = (HashMap::new(), FuturesUnordered::new());
        loop {
            while let Some((index, blocker)) = next_to_decide(&steps, &progress) {
                let step = &steps[index];
                if let Some(blocker) = blocker {
                    (progress[index].state, progress[index].error) =
                        (StepState::Blocked, Some(format!("step {blocker} did not complete")));
                } else {
                    progress[index].state = StepState::Working;
                    let inputs =
                        step.after.iter().filter_map(|id| Some((id.clone(), results.get(id).cloned()?))).collect();
                    running.push(self.serve(step, inputs).map(move |result| (index, result)));
                }
            }
            let _ = reports.send(Ok(snapshot(&progress, running.is_empty())));
            let Some((index, result)) = running.next().await else { return };
            let step = &mut progress[index];
            match result {
                Ok(task) => {
                    step.state = if task.status.state == TaskState::Completed {
                        StepState::Completed
                    } else {
                        StepState::Failed
                    };
                    step.task_id = task.id.parse().ok();
                    results.insert(step.id.clone(), task);
                }
                Err(error) => {
                    (step.state, step.error) =
                        (StepState::Failed, Some(error.to_string().chars().take(LONGEST_ERROR).collect()))
                }
            }
        }
    }

    /// Waits out an overloaded or stopping gateway, which says nothing about the step.
    async fn serve(&self, step: &Step, inputs: Vec<(Text, Arc<Task>)>) -> Result<Arc<Task>, Error> {
        let (mut may_have_begun, mut pause) = (self.is_resumed, FIRST_RETRY);
        loop {
            let attempt = async {
                match if may_have_begun { self.broker.run_of_step(&self.run, &step.id).await? } else { None } {
                    Some(run) => self.join(run).await,
                    None => self.send(step, &inputs).await,
                }
            };
            match attempt.await {
                Err(error) if error.reason() == Some(Reason::Overloaded) => tokio::time::sleep(pause).await,
                result => return task_of(result?),
            }
            (may_have_begun, pause) = (true, LONGEST_RETRY.min(2 * pause));
        }
    }

    async fn join(&self, run: RunRecord) -> Result<Reply, Error> {
        let Some(task) = run.task else {
            let outcome = run.end.map_or(RunOutcome::Error, |(outcome, _)| outcome);
            return Err(Code::Internal
                .error(format!("{outcome}: the step was not taken before the gateway restarted"))
                .into());
        };
        let (responder, answer) = oneshot::channel();
        let watcher = Watcher::Waiter { responder, returns_early: false, caller: Some(self.caller()) };
        self.broker
            .tell(task, Command::Join(Box::new(self.broker.joiner(run.serial, &self.caller(), run.agent)), watcher));
        Ok(Reply::Answer(Answer::Sent {
            event: answer.await.unwrap_or_else(|_| Err(stopping().into()))?,
            history: History::AfterUpload,
        }))
    }

    async fn send(&self, step: &Step, inputs: &[(Text, Arc<Task>)]) -> Result<Reply, Error> {
        let mut parts = Parts::from_json(step.parts.get()).map_err(super::invalid)?;
        let (directory, mut lease) = (self.broker.directory.load_full(), self.broker.budget.lease());
        for (id, task) in inputs {
            // Only the step's id is given, since a peer is not to learn the names of siblings.
            parts.append(&Parts::text(&format!("\n\nThe result of step {id}:\n{}", answer(task))));
            outputs(task).for_each(|output| parts.append(&output.parts.attachments()));
            check_size(&parts, &directory.config.limits)?;
        }
        lease.try_grow(parts.size(), directory.config.limits.max_buffered.0)?;
        let message = Message { message_id: format!("{}/{}", self.run.task, step.id).into(), ..parts.into() };
        let terms = Some(Box::new(Terms {
            narrowing: narrowing(step.timeout, step.tools.clone(), None)?,
            step: Some(step.id.clone()),
            ..Terms::default()
        }));
        let call =
            Call { terms, ..self.broker.call_with_headers(self.caller(), step.agent.clone(), &self.headers, lease) };
        self.broker.handle(call, Request::Send(Box::new(SendRequest::new(message)))).await
    }

    /// Steps are calls of whoever made the plan.
    fn caller(&self) -> Caller {
        self.broker.caller_within(&self.run, &self.run.owner.caller)
    }
}

/// A pending step that can start, or that never can, with the step that blocks it.
fn next_to_decide(steps: &[Step], progress: &[Progress]) -> Option<(usize, Option<Text>)> {
    let mut pending = steps.iter().enumerate().filter(|(index, _)| progress[*index].state == StepState::Pending);
    pending.find_map(|(index, step)| {
        let mut before = progress.iter().filter(|other| step.after.contains(&other.id));
        match before.clone().find(|other| matches!(other.state, StepState::Failed | StepState::Blocked)) {
            Some(blocker) => Some((index, Some(blocker.id.clone()))),
            None => before.all(|other| other.state == StepState::Completed).then_some((index, None)),
        }
    })
}

fn snapshot(progress: &[Progress], is_over: bool) -> Event {
    let state = match progress.iter().all(|step| step.state == StepState::Completed) {
        _ if !is_over => TaskState::Working,
        true if !progress.is_empty() => TaskState::Completed,
        _ => TaskState::Failed,
    };
    let artifacts = progress
        .iter()
        .filter_map(|step| Some((step.id.clone(), Artifact::new(&step.id, Parts::data(&to_raw_value(step).ok()?)))));
    Event::Task(Arc::new(Task { status: Status::new(state, None), artifacts: artifacts.collect(), ..Task::default() }))
}
