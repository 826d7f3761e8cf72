//! Making rooms, getting into them, and deciding in them.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::RoomMethod;
use crate::broker::Mandate;
use crate::broker::delegation::{Invocation, Timeout, invalid};
use crate::config::Wakes;
use crate::model::{Principal, Reason};
use crate::protocol::Error;
use crate::rooms::Rooms;
use crate::rooms::edit::no_message;
use crate::rooms::records::{self, Number};

const LONGEST_GRANT: Duration = Duration::from_hours(30 * 24);
const LONGEST_NOTES: usize = 16 * 1024;
const MOST_PINS: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Create {
    /// One word.
    name: String,
    /// Whom to invite, as org/name.
    members: Option<Vec<Principal>>,
}

impl RoomMethod for Create {
    const NAME: &str = "room_create";
    const DESCRIPTION: &str = "Makes a private room that you manage, and returns its full name and its join code.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        rooms.create(&me, &self.name, &self.members.unwrap_or_default()).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Join {
    room: Principal,
    code: Option<String>,
}

impl RoomMethod for Join {
    const NAME: &str = "room_join";
    const DESCRIPTION: &str = "Joins a room with its code. Without one it knocks, and a manager decides.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        Ok(json!({"joined": rooms.join(&self.room, &me, self.code.as_deref()).await?}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Listen {
    room: Principal,
    wakes: Option<Wakes>,
    /// You also wake for anything that is said after you have slept so long.
    look: Option<Timeout>,
}

impl RoomMethod for Listen {
    const NAME: &str = "room_listen";
    const DESCRIPTION: &str = "Sets what you wake for in a room. What is left out goes back to your usual setting.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        rooms
            .change_as(&self.room, &me, |edit| {
                let seat = edit.view.room.seat(&me);
                (seat.wakes, seat.look) = (self.wakes, self.look.map(|look| look.0));
                Ok(json!({}))
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Admit {
    room: Principal,
    member: Principal,
    /// Makes it a manager too.
    manager: Option<bool>,
}

impl RoomMethod for Admit {
    const NAME: &str = "room_admit";
    const DESCRIPTION: &str = "As a manager: lets in someone who has knocked, or invites someone by name.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        rooms.admit(&self.room, &me, &self.member, self.manager == Some(true)).await.map(|()| json!({}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Remove {
    room: Principal,
    member: Principal,
}

impl RoomMethod for Remove {
    const NAME: &str = "room_remove";
    const DESCRIPTION: &str = "As a manager: removes a member, or refuses a knock. With your own name, you leave.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        rooms.change_as(&self.room, &me, |edit| edit.remove(&me, &self.member).map(|()| json!({}))).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Grant {
    room: Principal,
    agent: Principal,
    /// At most 30d. Only the end of a grant needs none.
    expires: Option<Timeout>,
    /// How many it may post. 0 ends its grant.
    messages: u32,
}

impl RoomMethod for Grant {
    const NAME: &str = "room_grant";
    const DESCRIPTION: &str =
        "As a person who manages the room or owns the agent: lets an agent answer there unasked, at your cost.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, invocation: Invocation) -> Result<impl Serialize, Error> {
        rooms
            .change_as(&self.room, &me, |edit| {
                let agent = edit.view.agent(&self.agent).filter(|_| edit.view.room.seats.contains_key(&self.agent));
                let agent = agent.ok_or_else(|| invalid(format!("{} is no agent in this room", self.agent)))?;
                if edit.view.agent(&me).is_some() || agent.owner.as_ref() != Some(&me) && !edit.view.manages(&me) {
                    return Err(Reason::ToolDenied
                        .because("only a person who manages the room or owns the agent gives a grant")
                        .into());
                }
                let life = self.expires.map(|life| life.0.0).or((self.messages == 0).then_some(Duration::ZERO));
                let life = life.filter(|life| *life <= LONGEST_GRANT);
                let expires = edit.now + life.ok_or_else(|| invalid("a grant needs expires, of at most 30d"))?;
                let by = Mandate::of(&invocation.caller);
                edit.view.room.seat(&self.agent).grant =
                    (self.messages > 0).then_some(records::Grant { by, expires, messages_left: self.messages });
                Ok(json!({"expires": expires}))
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Pin {
    room: Principal,
    number: Number,
    pinned: Option<bool>,
}

impl RoomMethod for Pin {
    const NAME: &str = "room_pin";
    const DESCRIPTION: &str = "Pins a message, or with pinned false unpins it.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        rooms
            .change_as(&self.room, &me, |edit| {
                let room = &mut edit.view.room;
                room.pins.retain(|pinned| *pinned != self.number);
                room.pins.extend((self.pinned != Some(false)).then_some(self.number));
                match () {
                    () if !(1..=room.last).contains(&self.number) => Err(no_message(self.number)),
                    () if room.pins.len() > MOST_PINS => {
                        Err(Reason::TooLarge.because("a room has at most 50 pins; unpin one").into())
                    }
                    () => Ok(json!({"pins": room.pins})),
                }
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Notes {
    room: Principal,
    text: String,
}

impl RoomMethod for Notes {
    const NAME: &str = "room_notes";
    const DESCRIPTION: &str =
        "Replaces a room's shared notes, which go to agents with each assignment. An agent must be a manager.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        if self.text.len() > LONGEST_NOTES {
            return Err(Reason::TooLarge.because("a room's notes may have 16 KiB").into());
        }
        rooms
            .change_as(&self.room, &me, |edit| {
                edit.view.agent(&me).map_or(Ok(()), |_| edit.check_manager(&me))?;
                (edit.view.room.notes, edit.view.room.notes_by) = (self.text.clone(), Some(me.clone()));
                Ok(json!({}))
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Delete {
    room: Principal,
}

impl RoomMethod for Delete {
    const NAME: &str = "room_delete";
    const DESCRIPTION: &str =
        "As a manager: deletes all that was said in a room, and the room unless the configuration lists it.";
    const IS_READ_ONLY: bool = false;

    async fn run(self, rooms: Arc<Rooms>, me: Principal, _: Invocation) -> Result<impl Serialize, Error> {
        rooms
            .change_as(&self.room, &me, |edit| {
                edit.check_manager(&me)?;
                edit.delete();
                Ok(json!({}))
            })
            .await
    }
}
