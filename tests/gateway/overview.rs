//! The admin methods from which the console draws its pages.

use crate::support::*;

#[tokio::test]
async fn the_graph_has_allowed_and_one_sided_edges_and_none_that_nobody_named() {
    let agent = Agent::start().await;
    let config = r#"[agents]
        "acme/a" = { url = "URL", inbound = ["acme/*", "globex/buyer"], outbound = ["acme/b", "acme/c"] }
        "acme/b" = { url = "URL", inbound = ["acme/a", "acme/c"] }
        "acme/c" = { url = "URL" }"#;
    let legate = Legate::start(&config.replace("URL", &agent.url)).await;
    let admin = legate.operator("ada").await;
    let edges = async |params| {
        let graph = admin.result("agent_graph", params).await;
        let arrow = |edge: &Value| if edge["flaw"].is_null() { ">" } else { "x" };
        let edges = graph["edges"].as_array().unwrap().iter();
        edges.map(|edge| format!("{}{}{}", edge["from"], arrow(edge), edge["to"]).replace('"', " ")).collect::<String>()
    };
    assert_eq!(
        edges(json!({})).await,
        " acme/* > acme/a  globex/buyer x acme/a  acme/a > acme/b  acme/c x acme/b  acme/a x acme/c "
    );
    assert_eq!(edges(json!({"around": "acme/b"})).await, " acme/a > acme/b  acme/c x acme/b ");
}

#[tokio::test]
async fn health_asks_the_agent_itself() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let admin = legate.operator("ada").await;
    let health = async || admin.result("agent_health", json!({"agents": ["acme/a"]})).await[0]["error"].take();
    app.task("hello").await;
    assert_eq!(health().await, Value::Null);
    drop(agent);
    until("it is down, though its card is cached", async || health().await.is_string()).await;
}

#[tokio::test]
async fn lists_and_sums_are_bounded() {
    let agent = Agent::start().await;
    let config: String = (10..40).map(|number| entry(&format!("a{number}"), &agent.url)).collect();
    let legate = Legate::start(&config).await;
    let (admin, app) = (legate.operator("ada").await, legate.caller("acme/app", "acme/a10").await);
    for number in (10..22).chain([21]) {
        app.at(&format!("acme/a{number}")).task("hello").await;
    }
    let found = admin.result("agent_list", json!({"search": {"text": "A2", "offset": 8, "limit": 5}})).await;
    assert_eq!((&found["total"], &found["items"][1]["name"]), (&json!(10), &json!("acme/a29")));
    assert_eq!(admin.result("agent_graph", json!({})).await["partial"], true);

    let summary = admin.result("usage_summary", json!({"query": {}})).await;
    let (agents, top) = (&summary["agents"], summary["agents"]["top"].as_array().unwrap());
    assert_eq!(summary["total"], json!({"calls": 13, "amount": "3.25"}));
    assert_eq!((&agents["count"], top.len(), &top[0][0]), (&json!(12), 10, &json!("acme/a21")));
    assert_eq!(agents["series"][""], json!(["0.5", "0.25", "0.25", "0.25", "0.25", "1.75"]));

    let task = app.task(&"€".repeat(10_000)).await;
    let read = admin.result("task_read", json!({"id": task["id"]})).await;
    assert_eq!((&read["cut"], &read["artifacts"][0]["text"]), (&json!(true), &json!("€".repeat(6666))));
}

#[tokio::test]
async fn an_operator_finds_an_open_chain_and_cancels_it_with_all_beneath() {
    let agent = Agent::start().await;
    let legate = Legate::start(&(member("a", &agent, "") + &entry("b", &agent.url))).await;
    let (admin, app) = (legate.operator("ada").await, legate.caller("acme/app", "acme/a").await);
    app.task("done").await;
    let (task, within) = open_task(&app, &agent).await;
    within.at("acme/b").begin("hold").await;
    let found = async |query| admin.result("audit", json!({"query": query})).await.as_array().unwrap().len();
    assert_eq!(found(json!({"limit": 9, "openOnly": true})).await, 2);
    assert_eq!(found(json!({"limit": 9, "openOnly": true, "firstOnly": true})).await, 1);

    legate.ok(&format!("tasks cancel {}", task["id"].as_str().unwrap())).await;
    app.wait_for(&task, "CANCELED").await;
    until("the hop is canceled", async || legate.outcomes().await == ["completed", "canceled", "canceled"]).await;
}
