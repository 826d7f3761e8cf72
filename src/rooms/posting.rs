//! A member says something.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Rooms;
use super::address::{Address, Unclear};
use super::edit::{Draft, Edit};
use super::records::{Burst, Message, Number};
use super::wake::delivery_time;
use crate::broker::Mandate;
use crate::broker::delegation::invalid;
use crate::model::{Owner, Principal, Timestamp};
use crate::protocol::{Encode, Error, Version};
use crate::store::Filed;

/// For a post, and for what a burst gathers.
pub(super) const LONGEST_POST: usize = 64 * 1024;
const MOST_WITH_FILES: usize = 20;
const REPEAT_WINDOW: std::time::Duration = std::time::Duration::from_hours(24);

type Reading<'t> = Result<Address<'t, Principal>, Unclear>;

/// A draft whose words have been read.
pub(super) struct Heard<'a> {
    pub draft: &'a Draft,
    /// As much of its text as can be a request.
    words: &'a str,
    pub address: Reading<'a>,
    pub replied: Option<Message>,
}

impl Heard<'_> {
    pub fn replied_author(&self) -> Option<&Principal> {
        self.replied.as_ref()?.from.as_ref()
    }

    pub fn replied_thread(&self) -> Option<Number> {
        self.replied.as_ref().map(|replied| replied.thread)
    }

    pub fn asks_agents(&self) -> bool {
        self.address.as_ref().is_ok_and(|address| !address.stages.is_empty())
    }
}

/// How a message is to be taken, beyond its words.
#[derive(Default)]
pub(super) struct Manner {
    pub mandate: Option<Mandate>,
    /// Whether a request that is unclear is refused now. Otherwise the room is told later.
    pub is_checked: bool,
    pub spared: Vec<Principal>,
    /// The work that waits for an answer to it, and which of its parts.
    pub waiting: Option<(String, usize)>,
    /// Whose request an agent answers with it.
    pub answers: Option<Owner>,
}

/// It is kept for a day if its sender gave it an id, so that a retry gets it again.
#[derive(Serialize, Deserialize)]
pub(super) struct Posted {
    #[serde(skip)]
    key: String,
    pub number: Number,
    pub thread: Number,
}

impl Filed for Posted {
    const SHELF: &str = "room-posted";
    const EXPIRES: bool = true;

    fn key(&self) -> String {
        self.key.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        Some(Timestamp::now() + REPEAT_WINDOW)
    }
}

impl Rooms {
    /// `is_result`: it is a delegation's result, which needs no grant and wakes no agent.
    pub(super) async fn post(
        self: &Arc<Self>,
        room: &Principal,
        draft: &Draft,
        (mandate, is_result): (Mandate, bool),
        reply_to: Option<Number>,
        id: Option<&str>,
    ) -> Result<Posted, Error> {
        let member = mandate.caller();
        let key = id.map(|id| {
            format!(
                "{room} {member} {:x}",
                xxh3_128(
                    &[format!("{id:?} {reply_to:?} {:?}", draft.text).as_bytes(), &draft.files.to_json(Version::V1_0)]
                        .concat()
                )
            )
        });
        loop {
            let mut edit = self.edit_as(room, member).await?;
            if let Some(key) = &key
                && let Some(first) = self.cabinet.store.get::<Posted>(key).await?
            {
                return Ok(first.value);
            }
            let Message { number, thread, .. } = if is_result {
                edit.append(draft, None, Some(&mandate)).await?
            } else {
                let mut heard = edit.listen_to(draft, reply_to).await?;
                let mut manner = Manner { mandate: Some(mandate.clone()), is_checked: true, ..Manner::default() };
                if edit.view.agent(member).is_some() {
                    edit.let_agent_speak(member, &mut heard, &mut manner).await?;
                }
                edit.say(heard, manner).await?
            };
            let posted = Posted { key: key.clone().unwrap_or_default(), number, thread };
            edit.changes.extend(key.is_some().then(|| posted.put()));
            if edit.commit().await? {
                return Ok(posted);
            }
        }
    }
}

impl Edit {
    pub async fn message(&self, number: Number) -> Result<Message, Error> {
        self.rooms.message(&self.view.room.name, number).await
    }

    pub async fn listen_to<'a>(&self, draft: &'a Draft, reply_to: Option<Number>) -> Result<Heard<'a>, Error> {
        let replied = if let Some(number) = reply_to { Some(self.message(number).await?) } else { None };
        let words = &draft.text[..draft.text.floor_char_boundary(LONGEST_POST)];
        Ok(Heard { draft, words, address: self.view.address(words), replied })
    }

    /// Stores the message, and adds it to its sender's burst.
    pub async fn say(&mut self, heard: Heard<'_>, manner: Manner) -> Result<Message, Error> {
        let Some(from) = heard.draft.from.clone() else { return Err(invalid("a message needs a sender")) };
        let key = self.burst_key(&from, &heard, manner.mandate.as_ref());
        let joined = if let Some(key) = &key { self.join_burst(key, &heard).await? } else { None };
        let unclear = joined.as_ref().map_or(heard.address.as_ref().err(), |(_, unclear)| unclear.as_ref());
        if let Some(unclear) = unclear.filter(|_| manner.is_checked) {
            return Err(invalid(format!("nothing was posted, since the request is unclear: {}", unclear.0)));
        }
        let joined = joined.map(|(burst, _)| burst);

        // Quick messages at the top level are one conversation.
        let thread = heard.replied_thread().or(joined.as_ref().map(|burst| burst.thread));
        let message = self.append(heard.draft, thread, manner.mandate.as_ref()).await?;
        let mut answered = None;
        if joined.as_ref().is_none_or(|burst| burst.question.is_none()) {
            // Words that go on from some to another member answer no agent.
            let whole = joined.as_ref().map(|burst| self.view.address(&burst.text));
            let address = whole.as_ref().unwrap_or(&heard.address).as_ref().ok();
            answered = self.take_answered_question(&message, &from, &heard, address).await?;
        }
        if message.is_agents {
            self.renew_question(message.thread, &from, heard.draft, &manner).await?;
        }
        let Some(key) = key else { return Ok(message) };

        let former_due = joined.as_ref().map(|burst| burst.due);
        let mut burst = joined.unwrap_or_else(|| Burst {
            key,
            text: heard.words.into(),
            spared: manner.spared,
            ..Burst::of(&message, from, manner.mandate)
        });
        burst.earlier.extend(Some(burst.last).filter(|last| *last != message.number));
        (burst.last, burst.question) = (message.number, burst.question.or(answered));
        burst.due = delivery_time(burst.since, self.now, self.view.settings.pause.0);
        // An agent whose question it answers has had the files of the thread.
        let replied = heard.replied.as_ref().filter(|_| burst.question.is_none() && burst.with_files.is_empty());
        let with_files = [Some(&message), replied].into_iter().flatten().find(|message| message.files > 0);
        burst.with_files.extend(with_files.map(|message| message.number));
        burst.replies_to.extend(heard.replied_author().filter(|author| !burst.replies_to.contains(author)).cloned());
        self.has_new_deadline |= former_due.is_none_or(|former| burst.due < former);
        self.put(&burst);
        Ok(message)
    }

    /// `None` if no agent is there to be given a burst.
    fn burst_key(&self, from: &Principal, heard: &Heard<'_>, mandate: Option<&Mandate>) -> Option<String> {
        self.view.room.seats.keys().find(|member| *member != from && self.view.agent(member).is_some())?;
        let sender = format!("{from} {:?} {:?}", heard.draft.alias, mandate.map(Mandate::identity));
        let thread = heard.replied_thread().unwrap_or(0);
        Some(format!("{} {thread} {:x}", self.view.room.name, xxh3_128(sender.as_bytes())))
    }

    /// The sender's burst with the words added to its text, and what is unclear in the whole. One that is full, or is
    /// meant for others, is left to be delivered by itself.
    async fn join_burst(&mut self, key: &str, heard: &Heard<'_>) -> Result<Option<(Burst, Option<Unclear>)>, Error> {
        let Some(mut burst) = self.rooms.cabinet.get::<Burst>(key).await? else { return Ok(None) };
        let answers_another =
            burst.question.is_some() && self.has_question(burst.thread, &burst.from, heard.replied_author()).await?;
        let has_room = burst.text.len() + heard.words.len() < LONGEST_POST && burst.with_files.len() < MOST_WITH_FILES;
        if has_room && !answers_another {
            let text = format!("{}\n{}", burst.text, heard.words);
            let whole = self.view.address(&text);
            if burst.goes_on(&heard.address, &whole) {
                let unclear = whole.err();
                return Ok(Some((Burst { text, ..burst }, unclear)));
            }
        }
        self.changes.push(burst.delete());
        burst.key = format!("{key} {}", burst.first);
        self.put(&burst);
        Ok(None)
    }
}

impl Burst {
    /// It has no text yet.
    pub fn of(message: &Message, from: Principal, mandate: Option<Mandate>) -> Self {
        Self {
            key: message.key(),
            room: message.room.clone(),
            thread: message.thread,
            first: message.number,
            last: message.number,
            earlier: Vec::new(),
            from,
            alias: message.alias.clone(),
            text: String::new(),
            with_files: Vec::new(),
            replies_to: Vec::new(),
            question: None,
            mandate,
            named: None,
            spared: Vec::new(),
            since: message.time,
            due: message.time,
        }
    }

    /// Whether new words leave it meant for the same agents as they are `alone`, or are its next step.
    fn goes_on(&self, alone: &Reading<'_>, whole: &Reading<'_>) -> bool {
        match (alone, whole) {
            (Ok(alone), Ok(whole)) if whole.stages.len() > alone.stages.len() && !alone.stages.is_empty() => true,
            (Ok(alone), Ok(whole)) if alone.is_addressed => {
                let all: BTreeSet<_> = whole.asked().chain(self.question.as_ref().map(|open| &open.agent)).collect();
                !all.is_empty() && all == alone.asked().collect()
            }
            (Ok(alone), _) if self.question.as_ref().is_some_and(|open| !alone.is_open_to(&open.agent)) => false,
            _ => whole.is_ok() || alone.is_err(),
        }
    }
}
