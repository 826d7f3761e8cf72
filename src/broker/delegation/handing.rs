//! `handoff_request` and `handoff_release`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Invocation, Method, Timeout, invalid};
use crate::broker::handoff::{Origin, check_size};
use crate::broker::tasks::task_not_found;
use crate::model::{Channel, Handback, Handoff, Principal, Reason, Receiver, Releaser};
use crate::protocol::{Code, Error};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    /// agent for another agent. Any other reaches a person.
    channel: Channel,
    /// For the channel agent: whom, as org/name.
    agent: Option<String>,
    /// Why, in a sentence.
    reason: Option<String>,
    /// What the receiver needs to know beyond the conversation itself.
    context: Option<String>,
    /// How long the conversation may be silent before it comes back to you.
    timeout: Option<Timeout>,
    /// In a bridge you pay the receiver. In a transfer the caller does, and you drop out.
    mode: Option<Mode>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Bridge,
    Transfer,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {
    /// What you have found out, by name.
    values: Option<serde_json::Map<String, serde_json::Value>>,
    /// What the first agent needs to know to go on.
    context: Option<String>,
}

impl Method for Request {
    const NAME: &str = "handoff_request";
    const DESCRIPTION: &str = "Hands this conversation to another agent or to a person, who answers the caller's later \
        messages until it is released. Still finish your present answer, and tell the caller.";
    const IS_READ_ONLY: bool = false;
    const NEEDS: Option<&str> = Some(Self::NAME);

    async fn run(self, invocation: Invocation) -> Result<impl Serialize, Error> {
        let (broker, is_transfer) = (&invocation.broker, self.mode == Some(Mode::Transfer));
        let run = invocation.caller.run.clone().ok_or_else(needs_run)?;
        // Models fill an optional field with an empty string.
        let receiver = match (self.channel, self.agent.filter(|name| !name.is_empty())) {
            (Channel::Agent, Some(name)) => Receiver::Agent(name.parse::<Principal>().map_err(invalid)?),
            (channel, None) if channel != Channel::Agent && !is_transfer => Receiver::Person(channel),
            _ => return Err(invalid("the channel agent needs agent, and only it takes agent or a transfer")),
        };
        let (reason, notes) = (self.reason.unwrap_or_default(), self.context.unwrap_or_default());
        check_size(reason.len() + notes.len())?;

        let (directory, call) =
            (broker.directory.load_full(), invocation.call_to(receiver.agent().unwrap_or(&run.agent).clone()));
        let Some(first) = directory.config.agents.get(&run.agent).filter(|first| first.handoff.contains(&self.channel))
        else {
            let advice = format!("{} may not hand off by that channel; add it to its handoff list", run.agent);
            return Err(broker.refuse(&directory, &call, Reason::ToolDenied.because(advice)).await);
        };
        let record = broker.read_task_afresh(run.task).await?.ok_or_else(task_not_found)?;
        if !record.resumable {
            return Err(cannot("nobody can come back to this conversation, since an anonymous caller chose its id"));
        }
        let usual = broker.new_handoff(first, record.thread(), run.task, receiver);
        // The first agent may itself have been given the conversation at a lower price than its own.
        let paid = run
            .standing
            .receives
            .as_ref()
            .and_then(|own| own.transfer_price)
            .map_or(first.price, |cap| cap.min(first.price));
        let patience = self.timeout.map_or(usual.patience, |timeout| timeout.0.0);
        let handoff = Handoff { reason, notes, patience, transfer_price: is_transfer.then_some(paid), ..usual };
        broker.check_start(&directory, &call, &handoff).await?;
        let open = broker.hand_off(handoff.clone(), &run, None).await?;
        if !open.is_like(&handoff) {
            return Err(cannot(&format!("this conversation is already handed to {}", open.receiver)));
        }
        Ok(json!({"handoffId": open.id, "to": open.receiver}))
    }
}

impl Method for Release {
    const NAME: &str = "handoff_release";
    const DESCRIPTION: &str =
        "Gives a conversation that was handed to you back to its first agent. Still finish your present answer.";
    const IS_READ_ONLY: bool = false;
    const NEEDS: Option<&str> = None;

    async fn run(self, Invocation { broker, caller, .. }: Invocation) -> Result<impl Serialize, Error> {
        let run = caller.run.ok_or_else(needs_run)?;
        let handoff =
            run.standing.receives.as_ref().ok_or_else(|| cannot("this run's conversation was not handed to you"))?;
        let back = Handback { values: self.values.unwrap_or_default(), notes: self.context.unwrap_or_default() };
        check_size(json!(back.values).to_string().len() + back.notes.len())?;
        match broker.release((&handoff.thread, handoff.id), Releaser::Receiver, back, &Origin::default()).await? {
            true => Ok(json!({"released": true})),
            false => Err(cannot("the conversation has already gone back, so its agent will not be told this")),
        }
    }
}

fn needs_run() -> Error {
    Reason::LinkRequired
        .because("a handoff is of a run's conversation; send its Legate-Run token as the bearer credential")
        .into()
}

fn cannot(why: &str) -> Error {
    Code::UnsupportedOperation.error(format!("That cannot be done: {why}")).into()
}
