//! What is said to a handoff's destination, and when.

use std::sync::Arc;

use super::transcript::{Reader, Turn};
use crate::broker::Broker;
use crate::channels::{Notice, Topic};
use crate::model::{Handoff, Id, Principal, Releaser, Reply, Thread, Timestamp};
use crate::protocol::{Error, Message};
use crate::store::Change;

const MOST_UNANSWERED: usize = 5;
const TURNS_QUOTED: usize = 6;

impl Broker {
    pub(super) async fn opening_notice(
        self: &Arc<Self>,
        handoff: &Handoff,
        escalated: Option<&Message>,
    ) -> Result<Option<Change>, Error> {
        if handoff.destination.is_none() {
            return Ok(None);
        }
        let mut turns = self.transcript(handoff, Reader::Agent, None).await?;
        turns.extend(escalated.map(|message| Turn { from: "caller".into(), text: message.parts.describe() }));
        Ok(self.notice_with(handoff, &turns))
    }

    /// Begins a thread.
    pub(super) fn notice_with(&self, handoff: &Handoff, turns: &[Turn]) -> Option<Change> {
        let Thread { owner, agent, .. } = &handoff.thread;
        let moved = handoff.moved_from.last().map(|from| format!(", moved from {from}")).unwrap_or_default();
        let heading = format!("{} needs a person at {agent} ({}{moved})", owner.caller, reference(handoff));
        let mut notice = Notice::new(Some(topic(handoff)), heading)
            .quoting("reason", &handoff.reason)
            .quoting("context", &handoff.notes);
        (notice.opens, notice.link) = (true, Some(self.reply_link(handoff)));
        let recent = &turns[turns.len().saturating_sub(TURNS_QUOTED)..];
        self.post(
            handoff,
            handoff.task,
            &recent.iter().fold(notice, |notice, turn| notice.quoting(&turn.from, &turn.text)),
        )
    }

    /// `earlier` messages wait already. One caller's flood must not use up what the service lets a destination be sent.
    pub(super) fn message_notice(
        &self,
        handoff: &Handoff,
        task: Id,
        message: &Message,
        earlier: usize,
    ) -> Option<Change> {
        let more =
            if MOST_UNANSWERED.checked_sub(earlier + 1)? == 0 { "; any more are only on the reply page" } else { "" };
        let heading = format!("{} waits for an answer ({}){more}", handoff.thread.owner.caller, reference(handoff));
        let mut notice = Notice::new(Some(topic(handoff)), heading).quoting("caller", &message.parts.describe());
        notice.link = Some(self.reply_link(handoff));
        self.post(handoff, task, &notice)
    }

    /// So that two people do not answer one message, and nobody takes a kept reply for a sent one.
    pub(super) fn reply_notice(&self, handoff: &Handoff, reply: &Reply, is_visible: bool) -> Option<Change> {
        let heading = match reply.answers.is_empty() {
            true => "No message is waiting, so the caller gets this reply with its next one",
            false if is_visible => return None,
            false => "The caller has been answered",
        };
        let notice =
            Notice::new(Some(topic(handoff)), heading).quoting("reply", if is_visible { "" } else { &reply.text });
        self.post(handoff, handoff.task, &notice)
    }

    pub(super) fn moving_notice(&self, handoff: &Handoff, to: &Principal) -> Option<Change> {
        let heading =
            format!("This conversation goes on at {to} ({}). Replies here no longer reach it", reference(handoff));
        self.post(handoff, handoff.task, &Notice::new(Some(topic(handoff)), heading))
    }

    pub(super) fn closing_notice(&self, handoff: &Handoff, by: Releaser) -> Option<Change> {
        let why = match by {
            Releaser::Caller => "the caller asked for that",
            Releaser::Timeout => "it was silent for too long",
            Releaser::Owner | Releaser::Receiver => "it was released",
        };
        let heading = format!("The conversation is back with {}: {why}", handoff.thread.agent);
        // It belongs to no task, since the erasure of one is also an end.
        let notice = Notice::new(Some(topic(handoff)), heading);
        Some(self.post_office.queue(self.ids.next(Timestamp::now()), handoff.destination.as_ref()?, None, &notice))
    }

    fn post(&self, handoff: &Handoff, task: Id, notice: &Notice) -> Option<Change> {
        Some(self.post_office.queue(self.ids.next(Timestamp::now()), handoff.destination.as_ref()?, Some(task), notice))
    }
}

/// The end of its id, by which a search of any destination finds its threads.
fn reference(handoff: &Handoff) -> String {
    format!("ref {:08x}", handoff.id.nonce() as u32)
}

pub(super) fn topic(handoff: &Handoff) -> Topic {
    Topic { id: handoff.id, moves: handoff.moved_from.len() }
}
