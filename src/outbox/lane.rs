//! Sends one lane's deliveries in order, and decides when to try a failed one again.

use std::sync::Arc;
use std::time::Duration;

use super::{Failure, NOTICE_LANE, Outbox};
use crate::model::Timestamp;
use crate::protocol::Text;
use crate::store::{Change, Delivery, DeliveryQuery, Mail, Result, Schedule, is_cut_short};

pub(super) const RETRY_PERIOD: Duration = Duration::from_hours(24);
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_hours(2);
/// How many are sent between two commits, and so how many a crash can make arrive twice.
const BATCH: usize = 64;
const STORE_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Push,
    Notice,
    Export,
}

impl Kind {
    pub fn of(delivery: &Delivery) -> Self {
        match delivery.task {
            _ if delivery.lane.starts_with(NOTICE_LANE) => Self::Notice,
            Some(_) => Self::Push,
            None => Self::Export,
        }
    }
}

pub(super) async fn send_all(outbox: Arc<Outbox>, lane: Text) {
    loop {
        match send_until_empty(&outbox, &lane).await {
            Ok(()) if outbox.try_close(&lane) => return,
            Ok(()) => {}
            Err(_) => tokio::time::sleep(STORE_RETRY).await,
        }
    }
}

/// In a cluster a lane has one holder. Any other node only tells that one to look.
async fn send_until_empty(outbox: &Outbox, lane: &Text) -> Result<()> {
    let cluster = outbox.store.cluster();
    if let Some(cluster) = cluster
        && let Some(holder) = cluster.take_lane(lane).await?
    {
        return cluster.post(Some(holder), Mail::LaneGrew(lane.clone())).await;
    }
    while send_batch(outbox, lane).await? {}
    let Some(cluster) = cluster else { return Ok(()) };
    cluster.leave_lane(lane).await
}

/// Returns whether any of those that were in the store before it may still be pending.
async fn send_batch(outbox: &Outbox, lane: &Text) -> Result<bool> {
    let pending = outbox.store.deliveries(DeliveryQuery::Pending { lane: lane.clone() }, BATCH).await?;
    outbox.note_head(lane, pending.first());
    let (mut has_more, mut changes) = (is_cut_short(&pending, BATCH), Vec::new());
    let wait = pending.first().and_then(|first| first.schedule.due).unwrap_or_default().since(Timestamp::now());
    if !wait.is_zero() {
        drop(pending);
        tokio::time::sleep(wait).await;
        return Ok(true);
    }
    for delivery in pending {
        let sent = match Kind::of(&delivery) {
            Kind::Notice => outbox.courier.deliver(&delivery).await,
            Kind::Push => outbox.webhooks.send(&delivery).await,
            Kind::Export => super::exports::send(&outbox.webhooks.directory.load_full(), &delivery).await,
        };
        let Err(failure) = sent else {
            changes.push(Change::DeleteDelivery { id: delivery.id });
            continue;
        };
        let schedule = after_failure(delivery.schedule, failure, Timestamp::now());
        if schedule.due.is_none() {
            tracing::warn!("gave up delivery {}; `legate push list` shows why", delivery.id);
        }
        changes.push(Change::RescheduleDelivery { id: delivery.id, schedule });
        has_more = true;
        break;
    }
    // To start the batch again would post it again.
    while !changes.is_empty() && outbox.store.commit(changes.clone()).await.is_err() {
        tokio::time::sleep(STORE_RETRY).await;
    }
    Ok(has_more)
}

fn after_failure(schedule: Schedule, failure: Failure, now: Timestamp) -> Schedule {
    let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(schedule.attempts)).min(LONGEST_DELAY);
    let due = (now + delay.mul_f64(rand::random_range(0.5..=1.0)).max(failure.wait)).min(schedule.give_up_at);
    Schedule {
        attempts: schedule.attempts.saturating_add(1),
        due: (now < schedule.give_up_at && !failure.is_final).then_some(due),
        last_error: Some(failure.cause),
        ..schedule
    }
}
