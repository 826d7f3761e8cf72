//! Extensions, and the headers that an agent is configured to get.

use reqwest::Method;

use crate::support::*;

const ACTIVE: &str = "https://example.com/b";

#[tokio::test]
async fn extensions_pass_both_ways_under_each_versions_name() {
    for (version, name) in [("1.0", "a2a-extensions"), ("0.3", "x-a2a-extensions")] {
        let reply = json!({"message": {"messageId": "m", "parts": [{"text": "hi"}]}});
        let agent =
            Server::agent(card(true), move |_| Reply::events(std::slice::from_ref(&reply)).with_header(name, ACTIVE))
                .await;
        let (_legate, app) = front(&agent.url, &format!("version = \"{version}\"")).await;
        for asked_by in ["a2a-extensions", "x-a2a-extensions"] {
            let app =
                app.with_header(asked_by, "https://example.com/a, https://example.com/b").with_header(asked_by, ACTIVE);
            let responses = [
                app.try_rpc("SendMessage", json!({"message": message("hello")})).await,
                app.try_rpc("SendStreamingMessage", json!({"message": message("hello")})).await,
                app.request(Method::POST, "./message:send").json(&json!({"message": message("hello")})).send().await,
            ];
            responses.into_iter().for_each(|response| assert_eq!(response.unwrap().headers()[asked_by], ACTIVE));
        }
        for sent in agent.received().iter().filter(|request| request.verb == "POST") {
            assert_eq!(sent.header(name), Some("https://example.com/a,https://example.com/b"));
            assert_eq!(sent.headers.keys().filter(|name| name.as_str().ends_with("extensions")).count(), 1);
        }
    }
}

#[tokio::test]
async fn only_listed_headers_are_forwarded_and_they_go_with_every_call_about_the_task() {
    let agent = Agent::with(Traits::POLLED).await;
    let (mut legate, app) = front(&agent.url, "forward_headers = [\"X-Workspace\"]").await;
    let app = app.with_header("x-workspace", "a private name").with_header("x-other", "1");
    let task = app.begin("hold").await;
    legate.crash_and_restart().await;
    let polls = agent.calls("GetTask").len();
    until("it is polled again", async || agent.calls("GetTask").len() > polls).await;
    app.result("CancelTask", json!({"id": task["id"]})).await;
    for sent in agent.received().iter().filter(|request| request.verb == "POST") {
        assert_eq!(
            (sent.header("x-workspace"), sent.header("x-other")),
            (Some("a private name"), None),
            "{}",
            sent.method()
        );
    }
    assert!(!legate.has_on_disk("a private name") && !legate.has_on_disk(&hex::encode("a private name")));

    legate.configure(&(entry("a", &agent.url) + "forward_headers = [\"Authorization\"]"));
    assert_has!(legate.fails("check").await, "legate.toml:5: Authorization cannot be forwarded");
}
