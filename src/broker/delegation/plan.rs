//! `delegate_plan`: checking a plan, starting it, and reporting on it.

use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use super::delegate::{message, narrowing, task_of};
use super::files::File;
use super::outcome::Outcome;
use super::planner::{Progress, Step};
use super::{Invocation, Method, Timeout, check_files, invalid};
use crate::broker::caller::Terms;
use crate::broker::{Broker, Call, Caller};
use crate::model::{Principal, Reason, Timestamp, is_word};
use crate::policy::{self, Ask};
use crate::protocol::{Error, Parts, SendRequest, Task, TaskState, Text};
use crate::upstream::{Directory, Passed};

pub const MOST_STEPS: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Plan {
    steps: Vec<GivenStep>,
    /// For the whole plan.
    timeout: Option<Timeout>,
    /// Keeps this work from whoever began the chain.
    private: Option<bool>,
    /// False returns at once. get_task then shows how far the plan is.
    wait: Option<bool>,
    /// Any unique text. A retry with the same one joins the first call's plan.
    message_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GivenStep {
    /// A short name for the step, such as review.
    id: String,
    /// Whom to ask, as org/name.
    agent: Principal,
    message: String,
    /// The ids of the steps whose results it needs. It starts when they have completed.
    after: Option<Vec<String>>,
    files: Option<Vec<File>>,
    timeout: Option<Timeout>,
    /// The only tools that the agent, and any that it asks, may use.
    tools: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    task_id: Text,
    state: TaskState,
    steps: Vec<StepReport>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum StepReport {
    Served {
        id: Text,
        agent: Principal,
        #[serde(flatten)]
        outcome: Outcome,
    },
    Other(Progress),
}

impl Method for Plan {
    const NAME: &str = "delegate_plan";
    const DESCRIPTION: &str = "Has several agents work at once or in order, and waits for all of them. Steps run in parallel \
        unless `after` orders them. A step gets the answers and files of the steps that it names there, and is blocked if \
        one of those does not complete.";
    const IS_READ_ONLY: bool = false;
    const NEEDS: Option<&str> = Some(Self::NAME);

    async fn run(self, mut invocation: Invocation) -> Result<impl Serialize, Error> {
        check_order(&self.steps)?;
        let (mut steps, mut file_sizes) = (Vec::new(), Vec::new());
        for GivenStep { id, agent, message, after, files, timeout, tools } in self.steps {
            narrowing(timeout, tools.clone(), None)?;
            let parts = invocation.compose(&message, files.unwrap_or_default()).await?;
            file_sizes.extend(parts.file_sizes());
            let after = after.into_iter().flatten().map(Into::into).collect();
            steps.push(Step { timeout, tools, ..Step::plain(id.into(), agent, &parts, after) });
        }
        let terms =
            Some(Box::new(Terms { narrowing: narrowing(self.timeout, None, self.private)?, ..Terms::default() }));
        let (call, Invocation { broker, caller, headers, room, lease, .. }) =
            (invocation.call_to(Principal::plan()), invocation);
        let directory = broker.directory.load_full();
        let targets = steps.iter().filter_map(|step| directory.target(&step.agent));
        let forwarded: Vec<_> = targets.flat_map(|target| target.config.forward_headers.clone()).collect();
        let call = Call { terms, passed: Passed::from_request(&headers, &forwarded), ..call };
        if let Err(refusal) = check_files(&file_sizes, &directory.config.limits) {
            return Err(broker.refuse(&directory, &call, refusal).await);
        }

        let message = message(Parts::data(&to_raw_value(&steps).map_err(invalid)?), self.message_id)?;
        // A retry is not checked again: its own steps have used the chain's room.
        if !broker.is_repeat(&call, &message).await? {
            broker.check_steps(&directory, &call, &steps).await?;
        }
        drop(steps);
        let request =
            Box::new(SendRequest { return_immediately: self.wait == Some(false), ..SendRequest::new(message) });
        let task = task_of(broker.send(&directory, None, Call { lease, ..call }, request, false).await?)?;
        broker.report_plan(&caller, &task, true, room).await
    }
}

fn check_order(steps: &[GivenStep]) -> Result<(), Error> {
    if !(1..=MOST_STEPS).contains(&steps.len()) {
        return Err(invalid(format!("a plan has 1 to {MOST_STEPS} steps")));
    }
    let mut ids = HashSet::new();
    if let Some(step) = steps.iter().find(|step| !is_word(&step.id) || !ids.insert(&step.id)) {
        let id: String = step.id.chars().take(100).collect();
        return Err(invalid(format!(
            "the step id {id:?} must be unique, and 1 to 64 letters, digits or any of . _ - @ +"
        )));
    }
    for step in steps {
        if step.after.as_ref().is_some_and(|after| after.len() > MOST_STEPS) {
            return Err(invalid(format!("step {} comes after more steps than a plan can have", step.id)));
        }
        if let Some(unknown) = step.after.iter().flatten().find(|id| !ids.contains(id)) {
            let unknown: String = unknown.chars().take(100).collect();
            return Err(invalid(format!("step {} comes after {unknown:?}, which is no step of this plan", step.id)));
        }
    }
    while let Some(ready) =
        steps.iter().find(|step| ids.contains(&step.id) && !step.after.iter().flatten().any(|id| ids.contains(id)))
    {
        ids.remove(&ready.id);
    }
    let stuck: Vec<_> = steps.iter().filter(|step| ids.contains(&step.id)).map(|step| step.id.as_str()).collect();
    if stuck.is_empty() {
        Ok(())
    } else {
        Err(invalid(format!("these steps wait for each other in a cycle, or for one: {}", stuck.join(", "))))
    }
}

impl Broker {
    /// Refuses the plan if any of its steps would be refused now.
    pub(in crate::broker) async fn check_steps(
        self: &Arc<Self>,
        directory: &Directory,
        plan: &Call,
        steps: &[Step],
    ) -> Result<(), Error> {
        let (config, claim) = (&directory.config, &plan.caller.claim);
        let placed = self.place(config, None, plan, true, &self.open_runs.lock());
        let position = match placed {
            Ok(position) => position,
            Err(refusal) => return Err(self.refuse(directory, plan, refusal).await),
        };
        let runs_with_plan = plan.caller.run.as_ref().map_or(0, |run| run.chain.runs()) + 1;
        for (step, runs) in steps.iter().zip(runs_with_plan..) {
            let call = Call::new(plan.caller.clone(), step.agent.clone(), self.budget.lease());
            let target = match self.authorize(directory, &call.caller, &call.agent) {
                Ok(target) => Some(&*target.config),
                Err(denial) => return Err(self.deny(directory, &call, denial).await.into()),
            };
            let ask = Ask {
                claim,
                target,
                parent: Some((&position, runs)),
                vouched: None,
                inferred_depth: 0,
                stated_depth: None,
                blocks: true,
                narrowing: None,
            };
            if let Err(refusal) = policy::place(config, &ask, Timestamp::now()) {
                return Err(self.refuse(directory, &call, refusal).await);
            }
        }
        Ok(())
    }

    pub(super) async fn report_plan(
        self: &Arc<Self>,
        caller: &Caller,
        plan: &Task,
        is_owner: bool,
        room: usize,
    ) -> Result<Report, Error> {
        let mut steps = Vec::new();
        for mut progress in plan.artifacts.values().filter_map(|artifact| artifact.parts.to_data::<Progress>()) {
            let served = match progress.task_id {
                Some(id) => match self.readable_task(caller, &id.to_text()).await {
                    Err(error) if error.reason() == Some(Reason::Overloaded) => return Err(error),
                    read => read.ok(),
                },
                None => None,
            };
            steps.push(match served {
                Some(served) => {
                    let outcome = Outcome::of(self, &served.task, room / plan.artifacts.len());
                    StepReport::Served { id: progress.id, agent: progress.agent, outcome }
                }
                None => {
                    progress.stop_with(plan.status.state);
                    progress.error.take_if(|_| !is_owner);
                    StepReport::Other(progress)
                }
            });
        }
        Ok(Report { task_id: plan.id.clone(), state: plan.status.state, steps })
    }
}
