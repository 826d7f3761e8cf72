//! Sends ledger entries to Stripe and as CloudEvents.
//!
//! The delivery's id is the event's, so a retry is known for one. Where to send it, and with which token, is read from
//! the configuration at each attempt.

use std::time::Duration;

use bytes::Bytes;
use compact_str::format_compact;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Failure;
use crate::config::{Config, TokenSource};
use crate::model::{Id, Money, Timestamp};
use crate::store::{Delivery, Entry, EntryKind};
use crate::upstream::{Authorization, Directory, FORM};

const STRIPE_LANE: &str = "stripe:";
const STRIPE_VERSION: HeaderValue = HeaderValue::from_static("2025-04-30.basil");
/// Stripe knows an identifier again for 24 hours, and takes an event for 35 days.
const STRIPE_MARGIN: Duration = Duration::from_hours(1);
const STRIPE_OLDEST: Duration = Duration::from_hours(35 * 24);
/// CloudEvents have no order, so they are sent this many at a time.
const EVENT_LANES: i64 = 8;

#[derive(Serialize, Deserialize)]
enum Export {
    Stripe { customer: String, amount: Money },
    Event(Value),
}

/// `source` is the gateway's address.
pub fn exports(config: &Config, entry: &Entry, source: &str, mut new_id: impl FnMut() -> Id) -> Vec<Delivery> {
    let mut delivery = |lane, export: &dyn Fn(Id) -> Export| {
        let id = new_id();
        let body = serde_json::to_vec(&export(id)).unwrap_or_default().into();
        Delivery {
            id,
            lane,
            task: None,
            destination: Bytes::new(),
            body,
            schedule: super::Outbox::first_schedule(id.created()),
        }
    };
    let customer = config.orgs.get(&entry.payer).and_then(|org| org.stripe_customer.as_ref());
    let customer = customer.filter(|_| config.billing.stripe.is_some() && entry.kind == EntryKind::Charge);
    // Stripe takes one event at a time for each customer.
    let to_stripe = customer.map(|customer| {
        delivery(format_compact!("{STRIPE_LANE}{customer}"), &|_| Export::Stripe {
            customer: customer.clone(),
            amount: entry.amount,
        })
    });
    let event = |id: Id| {
        let (kind, sign) = if entry.kind == EntryKind::Refund { ("legate.refund", -1) } else { ("legate.charge", 1) };
        let data = json!({
            "entry": entry.id.to_string(), "payee": entry.payee, "agent": entry.agent, "caller": entry.caller, "chain": entry.chain,
            "refunds": entry.refunds, "amount": Money::from_millionths(sign * entry.amount.millionths()), "currency": config.billing.currency,
        });
        Export::Event(json!({
            "specversion": "1.0", "id": id, "source": source, "type": kind, "subject": entry.payer, "time": id.created(),
            "datacontenttype": "application/json", "data": data,
        }))
    };
    let as_event = config
        .billing
        .cloudevents
        .as_ref()
        .map(|_| delivery(format_compact!("cloudevents:{}", entry.id % EVENT_LANES), &event));
    to_stripe.into_iter().chain(as_event).collect()
}

/// Whether an operator's retry may give it another day. Past its first, Stripe could bill it twice, so the operator
/// must name it, after it has been given up.
pub(super) fn may_prolong(delivery: &Delivery, is_named: bool) -> bool {
    !delivery.lane.starts_with(STRIPE_LANE)
        || is_named && delivery.schedule.due.is_none() && may_be_forgotten(delivery, Timestamp::now())
}

fn may_be_forgotten(delivery: &Delivery, now: Timestamp) -> bool {
    now + STRIPE_MARGIN > delivery.schedule.give_up_at
}

pub(super) async fn send(directory: &Directory, delivery: &Delivery) -> Result<(), Failure> {
    let (billing, now) = (&directory.config.billing, Timestamp::now());
    let unconfigured = || Failure::passing("[billing] no longer names its service".into());
    match serde_json::from_slice(&delivery.body).map_err(|_| Failure::lasting("it cannot be read".into()))? {
        Export::Event(event) => {
            let service = billing.cloudevents.as_ref().ok_or_else(unconfigured)?;
            let headers =
                HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/cloudevents+json"))]);
            judge(&post(directory, &service.url, service.token.as_ref(), headers, event.to_string()).await?, "")
        }
        Export::Stripe { .. } if now.since(delivery.id.created()) > STRIPE_OLDEST => {
            Err(Failure::lasting("Stripe takes no event that is older than 35 days".into()))
        }
        Export::Stripe { .. } if may_be_forgotten(delivery, now) => Err(Failure::lasting(
            "Stripe would no longer know it for a repeat; retry it by its id, and only if Stripe has no such event"
                .into(),
        )),
        Export::Stripe { customer, amount } => {
            let (service, identifier) = (billing.stripe.as_ref().ok_or_else(unconfigured)?, delivery.id.to_string());
            let fields = [
                ("event_name", service.event_name.clone()),
                ("identifier", identifier.clone()),
                ("timestamp", (delivery.id.created().millis() / 1000).to_string()),
                ("payload[stripe_customer_id]", customer),
                ("payload[value]", amount.millionths().to_string()),
            ];
            let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
            let headers = HeaderMap::from_iter([
                (CONTENT_TYPE, FORM),
                (http::HeaderName::from_static("stripe-version"), STRIPE_VERSION),
            ]);
            let url = format!("{}/v1/billing/meter_events", service.url.trim_end_matches('/'));
            let answer = post(directory, &url, Some(&service.token), headers, form).await?;
            let said = serde_json::from_slice::<Value>(answer.body()).unwrap_or_default()["error"]["message"].take();
            // A repeat is refused with these words, and no code.
            let said = said.as_str().filter(|_| answer.status() == 400).unwrap_or_default();
            if said.contains("already exists") && said.contains(&identifier) { Ok(()) } else { judge(&answer, said) }
        }
    }
}

async fn post(
    directory: &Directory,
    url: &str,
    token: Option<&TokenSource>,
    mut headers: HeaderMap,
    body: String,
) -> Result<Response<Bytes>, Failure> {
    let authorization = token
        .map(|source| directory.services.credential(source).authorization(None))
        .transpose()
        .map_err(Failure::passing)?;
    headers.extend(authorization.map(|Authorization { name, value }| (name, value)));
    directory.services.ask(Method::POST, url, headers, body.into()).await.map_err(Failure::passing)
}

/// A refusal of the event itself is final. Any other the operator or time may cure.
fn judge(answer: &Response<Bytes>, said: &str) -> Result<(), Failure> {
    let cause = format!("it answered HTTP {} {}", answer.status(), said.chars().take(200).collect::<String>())
        .trim_end()
        .to_owned();
    match answer.status().as_u16() {
        200..300 => Ok(()),
        400 | 413 | 415 | 422 if answer.headers().get("stripe-should-retry").is_none_or(|advice| advice != "true") => {
            Err(Failure::lasting(cause))
        }
        _ => Err(Failure::passing(cause)),
    }
}
