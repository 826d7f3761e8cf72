//! Decides who answers a message: its agent, or someone to whom the conversation has been or must now be handed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::to_raw_value;

use super::Origin;
use super::relay::as_fault;
use crate::broker::open_runs::OpenRun;
use crate::broker::{Broker, Call};
use crate::config::AgentConfig;
use crate::model::{Handback, Handoff, Id, Receiver, Releaser, RunRecord, Thread, Timestamp};
use crate::policy;
use crate::protocol::{Code, Error, Message, Parts};
use crate::upstream::Directory;

const RELEASE_COMMAND: &str = "/release";
/// How far back a turn that reached the agent is looked for, to know that it has been told of a release.
const TURNS_LOOKED_AT: usize = 20;

/// How the gateway serves a run in its agent's place. It is stored with the run.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::broker) enum Detour {
    To(Arc<Handoff>),
    /// The message only asks for the release of this handoff.
    Back(Arc<Handoff>),
}

#[derive(Default)]
pub(in crate::broker) struct Routed {
    pub detour: Option<Detour>,
    /// The handoff is yet to be made, if the message is admitted.
    escalates: bool,
    /// What the first agent is told with this message, which is its first since a release.
    pub handback: Parts,
}

impl Detour {
    /// The first agent has dropped out of a transfer, and so costs nothing and is no hop.
    pub fn is_transfer(&self) -> bool {
        matches!(self, Self::To(handoff) if handoff.is_transfer())
    }

    /// The conversation in which the run waits for a person.
    pub fn waits_in(&self) -> Option<&Thread> {
        match self {
            Self::To(handoff) if handoff.receiver.agent().is_none() => Some(&handoff.thread),
            _ => None,
        }
    }

    pub fn is_free(&self) -> bool {
        self.is_transfer() || matches!(self, Self::Back(_))
    }
}

impl Broker {
    /// An agent that may no longer hand off can still have conversations that it did.
    pub(in crate::broker) fn may_have_handoffs(&self, agent: &AgentConfig) -> bool {
        agent.may_hand_off() || self.once_handing.load().contains(&agent.name)
    }

    pub(in crate::broker) async fn route(
        &self,
        agent: &AgentConfig,
        thread: Thread,
        task: Id,
        message: &Message,
    ) -> Result<Routed, Error> {
        let is_ongoing = message.context_id.is_some() || message.task_id.is_some();
        let latest = if is_ongoing { self.latest_handoff(&thread).await? } else { None };
        let latest = latest.map(|latest| Arc::new(latest.value));
        if latest.is_none() && !agent.may_hand_off() {
            return Ok(Routed::default());
        }
        if message.parts.has_data_member("handback") {
            let advice =
                "Invalid params: at this agent, only the gateway sends a data part with the member \"handback\"";
            return Err(Code::InvalidParams.error(advice).into());
        }
        let text = message.parts.to_text();
        if let Some(open) = latest.clone().filter(|handoff| handoff.is_open()) {
            let detour =
                if text.trim().eq_ignore_ascii_case(RELEASE_COMMAND) { Detour::Back(open) } else { Detour::To(open) };
            return Ok(Routed { detour: Some(detour), ..Routed::default() });
        }
        let release = latest.as_ref().and_then(|handoff| Some((handoff, handoff.release.as_ref()?)));
        let wanted = agent
            .escalate
            .iter()
            .filter_map(|rule| rule.unresolved_turns)
            .chain(release.map(|_| TURNS_LOOKED_AT))
            .max();
        let mut runs = match wanted.filter(|_| is_ongoing) {
            Some(count) => self.store.runs_in(&thread, count).await?,
            None => Vec::new(),
        };
        runs.retain(|run| release.is_none_or(|(_, release)| run.serial > release.serial));

        let untold = release.filter(|_| !runs.iter().any(|run| run.charged || run.end.is_none()));
        let is_unresolved = |run: &&RunRecord| run.end.is_some_and(|(outcome, _)| outcome.is_unresolved());
        if let Some((rule, reason)) =
            policy::escalation(&agent.escalate, &text, runs.iter().take_while(is_unresolved).count())
        {
            let untold = untold.map(|(_, release)| release.handback.clone()).unwrap_or_default();
            let handoff = Handoff { reason, untold, ..self.new_handoff(agent, thread, task, rule.to.clone()) };
            return Ok(Routed { detour: Some(Detour::To(handoff.into())), escalates: true, ..Routed::default() });
        }
        let news = untold.and_then(|(handoff, release)| {
            let mut told =
                json!({"from": handoff.receiver, "releasedBy": release.by, "values": release.handback.values, "context": release.handback.notes});
            if !handoff.unsent.is_empty() {
                told["unsent"] = handoff.unsent.iter().map(|reply| reply.text.as_str()).collect();
            }
            to_raw_value(&json!({"handback": told})).ok()
        });
        Ok(Routed { handback: news.map(|news| Parts::data(&news)).unwrap_or_default(), ..Routed::default() })
    }

    /// Makes the change that an admitted message asks for.
    pub(in crate::broker) async fn turn_aside(
        self: &Arc<Self>,
        routed: &Routed,
        run: &Arc<OpenRun>,
        message: &Message,
    ) -> Result<(), Error> {
        match &routed.detour {
            Some(Detour::To(new)) if routed.escalates => {
                if let Some(receiver) = new.receiver.agent() {
                    let first = self.first_agents_call(run, receiver);
                    let checked = self.check_start(&self.directory.load_full(), &first, new).await;
                    checked.map_err(|error| as_fault(&error).for_caller(&run.agent))?;
                }
                self.hand_off(Handoff::clone(new), run, Some(message)).await.map(drop)
            }
            Some(Detour::Back(open)) => self
                .release((&open.thread, open.id), Releaser::Caller, Handback::default(), &Origin::default())
                .await
                .map(drop),
            _ => Ok(()),
        }
    }

    /// Refuses a handoff whose first message would be refused. `first` is the first agent's call to the receiver.
    pub(in crate::broker) async fn check_start(
        self: &Arc<Self>,
        directory: &Directory,
        first: &Call,
        handoff: &Handoff,
    ) -> Result<(), Error> {
        if handoff.receiver.agent().is_none() {
            return Ok(());
        }
        let target = self.authorize_relay(directory, first, handoff).await?;
        let placed = self.place(&directory.config, Some(&target.config), first, true, &self.open_runs.lock());
        match placed {
            Ok(_) => Ok(()),
            Err(refusal) => Err(self.refuse(directory, first, refusal).await),
        }
    }

    pub(in crate::broker) fn new_handoff(
        &self,
        agent: &AgentConfig,
        thread: Thread,
        task: Id,
        receiver: Receiver,
    ) -> Handoff {
        let destination = agent.destinations.iter().find(|(channel, _)| *channel == receiver.channel());
        Handoff {
            id: self.ids.next(Timestamp::now()),
            thread,
            task,
            patience: receiver.usual_patience(),
            receiver,
            transfer_price: None,
            reason: String::new(),
            notes: String::new(),
            untold: Handback::default(),
            release: None,
            destination: destination.map(|(_, name)| name.clone()),
            moved_from: Vec::new(),
            unsent: Vec::new(),
            look_again: Timestamp::default(),
        }
    }
}
