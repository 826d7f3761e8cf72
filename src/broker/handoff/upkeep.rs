//! Timing handoffs out, and forgetting them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Listed, Origin, audit_record, audited};
use crate::broker::Broker;
use crate::model::{Handback, Handoff, Id, Principal, Releaser, RunOutcome, RunRecord, Thread, Timestamp};
use crate::protocol::Error;
use crate::store::{self, Filed, Order, Store, Stored};

/// How soon after a change a handoff is tended.
pub(super) const SECOND_LOOK: Duration = Duration::from_secs(2);
const BATCH: usize = 200;

impl Broker {
    /// The agents that have a conversation handed off.
    pub(in crate::broker) async fn handing_agents(store: &Arc<dyn Store>) -> store::Result<HashSet<Principal>> {
        let open = store.list::<Listed>("", None, Order::Rising, usize::MAX).await?;
        Ok(open.into_iter().map(|listed| listed.value.thread.agent).collect())
    }

    /// Releases those that have been silent for too long, and forgets released ones whose conversation is gone.
    pub(in crate::broker) async fn tend_handoffs(self: &Arc<Self>) -> Result<(), Error> {
        let now = Timestamp::now();
        for stored in self.store.list::<Handoff>("", None, Order::DueBy(now), BATCH).await? {
            self.settle_waiting(&stored.thread).await?;
            let Stored { value: mut handoff, unchanged } = stored;
            let latest = self.store.runs_in(&handoff.thread, 1).await?.pop();
            // A person's time runs while a message waits, and an agent's does not.
            let at_work =
                |run: &RunRecord| if handoff.receiver.agent().is_some() { now } else { Id::time_of_serial(run.serial) };
            let active = latest.as_ref().map(|run| run.end.map_or_else(|| at_work(run), |(_, ended)| ended));
            let active = active.max(handoff.unsent.last().map(|reply| reply.id.created()));
            let ends = active.unwrap_or_default().max(handoff.id.created()) + handoff.patience;
            let mut changes = Vec::new();
            handoff.look_again = match handoff.is_open() {
                false => now + self.directory.load().config.limits.task_retention.0 / 10,
                true if ends > now => ends,
                true => {
                    changes =
                        self.end_handoff(&mut handoff, Releaser::Timeout, Handback::default(), &Origin::default());
                    now
                }
            };
            let is_forgotten = changes.is_empty() && !handoff.is_open() && latest.is_none();
            changes.push(if is_forgotten { handoff.delete() } else { handoff.put() });
            self.outbox.commit_if(vec![unchanged], changes).await?;
        }
        Ok(())
    }

    /// After a task of the conversation was erased: a notice that has not left may quote it.
    pub(in crate::broker) async fn requote(self: &Arc<Self>, thread: &Thread) -> Result<(), Error> {
        let Some(handoff) = self.latest_handoff(thread).await? else { return Ok(()) };
        let mut is_owed = false;
        for destination in handoff.moved_from.iter().chain(&handoff.destination) {
            is_owed |= self.post_office.withdraw_openings(destination, handoff.id).await?;
        }
        let again = if is_owed && handoff.is_open() { self.opening_notice(&handoff, None).await? } else { None };
        Ok(self.outbox.commit_if(Vec::new(), Vec::from_iter(again)).await.map(drop)?)
    }

    pub(in crate::broker) async fn forget_handoffs(
        self: &Arc<Self>,
        is_meant: impl Fn(&Handoff) -> bool,
    ) -> Result<(), Error> {
        let mut after = None;
        loop {
            let page = self.store.list::<Handoff>("", after.as_deref(), Order::Rising, BATCH).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.key());
            for handoff in page.iter().filter(|handoff| is_meant(handoff)) {
                let ending = || audit_record(handoff, self.ids.next(Timestamp::now()).serial(), RunOutcome::Released);
                let mut changes = vec![handoff.delete(), Listed::from(&handoff.value).delete()];
                changes.extend(handoff.is_open().then(ending).map(audited));
                changes.extend(self.closing_notice(handoff, Releaser::Owner).filter(|_| handoff.is_open()));
                self.outbox.commit_if(Vec::new(), changes).await?;
                self.settle_waiting(&handoff.thread).await?;
            }
        }
    }
}
