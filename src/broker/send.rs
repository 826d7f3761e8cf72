//! The path of a message, from an authorized call to a run.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::admission::{Admitted, stopping, turn_of};
use super::claims::Novelty;
use super::delegation::check_files;
use super::feed::feed;
use super::keeper::{Command, Keeper, Start, Until, Watcher};
use super::{Broker, Call, Reply};
use crate::model::{Id, Reason, Timestamp};
use crate::protocol::{Answer, Code, Error, Message, SendRequest, Status, Task, TaskState, Text};
use crate::store::{Phase, TaskRecord};
use crate::upstream::{Directory, RunContext, Target};

/// The ids that a message names, as the gateway and the agent know them.
#[derive(Default)]
struct Setting {
    /// The task that it continues.
    task: Option<Id>,
    agent_context: Option<Text>,
    /// Nobody can come back to a conversation whose id an anonymous caller chose, since anybody could choose the same.
    is_one_off: bool,
    references: Vec<(Text, Text)>,
}

impl Broker {
    /// With no target, the message is a plan.
    pub(super) async fn send(
        self: &Arc<Self>,
        directory: &Directory,
        target: Option<&Target>,
        call: Call,
        request: Box<SendRequest>,
        streams: bool,
    ) -> Result<Reply, Error> {
        let history_length = request.history_length;
        if streams {
            let (writer, feed) = feed();
            self.dispatch(directory, target, call, request, Watcher::stream(writer, Until::RunEnds)).await?;
            return Ok(Reply::Stream { feed, history_length });
        }
        let (responder, answer) = oneshot::channel();
        let watcher = Watcher::Waiter { responder, returns_early: request.return_immediately };
        self.dispatch(directory, target, call, request, watcher).await?;
        let event = answer.await.unwrap_or_else(|_| Err(stopping().into()))?;
        Ok(Reply::Answer(Answer::Sent { event, history_length }))
    }

    /// Hands the watcher to the message's run: a new one, or that of its first copy.
    async fn dispatch(
        self: &Arc<Self>,
        directory: &Directory,
        target: Option<&Target>,
        call: Call,
        request: Box<SendRequest>,
        watcher: Watcher,
    ) -> Result<(), Error> {
        let (config, agent, message) = (&directory.config, target.map(|target| &*target.config), &request.message);
        if let Some(config) = &request.push_config {
            Box::pin(super::push::check(directory, config)).await?;
        }
        let is_delegation = call.terms.is_some() || call.caller.run.is_some() || call.caller.claim.began_unlinked;
        if is_delegation && let Err(refusal) = check_files(&message.parts.file_sizes(), &config.limits) {
            return Err(Box::pin(self.refuse(directory, &call, refusal)).await);
        }
        let turn = match turn_of(config, agent, &call.caller) {
            Some(run) => Box::pin(self.wait_for_turn(directory, &call, run)).await?,
            None => None,
        };
        // A plan finds its own steps again.
        let deduplicates =
            agent.is_none_or(|agent| agent.deduplicate) && !call.caller.name().is_anonymous() && call.step().is_none();
        let claim =
            match if deduplicates { self.novelty(&call, message, Timestamp::now()).await? } else { Novelty::New(None) }
            {
                Novelty::New(claim) => claim,
                Novelty::Repeat((task, run)) => {
                    let push_config = request.push_config.map(Box::new);
                    self.tell(
                        task,
                        Command::Join { run, caller: call.caller, agent: call.agent, push_config, watcher },
                    );
                    return Ok(());
                }
            };
        let names_ids =
            message.task_id.is_some() || message.context_id.is_some() || !message.reference_task_ids.is_empty();
        let setting = if names_ids { Box::pin(self.setting(&call, message)).await? } else { Setting::default() };
        let blocks = !matches!(watcher, Watcher::Waiter { returns_early: true, .. });
        let now = Timestamp::now();
        let run = self.ids.next(now);
        let id = setting.task.unwrap_or(run);
        let Admitted { mut permit, token, record } = match self.admit(config, agent, &call, (id, run.serial()), blocks)
        {
            Ok(admitted) => admitted,
            Err(refusal) => return Err(Box::pin(self.refuse(directory, &call, refusal)).await),
        };
        permit.turn = turn;

        let parent = call.caller.run.clone().filter(|parent| !parent.is_saved.load(Ordering::Relaxed));
        // Its commit then runs beside this call, and not after it.
        parent.iter().for_each(|parent| self.tell(parent.task, Command::Wake));
        let position = &permit.run.standing.position;
        let context = Box::new(RunContext {
            token,
            owner: call.owner().clone(),
            depth: position.depth,
            deadline: position.deadline.unwrap_or(id.created() + directory.config.limits.max_task_age.0),
            tools: position.tools.clone(),
            trace: permit.run.standing.trace,
            delegator: Arc::<Self>::downgrade(self),
        });
        let new_task = setting.task.is_none().then(|| self.new_task(id, &call, &request.message, &setting, now));
        let (endpoint, references, lease) =
            (target.map(|target| target.endpoint.clone()), setting.references, call.lease);
        let wants_task = call.terms.is_some();
        let start = Start {
            permit,
            parent,
            record,
            claim,
            request,
            context,
            passed: call.passed,
            endpoint,
            references,
            wants_task,
            watcher,
            lease,
        };
        match new_task {
            Some(record) => self.keepers.spawn(id, |inbox| Keeper::begin(self.clone(), record, start, inbox)),
            None => self.tell(id, Command::Continue(Box::new(start))),
        }
        Ok(())
    }

    async fn wait_for_turn(
        self: &Arc<Self>,
        directory: &Directory,
        call: &Call,
        run: i64,
    ) -> Result<Option<OwnedSemaphorePermit>, Error> {
        let Some(parent) = &call.caller.run else { return Ok(None) };
        let left = parent.standing.position.deadline.map(|deadline| deadline.since(Timestamp::now()));
        let own = call.terms.as_ref().filter(|terms| terms.step.is_none()).and_then(|terms| terms.narrowing.timeout);
        let patience = left.into_iter().chain(own).min().unwrap_or(Duration::MAX);
        match tokio::time::timeout(patience, parent.chain.turn_of(run).acquire_owned()).await {
            Ok(turn) => Ok(turn.ok()),
            Err(_) => {
                let advice = format!(
                    "{} has parallel = false, and its other delegation did not end in time",
                    call.caller.name()
                );
                Err(self.refuse(directory, call, Reason::DeadlineExceeded.because(advice)).await)
            }
        }
    }

    fn new_task(&self, id: Id, call: &Call, message: &Message, setting: &Setting, now: Timestamp) -> TaskRecord {
        let task = Task {
            id: id.to_text(),
            context_id: message.context_id.clone().unwrap_or_else(|| self.ids.next(now).to_text()),
            status: Status { timestamp: Some(now), ..Status::new(TaskState::Submitted, None) },
            ..Task::default()
        };
        TaskRecord {
            id,
            owner: call.owner().clone(),
            agent: call.agent.clone(),
            phase: Phase::Unanswered,
            resumable: !setting.is_one_off,
            agent_task: None,
            agent_context: setting.agent_context.clone(),
            push_configs: None,
            task: Arc::new(task),
        }
    }

    async fn setting(self: &Arc<Self>, call: &Call, message: &Message) -> Result<Setting, Error> {
        let mut setting = Setting::default();
        for id in &message.reference_task_ids {
            let record = self.owners_task(call, id).await?;
            // A task at another agent has no id that this one knows.
            let at_agent = record.agent_task.clone().filter(|_| record.agent == call.agent);
            setting.references.push((id.clone(), at_agent.unwrap_or_else(|| id.clone())));
        }
        if let Some(id) = &message.task_id {
            let record = self.own_task(call, id).await?;
            if message.context_id.as_ref().is_some_and(|context| *context != record.task.context_id) {
                return Err(Code::InvalidParams
                    .error("Invalid params: message.contextId is not that of the task")
                    .into());
            }
            super::keeper::takes_messages(&record.task)?;
            setting.task = Some(record.id);
        } else if let Some(context) = &message.context_id {
            let known = self.store.conversation(call.owner(), &call.agent, context).await?;
            setting.is_one_off = known.is_none() && call.caller.name().is_anonymous();
            setting.task = known.as_ref().and_then(|known| known.asking).filter(|_| call.terms.is_some());
            let known = known.and_then(|known| known.at_agent);
            setting.agent_context =
                (!setting.is_one_off).then(|| known.unwrap_or_else(|| self.private_context(call, context)));
        }
        Ok(setting)
    }

    /// Derived rather than drawn, so that first messages that arrive together land in one conversation.
    fn private_context(&self, call: &Call, context: &str) -> Text {
        let tag = ring::hmac::sign(
            &self.conversation_key,
            format!("{}\n{}\n{context}", call.owner().key(), call.agent).as_bytes(),
        );
        let bytes = tag.as_ref().first_chunk().copied().unwrap_or_default();
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string().into()
    }
}
