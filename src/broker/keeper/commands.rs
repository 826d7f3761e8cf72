//! What the rest of the broker can ask of a keeper.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::following::Link;
use super::{Keeper, Start, Watcher};
use crate::broker::admission::stopping;
use crate::broker::open_runs::Above;
use crate::broker::push::lane;
use crate::broker::tasks::{not_cancelable, task_not_found};
use crate::broker::{Broker, Caller};
use crate::model::{Owner, Principal, Reason, RunOutcome, Timestamp};
use crate::protocol::{Code, Error, Event, PushConfig, Task, TaskState, Text, Version, random_id};
use crate::store::{Change, NodeId, Phase, TaskRecord};

const NEVER_SENT: &str = "the first copy of this message did not reach the agent; send it again";

pub(in crate::broker) type Responder<T> = oneshot::Sender<Result<T, Error>>;

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(in crate::broker) enum Canceler {
    Caller,
    Operator,
}

/// Every answer is given only after what it reports has been committed.
pub(in crate::broker) enum Command {
    Read(Responder<TaskRecord>),
    Subscribe(Watcher),
    Join(Box<Joiner>, Watcher),
    /// Answers with the node that holds the task, if that is another.
    Locate(Responder<Option<NodeId>>),
    Continue(Box<Start>),
    /// The agent was asked to cancel, and answered with this or declined.
    Observe(Option<Event>, Responder<Arc<Task>>),
    /// The agent cannot be asked to cancel, because it has given no id for the task or does not know it.
    Cancel(Canceler, Responder<Arc<Task>>),
    /// The task for whose sake this one had `run` was canceled.
    CallOff {
        run: i64,
    },
    Expire(Responder<()>),
    Erase(Responder<()>),
    PutPushConfig(Box<PushConfig>, Responder<PushConfig>),
    DeletePushConfig(Text, Responder<()>),
    /// A key has been revoked, or the configuration has changed.
    Recheck,
    /// Only makes sure that the task has a keeper.
    Wake,
    Stop,
}

/// A repeat of the message that began `run`.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::broker) struct Joiner {
    pub run: i64,
    pub owner: Owner,
    pub agent: Principal,
    pub above: Above,
    pub push_config: Option<PushConfig>,
}

impl Broker {
    pub(in crate::broker) fn joiner(&self, run: i64, caller: &Caller, agent: Principal) -> Joiner {
        Joiner { run, owner: caller.claim.owner.clone(), agent, above: self.open_runs.above(caller), push_config: None }
    }

    pub(in crate::broker) fn may_still_watch(&self, caller: &Caller, agent: &Principal) -> Result<(), Error> {
        let directory = self.directory.load();
        match self.authorize(&directory, caller, agent) {
            Err(_) if agent.is_plan() => Ok(caller.check_proof(&directory.config)?),
            Err(denial) => Err(denial.told_to(&directory, caller, agent).into()),
            Ok(_) => Ok(()),
        }
    }
}

impl Command {
    pub fn refuse(self, error: Error) {
        match self {
            Self::Join(_, watcher) if error.is(Code::TaskNotFound) => {
                watcher.answer(Err(Reason::AgentUnavailable.because(NEVER_SENT).into()));
            }
            Self::Subscribe(watcher) | Self::Join(_, watcher) => watcher.answer(Err(error)),
            Self::Continue(start) => start.watcher.answer(Err(error)),
            Self::Locate(responder) => _ = responder.send(Err(error)),
            Self::Read(responder) => _ = responder.send(Err(error)),
            Self::Observe(_, responder) | Self::Cancel(_, responder) => _ = responder.send(Err(error)),
            Self::PutPushConfig(_, responder) => _ = responder.send(Err(error)),
            Self::Expire(responder) | Self::Erase(responder) | Self::DeletePushConfig(_, responder) => {
                _ = responder.send(Err(error))
            }
            Self::CallOff { .. } | Self::Recheck | Self::Wake | Self::Stop => {}
        }
    }
}

/// A task has one run at a time, so it takes a message only while it waits for one.
pub(in crate::broker) fn takes_messages(task: &Task) -> Result<(), Error> {
    let advice = match task.status.state {
        state if state.is_interrupted() => return Ok(()),
        state if state.is_terminal() => "leave out taskId to start a new task in its conversation",
        _ => "wait until it asks for input",
    };
    Err(Code::UnsupportedOperation
        .error(format!("The task is {} and takes no message; {advice}", task.status.state))
        .into())
}

impl Keeper {
    pub(super) async fn obey(&mut self, command: Command) -> ControlFlow<()> {
        match command {
            Command::Stop => self.withdraw_unsent(stopping()),
            Command::Recheck => self.recheck_audience(),
            _ => {}
        }
        // From here on the task is as it is on disk, and the audience has heard all of it.
        let saved = self.save().await;
        self.settle().await;
        match (command, saved) {
            (Command::Stop, _) => {
                self.audience.dismiss(&stopping().into());
                return ControlFlow::Break(());
            }
            // Nobody waits for it, and its result is saved when the store is back.
            (command @ Command::CallOff { .. }, Err(_)) => self.carry_out(command).await,
            (command, Err(error)) => command.refuse(error),
            (command, Ok(())) if self.unsaved.is_deleted() => command.refuse(task_not_found()),
            (command, Ok(())) => self.carry_out(command).await,
        }
        ControlFlow::Continue(())
    }

    async fn carry_out(&mut self, command: Command) {
        match command {
            Command::Read(responder) => _ = responder.send(Ok(self.record.clone())),
            Command::Locate(responder) => _ = responder.send(Ok(None)),
            Command::Join(joiner, watcher) => self.join(*joiner, watcher).await,
            // The run that it was meant to follow has just ended.
            Command::Subscribe(watcher) if self.run.is_none() && self.record.phase != Phase::Task => {
                watcher.answer(Ok(self.result()))
            }
            Command::Subscribe(watcher) => self.watch(watcher, self.record.phase == Phase::Task),
            Command::Continue(start) if start.registration.as_ref().is_some_and(|made| !made.is_current()) => {
                start.watcher.answer(Err(stopping().into()))
            }
            Command::Continue(start) => match takes_messages(&self.record.task) {
                Ok(()) => self.start_run(*start),
                Err(error) => start.watcher.answer(Err(error)),
            },
            Command::Observe(event, responder) => {
                self.observe(event);
                _ = responder.send(self.save().await.map(|()| self.record.task.clone()));
            }
            Command::Cancel(_, responder) if self.record.has_ended() => {
                _ = responder.send(Err(not_cancelable("it has just ended")))
            }
            Command::Cancel(by, responder) => {
                let notice = match by {
                    Canceler::Caller => "Canceled by the caller.",
                    Canceler::Operator => "Canceled by an operator.",
                };
                self.abandon(TaskState::Canceled, notice.into());
                _ = responder.send(self.save().await.map(|()| self.record.task.clone()));
            }
            // It has since been given a reply for the sake of another.
            Command::CallOff { run } if self.run.as_ref().is_some_and(|open| open.serial() > run) => {}
            Command::CallOff { .. } => self.cancel_if_open("Canceled with the task that delegated it.".into()),
            Command::Expire(responder) => {
                let limit = self.broker.directory.load().config.limits.max_task_age;
                self.cancel_if_open(format!(
                    "The task was canceled at the age of {limit}, which is limits.max_task_age."
                ));
                _ = responder.send(self.save().await);
            }
            Command::Erase(responder) => {
                self.cancel_if_open("The task was erased by the gateway's operator.".into());
                self.unsaved.delete();
                _ = responder.send(self.save().await);
            }
            Command::PutPushConfig(config, responder) => {
                let config = self.add_push_config(*config);
                _ = responder.send(self.save().await.and(config));
            }
            Command::DeletePushConfig(id, responder) => {
                self.delete_push_config(&id);
                _ = responder.send(self.save().await);
            }
            Command::Recheck | Command::Wake | Command::Stop => {}
        }
    }

    fn recheck_audience(&mut self) {
        self.audience.screen(|caller| self.broker.may_still_watch(caller, &self.record.agent));
    }

    async fn join(&mut self, Joiner { run, owner, agent, above, push_config }: Joiner, watcher: Watcher) {
        if owner != self.record.owner || agent != self.record.agent {
            return watcher.answer(Err(task_not_found()));
        }
        if let Err(error) = Box::pin(self.check_taken(run)).await {
            return watcher.answer(Err(error));
        }
        if let Some(config) = push_config
            && let Err(error) = self.add_push_config(config).and(self.save().await)
        {
            return watcher.answer(Err(error));
        }
        // A later run is waited for too, since a blocking call never returns a task that is working.
        match &self.run {
            Some(open) if open.serial() == run || !above.includes(open.serial()) => {
                self.watch(watcher, open.is_announced())
            }
            _ => watcher.answer(Ok(self.result())),
        }
    }

    /// In a cluster a reply is known to all nodes before its task has it, and may never get there. Its copy must not
    /// then be answered with the old question.
    async fn check_taken(&mut self, run: i64) -> Result<(), Error> {
        let waits = self.run.is_none() && self.record.task.status.state.is_interrupted();
        let mut is_untaken = self.withdrawn == Some(run);
        if waits && !is_untaken && self.broker.store.cluster().is_some() {
            self.save().await?;
            let record = self.broker.store.chains_of(self.record.id).await?.into_iter().find(|its| its.serial == run);
            is_untaken = record.is_some_and(|record| matches!(record.end, None | Some((RunOutcome::Refused(_), _))));
        }
        if is_untaken { Err(Reason::Overloaded.because(NEVER_SENT).into()) } else { Ok(()) }
    }

    /// What a run that is over has left.
    fn result(&self) -> Event {
        match &self.record.task.status.message {
            Some(reply) if self.record.phase == Phase::Reply => Event::Message(*reply.clone()),
            _ => Event::Task(self.record.task.clone()),
        }
    }

    fn watch(&mut self, mut watcher: Watcher, is_announced: bool) {
        if self.audience.count() >= self.broker.directory.load().config.limits.max_subscribers {
            let advice = "this task has limits.max_subscribers already; close a stream, or poll it";
            return watcher.answer(Err(Reason::Overloaded.because(advice).into()));
        }
        if is_announced {
            watcher.introduce(&self.record.task);
        }
        self.audience.add(watcher);
    }

    fn observe(&mut self, event: Option<Event>) {
        // Short of an end, an answer on the side could be older than what the link has brought.
        match event.filter(|event| event.status().is_some_and(|status| status.state.is_terminal())) {
            Some(end) => self.hear(end, false),
            None if !self.record.has_ended() && !matches!(self.link, Link::Open { .. }) => self.poll_agent(),
            None => {}
        }
    }

    fn cancel_if_open(&mut self, why: String) {
        if !self.record.has_ended() {
            self.abandon(TaskState::Canceled, why);
        }
    }

    /// For a config that comes apart from a new message. The task may have ended while it was on its way.
    fn add_push_config(&mut self, config: PushConfig) -> Result<PushConfig, Error> {
        let known = self.webhooks.len();
        let config = self.put_push_config(config)?;
        if self.record.has_ended() && self.record.phase == Phase::Task {
            let end = Event::Task(self.record.task.clone());
            for delivery in self.broker.deliveries(&self.webhooks[known..], &self.record, &end, true) {
                self.unsaved.queue(Change::AddDelivery(delivery));
            }
        }
        Ok(config)
    }

    /// Replaces the config that has the same id.
    pub(super) fn put_push_config(&mut self, mut config: PushConfig) -> Result<PushConfig, Error> {
        config.task_id = self.record.task.id.clone();
        if config.id.is_empty() {
            // A task has one config without an id in 0.3, and it bears the task's.
            config.id =
                if config.version == Version::V0_3 { config.task_id.clone() } else { self.id_for_url(&config.url) };
        }
        let limit = self.broker.directory.load().config.limits.max_push_configs;
        let webhook = self.broker.webhook(&self.record, config.clone());
        match self.webhooks.iter().position(|held| held.config.id == config.id) {
            Some(index) if self.webhooks[index].config == config => return Ok(config),
            Some(index) => {
                let (lane, destination) = (webhook.lane.clone(), webhook.destination.clone());
                self.unsaved.queue(Change::RedirectLane { lane, destination, due: Timestamp::now() });
                self.webhooks[index] = webhook;
            }
            None if self.webhooks.len() < limit => self.webhooks.push(webhook),
            None => {
                let advice = format!(
                    "the task has {limit} push notification configs, which is limits.max_push_configs; delete one"
                );
                return Err(Code::InvalidParams.error(format!("Invalid params: {advice}")).into());
            }
        }
        self.store_push_configs();
        Ok(config)
    }

    /// Clients send the same config with every message of a task, and expect one notification for each event.
    fn id_for_url(&self, url: &str) -> Text {
        self.webhooks.iter().find(|held| held.config.url == url).map_or_else(random_id, |held| held.config.id.clone())
    }

    fn delete_push_config(&mut self, id: &str) {
        if self.webhooks.extract_if(.., |held| held.config.id == id).count() > 0 {
            self.unsaved.queue(Change::DeleteLane { lane: lane(self.record.id, id) });
            self.store_push_configs();
        }
    }

    fn store_push_configs(&mut self) {
        self.record.push_configs = self.broker.seal_push_configs(&self.record, &self.webhooks);
        self.unsaved.whole();
    }
}
