//! Messages that wait for a person, and giving them their answer.
//!
//! A wait, a reply and a release are each committed first, and each is followed by a look at all three. So whichever
//! comes last, on whichever node, finds the others.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::broker::keeper::Command;
use crate::model::{Handoff, Id, Reply, Thread};
use crate::protocol::{Code, Error, Event, Message, Role, Status, StatusUpdate, TaskState};
use crate::store::{Filed, Order, Stored};
use crate::upstream::Exchange;

const UNANSWERED: &str = "Nobody answered before the conversation went back to the agent. Send the message again.";
const STORE_RETRY: Duration = Duration::from_millis(500);

/// It is deleted with the end of the task's run.
#[derive(Serialize, Deserialize)]
pub(in crate::broker) struct Waiting {
    thread: String,
    task: Id,
}

impl Waiting {
    pub fn new(thread: &Thread, task: Id) -> Self {
        Self { thread: thread.key(), task }
    }
}

impl Filed for Waiting {
    const SHELF: &str = "waiting";

    fn key(&self) -> String {
        format!("{} {}", self.thread, self.task)
    }
}

impl Broker {
    pub(super) async fn waiting_in(&self, thread: &Thread) -> Result<Vec<Id>, Error> {
        let waiting = self.store.list::<Waiting>(&thread.key(), None, Order::Rising, usize::MAX).await?;
        Ok(waiting.iter().map(|waiting| waiting.task).collect())
    }

    /// The answer comes through the task's keeper, so this never ends.
    pub(super) fn wait_for_person(self: &Arc<Self>, thread: Thread, task: Id, message: Message) -> Exchange {
        let broker = self.clone();
        Exchange::spawned(|events| async move {
            let unsent = loop {
                match broker.begin_waiting(&thread, task, &message).await {
                    Ok(unsent) => break unsent,
                    Err(_) => tokio::time::sleep(STORE_RETRY).await,
                }
            };
            drop(message);
            let _ = events.send(Ok(status(TaskState::Working, joined(&unsent, "early"))));
            // In a task of its own, since the end of this wait would stop it halfway.
            tokio::spawn(async move { broker.settle_waiting(&thread).await });
            std::future::pending().await
        })
    }

    /// Returns what people said before the message came.
    async fn begin_waiting(
        self: &Arc<Self>,
        thread: &Thread,
        task: Id,
        message: &Message,
    ) -> Result<Vec<Reply>, Error> {
        let waiting = Waiting::new(thread, task);
        loop {
            let open = self.latest_handoff(thread).await?.filter(|latest| latest.is_open());
            let others = self.waiting_in(thread).await?;
            let notice = open.as_ref().and_then(|handoff| self.message_notice(handoff, task, message, others.len()));
            let (expected, changes) =
                (open.iter().map(|open| open.unchanged.clone()), [waiting.put()].into_iter().chain(notice));
            // It is there already after a restart, and for the message with which its handoff began.
            if others.contains(&task) || self.outbox.commit_if(expected.collect(), changes.collect()).await? {
                let unsent = open.into_iter().flat_map(|handoff| handoff.value.unsent);
                return Ok(unsent.filter(|reply| !reply.answers.contains(&task)).collect());
            }
        }
    }

    /// Answers the messages that have a reply, and turns away those that can get none. Returns how many were answered.
    pub(super) async fn settle_waiting(self: &Arc<Self>, thread: &Thread) -> Result<usize, Error> {
        // In this order, so that a message which waits under a newer handoff is not judged by an older one.
        let (waiting, latest) = (self.waiting_in(thread).await?, self.latest_handoff(thread).await?);
        let is_with_person =
            latest.as_ref().is_some_and(|latest| latest.is_open() && latest.receiver.agent().is_none());
        let (unsent, mut answered) = (latest.map(|latest| latest.value.unsent).unwrap_or_default(), 0);
        let mut given = 0;
        for task in waiting {
            let count = unsent.iter().position(|reply| reply.answers.contains(&task)).map_or(0, |first| first + 1);
            let answer = joined(&unsent[..count], "answer");
            let end = match answer.clone() {
                None if is_with_person => continue,
                None => Status::new(TaskState::Rejected, Some(Message::new(Role::Agent, UNANSWERED))),
                answer => Status::new(TaskState::Completed, answer),
            };
            // Without an id it could not be written to another node.
            let end = Event::Status(StatusUpdate { task_id: task.to_text(), status: end, ..StatusUpdate::default() });
            let said = match self.ask(task, |responder| Command::Observe(Some(end), responder)).await {
                Err(error) if error.is(Code::TaskNotFound) => None,
                ended => ended?.status.message.as_ref().map(|said| said.message_id.clone()),
            };
            if answer.is_some_and(|answer| said == Some(answer.message_id)) {
                (answered, given) = (answered + 1, given.max(count));
            } else {
                self.store.commit(vec![Waiting::new(thread, task).delete()]).await?;
            }
        }
        self.drop_replies(thread, &unsent[..given]).await.map(|()| answered)
    }

    async fn drop_replies(&self, thread: &Thread, given: &[Reply]) -> Result<(), Error> {
        let is_given = |reply: &Reply| given.iter().any(|other| other.id == reply.id);
        let has_any = |latest: &Stored<Handoff>| latest.unsent.iter().any(is_given);
        while !given.is_empty()
            && let Some(Stored { value: mut handoff, unchanged }) = self.latest_handoff(thread).await?.filter(has_any)
        {
            handoff.unsent.retain(|reply| !is_given(reply));
            self.store.commit_if(vec![unchanged], vec![handoff.put()]).await?;
        }
        Ok(())
    }
}

/// Its id is the same whoever gives it.
fn joined(replies: &[Reply], purpose: &str) -> Option<Message> {
    let texts: Vec<_> = replies.iter().map(|reply| reply.text.as_str()).collect();
    let message_id = format!("{}/{purpose}", replies.last()?.id).into();
    Some(Message { message_id, ..Message::new(Role::Agent, texts.join("\n\n")) })
}

pub(super) fn status(state: TaskState, message: Option<Message>) -> Event {
    Event::Status(StatusUpdate { status: Status::new(state, message), ..StatusUpdate::default() })
}
