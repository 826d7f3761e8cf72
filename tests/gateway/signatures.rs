//! Signed cards, pinned keys and extended cards. `tests/sdk` checks the signatures with the official SDKs.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

async fn jwks(caller: &Caller) -> Value {
    caller.with_key("").get("/.well-known/jwks.json").await.json().await.unwrap()
}

/// What `legate doctor` finds wrong with an agent that has `card`, and is pinned to `keys`.
async fn refusal(card: &Value, keys: &Value) -> Value {
    let (agent, legate) = (Server::agent(card.clone(), |_| Reply::status(500)).await, Legate::new());
    std::fs::write(legate.path("keys.json"), keys.to_string()).unwrap();
    legate.configure(&(entry("a", &agent.url) + "signing_keys = \"keys.json\""));
    serde_json::from_str::<Value>(&legate.run("doctor acme/a --json").await.stdout).unwrap()["error"].take()
}

#[tokio::test]
async fn a_rotation_keeps_the_old_key_working_until_it_is_retired() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let old_keys = jwks(&app).await;
    assert_eq!(refusal(&app.card().await, &old_keys).await, Value::Null);

    let ids = legate.json("signing-key rotate").await;
    legate.crash_and_restart().await;
    let (both, card) = (jwks(&app).await, app.card().await);
    assert_eq!(
        (&both["keys"][0]["kid"], &both["keys"][1], both["keys"][0].get("d")),
        (&ids[0], &old_keys["keys"][0], None)
    );
    assert_eq!([refusal(&card, &old_keys).await, refusal(&card, &both["keys"][0]).await], [Value::Null, Value::Null]);

    assert_eq!(legate.json("signing-key retire").await, json!([ids[0]]));
    assert_has!(refusal(&app.card().await, &old_keys).await, "no signature of its card is by a key in signing_keys");
}

#[tokio::test]
async fn a_pinned_peer_is_refused_unless_its_card_is_signed_and_only_the_signed_part_is_believed() {
    let agent = Agent::start().await;
    let (signer, at_signer) = front(&agent.url, "").await;
    let (signed, keys) = (at_signer.card().await, jwks(&at_signer).await);
    let changed = |name: &str, value: Value| {
        let mut card = signed.clone();
        card[name] = value;
        card
    };
    assert_has!(refusal(&changed("description", "Other.".into()), &keys).await, "no signature");
    assert_has!(refusal(&changed("signatures", json!([])), &keys).await, "has no signature");

    let published = Arc::new(Mutex::new(changed("name", "Other".into())));
    let current = published.clone();
    let peer = Server::start(move |_| std::future::ready(Reply::json(&current.lock()))).await;
    std::fs::write(signer.path("keys.json"), keys.to_string()).unwrap();
    let config = format!(
        "[peers.\"acme/p\"]\nurl = \"{}\"\ninbound = [\"acme/*\"]\nsigning_keys = {:?}",
        peer.url,
        signer.path("keys.json")
    );
    let legate = Legate::start(&config).await;
    let app = legate.caller("acme/app", "acme/p").await;
    assert_eq!((reason(&app.send("hello").await), peer.messages().len()), ("AGENT_UNAVAILABLE", 0));
    *published.lock() = changed("addedLater", "unsigned words".into());
    assert_lacks!(app.card().await, "unsigned words");
}

#[tokio::test]
async fn an_extended_card_is_served_like_the_public_one_but_only_with_a_key() {
    let mut own = card(false);
    own["capabilities"]["extendedAgentCard"] = true.into();
    let mut extended = own.clone();
    extended["description"] = "Also does more, at http://10.0.0.7/more".into();
    let agent = Server::agent(own, move |_| Reply::result(&extended)).await;
    let legate =
        Legate::start(&format!("[agents.\"acme/a\"]\nurl = \"{}\"\ninbound = [\"acme/*\", \"anonymous\"]", agent.url))
            .await;
    let app = legate.caller("acme/app", "acme/a").await;
    assert_eq!(app.card().await["capabilities"]["extendedAgentCard"], true);

    let served = app.result("GetExtendedAgentCard", json!({})).await;
    assert_eq!(served["description"], format!("Also does more, at {}", app.url));
    assert_eq!(refusal(&served, &jwks(&app).await).await, Value::Null);
    assert_eq!(app.result("agent/getAuthenticatedExtendedCard", json!({})).await["description"], served["description"]);
    assert_eq!(app.get("extendedAgentCard").await.json::<Value>().await.unwrap()["description"], served["description"]);
    assert_eq!(reason(&app.with_key("").rpc("GetExtendedAgentCard", json!({})).await), "UNAUTHENTICATED");
}
