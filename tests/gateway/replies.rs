//! Replies to an agent's question, when the agent, the link or the disk does not play along.

use futures_util::stream;

use crate::support::*;

/// An agent that shows its old question until it has done the work that the reply asks for.
async fn slow_to_move_on(traits: Traits) -> Agent {
    Agent::scripted(traits, async |turn| match turn.request.text() {
        "ask" => turn.obey().await,
        text => {
            turn.hold().await;
            turn.finish(text);
        }
    })
    .await
}

#[tokio::test]
async fn the_old_question_is_not_taken_for_a_new_one_after_a_restart() {
    let agent = slow_to_move_on(Traits::STREAMING).await;
    let (mut legate, app) = front(&agent.url, "").await;
    let (asking, mut reply) = (app.task("ask").await, message("blue"));
    reply["taskId"] = asking["id"].clone();
    app.result("SendMessage", json!({"message": reply, "configuration": {"returnImmediately": true}})).await;
    legate.crash_and_restart().await;
    until("the gateway has seen the old question", async || agent.calls("GetTask").len() > 1).await;
    assert_eq!(state(&app.reread(&asking).await), "WORKING");
    agent.release();
    assert_eq!(answer_text(&app.wait_for(&asking, "COMPLETED").await), "blue");
    assert_eq!(legate.charged_calls().await, 2);
}

#[tokio::test]
async fn an_agent_that_answers_a_reply_with_the_old_question_is_followed_on() {
    let question =
        json!({"state": "TASK_STATE_INPUT_REQUIRED", "message": {"messageId": "q", "parts": [{"text": "Which?"}]}});
    let agent = Server::agent(card(false), move |request| match request.method() {
        "SendMessage" => Reply::result(&json!({"task": {"id": "t", "status": question}})),
        _ => Reply::result(&json!({"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}})),
    })
    .await;
    let (_legate, app) = front(&agent.url, "").await;
    assert_eq!(state(&app.reply(&app.task("first").await, "blue").await["result"]["task"]), "COMPLETED");
}

#[tokio::test]
async fn a_reply_whose_commit_fails_is_not_sent_and_can_be_retried() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let asking = app.task("ask").await;
    legate.limit_files(std::fs::metadata(legate.path("data/legate.db-wal")).unwrap().len());
    assert_eq!(reason(&app.reply(&asking, "blue").await), "OVERLOADED");
    legate.limit_files(rlimit::INFINITY);
    until("it is taken", async || app.reply(&asking, "green").await["result"].is_object()).await;
    assert_eq!(agent.messages().iter().map(Received::text).collect::<Vec<_>>(), ["ask", "green"]);
}

#[tokio::test]
async fn a_retry_of_the_first_message_waits_for_the_reply_that_is_being_worked_on() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let (first, mut reply) = (message("ask"), message("sleep 300;blue"));
    reply["taskId"] = app.task_for(first.clone()).await["id"].take();
    app.result("SendMessage", json!({"message": reply, "configuration": {"returnImmediately": true}})).await;
    assert_eq!(answer_text(&app.task_for(first).await), "blue");
}

#[tokio::test]
async fn a_task_that_waits_for_a_credential_is_not_asked_about_in_a_tight_loop() {
    let status = json!({"state": "TASK_STATE_AUTH_REQUIRED"});
    let agent = Server::agent(card(true), move |request| match request.method() {
        "GetTask" => Reply::result(&json!({"id": "t", "status": status})),
        "SubscribeToTask" => Reply::events(&[json!({"statusUpdate": {"taskId": "t", "status": status}})]).then_hang(),
        _ => Reply::chunks(stream::iter([Reply::event(&json!({"task": {"id": "t", "status": status}}))])),
    })
    .await;
    let (_legate, app) = front(&agent.url, "").await;
    assert_eq!(state(&app.task("hello").await), "AUTH_REQUIRED");
    until("it subscribes", async || !agent.calls("Subscribe").is_empty()).await;
    pause(300).await;
    assert_eq!((agent.calls("GetTask").len(), agent.calls("Subscribe").len()), (1, 1));
}

#[tokio::test]
async fn a_reply_that_the_agent_drops_brings_the_question_back_however_often_the_gateway_restarts() {
    let agent = slow_to_move_on(Traits::STREAMING).await;
    let (mut legate, app) = front(&agent.url, "").await;
    let (asking, mut reply) = (app.task("ask").await, message("never acted on"));
    reply["taskId"] = asking["id"].clone();
    app.result("SendMessage", json!({"message": reply, "configuration": {"returnImmediately": true}})).await;
    for _ in 0..3 {
        legate.crash_and_restart().await;
        pause(6000).await;
    }
    legate.crash_and_restart().await;
    app.wait_for(&asking, "INPUT_REQUIRED").await;
    assert_eq!(agent.messages().len(), 2);
}
