//! A disk that takes no more.

use rlimit::INFINITY;

use crate::support::*;

#[tokio::test]
async fn a_full_disk_refuses_new_work_acknowledges_nothing_and_loses_nothing() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let (earlier, mut stream) = (app.task("earlier").await, app.stream("hold;while full").await);
    let open = stream.task().await;
    app.reread(&open).await;
    legate.limit_files(std::fs::metadata(legate.path("data/legate.db-wal")).unwrap().len());

    let unlucky = message("served but not kept");
    assert_eq!(reason(&app.rpc("SendMessage", json!({"message": unlucky})).await), "OVERLOADED");
    assert_eq!(reason(&app.send("never sent").await), "OVERLOADED");
    agent.release();
    let events = stream.rest().await;
    assert_eq!(reason(events.last().unwrap()), "OVERLOADED");
    assert_lacks!(json!(events), "COMPLETED");
    assert_eq!(reason(&app.rpc("GetTask", json!({"id": open["id"]})).await), "OVERLOADED");
    assert_eq!(app.reread(&earlier).await, earlier);
    assert_has!(legate.fails("key create acme/late").await, "the store failed");
    assert_has!(legate.log(), "the store cannot write");

    legate.limit_files(INFINITY);
    until("it takes work again", async || app.send("later").await["result"].is_object()).await;
    let (kept, finished) = (app.task_for(unlucky).await, app.wait_for(&open, "COMPLETED").await);
    legate.crash_and_restart().await;
    assert_eq!(answer_text(&app.reread(&kept).await), "served but not kept");
    assert_eq!(answer_text(&app.reread(&finished).await), "while full");
    assert_eq!((agent.messages().len(), legate.charged_calls().await), (4, 4));
}

#[tokio::test]
async fn a_large_task_that_cannot_be_written_is_not_acknowledged_and_is_kept_once_it_can() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let large = message(&"x".repeat(3 << 20));
    legate.limit_files(5 << 20);
    assert_eq!(reason(&app.rpc("SendMessage", json!({"message": large})).await), "OVERLOADED");
    // Each try at saving it gives back the room that it took.
    pause(1600).await;
    assert!(crate::packs::room_taken(&legate) <= 5 << 20);
    legate.limit_files(INFINITY);
    let retry = async || app.rpc("SendMessage", json!({"message": large})).await["result"].get("task").cloned();
    let task = eventually("it is kept", retry).await;
    legate.crash_and_restart().await;
    assert_eq!(answer_text(&app.reread(&task).await).len(), 3 << 20);
    assert_eq!((agent.messages().len(), legate.charged_calls().await), (1, 1));
}
