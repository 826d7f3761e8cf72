//! Queues notices, sends them for the outbox, and remembers which message at a service is about what.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Notice, Post, Topic, service};
use crate::config::Destination;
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
    topic: Topic,
}

/// When a person last wrote at a destination.
#[derive(Serialize, Deserialize)]
struct LastHeard(String, Timestamp);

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
        self.0.clone()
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

    /// Takes back the unsent notices that would open a thread for `topic`. Returns whether one was yet to be tried.
    pub async fn withdraw_openings(&self, at: &Principal, topic: Id) -> store::Result<bool> {
        let (mut unsent, mut is_owed) =
            (self.store.deliveries(DeliveryQuery::All { lane: lane_to(at) }, usize::MAX).await?, false);
        unsent.retain(|delivery| {
            self.read(delivery).is_some_and(|notice| notice.opens && notice.topic.is_some_and(|its| its.id == topic))
        });
        unsent.iter().for_each(|delivery| is_owed |= delivery.schedule.due.is_some());
        self.store.commit(unsent.iter().map(|delivery| Change::DeleteDelivery { id: delivery.id }).collect()).await?;
        Ok(is_owed)
    }

    /// Makes a person's own message part of a topic's thread, and with `opens` the first of it.
    pub fn note(&self, at: &Principal, message: &str, topic: Topic, opens: bool) -> Vec<Change> {
        let address = self.address_of(at);
        let keys = [by_message(&address, message)].into_iter().chain(opens.then(|| by_topic(&address, topic)));
        keys.map(|key| Posted { key, message: message.into(), topic }.put()).collect()
    }

    pub fn mark_of(&self, at: &Principal, event: &Event) -> Handled {
        Handled(format!("{} event {}", self.address_of(at), event.id))
    }

    fn address_of(&self, destination: &Principal) -> String {
        self.directory.load().config.destinations.get(destination).map(Destination::address).unwrap_or_default()
    }

    /// Returns the topic of the notice that the event is about, if it is about one.
    pub async fn receive(&self, at: &Principal, event: &Event) -> store::Result<Option<Topic>> {
        let address = self.address_of(at);
        match &event.kind {
            EventKind::Said(said) if said.is_direct && self.last_heard(&address).await? < Some(said.time) => {
                self.store.commit(vec![LastHeard(address.clone(), said.time).put()]).await?;
            }
            EventKind::Said(_) => {}
            EventKind::Bounced => {
                self.store.commit(vec![LastHeard(address.clone(), Timestamp::now()).delete()]).await?
            }
        }
        let Some(message) = &event.about else { return Ok(None) };
        // A service can report on a notice before the gateway has noted the notice's id.
        let patience = Timestamp::now() + NOTING_WAIT;
        loop {
            let next = self.next_in(lane_to(at)).await?;
            let posted = self.store.get::<Posted>(&by_message(&address, message)).await?;
            let is_sending = next.is_some_and(|next| next.schedule.due <= Some(Timestamp::now()));
            if posted.is_some() || !is_sending || Timestamp::now() > patience {
                return Ok(posted.map(|posted| posted.topic));
            }
            tokio::time::sleep(NOTING_WAIT / 20).await;
        }
    }

    fn read(&self, Delivery { lane, body, .. }: &Delivery) -> Option<Notice> {
        serde_json::from_slice(&self.cipher.open(lane, body)?).ok()
    }

    async fn next_in(&self, lane: CompactString) -> store::Result<Option<Delivery>> {
        Ok(self.store.deliveries(DeliveryQuery::Pending { lane }, 1).await?.pop())
    }

    async fn last_heard(&self, address: &str) -> store::Result<Option<Timestamp>> {
        Ok(self.store.get::<LastHeard>(address).await?.map(|heard| heard.1))
    }

    async fn thread_of(&self, address: &str, notice: &Notice) -> store::Result<Option<String>> {
        let Some(topic) = notice.topic.filter(|_| !notice.opens) else { return Ok(None) };
        Ok(self.store.get::<Posted>(&by_topic(address, topic)).await?.map(|first| first.value.message))
    }
}

#[async_trait]
impl Courier for PostOffice {
    async fn deliver(&self, delivery: &Delivery) -> Result<(), Failure> {
        let (id, to) =
            (delivery.id, delivery.lane.strip_prefix(NOTICE_LANE).and_then(|name| name.parse::<Principal>().ok()));
        let (notice, to) = self.read(delivery).zip(to).ok_or_else(|| Failure::lasting("it cannot be read".into()))?;
        let directory = self.directory.load_full();
        let destination = directory.config.destinations.get(&to);
        let destination = destination.ok_or_else(|| Failure::passing("[channels] no longer has it".into()))?;

        let address = destination.address();
        let known =
            tokio::try_join!(self.next_in(lane_to(&to)), self.thread_of(&address, &notice), self.last_heard(&address));
        let (next, thread, last_heard) =
            known.map_err(|cause| Failure::passing(format!("the store failed: {cause}")))?;
        // It has been erased since its lane read it.
        if next.is_none_or(|next| next.id > id) {
            return Ok(());
        }
        let post = Post { id, notice: &notice, thread: thread.as_deref(), last_heard };
        let sent = service(destination).send(&directory.services, post).await;
        let sent = sent.inspect_err(|failure| tracing::warn!("a notice to {to} failed: {}", failure.cause))?;

        // At once, and not with the lane's batch: a person may answer it, and must not get it twice.
        let mut changes = vec![Change::DeleteDelivery { id }];
        if let Some((message, topic)) = sent.zip(notice.topic) {
            let first = thread.unwrap_or_else(|| message.clone());
            let keys = [
                (by_message(&address, &message), &message),
                (by_message(&address, &first), &first),
                (by_topic(&address, topic), &first),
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

fn by_message(address: &str, message: &str) -> String {
    format!("{address} message {message}")
}

fn by_topic(address: &str, Topic { id, moves }: Topic) -> String {
    format!("{address} topic {id} {moves}")
}
