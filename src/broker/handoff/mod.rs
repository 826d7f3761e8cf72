//! Handoff: the caller keeps its address and its `contextId`, and the gateway changes who answers.
//!
//! A message in such a conversation is still a run at the first agent's address, with a task and a keeper like any
//! other. Only its exchange differs: the gateway serves it, from a delegation or from a person's reply.

mod hearing;
mod inbox;
mod links;
mod notices;
mod relay;
mod routing;
mod transcript;
mod upkeep;
mod waiting;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use inbox::{Conversation, InboxEntry, Origin};
pub use links::REPLY_PATH;
pub(super) use routing::{Detour, Routed};
pub(super) use waiting::Waiting;

use super::Broker;
use super::open_runs::OpenRun;
use crate::channels::Handled;
use crate::model::{
    Handback, Handoff, Id, Money, Owner, Reason, Release, Releaser, RunOutcome, RunRecord, Thread, Timestamp,
};
use crate::protocol::{Error, Message};
use crate::store::{Change, Filed, First, Stored};

/// The latest of each conversation is kept.
impl Filed for Handoff {
    const SHELF: &str = "handoff";

    fn key(&self) -> String {
        self.thread.key()
    }

    fn due(&self) -> Option<Timestamp> {
        Some(self.look_again)
    }
}

/// An open handoff, by its id.
#[derive(Serialize, Deserialize)]
struct Listed {
    id: Id,
    thread: Thread,
}

impl Filed for Listed {
    const SHELF: &str = "inbox";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

impl From<&Handoff> for Listed {
    fn from(handoff: &Handoff) -> Self {
        Self { id: handoff.id, thread: handoff.thread.clone() }
    }
}

impl Broker {
    async fn latest_handoff(&self, thread: &Thread) -> Result<Option<Stored<Handoff>>, Error> {
        Ok(self.store.get(&thread.key()).await?)
    }

    /// Returns the handoff that is then open in its conversation, which may be an earlier one. `escalated` is the
    /// message of the run, if that is the first to be handed on.
    pub(super) async fn hand_off(
        self: &Arc<Self>,
        handoff: Handoff,
        within: &OpenRun,
        escalated: Option<&Message>,
    ) -> Result<Handoff, Error> {
        let handoff = Handoff { look_again: handoff.id.created() + handoff.patience, ..handoff };
        let record = audit_record(&handoff, handoff.id.serial(), RunOutcome::HandedOff);
        let record = RunRecord { parent: Some(within.serial), chain: Some(within.first_of_chain()), ..record };
        let mut changes = vec![handoff.put(), Listed::from(&handoff).put(), audited(record)];
        changes.extend(self.opening_notice(&handoff, escalated).await?);
        if escalated.is_some() && handoff.receiver.agent().is_none() {
            changes.push(Waiting::new(&handoff.thread, within.task).put());
        }
        loop {
            let expected = match self.latest_handoff(&handoff.thread).await? {
                Some(earlier) if earlier.is_open() => return Ok(earlier.value),
                earlier => earlier.map_or_else(|| handoff.is_new(), |earlier| earlier.unchanged),
            };
            if self.outbox.commit_if(vec![expected], changes.clone()).await? {
                return Ok(handoff);
            }
        }
    }

    /// False if that handoff is not open.
    pub(super) async fn release(
        self: &Arc<Self>,
        (thread, id): (&Thread, Id),
        by: Releaser,
        back: Handback,
        origin: &Origin,
    ) -> Result<bool, Error> {
        let ending = |handoff: &mut Handoff, _: &[Id]| Ok(self.end_handoff(handoff, by, back.clone(), origin));
        let is_released = self.amend_handoff((thread, id), origin, ending).await?;
        self.settle_waiting(thread).await.map(|_| is_released)
    }

    fn end_handoff(&self, handoff: &mut Handoff, by: Releaser, back: Handback, origin: &Origin) -> Vec<Change> {
        let serial = self.ids.next(Timestamp::now()).serial();
        handoff.release = Some(Release { serial, by, handback: handoff.untold.clone().updated_by(back) });
        let step = Some(origin.step(&format!("by {by:?}").to_lowercase()));
        let record = RunRecord { step, ..audit_record(handoff, serial, RunOutcome::Released) };
        let mut changes = vec![Listed::from(&*handoff).delete(), audited(record)];
        changes.extend(self.closing_notice(handoff, by));
        changes
    }

    /// Commits what `change` does to an open handoff, with what else it returns, and only once for each cause.
    /// It is also given the tasks that wait. False if the handoff is not open.
    async fn amend_handoff(
        self: &Arc<Self>,
        (thread, id): (&Thread, Id),
        origin: &Origin,
        change: impl Fn(&mut Handoff, &[Id]) -> Result<Vec<Change>, Error>,
    ) -> Result<bool, Error> {
        loop {
            let latest = self.latest_handoff(thread).await?;
            if let Some(cause) = &origin.cause
                && self.store.get::<Handled>(&cause.key()).await?.is_some()
            {
                return Ok(true);
            }
            let Some(Stored { value: mut handoff, unchanged }) = latest.filter(|open| open.id == id && open.is_open())
            else {
                return Ok(false);
            };
            origin.check(&handoff)?;
            let mut changes = change(&mut handoff, &self.waiting_in(thread).await?)?;
            // Whoever tends it finishes the work, should this gateway stop before it has.
            handoff.look_again = handoff.look_again.min(Timestamp::now() + upkeep::SECOND_LOOK);
            changes.extend([handoff.put()].into_iter().chain(origin.cause.as_ref().map(Filed::put)));
            if self.outbox.commit_if(vec![unchanged], changes).await? {
                return Ok(true);
            }
        }
    }
}

/// For all that is said with a request or a release, which goes with each run of the handoff.
pub(super) fn check_size(bytes: usize) -> Result<(), Error> {
    let too_large = || Reason::TooLarge.because("a handoff's texts and values may have 16 KiB together").into();
    if bytes <= 16 * 1024 { Ok(()) } else { Err(too_large()) }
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
