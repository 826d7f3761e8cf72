//! Tasks and conversations belong to one caller.

use crate::support::*;

fn with(field: &str, value: Value) -> Value {
    let mut message = message("hi");
    message[field] = value;
    message
}

#[tokio::test]
async fn anothers_task_answers_exactly_as_a_missing_one() {
    let agent = Agent::start().await;
    let (legate, owner) = front(&agent.url, &entry("b", &agent.url)).await;
    let other = legate.caller("acme/other", "acme/a").await;
    let (waiting, done) = (owner.task("ask").await, owner.task("done").await);
    let attempts = |id: &Value| {
        [
            ("GetTask", json!({"id": id})),
            ("CancelTask", json!({"id": id})),
            ("SubscribeToTask", json!({"id": id})),
            ("SendMessage", json!({"message": with("taskId", id.clone())})),
            ("SendMessage", json!({"message": with("referenceTaskIds", json!([id]))})),
            ("CreateTaskPushNotificationConfig", json!({"taskId": id, "url": "http://127.0.0.1:1/"})),
            ("GetTaskPushNotificationConfig", json!({"taskId": id, "id": "x"})),
            ("ListTaskPushNotificationConfigs", json!({"taskId": id})),
            ("DeleteTaskPushNotificationConfig", json!({"taskId": id, "id": "x"})),
        ]
    };
    let answer = async |(method, params)| other.try_rpc(method, params).await.unwrap().text().await.unwrap();
    for id in [&waiting["id"], &done["id"]] {
        for (real, missing) in attempts(id).into_iter().zip(attempts(&json!("0194f0c0-0000-7000-8000-000000000000"))) {
            let real = answer(real).await;
            assert_has!(real, "-32001");
            assert_eq!(real, answer(missing).await);
        }
    }
    for params in [json!({}), json!({"contextId": waiting["contextId"]})] {
        assert_eq!(other.result("ListTasks", params).await["totalSize"], 0);
    }
    assert_eq!(owner.at("acme/b").error_code("GetTask", json!({"id": done["id"]})).await, -32001);
    assert_eq!(owner.reread(&waiting).await, waiting);
    assert_eq!(agent.calls("").iter().filter(|request| request.verb == "POST").count(), 2);
}

#[tokio::test]
async fn a_guess_at_the_random_half_of_an_id_finds_nothing() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let id = app.task("done").await["id"].as_str().unwrap().to_owned();
    assert_eq!(app.error_code("GetTask", json!({"id": format!("{}000000000000", &id[..24])})).await, -32001);
}

#[tokio::test]
async fn nobody_joins_anothers_conversation() {
    let agent = Agent::start().await;
    let (legate, owner) = front(&agent.url, "").await;
    let other = legate.caller("acme/other", "acme/a").await;
    let at_agent = async |caller: &Caller, context: &Value| {
        assert_eq!(&caller.task_for(with("contextId", context.clone())).await["contextId"], context);
        agent.messages().pop().unwrap().message()["contextId"].clone()
    };
    for context in [owner.task("hi").await["contextId"].take(), json!("chosen")] {
        let private = at_agent(&owner, &context).await;
        assert_ne!(private, context);
        assert_eq!(at_agent(&owner, &context).await, private);
        assert_ne!(at_agent(&other, &context).await, private);
        assert_ne!(at_agent(&other, &private).await, private);
    }
}

#[tokio::test]
async fn a_reference_to_ones_own_task_reaches_the_agent_in_its_terms() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let earlier = json!([app.task("done").await["id"]]);
    assert_eq!(
        app.task_for(with("referenceTaskIds", earlier.clone())).await["history"][0]["referenceTaskIds"],
        earlier
    );
    assert_has!(agent.messages()[1].message()["referenceTaskIds"], "agent-task-");
}

#[tokio::test]
async fn anonymous_callers_resume_work_only_by_ids_that_the_gateway_issued() {
    let agent = Agent::start().await;
    let legate =
        Legate::start(&format!("[agents.\"acme/a\"]\nurl = \"{}\"\ninbound = [\"anonymous\"]", agent.url)).await;
    let (nobody, repeated) = (legate.anonymous("acme/a"), with("contextId", json!("default")));
    let (first, second) = (nobody.task_for(repeated.clone()).await, nobody.task_for(repeated).await);
    assert!(first["id"] != second["id"] && second["contextId"] == "default");
    assert!(agent.messages().iter().all(|request| request.message()["contextId"].is_null()));

    let asking = nobody.task("ask").await;
    assert_eq!(state(&nobody.reply(&asking, "this").await["result"]["task"]), "COMPLETED");
    nobody.task_for(with("contextId", asking["contextId"].clone())).await;
    assert_has!(agent.messages()[4].message()["contextId"], "agent-context-");
    assert_eq!(
        nobody.result("ListTasks", json!({})).await,
        json!({"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0})
    );
    assert_eq!(nobody.with_key("wrong").get("").await.status(), 401);
}
