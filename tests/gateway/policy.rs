//! Who may call whom: each case is put both to the gateway and to `legate explain`.

use crate::support::*;

const TOPOLOGY: &str = r#"
[orgs.acme]
federates_with = ["globex", "initech", "partner"]

[orgs.globex]
federates_with = ["*"]

[agents."acme/front"]
url = "URL"
public = true
inbound = ["ACME/*", "globex/Buyer", "initech/*", "umbrella/app", "partner/remote"]
outbound = ["acme/back", "acme/picky", "acme/exact", "acme/closed", "globex/*", "initech/bot", "partner/remote"]

[agents."acme/back"]
url = "URL"
inbound = ["acme/front"]

[agents."acme/closed"]
url = "URL"

[agents."acme/picky"]
url = "URL"
inbound = ["*"]
requesters = ["acme/*"]

[agents."acme/exact"]
url = "URL"
inbound = ["acme/*"]
requesters = ["acme/front"]

[agents."acme/free"]
url = "URL"
inbound = ["anonymous"]

[agents."globex/shop"]
url = "URL"
inbound = ["*"]

[agents."initech/bot"]
url = "URL"
public = true
inbound = ["*"]
outbound = ["*"]

[peers."partner/remote"]
url = "URL"
inbound = ["acme/front"]
"#;

/// The caller, the target, the true reason if it is refused, and the reason that the caller is told if that differs.
const CASES: &[(&str, &str, Option<&str>, Option<&str>)] = &[
    ("acme/app", "acme/front", None, None),
    ("globex/buyer", "acme/front", None, None),
    ("acme/front", "acme/back", None, None),
    ("acme/front", "globex/shop", None, None),
    ("acme/front", "partner/remote", None, None),
    ("partner/remote", "acme/front", None, None),
    ("acme/app", "acme/picky", None, None),
    ("acme/front", "acme/exact", None, None),
    ("anonymous", "acme/free", None, None),
    ("acme/back", "acme/front", Some("OUTBOUND_DENIED"), None),
    ("acme/app", "acme/back", Some("INBOUND_DENIED"), None),
    ("acme/front", "acme/closed", Some("INBOUND_DENIED"), None),
    ("acme/app", "acme/free", Some("INBOUND_DENIED"), None),
    ("globex/other", "acme/front", Some("INBOUND_DENIED"), None),
    ("globex/buyer", "acme/back", Some("INBOUND_DENIED"), Some("AGENT_NOT_FOUND")),
    ("anonymous", "globex/shop", Some("INBOUND_DENIED"), Some("UNAUTHENTICATED")),
    ("umbrella/app", "acme/front", Some("ORG_BOUNDARY"), None),
    ("acme/front", "initech/bot", Some("ORG_BOUNDARY"), None),
    ("initech/bot", "acme/front", Some("ORG_BOUNDARY"), None),
    ("acme/app", "acme/exact", Some("REQUESTER_DENIED"), None),
    ("acme/front", "acme/picky", Some("REQUESTER_DENIED"), None),
    ("globex/buyer", "acme/picky", Some("REQUESTER_DENIED"), Some("AGENT_NOT_FOUND")),
];

#[tokio::test]
async fn the_gateway_and_explain_agree_on_every_rule() {
    let agent = Agent::start().await;
    let legate = Legate::start(&TOPOLOGY.replace("URL", &agent.url)).await;
    let mut recorded = Vec::new();
    for &(caller, target, refusal, told) in CASES {
        let client = if caller == "anonymous" { legate.anonymous(target) } else { legate.caller(caller, target).await };
        let response = client.send("hi").await;
        assert_eq!(response.get("error").map(|_| reason(&response)), told.or(refusal), "{caller} -> {target}");
        recorded.extend((caller != "anonymous" || refusal.is_none()).then(|| refusal.unwrap_or("completed")));

        let explained = legate.run(&format!("explain {caller} {target} --json")).await;
        assert_eq!(explained.code, i32::from(refusal.is_some()), "{caller} -> {target}");
        assert_eq!(serde_json::from_str::<Value>(&explained.stdout).unwrap()["reason"], json!(refusal));
    }
    assert_eq!(legate.outcomes().await, recorded);
    assert_eq!(agent.messages().len(), CASES.iter().filter(|case| case.2.is_none()).count());

    assert_has!(
        legate.ok("explain acme/front acme/picky --requester acme/app").await,
        "the requesters of acme/picky have \"acme/*\""
    );
    assert_has!(
        legate.run("explain acme/front acme/picky --requester globex/buyer").await.stdout,
        "denied: REQUESTER_DENIED, by rule 4"
    );
    assert_has!(legate.fails("explain acme/app acme/frnt").await, "did you mean acme/front?");
}

#[tokio::test]
async fn a_refusal_has_status_200_and_is_one_event_of_a_stream() {
    let agent = Agent::start().await;
    let legate = Legate::start(&TOPOLOGY.replace("URL", &agent.url)).await;
    let app = legate.caller("acme/app", "acme/back").await;
    assert_eq!(app.try_rpc("GetTask", json!({"id": "x"})).await.unwrap().status(), 200);
    let events = app.stream("hi").await.rest().await;
    assert_eq!((events.len(), reason(&events[0]), &events[0]["id"]), (1, "INBOUND_DENIED", &json!(7)));
}

#[tokio::test]
async fn a_grant_that_is_taken_away_stops_every_operation() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let id = json!({"id": app.task("ask").await["id"]});
    legate.reconfigure(&entry("a", &agent.url).replace("acme/*", "acme/other")).await;
    for (method, params) in [("GetTask", &id), ("CancelTask", &id), ("ListTasks", &json!({}))] {
        assert_eq!(reason(&app.rpc(method, params.clone()).await), "INBOUND_DENIED");
    }
    assert_eq!(app.get("").await.status(), 404);
}
