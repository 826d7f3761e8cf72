//! Bad requests, and bad answers.

use crate::support::*;

#[tokio::test]
async fn a_bad_envelope_gets_the_right_error_with_the_id_if_it_has_one() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let cases: &[(&[u8], i64, Value)] = &[
        (b"", -32700, Value::Null),
        (b"{\"jsonrpc\":\"2.0\",\"id\":1,", -32700, Value::Null),
        (b"[1,", -32700, Value::Null),
        (b"{\"id\":\"\xff\"}", -32700, Value::Null),
        (b"[]", -32600, Value::Null),
        (b"\"text\"", -32600, Value::Null),
        (br#"{"jsonrpc":"2.0","id":{},"method":"GetTask"}"#, -32600, Value::Null),
        (br#"{"id":"a","method":"GetTask"}"#, -32600, json!("a")),
        (br#"{"jsonrpc":"2.0","id":-5}"#, -32600, json!(-5)),
        (br#"{"jsonrpc":"2.0","id":2,"method":7}"#, -32600, json!(2)),
        (br#"{"jsonrpc":"2.0","id":"3","method":"Nothing"}"#, -32601, json!("3")),
        (br#"{"jsonrpc":"2.0","id":4,"method":"GetTask"}"#, -32602, json!(4)),
        (br#"{"jsonrpc":"2.0","id":5,"method":"GetTask","params":["x"]}"#, -32602, json!(5)),
        (br#"{"jsonrpc":"2.0","id":6,"method":"GetTask","params":{"id":"x"}}"#, -32001, json!(6)),
        (br#"{"params":{"message":7},"method":"SendMessage","jsonrpc":"2.0","id":8}"#, -32602, json!(8)),
        (br#"{"params":{"message":{}},"method":"SendMessage","jsonrpc":"2.0","id":9}"#, -32602, json!(9)),
        (br#"{"params":{"message":{}},"method":"SendMessage","id":10}"#, -32600, json!(10)),
        (br#"{"params":{"id":"message"},"method":"GetTask","jsonrpc":"2.0","id":11}"#, -32001, json!(11)),
    ];
    for (body, code, id) in cases {
        let response = app.post(*body).await;
        assert_eq!(response.status(), 200);
        let response: Value = response.json().await.unwrap();
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(code), id), "{}", body.escape_ascii());
    }
    for version in ["2.0", "1.1", "0.1", "junk"] {
        let response = app.with_header("a2a-version", version).send("hi").await;
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(-32009), &json!(7)));
    }
    assert!(agent.received().is_empty());
}

#[tokio::test]
async fn bad_parameters_are_named() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let send = |field: &str, value: Value| {
        let mut message = message("hi");
        message[field] = value;
        ("SendMessage", json!({"message": message}))
    };
    let cases = [
        (("SendMessage", json!({})), "message is required"),
        (send("messageId", Value::Null), "messageId is required"),
        (send("messageId", json!(5)), "message: messageId: expected a string, not a number"),
        (send("role", Value::Null), "role is required"),
        (send("role", json!("boss")), "role: expected ROLE_USER"),
        (send("parts", json!([])), "at least one part"),
        (send("parts", json!("hi")), "a list of parts"),
        (send("parts", json!([{}])), "exactly one of"),
        (send("parts", json!([{"text": "a", "url": "b"}])), "exactly one of"),
        (send("parts", json!([{"text": 5}])), "must be a string"),
        (send("contextId", json!("x".repeat(2000))), "at most 1024 bytes"),
        (("GetTask", json!({"id": "x", "historyLength": -1})), "historyLength"),
        (("ListTasks", json!({"pageSize": 0})), "pageSize"),
        (("ListTasks", json!({"pageSize": 101})), "pageSize"),
        (("ListTasks", json!({"pageToken": "junk"})), "pageToken"),
        (("ListTasks", json!({"status": "DONE"})), "not a task state"),
        (("ListTasks", json!({"statusTimestampAfter": "yesterday"})), "statusTimestampAfter"),
    ];
    for ((method, params), cause) in cases {
        let response = app.rpc(method, params).await;
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(-32602), &json!(7)), "{response}");
        assert_has!(response["error"]["message"], cause);
    }
    assert_eq!(app.error_code("SendStreamingMessage", json!({})).await, -32602);
    assert_eq!(app.open("message/stream", json!({})).await.rest().await[0]["error"]["code"], -32602);
    assert!(agent.received().is_empty() && legate.charged_calls().await == 0);
}

#[tokio::test]
async fn an_agent_that_does_not_take_the_message_costs_nothing_and_leaves_no_task() {
    let agent = Server::agent(card(true), |request| match request.text() {
        "html" => Reply::new(200, "text/html", "<html>Welcome</html>"),
        "empty" => Reply::json(&json!({})),
        "odd" => Reply::result(&json!({"task": {"id": "t", "status": {"state": "DANCING"}}})),
        "no event" => Reply::events(&[]),
        "odd event" => Reply::events(&[json!(42)]),
        "own error" => Reply::error(-32005, "Only images"),
        "own code" => Reply::json(&json!({"error": {"code": 1234, "message": "Mine", "data": {"why": "because"}}})),
        "error with status" => Reply::new(400, "application/json", r#"{"error":{"code":-32602,"message":"Bad"}}"#),
        status => Reply::new(status.parse().unwrap(), "text/plain", "trace from 10.0.0.7")
            .with_header("location", "/elsewhere"),
    });
    let agent = agent.await;
    let (legate, app) = front(&agent.url, "").await;
    let errors = [("html", -32006), ("empty", -32006), ("odd", -32006), ("no event", -32006), ("odd event", -32006)];
    for (text, code) in
        errors.into_iter().chain([("own error", -32005), ("own code", 1234), ("error with status", -32602)])
    {
        let response = app.send(text).await;
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(code), &json!(7)), "{text}: {response}");
    }
    assert_eq!(app.send("own code").await["error"]["data"][1]["value"], json!({"why": "because"}));
    for status in ["307", "401", "404", "500", "503", "413"] {
        let response = app.send(status).await;
        assert_eq!(reason(&response), if status == "413" { "TOO_LARGE" } else { "AGENT_UNAVAILABLE" });
        assert_lacks!(response, "10.0.0.7");
    }
    assert_eq!((legate.audit().await.len(), agent.messages().len(), legate.charged_calls().await), (15, 15, 0));
    assert_eq!(legate.json("tasks").await, json!([]));
}

#[tokio::test]
async fn a_reply_that_does_not_reach_the_agent_leaves_the_task_waiting() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let task = app.task("ask").await;
    let (_agent, refused) = tokio::join!(agent.disappear_for(1000), async {
        pause(100).await;
        app.reply(&task, "this one").await
    });
    assert_eq!(reason(&refused), "AGENT_UNAVAILABLE");
    let waiting = app.reread(&task).await;
    assert_eq!(
        (state(&waiting), answer_text(&waiting), &waiting["history"]),
        ("INPUT_REQUIRED", answer_text(&task), &task["history"])
    );
    assert_eq!(answer_text(&app.reply(&task, "this one").await["result"]["task"]), "this one");
    assert_eq!(legate.charged_calls().await, 2);
}

#[tokio::test]
async fn a_wrong_path_or_method_is_told_so() {
    let legate = Legate::start("").await;
    let nobody = legate.anonymous("acme/a");
    for path in ["/", "/agents/acme", "/agents/acme/a/nothing", "/agents/a%20b/c/"] {
        assert_eq!(nobody.get(path).await.status(), 404, "{path}");
    }
    assert_eq!(nobody.request(reqwest::Method::PUT, "").send().await.unwrap().status(), 405);
}
