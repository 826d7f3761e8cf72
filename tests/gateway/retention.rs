//! Old tasks go, erased tasks leave no trace, and the store can be copied and brought back.

use std::fs;

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use crate::support::*;

pub async fn is_gone(app: &Caller, task: &Value) -> bool {
    app.rpc("GetTask", json!({"id": task["id"]})).await["error"]["code"] == -32001
}

#[tokio::test]
async fn ended_tasks_go_after_their_agents_retention_and_their_charges_stay() {
    let agent = Agent::start().await;
    let (legate, app) =
        front(&agent.url, &(entry("b", &agent.url) + "task_retention = \"1h\"\n[limits]\ntask_retention = \"1s\""))
            .await;
    let (asking, kept, ended) = (app.task("ask").await, app.at("acme/b").task("done").await, app.task("done").await);
    until("the ended task is gone", async || is_gone(&app, &ended).await).await;
    assert!(!is_gone(&app, &asking).await && !is_gone(&app.at("acme/b"), &kept).await);
    assert_eq!(legate.charged_calls().await, 3);
}

#[tokio::test]
async fn the_room_of_old_tasks_is_used_again() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "task_retention = \"1s\"").await;
    let (text, mut sizes) = ("x".repeat(100_000), Vec::new());
    for _ in 0..3 {
        join_all((0..20).map(|_| app.task(&text))).await;
        until("the tasks are gone", async || legate.json("tasks").await == json!([])).await;
        legate.stop(Signal::SIGTERM).await;
        sizes.push(fs::metadata(legate.path("data/legate.db")).unwrap().len());
        legate.serve().await;
    }
    assert!(sizes[2] < 6_000_000, "three loads of 4 MB left {sizes:?}");
}

#[tokio::test]
async fn old_run_records_are_folded_into_totals_and_the_bill_stays_the_same() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    join_all(["done", "done", "reject", "done"].map(|text| app.task(text))).await;
    let usage = legate.json("usage").await;
    legate.stop(Signal::SIGTERM).await;
    let older = "UPDATE runs SET id = id - (401 * 86400000 << 12) WHERE id < (SELECT max(id) FROM runs)";
    rusqlite::Connection::open(legate.path("data/legate.db")).unwrap().execute(older, []).unwrap();
    legate.serve().await;
    until("the old records are folded", async || legate.audit().await.len() == 1).await;
    assert_eq!(legate.json("usage").await, usage);
}

#[tokio::test]
async fn erasing_removes_content_from_the_files_and_keeps_the_charges() {
    let (agent, receiver) = (Agent::start().await, Server::start(async |_| Reply::status(500)).await);
    let (legate, app) = front(
        &agent.url,
        &format!("outbound = [\"acme/b\"]\n{}[egress]\nallow = [\"127.0.0.1\"]", entry("b", &agent.url)),
    )
    .await;
    let (leaving, pushed) =
        (legate.caller("acme/leaving", "acme/a").await, json!({"taskPushNotificationConfig": {"url": receiver.url}}));
    let (single, kept) = (app.task("one-private-thing").await, app.task("harmless").await);
    leaving.result("SendMessage", json!({"message": message("private-and-pushed"), "configuration": pushed})).await;
    leaving.task(&"private-and-long ".repeat(10_000)).await;
    leaving.task("private-and-asking;ask").await;
    let open = leaving.begin("private-and-open;hold").await;
    let run = leaving.with_key(agent.messages().pop().unwrap().header("legate-run").unwrap());
    run.at("acme/b").task("private-and-delegated").await;
    assert!(
        !is_gone(&app, &single).await && legate.has_on_disk("one-private-thing") && legate.has_on_disk("private-and-")
    );

    legate.ok(&format!("tasks erase {}", single["id"].as_str().unwrap())).await;
    assert!(is_gone(&app, &single).await && !legate.has_on_disk("one-private-thing"));
    assert_eq!(legate.json("tasks erase --caller acme/leaving").await, json!({"erased": 5}));
    assert!(is_gone(&leaving, &open).await && !legate.has_on_disk("private-and-"));
    assert_eq!((app.reread(&kept).await, legate.charged_calls().await), (kept, 7));
    until("the open tasks are canceled", async || {
        agent.states().iter().filter(|state| *state == "CANCELED").count() == 2
    })
    .await;
    assert_has!(legate.fails(&format!("tasks erase {}", single["id"].as_str().unwrap())).await, "there is no task");
}

#[tokio::test]
async fn a_backup_taken_under_load_is_restored_whole() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "token = { secret = \"t\" }").await;
    legate.set_secret("t", "a-token-to-keep").await;
    let (before, open) = (join_all((0..20).map(|_| app.task("count 10"))).await, app.begin("hold;later").await);
    tokio::join!(join_all((0..100).map(|_| app.task("done"))), legate.ok("backup copy.db"));
    assert_has!(legate.fails("backup copy.db").await, "exists");
    let after = app.task("too late").await;

    legate.stop(Signal::SIGKILL).await;
    fs::remove_dir_all(legate.path("data")).unwrap();
    fs::create_dir(legate.path("data")).unwrap();
    fs::copy(legate.path("copy.db"), legate.path("data/legate.db")).unwrap();
    legate.serve().await;
    agent.release();
    assert_eq!(join_all(before.iter().map(|task| app.reread(task))).await, before);
    assert_eq!(answer_text(&app.wait_for(&open, "COMPLETED").await), "later");
    assert!(is_gone(&app, &after).await);
    until("no run is open", async || !legate.outcomes().await.contains(&"open".into())).await;
    assert_eq!(legate.json("tasks --limit 1000").await.as_array().unwrap().len(), legate.audit().await.len());
}

#[tokio::test]
async fn a_store_that_is_in_use_newer_or_not_ours_is_refused() {
    on_embedded_store();
    let mut legate = Legate::start("").await;
    assert_has!(legate.fails("serve").await, "another gateway is using it");
    legate.ok("key list").await;
    legate.stop(Signal::SIGTERM).await;
    let change = |sql| rusqlite::Connection::open(legate.path("data/legate.db")).unwrap().execute_batch(sql).unwrap();
    change("PRAGMA user_version = 99");
    assert_has!(legate.fails("serve").await, "it has format 99, and this Legate reads up to 1");
    change("PRAGMA application_id = 1");
    assert_has!(legate.fails("serve").await, "is not a Legate store");
}
