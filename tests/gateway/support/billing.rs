//! Strict stand-ins for Stripe's billing meter events and for OpenMeter's intake of CloudEvents.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

pub const TOKEN: &str = "the-billing-services-token";
pub const METER: &str = "agent calls & more";

/// What a stand-in does with a well-formed request.
#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Well,
    /// Answers with this status, and takes nothing.
    Refuses(u16),
    /// Takes the event, and closes the connection.
    HangsUp,
    /// Takes the event, and never answers.
    Stalls,
}

pub struct Service {
    pub server: Server,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    mood: Mood,
    billed: Vec<Value>,
    known: HashSet<String>,
    /// The customers of the requests that are being answered.
    busy: HashSet<String>,
    /// Rules of the service that a request broke.
    breaches: Vec<String>,
}

/// A request that keeps the rules.
struct Event {
    identity: String,
    /// Who may have only one request open at a time.
    exclusive: Option<String>,
    fields: Value,
    if_new: Reply,
    if_repeated: Reply,
}

type Reader = fn(&Received) -> Result<Event, &'static str>;

impl Service {
    pub async fn stripe() -> Self {
        Self::start(meter_event).await
    }

    pub async fn open_meter() -> Self {
        Self::start(cloud_event).await
    }

    async fn start(read: Reader) -> Self {
        let books = Arc::<Mutex<Books>>::default();
        let shared = books.clone();
        Self { server: Server::start(move |request| answer(request, read, shared.clone())).await, books }
    }

    pub fn set(&self, mood: Mood) {
        self.books.lock().mood = mood;
    }

    /// As Stripe may after 24 hours.
    pub fn forget_identifiers(&self) {
        self.books.lock().known.clear();
    }

    /// The events that count toward a bill, in the order of their arrival.
    pub fn billed(&self) -> Vec<Value> {
        let books = self.books.lock();
        assert_eq!(books.breaches, [""; 0]);
        books.billed.clone()
    }
}

async fn answer(request: Received, read: Reader, books: Arc<Mutex<Books>>) -> Reply {
    if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) {
        return error(401, &format!("Unknown key: {:?}", request.header("authorization")));
    }
    let alone = |event: Event| {
        let is_alone = event.exclusive.iter().all(|customer| books.lock().busy.insert(customer.clone()));
        is_alone.then_some(event).ok_or("a customer has one request at a time")
    };
    let event = match read(&request).and_then(alone) {
        Ok(event) => event,
        Err(rule) => {
            books.lock().breaches.push(format!("{rule}: {request:?}"));
            return error(400, rule);
        }
    };
    // In a task of its own, since the service goes on with a request whose sender has gone.
    let taking = tokio::spawn(async move {
        pause(5).await;
        let mut books = books.lock();
        books.busy.retain(|customer| Some(customer) != event.exclusive.as_ref());
        if let Mood::Refuses(status) = books.mood {
            return Some(error(status, "The meter is not active."));
        }
        let is_new = books.known.insert(event.identity);
        books.billed.extend(is_new.then_some(event.fields));
        match books.mood {
            Mood::HangsUp => Some(Reply::hang_up()),
            Mood::Stalls => None,
            _ => Some(if is_new { event.if_new } else { event.if_repeated }),
        }
    });
    match taking.await.unwrap() {
        Some(reply) => reply,
        None => std::future::pending().await,
    }
}

fn error(status: u16, text: &str) -> Reply {
    Reply::new(
        status,
        "application/json",
        json!({"error": {"type": "invalid_request_error", "message": text}}).to_string(),
    )
}

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    holds.ok_or(rule)
}

fn is_post(request: &Received, path: &str, media_type: &str) -> bool {
    request.verb == "POST" && request.path == path && request.header("content-type") == Some(media_type)
}

fn meter_event(request: &Received) -> Result<Event, &'static str> {
    require(is_post(request, "/v1/billing/meter_events", "application/x-www-form-urlencoded"), "it takes a form")?;
    let form: BTreeMap<_, _> = url::form_urlencoded::parse(request.body.as_bytes()).into_owned().collect();
    let names = ["event_name", "identifier", "payload[stripe_customer_id]", "payload[value]", "timestamp"];
    require(form.keys().eq(names), "a field is missing or unknown")?;
    let [meter, identifier, customer, value, timestamp] = names.map(|name| form[name].clone());
    let age = jiff::Timestamp::now().as_second() - timestamp.parse::<i64>().map_err(|_| "a timestamp is seconds")?;
    require((-5 * 60..=35 * 86_400).contains(&age), "an event is from 35 days ago to 5 minutes ahead")?;
    require(meter == METER, "no meter has this event name")?;
    require((1..=100).contains(&identifier.len()), "an identifier has at most 100 characters")?;
    require(value.parse::<u64>().is_ok_and(|value| value > 0), "a value is a whole number above 0")?;
    let fields = json!({
        "object": "billing.meter_event", "event_name": meter, "identifier": identifier, "livemode": false,
        "payload": {"stripe_customer_id": customer, "value": value},
    });
    Ok(Event {
        if_new: Reply::json(&fields),
        if_repeated: error(400, &format!("An event already exists with identifier {identifier}.")),
        identity: identifier,
        exclusive: Some(customer),
        fields,
    })
}

fn cloud_event(request: &Received) -> Result<Event, &'static str> {
    require(is_post(request, "/api/v1/events", "application/cloudevents+json"), "it takes one structured event")?;
    let event = request.json.as_object().ok_or("an event is an object")?;
    let text = |name: &str| event.get(name).and_then(Value::as_str).unwrap_or_default();
    let is_name = |name: &String| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    require(event.keys().all(is_name), "an attribute's name has small letters and digits")?;
    require(["id", "source", "type", "subject"].iter().all(|name| !text(name).is_empty()), "an attribute is missing")?;
    require(text("specversion") == "1.0", "the version is 1.0")?;
    require(url::Url::parse(text("source")).is_ok(), "a source is a URI")?;
    require(text("time").parse::<jiff::Timestamp>().is_ok(), "a time is in RFC 3339")?;
    require(text("datacontenttype") == "application/json" && request.json["data"].is_object(), "data is JSON")?;
    Ok(Event {
        identity: format!("{} {}", text("source"), text("id")),
        exclusive: None,
        fields: request.json.clone(),
        if_new: Reply::status(204),
        if_repeated: Reply::status(204),
    })
}
