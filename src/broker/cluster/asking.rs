//! Having a task's holder do what a keeper here would. If the holder goes without a word, its successor is asked.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::value::to_raw_value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::errand::{Answer, Carried, Errand, Manner, Note, Sending};
use crate::broker::admission::stopping;
use crate::broker::keeper::{Command, Until, Watcher};
use crate::broker::tasks::task_not_found;
use crate::broker::{Broker, Call};
use crate::model::Id;
use crate::protocol::{Error, SendRequest};
use crate::store::{NodeId, TaskRecord};
use crate::upstream::Passed;

/// How often it is seen whether a silent errand's caller is still there.
const HANG_UP_CHECK: Duration = Duration::from_secs(2);

/// A holder, and its task.
type Address = (NodeId, Id);

pub(super) struct Asked {
    pub node: NodeId,
    pub since: Instant,
    next_place: u64,
    passed: Option<Arc<Passed>>,
    answers: mpsc::UnboundedSender<Answer>,
}

/// An errand that is under way. Its answers end if the holder is gone.
struct Pending {
    broker: Arc<Broker>,
    number: u64,
    answers: mpsc::UnboundedReceiver<Answer>,
}

impl Broker {
    pub(in crate::broker) fn command_at(self: Arc<Self>, address: Address, command: Command) -> BoxFuture<'static, ()> {
        async move {
            if let Some(unanswered) = self.pass_command(address, command).await {
                self.tell(address.1, unanswered);
            }
        }
        .boxed()
    }

    /// `is_known_again`: a second copy of the message would join the first.
    pub(in crate::broker) fn send_at(
        self: Arc<Self>,
        address: Address,
        call: Call,
        request: Box<SendRequest>,
        watcher: Watcher,
        is_known_again: bool,
    ) -> BoxFuture<'static, ()> {
        async move {
            if let Some(parent) = &call.caller.run {
                self.wait_until_saved(parent).await;
            }
            let errand = Errand::Send(Box::new(Sending::of(&call, &request)), manner_of(&watcher));
            let Some(watcher) = self.watch_at(address, errand, watcher, call.passed.clone()).await else { return };
            if !is_known_again {
                return watcher.answer(Err(stopping().into()));
            }
            let streams = matches!(watcher, Watcher::Stream { .. });
            let reply = self.send_as_authorized(call, request, streams).await;
            super::serving::forward(reply, watcher).await;
        }
        .boxed()
    }

    /// Gives the command back if the holder has gone.
    async fn pass_command(self: &Arc<Self>, address: Address, command: Command) -> Option<Command> {
        let errand = match &command {
            Command::Subscribe(watcher) => match manner_of(watcher) {
                Manner::Streams(until) => Errand::Subscribe(until),
                Manner::Waits { .. } => Errand::Subscribe(Until::TaskStops),
            },
            Command::Join(joiner, watcher) => Errand::Join(joiner.clone(), manner_of(watcher)),
            Command::Read(_) => Errand::Save,
            Command::Observe(event, _) => Errand::Observe(event.clone().map(|event| Carried(event.into()))),
            Command::Cancel(by, _) => Errand::Cancel(*by),
            Command::CallOff { run } => Errand::CallOff(*run),
            Command::Expire(_) => Errand::Expire,
            Command::Erase(_) => Errand::Erase,
            Command::PutPushConfig(config, _) => Errand::PutPushConfig(config.clone()),
            Command::DeletePushConfig(id, _) => Errand::DeletePushConfig(id.clone()),
            Command::Locate(_) | Command::Continue(_) | Command::Recheck | Command::Wake | Command::Stop => {
                match command {
                    Command::Locate(responder) => _ = responder.send(Ok(Some(address.0))),
                    other => other.refuse(stopping().into()),
                }
                return None;
            }
        };
        match command {
            Command::Subscribe(watcher) => self.watch_at(address, errand, watcher, None).await.map(Command::Subscribe),
            Command::Join(joiner, watcher) => {
                Some(Command::Join(joiner, self.watch_at(address, errand, watcher, None).await?))
            }
            command => {
                let answer = match self.begin_errand(address, errand, None).await {
                    Ok(mut pending) => pending.answers.recv().await,
                    Err(error) => Some(Answer::Failed(error)),
                };
                let Some(answer) = answer else { return Some(command) };
                self.conclude(address.1, command, answer).await;
                None
            }
        }
    }

    async fn conclude(&self, task: Id, command: Command, answer: Answer) {
        let stored = || async { self.store.task(task).await?.ok_or_else(task_not_found) };
        match (command, answer) {
            (command, Answer::Failed(error)) => command.refuse(error),
            (Command::PutPushConfig(_, responder), Answer::Config(config)) => _ = responder.send(Ok(*config)),
            (Command::Read(responder), _) => _ = responder.send(stored().await),
            (Command::Observe(_, responder) | Command::Cancel(_, responder), _) => {
                _ = responder.send(stored().await.map(|record: TaskRecord| record.task));
            }
            (Command::Expire(responder) | Command::Erase(responder) | Command::DeletePushConfig(_, responder), _) => {
                _ = responder.send(Ok(()));
            }
            _ => {}
        }
    }

    /// Gives the watcher back if the holder has gone before telling it anything.
    async fn watch_at(
        self: &Arc<Self>,
        address: Address,
        errand: Errand,
        watcher: Watcher,
        passed: Option<Arc<Passed>>,
    ) -> Option<Watcher> {
        let (mut rechecks, mut has_heard) = (self.fellows.rechecks(), false);
        let following = async {
            let mut pending = self.begin_errand(address, errand, passed).await?;
            while watcher.is_there() {
                let answer = tokio::select! {
                    answer = pending.answers.recv() => answer,
                    _ = rechecks.changed() => {
                        if let Some((caller, record)) = watcher.caller().zip(self.store.task(address.1).await?) {
                            self.may_still_watch(caller, &record.agent)?;
                        }
                        continue;
                    }
                    () = sleep(HANG_UP_CHECK) => continue,
                };
                match (answer, &watcher) {
                    (Some(Answer::News(events, end)), Watcher::Stream { writer, .. }) => {
                        let mut events = events.into_iter().map(|event| event.0).collect();
                        writer.write(&mut events, end, self.directory.load().config.limits.max_subscriber_backlog.0);
                        has_heard = true;
                    }
                    (Some(Answer::Sent(event)), _) => return Ok(Some(Arc::unwrap_or_clone(event.0))),
                    (Some(Answer::Failed(error)), _) => return Err(error),
                    _ => break,
                }
            }
            Ok(None)
        };
        match following.await.transpose() {
            Some(result) => watcher.answer(result),
            None if watcher.is_there() && !has_heard => return Some(watcher),
            // A stream that is dropped tells its reader to subscribe again.
            None => {}
        }
        None
    }

    async fn begin_errand(
        self: &Arc<Self>,
        (node, task): Address,
        errand: Errand,
        passed: Option<Arc<Passed>>,
    ) -> Result<Pending, Error> {
        let (number, (sender, answers)) = (rand::random(), mpsc::unbounded_channel());
        self.fellows
            .asked
            .lock()
            .insert(number, Asked { node, since: Instant::now(), next_place: 0, passed, answers: sender });
        let pending = Pending { broker: self.clone(), number, answers };
        self.write_to(node, &Note::Ask(number, task, to_raw_value(&errand).unwrap_or_default())).await?;
        Ok(pending)
    }

    pub(super) fn take_answer(&self, number: u64, place: u64, answer: Answer, activated: Option<String>) {
        let mut all = self.fellows.asked.lock();
        let Some(asked) = all.get_mut(&number).filter(|asked| asked.next_place == place) else { return };
        asked.passed.iter().zip(activated).for_each(|(passed, list)| passed.note_activated(&list));
        let is_last = !matches!(answer, Answer::News(_, None));
        asked.next_place += 1;
        let _ = asked.answers.send(answer);
        if is_last {
            all.remove(&number);
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let unfinished = self.broker.fellows.asked.lock().remove(&self.number);
        if let Some(Asked { node, .. }) = unfinished {
            let (broker, note) = (self.broker.clone(), Note::HangUp(self.number));
            tokio::spawn(async move { broker.write_to(node, &note).await });
        }
    }
}

fn manner_of(watcher: &Watcher) -> Manner {
    match watcher {
        Watcher::Waiter { returns_early, .. } => Manner::Waits { returns_early: *returns_early },
        Watcher::Stream { until, .. } => Manner::Streams(*until),
    }
}
