//! Passes a run's message on to the agent that has its conversation, and that agent's events back.
//!
//! As with a plan's step, the onward run is committed before it is sent, and found again after a restart.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use serde_json::value::to_raw_value;
use tokio::sync::mpsc;

use super::Detour;
use super::inbox::status;
use crate::broker::caller::Terms;
use crate::broker::feed::{Feed, feed};
use crate::broker::identity::Proof;
use crate::broker::keeper::{Command, Until, Watcher};
use crate::broker::open_runs::OpenRun;
use crate::broker::{Broker, Call, Caller};
use crate::model::{Handoff, Owner, Principal, Reason};
use crate::policy::{self, Claim};
use crate::protocol::{Error, Event, Message, Parts, ProtocolError, Role, SendRequest, Task, TaskState};
use crate::upstream::{Directory, Exchange, Fault, Passed, Target};

const STEP: &str = "handoff";
const RELEASED: &str = "The conversation is back with the agent.";
const RETRY: Duration = Duration::from_millis(500);

struct Relay {
    broker: Arc<Broker>,
    run: Arc<OpenRun>,
    handoff: Arc<Handoff>,
    receiver: Principal,
    request: Box<SendRequest>,
    passed: Option<Arc<Passed>>,
}

impl Broker {
    pub(in crate::broker) fn take_detour(
        self: &Arc<Self>,
        (run, detour): (&Arc<OpenRun>, &Detour),
        request: Box<SendRequest>,
        passed: Option<Arc<Passed>>,
        is_resumed: bool,
    ) -> Exchange {
        let Detour::To(handoff) = detour else {
            let end = status(TaskState::Completed, Some(Message::new(Role::Agent, RELEASED)));
            return Exchange::own(stream::iter([Ok(end)]).boxed());
        };
        let Some(receiver) = handoff.receiver.agent().cloned() else { return self.wait_for_person(handoff, run.task) };
        let relay =
            Relay { broker: self.clone(), run: run.clone(), handoff: handoff.clone(), receiver, request, passed };
        Exchange::spawned(|events| relay.pass_on(events, is_resumed))
    }

    /// Whether the first agent, acting as `first`, may pass this conversation's messages to the receiver now.
    pub(in crate::broker) fn may_relay<'a>(
        &self,
        directory: &'a Directory,
        first: &Call,
        handoff: &Handoff,
    ) -> Result<&'a Target, crate::broker::admission::Denial> {
        let target = self.authorize(directory, &first.caller, &first.agent)?;
        if handoff.transfer_price.is_some() {
            let payer = handoff.thread.owner.caller.org();
            policy::authorize_transfer(&directory.config, &first.caller.claim, payer, &target.config)?;
        }
        Ok(target)
    }
}

impl Relay {
    async fn pass_on(self, events: mpsc::UnboundedSender<Result<Event, Fault>>, mut may_have_begun: bool) {
        let error = loop {
            let mut feed = match self.open(may_have_begun).await {
                Ok(feed) => feed.into_stream().boxed(),
                Err(error) if may_have_begun && error.reason() == Some(Reason::Overloaded) => {
                    stream::iter([Err(error)]).boxed()
                }
                Err(error) => break error,
            };
            let error = loop {
                match feed.next().await {
                    Some(Ok(event)) => _ = events.send(Ok(without_ids(Arc::unwrap_or_clone(event)))),
                    Some(Err(error)) => break error,
                    None => return,
                }
            };
            // A gateway that is stopping or behind has dropped the stream, and the receiver works on.
            if error.reason() != Some(Reason::Overloaded) {
                break error;
            }
            may_have_begun = true;
            tokio::time::sleep(RETRY).await;
        };
        let _ = events.send(Err(Fault::Answered(ProtocolError {
            code: error.code(),
            message: error.to_string(),
            data: None,
        })));
    }

    async fn open(&self, may_have_begun: bool) -> Result<Feed, Error> {
        let (broker, directory, (writer, feed)) = (&self.broker, self.broker.directory.load_full(), feed());
        let (watcher, first) = (Watcher::stream(writer, Until::RunEnds, None), self.call_by(&self.run.agent));
        let payer = if self.handoff.transfer_price.is_some() {
            self.call_by(&self.run.owner.caller)
        } else {
            self.call_by(&self.run.agent)
        };
        let begun = if may_have_begun { broker.run_of_step(&self.run, STEP).await? } else { None };
        if let Some((task, run)) = begun.and_then(|run| Some((run.task?, run.serial))) {
            broker.tell(
                task,
                Command::Join { run, caller: payer.caller, agent: payer.agent, push_config: None, watcher },
            );
            return Ok(feed);
        }
        let target = match broker.may_relay(&directory, &first, &self.handoff) {
            Ok(target) => target,
            Err(denial) => return Err(broker.deny(&directory, &first, denial).await.into()),
        };
        let context = self.handoff.id.to_text();
        let mut message = Message {
            task_id: None,
            context_id: Some(context.clone()),
            reference_task_ids: Vec::new(),
            ..self.request.message.clone()
        };
        if broker.store.conversation(payer.owner(), &self.receiver, &context).await?.is_none() {
            message.parts.append(&self.introduction().await?);
        }
        let (configuration, extra) = (self.request.configuration.clone(), self.request.extra.clone());
        let request = Box::new(SendRequest { configuration, extra, ..SendRequest::new(message) });
        broker.dispatch(&directory, Some(target), payer, request, watcher, None).await?;
        Ok(feed)
    }

    fn call_by(&self, name: &Principal) -> Call {
        let (run, headers) = (&self.run, self.passed.as_ref().map(|passed| passed.to_map()).unwrap_or_default());
        let owner = Owner { caller: name.clone(), requester: run.owner.requester.clone() };
        let proof = if *name == run.agent { Proof::Own } else { self.broker.proof_behind(run) };
        let caller =
            Caller::new(Claim { owner, began_unlinked: run.standing.began_unlinked }, Some(run.clone()), proof);
        let terms = Terms { step: Some(STEP.into()), receives: Some(self.handoff.clone()), ..Terms::default() };
        let call = self.broker.call_with_headers(caller, self.receiver.clone(), &headers, self.broker.budget.lease());
        Call { terms: Some(Box::new(terms)), ..call }
    }

    async fn introduction(&self) -> Result<Parts, Error> {
        let turns = self.broker.transcript(&self.handoff, Some((self.run.task, &self.request.message))).await?;
        let told =
            json!({"handoff": {"reason": self.handoff.reason, "context": self.handoff.notes, "conversation": turns}});
        Ok(to_raw_value(&told).map(|told| Parts::data(&told)).unwrap_or_default())
    }
}

/// The keeper would take the onward task's ids for the first agent's, and its history holds the introduction.
fn without_ids(event: Event) -> Event {
    match event {
        Event::Task(task) => {
            let (id, context_id, history) = Default::default();
            Event::Task(Arc::new(Task { id, context_id, history, ..Arc::unwrap_or_clone(task) }))
        }
        Event::Message(message) => Event::Message(Message { task_id: None, context_id: None, ..message }),
        Event::Status(mut update) => {
            (update.task_id, update.context_id) = Default::default();
            Event::Status(update)
        }
        Event::Artifact(mut update) => {
            (update.task_id, update.context_id) = Default::default();
            Event::Artifact(update)
        }
    }
}
