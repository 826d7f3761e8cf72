//! The one owner of a task while anything happens to it.
//!
//! A keeper takes commands, listens to the agent, and tells the task's audience. Since nothing else touches the task,
//! every watcher sees the same order, and [`Keeper::settle`] is the only place where "on disk before it is told"
//! has to hold. A task that waits for its caller, or has ended, has no keeper and takes no memory.

mod audience;
mod commands;
mod ending;
mod following;
mod hearing;
mod ids;
mod question;
mod run;
mod saving;

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

pub(super) use audience::{Until, Watcher};
pub(super) use commands::{Command, Responder, takes_messages};
pub(super) use ids::with_own_ids;
pub(super) use run::{Run, Start};

use self::audience::Audience;
use self::following::{Link, Pursuit};
use self::saving::Unsaved;
use super::Broker;
use super::chain::Chain;
use super::push::Webhook;
use super::registry::Inbox;
use super::tasks::task_not_found;
use crate::model::{Id, Lease};
use crate::protocol::Error;
use crate::store::{First, TaskRecord};
use crate::upstream::Behalf;

/// How many events and bytes that have already arrived are taken before any is passed on.
const BURST: usize = 256;
const BURST_BYTES: usize = 256 * 1024;
/// How often a keeper that only has subscribers looks whether they are still there.
const IDLE_CHECK: Duration = Duration::from_secs(30);
const READ_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Keeper {
    broker: Arc<Broker>,
    record: TaskRecord,
    /// About how many bytes the task holds, and the share of the memory budget that covers them.
    size: usize,
    lease: Lease,
    run: Option<Box<Run>>,
    link: Link,
    pursuit: Pursuit,
    /// As of its latest message.
    behalf: Behalf,
    /// The chain of a run that was called off.
    last_chain: Option<Arc<Chain>>,
    /// For the metadata of the status that ends a charged run.
    charge_to_tell: Option<Box<RawValue>>,
    audience: Audience,
    webhooks: Vec<Webhook>,
    unsaved: Unsaved,
}

impl Keeper {
    /// Keeps a new task, and hands its first message to the agent.
    pub fn begin(broker: Arc<Broker>, record: TaskRecord, start: Start, inbox: Inbox) -> impl Future<Output = ()> {
        let mut keeper = Self::new(broker, record, First::Yes);
        keeper.start_run(start);
        keeper.keep(inbox)
    }

    /// Keeps a task from the store, with the run that was open in it when the last gateway stopped.
    pub async fn revive(broker: Arc<Broker>, id: Id, run: Option<Box<Run>>, mut inbox: Inbox) {
        let mut read = broker.store.task(id).await;
        // Nothing else would pick an open run up again.
        while read.is_err() && run.is_some() && !broker.keepers.is_stopping() {
            tokio::time::sleep(READ_RETRY).await;
            read = broker.store.task(id).await;
        }
        let error = match read {
            Ok(Some(record)) => {
                let mut keeper = Self::new(broker, record, First::No);
                keeper.take_on(run);
                keeper.pick_up();
                return keeper.keep(inbox).await;
            }
            Ok(None) => task_not_found(),
            Err(cause) => Error::from(cause),
        };
        while !broker.keepers.try_leave(id, &inbox) {
            inbox.recv().await.into_iter().for_each(|command| command.refuse(error.clone()));
        }
    }

    fn new(broker: Arc<Broker>, record: TaskRecord, first: First) -> Box<Self> {
        let webhooks =
            broker.open_push_configs(&record).into_iter().map(|config| broker.webhook(&record, config)).collect();
        let mut keeper = Box::new(Self {
            size: 0,
            lease: broker.budget.lease(),
            run: None,
            link: Link::Idle,
            pursuit: Pursuit::new(),
            behalf: Behalf::default(),
            charge_to_tell: None,
            last_chain: None,
            audience: Audience::default(),
            unsaved: Unsaved::new(first),
            webhooks,
            record,
            broker,
        });
        keeper.measure();
        keeper
    }

    async fn keep(mut self: Box<Self>, mut inbox: Inbox) {
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            self.settle().await;
            if self.is_idle() && self.broker.keepers.try_leave(self.record.id, &inbox) {
                return;
            }
            let alarm = self.next_alarm();
            if alarm != timer.deadline() {
                timer.as_mut().reset(alarm);
            }
            let command = poll_fn(|cx| {
                if timer.as_mut().poll(cx).is_ready() {
                    self.on_alarm(Instant::now());
                    return Poll::Ready(None);
                }
                let (mut heard, enough) = (0, self.size + BURST_BYTES);
                while heard < BURST
                    && self.size < enough
                    && !self.audience.is_ending()
                    && let Poll::Ready(item) = self.link.poll_item(cx)
                {
                    self.on_link_item(item);
                    heard += 1;
                }
                match inbox.poll_recv(cx) {
                    Poll::Pending if heard > 0 => Poll::Ready(None),
                    command => command,
                }
            });
            if let Some(command) = command.await
                && Box::pin(self.obey(*command)).await == ControlFlow::Break(())
            {
                return;
            }
        }
    }

    fn is_idle(&mut self) -> bool {
        self.run.is_none()
            && matches!(self.link, Link::Idle)
            && self.unsaved.due.is_none()
            && self.audience.count() == 0
    }

    fn next_alarm(&self) -> Instant {
        let alarms = [self.unsaved.due, self.next_poll(), self.run.as_ref().and_then(|run| run.next_alarm())];
        alarms.into_iter().flatten().min().unwrap_or_else(|| Instant::now() + IDLE_CHECK)
    }

    fn on_alarm(&mut self, now: Instant) {
        self.on_run_alarm(now);
        if self.next_poll().is_some_and(|due| due <= now) {
            self.poll_agent();
        }
    }

    fn measure(&mut self) {
        self.size = self.record.task.size();
        self.lease.resize(self.size);
    }
}
