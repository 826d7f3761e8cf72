//! When an agent may post, and what its post does to the request that it answers.

use std::cmp::Reverse;

use super::assigning::ANSWERS_TO_A_REQUEST;
use super::edit::Edit;
use super::posting::{Heard, Manner};
use super::records::{Ask, Seat, Work};
use crate::broker::Stage;
use crate::model::{Owner, Principal, Reason};
use crate::protocol::Error;

impl Edit {
    /// An agent speaks because it was asked, under a grant, or in a room that an agent made. What it asks of others
    /// in answer to someone is a hop in that one's chain.
    pub async fn let_agent_speak(
        &mut self,
        agent: &Principal,
        heard: &mut Heard<'_>,
        manner: &mut Manner,
    ) -> Result<(), Error> {
        let (now, is_agents_room) = (self.now, self.view.room.making.as_ref().is_some_and(|making| making.by_agent));
        let seat = self.view.room.seat(agent);
        if let Some(ask) = seat.spend_answer(heard) {
            return self.answer(agent, ask, heard, manner).await;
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
        let thread = heard.replied_thread().filter(|_| heard.asks_agents());
        let (Some(thread), Some(config)) = (thread, self.view.agent(agent).cloned()) else { return Ok(()) };
        if let Some(starter) = self.thread(thread).await?.starter.clone().filter(|starter| starter.caller() != agent) {
            manner.mandate = Some(self.rooms.broker.ask_in_place(&starter, &config).await?);
        }
        Ok(())
    }

    async fn answer(
        &mut self,
        agent: &Principal,
        ask: Ask,
        heard: &mut Heard<'_>,
        manner: &mut Manner,
    ) -> Result<(), Error> {
        let request = self.message(ask.message).await?;
        let caller = request.from.clone();
        heard.replied.get_or_insert(request);
        let Some(mut work) = self.rooms.cabinet.get::<Work>(&ask.work).await? else { return Ok(()) };
        let requester = work.mandate.requester().clone();
        // This post ends its question about an earlier request, so no reply would.
        if let Some(earlier) = self.waiting_work(ask.thread, agent, &requester).await?.filter(|work| *work != ask.work)
        {
            self.end_wait(agent, &earlier).await?;
        }
        // A question to another agent is a hop, unless it goes back to the inbox from which the request came.
        let caller = caller.unwrap_or_else(|| requester.clone());
        let asks_only_caller =
            self.view.has_inbox(&caller) && heard.address.as_ref().is_ok_and(|address| address.asked().eq([&caller]));
        let waits =
            heard.draft.needs_input.unwrap_or(heard.draft.is_question() && (asks_only_caller || !heard.asks_agents()));
        work.posts.push(self.view.room.last + 1);
        self.set_state(&mut work, if waits { Stage::WaitingForInput } else { Stage::Done });
        manner.mandate = (!(waits && asks_only_caller)).then_some(work.mandate);
        (manner.waiting, manner.answers) = (waits.then_some((ask.work, 0)), Some(Owner { caller, requester }));
        Ok(())
    }

    /// The answer to an inbox agent's question is a request of its own, which takes the place of the one that waited.
    pub async fn end_wait(&mut self, agent: &Principal, work: &str) -> Result<(), Error> {
        self.view.room.seat(agent).asks.retain(|ask| ask.work != work);
        let stored = self.rooms.cabinet.get::<Work>(work).await?;
        let is_waiting = |work: &Work| work.parts.iter().all(|part| part.state == Stage::WaitingForInput);
        if let Some(mut work) = stored.filter(is_waiting) {
            self.set_state(&mut work, Stage::Done);
        }
        Ok(())
    }

    fn set_state(&mut self, work: &mut Work, state: Stage) {
        work.parts.iter_mut().for_each(|part| part.state = state);
        self.put(work);
    }
}

impl Seat {
    /// Of the request that the post replies to, or else of the oldest that has no answer, or else of the newest.
    fn spend_answer(&mut self, heard: &Heard<'_>) -> Option<Ask> {
        let replied = heard.replied.as_ref();
        let is_open =
            |ask: &&mut Ask| ask.answers_left > 0 && replied.is_none_or(|replied| replied.thread == ask.thread);
        let rank = |ask: &&mut Ask| {
            let unanswered = (ask.answers_left == ANSWERS_TO_A_REQUEST).then_some(Reverse(ask.message));
            (replied.is_some_and(|replied| replied.number == ask.message), unanswered, ask.message)
        };
        let ask = self.asks.iter_mut().filter(is_open).max_by_key(rank)?;
        ask.answers_left -= 1;
        Some(ask.clone())
    }
}
