//! Who is in a room, and what its managers decide.

use std::sync::Arc;

use subtle::ConstantTimeEq;

use super::Rooms;
use super::edit::Edit;
use super::posting::Posted;
use super::reading::RoomInfo;
use super::records::{Burst, Files, Making, Message, Pointer, Room, Thread, Work};
use super::view::View;
use crate::broker::delegation::invalid;
use crate::config::MOST_MEMBERS;
use crate::model::{Principal, Reason};
use crate::policy::{self, Claim};
use crate::protocol::Error;
use crate::store::{Filed, Order};

const MOST_KNOCKS: usize = 50;

impl Rooms {
    /// Its name is the title with a random end, so it can be neither guessed nor taken from another.
    pub(super) async fn create(
        self: &Arc<Self>,
        maker: &Principal,
        title: &str,
        invited: &[Principal],
    ) -> Result<RoomInfo, Error> {
        let name = Principal::within(maker.org(), &format!("{title}+{:012x}", rand::random::<u64>() >> 16));
        let name =
            name.ok_or_else(|| invalid("a room's name is one word of up to 50 letters, digits or any of . _ -"))?;
        let (directory, mut room) = (self.broker.directory.load_full(), Room::named(name));
        let by_agent = directory.config.agents.contains_key(maker);
        room.making = Some(Making { by_agent, join_code: hex::encode(rand::random::<[u8; 16]>()) });
        let view = View { unchanged: room.is_new(), room, settings: Arc::default(), directory };
        let mut edit = Edit::new(self, view, Arc::<tokio::sync::Mutex<()>>::default().lock_owned().await);
        edit.let_in(maker).await?;
        edit.view.room.seat(maker).is_manager = true;
        for member in invited {
            edit.invite(maker, member).await?;
        }
        let info = edit.view.info(Some(maker));
        edit.commit().await.map(|_| info)
    }

    /// Returns whether the caller is in. Without the right code it has knocked, and cannot tell whether there is a door.
    pub(super) async fn join(
        self: &Arc<Self>,
        name: &Principal,
        member: &Principal,
        code: Option<&str>,
    ) -> Result<bool, Error> {
        while let Some(mut edit) = self.edit(name).await?.filter(|edit| edit.view.may_have(member)) {
            let room = &mut edit.view.room;
            let is_let_in = room
                .making
                .as_ref()
                .zip(code)
                .is_some_and(|(making, code)| making.join_code.as_bytes().ct_eq(code.trim().as_bytes()).into());
            if room.seats.contains_key(member)
                || !is_let_in && (room.knocks.contains(member) || room.knocks.len() >= MOST_KNOCKS)
            {
                return Ok(room.seats.contains_key(member));
            }
            if is_let_in {
                edit.let_in(member).await?
            } else {
                room.knocks.push(member.clone())
            }
            if edit.commit().await? {
                return Ok(is_let_in);
            }
        }
        Ok(false)
    }

    pub(super) async fn admit(
        self: &Arc<Self>,
        name: &Principal,
        manager: &Principal,
        member: &Principal,
        manages: bool,
    ) -> Result<(), Error> {
        loop {
            let mut edit = self.edit_as(name, manager).await?;
            edit.check_manager(manager)?;
            edit.invite(manager, member).await?;
            edit.view.room.seat(member).is_manager |= manages;
            if manages && (!edit.view.manages(member) || edit.view.room.seat(member).is_listed) {
                return Err(invalid(
                    "an agent manages only rooms that agents made, and a listed member only if the configuration says so",
                ));
            }
            if edit.commit().await? {
                return Ok(());
            }
        }
    }
}

impl View {
    fn may_have(&self, member: &Principal) -> bool {
        !member.org().is_empty() && self.directory.config.closed_side(self.room.name.org(), member.org()).is_none()
    }
}

impl Edit {
    pub fn check_manager(&self, member: &Principal) -> Result<(), Error> {
        let refusal =
            || Reason::ToolDenied.because(format!("only a manager of {} may do that", self.view.room.name)).into();
        if self.view.manages(member) { Ok(()) } else { Err(refusal()) }
    }

    /// An agent that has not knocked is invited only by someone who may call it. Any other name of another organization
    /// is refused alike, so that a hidden agent cannot be told from none.
    async fn invite(&mut self, manager: &Principal, member: &Principal) -> Result<(), Error> {
        let (config, room) = (&self.view.directory.config, &self.view.room);
        if room.seats.contains_key(member) {
            return Ok(());
        }
        let may_call = self.view.agent(member).map_or(member.org() == manager.org(), |agent| {
            policy::may_call(config, &Claim::direct(config, manager.clone()), agent)
        });
        if !self.view.may_have(member) || !may_call && !room.knocks.contains(member) {
            return Err(invalid(format!("you cannot invite {member}; it can knock, or join with the code")));
        }
        self.let_in(member).await
    }

    async fn let_in(&mut self, member: &Principal) -> Result<(), Error> {
        let most = self.view.directory.config.limits.max_rooms_per_member;
        let joined =
            self.rooms.cabinet.store.list::<Pointer>(&Pointer::of_member(member), None, Order::Rising, most).await?;
        if joined.len() >= most || self.view.room.seats.len() >= MOST_MEMBERS {
            let advice = format!(
                "a room has at most {MOST_MEMBERS} members, and each joins at most limits.max_rooms_per_member"
            );
            return Err(Reason::TooLarge.because(advice).into());
        }
        self.view.room.knocks.retain(|other| other != member);
        self.view.room.seat(member);
        self.changes.push(Pointer::membership(member, &self.name()).put());
        self.newcomers.push(member.clone());
        Ok(())
    }

    /// Removes a member, or refuses a knock. Anyone may remove themselves.
    pub fn remove(&mut self, by: &Principal, member: &Principal) -> Result<(), Error> {
        if by != member {
            self.check_manager(by)?;
        }
        let (name, room) = (self.name(), &mut self.view.room);
        let has_knocked = room.knocks.extract_if(.., |other| other == member).count() > 0;
        let Some(seat) = room.seats.remove(member) else {
            return has_knocked.ok_or_else(|| invalid(format!("{member} is no member, and has not knocked")));
        };
        if seat.is_listed {
            return Err(invalid(format!("{member} is listed under [rooms], so only the configuration can remove it")));
        }
        if room.making.is_some() && room.seats.values().all(|seat| !seat.is_manager) {
            return Err(invalid("the room would have no manager; make another one, or delete it"));
        }
        // Its grants end with it, and so does the code that it knew.
        room.seats.values_mut().for_each(|seat| _ = seat.grant.take_if(|grant| grant.by.caller() == member));
        room.making
            .iter_mut()
            .filter(|_| by != member)
            .for_each(|making| making.join_code = hex::encode(rand::random::<[u8; 16]>()));
        self.changes.push(Pointer::membership(member, &name).delete());
        Ok(())
    }

    /// All that was said in it. A room of the configuration stays, with its members, and its numbers go on.
    pub fn delete(&mut self) {
        let (name, room) = (self.name(), &mut self.view.room);
        let own = format!("{name} ");
        self.changes.extend(
            [
                Message::delete_all,
                Files::delete_all,
                Thread::delete_all,
                Burst::delete_all,
                Work::delete_all,
                Pointer::delete_all,
                Posted::delete_all,
            ]
            .map(|delete| delete(&own)),
        );
        (room.notes, room.pins, self.is_deleted) = (String::new(), Vec::new(), room.making.is_some());
        for (member, seat) in &mut room.seats {
            (seat.acked, seat.asks) = (room.last, Vec::new());
            self.changes.extend(self.is_deleted.then(|| Pointer::membership(member, &name).delete()));
        }
    }
}
