//! Doing what another node asks of a task that is held here.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::errand::{Answer, Carried, Errand, Manner, Note};
use crate::broker::admission::stopping;
use crate::broker::feed::feed;
use crate::broker::keeper::{Command, Watcher};
use crate::broker::{Broker, Call, Feed, News, Reply};
use crate::model::{Id, Reason};
use crate::protocol::{self, Error, SendRequest};
use crate::store::NodeId;
use crate::upstream::Passed;

const STORE_RETRY: Duration = Duration::from_millis(250);

/// The way back to whoever asked.
struct Asker {
    broker: Arc<Broker>,
    node: NodeId,
    errand: u64,
    next_place: u64,
    passed: Option<Arc<Passed>>,
}

impl Broker {
    pub(super) fn serve_errand(self: &Arc<Self>, (node, number): (NodeId, u64), task: Id, errand: Box<RawValue>) {
        let mut asker = Asker { broker: self.clone(), node, errand: number, next_place: 0, passed: None };
        // Held until it is listed, so that it cannot end before.
        let mut serving = self.fellows.serving.lock();
        let served = tokio::spawn(async move {
            let answer = asker.carry_out(task, &errand).await.unwrap_or_else(Answer::Failed);
            asker.tell(answer).await;
            asker.broker.fellows.serving.lock().remove(&(node, number));
        });
        serving.insert((node, number), AbortOnDropHandle::new(served));
    }

    /// For a message that has been authorized once, but not here or not lately.
    pub(super) async fn send_as_authorized(
        self: &Arc<Self>,
        call: Call,
        request: Box<SendRequest>,
        streams: bool,
    ) -> Result<Reply, Error> {
        let directory = self.directory.load_full();
        let target = directory.target(&call.agent).ok_or_else(stopping)?;
        self.send_now(&directory, Some(target), call, request, streams, None).await
    }
}

impl Asker {
    async fn carry_out(&mut self, task: Id, errand: &RawValue) -> Result<Answer, Error> {
        let broker = self.broker.clone();
        let unknown = |_| protocol::Code::Internal.error("The node that has this task does not understand the request");
        match serde_json::from_str(errand.get()).map_err(unknown)? {
            Errand::Subscribe(until) => return self.watch(task, Manner::Streams(until), Command::Subscribe).await,
            Errand::Join(joiner, manner) => {
                return self.watch(task, manner, |watcher| Command::Join(joiner, watcher)).await;
            }
            Errand::Send(sending, manner) => {
                let (call, request) = sending.open(&broker, broker.store.cluster().ok_or_else(stopping)?).await?;
                self.passed.clone_from(&call.passed);
                return match broker.send_as_authorized(call, request, matches!(manner, Manner::Streams(_))).await? {
                    Reply::Stream { feed, .. } => Ok(self.relay(feed).await),
                    Reply::Answer(answer) => Ok(Answer::Sent(Carried(sent_in(answer)?.into()))),
                };
            }
            Errand::PutPushConfig(config) => {
                let config = broker.ask(task, |responder| Command::PutPushConfig(config, responder)).await?;
                return Ok(Answer::Config(Box::new(config)));
            }
            Errand::Save => _ = broker.ask(task, Command::Read).await?,
            Errand::Observe(event) => {
                let event = event.map(|event| Arc::unwrap_or_clone(event.0));
                broker.ask(task, |responder| Command::Observe(event, responder)).await?;
            }
            Errand::Cancel(by) => _ = broker.ask(task, |responder| Command::Cancel(by, responder)).await?,
            Errand::CallOff(run) => {
                broker.tell(task, Command::CallOff { run });
                broker.ask(task, Command::Locate).await?;
            }
            Errand::Expire => broker.ask(task, Command::Expire).await?,
            Errand::Erase => broker.ask(task, Command::Erase).await?,
            Errand::DeletePushConfig(id) => {
                broker.ask(task, |responder| Command::DeletePushConfig(id, responder)).await?
            }
        }
        Ok(Answer::Done)
    }

    /// The asker sees to it that its caller may go on watching.
    async fn watch(
        &mut self,
        task: Id,
        manner: Manner,
        command: impl FnOnce(Watcher) -> Command,
    ) -> Result<Answer, Error> {
        match manner {
            Manner::Streams(until) => {
                let (writer, feed) = feed();
                self.broker.tell(task, command(Watcher::stream(writer, until, None)));
                Ok(self.relay(feed).await)
            }
            Manner::Waits { returns_early } => {
                let (responder, answer) = oneshot::channel();
                self.broker.tell(task, command(Watcher::Waiter { responder, returns_early, caller: None }));
                Ok(Answer::Sent(Carried(answer.await.map_err(|_| stopping())??.into())))
            }
        }
    }

    /// Returns the last of the news.
    async fn relay(&mut self, mut feed: Feed) -> Answer {
        loop {
            let News { events, end } = poll_fn(|cx| feed.poll_news(cx)).await;
            match (events.into_iter().map(Carried).collect::<Vec<_>>(), end) {
                (events, Some(Err(error))) if events.is_empty() => return Answer::Failed(error),
                (events, None) => self.tell(Answer::News(events, None)).await,
                (events, end) => return Answer::News(events, end),
            }
        }
    }

    async fn tell(&mut self, answer: Answer) {
        // When this node has left, the asker turns to its successor, which is better than an error.
        let is_leaving = self.broker.is_draining.load(Ordering::Relaxed);
        if is_leaving && matches!(&answer, Answer::Failed(error) if error.reason() == Some(Reason::Overloaded)) {
            return;
        }
        let activated = self.passed.as_ref().and_then(|passed| Some(passed.activated()?.into()));
        let note = Note::Answer { errand: self.errand, place: self.next_place, answer, activated };
        self.next_place += 1;
        while self.broker.write_to(self.node, &note).await.is_err() {
            tokio::time::sleep(STORE_RETRY).await;
        }
    }
}

/// Gives a watcher what was answered to a second sending of its message.
pub(super) async fn forward(reply: Result<Reply, Error>, watcher: Watcher) {
    match (reply, &watcher) {
        (Ok(Reply::Stream { mut feed, .. }), Watcher::Stream { writer, .. }) => {
            while writer.is_open() {
                let News { mut events, end } = poll_fn(|cx| feed.poll_news(cx)).await;
                writer.write(&mut events, end, usize::MAX);
            }
        }
        (Ok(Reply::Answer(answer)), _) => watcher.answer(sent_in(answer)),
        (reply, _) => watcher.answer(Err(reply.err().unwrap_or_else(|| stopping().into()))),
    }
}

fn sent_in(answer: protocol::Answer) -> Result<protocol::Event, Error> {
    match answer {
        protocol::Answer::Sent { event, .. } => Ok(event),
        _ => Err(protocol::Code::Internal.error("A message led to neither a task nor a message").into()),
    }
}
