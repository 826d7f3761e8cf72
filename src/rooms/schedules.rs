//! Triggers that fire by the clock, and what all triggers do.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Rooms;
use super::clock::{self, EVER};
use super::edit::{Draft, Edit};
use super::records::{Burst, Message, Question};
use super::wake::last_firing;
use crate::config::Trigger;
use crate::model::{Principal, Timestamp};
use crate::protocol::Error;
use crate::store::Filed;

const RETRY: Duration = Duration::from_secs(1);

/// The last moment of a schedule that has been dealt with.
#[derive(Serialize, Deserialize)]
struct Fired(String, Timestamp);

impl Filed for Fired {
    const SHELF: &str = "room-schedule";

    fn key(&self) -> String {
        self.0.clone()
    }
}

impl Rooms {
    pub(super) async fn fire_schedules(self: &Arc<Self>) {
        let (mut reloads, mut seen) = (self.broker.fellows.rechecks(), None);
        loop {
            let (directory, now) = (self.broker.directory.load_full(), clock::now());
            let (mut next, mut has_failed) = (EVER, false);
            for (name, room) in &directory.config.rooms.by_name {
                for trigger in &room.triggers {
                    let Some(every) = trigger.every else { continue };
                    let moment = last_firing(every.0, trigger.at.map(|at| at.0).unwrap_or_default(), now);
                    next = next.min(moment + every.0);
                    has_failed |=
                        seen.is_none_or(|seen| moment > seen) && self.fire(name, trigger, moment).await.is_err();
                }
            }
            let wait = if has_failed { RETRY } else { next.since(clock::now()) };
            let waited = tokio::time::timeout(wait, reloads.changed()).await;
            seen = (waited.is_err() && !has_failed).then_some(now);
        }
    }

    /// A new schedule waits for its next moment. Of the moments that passed while no gateway ran, the last is made up.
    async fn fire(self: &Arc<Self>, room: &Principal, trigger: &Trigger, moment: Timestamp) -> Result<(), Error> {
        let Trigger { every, at, agents, caller, .. } = trigger;
        let key = format!(
            "{room} {:x}",
            xxhash_rust::xxh3::xxh3_64(format!("{every:?} {at:?} {agents:?} {caller} {}", trigger.text).as_bytes())
        );
        while let Some(mut edit) = self.edit(room).await? {
            match self.cabinet.store.get::<Fired>(&key).await? {
                Some(fired) if fired.1 >= moment => break,
                Some(_) => {
                    let draft = Draft { from: Some(caller.clone()), text: trigger.text.clone(), ..Draft::default() };
                    let message = edit.append(&draft, None, Some(&self.broker.mandate_for(caller.clone()))).await?;
                    edit.trigger(&message, caller, agents.clone(), message.text.clone(), None);
                }
                None => {}
            }
            edit.changes.push(Fired(key.clone(), moment).put());
            if edit.commit().await? {
                break;
            }
        }
        Ok(())
    }
}

impl Edit {
    /// Asks these agents and no others, whatever names the message has in it.
    pub fn trigger(
        &mut self,
        message: &Message,
        caller: &Principal,
        agents: Vec<Principal>,
        text: String,
        question: Option<Question>,
    ) {
        let burst = Burst::of(message, caller.clone(), Some(self.rooms.broker.mandate_for(caller.clone())));
        self.put(&Burst {
            key: format!("{} {}", burst.key, self.new_id()),
            named: Some(agents),
            text,
            question,
            ..burst
        });
        self.has_new_deadline = true;
    }
}
