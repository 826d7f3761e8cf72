//! Agents whose `url` is a list.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;

use crate::support::*;

const DOWN: &str = "replicas_down{agent=\"acme/a\"}";

fn replicated(urls: &[&str]) -> String {
    entry("a", "URL").replace("\"URL\"", &json!(urls).to_string())
}

async fn front_all(urls: &[&str]) -> (Legate, Caller) {
    let legate = Legate::start(&replicated(urls)).await;
    let app = legate.caller("acme/app", "acme/a").await;
    (legate, app)
}

fn within(context: &Value, text: &str) -> Value {
    let mut message = message(text);
    message["contextId"] = context.clone();
    message
}

fn count(agent: &Server, text: &str) -> usize {
    agent.messages().iter().filter(|sent| sent.text() == text).count()
}

#[tokio::test]
async fn conversations_spread_and_each_stays_with_its_replica_through_a_restart_and_a_changed_list() {
    let (a, b, c) = (Agent::start().await, Agent::start().await, Agent::start().await);
    let (mut legate, app) = front_all(&[&a.url, &b.url]).await;
    let firsts = join_all((0..30).map(async |n| app.task(&format!("{n};ask")).await)).await;
    assert!(!a.messages().is_empty() && !b.messages().is_empty());

    legate.configure(&replicated(&[&c.url, &format!("{}/", b.url), &a.url]));
    legate.crash_and_restart().await;
    for (n, task) in firsts.iter().enumerate() {
        let text = n.to_string();
        assert_eq!(state(&app.reply(task, &text).await["result"]["task"]), "COMPLETED");
        app.task_for(within(&task["contextId"], &text)).await;
        let mut referring = message(&text);
        referring["referenceTaskIds"] = json!([task["id"]]);
        app.task_for(referring).await;
        let home = [&a, &b].into_iter().find(|agent| count(agent, &format!("{n};ask")) == 1).unwrap();
        assert_eq!(count(home, &text), 3);
    }
    assert!(c.messages().is_empty());
    join_all((0..50).map(|_| app.task("new"))).await;
    assert!(!c.messages().is_empty());
}

#[tokio::test]
async fn open_tasks_are_polled_and_canceled_where_they_began_when_a_single_url_becomes_a_list() {
    let (old, new) = (Agent::with(Traits::POLLED).await, Agent::with(Traits::POLLED).await);
    let (mut legate, app) = front(&old.url, "").await;
    let mut tasks = join_all((0..16).map(|_| app.begin("hold"))).await;
    legate.reconfigure(&replicated(&[&new.url, &old.url])).await;
    tasks.extend(join_all((0..24).map(|_| app.begin("hold"))).await);
    legate.crash_and_restart().await;

    for task in tasks.iter().step_by(2) {
        assert_eq!(state(&app.result("CancelTask", json!({"id": task["id"]})).await), "CANCELED");
    }
    assert_eq!([old.states(), new.states()].concat().iter().filter(|state| *state == "CANCELED").count(), 20);
    old.release();
    new.release();
    join_all(tasks.iter().skip(1).step_by(2).map(|task| app.wait_for(task, "COMPLETED"))).await;
}

#[tokio::test]
async fn first_messages_with_one_context_meet_at_one_replica() {
    let (a, b) = (Agent::with(Traits::BLOCKING).await, Agent::with(Traits::BLOCKING).await);
    let (_legate, app) = front_all(&[&a.url, &b.url]).await;
    let texts = Vec::from_iter((0..10).map(|n| format!("sleep 200;{n}")));
    join_all(texts.iter().cycle().take(50).map(|text| app.task_for(within(&json!(text), text)))).await;
    for text in &texts {
        std::assert_matches!((count(&a, text), count(&b, text)), (5, 0) | (0, 5), "{text}");
    }
}

#[tokio::test]
async fn a_replica_that_is_down_costs_no_call_and_is_used_again_when_it_is_back() {
    let (up, port) = (Agent::start().await, free_port());
    let (legate, app) = front_all(&[&format!("http://127.0.0.1:{port}"), &up.url]).await;
    let tasks = join_all((0..30).map(|_| app.task("ask"))).await;
    assert_eq!((up.messages().len(), legate.charged_calls().await, legate.metric(DOWN).await), (30, 30, Some(1.0)));
    assert_eq!(app.card().await["name"], "Scripted");

    let back = Agent::start_on(port).await;
    legate.until_metric(DOWN, None).await;
    for task in &tasks {
        assert_eq!(state(&app.reply(task, "this").await["result"]["task"]), "COMPLETED");
    }
    assert!(back.messages().is_empty());
    join_all((0..30).map(|_| app.task("new"))).await;
    assert!(!back.messages().is_empty());
}

#[tokio::test]
async fn a_message_that_may_have_arrived_goes_nowhere_else() {
    for reply in [Reply::hang_up, || Reply::status(503)] {
        let (broken, sound) = (Server::agent(card(true), move |_| reply()).await, Agent::start().await);
        let (_legate, app) = front_all(&[&broken.url, &sound.url]).await;
        let answers = join_all((0..30).map(|_| app.send("once"))).await;
        let completed = answers.iter().filter(|answer| answer.to_string().contains("TASK_STATE_COMPLETED")).count();
        assert!(completed < 30);
        assert_eq!((sound.messages().len(), broken.messages().len()), (completed, 30 - completed));
    }
}

#[tokio::test]
async fn a_replica_that_takes_connections_and_serves_nothing_is_down() {
    for failure in [Reply::hang_up, || Reply::status(503)] {
        let (is_failing, sound) = (Arc::new(AtomicBool::new(false)), Agent::start().await);
        let fails = is_failing.clone();
        let ailing = Server::start(move |request| {
            std::future::ready(match (fails.load(Ordering::Relaxed), &*request.verb) {
                (false, "GET") => Reply::json(&card(false)),
                _ => failure(),
            })
        })
        .await;
        let (legate, app) = front_all(&[&ailing.url, &sound.url]).await;
        let send_many = async || join_all((0..30).map(|_| app.send("hello"))).await;
        send_many().await;
        assert_lacks!(legate.log(), "gets no new conversations");

        is_failing.store(true, Ordering::Relaxed);
        let is_down = async || {
            send_many().await;
            legate.metric(DOWN).await == Some(1.0)
        };
        until("it is down", is_down).await;
        assert!(send_many().await.iter().all(|answer| state(&answer["result"]["task"]) == "COMPLETED"));
        is_failing.store(false, Ordering::Relaxed);
        legate.until_metric(DOWN, None).await;
    }
}

#[tokio::test]
async fn a_conversation_waits_for_a_replica_that_is_down_and_leaves_one_that_is_removed() {
    let (home, b, c) = (Agent::start().await, Agent::start().await, Agent::start().await);
    let (legate, app) = front(&home.url, "").await;
    let (asking, working) = (app.task("ask").await, app.begin("hold").await);
    legate.reconfigure(&replicated(&[&home.url, &b.url, &c.url])).await;
    drop(home);
    legate.until_metric(DOWN, Some(1.0)).await;
    let later = || json!({"message": within(&asking["contextId"], "later")});
    assert_eq!(reason(&app.rpc("SendMessage", later()).await), "AGENT_UNAVAILABLE");
    assert_eq!(reason(&app.reply(&asking, "this").await), "AGENT_UNAVAILABLE");
    assert_eq!((state(&app.reread(&asking).await), count(&b, "later") + count(&c, "later")), ("INPUT_REQUIRED", 0));

    legate.reconfigure(&replicated(&[&b.url, &c.url])).await;
    assert_has!(app.wait_for(&working, "FAILED").await, "The agent has lost this task");
    for _ in 0..8 {
        assert_eq!(state(&app.result("SendMessage", later()).await["task"]), "COMPLETED");
    }
    std::assert_matches!((count(&b, "later"), count(&c, "later")), (8, 0) | (0, 8));
}

#[tokio::test]
async fn with_every_replica_down_a_call_is_refused_and_free_and_the_next_one_still_tries() {
    let ports = [free_port(), free_port()];
    let [one, other] = ports.map(|port| format!("http://127.0.0.1:{port}"));
    let (legate, app) = front_all(&[&one, &other]).await;
    assert_eq!(reason(&app.send("hello").await), "AGENT_UNAVAILABLE");
    assert_eq!((legate.outcomes().await, legate.charged_calls().await), (vec!["AGENT_UNAVAILABLE".into()], 0));
    let _back = Agent::start_on(ports[1]).await;
    assert_eq!(state(&app.task("hello").await), "COMPLETED");
}

#[tokio::test]
async fn doctor_examines_each_replica_and_check_finds_a_bad_list() {
    let (up, down, legate) = (Agent::start().await, format!("http://127.0.0.1:{}", free_port()), Legate::new());
    legate.configure(&replicated(&[&up.url, &down]));
    let output = legate.run("doctor acme/a --probe").await;
    assert_eq!((output.code, up.messages().len()), (1, 1));
    assert_has!(output.stdout, format!("Replica    {}\nAgent      Scripted", up.url));
    assert_has!(output.stdout, format!("Replica    {down}\nError      cannot connect"));
    assert_has!(output.stdout, "1 of 2 replicas cannot be used");

    for (config, cause) in [
        (replicated(&[]), "legate.toml:2: the list needs at least one address"),
        (replicated(&[&down, &format!("{down}/")]), "is listed twice"),
        (replicated(&[&down, "in-process"]), "must start with http://"),
        (replicated(&[&down, &up.url]) + &format!("endpoint = \"{down}/rpc\""), "endpoint must be a path"),
        (replicated(&[]).replace("[]", "[1]"), "a list of strings"),
    ] {
        legate.configure(&config);
        assert_has!(legate.fails("check").await, cause);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_node_reaches_the_replica_that_has_a_task_also_when_it_takes_the_task_over() {
    let (a, b) = (Agent::with(Traits::POLLED).await, Agent::with(Traits::POLLED).await);
    let mut cluster = Cluster::start(2, &replicated(&[&a.url, &b.url])).await;
    cluster.nodes[1].reconfigure(&replicated(&[&b.url, &a.url])).await;
    let at = cluster.callers("acme/app", "acme/a").await;
    for text in (0..10).map(|n| format!("{n};ask")) {
        let firsts = join_all(at.iter().map(|node| node.task_for(within(&json!(text), &text)))).await;
        assert_eq!(state(&at[1].reply(&firsts[0], &text).await["result"]["task"]), "INPUT_REQUIRED");
        at[1].task_for(within(&at[0].task(&text).await["contextId"], "later")).await;
        let is_chosen = |sent: &&Received| sent.text() == text && sent.message()["contextId"].is_string();
        assert!([0, 3].contains(&a.messages().iter().filter(is_chosen).count()), "{text}");
    }
    let firsts = |agent: &Agent| agent.messages().iter().filter(|sent| sent.message()["contextId"].is_null()).count();
    assert_eq!((count(&a, "later"), count(&b, "later")), (firsts(&a), firsts(&b)));

    let held = join_all((0..16).map(|_| at[0].begin("hold"))).await;
    cluster.nodes[0].stop(nix::sys::signal::Signal::SIGKILL).await;
    a.release();
    b.release();
    join_all(held.iter().map(|task| at[1].wait_for(task, "COMPLETED"))).await;
}
