//! What a person's answer on a chat service does.

use std::sync::Arc;

use super::Origin;
use super::inbox::invalid;
use crate::broker::Broker;
use crate::channels::{Event, EventKind, Handled, Notice, Said};
use crate::model::{Id, Principal, Reason, Timestamp};
use crate::protocol::Error;
use crate::store::{Change, Filed};

impl Broker {
    /// An error means that the service should deliver the event again.
    pub async fn hear_person(self: &Arc<Self>, at: &Principal, event: &Event) -> Result<(), Error> {
        let cause = || Handled(format!("{at} event {}", event.id));
        if self.store.get::<Handled>(&cause().key()).await?.is_some() {
            return Ok(());
        }
        let topic = self.post_office.receive(at, event).await?;
        let aside = |heading| {
            Some(self.post_office.queue(self.ids.next(Timestamp::now()), at, None, &Notice::new(topic, heading)))
        };
        let answer = match (&event.kind, topic) {
            (EventKind::Said(said), Some(handoff)) => {
                let origin = Origin { at: Some(at.clone()), cause: Some(cause()), is_visible: said.is_visible };
                match self.obey_person(handoff, said, &origin).await {
                    Err(error) if error.reason() != Some(Reason::Overloaded) => {
                        aside(format!("That was not passed on: {error}"))
                    }
                    done => return done,
                }
            }
            (EventKind::Said(said), None) if said.is_direct => {
                aside("That was not passed on: to answer a caller, reply to one of its notices".into())
            }
            (EventKind::Bounced, Some(handoff)) => self.notice_again(at, handoff).await?,
            (_, None) => None,
        };
        if let Some(answer) = answer {
            self.outbox.commit_if(vec![cause().is_new()], vec![cause().put(), answer]).await?;
        }
        Ok(())
    }

    /// Slack keeps a leading slash for itself, so a command may also begin with `!`.
    async fn obey_person(self: &Arc<Self>, handoff: Id, said: &Said, origin: &Origin) -> Result<(), Error> {
        let command = said.text.trim().strip_prefix(['/', '!']).unwrap_or_default();
        let (word, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        match word.to_ascii_lowercase().as_str() {
            "release" => self.release_handoff(handoff, rest.trim().into(), origin).await,
            "move" => {
                let to =
                    rest.trim().parse().map_err(|_| invalid("name the destination, as in !move org/name".into()))?;
                self.move_handoff(handoff, &to, origin).await
            }
            _ => self.answer_handoff(handoff, &said.text, origin).await.map(drop),
        }
    }

    async fn notice_again(self: &Arc<Self>, at: &Principal, handoff: Id) -> Result<Option<Change>, Error> {
        match self.open_handoff(handoff).await {
            Ok(open) if open.destination.as_ref() == Some(at) => self.opening_notice(&open, None).await,
            Err(error) if error.reason() == Some(Reason::Overloaded) => Err(error),
            _ => Ok(None),
        }
    }
}
