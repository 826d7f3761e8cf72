//! A2A 0.3, on either side.

use crate::support::*;

fn parts_v0_3() -> Value {
    json!([
        {"kind": "text", "text": "hi", "metadata": {"a": 1}},
        {"kind": "file", "file": {"bytes": "aGk=", "name": "a.txt", "mimeType": "text/plain"}},
        {"kind": "file", "file": {"uri": "https://example.com/a"}},
        {"kind": "data", "data": {"n": 9007199254740993_u64}},
        {"kind": "data", "data": {"value": [1, 2]}, "metadata": {"data_part_compat": true}},
    ])
}

fn parts_v1_0() -> Value {
    json!([
        {"text": "hi", "metadata": {"a": 1}},
        {"raw": "aGk=", "filename": "a.txt", "mediaType": "text/plain"},
        {"url": "https://example.com/a"},
        {"data": {"n": 9007199254740993_u64}},
        {"data": [1, 2]},
    ])
}

fn old_message(parts: Value) -> Value {
    json!({"kind": "message", "messageId": message("")["messageId"], "role": "user", "parts": parts})
}

fn old_text(text: &str) -> Value {
    old_message(json!([{"kind": "text", "text": text}]))
}

#[tokio::test]
async fn an_old_client_reaches_a_new_agent() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let task = app.result("message/send", json!({"message": old_message(parts_v0_3())})).await;
    assert_eq!((&task["kind"], &task["status"]["state"]), (&json!("task"), &json!("completed")));
    assert_eq!(task["artifacts"][0]["parts"], json!([{"kind": "text", "text": "hi"}]));
    assert_eq!((&task["history"][0]["role"], &task["history"][0]["parts"]), (&json!("user"), &parts_v0_3()));
    assert_eq!(app.result("tasks/get", json!({"id": task["id"]})).await, task);
    assert_eq!(app.result("tasks/list", json!({})).await["tasks"][0]["kind"], "task");
    assert_eq!(state(&app.reread(&task).await), "COMPLETED");

    let at_agent = &agent.messages()[0];
    assert_eq!((&at_agent.message()["parts"], at_agent.header("a2a-version")), (&parts_v1_0(), Some("1.0")));
    assert_lacks!(at_agent.body, "kind");

    let events = app.open("message/stream", json!({"message": old_text("a;ask")})).await.rest().await;
    let shapes: Vec<_> = events.iter().map(|event| json!([event["kind"], event["final"]])).collect();
    assert_eq!(
        json!(shapes),
        json!([["task", null], ["status-update", false], ["artifact-update", null], ["status-update", true]])
    );
    assert_eq!(app.result("message/send", json!({"message": old_text("reply")})).await["kind"], "message");

    let open =
        app.result("message/send", json!({"message": old_text("hold"), "configuration": {"blocking": false}})).await;
    let subscription = app.open("tasks/resubscribe", json!({"id": open["id"]})).await;
    assert_eq!(app.result("tasks/cancel", json!({"id": open["id"]})).await["status"]["state"], "canceled");
    assert_eq!(subscription.rest().await.last().unwrap()["final"], true);
}

#[tokio::test]
async fn a_new_client_reaches_an_old_agent() {
    let old_card =
        json!({"name": "Old", "url": "http://localhost:1/old", "protocolVersion": "0.3.0", "capabilities": {}});
    let agent = Server::agent(old_card, |request| {
        let state = if request.method() == "tasks/get" { "completed" } else { "submitted" };
        let artifacts = json!([{"artifactId": "x", "parts": parts_v0_3()}]);
        Reply::result(
            &json!({"kind": "task", "id": "t", "contextId": "c", "status": {"state": state}, "artifacts": artifacts}),
        )
    });
    let agent = agent.await;
    let (_legate, app) = front(&agent.url, "").await;
    let mut new_message = message("");
    new_message["parts"] = parts_v1_0();
    let task = app.task_for(new_message).await;
    assert_eq!((state(&task), &task["artifacts"][0]["parts"]), ("COMPLETED", &parts_v1_0()));
    assert_lacks!(task, "kind");

    let sent = &agent.calls("message/send")[0];
    assert_eq!((sent.path.as_str(), &sent.json["params"]["configuration"]), ("/old", &json!({"blocking": false})));
    assert_eq!(
        (&sent.message()["kind"], &sent.message()["role"], &sent.message()["parts"]),
        (&json!("message"), &json!("user"), &parts_v0_3())
    );
}
