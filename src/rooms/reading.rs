//! What members, the public and the operator read of rooms.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::edit::no_message;
use super::records::{Files, Message, Number, Pointer, Room, Work, place};
use super::view::{View, no_room};
use super::{Rooms, clock};
use crate::broker::Stage;
use crate::broker::delegation::SeenRun;
use crate::model::{Id, Principal, Timestamp};
use crate::protocol::Error;
use crate::store::{Filed, Order};

/// Of a longer message, lists show only so many characters.
const PREVIEW: usize = 1000;
const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 100;

/// With none of `after`, `before` and `around`, the latest messages.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Browse {
    pub thread: Option<Number>,
    pub after: Option<Number>,
    pub before: Option<Number>,
    pub around: Option<Number>,
    pub limit: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    pub room: RoomInfo,
    pub messages: Vec<Shown>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoomInfo {
    pub name: Principal,
    pub public: bool,
    /// The number of its latest message.
    pub last: Number,
    pub members: Vec<Member>,
    pub notes: String,
    pub pins: Vec<Number>,
    /// Only its managers are shown these two.
    pub knocks: Vec<Principal>,
    pub join_code: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: Principal,
    /// Only an agent has one.
    pub owner: Option<String>,
    pub is_manager: bool,
    /// The messages that are left of its grant, and when that ends.
    pub grant: Option<(u32, Timestamp)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    pub number: Number,
    pub thread: Number,
    /// `None` for the gateway's own notices.
    pub from: Option<Principal>,
    pub owner: Option<String>,
    pub alias: Option<String>,
    pub time: Timestamp,
    pub text: String,
    pub is_cut: bool,
    pub files: usize,
    pub assignments: Vec<Assignment>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub agent: Principal,
    pub state: Stage,
    pub task_id: Option<Id>,
}

/// A message with its whole text, and its files as A2A parts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Whole {
    pub message: Shown,
    pub parts: Option<Box<RawValue>>,
}

/// In each of these, no `reader` is the operator.
impl Rooms {
    pub(crate) async fn read(
        &self,
        name: &Principal,
        reader: Option<&Principal>,
        browse: &Browse,
    ) -> Result<Page, Error> {
        let (view, limit) =
            (self.view_for(name, reader).await?, browse.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE));
        let thread =
            if let Some(number) = browse.thread { Some(self.message(name, number).await?.thread) } else { None };
        let (earlier, later) = match (browse.around, browse.after) {
            (Some(around), _) => (Some((Some(around), limit / 2)), Some((around.saturating_sub(1), limit - limit / 2))),
            (None, Some(after)) => (None, Some((after, limit))),
            (None, None) => (Some((browse.before, limit)), None),
        };
        let mut messages = Vec::new();
        if let Some((before, limit)) = earlier {
            messages.extend(self.messages(name, thread, before, Order::Falling, limit).await?.into_iter().rev());
        }
        if let Some((after, limit)) = later {
            messages.extend(self.messages(name, thread, Some(after), Order::Rising, limit).await?);
        }
        messages.retain(|message| browse.before.is_none_or(|before| message.number < before));
        Ok(Page { messages: self.show(&view, messages, PREVIEW).await?, room: view.info(reader) })
    }

    pub(crate) async fn read_whole(
        &self,
        name: &Principal,
        reader: Option<&Principal>,
        number: Number,
    ) -> Result<Whole, Error> {
        let (view, key) = (self.view_for(name, reader).await?, place(name, number));
        let shown = self.show(&view, Vec::from_iter(self.cabinet.get(&key).await?), usize::MAX).await?.pop();
        let parts = self.cabinet.get::<Files>(&key).await?.map(|files| files.parts);
        Ok(Whole { message: shown.ok_or_else(|| no_message(number))?, parts })
    }

    /// The runs that a message has led to within the room's organization, for a reader of that organization.
    pub(super) async fn follow(
        self: &Arc<Self>,
        name: &Principal,
        reader: &Principal,
        number: Number,
    ) -> Result<Vec<(SeenRun, String)>, Error> {
        self.view_for(name, Some(reader))
            .await
            .ok()
            .filter(|_| reader.org() == name.org())
            .ok_or_else(|| no_room(name))?;
        let (mut messages, mut runs) = (BTreeSet::from([self.message(name, number).await?.number]), Vec::new());
        // Each leads only to later ones, so none is read twice.
        while let Some(number) = messages.pop_first() {
            let last = self.cabinet.store.get::<Pointer>(&Pointer::of_earlier(name, number)).await?;
            messages.extend(last.map(|last| last.number));
            for work in self.cabinet.list::<Work>(&place(name, number), None, Order::Rising, usize::MAX).await? {
                // An agent with an inbox has no task. What it asks of others is in its posts.
                messages.extend(work.posts);
                if let Some(task) = work.task {
                    runs.extend(self.broker.work_within(name.org(), task, PREVIEW).await?);
                }
            }
        }
        Ok(runs)
    }

    pub(super) async fn names_for(&self, member: &Principal) -> Result<BTreeSet<Principal>, Error> {
        let joined =
            self.cabinet.store.list::<Pointer>(&Pointer::of_member(member), None, Order::Rising, usize::MAX).await?;
        let listed = self.broker.directory.load().config.rooms.by_member.get(member).cloned().unwrap_or_default();
        Ok(joined.into_iter().map(|pointer| pointer.value.room).chain(listed).collect())
    }

    pub(super) async fn views_for(&self, member: &Principal, names: &BTreeSet<Principal>) -> Result<Vec<View>, Error> {
        let mut views = Vec::new();
        for name in names {
            views.extend(self.view(name).await?.filter(|view| view.room.seats.contains_key(member)));
        }
        Ok(views)
    }

    /// The first `limit` by name of all rooms, or of those whose names begin with `prefix`.
    pub(crate) async fn all(&self, prefix: &str, limit: usize) -> Result<Vec<RoomInfo>, Error> {
        let directory = self.broker.directory.load_full();
        // The store also has rooms that the configuration has dropped.
        let made = self.stored_names(prefix, limit, |room| room.making.is_some()).await?;
        let listed = directory.config.rooms.by_name.keys().filter(|name| name.as_str().starts_with(prefix)).cloned();
        let (names, mut rooms): (BTreeSet<_>, _) = (listed.chain(made).collect(), Vec::new());
        for name in names.iter().take(limit) {
            rooms.extend(self.view(name).await?.map(|view| view.info(None)));
        }
        Ok(rooms)
    }

    pub(crate) async fn has(&self, name: &Principal) -> Result<bool, Error> {
        Ok(self.view(name).await?.is_some())
    }

    /// In order, and at least `enough` if there are so many.
    pub(super) async fn stored_names(
        &self,
        prefix: &str,
        enough: usize,
        is_wanted: fn(&Room) -> bool,
    ) -> Result<Vec<Principal>, Error> {
        let (mut names, mut after) = (Vec::new(), None);
        while names.len() < enough {
            let page = self.cabinet.list::<Room>(prefix, after.as_deref(), Order::Rising, LARGEST_PAGE).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.key());
            names.extend(page.into_iter().filter(is_wanted).map(|room| room.name));
        }
        Ok(names)
    }

    pub(super) async fn message(&self, room: &Principal, number: Number) -> Result<Message, Error> {
        self.cabinet.get(&place(room, number)).await?.ok_or_else(|| no_message(number))
    }

    /// Past the message `from`, in that order.
    pub(super) async fn messages(
        &self,
        room: &Principal,
        thread: Option<Number>,
        from: Option<Number>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Message>, Error> {
        let Some(thread) = thread else {
            return self
                .cabinet
                .list(&format!("{room} "), from.map(|from| place(room, from)).as_deref(), order, limit)
                .await;
        };
        let (prefix, mut messages) = (Pointer::in_thread(room, thread), Vec::new());
        let from = from.map(|from| format!("{prefix}{from:020}"));
        for pointer in self.cabinet.store.list::<Pointer>(&prefix, from.as_deref(), order, limit).await? {
            messages.extend(self.cabinet.get(&place(room, pointer.number)).await?);
        }
        Ok(messages)
    }

    pub(super) async fn preview(&self, view: &View, messages: Vec<Message>) -> Result<Vec<Shown>, Error> {
        self.show(view, messages, PREVIEW).await
    }

    async fn show(&self, view: &View, messages: Vec<Message>, longest: usize) -> Result<Vec<Shown>, Error> {
        let mut all = Vec::new();
        for message in messages {
            let works = self.cabinet.list::<Work>(&message.key(), None, Order::Rising, usize::MAX).await?;
            let parts = works.into_iter().flat_map(|work| work.parts);
            let Message { number, thread, from, alias, time, mut text, files, .. } = message;
            let cut = text.char_indices().nth(longest).map(|(end, _)| end);
            text.truncate(cut.unwrap_or(text.len()));
            let (owner, is_cut) = (from.as_ref().and_then(|from| view.owner_of(from)), cut.is_some());
            let assignments =
                parts.map(|part| Assignment { agent: part.agent, state: part.state, task_id: part.task }).collect();
            all.push(Shown { number, thread, from, owner, alias, time, text, is_cut, files, assignments });
        }
        Ok(all)
    }
}

impl View {
    pub fn info(&self, reader: Option<&Principal>) -> RoomInfo {
        let (room, manages, now) = (&self.room, reader.is_none_or(|reader| self.manages(reader)), clock::now());
        let members = room.seats.iter().map(|(name, seat)| Member {
            name: name.clone(),
            owner: self.owner_of(name),
            is_manager: self.manages(name),
            grant: seat
                .grant
                .as_ref()
                .filter(|grant| now < grant.expires)
                .map(|grant| (grant.messages_left, grant.expires)),
        });
        RoomInfo {
            name: room.name.clone(),
            public: self.settings.public,
            last: room.last,
            members: members.collect(),
            notes: room.notes.clone(),
            pins: room.pins.clone(),
            knocks: if manages { room.knocks.clone() } else { Vec::new() },
            join_code: room
                .making
                .as_ref()
                .filter(|_| manages && reader.is_some())
                .map(|making| making.join_code.clone()),
        }
    }
}
