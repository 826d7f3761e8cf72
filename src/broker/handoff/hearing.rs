//! What a person's answer on a chat service does.

use std::sync::Arc;

use super::Origin;
use super::inbox::invalid;
use crate::broker::Broker;
use crate::channels::{Event, EventKind, Handled, Notice, Said, Topic};
use crate::model::{Id, Principal, Reason, Timestamp};
use crate::protocol::Error;
use crate::store::{Change, Filed};

const HOUR_MILLIS: i64 = 3_600_000;

impl Broker {
    /// An error means that the service should deliver the event again.
    pub async fn hear_person(self: &Arc<Self>, at: &Principal, event: &Event) -> Result<(), Error> {
        let cause = || self.post_office.mark_of(at, event);
        if self.store.get::<Handled>(&cause().key()).await?.is_some() {
            return Ok(());
        }
        let topic = self.post_office.receive(at, event).await?;
        let refusal = match (&event.kind, topic) {
            (EventKind::Said(said), Some(Topic { id, moves })) => {
                let (place, is_visible) = (format!("at {at}"), said.is_visible);
                match self
                    .obey_person(id, said, &Origin { place, moves: Some(moves), cause: Some(cause()), is_visible })
                    .await
                {
                    Err(error) if error.reason() != Some(Reason::Overloaded) => error.to_string(),
                    done => return done,
                }
            }
            (EventKind::Said(said), None) if said.is_direct => "to answer a caller, reply to its latest notice".into(),
            (EventKind::Bounced, Some(topic)) => return self.notice_again(topic, cause()).await,
            (_, None) => return Ok(()),
        };
        let notice = Notice::new(topic, format!("That was not passed on: {refusal}"));
        self.post_once(cause(), vec![self.post_office.queue(self.ids.next(Timestamp::now()), at, None, &notice)]).await
    }

    /// Slack keeps a leading slash for itself, so a command may also begin with `!`. Telegram adds the bot's name.
    async fn obey_person(self: &Arc<Self>, handoff: Id, said: &Said, origin: &Origin) -> Result<(), Error> {
        let command = said.text.trim().strip_prefix(['/', '!']).unwrap_or_default();
        let (word, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        match word.split('@').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "release" => self.release_handoff(handoff, rest.trim().into(), origin).await,
            "move" => {
                let to =
                    rest.trim().parse().map_err(|_| invalid("name the destination, as in !move org/name".into()))?;
                self.move_handoff(handoff, &to, origin).await
            }
            // What follows a mistyped command was not meant for the caller.
            word if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                Err(invalid("the commands are !release and !move".into()))
            }
            _ => self.answer_handoff(handoff, &said.text, origin).await.map(drop),
        }
    }

    /// One new notice makes up for all that bounce together, and does not itself lead to another.
    async fn notice_again(self: &Arc<Self>, topic: Topic, cause: Handled) -> Result<(), Error> {
        let again = match self.open_handoff(topic.id).await {
            Ok(open) if open.moved_from.len() == topic.moves => self.opening_notice(&open, None).await?,
            Err(error) if error.reason() == Some(Reason::Overloaded) => return Err(error),
            _ => None,
        };
        let this_hour = Handled(format!("{} bounced {}", topic.id, Timestamp::now().millis() / HOUR_MILLIS));
        self.post_once(this_hour, again.into_iter().chain([cause.put()]).collect()).await
    }

    async fn post_once(&self, cause: Handled, mut changes: Vec<Change>) -> Result<(), Error> {
        changes.push(cause.put());
        Ok(self.outbox.commit_if(vec![cause.is_new()], changes).await.map(drop)?)
    }
}
