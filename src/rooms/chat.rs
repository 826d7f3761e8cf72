//! A chat channel that is bound to a room: what is said in either is said in both.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Rooms;
use super::address::Named;
use super::edit::{Draft, Edit};
use super::posting::{LONGEST_POST, Manner};
use super::records::{Message, Pointer};
use super::view::View;
use crate::channels::{Event, EventKind, Handled, Notice, Said, Topic};
use crate::model::{Id, Principal};
use crate::protocol::Error;
use crate::store::Filed;

/// A long message goes in pieces that every service takes whole, and no more than so many of them.
const PIECE: usize = 800;
const MOST_PIECES: usize = 10;

impl Rooms {
    /// False if the event is not a room's.
    pub(crate) async fn hear_chat(self: &Arc<Self>, at: &Principal, event: &Event) -> Result<bool, Error> {
        let (directory, office, store) =
            (self.broker.directory.load_full(), &self.broker.post_office, &self.cabinet.store);
        let (Some((room, member)), EventKind::Said(said)) = (directory.config.rooms.routes.get(at), &event.kind) else {
            return Ok(false);
        };
        let reply_to = match office.receive(at, event).await? {
            None => None,
            Some(topic) => match store.get::<Pointer>(&Pointer::of_topic(topic.id)).await? {
                Some(thread) => (thread.room == *room).then_some(thread.number),
                None => return Ok(false),
            },
        };
        let (mark, mandate) = (office.mark_of(at, event), Some(self.broker.mandate_for(member.clone())));
        while let Some(mut edit) = self.edit(room).await? {
            let text = edit.view.without_bot(said);
            let draft = Draft {
                from: Some(member.clone()),
                alias: Some(said.author.clone()),
                text: text[..text.floor_char_boundary(LONGEST_POST)].trim().into(),
                seen_at: said.is_visible.then(|| at.clone()),
                ..Draft::default()
            };
            if draft.text.is_empty() || store.get::<Handled>(&mark.key()).await?.is_some() {
                break;
            }
            let heard = edit.listen_to(&draft, reply_to).await?;
            let message = edit.say(heard, Manner { mandate: mandate.clone(), ..Manner::default() }).await?;
            let topic = Topic { id: edit.thread(message.thread).await?.topic, moves: 0 };
            if said.is_visible {
                // In a thread that the gateway did not know, it is the thread's first message that replies name.
                let first = event.about.as_ref().filter(|_| reply_to.is_none());
                edit.changes.extend(office.note(
                    at,
                    &event.id,
                    topic,
                    first.is_none() && message.number == message.thread,
                ));
                edit.changes.extend(first.into_iter().flat_map(|first| office.note(at, first, topic, true)));
            }
            edit.changes.push(mark.put());
            if edit.commit().await? {
                break;
            }
        }
        Ok(true)
    }
}

impl View {
    /// The bot is no member. Its name stands for the room's only agent, and for nothing where there are several.
    fn without_bot(&self, said: &Said) -> String {
        let agent = if let [agent] = &self.agents()[..] { format!("@{agent}") } else { String::new() };
        let is_no_member = |name: &&String| self.named(&name.trim_start_matches('@').to_lowercase()) == Named::Nobody;
        let is_in_name = |mark: char| mark.is_ascii_alphanumeric() || "_-/".contains(mark);
        let names: BTreeSet<_> = said.bot_mentions.iter().filter(is_no_member).collect();
        names.into_iter().fold(said.text.clone(), |text, name| {
            let (mut plain, mut done) = (String::new(), 0);
            for (start, end) in text.match_indices(name.as_str()).map(|(at, _)| (at, at + name.len())) {
                if !text[..start].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
                    plain.extend([&text[done..start], agent.as_str()]);
                    done = end;
                }
            }
            plain + &text[done..]
        })
    }
}

impl Edit {
    /// Returns the deliveries.
    pub async fn show_in_chats(&mut self, message: &Message, seen_at: Option<&Principal>) -> Result<Vec<Id>, Error> {
        let directory = self.view.directory.clone();
        let bound: Vec<_> =
            directory.config.rooms.routes.iter().filter(|(_, (room, _))| *room == message.room).collect();
        if bound.is_empty() {
            return Ok(Vec::new());
        }
        let id = self.thread(message.thread).await?.topic;
        self.changes
            .push(Pointer { key: Pointer::of_topic(id), room: message.room.clone(), number: message.thread }.put());
        let heading = match message.from.as_ref().map(|from| (from, self.view.owner_of(from))) {
            Some((agent, Some(owner))) => format!("{agent}, an agent of {owner}"),
            Some((person, None)) => person.to_string(),
            None => "Legate".into(),
        };
        let characters: Vec<_> = message.text.chars().take(PIECE * MOST_PIECES + 1).collect();
        let mut deliveries = Vec::new();
        for (to, _) in bound.into_iter().filter(|(to, _)| Some(*to) != seen_at) {
            for (index, piece) in characters.chunks(PIECE).enumerate() {
                let rest = format!("The rest is in message {} of {}.", message.number, message.room);
                let piece = if index < MOST_PIECES { String::from_iter(piece) } else { rest };
                let label =
                    message.alias.as_deref().unwrap_or("says").replace(|mark: char| !mark.is_alphanumeric(), " ");
                let mut notice = Notice::new(Some(Topic { id, moves: 0 }), &heading).quoting(&label, &piece);
                notice.takes_replies = true;
                let delivery = self.new_id();
                self.changes.push(self.rooms.broker.post_office.queue(delivery, to, None, &notice));
                deliveries.push(delivery);
            }
        }
        Ok(deliveries)
    }
}
