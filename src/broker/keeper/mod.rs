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
mod placing;
mod question;
mod resume;
mod reviving;
mod run;
mod saving;

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub(super) use audience::{Until, Watcher};
pub(super) use commands::{Canceler, Command, Joiner, Responder, takes_messages};
pub(super) use ids::with_own_ids;
pub(super) use resume::RunState;
pub(super) use run::{Run, Start};

use self::audience::Audience;
use self::following::{Link, Pursuit};
use self::saving::Unsaved;
use super::Broker;
use super::chain::Chain;
use super::inbox::Inbox;
use super::push::Webhook;
use crate::model::Lease;
use crate::protocol::{Fields, KnownMessages};
use crate::store::{First, TaskRecord};
use crate::upstream::Behalf;

/// How many events and bytes that have already arrived are taken before any is passed on.
const BURST: usize = 256;
const BURST_BYTES: usize = 256 * 1024;
/// How often a keeper that only has subscribers looks whether they are still there.
const IDLE_CHECK: Duration = Duration::from_secs(30);

pub(super) struct Keeper {
    broker: Arc<Broker>,
    record: TaskRecord,
    /// About how many bytes the task holds, and the share of the memory budget that covers them.
    size: usize,
    lease: Lease,
    known_messages: KnownMessages,
    run: Option<Box<Run>>,
    link: Link,
    pursuit: Pursuit,
    /// For as long as the latest message may yet go to another replica.
    fallback: Option<Box<placing::Fallback>>,
    /// As of its latest message.
    behalf: Behalf,
    /// The chain of a run that was called off.
    last_chain: Option<Arc<Chain>>,
    /// For the metadata of the status that ends a charged run.
    charge_to_tell: Fields,
    /// A reply that another node admitted, and never sent.
    withdrawn: Option<i64>,
    audience: Audience,
    webhooks: Vec<Webhook>,
    unsaved: Unsaved,
}

impl Keeper {
    /// Keeps a new task, and hands its first message to the agent.
    pub fn begin(broker: Arc<Broker>, record: TaskRecord, start: Start, inbox: Inbox) -> impl Future<Output = ()> {
        let mut keeper = Self::new(broker, record, if start.registration.is_some() { First::No } else { First::Yes });
        keeper.start_run(start);
        keeper.keep(inbox)
    }

    fn new(broker: Arc<Broker>, record: TaskRecord, first: First) -> Box<Self> {
        let webhooks =
            broker.open_push_configs(&record).into_iter().map(|config| broker.webhook(&record, config)).collect();
        let mut keeper = Box::new(Self {
            size: 0,
            lease: broker.budget.lease(),
            known_messages: KnownMessages::default(),
            run: None,
            link: Link::Idle,
            pursuit: Pursuit::new(),
            fallback: None,
            behalf: Behalf::default(),
            charge_to_tell: Fields::default(),
            last_chain: None,
            withdrawn: None,
            audience: Audience::default(),
            unsaved: Unsaved::new(first),
            webhooks,
            record,
            broker,
        });
        keeper.measure();
        keeper
    }

    async fn keep(mut self: Box<Self>, inbox: Inbox) {
        let (mut timer, mut has_heard_a_burst) = (pin!(sleep_until(self.next_alarm())), false);
        loop {
            self.settle().await;
            // Its streams get their turn, or an agent that is quick enough would make them all seem slow.
            if std::mem::take(&mut has_heard_a_burst) {
                tokio::task::yield_now().await;
            }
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
                has_heard_a_burst = heard == BURST || self.size >= enough;
                match inbox.poll_take(cx) {
                    Poll::Pending if heard > 0 => Poll::Ready(None),
                    command => command.map(Some),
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
        let alarms = [self.unsaved.due, self.link.retry_at(), self.run.as_ref().and_then(|run| run.next_alarm())];
        alarms.into_iter().flatten().min().unwrap_or_else(|| Instant::now() + IDLE_CHECK)
    }

    fn on_alarm(&mut self, now: Instant) {
        self.unsaved.on_alarm(now);
        self.on_run_alarm(now);
        if self.link.retry_at().is_some_and(|due| due <= now) {
            self.poll_agent();
        }
    }

    fn measure(&mut self) {
        self.size = self.record.task.size();
        self.lease.resize(self.size);
    }
}
