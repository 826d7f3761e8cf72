//! Ended tasks that the embedded store keeps in files: a large one alone, and those of a busy moment together.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use crate::retention::is_gone;
use crate::support::*;

fn files(legate: &Legate) -> Vec<PathBuf> {
    let entries = fs::read_dir(legate.path("data/packs")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_file()).collect()
}

async fn restore(legate: &mut Legate) {
    legate.stop(Signal::SIGKILL).await;
    fs::remove_dir_all(legate.path("data")).unwrap();
    fs::create_dir(legate.path("data")).unwrap();
    fs::copy(legate.path("copy.db"), legate.path("data/legate.db")).unwrap();
    legate.serve().await;
}

/// Ends 60 tasks at once, by turns as each of `callers`. None is large enough for a pack of its own.
async fn busy_moment(agent: &Agent, callers: &[Caller]) -> Vec<Value> {
    let texts = Vec::from_iter((0..60).map(|number| format!("hold;{}", format!("<{number}> ").repeat(4000))));
    let calls = join_all(texts.iter().zip(callers.iter().cycle()).map(|(text, caller)| caller.task(text)));
    let release = async {
        until("the agent has them all", async || agent.states().len() == texts.len()).await;
        agent.release();
    };
    tokio::join!(calls, release).0
}

/// The numbers of the busy moment's tasks that are in packs.
fn packed(legate: &Legate) -> Vec<usize> {
    let content = String::from_utf8(files(legate).iter().flat_map(|path| fs::read(path).unwrap_or_default()).collect());
    let content = content.unwrap();
    (0..60).filter(|number| content.contains(&format!("<{number}>"))).collect()
}

pub fn room_taken(legate: &Legate) -> u64 {
    files(legate).iter().map(|path| fs::metadata(path).map_or(0, |file| file.blocks() * 512)).sum()
}

#[tokio::test]
async fn a_large_task_is_kept_listed_copied_and_erased_like_any_other() {
    on_embedded_store();
    let agent = Agent::start().await;
    let receiver = Server::start(|_| std::future::ready(Reply::status(200))).await;
    let more = entry("b", &agent.url) + "task_retention = \"1s\"\n[egress]\nallow = [\"127.0.0.1/32\"]";
    let (mut legate, app) = front(&agent.url, &more).await;
    let large = |word: &str| word.repeat(50_000);
    let whole = async |word| app.reread(&app.task(&large(word)).await).await;
    let (kept, erased) = (whole("stays ").await, whole("erased ").await);
    assert_eq!(kept["history"][0]["parts"][0]["text"], large("stays "));
    // Each of these writes the task again, into another pack.
    for _ in 0..3 {
        let config = json!({"taskId": kept["id"], "id": "hook", "url": receiver.url});
        app.result("CreateTaskPushNotificationConfig", config).await;
    }
    until("each task takes room once", async || room_taken(&legate) < 1_400_000).await;
    let expiring = app.at("acme/b").task(&large("expires ")).await;
    legate.stop(Signal::SIGKILL).await;
    File::options().append(true).open(&files(&legate)[0]).unwrap().write_all(b"never committed").unwrap();
    fs::write(legate.path("data/packs/12345"), "never committed").unwrap();
    fs::create_dir(legate.path("data/packs/lost+found")).unwrap();
    legate.serve().await;
    assert!(!legate.has_on_disk("never committed"));
    let listed = app.result("ListTasks", json!({"includeArtifacts": true})).await;
    assert_eq!(listed["tasks"], json!([erased, kept]));

    assert!(legate.has_on_disk("erased erased"));
    legate.ok(&format!("tasks erase {}", erased["id"].as_str().unwrap())).await;
    until("the other expires", async || is_gone(&app.at("acme/b"), &expiring).await).await;
    assert!(is_gone(&app, &erased).await && !legate.has_on_disk("erased erased"));
    until("only one takes room", async || room_taken(&legate) < 700_000).await;

    legate.ok("backup copy.db").await;
    restore(&mut legate).await;
    assert_eq!(app.reread(&kept).await, kept);
}

#[tokio::test]
async fn erasing_one_task_of_a_pack_leaves_no_trace_of_it_and_the_others_whole() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let mut tasks = busy_moment(&agent, std::slice::from_ref(&app)).await;
    legate.stop(Signal::SIGKILL).await;
    legate.serve().await;
    assert_eq!(join_all(tasks.iter().map(|task| app.reread(task))).await, tasks);
    let numbers = packed(&legate);
    assert!(numbers.len() > 1, "{numbers:?}");

    // The backup and the lists may each meet the pack, or the rows that its tasks move to.
    let erased = tasks.remove(numbers[0]);
    let erase = format!("tasks erase {}", erased["id"].as_str().unwrap());
    let lists = async {
        for _ in 0..5 {
            let listed = app.result("ListTasks", json!({"includeArtifacts": true, "pageSize": 100})).await;
            assert!(tasks.iter().all(|task| listed["tasks"].as_array().unwrap().contains(task)));
        }
    };
    tokio::join!(legate.ok("backup copy.db"), legate.ok(&erase), lists);
    assert!(is_gone(&app, &erased).await);
    assert!(!legate.has_on_disk(&format!("<{}> ", numbers[0])));
    legate.stop(Signal::SIGKILL).await;
    legate.serve().await;
    assert_eq!(join_all(tasks.iter().map(|task| app.reread(task))).await, tasks);

    restore(&mut legate).await;
    assert_eq!(join_all(tasks.iter().map(|task| app.reread(task))).await, tasks);
}

#[tokio::test]
async fn a_task_that_is_kept_longer_does_not_keep_its_packs_room() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &(entry("b", &agent.url) + "task_retention = \"2s\"")).await;
    let tasks = busy_moment(&agent, &[app.clone(), app.at("acme/b")]).await;
    assert!(packed(&legate).iter().any(|number| number % 2 == 1));
    until("no pack holds an expired task", async || packed(&legate).iter().all(|number| number % 2 == 0)).await;
    for kept in tasks.iter().step_by(2) {
        assert_eq!(&app.reread(kept).await, kept);
    }
}

#[tokio::test]
async fn a_pack_that_is_lost_is_an_error_and_not_a_missing_task() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let task = app.task(&"large ".repeat(50_000)).await;
    files(&legate).into_iter().for_each(|pack| fs::remove_file(pack).unwrap());
    assert_eq!(reason(&app.rpc("GetTask", json!({"id": task["id"]})).await), "OVERLOADED");
    assert_has!(legate.fails("backup copy.db").await, "is missing or damaged");
    legate.ok("tasks erase --caller acme/app").await;
    assert!(is_gone(&app, &task).await);
}

#[tokio::test]
async fn a_damaged_pack_does_not_keep_other_tasks_from_being_erased() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    busy_moment(&agent, &[app.clone(), legate.caller("acme/other", "acme/a").await]).await;
    let unrelated = legate.caller("acme/other", "acme/a").await.task("in a row of its own").await;
    files(&legate).into_iter().for_each(|pack| fs::remove_file(pack).unwrap());
    assert_has!(legate.fails("tasks erase --caller acme/other").await, "is missing or damaged");
    assert!(!legate.has_on_disk(&answer_text(&unrelated)));
    legate.ok("tasks erase --caller acme/app").await;
}

#[tokio::test]
async fn a_start_with_another_database_or_none_is_refused_and_leaves_the_packs_alone() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    legate.ok("backup copy.db").await;
    let task = app.reread(&app.task(&"large ".repeat(50_000)).await).await;
    legate.stop(Signal::SIGTERM).await;
    let (database, aside) = (legate.path("data/legate.db"), legate.path("aside.db"));
    fs::rename(&database, &aside).unwrap();
    for _ in 0..2 {
        assert_has!(legate.fails("serve").await, "holds the tasks of another legate.db");
    }
    fs::copy(legate.path("copy.db"), &database).unwrap();
    assert_has!(legate.fails("serve").await, "holds the tasks of another legate.db");
    fs::rename(aside, database).unwrap();
    legate.serve().await;
    assert_eq!(app.reread(&task).await, task);
}

#[tokio::test]
async fn a_missing_file_stops_the_start_until_its_tasks_are_given_up() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let (small, large) = (app.task("small").await, app.task(&"large ".repeat(50_000)).await);
    legate.stop(Signal::SIGTERM).await;
    fs::remove_file(legate.path("data/packs/1")).unwrap();
    assert_has!(legate.fails("serve").await, "packs/1 is missing");
    fs::write(legate.path("data/packs/1.lost"), "").unwrap();
    legate.serve().await;
    assert!(is_gone(&app, &large).await && files(&legate).is_empty());
    assert_eq!(app.result("ListTasks", json!({"includeArtifacts": true})).await["tasks"], json!([small]));
    legate.ok("backup copy.db").await;
}
