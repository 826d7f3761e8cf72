//! Work that is started under a mandate, and followed by whoever started it.

use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use super::chain::keep_subtree;
use super::delegation::{Progress, SeenRun, Step, StepState, answer, invalid, outputs, task_of};
use super::feed::feed;
use super::keeper::{Command, Until, Watcher};
use super::tasks::task_not_found;
use super::{Broker, Mandate};
use crate::model::{Id, Principal, RunRecord};
use crate::protocol::{Error, Event, Message, Parts, Request, SendRequest, Task, TaskState, Text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Queued,
    Working,
    WaitingForInput,
    Done,
    Failed,
}

/// How far one agent's part of the work is.
pub struct Report {
    pub stage: Stage,
    pub task: Option<Id>,
    /// Its answer or question, or why there is none.
    pub text: String,
    pub files: Parts,
}

impl Report {
    pub(super) fn of(id: Option<Id>, task: &Task) -> Self {
        let stage = match task.status.state {
            TaskState::Completed => Stage::Done,
            state if state.is_terminal() => Stage::Failed,
            state if state.is_interrupted() => Stage::WaitingForInput,
            _ => Stage::Working,
        };
        let mut files = Parts::default();
        outputs(task).filter(|_| stage == Stage::Done).for_each(|output| files.append(&output.parts.attachments()));
        Self { stage, task: id, text: if stage.is_over() { answer(task) } else { String::new() }, files }
    }
}

impl Stage {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Queued | Self::Working)
    }
}

impl Broker {
    /// Returns the task. The same message again returns the same task.
    pub async fn assign(self: &Arc<Self>, mandate: &Mandate, agent: &Principal, message: Message) -> Result<Id, Error> {
        let call = self.call_under(mandate, agent.clone()).await?;
        if let Some(target) = self.directory.load_full().target(agent) {
            self.check_requester(&call, &target.config).await?;
        }
        id_of(&*task_of(self.handle(call, Request::Send(early(message))).await?)?)
    }

    /// The same for a plan. Each part comes with the number of its stage, and follows all of the stage before.
    pub async fn assign_in_order(
        self: &Arc<Self>,
        mandate: &Mandate,
        message_id: Text,
        parts: &[(usize, Principal, Parts)],
    ) -> Result<Id, Error> {
        let (call, directory) = (self.call_under(mandate, Principal::plan()).await?, self.directory.load_full());
        let (id_at, mut steps) = (|index: usize| Text::from((index + 1).to_string()), Vec::new());
        for (index, (stage, agent, content)) in parts.iter().enumerate() {
            let before = parts.iter().enumerate().filter(|(_, (other, ..))| other + 1 == *stage);
            steps.push(Step::plain(
                id_at(index),
                agent.clone(),
                content,
                before.map(|(index, _)| id_at(index)).collect(),
            ));
        }
        let message = Message { message_id, ..Parts::data(&to_raw_value(&steps).map_err(invalid)?).into() };
        if !self.is_repeat(&call, &message).await? {
            call.caller.check_proof(&directory.config)?;
            for target in parts.iter().filter_map(|(_, agent, _)| directory.target(agent)).collect::<Vec<_>>() {
                self.check_requester(&self.call_under(mandate, target.config.name.clone()).await?, &target.config)
                    .await?;
            }
            self.check_steps(&directory, &call, &steps).await?;
        }
        id_of(&*task_of(self.send(&directory, None, call, early(message), false).await?)?)
    }

    /// An item at once, and whenever [`Self::reports`] may have changed. It ends early if the task's keeper does.
    pub fn changes_in(self: &Arc<Self>, task: Id, is_plan: bool) -> impl Stream<Item = ()> + use<> {
        let (writer, feed) = feed();
        self.tell(task, Command::Subscribe(Watcher::stream(writer, Until::TaskStops, None)));
        let matters = move |event: &Event| {
            is_plan || matches!(event, Event::Task(_)) || event.status().is_some_and(|status| status.state.ends_run())
        };
        feed.into_stream().filter(move |event| std::future::ready(event.as_deref().ok().is_none_or(matters))).map(drop)
    }

    /// One for a task, and one for each step of a plan that has reported.
    pub async fn reports(self: &Arc<Self>, task: Id) -> Result<Vec<Report>, Error> {
        let record = self.read_task_afresh(task).await?.ok_or_else(task_not_found)?;
        if !record.agent.is_plan() {
            return Ok(vec![Report::of(Some(task), &record.task)]);
        }
        let mut reports = Vec::new();
        for mut step in record.task.artifacts.values().filter_map(|artifact| artifact.parts.to_data::<Progress>()) {
            if step.state == StepState::Working && record.has_ended() {
                let is_its = |run: &RunRecord| run.parent == Some(task.serial()) && run.step.as_ref() == Some(&step.id);
                let begun = self.store.chains_of(task).await?.into_iter().filter(is_its).find_map(|run| run.task);
                reports.push(Report {
                    stage: Stage::Failed,
                    task: begun,
                    text: String::new(),
                    files: Parts::default(),
                });
                continue;
            }
            step.stop_with(record.task.status.state);
            let served = if let Some(id) = step.task_id { self.read_task(id).await? } else { None };
            let stage = match step.state {
                StepState::Pending => Stage::Queued,
                StepState::Working => Stage::Working,
                _ => Stage::Failed,
            };
            let unserved =
                || Report { stage, task: None, text: step.error.clone().unwrap_or_default(), files: Parts::default() };
            reports.push(served.map_or_else(unserved, |served| Report::of(Some(served.id), &served.task)));
        }
        if reports.is_empty() && record.has_ended() { Err(task_not_found()) } else { Ok(reports) }
    }

    /// The runs of a task and beneath it that `org`'s own callers made in the open, each with what its agent said.
    pub async fn work_within(
        self: &Arc<Self>,
        org: &str,
        task: Id,
        most: usize,
    ) -> Result<Vec<(SeenRun, String)>, Error> {
        let mut runs = self.store.chains_of(task).await?;
        keep_subtree(&mut runs, task);
        let (mut shown, mut seen) = (Vec::new(), Vec::new());
        for run in runs.iter().filter(|run| !run.hidden && run.owner.caller.org() == org) {
            if run.task == Some(task) || run.parent.is_some_and(|parent| shown.contains(&parent)) {
                let record = if let Some(id) = run.task.filter(|_| !run.agent.is_plan()) {
                    self.read_task(id).await?
                } else {
                    None
                };
                shown.push(run.serial);
                seen.push((
                    run.into(),
                    record.map(|record| answer(&record.task).chars().take(most).collect()).unwrap_or_default(),
                ));
            }
        }
        Ok(seen)
    }
}

fn early(message: Message) -> Box<SendRequest> {
    Box::new(SendRequest { return_immediately: true, ..SendRequest::new(message) })
}

fn id_of(task: &Task) -> Result<Id, Error> {
    task.id.parse().map_err(|_| task_not_found())
}
