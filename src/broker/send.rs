//! The path of a message, from an authorized call to a run.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;

use super::admission::{Admitted, refusal_for, stopping, turn_never_came, turn_of};
use super::claims::Novelty;
use super::delegation::check_files;
use super::feed::feed;
use super::handoff::Routed;
use super::keeper::{Command, Joiner, Keeper, Start, Until, Watcher};
use super::{Broker, Call, Reply};
use crate::model::{Id, Reason, Refusal, Thread, Timestamp};
use crate::protocol::{Answer, Code, Error, Message, SendRequest, Status, Task, TaskState, Text};
use crate::store::{Obstacle, Phase, TaskRecord};
use crate::upstream::{Directory, RunContext, Target};

/// The ids that a message names, as the gateway and the agent know them.
#[derive(Default)]
struct Setting {
    /// The task that it continues.
    task: Option<Id>,
    /// The conversation of that task.
    context: Text,
    agent_context: Option<Text>,
    /// That of its conversation, or else of a task that it refers to.
    replica: Option<Arc<str>>,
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
        match turn_of(&directory.config, target.map(|target| &*target.config), &call.caller) {
            Some(run) => Box::pin(self.send_in_turn(run, call, request, streams)).await,
            None => self.send_now(directory, target, call, request, streams, None).await,
        }
    }

    async fn send_in_turn(
        self: &Arc<Self>,
        run: i64,
        mut call: Call,
        request: Box<SendRequest>,
        streams: bool,
    ) -> Result<Reply, Error> {
        let turn =
            if self.is_repeat(&call, &request.message).await? { Ok(None) } else { wait_for_turn(&mut call, run).await };
        // The wait may have been long.
        let directory = self.directory.load_full();
        match (self.authorize(&directory, &call.caller, &call.agent), turn) {
            (Err(denial), _) => Err(self.deny(&directory, &call, denial).await.into()),
            (_, Err(refusal)) => Err(self.refuse(&directory, &call, refusal).await),
            (Ok(target), Ok(turn)) => self.send_now(&directory, Some(target), call, request, streams, turn).await,
        }
    }

    pub(super) async fn send_now(
        self: &Arc<Self>,
        directory: &Directory,
        target: Option<&Target>,
        call: Call,
        request: Box<SendRequest>,
        streams: bool,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<Reply, Error> {
        let (history, caller) = (request.history, call.caller.clone());
        if streams {
            let (writer, feed) = feed();
            self.dispatch(
                directory,
                target,
                call,
                request,
                Watcher::stream(writer, Until::RunEnds, Some(caller)),
                turn,
            )
            .await?;
            return Ok(Reply::Stream { feed, history });
        }
        let (responder, answer) = oneshot::channel();
        let watcher = Watcher::Waiter { responder, returns_early: request.return_immediately, caller: Some(caller) };
        let answer = match self.dispatch(directory, target, call, request, watcher, turn).await? {
            Some(deadline) => Box::pin(timeout(deadline.since(Timestamp::now()), answer)).await.map_err(|_| {
                Reason::DeadlineExceeded
                    .because("the first copy of this message is still being worked on; get its task")
            })?,
            None => answer.await,
        };
        Ok(Reply::Answer(Answer::Sent { event: answer.unwrap_or_else(|_| Err(stopping().into()))?, history }))
    }

    /// Hands the watcher to the message's run: a new one, or that of its first copy. That one may have no deadline,
    /// so then it returns the one that this call has.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        directory: &Directory,
        target: Option<&Target>,
        mut call: Call,
        request: Box<SendRequest>,
        watcher: Watcher,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<Option<Timestamp>, Error> {
        let (config, agent, message) = (&directory.config, target.map(|target| &*target.config), &request.message);
        if let Some(config) = &request.push_config {
            Box::pin(super::push::check(directory, config)).await?;
        }
        let is_delegation = call.terms.is_some() || call.caller.run.is_some() || call.caller.claim.began_unlinked;
        if is_delegation && let Err(refusal) = check_files(&message.parts.file_sizes(), &config.limits) {
            return Err(Box::pin(self.refuse(directory, &call, refusal)).await);
        }
        let cluster = self.store.cluster();
        if let Some(cluster) = cluster.filter(|_| call.caller.claim.began_unlinked) {
            call.caller.activity = Some(cluster.activity_of(call.caller.name()).await?.into());
        }
        // A plan and a handoff find their own steps again.
        let deduplicates =
            agent.is_none_or(|agent| agent.deduplicate) && !call.caller.name().is_anonymous() && call.step().is_none()
                || call.is_assigned();
        let claim =
            match if deduplicates { self.novelty(&call, message, Timestamp::now()).await? } else { Novelty::New(None) }
            {
                Novelty::New(claim) => claim,
                Novelty::Repeat((task, run)) => {
                    let deadline = self.deadline_of(config, agent, &call);
                    let joiner =
                        Joiner { push_config: request.push_config, ..self.joiner(run, &call.caller, call.agent) };
                    self.tell(task, Command::Join(Box::new(joiner), watcher));
                    return Ok(deadline);
                }
            };
        let names_ids =
            message.task_id.is_some() || message.context_id.is_some() || !message.reference_task_ids.is_empty();
        let setting = if names_ids { Box::pin(self.setting(&call, message)).await? } else { Setting::default() };
        if let Some(task) = setting.task.filter(|_| cluster.is_some())
            && let Some(holder) = Box::pin(self.ask(task, Command::Locate)).await?
        {
            tokio::spawn(self.clone().send_at((holder, task), call, request, watcher, claim.is_some()));
            return Ok(None);
        }
        let blocks = match call.caller.run.as_ref().filter(|_| call.is_relayed()) {
            Some(outer) => outer.standing.is_awaited,
            None => !matches!(watcher, Watcher::Waiter { returns_early: true, .. }),
        };
        let now = Timestamp::now();
        let run = self.ids.next(now);
        let id = setting.task.unwrap_or(run);
        let new_task = setting.task.is_none().then(|| self.new_task(id, &call, message, &setting, now));
        let mut routed = Routed::default();
        if let Some(agent) = agent.filter(|agent| self.may_have_handoffs(agent) && !setting.is_one_off) {
            let context = new_task.as_ref().map_or(&setting.context, |record| &record.task.context_id).clone();
            let thread = Thread { owner: call.owner().clone(), agent: call.agent.clone(), context };
            routed = Box::pin(self.route(agent, thread, id, message)).await?;
        }
        let admitted = self.admit(config, agent, &call, (id, run.serial()), blocks, routed.detour.as_ref());
        let admitted = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => return Err(Box::pin(self.refuse(directory, &call, refusal)).await),
        };
        let digest = claim.as_ref().map(|claim| claim.digest);
        let mut registration = match cluster {
            None => None,
            Some(cluster) => match Box::pin(self.register(cluster, &admitted, new_task.clone(), digest)).await? {
                Ok(registration) => match self.accounts.count(config, call.caller.key(), call.caller.name()) {
                    Ok(()) => Some(registration),
                    Err(refusal) => return Err(registration.withdraw(refusal).into()),
                },
                Err(Obstacle::Repeat) => {
                    drop((admitted, claim));
                    return self.dispatch_again(directory, target, call, request, watcher).await;
                }
                Err(obstacle) => {
                    let refusal = refusal_for(obstacle, &admitted.record, &admitted.ceilings);
                    drop(admitted);
                    return Err(Box::pin(self.refuse(directory, &call, refusal)).await);
                }
            },
        };
        let Admitted { mut permit, token, record, .. } = admitted;
        permit.turn = turn;
        if routed.detour.is_some() {
            Box::pin(self.turn_aside(&routed, &permit.run, message)).await?;
        }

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
        let (endpoint, references, lease) =
            (target.map(|target| target.endpoint.clone()), setting.references, call.lease);
        let wants_task = call.terms.is_some();
        let seat = registration.as_mut().and_then(|registration| registration.seat.take());
        let start = Start {
            registration,
            permit,
            parent,
            record,
            claim,
            request,
            context,
            passed: call.passed,
            endpoint,
            references,
            handback: routed.handback,
            wants_task,
            watcher,
            lease,
        };
        match (new_task, seat) {
            (Some(record), Some(seat)) => _ = seat.send(Box::new((record, start))),
            (Some(record), None) => self.keepers.spawn(id, |inbox| Keeper::begin(self.clone(), record, start, inbox)),
            (None, _) => self.tell(id, Command::Continue(Box::new(start))),
        }
        Ok(None)
    }

    pub(super) fn dispatch_again<'a>(
        self: &'a Arc<Self>,
        directory: &'a Directory,
        target: Option<&'a Target>,
        call: Call,
        request: Box<SendRequest>,
        watcher: Watcher,
    ) -> BoxFuture<'a, Result<Option<Timestamp>, Error>> {
        Box::pin(self.dispatch(directory, target, call, request, watcher, None))
    }

    fn new_task(&self, id: Id, call: &Call, message: &Message, setting: &Setting, now: Timestamp) -> TaskRecord {
        let task = Task {
            id: id.to_text(),
            context_id: message.context_id.clone().unwrap_or_else(|| id.for_conversation().to_text()),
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
            replica: setting.replica.clone(),
            push_configs: None,
            seal: self.store.sealing().0.get().filter(|_| call.is_sealed()).cloned(),
            task: Arc::new(task),
        }
    }

    async fn setting(self: &Arc<Self>, call: &Call, message: &Message) -> Result<Setting, Error> {
        let mut setting = Setting::default();
        for id in &message.reference_task_ids {
            let record = self.owners_task(call, id).await?;
            // A task at another agent has no id that this one knows.
            let at_agent = record.agent_task.clone().filter(|_| record.agent == call.agent);
            setting.replica = setting.replica.or_else(|| at_agent.as_ref().and(record.replica.clone()));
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
            (setting.task, setting.context) = (Some(record.id), record.task.context_id.clone());
            setting.is_one_off = !record.resumable;
        } else if let Some(context) = &message.context_id {
            let known = self.store.conversation(call.owner(), &call.agent, context).await?;
            setting.is_one_off = known.is_none() && call.caller.serves_anonymous() && !call.is_relayed();
            setting.task =
                known.as_ref().and_then(|known| known.asking).filter(|_| call.terms.is_some() && !call.is_relayed());
            setting.context = context.clone();
            setting.replica = known.as_ref().and_then(|known| known.replica.clone()).or(setting.replica);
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

/// The wait counts toward the call's own timeout, except for a step, whose time begins with its turn.
async fn wait_for_turn(call: &mut Call, run: i64) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
    let (Some(parent), began) = (&call.caller.run, Instant::now()) else { return Ok(None) };
    let own =
        call.terms.as_mut().filter(|terms| terms.step.is_none()).and_then(|terms| terms.narrowing.timeout.as_mut());
    let left = parent.standing.position.deadline.map(|deadline| deadline.since(Timestamp::now()));
    let patience = left.into_iter().chain(own.as_deref().copied()).min().unwrap_or(Duration::MAX);
    let turn = timeout(patience, parent.chain.turn_of(run).acquire_owned()).await;
    let turn = turn.map_err(|_| turn_never_came(&call.caller.claim.owner.caller))?;
    own.into_iter().for_each(|own| *own = own.saturating_sub(began.elapsed()));
    Ok(turn.ok())
}
