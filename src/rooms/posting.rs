//! A member says something.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Rooms;
use super::assigning::ANSWERS_TO_A_REQUEST;
use super::edit::{Draft, Edit, no_message};
use super::records::{Ask, Burst, Message, Number, Question, Work, place};
use super::wake::delivery_time;
use crate::broker::delegation::invalid;
use crate::broker::{Mandate, Stage};
use crate::model::{Principal, Reason, Timestamp};
use crate::protocol::{Encode, Error, Version};
use crate::store::Filed;

/// For a post, and for what a burst gathers.
pub(super) const LONGEST_POST: usize = 64 * 1024;
const MOST_WITH_FILES: usize = 20;
const REPEAT_WINDOW: std::time::Duration = std::time::Duration::from_hours(24);

/// How a message is to be taken, beyond its words.
#[derive(Clone, Default)]
pub(super) struct Manner {
    /// The message that it replies to.
    pub reply_to: Option<Number>,
    pub mandate: Option<Mandate>,
    /// Whether a request that is unclear is refused now. Otherwise the room is told later.
    pub is_checked: bool,
    pub spared: Vec<Principal>,
    /// The work that waits for an answer to it, and which of its parts.
    pub waiting: Option<(String, usize)>,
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
            let mut manner = Manner { reply_to, mandate: Some(mandate.clone()), is_checked: true, ..Manner::default() };
            if edit.view.agent(member).is_some() && !is_result {
                edit.let_agent_speak(member, draft, &mut manner).await?;
            }
            let Message { number, thread, .. } = match is_result {
                true => edit.append(draft, None, Some(&mandate)).await?,
                false => edit.say(draft, manner).await?,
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
        self.rooms.cabinet.get(&place(&self.view.room.name, number)).await?.ok_or_else(|| no_message(number))
    }

    /// Stores the message, and adds it to its sender's burst.
    pub async fn say(&mut self, draft: &Draft, manner: Manner) -> Result<Message, Error> {
        let Some(from) = draft.from.clone() else { return Err(invalid("a message needs a sender")) };
        let replied = if let Some(number) = manner.reply_to { Some(self.message(number).await?) } else { None };
        let key = format!(
            "{} {} {:x}",
            self.view.room.name,
            replied.as_ref().map_or(0, |replied| replied.thread),
            xxh3_128(
                format!("{from} {:?} {:?}", draft.alias, manner.mandate.as_ref().map(Mandate::identity)).as_bytes()
            )
        );
        let words = &draft.text[..draft.text.floor_char_boundary(LONGEST_POST)];
        let earlier = self.gathering(&key, words, replied.as_ref()).await?;
        let text = earlier.as_ref().map_or(words.into(), |earlier| format!("{}\n{words}", earlier.text));
        if let Some(unclear) = self.view.address(&text).err().filter(|_| manner.is_checked) {
            return Err(invalid(format!("nothing was posted, since the request is unclear: {}", unclear.0)));
        }

        // Quick messages at the top level are one conversation.
        let thread = replied.as_ref().map(|replied| replied.thread).or(earlier.as_ref().map(|earlier| earlier.thread));
        let message = self.append(draft, thread, manner.mandate.as_ref()).await?;
        let asks = manner.waiting.is_some() || draft.text.trim_end().ends_with('?');
        let own_question =
            (message.is_agents && asks).then(|| Question { agent: from.clone(), waiting: manner.waiting });
        let address = self.view.address(words).ok().filter(|address| address.is_addressed);
        let questions = &mut self.thread(message.thread).await?.questions;
        let answered = match address {
            _ if message.is_agents || earlier.as_ref().is_some_and(|earlier| earlier.question.is_some()) => None,
            Some(address) => questions.iter().position(|open| address.asked().any(|agent| *agent == open.agent)),
            None => {
                let author = replied.as_ref().and_then(|replied| replied.from.as_ref());
                questions.iter().position(|open| Some(&open.agent) == author).or(questions.len().checked_sub(1))
            }
        };
        let question = answered.map(|index| questions.remove(index));
        questions.retain(|open| open.agent != from);
        questions.extend(own_question);
        if self.view.agents().iter().all(|agent| *agent == from) {
            return Ok(message);
        }

        let mut burst = earlier.unwrap_or_else(|| Burst {
            key,
            spared: manner.spared,
            ..Burst::of(&message, from, manner.mandate)
        });
        burst.question = burst.question.or(question);
        (burst.text, burst.last) = (text, message.number);
        burst.due = delivery_time(burst.since, self.now, self.view.settings.pause.0);
        burst.with_files.extend((message.files > 0).then_some(message.number));
        burst
            .replies_to
            .extend(replied.and_then(|replied| replied.from).filter(|author| !burst.replies_to.contains(author)));
        self.put(&burst);
        Ok(message)
    }

    /// The burst that the words are to join. One that is full, or is meant for others, is delivered by itself.
    async fn gathering(&mut self, key: &str, words: &str, replied: Option<&Message>) -> Result<Option<Burst>, Error> {
        let Some(mut burst) = self.rooms.cabinet.get::<Burst>(key).await? else { return Ok(None) };
        let (author, questions) =
            (replied.and_then(|replied| replied.from.as_ref()), &self.thread(burst.thread).await?.questions);
        let answers_another = burst.question.is_some() && questions.iter().any(|open| Some(&open.agent) == author);
        let has_room = burst.text.len() + words.len() < LONGEST_POST && burst.with_files.len() < MOST_WITH_FILES;
        if has_room && !answers_another && self.goes_on(&burst, words) {
            return Ok(Some(burst));
        }
        self.changes.push(burst.delete());
        burst.key = format!("{key} {}", burst.first);
        self.put(&burst);
        Ok(None)
    }

    /// Whether the words leave the burst meant for the same agents as they are.
    fn goes_on(&self, burst: &Burst, words: &str) -> bool {
        match (self.view.address(words), self.view.address(&format!("{}\n{words}", burst.text))) {
            (Ok(alone), Ok(joined)) if alone.is_addressed => {
                let all: BTreeSet<_> = joined.asked().chain(burst.question.as_ref().map(|open| &open.agent)).collect();
                !all.is_empty() && all == alone.asked().collect()
            }
            (alone, joined) => joined.is_ok() || alone.is_err(),
        }
    }

    /// An agent speaks because it was asked, under a grant, or in a room that an agent made. What it asks of others
    /// in answer to someone is a hop in that one's chain.
    async fn let_agent_speak(&mut self, agent: &Principal, draft: &Draft, manner: &mut Manner) -> Result<(), Error> {
        let thread = if let Some(number) = manner.reply_to { Some(self.message(number).await?.thread) } else { None };
        let (now, is_agents_room) = (self.now, self.view.room.making.as_ref().is_some_and(|making| making.by_agent));
        let seat = self.view.room.seat(agent);
        let open =
            seat.asks.iter_mut().filter(|ask| ask.answers_left > 0 && thread.is_none_or(|thread| thread == ask.thread));
        // The one that it replies to, or else the oldest that has no answer, or else the newest.
        let rank = |ask: &&mut Ask| {
            let unanswered = (ask.answers_left == ANSWERS_TO_A_REQUEST).then_some(Reverse(ask.message));
            (manner.reply_to == Some(ask.message), unanswered, ask.message)
        };
        if let Some(ask) = open.max_by_key(rank) {
            ask.answers_left -= 1;
            let ask = ask.clone();
            manner.reply_to = manner.reply_to.or(Some(ask.message));
            let Some(mut work) = self.rooms.cabinet.get::<Work>(&ask.work).await? else { return Ok(()) };
            work.parts.iter_mut().for_each(|part| part.state = Stage::Done);
            self.put(&work);
            manner.mandate = Some(work.mandate);
            return Ok(());
        }
        match seat.grant.as_mut().filter(|grant| grant.messages_left > 0 && now < grant.expires) {
            _ if is_agents_room => {}
            Some(grant) => grant.messages_left -= 1,
            None => {
                let advice = format!(
                    "{agent} has not been asked there, and has no grant left; a manager or its owner can call room_grant"
                );
                return Err(Reason::ToolDenied.because(advice).into());
            }
        }
        let (Some(thread), Some(config)) = (thread, self.view.agent(agent).cloned()) else { return Ok(()) };
        let asks_others = self.view.address(&draft.text).is_ok_and(|address| !address.stages.is_empty());
        if let Some(starter) =
            self.thread(thread).await?.starter.clone().filter(|starter| asks_others && starter.caller() != agent)
        {
            manner.mandate = Some(self.rooms.broker.ask_in_place(&starter, &config).await?);
        }
        Ok(())
    }
}

impl Burst {
    pub fn of(message: &Message, from: Principal, mandate: Option<Mandate>) -> Self {
        Self {
            key: message.key(),
            room: message.room.clone(),
            thread: message.thread,
            first: message.number,
            last: message.number,
            from,
            alias: message.alias.clone(),
            text: message.text.clone(),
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
}
