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
use super::transcript::Reader;
use super::waiting::status;
use crate::broker::caller::Terms;
use crate::broker::feed::{Feed, feed};
use crate::broker::keeper::{Command, Until, Watcher};
use crate::broker::open_runs::OpenRun;
use crate::broker::{Broker, Call};
use crate::model::{Handoff, Principal, Reason, RunOutcome};
use crate::policy::{self, Narrowing};
use crate::protocol::{Code, Error, Event, Message, Parts, ProtocolError, Role, SendRequest, Task, TaskState, Text};
use crate::upstream::{Directory, Exchange, Fault, Passed, Target};

const STEP: &str = "handoff";
const RELEASED: &str = "The conversation is back with the agent.";
const NOT_ANSWERED: &str =
    "the agent that this conversation is handed to did not answer; the operator's audit says why";
const RETRY: Duration = Duration::from_millis(500);

type Events = mpsc::UnboundedSender<Result<Event, Fault>>;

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
        let Some(receiver) = handoff.receiver.agent().cloned() else {
            return self.wait_for_person(handoff.thread.clone(), run.task, request.message);
        };
        let relay =
            Relay { broker: self.clone(), run: run.clone(), handoff: handoff.clone(), receiver, request, passed };
        Exchange::spawned(|events| relay.pass_on(events, is_resumed))
    }

    pub(super) fn first_agents_call(&self, run: &Arc<OpenRun>, receiver: &Principal) -> Call {
        Call::new(self.caller_within(run, &run.agent), receiver.clone(), self.budget.lease())
    }

    /// Whether the first agent, whose call `first` is, may pass this conversation's messages to the receiver now.
    pub(super) async fn authorize_relay<'a>(
        self: &Arc<Self>,
        directory: &'a Directory,
        first: &Call,
        handoff: &Handoff,
    ) -> Result<&'a Target, Error> {
        let authorized = self.authorize(directory, &first.caller, &first.agent).and_then(|target| {
            if handoff.is_transfer() {
                let payer = handoff.thread.owner.caller.org();
                policy::authorize_transfer(&directory.config, &first.caller.claim, payer, &target.config)?;
            }
            Ok(target)
        });
        match authorized {
            Ok(target) => Ok(target),
            Err(denial) => Err(self.deny(directory, first, denial).await.into()),
        }
    }
}

impl Relay {
    async fn pass_on(mut self, events: Events, mut may_have_begun: bool) {
        // Messages that escalate at the same time each bring a handoff, of which only one was made.
        if let Ok(Some(made)) = self.broker.latest_handoff(&self.handoff.thread).await
            && made.is_open()
            && made.is_like(&self.handoff)
        {
            self.handoff = made.value.into();
        }
        let error = loop {
            let followed = match self.open(may_have_begun).await {
                Ok(feed) => self.follow(feed, &events).await,
                Err(error) if !may_have_begun => break error,
                Err(error) => Err(error),
            };
            match followed {
                Ok(()) => return,
                // A gateway that is stopping or behind has dropped the stream, and the receiver works on.
                Err(error) if error.reason() == Some(Reason::Overloaded) => tokio::time::sleep(RETRY).await,
                Err(error) => break error,
            }
            may_have_begun = true;
        };
        let _ = events.send(Err(as_fault(&error)));
    }

    async fn follow(&self, feed: Feed, events: &Events) -> Result<(), Error> {
        let mut feed = feed.into_stream().boxed();
        while let Some(event) = feed.next().await.transpose()? {
            // An end that is the gateway's own word is not the receiver's answer, and may name the receiver.
            if event.status().is_some_and(|status| matches!(status.state, TaskState::Failed | TaskState::Canceled)) {
                match self.broker.run_of_step(&self.run, STEP).await?.and_then(|run| run.end) {
                    Some((RunOutcome::Refused(reason), _)) if reason != Reason::Overloaded => {
                        return Err(reason.because("").into());
                    }
                    Some((RunOutcome::Error, _)) => return Err(Code::Internal.error(NOT_ANSWERED).into()),
                    _ => {}
                }
            }
            let _ = events.send(Ok(without_ids(Arc::unwrap_or_clone(event))));
        }
        Ok(())
    }

    async fn open(&self, may_have_begun: bool) -> Result<Feed, Error> {
        let (broker, directory, (writer, feed)) = (&self.broker, self.broker.directory.load_full(), feed());
        let watcher = Watcher::stream(writer, Until::RunEnds, None);
        let payer = if self.handoff.is_transfer() { &self.run.owner.caller } else { &self.run.agent };
        let call = self.call_by(payer, &directory);
        let begun = if may_have_begun { broker.run_of_step(&self.run, STEP).await? } else { None };
        if let Some((task, run)) = begun.and_then(|run| Some((run.task?, run.serial))) {
            broker.tell(task, Command::Join(Box::new(broker.joiner(run, &call.caller, call.agent)), watcher));
            return Ok(feed);
        }
        let first = broker.first_agents_call(&self.run, &self.receiver);
        let (target, context) =
            (broker.authorize_relay(&directory, &first, &self.handoff).await?, self.handoff.id.to_text());
        let (task_id, context_id) = (self.asking_task().await?, Some(context.clone()));
        let mut message =
            Message { task_id, context_id, reference_task_ids: Vec::new(), ..self.request.message.clone() };
        if broker.store.conversation(call.owner(), &self.receiver, &context).await?.is_none() {
            message.parts.append(&self.introduction().await?);
        }
        let (configuration, extra) = (self.request.configuration.clone(), self.request.extra.clone());
        let request = Box::new(SendRequest { configuration, extra, ..SendRequest::new(message) });
        broker.dispatch(&directory, Some(target), call, request, watcher, None).await?;
        Ok(feed)
    }

    /// The receiver's task whose question this run answers.
    async fn asking_task(&self) -> Result<Option<Text>, Error> {
        if self.run.serial == self.run.task.serial() {
            return Ok(None);
        }
        let runs = self.broker.store.chains_of(self.run.task).await?;
        let own: Vec<_> = runs.iter().filter(|run| run.task == Some(self.run.task)).map(|run| run.serial).collect();
        let onward = runs
            .iter()
            .filter(|run| run.step.as_deref() == Some(STEP) && run.parent.is_some_and(|parent| own.contains(&parent)));
        let Some(task) = onward.filter_map(|run| run.task).next_back() else { return Ok(None) };
        let asks = |task: &Task| task.status.state.is_interrupted() && task.context_id == self.handoff.id.to_text();
        Ok(self.broker.read_task(task).await?.filter(|record| asks(&record.task)).map(|record| record.task.id.clone()))
    }

    fn call_by(&self, name: &Principal, directory: &Directory) -> Call {
        let (broker, run) = (&self.broker, &self.run);
        // The edge's tools hold in a transfer too, or the first agent could lift them by its choice of mode.
        let edge = directory.config.agents.get(&run.agent).and_then(|first| first.delegates.get(&self.receiver));
        let narrowing = Narrowing { tools: edge.and_then(|edge| edge.tools.clone()), ..Narrowing::default() };
        let terms =
            Terms { narrowing, step: Some(STEP.into()), receives: Some(self.handoff.clone()), is_assigned: false };
        let headers = self.passed.as_ref().map(|passed| passed.to_map()).unwrap_or_default();
        let call = broker.call_with_headers(
            broker.caller_within(run, name),
            self.receiver.clone(),
            &headers,
            broker.budget.lease(),
        );
        Call { terms: Some(Box::new(terms)), ..call }
    }

    async fn introduction(&self) -> Result<Parts, Error> {
        let turns =
            self.broker.transcript(&self.handoff, Reader::Agent, Some((self.run.task, &self.request.message))).await?;
        let told =
            json!({"handoff": {"reason": self.handoff.reason, "context": self.handoff.notes, "conversation": turns}});
        Ok(to_raw_value(&told).map(|told| Parts::data(&told)).unwrap_or_default())
    }
}

/// The caller is not to learn who the receiver is, so of a refusal it gets only the reason, unless that is about money.
pub(super) fn as_fault(error: &Error) -> Fault {
    let message = match error.reason() {
        None | Some(Reason::PaymentRequired | Reason::RateLimited) => error.to_string(),
        Some(reason) => reason.because(NOT_ANSWERED).to_string(),
    };
    Fault::Answered(ProtocolError { code: error.code(), message, data: None })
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
