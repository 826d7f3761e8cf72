//! The log's two formats, and what it must never hold.

use a2a_pb::protojson as pb;
use nix::sys::signal::Signal;

use crate::support::*;

const CONTENT: &str = "the-private-content";
const CREDENTIAL: &str = "a-private-credential";

/// Uses every entrance, and makes most things fail once. Returns the log, and the keys and run tokens that were used.
async fn scenario(format: &str) -> (String, Vec<String>) {
    let (agent, refusing) =
        (Agent::start().await, Server::start(async |_| Reply::new(401, "text/plain", CONTENT)).await);
    let echoing = Server::agent(card(true), |sent| Reply::error(-32603, &format!("{sent:?}"))).await;
    let garbling = Server::agent(card(true), |sent| Reply::new(200, "application/json", format!("{sent:?}"))).await;
    let (token, down) =
        ("token = { secret = \"shown\" }", format!("http://127.0.0.1:{}/?key={CREDENTIAL}", free_port()));
    let agents =
        [("a", &*agent), ("b", &agent), ("echoing", &echoing), ("garbling", &garbling), ("refusing", &refusing)];
    let agents = agents.map(|(name, agent)| member(name, agent, token)).concat();
    let replicated = entry("down", "URL").replace("\"URL\"", &json!([down, refusing.url]).to_string());

    let mut legate = Legate::new();
    // Every level, of every library.
    legate.environment = vec![("LEGATE_LOG", "trace".into()), ("LEGATE_LOG_FORMAT", format.into())];
    legate.configure(&format!(
        "{agents}{replicated}[egress]\nallow = [\"127.0.0.1\"]\n[telemetry]\notlp_endpoint = \"{down}\"\n{token}"
    ));
    legate.serve().await;
    legate.set_secret("shown", CREDENTIAL).await;
    let app = legate.caller("acme/app", "acme/a").await;
    let within = open_run(&app, &agent).await;

    let webhook = json!({"url": format!("{}/{CREDENTIAL}", refusing.url), "token": CREDENTIAL});
    app.result(
        "SendMessage",
        json!({"message": message(CONTENT), "configuration": {"taskPushNotificationConfig": webhook}}),
    )
    .await;
    app.stream(CONTENT).await.rest().await;
    app.reply(&app.task(&format!("{CONTENT};ask")).await, &format!("{CONTENT};fail")).await;
    let delegation = json!({"agent": "acme/b", "message": CONTENT});
    assert_has!(within.delegate("acme/b", CONTENT).await, CONTENT);
    assert_has!(within.tool("delegate_to_agent", delegation.clone()).await, CONTENT);
    assert_has!(within.socket().await.rpc("delegate_to_agent", delegation).await, CONTENT);
    let params = json!({"tenant": "acme/b", "message": message(CONTENT)});
    app.grpc::<pb::SendMessageRequest, pb::SendMessageResponse>("SendMessage", params).await;
    for name in ["echoing", "garbling", "refusing", "down", "missing"] {
        assert!(app.at(&format!("acme/{name}")).send(CONTENT).await["error"].is_object());
    }
    app.post(format!("{{\"{CONTENT}")).await;
    app.with_key(CREDENTIAL).send(CONTENT).await;
    until("the collector is missed", async || legate.log().contains("spans cannot be sent")).await;
    agent.release();
    legate.stop(Signal::SIGTERM).await;
    let master_key = std::fs::read_to_string(legate.path("legate.key")).unwrap();
    (legate.log(), vec![app.key, within.key, master_key.trim().into()])
}

#[tokio::test]
async fn at_no_level_and_in_neither_format_does_it_hold_content_or_a_credential() {
    for format in ["text", "json"] {
        let (log, keys) = scenario(format).await;
        assert_has!(log, "call ended");
        assert_has!(log, "it answered HTTP 401");
        for private in keys.iter().map(String::as_str).chain([CONTENT, CREDENTIAL, "lga_", "lgr_"]) {
            assert_lacks!(log, private);
        }
    }
}

#[tokio::test]
async fn in_json_every_line_is_an_object_even_that_of_a_failed_start() {
    let (agent, mut legate) = (Agent::start().await, Legate::new());
    legate.environment = vec![("LEGATE_LOG_FORMAT", "json".into())];
    legate.configure(&entry("a", &agent.url));
    legate.serve().await;
    let task = legate.caller("acme/app", "acme/a").await.task("hello").await;
    let log = legate.log() + &legate.fails("serve --config missing.toml").await;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()));

    let ended = lines.iter().find(|line| line["message"] == "call ended").unwrap();
    assert_eq!(
        (&ended["task"], &ended["outcome"], &ended["level"]),
        (&task["id"], &json!("completed"), &json!("DEBUG"))
    );
    assert_eq!(ended["trace_id"], agent.messages()[0].header("traceparent").unwrap()[3..35]);
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}
