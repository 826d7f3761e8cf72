//! SubscribeToTask.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn many_subscribers_get_the_same_events_in_the_same_order() {
    for traits in Traits::ALL {
        let agent = Agent::with(traits).await;
        let (_legate, app) = front(&agent.url, "").await;
        let id = json!({"id": app.begin("hold;count 200").await["id"]});
        // An agent that is polled may yet be seen to start working.
        pause(200).await;
        let mut streams = join_all((0..20).map(|_| app.open("SubscribeToTask", id.clone()))).await;
        for stream in &mut streams {
            assert_eq!(stream.task().await["id"], id["id"]);
        }
        streams.pop();
        agent.release();
        let heard = join_all(streams.into_iter().map(Events::rest)).await;
        let parts =
            heard[0].iter().filter_map(|event| event["artifactUpdate"]["artifact"]["parts"].as_array()).flatten();
        assert!(parts.map(|part| part["text"].as_str().unwrap()).eq((0..200).map(|number| format!("{number},"))));
        assert!(heard.iter().all(|events| *events == heard[0]));
        assert_eq!(app.error_code("SubscribeToTask", id).await, -32004);
    }
}

#[tokio::test]
async fn a_subscriber_stays_through_questions() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    let task = app.task("ask").await;
    let mut stream = app.open("SubscribeToTask", json!({"id": task["id"]})).await;
    assert_eq!(stream.task().await, task);
    app.reply(&task, "ask").await;
    app.reply(&task, "done").await;
    let events = stream.rest().await;
    let mut states: Vec<_> = events.iter().filter_map(|event| event.get("statusUpdate")).map(state).collect();
    states.dedup();
    assert_eq!(states, ["WORKING", "INPUT_REQUIRED", "WORKING", "COMPLETED"]);
}

#[tokio::test]
async fn a_slow_subscriber_is_dropped_holds_up_nothing_and_can_come_back() {
    let agent = Agent::scripted(Traits::STREAMING, async |turn| {
        for _ in 0..200 {
            turn.say(&"x".repeat(100_000));
            pause(1).await;
        }
        turn.hold().await;
        turn.finish("!");
    });
    let agent = agent.await;
    let (_legate, app) = front(&agent.url, "[limits]\nmax_subscriber_backlog = \"1MiB\"").await;
    let mut slow = app.stream("go").await;
    let task = slow.task().await;
    until("all chunks are in", async || answer_text(&app.reread(&task).await).len() == 20_000_000).await;
    let missed = slow.rest().await;
    assert_eq!((reason(missed.last().unwrap()), missed.len() < 200), ("OVERLOADED", true));

    let mut again = app.open("SubscribeToTask", json!({"id": task["id"]})).await;
    assert_eq!(answer_text(&again.task().await).len(), 20_000_000);
    agent.release();
    assert_eq!(again.rest().await.len(), 2);
}

#[tokio::test]
async fn chunks_that_were_read_back_survive_a_crash() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let task = app.begin("count 500;sleep 150;note half;count 500;hold").await;
    let seen = eventually("all chunks are in", async || {
        Some(app.reread(&task).await).filter(|task| task["artifacts"][0]["parts"].get(999).is_some())
    })
    .await;
    drop(agent);
    legate.crash_and_restart().await;
    assert_eq!(app.reread(&task).await, seen);
}
