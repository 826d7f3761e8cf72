//! Queues notices, sends them for the outbox, and remembers which message at a service is about what.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Notice, Post, service};
use crate::model::{Id, Principal, Timestamp};
use crate::outbox::{Courier, Failure, NOTICE_LANE, Outbox};
use crate::store::{self, Change, Delivery, DeliveryQuery, Filed, Store};
use crate::upstream::Directory;
use crate::vault::Cipher;

/// How long after a thread's last notice a reply in it is still understood.
const THREAD_LIFE: Duration = Duration::from_hours(90 * 24);
/// WhatsApp delivers an event again for up to seven days, which is the longest of any service.
const EVENT_LIFE: Duration = Duration::from_hours(8 * 24);
const NOTING_WAIT: Duration = Duration::from_secs(1);
const STORE_RETRY: Duration = Duration::from_secs(1);

pub struct PostOffice {
    pub store: Arc<dyn Store>,
    pub directory: Arc<ArcSwap<Directory>>,
    /// A queued notice holds its link, which is a credential.
    pub cipher: Cipher,
}

/// A message that the gateway has sent, under a key by which it is looked up.
#[derive(Serialize, Deserialize)]
struct Posted {
    key: String,
    message: String,
    topic: Id,
}

/// When a person last wrote at a destination.
#[derive(Serialize, Deserialize)]
struct LastHeard(Principal, Timestamp);

/// The mark of an event that has been acted on.
#[derive(Serialize, Deserialize)]
pub struct Handled(pub String);

impl Filed for Posted {
    const SHELF: &str = "posted";
    const EXPIRES: bool = true;

    fn key(&self) -> String {
        self.key.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        Some(Timestamp::now() + THREAD_LIFE)
    }
}

impl Filed for LastHeard {
    const SHELF: &str = "last-heard";

    fn key(&self) -> String {
        self.0.to_string()
    }
}

impl Filed for Handled {
    const SHELF: &str = "handled";
    const EXPIRES: bool = true;

    fn key(&self) -> String {
        self.0.clone()
    }

    fn due(&self) -> Option<Timestamp> {
        Some(Timestamp::now() + EVENT_LIFE)
    }
}

impl PostOffice {
    /// Erasing `task` takes the notice back.
    pub fn queue(&self, id: Id, to: &Principal, task: Option<Id>, notice: &Notice) -> Change {
        let lane = lane_to(to);
        let body = self.cipher.seal(&lane, &serde_json::to_vec(notice).unwrap_or_default()).into();
        let schedule = Outbox::first_schedule(id.created());
        Change::AddDelivery(Delivery { id, lane, task, destination: Default::default(), body, schedule })
    }

    /// Returns the topic of the notice that the event is about, if it is about one.
    pub async fn receive(&self, at: &Principal, event: &Event) -> store::Result<Option<Id>> {
        match &event.kind {
            EventKind::Said(said) if said.is_direct && self.last_heard(at).await? < Some(said.time) => {
                self.store.commit(vec![LastHeard(at.clone(), said.time).put()]).await?;
            }
            EventKind::Said(_) => {}
            EventKind::Bounced => self.store.commit(vec![LastHeard(at.clone(), Timestamp::now()).delete()]).await?,
        }
        let Some(message) = &event.about else { return Ok(None) };
        // A service can report on a notice before the gateway has noted the notice's id.
        let patience = Timestamp::now() + NOTING_WAIT;
        loop {
            let next = self.store.deliveries(DeliveryQuery::Pending { lane: lane_to(at) }, 1).await?.pop();
            let posted = self.store.get::<Posted>(&by_message(at, message)).await?;
            let is_sending = next.is_some_and(|next| next.schedule.due <= Some(Timestamp::now()));
            if posted.is_some() || !is_sending || Timestamp::now() > patience {
                return Ok(posted.map(|posted| posted.topic));
            }
            tokio::time::sleep(NOTING_WAIT / 20).await;
        }
    }

    async fn last_heard(&self, at: &Principal) -> store::Result<Option<Timestamp>> {
        Ok(self.store.get::<LastHeard>(at.as_str()).await?.map(|heard| heard.1))
    }

    async fn thread_of(&self, to: &Principal, notice: &Notice) -> store::Result<Option<String>> {
        let Some(topic) = notice.topic.filter(|_| !notice.opens) else { return Ok(None) };
        Ok(self.store.get::<Posted>(&by_topic(to, topic)).await?.map(|first| first.value.message))
    }
}

#[async_trait]
impl Courier for PostOffice {
    async fn deliver(&self, Delivery { id, lane, body, .. }: &Delivery) -> Result<(), Failure> {
        let notice = self.cipher.open(lane, body).and_then(|json| serde_json::from_slice::<Notice>(&json).ok());
        let to = lane.strip_prefix(NOTICE_LANE).and_then(|name| name.parse::<Principal>().ok());
        let (notice, to) = notice.zip(to).ok_or_else(|| Failure::lasting("it cannot be read".into()))?;
        let directory = self.directory.load_full();
        let destination = directory.config.destinations.get(&to);
        let destination = destination.ok_or_else(|| Failure::passing("[channels] no longer has it".into()))?;

        let known = tokio::try_join!(self.thread_of(&to, &notice), self.last_heard(&to));
        let (thread, last_heard) = known.map_err(|cause| Failure::passing(format!("the store failed: {cause}")))?;
        let post = Post { id: *id, notice: &notice, thread: thread.as_deref(), last_heard };
        let sent = service(destination).send(&directory.services, post).await;
        let sent = sent.inspect_err(|failure| tracing::warn!("a notice to {to} failed: {}", failure.cause))?;

        // At once, and not with the lane's batch: a person may answer it, and must not get it twice.
        let mut changes = vec![Change::DeleteDelivery { id: *id }];
        if let Some((message, topic)) = sent.zip(notice.topic) {
            let first = thread.unwrap_or_else(|| message.clone());
            let keys = [
                (by_message(&to, &message), &message),
                (by_message(&to, &first), &first),
                (by_topic(&to, topic), &first),
            ];
            changes.extend(keys.map(|(key, message)| Posted { key, message: message.clone(), topic }.put()));
        }
        while self.store.commit(changes.clone()).await.is_err() {
            tokio::time::sleep(STORE_RETRY).await;
        }
        Ok(())
    }
}

fn lane_to(destination: &Principal) -> CompactString {
    format_compact!("{NOTICE_LANE}{destination}")
}

fn by_message(at: &Principal, message: &str) -> String {
    format!("{at} message {message}")
}

fn by_topic(at: &Principal, topic: Id) -> String {
    format!("{at} topic {topic}")
}
