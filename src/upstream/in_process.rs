//! Agents that run inside the program that embeds the gateway.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Behalf, Call, Endpoint, Exchange, Fault, Progress, RunContext};
use crate::model::{Principal, Reason, Timestamp};
use crate::protocol::{
    AgentCard, Artifact, ArtifactUpdate, Code, Error, Event, Message, Parts, Role, Status, StatusUpdate, TaskState,
    Text,
};
use crate::vault::Token;

/// How many events an agent may be ahead of the gateway.
const BACKLOG: usize = 64;

/// An agent that the gateway calls with no network hop. Its entry in the configuration has `url = "in-process"`.
#[async_trait]
pub trait Agent: Send + Sync + 'static {
    fn card(&self) -> AgentCard;

    /// Serves one message. The future is dropped if the task is canceled or its deadline passes.
    /// An error fails the task, and its text is shown to the caller.
    async fn run(&self, run: Run) -> Result<Outcome, AgentError>;
}

pub type AgentError = Box<dyn std::error::Error + Send + Sync>;

/// How a run ends.
pub enum Outcome {
    /// The task is done, with the artifacts that were added.
    Completed,
    /// The task is done, and this is one more artifact.
    Answer(Parts),
    /// A direct message, with no task.
    Reply(Parts),
    /// Asks the caller. The answer is a new run with the same [`Run::task_id`].
    InputRequired(Parts),
    AuthRequired(Parts),
    /// Declines the task, which is then not charged.
    Rejected(Parts),
}

/// One message to an in-process agent, and the means to work on it.
pub struct Run {
    pub message: Message,
    context: RunContext,
    output: Output,
}

/// The way back into the gateway.
#[async_trait]
pub trait Delegator: Send + Sync {
    async fn delegate(self: Arc<Self>, token: &Token, agent: Principal, message: Message) -> Result<Event, Error>;
}

#[derive(Clone)]
struct Output {
    task_id: Text,
    context_id: Text,
    events: mpsc::Sender<Event>,
}

impl Run {
    /// The same in every run of one task.
    pub fn task_id(&self) -> &str {
        &self.output.task_id
    }

    /// The same in every task of one conversation, and never the same for two callers.
    pub fn context_id(&self) -> &str {
        &self.output.context_id
    }

    pub fn caller(&self) -> &Principal {
        &self.context.owner.caller
    }

    pub fn requester(&self) -> &Principal {
        &self.context.owner.requester
    }

    pub fn depth(&self) -> u32 {
        self.context.depth
    }

    /// When the gateway stops waiting.
    pub fn deadline(&self) -> Timestamp {
        self.context.deadline
    }

    /// The only tools allowed in this run, if they are restricted.
    pub fn tools(&self) -> Option<&[String]> {
        self.context.tools.as_deref()
    }

    /// Reports progress.
    pub async fn working(&self, note: impl Into<Parts>) {
        self.output.status(TaskState::Working, Some(note.into())).await;
    }

    /// Adds an artifact, or adds to the one that has its id.
    pub async fn add_artifact(&self, artifact: Artifact) {
        self.output.artifact(artifact, false).await;
    }

    /// Makes a linked call, and waits for the task or message that it leads to.
    pub async fn delegate(&self, agent: &str, message: impl Into<Message>) -> Result<Event, Error> {
        let agent = agent.parse().map_err(|cause| Reason::AgentNotFound.because(format!("{cause}")))?;
        match (self.context.delegator.upgrade(), &self.context.token) {
            (Some(gateway), Some(token)) => gateway.delegate(token, agent, message.into()).await,
            _ => Err(Reason::Overloaded.because("the gateway has stopped").into()),
        }
    }
}

impl Output {
    fn message(&self, parts: Parts) -> Message {
        Message { context_id: Some(self.context_id.clone()), ..Message::new(Role::Agent, parts) }
    }

    async fn status(&self, state: TaskState, note: Option<Parts>) {
        let status = Status::new(state, note.map(|parts| self.message(parts)));
        let (task_id, context_id) = (self.task_id.clone(), self.context_id.clone());
        self.send(Event::Status(StatusUpdate { task_id, context_id, status, ..StatusUpdate::default() })).await;
    }

    async fn artifact(&self, artifact: Artifact, last_chunk: bool) {
        let (task_id, context_id) = (self.task_id.clone(), self.context_id.clone());
        let update =
            ArtifactUpdate { task_id, context_id, artifact, append: true, last_chunk, ..ArtifactUpdate::default() };
        self.send(Event::Artifact(update)).await;
    }

    async fn send(&self, event: Event) {
        // The gateway stops listening only when it also drops the run.
        let _ = self.events.send(event).await;
    }

    async fn finish(self, outcome: Result<Outcome, AgentError>) {
        let (state, note) = match outcome {
            Ok(Outcome::Reply(parts)) => return self.send(Event::Message(self.message(parts))).await,
            Ok(Outcome::Answer(parts)) => {
                self.artifact(Artifact::new("answer", parts), true).await;
                (TaskState::Completed, None)
            }
            Ok(Outcome::Completed) => (TaskState::Completed, None),
            Ok(Outcome::InputRequired(question)) => (TaskState::InputRequired, Some(question)),
            Ok(Outcome::AuthRequired(question)) => (TaskState::AuthRequired, Some(question)),
            Ok(Outcome::Rejected(why)) => (TaskState::Rejected, Some(why)),
            Err(cause) => (TaskState::Failed, Some(cause.to_string().into())),
        };
        self.status(state, note).await;
    }
}

pub(super) struct InProcess {
    pub agent: Arc<dyn Agent>,
    pub card: Arc<AgentCard>,
}

#[async_trait]
impl Endpoint for InProcess {
    async fn card(self: Arc<Self>) -> Result<Arc<AgentCard>, Fault> {
        Ok(self.card.clone())
    }

    async fn extended_card(self: Arc<Self>, _: Behalf) -> Result<AgentCard, Fault> {
        Err(Fault::Answered(Code::ExtendedAgentCardNotConfigured.error("This agent has no extended card")))
    }

    fn call(self: Arc<Self>, call: Call, _: Behalf) -> Exchange {
        let progress = Arc::<Progress>::default();
        let Call::Send { request, run: Some(context) } = call else {
            // All that there is of such an agent's task is its run, and only the exchange that began it has that.
            let unknown = Fault::Answered(Code::TaskNotFound.error("the run is over"));
            return Exchange { events: stream::iter([Err(unknown)]).boxed(), progress };
        };
        let watched = progress.clone();
        let started = async move {
            watched.sent.store(true, Ordering::Relaxed);
            self.start(request.message, *context)
        };
        Exchange { events: stream::once(started).flatten().boxed(), progress }
    }
}

impl InProcess {
    fn start(self: Arc<Self>, message: Message, context: RunContext) -> impl Stream<Item = Result<Event, Fault>> {
        let id_or_new = |id: &Option<Text>| id.clone().unwrap_or_else(crate::protocol::random_id);
        let (events, mut received) = mpsc::channel(BACKLOG);
        let output =
            Output { task_id: id_or_new(&message.task_id), context_id: id_or_new(&message.context_id), events };
        let run = Run { message, context, output: output.clone() };
        let work = AbortOnDropHandle::new(tokio::spawn(async move {
            let own_task = AbortOnDropHandle::new(tokio::spawn(async move { self.agent.run(run).await }));
            output.finish(own_task.await.unwrap_or_else(|_| Err("The agent panicked.".into()))).await;
        }));
        stream::poll_fn(move |cx| {
            let _dropped_with_the_stream = &work;
            received.poll_recv(cx).map(|event| event.map(Ok))
        })
    }
}
