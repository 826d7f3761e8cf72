//! Cards as the gateway serves them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

#[tokio::test]
async fn a_card_has_the_gateways_address_security_and_capabilities_and_nothing_internal() {
    let mut own = card(false);
    own["description"] =
        "See http://10.1.2.3:9000/docs, or (agent.corp.example:7000). Opens 10:30. https://example.com/help".into();
    own["supportedInterfaces"][0]["url"] = "http://agent.corp.example:7000/rpc".into();
    own["iconUrl"] = "http://agent.corp.example:7000/icon.png".into();
    own["documentationUrl"] = "https://docs.example.com/".into();
    own["provider"] = json!({"organization": "Acme", "url": "http://localhost:7000"});
    own["signatures"] = json!([{"protected": "stale", "signature": "stale"}]);
    own["securitySchemes"] =
        json!({"internal": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "http://idp.internal"}}});
    own["skills"][0]["securityRequirements"] = json!([{"schemes": {"internal": {}}}]);
    own["capabilities"] =
        json!({"extensions": [{"uri": "https://example.com/ext", "params": {"at": "http://cache.svc/x"}}]});
    own["future"] = json!({"kept": true});
    let agent = Server::agent(own, |_| Reply::status(500)).await;
    let mut legate = Legate::new();
    legate.server = "public_url = \"https://agents.acme.example/\"".into();
    legate.configure(&entry("a", &agent.url));
    legate.serve().await;
    let app = legate.caller("acme/app", "acme/a").await;

    let (served, url) = (app.card().await, "https://agents.acme.example/agents/acme/a/");
    assert_eq!(
        served["supportedInterfaces"][0],
        json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"})
    );
    assert_eq!((&served["url"], &served["protocolVersion"]), (&json!(url), &json!("0.3.0")));
    assert_eq!(served["description"], format!("See {url}, or ({url}). Opens 10:30. https://example.com/help"));
    assert_eq!(
        (&served["capabilities"]["streaming"], &served["capabilities"]["pushNotifications"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(served["capabilities"]["extensions"][0]["uri"], "https://example.com/ext");
    assert_eq!(
        (&served["documentationUrl"], &served["future"]),
        (&json!("https://docs.example.com/"), &json!({"kept": true}))
    );
    assert_eq!(served["securitySchemes"]["apiKey"]["apiKeySecurityScheme"]["name"], "X-API-Key");
    assert_eq!(served["security"], json!([{"bearer": []}, {"apiKey": []}]));
    ["10.1.2.3", "corp.example", "localhost", "stale", "internal", ".svc", "iconUrl"]
        .iter()
        .for_each(|word| assert_lacks!(served, word));
    for path in ["", ".well-known/agent.json"] {
        assert_eq!(app.get(path).await.json::<Value>().await.unwrap(), served);
    }
}

#[tokio::test]
async fn a_strict_card_has_no_field_of_the_old_version() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "card = \"strict\"").await;
    let served = app.card().await;
    assert!(
        ["url", "protocolVersion", "preferredTransport", "security"].iter().all(|name| served.get(name).is_none()),
        "{served}"
    );
    assert_eq!(served["securitySchemes"]["bearer"], json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}}));
}

#[tokio::test]
async fn a_card_is_cached_refreshed_and_kept_while_its_agent_is_down() {
    let own = Arc::new(Mutex::new(card(true)));
    let shown = own.clone();
    let agent = Server::start(move |_| {
        std::future::ready(Reply::json(&shown.lock()).with_header("cache-control", "max-age=2"))
    })
    .await;
    let (_legate, app) = front(&agent.url, "").await;
    let first = app.get("").await.headers().clone();
    let header = |name: &str| first[name].to_str().unwrap();
    assert_eq!(header("cache-control"), "private, max-age=60");
    for (condition, value) in [("if-none-match", header("etag")), ("if-modified-since", header("last-modified"))] {
        assert_eq!(app.with_header(condition, value).get("").await.status(), 304);
    }
    assert_eq!(agent.received().len(), 1);

    own.lock()["version"] = "2.0.0".into();
    until("the card is refreshed", async || app.card().await["version"] == "2.0.0").await;
    assert_eq!(app.with_header("if-none-match", header("etag")).get("").await.status(), 200);
    drop(agent);
    for _ in 0..5 {
        pause(500).await;
        assert_eq!(app.card().await["version"], "2.0.0");
    }
}

#[tokio::test]
async fn a_private_agent_and_a_missing_one_answer_alike_and_the_list_shows_what_the_caller_may_see() {
    let agent = Agent::start().await;
    let (legate, app) =
        front(&agent.url, &format!("[agents.\"acme/open\"]\nurl = \"{}\"\npublic = true", agent.url)).await;
    let (nobody, stranger) = (legate.anonymous("acme/a"), legate.caller("globex/spy", "acme/a").await);
    for (caller, status) in [(&nobody, 401), (&stranger, 404)] {
        let answer = async |name| {
            let response = caller.at(name).get("").await;
            (response.status().as_u16(), response.text().await.unwrap().replace(name, "NAME"))
        };
        assert_eq!(answer("acme/a").await, answer("acme/missing").await);
        assert_eq!(answer("acme/a").await.0, status);
        assert_eq!(caller.at("acme/open").get("").await.headers()["cache-control"], "public, max-age=60");
    }
    for (caller, names) in
        [(&nobody, json!(["acme/open"])), (&stranger, json!(["acme/open"])), (&app, json!(["acme/a", "acme/open"]))]
    {
        let listed: Value = caller.get("/agents").await.json().await.unwrap();
        let listed = listed["agents"].as_array().unwrap();
        assert_eq!(listed.iter().map(|entry| entry["name"].clone()).collect::<Value>(), names);
        assert!(listed.iter().all(|entry| entry["card"]["url"] == entry["url"]), "{listed:?}");
    }
}

#[tokio::test]
async fn an_agent_that_is_down_at_start_is_served_once_it_is_up() {
    let port = free_port();
    let (legate, app) = front(&format!("http://127.0.0.1:{port}"), "").await;
    assert_eq!(app.get("").await.status(), 502);
    let refused = app.send("hello").await;
    assert_eq!(reason(&refused), "AGENT_UNAVAILABLE");
    assert_lacks!(refused, port);
    assert_eq!(app.get("/agents").await.json::<Value>().await.unwrap()["agents"][0]["card"], Value::Null);

    let _agent = Agent::start_on(port).await;
    assert_eq!(app.card().await["name"], "Scripted");
    assert_eq!(answer_text(&app.task("hello").await), "hello");
    assert_eq!(legate.outcomes().await, ["AGENT_UNAVAILABLE", "completed"]);
    assert_eq!(legate.charged_calls().await, 1);
}
