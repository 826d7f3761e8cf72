//! A repeated message gets its first answer.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn copies_that_arrive_together_or_after_a_restart_share_one_run_and_one_charge() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let (slow, direct) = (message("sleep 200;done"), json!({"message": message("reply")}));
    let tasks = join_all((0..30).map(|_| app.task_for(slow.clone()))).await;
    assert!(state(&tasks[0]) == "COMPLETED" && tasks.iter().all(|task| *task == tasks[0]));
    let reply = app.result("SendMessage", direct.clone()).await;

    legate.crash_and_restart().await;
    assert_eq!(app.task_for(slow.clone()).await, tasks[0]);
    assert_eq!(
        app.open("SendStreamingMessage", json!({"message": slow})).await.rest().await,
        [json!({"task": tasks[0]})]
    );
    assert_eq!(app.result("SendMessage", direct).await, reply);
    assert_eq!((agent.messages().len(), legate.charged_calls().await, legate.audit().await.len()), (2, 2, 2));
}

#[tokio::test]
async fn a_retry_after_a_crash_joins_the_run_that_is_still_open() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let held = message("hold;done");
    let task = app.open("SendStreamingMessage", json!({"message": held})).await.task().await;
    legate.crash_and_restart().await;
    let mut again = app.open("SendStreamingMessage", json!({"message": held})).await;
    assert_eq!(again.task().await["id"], task["id"]);
    agent.release();
    assert_eq!(state(&again.rest().await.last().unwrap()["statusUpdate"]), "COMPLETED");
    assert_eq!(agent.messages().len(), 1);
}

#[tokio::test]
async fn a_repeated_reply_is_not_refused_for_its_task_having_ended() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let mut reply = message("this one");
    reply["taskId"] = app.task("ask").await["id"].take();
    assert_eq!(app.task_for(reply.clone()).await, app.task_for(reply).await);
    assert_eq!(agent.messages().len(), 2);
}

#[tokio::test]
async fn other_content_another_owner_or_another_agent_makes_a_new_message() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &(entry("b", &agent.url) + "deduplicate = false")).await;
    let original = message("done");
    app.task_for(original.clone()).await;
    for (field, value) in
        [("parts", json!([{"text": "other"}])), ("contextId", json!("c")), ("metadata", json!({"a": 1}))]
    {
        let mut changed = original.clone();
        changed[field] = value;
        app.task_for(changed).await;
    }
    for caller in [legate.caller("acme/other", "acme/a").await, app.at("acme/b"), app.at("acme/b")] {
        caller.task_for(original.clone()).await;
    }
    assert_eq!(agent.messages().len(), 7);
}

#[tokio::test]
async fn a_message_that_never_reached_the_agent_can_be_retried() {
    let port = free_port();
    let (legate, app) = front(&format!("http://127.0.0.1:{port}"), "").await;
    let params = json!({"message": message("done")});
    for refused in join_all((0..10).map(|_| app.rpc("SendMessage", params.clone()))).await {
        assert_eq!(reason(&refused), "AGENT_UNAVAILABLE");
    }
    let _agent = Agent::start_on(port).await;
    assert_eq!(state(&app.result("SendMessage", params).await["task"]), "COMPLETED");
    assert_eq!(legate.charged_calls().await, 1);
}

#[tokio::test]
async fn a_linked_retry_joins_its_first_copy_but_never_its_own_ancestor() {
    let agent = Agent::start().await;
    let more = "outbound = [\"acme/*\"]\nallow_revisit = true\n";
    let (_legate, app) = front(&agent.url, &format!("{more}{}{more}", entry("b", &agent.url))).await;
    let params = json!({"message": message("hold"), "configuration": {"returnImmediately": true}});
    let send = async |caller: &Caller, agent_name| {
        let id = caller.at(agent_name).result("SendMessage", params.clone()).await["task"]["id"].take();
        (id, caller.with_key(agent.messages().pop().unwrap().header("legate-run").unwrap()))
    };
    let (_, in_a) = send(&app, "acme/a").await;
    let (first, in_b) = send(&in_a, "acme/b").await;
    assert_eq!(send(&in_a, "acme/b").await.0, first);
    let (_, in_a_again) = send(&in_b, "acme/a").await;
    assert_ne!(send(&in_a_again, "acme/b").await.0, first);
}

#[tokio::test]
async fn a_retry_is_known_whatever_the_order_spacing_and_escapes_of_its_json() {
    // The message is neither read nor sent back, since `serde_json` refuses half a surrogate pair.
    let done = json!({"task": {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}});
    let agent = Server::agent(card(false), move |_| Reply::result(&done)).await;
    let (_legate, app) = front(&agent.url, "").await;
    let task_of = async |content: &str| {
        let params =
            format!(r#""configuration":{{"historyLength":0}},"message":{{"messageId":"m","role":1,{content}}}"#);
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{{params}}}}}"#);
        app.post(body).await.json::<Value>().await.unwrap()["result"]["task"]["id"].as_str().unwrap().to_owned()
    };
    let first = task_of(r#""parts":[{"text":"é/"}],"metadata":{"a":1,"b":[2,3]}"#).await;
    assert_eq!(task_of(r#""metadata":{ "b": [2, 3], "a": 1.0 },"parts":[{"text":"\u00e9\/"}]"#).await, first);
    let with_data = async |data: &str| task_of(&format!(r#""parts":[{{"data":{data}}}]"#)).await;
    for (one, other) in [
        (r#""\"\\\b\f\n\r\t""#, r#""\u0022\u005c\u0008\u000C\u000a\u000d\u0009""#),
        (r#""😀u\u001f\\/""#, r#""\ud83d\uDE00\u0075\u001F\\\/""#),
        (r#""\ud83d\n\ude00""#, r#""\uD83D\u000a\uDE00""#),
    ] {
        assert_eq!(with_data(one).await, with_data(other).await, "{one}");
    }
    for (one, other) in [
        ("false", r#""galsd""#),
        ("10001", r#""00000""#),
        ("100000000000000000001", "100000000000000000002"),
        (r#""\n""#, r#""\u005cn""#),
        (r#""\\u0041""#, r#""\\A""#),
        (r#""\ud83d""#, r#""\\ud83d""#),
    ] {
        assert_ne!(with_data(one).await, with_data(other).await);
    }
    for other in [r#"{"a":1,"b":[3,2]}"#, r#"{"b":1,"a":[2,3]}"#, r#"{"a":"1","b":[2,3]}"#] {
        assert_ne!(task_of(&format!(r#""parts":[{{"text":"é/"}}],"metadata":{other}"#)).await, first);
    }
}

#[tokio::test]
async fn a_message_that_the_agent_refuses_late_can_be_retried() {
    let agent = Server::start(async |request| match request.verb.as_str() {
        "GET" => Reply::json(&card(false)),
        _ => {
            pause(1200).await;
            Reply::status(503)
        }
    })
    .await;
    let (legate, app) = front(&agent.url, "").await;
    let params = json!({"message": message("hello"), "configuration": {"returnImmediately": true}});
    app.wait_for(&app.result("SendMessage", params.clone()).await["task"], "FAILED").await;
    app.result("SendMessage", params).await;
    assert_eq!((agent.messages().len(), legate.charged_calls().await), (2, 0));
}
