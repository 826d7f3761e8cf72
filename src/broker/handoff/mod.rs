//! Handoff: the caller keeps its address and its `contextId`, and the gateway changes who answers.
//!
//! A message in such a conversation is still a run at the first agent's address, with a task and a keeper like any
//! other. Only its exchange differs: the gateway serves it, from a delegation or from the inbox.

mod inbox;
mod relay;
mod routing;
mod transcript;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use inbox::{Conversation, InboxEntry};
pub(super) use routing::{Detour, Routed};

use super::Broker;
use super::admission::stopping;
use super::open_runs::OpenRun;
use crate::model::{Handback, Handoff, Id, Money, Owner, Release, Releaser, RunOutcome, RunRecord, Thread, Timestamp};
use crate::protocol::Error;
use crate::store::{self, Change, First};

pub(super) struct Handoffs {
    /// The latest of each conversation, as it is on disk.
    latest: Mutex<HashMap<Thread, Entry>>,
    /// Held from the decision on a change until that change is published.
    changing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Entry {
    handoff: Arc<Handoff>,
    released: CancellationToken,
    /// The tasks that wait for a person.
    waiting: Arc<Mutex<BTreeSet<Id>>>,
    /// It does not time out, or once released is not forgotten, before this.
    look_again: Timestamp,
}

impl Handoffs {
    pub fn new(stored: Vec<Handoff>) -> Self {
        let entries = stored.into_iter().map(|handoff| (handoff.thread.clone(), Entry::new(handoff.into())));
        Self { latest: Mutex::new(entries.collect()), changing: Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.latest.lock().is_empty()
    }

    fn latest(&self, thread: &Thread) -> Option<Entry> {
        self.latest.lock().get(thread).cloned()
    }

    fn open_in(&self, thread: &Thread) -> Option<Entry> {
        self.latest(thread).filter(Entry::is_open)
    }

    fn all(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        self.latest.lock().values().filter(|entry| is_wanted(entry)).cloned().collect()
    }
}

impl Entry {
    fn new(handoff: Arc<Handoff>) -> Self {
        Self { handoff, released: CancellationToken::new(), waiting: Arc::default(), look_again: Timestamp::default() }
    }

    fn is_open(&self) -> bool {
        self.handoff.release.is_none()
    }
}

impl Broker {
    /// Returns the handoff that is then open in its conversation, which may be an earlier one.
    pub(super) async fn hand_off(
        self: &Arc<Self>,
        handoff: Handoff,
        within: Arc<OpenRun>,
    ) -> Result<Arc<Handoff>, Error> {
        self.change_handoffs(move |broker| async move {
            let (earlier, handoff) = (broker.handoffs.latest(&handoff.thread), Arc::new(handoff));
            if let Some(open) = earlier.clone().filter(Entry::is_open) {
                return Ok(open.handoff);
            }
            let chain = within.standing.runs_above.first().copied().unwrap_or(within.serial);
            let record = audit_record(&handoff, handoff.id.serial(), RunOutcome::HandedOff);
            let record = RunRecord { parent: Some(within.serial), chain: Some(chain), ..record };
            let mut changes = vec![Change::PutHandoff(handoff.clone()), audited(record)];
            changes.extend(earlier.map(|earlier| Change::DeleteHandoff { id: earlier.handoff.id }));
            broker.store.commit(changes).await?;
            broker.handoffs.latest.lock().insert(handoff.thread.clone(), Entry::new(handoff.clone()));
            Ok(handoff)
        })
        .await
    }

    /// False if that handoff is not open.
    pub(super) async fn release(
        self: &Arc<Self>,
        thread: Thread,
        id: Id,
        by: Releaser,
        back: Handback,
    ) -> Result<bool, Error> {
        self.change_handoffs(move |broker| async move {
            let Some(open) = broker.handoffs.open_in(&thread).filter(|open| open.handoff.id == id) else {
                return Ok(false);
            };
            let serial = broker.ids.next(Timestamp::now()).serial();
            let release = Some(Release { serial, by, handback: open.handoff.untold.clone().updated_by(back) });
            let handoff = Arc::new(Handoff { release, ..Handoff::clone(&open.handoff) });
            let step = Some(format!("by {by:?}").to_lowercase().into());
            let record = RunRecord { step, ..audit_record(&handoff, serial, RunOutcome::Released) };
            broker.store.commit(vec![Change::PutHandoff(handoff.clone()), audited(record)]).await?;
            broker.handoffs.latest.lock().insert(thread, Entry::new(handoff));
            open.released.cancel();
            Ok(true)
        })
        .await
    }

    /// Releases those that have been silent for too long, and forgets released ones whose conversation is gone.
    pub(super) async fn tend_handoffs(self: &Arc<Self>) -> Result<(), Error> {
        let now = Timestamp::now();
        for Entry { handoff, .. } in self.handoffs.all(|entry| entry.look_again <= now) {
            let (thread, latest) = (&handoff.thread, self.store.runs_in(&handoff.thread, 1).await?.pop());
            // A person's time runs while a message waits, and an agent's does not.
            let at_work =
                |run: &RunRecord| if handoff.receiver.agent().is_some() { now } else { Id::time_of_serial(run.serial) };
            let active = latest.as_ref().map(|run| run.end.map_or_else(|| at_work(run), |(_, ended)| ended));
            let look_again = match &handoff.release {
                Some(_) if latest.is_none() => {
                    let id = handoff.id;
                    self.forget_handoffs(move |other| other.id == id).await?;
                    continue;
                }
                Some(_) => now + self.directory.load().config.limits.task_retention.0 / 10,
                None => active.unwrap_or_default().max(handoff.id.created()) + handoff.patience,
            };
            if look_again <= now {
                self.release(thread.clone(), handoff.id, Releaser::Timeout, Handback::default()).await?;
            } else if let Some(entry) = self.handoffs.latest.lock().get_mut(thread) {
                entry.look_again = if Arc::ptr_eq(&entry.handoff, &handoff) { look_again } else { entry.look_again };
            }
        }
        Ok(())
    }

    pub(super) async fn forget_handoffs(
        self: &Arc<Self>,
        is_meant: impl Fn(&Handoff) -> bool + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.change_handoffs(move |broker| async move {
            for Entry { handoff, released, .. } in broker.handoffs.all(|entry| is_meant(&entry.handoff)) {
                let ending =
                    || audit_record(&handoff, broker.ids.next(Timestamp::now()).serial(), RunOutcome::Released);
                let mut changes = vec![Change::DeleteHandoff { id: handoff.id }];
                changes.extend(handoff.release.is_none().then(ending).map(audited));
                broker.store.commit(changes).await?;
                broker.handoffs.latest.lock().remove(&handoff.thread);
                released.cancel();
            }
            Ok(())
        })
        .await
    }

    /// In a task of its own, so that a caller who hangs up cannot leave memory behind the disk.
    async fn change_handoffs<T: Send + 'static, F: Future<Output = store::Result<T>> + Send>(
        self: &Arc<Self>,
        change: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T, Error> {
        let broker = self.clone();
        let changed = tokio::spawn(async move {
            let _alone = broker.handoffs.changing.lock().await;
            change(broker.clone()).await
        });
        Ok(changed.await.map_err(|_| stopping())??)
    }
}

/// It is from the first agent to the receiver, or to itself where a person receives.
fn audit_record(Handoff { thread, receiver, .. }: &Handoff, serial: i64, outcome: RunOutcome) -> RunRecord {
    RunRecord {
        serial,
        owner: Owner { caller: thread.agent.clone(), requester: thread.owner.requester.clone() },
        agent: receiver.agent().unwrap_or(&thread.agent).clone(),
        parent: None,
        chain: None,
        depth: 0,
        step: Some(format!("to {receiver}").into()),
        hidden: true,
        task: None,
        end: Some((outcome, Id::time_of_serial(serial))),
        price: Money::ZERO,
        charged: false,
        key: None,
        reference: None,
    }
}

fn audited(record: RunRecord) -> Change {
    Change::PutRun { record, first: First::Yes, digest: None, resume: None }
}
