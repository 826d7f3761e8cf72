//! A member's one inbox for all its rooms. It is a place in each room, so nothing is copied and nothing is lost.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::Rooms;
use super::reading::Shown;
use super::records::Number;
use super::view::{View, no_room};
use crate::broker::Caller;
use crate::broker::delegation::invalid;
use crate::model::{Principal, Reason};
use crate::protocol::Error;
use crate::store::Order;

/// Of each room, an inbox keeps only so many of the latest.
const KEPT: Number = 500;
/// One answer has no more, from all rooms together.
const MOST_AT_ONCE: usize = 100;

#[derive(Serialize, Deserialize)]
pub(crate) struct Inbox {
    pub rooms: Vec<News>,
    /// Those who were waited for, and have not answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent: Vec<Principal>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct News {
    pub room: Principal,
    /// How many earlier messages it no longer has. They are still in the room.
    pub missed: Number,
    pub messages: Vec<Shown>,
    /// Those of them that ask it for work.
    asked: Vec<Number>,
    /// What to acknowledge when they have been handled.
    pub through: Number,
    has_more: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    notes: String,
}

impl Rooms {
    /// With `answered_by`, it returns when all of those have spoken in `only` since the caller last did.
    pub(super) async fn wait(
        &self,
        caller: &Caller,
        only: Option<&Principal>,
        answered_by: &[Principal],
        patience: Duration,
    ) -> Result<Inbox, Error> {
        let (member, deadline, news) = (caller.name(), Instant::now() + patience, Arc::new(Notify::new()));
        let mut rechecks = self.broker.fellows.rechecks();
        loop {
            caller.check_proof(&self.broker.directory.load().config)?;
            if self.broker.has_drained() {
                return Err(Reason::Overloaded
                    .because("the gateway is stopping; wait again, and nothing is missed")
                    .into());
            }
            self.listen(member, &news);
            let names = if let Some(only) = only { [only.clone()].into() } else { self.names_for(member).await? };
            names.iter().for_each(|name| self.listen(name, &news));
            let views = self.views_for(member, &names).await?;
            let silent = match (only, views.first()) {
                (Some(only), None) => return Err(no_room(only)),
                (Some(_), Some(view)) => silent_in(view, member, answered_by)?,
                (None, _) => Vec::new(),
            };
            let is_over = Instant::now() >= deadline;
            if silent.is_empty() || is_over {
                let rooms = self.news_in(&views, member, !answered_by.is_empty()).await?;
                if !rooms.is_empty() || !answered_by.is_empty() || is_over {
                    return Ok(Inbox { rooms, silent });
                }
            }
            drop(views);
            let _ = timeout_at(deadline, async {
                tokio::select! {
                    () = news.notified() => {}
                    _ = rechecks.changed() => {}
                }
            })
            .await;
        }
    }

    async fn news_in(&self, views: &[View], member: &Principal, takes_all: bool) -> Result<Vec<News>, Error> {
        let mut unread: Vec<_> = views.iter().filter_map(|view| Some((view, view.room.seats.get(member)?))).collect();
        unread.retain(|(view, seat)| seat.acked < if takes_all { view.room.last } else { seat.woken });
        unread.truncate(MOST_AT_ONCE);
        let (share, mut all) = (MOST_AT_ONCE / unread.len().max(1), Vec::new());
        for (view, seat) in unread {
            let (room, end) = (&view.room.name, if takes_all { view.room.last } else { seat.woken });
            let start = seat.acked.max(end.saturating_sub(KEPT));
            let mut messages =
                self.messages(room, None, Some(start), Order::Rising, share.min((end - start) as usize)).await?;
            let through = messages.last().map_or(end, |last| last.number);
            messages.retain(|message| message.from.as_ref() != Some(member) || message.alias.is_some());
            all.push(News {
                room: room.clone(),
                missed: start - seat.acked,
                messages: self.preview(view, messages).await?,
                asked: seat
                    .asks
                    .iter()
                    .map(|ask| ask.message)
                    .filter(|asked| (start + 1..=through).contains(asked))
                    .collect(),
                through,
                has_more: through < end,
                notes: view.room.notes.clone(),
            });
        }
        Ok(all)
    }
}

fn silent_in(view: &View, member: &Principal, awaited: &[Principal]) -> Result<Vec<Principal>, Error> {
    let last_said = |name| view.room.seats.get(name).map(|seat| seat.last_said);
    let since =
        view.room.seats.get(member).map_or(0, |seat| if seat.last_said > 0 { seat.last_said } else { seat.acked });
    match awaited.iter().find(|name| last_said(name).is_none() || *name == member) {
        Some(stranger) => Err(invalid(format!("{stranger} is no other member of {}", view.room.name))),
        None => Ok(awaited.iter().filter(|name| last_said(name) <= Some(since)).cloned().collect()),
    }
}
