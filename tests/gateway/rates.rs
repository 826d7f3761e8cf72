//! The rates of plans and keys, and how an organization's callers share one.

use crate::billing::{PARTNERS, for_sale};
use crate::credit::race;
use crate::support::*;

fn plan(rate: &str) -> String {
    format!("[plans.metered]\nrate = \"{rate}\"\n[orgs.acme]\nplan = \"metered\"\n")
}

/// Sends a message, and returns the seconds that it is told to wait if it is refused.
async fn retry_after(caller: &Caller) -> Option<u64> {
    let response = caller.try_rpc("SendMessage", json!({"message": message("done")})).await.unwrap();
    let (status, wait) = (response.status(), response.headers().get("retry-after").cloned());
    let response: Value = response.json().await.unwrap();
    if response["error"].is_null() {
        return None;
    }
    assert_eq!((status.as_u16(), reason(&response)), (429, "RATE_LIMITED"));
    Some(wait.unwrap().to_str().unwrap().parse().unwrap())
}

#[tokio::test]
async fn a_plans_rate_is_shared_within_an_organization_and_not_between_two() {
    let agent = Agent::start().await;
    let plans = "[plans.few]\nrate = \"4/d\"\n[orgs.globex]\nplan = \"few\"\n[orgs.initech]\nplan = \"few\"";
    let legate = Legate::start(&format!("{PARTNERS}{}{plans}", for_sale("a", &agent.url, "0"))).await;
    assert_eq!(race(&legate.caller("globex/one", "acme/a").await, 30, "RATE_LIMITED").await, 4);
    let wait = retry_after(&legate.caller("globex/two", "acme/a").await).await.unwrap();
    assert!((5 * 3600..=6 * 3600).contains(&wait), "the next of 4 calls a day comes in {wait} s");
    assert_eq!(race(&legate.caller("initech/one", "acme/a").await, 30, "RATE_LIMITED").await, 4);
    assert_eq!(agent.messages().len(), 8);
}

#[tokio::test]
async fn a_keys_rate_binds_that_key_and_its_refusals_use_none_of_the_plans() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &plan("5/d")).await;
    let limited = app.with_key(&legate.key("acme/app --rate 2/d").await);
    assert_eq!(race(&limited, 30, "RATE_LIMITED").await, 2);
    assert_has!(limited.send("done").await["error"]["message"], "this key may send 2/d");
    assert_eq!(race(&app, 30, "RATE_LIMITED").await, 3);
    let generous = app.with_key(&legate.key("acme/app --rate 100/s").await);
    assert_has!(generous.send("done").await["error"]["message"], "acme may send 5/d");
    assert_eq!(legate.account("acme").await["balance"], "-1.25");
}

#[tokio::test]
async fn replays_polls_and_calls_that_cannot_be_paid_use_none_of_a_rate() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &(plan("2/d") + "prepaid = true")).await;
    assert_eq!(race(&app, 5, "PAYMENT_REQUIRED").await, 0);
    legate.ok("credit add acme 10").await;
    let sent = message("done");
    let task = app.task_for(sent.clone()).await;
    for _ in 0..3 {
        assert_eq!((&app.task_for(sent.clone()).await, &app.reread(&task).await), (&task, &task));
    }
    assert_eq!(race(&app, 5, "RATE_LIMITED").await, 1);
}

#[tokio::test]
async fn a_refusal_says_when_to_retry_at_every_http_entrance() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, &plan("1/d")).await;
    app.task("done").await;
    let sent = json!({"message": message("done")});
    let refusals = [
        app.try_rpc("SendStreamingMessage", sent.clone()).await,
        app.request(reqwest::Method::POST, "./message:send").json(&sent).send().await,
        app.broker().try_rpc("delegate_to_agent", json!({"agent": "acme/a", "message": "done"})).await,
    ];
    for response in refusals.map(Result::unwrap) {
        assert!(response.status() == 429 && response.headers().contains_key("retry-after"), "{response:?}");
        assert_has!(response.text().await.unwrap(), "RATE_LIMITED: acme may send 1/d");
    }
}

#[tokio::test]
async fn a_new_rate_holds_from_the_reload() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &plan("1000/d")).await;
    assert_eq!(race(&app, 5, "").await, 5);
    legate.reconfigure(&(entry("a", &agent.url) + &plan("2/d"))).await;
    assert_eq!(race(&app, 5, "RATE_LIMITED").await, 2);
    legate.reconfigure(&entry("a", &agent.url)).await;
    assert_eq!(race(&app, 5, "").await, 5);
}

#[tokio::test]
async fn a_caller_that_waits_as_it_is_told_is_served_beside_one_that_never_waits() {
    for rate in ["5/s", "1/s"] {
        let agent = Agent::start().await;
        let (legate, noisy) = front(&agent.url, &plan(rate)).await;
        let quiet = legate.caller("acme/quiet", "acme/a").await;
        while retry_after(&noisy).await.is_none() {}
        let flooding = async {
            loop {
                retry_after(&noisy).await;
            }
        };
        let waiting = async {
            if let Some(seconds) = retry_after(&quiet).await {
                pause(seconds * 1000 + 200).await;
                assert_eq!(retry_after(&quiet).await, None, "at {rate}");
            }
        };
        tokio::select! { () = flooding => {}, () = waiting => {} }
        until("the noisy caller is served again", async || retry_after(&noisy).await.is_none()).await;
    }
}
