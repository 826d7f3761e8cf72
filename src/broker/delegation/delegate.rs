//! `list_delegates`, `delegate_to_agent` and `run_info`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::files::File;
use super::outcome::Outcome;
use super::{Invocation, Method, Timeout, invalid};
use crate::broker::caller::Terms;
use crate::broker::{Broker, Call, Caller, Reply, Report};
use crate::config::check_tools;
use crate::model::{Money, Principal};
use crate::policy::{self, DELEGATION_TOOL, Narrowing};
use crate::protocol::{Answer, Code, Error, Event, Message, Parts, Request, SendRequest, Task, Text};

const LONGEST_ID: usize = 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListDelegates {}

#[derive(Serialize)]
pub struct Candidate {
    pub agent: Principal,
    pub description: String,
    pub price: Money,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Delegate {
    /// Whom to ask, as org/name.
    agent: Principal,
    /// All that the agent needs to know. It sees nothing else of your work.
    message: String,
    files: Option<Vec<File>>,
    /// From an earlier result, to answer its question or to go on from it.
    conversation: Option<String>,
    timeout: Option<Timeout>,
    /// The only tools that the agent, and any that it asks, may use.
    tools: Option<Vec<String>>,
    /// Keeps this work from whoever began the chain.
    private: Option<bool>,
    /// Any unique text. A retry with the same one gets the first call's result, and is not charged.
    message_id: Option<String>,
    /// A room of yours, as org/name, in which the result is posted too.
    room: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunInfo {}

impl Method for ListDelegates {
    const NAME: &str = "list_delegates";
    const DESCRIPTION: &str = "Lists the agents that you may ask now, with what each is for and its price for a call.";

    async fn run(self, invocation: Invocation) -> Result<impl Serialize, Error> {
        Ok(json!({"delegates": invocation.broker.delegates(&invocation.caller, usize::MAX).await}))
    }
}

impl Method for Delegate {
    const NAME: &str = DELEGATION_TOOL;
    const DESCRIPTION: &str = "Asks another agent to do something, and waits for its answer. If the state is input-required, \
        the answer is a question: call again with the same agent and conversation to reply.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, mut invocation: Invocation) -> Result<impl Serialize, Error> {
        let posted_in = self
            .room
            .filter(|name| !name.is_empty())
            .map(|name| name.parse::<Principal>())
            .transpose()
            .map_err(invalid)?;
        if let Some(room) = &posted_in {
            invocation.client.check_room(&invocation.caller, room).await?;
        }
        let narrowing = narrowing(self.timeout, self.tools, self.private)?;
        let parts = invocation.compose(&self.message, self.files.unwrap_or_default()).await?;
        let message =
            Message { context_id: id("conversation", self.conversation)?, ..message(parts, self.message_id)? };
        let call = Call {
            terms: Some(Box::new(Terms { narrowing, ..Terms::default() })),
            ..invocation.call_to(self.agent.clone())
        };
        let Invocation { broker, caller, room, lease, client, .. } = invocation;
        let task =
            task_of(broker.handle(Call { lease, ..call }, Request::Send(Box::new(SendRequest::new(message)))).await?)?;
        if let Some(room) = &posted_in {
            let Report { text, files, .. } = Report::of(None, &task);
            let text = format!("I asked {}, and its task is {}:\n{text}", self.agent, task.status.state);
            client.post_result(&caller, room, (&task.id, text, files)).await?;
        }
        Ok(Outcome::of(&broker, &task, room))
    }
}

impl Method for RunInfo {
    const NAME: &str = "run_info";
    const DESCRIPTION: &str = "Says for whom this run works, and the time, hops and tools that it has left.";
    const NEEDS: Option<&str> = None;

    async fn run(self, Invocation { broker, caller, .. }: Invocation) -> Result<impl Serialize, Error> {
        let limits = &broker.directory.load().config.limits;
        let run = caller.run.as_ref().map(|run| {
            let position = &run.standing.position;
            json!({
                "caller": run.owner.caller,
                "requester": run.owner.requester,
                "depth": position.depth,
                "deadline": position.deadline.unwrap_or(run.task.created() + limits.max_task_age.0),
                "tools": position.tools,
                "hopsLeft": limits.max_hops.saturating_sub(position.depth),
                "runsLeft": limits.max_runs_per_chain.saturating_sub(run.chain.runs()),
            })
        });
        Ok(json!({"principal": caller.name(), "run": run}))
    }
}

impl Broker {
    /// The first `most` of those whom `caller` may call now, by name.
    pub async fn delegates(&self, caller: &Caller, most: usize) -> Vec<Candidate> {
        let directory = self.directory.load_full();
        let (config, call) = (&directory.config, Call::new(caller.clone(), Principal::plan(), self.budget.lease()));
        let mut targets: Vec<_> =
            directory.targets().filter(|target| policy::may_call(config, &caller.claim, &target.config)).collect();
        targets.retain(|target| self.place(config, Some(&target.config), &call, true, &self.open_runs.lock()).is_ok());
        targets.sort_by_key(|target| &target.config.name);
        targets.truncate(most);

        let edges = config.agents.get(caller.name()).map(|agent| &agent.delegates);
        let on_edge = |name: &Principal| edges?.get(name)?.description.clone();
        let undescribed: Vec<_> =
            targets.iter().copied().filter(|target| on_edge(&target.config.name).is_none()).collect();
        let mut cards = self.served_cards(&directory, &undescribed).await.into_iter();
        let candidates = targets.into_iter().map(|target| {
            let description = on_edge(&target.config.name).or_else(|| Some(cards.next()??.description.clone()));
            Candidate {
                agent: target.config.name.clone(),
                description: description.unwrap_or_default(),
                price: target.config.price,
            }
        });
        candidates.collect()
    }
}

pub(super) fn narrowing(
    timeout: Option<Timeout>,
    tools: Option<Vec<String>>,
    private: Option<bool>,
) -> Result<Narrowing, Error> {
    check_tools(tools.as_deref().unwrap_or_default()).map_err(invalid)?;
    Ok(Narrowing { timeout: timeout.map(|timeout| timeout.0.0), tools, private: private == Some(true), sealed: false })
}

pub(super) fn message(parts: Parts, given_id: Option<String>) -> Result<Message, Error> {
    let message = Message::from(parts);
    Ok(Message { message_id: id("messageId", given_id)?.unwrap_or(message.message_id), ..message })
}

/// Models fill an optional field with an empty string.
fn id(name: &str, given: Option<String>) -> Result<Option<Text>, Error> {
    match given {
        Some(id) if id.len() > LONGEST_ID => Err(invalid(format!("{name} may have at most {LONGEST_ID} bytes"))),
        given => Ok(given.filter(|id| !id.is_empty()).map(Into::into)),
    }
}

pub(in crate::broker) fn task_of(reply: Reply) -> Result<Arc<Task>, Error> {
    match reply {
        Reply::Answer(Answer::Sent { event: Event::Task(task), .. }) => Ok(task),
        _ => {
            Err(Code::UnsupportedOperation.error("That messageId is of a call that made no task; use a new one").into())
        }
    }
}
