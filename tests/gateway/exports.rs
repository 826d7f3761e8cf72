//! Charges reach Stripe and a CloudEvents receiver, once each whatever goes wrong on the way.

#[path = "support/billing.rs"]
mod services;

use futures_util::future::join_all;
use services::{METER, Mood, Service, TOKEN};

use crate::billing::{PARTNERS, for_sale, pick, pick_each};
use crate::support::*;

/// A gateway that exports to both stand-ins. Only Globex is a customer at Stripe.
struct Shop {
    legate: Legate,
    stripe: Service,
    meter: Service,
    buyer: Caller,
    _agent: Agent,
}

impl Shop {
    async fn open() -> Self {
        let (agent, stripe, meter) = (Agent::start().await, Service::stripe().await, Service::open_meter().await);
        let legate = Legate::start(&format!(
            "{PARTNERS}{}{}[orgs.globex]\nstripe_customer = \"cus_globex\"\n\
             [billing.stripe]\nurl = \"{}\"\nevent_name = \"{METER}\"\ntoken = {{ secret = \"billing\" }}\n\
             [billing.cloudevents]\nurl = \"{}/api/v1/events\"\ntoken = {{ secret = \"billing\" }}",
            for_sale("a", &agent.url, "0.002"),
            for_sale("free", &agent.url, "0"),
            stripe.server.url,
            meter.server.url,
        ))
        .await;
        legate.set_secret("billing", TOKEN).await;
        Self { buyer: legate.caller("globex/buyer", "acme/a").await, legate, stripe, meter, _agent: agent }
    }

    fn set(&self, mood: Mood) {
        self.stripe.set(mood);
        self.meter.set(mood);
    }

    /// How many events Stripe and the receiver have billed.
    fn billed(&self) -> (usize, usize) {
        (self.stripe.billed().len(), self.meter.billed().len())
    }

    async fn until_all_is_sent(&self) {
        until("the outbox is empty", async || self.legate.rows_in("deliveries") == 0).await;
    }

    /// Waits until `count` deliveries have failed for a cause that has `words` in it.
    async fn failures(&self, count: usize, words: &str) -> Vec<Value> {
        eventually(&format!("{count} deliveries fail with {words:?}"), async || {
            let mut listed = self.legate.json("push list").await.as_array().unwrap().clone();
            listed.retain(|delivery| delivery["error"].as_str().unwrap().contains(words));
            (listed.len() == count).then_some(listed)
        })
        .await
    }
}

#[tokio::test]
async fn stripe_gets_each_charge_of_a_customer_in_millionths_and_nothing_else() {
    let shop = Shop::open().await;
    let (buyer, repeated) = (&shop.buyer, message("done"));
    join_all((0..20).map(|_| buyer.task("done"))).await;
    join_all((0..3).map(|_| buyer.task_for(repeated.clone()))).await;
    buyer.task("reject").await;
    buyer.at("acme/free").task("done").await;
    shop.legate.caller("initech/app", "acme/a").await.task("done").await;
    shop.legate.ok("credit add globex 5").await;
    shop.legate.ok(&format!("refund {}", shop.legate.ledger().await[0]["id"].as_str().unwrap())).await;
    shop.until_all_is_sent().await;
    let payload = json!([{"stripe_customer_id": "cus_globex", "value": "2000"}]);
    assert_eq!(pick_each(&shop.stripe.billed(), "payload"), json!(vec![payload; 21]));
    assert_eq!((shop.stripe.server.received().len(), shop.meter.billed().len()), (21, 23));
}

#[tokio::test]
async fn a_charge_and_its_refund_are_cloud_events_that_sum_to_the_bill() {
    let shop = Shop::open().await;
    shop.buyer.task("a-private-question").await;
    shop.until_all_is_sent().await;
    let charge = shop.legate.ledger().await[0]["id"].take();
    let refund = shop.legate.json(&format!("refund {} --amount 0.0005", charge.as_str().unwrap())).await;
    shop.until_all_is_sent().await;

    let events = shop.meter.billed();
    assert_eq!(pick_each(&events, "type subject"), json!([["legate.charge", "globex"], ["legate.refund", "globex"]]));
    assert_eq!(
        events[0]["data"],
        json!({"entry": charge, "chain": charge, "payee": "acme", "agent": "acme/a", "caller": "globex/buyer",
            "amount": "0.002", "currency": "USD", "refunds": null})
    );
    assert_eq!(pick(&events[1]["data"], "entry refunds amount"), json!([refund["id"], charge, "-0.0005"]));
    assert_eq!(shop.legate.json("usage").await[0]["amount"], "0.0015");
}

#[tokio::test]
async fn an_event_whose_answer_was_lost_is_sent_again_as_it_was_and_billed_once() {
    let shop = Shop::open().await;
    shop.set(Mood::HangsUp);
    shop.buyer.task("done").await;
    shop.failures(2, "").await;
    shop.set(Mood::Well);
    shop.until_all_is_sent().await;
    assert_eq!(shop.billed(), (1, 1));
    for requests in [shop.stripe.server.received(), shop.meter.server.received()] {
        assert!(requests.len() > 1 && requests.iter().all(|request| request.body == requests[0].body));
    }
}

#[tokio::test]
async fn a_crash_while_events_are_on_their_way_loses_none_and_bills_none_twice() {
    let mut shop = Shop::open().await;
    shop.set(Mood::Stalls);
    join_all((0..30).map(|_| shop.buyer.task("done"))).await;
    until("both have taken an event", async || matches!(shop.billed(), (1.., 1..))).await;
    shop.legate.stop(nix::sys::signal::Signal::SIGKILL).await;
    shop.set(Mood::Well);
    shop.legate.serve().await;
    shop.until_all_is_sent().await;
    assert_eq!(shop.billed(), (30, 30));
    assert!(shop.stripe.server.received().len() > 30 && shop.meter.server.received().len() > 30);
}

#[tokio::test]
async fn erasing_a_task_does_not_erase_its_export() {
    let shop = Shop::open().await;
    shop.set(Mood::Refuses(503));
    shop.buyer.task("done").await;
    shop.legate.ok("tasks erase --caller globex/buyer").await;
    shop.set(Mood::Well);
    shop.until_all_is_sent().await;
    assert_eq!(shop.billed(), (1, 1));
}

#[tokio::test]
async fn an_outage_a_rate_limit_or_a_wrong_token_only_delays_an_event() {
    let shop = Shop::open().await;
    shop.legate.set_secret("billing", "a-mistyped-token").await;
    shop.buyer.task("done").await;
    assert_lacks!(json!(shop.failures(2, "HTTP 401").await), "mistyped");
    shop.set(Mood::Refuses(500));
    shop.legate.set_secret("billing", TOKEN).await;
    for status in [500, 409, 429] {
        shop.set(Mood::Refuses(status));
        shop.legate.ok("push retry --all").await;
        let failures = shop.failures(2, &format!("HTTP {status}")).await;
        assert!(failures.iter().all(|delivery| delivery["nextAttempt"].is_string()), "{failures:?}");
    }
    shop.set(Mood::Well);
    shop.legate.ok("push retry --all").await;
    shop.until_all_is_sent().await;
    assert_eq!(shop.billed(), (1, 1));
    assert!(!shop.legate.log().contains(TOKEN) && !shop.legate.has_on_disk(TOKEN));
}

#[tokio::test]
async fn a_refused_event_holds_up_no_other_and_waits_for_the_operator() {
    let shop = Shop::open().await;
    shop.stripe.set(Mood::Refuses(400));
    shop.buyer.task("done").await;
    let refused = shop.failures(1, "The meter is not active.").await.remove(0);
    assert_eq!(pick(&refused, "receiver nextAttempt"), json!(["stripe:cus_globex", null]));
    shop.stripe.set(Mood::Well);
    shop.buyer.task("done").await;
    until("the next is billed", async || shop.billed() == (1, 2)).await;
    shop.legate.ok("push retry --all").await;
    shop.until_all_is_sent().await;
    assert_eq!(shop.stripe.billed()[1]["identifier"], refused["id"]);
}

/// Stripe has taken one charge, and the gateway does not know it.
async fn with_a_lost_answer() -> Shop {
    let shop = Shop::open().await;
    shop.stripe.set(Mood::HangsUp);
    shop.buyer.task("done").await;
    shop.failures(1, "").await;
    shop.stripe.set(Mood::Refuses(503));
    shop
}

fn hours_pass(hours: u32) -> String {
    format!("UPDATE deliveries SET due = due - {hours} * 3600000, give_up_at = give_up_at - {hours} * 3600000")
}

#[tokio::test]
async fn once_stripe_may_have_forgotten_an_event_it_is_sent_again_only_by_its_id() {
    on_embedded_store();
    let mut shop = with_a_lost_answer().await;
    shop.legate.restart_after(&hours_pass(20)).await;
    shop.legate.ok("push retry --all").await;
    shop.legate.restart_after(&hours_pass(5)).await;
    shop.stripe.forget_identifiers();
    shop.stripe.set(Mood::Well);
    let held = shop.failures(1, "retry it by its id").await.remove(0);
    shop.legate.ok("push retry --all").await;
    until("it is held again", async || shop.legate.json("push list").await[0]["nextAttempt"].is_null()).await;
    assert_eq!(shop.billed().0, 1);

    shop.legate.ok(&format!("push retry {}", held["id"].as_str().unwrap())).await;
    shop.until_all_is_sent().await;
    assert_eq!(pick_each(&shop.stripe.billed(), "identifier"), json!([[held["id"]], [held["id"]]]));
}

#[tokio::test]
async fn an_event_that_is_too_old_for_stripe_is_listed_and_not_sent() {
    on_embedded_store();
    let mut shop = with_a_lost_answer().await;
    shop.legate.restart_after("UPDATE deliveries SET due = 1, id = id - (36 * 86400000 << 12)").await;
    assert_eq!(shop.failures(1, "older than 35 days").await[0]["nextAttempt"], Value::Null);
    assert_eq!(shop.billed().0, 1);
}
