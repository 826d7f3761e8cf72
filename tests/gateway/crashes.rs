//! Kills the gateway at random moments under mixed load, while its callers retry.
//!
//! `LEGATE_KILLS` and `LEGATE_SEED` make a longer or another run of it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::billing::{PRICE, millionths};
use crate::support::*;

const CALLERS: u64 = 12;
const AGENTS: [&str; 3] = ["acme/a", "acme/b", "acme/c"];

const MAY_PASS: [&str; 3] = ["OVERLOADED", "PAYMENT_REQUIRED", "AGENT_UNAVAILABLE"];

static RESTARTS: AtomicU64 = AtomicU64::new(0);

/// What one caller was told about one task.
struct Told {
    caller: Caller,
    /// Every state of the task that it saw, the last one last.
    seen: Vec<Value>,
    messages: usize,
    answer: String,
    is_pushed: bool,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Sends the same message until it has an answer, and returns every task that it was shown on the way.
async fn insist(nodes: &[Caller], method: &str, params: Value) -> Vec<Value> {
    let mut seen = Vec::new();
    let mut attempt = async || {
        let response = nodes[rand::random_range(0..nodes.len())].try_rpc(method, params.clone()).await.ok()?;
        if method == "SendMessage" {
            let mut response: Value = response.json().await.ok()?;
            if response["error"].is_object() {
                assert!(nodes.len() > 1 && MAY_PASS.contains(&reason(&response)), "{response}");
                return None;
            }
            seen.push(response["result"]["task"].take());
            return Some(());
        }
        let events = Events::of(Some(response).filter(|response| response.status() != 503)?).rest().await;
        seen.extend(events.first().and_then(|first| first.get("task").cloned()));
        let last = events.last()?;
        let last = last
            .get("statusUpdate")
            .or(last.get("task"))
            .filter(|last| !["SUBMITTED", "WORKING"].contains(&state(last)))?;
        seen.push(json!({"id": seen[0]["id"], "status": last["status"]}));
        Some(())
    };
    // Patience is counted from the last restart, as the gateway's own wait for a reply that may have been sent is.
    let mut is_answered = false;
    while !is_answered {
        let restarts = RESTARTS.load(Ordering::Relaxed);
        until("the message is answered", async || {
            is_answered = attempt().await.is_some();
            is_answered || RESTARTS.load(Ordering::Relaxed) > restarts
        })
        .await;
    }
    seen
}

async fn one_task(nodes: &[Caller], receiver: &str, random: &mut StdRng) -> Told {
    let (agent, is_pushed) = (AGENTS[random.random_range(0..AGENTS.len())], random.random_bool(0.5));
    let nodes: Vec<_> = nodes.iter().map(|node| node.at(agent)).collect();
    let (chunks, kind) = (random.random_range(1..20), random.random_range(0..4));
    let work = format!("start,;sleep {};count {chunks}", [0, 20, 150, 600][random.random_range(0..4)]);
    let answer = (0..chunks).fold("start,".to_owned(), |text, number| format!("{text}{number},"));
    let mut params = json!({"message": message(if kind == 3 { "ask" } else { &work }), "configuration": {"returnImmediately": kind == 2}});
    if is_pushed {
        params["configuration"]["taskPushNotificationConfig"] = json!({"url": receiver});
    }
    let mut told = Told {
        seen: insist(&nodes, if kind == 1 { "SendStreamingMessage" } else { "SendMessage" }, params).await,
        caller: nodes[0].clone(),
        messages: 1,
        answer,
        is_pushed,
    };
    while state(told.seen.last().unwrap()) == "INPUT_REQUIRED" {
        let mut reply = message(&work);
        reply["taskId"] = told.seen[0]["id"].clone();
        told.seen.extend(insist(&nodes, "SendMessage", json!({"message": reply})).await);
        told.messages += 1;
    }
    told
}

/// The credits less the charges in the ledger, in millionths.
async fn posted(legate: &Legate) -> i64 {
    let signed = |entry: &Value| millionths(&entry["amount"]) * if entry["kind"] == "charge" { -1 } else { 1 };
    legate.ledger().await.iter().map(signed).sum()
}

/// In the files that a kill left, the balance must agree with the entries.
fn check_stored_balance(legate: &Legate) {
    // On a copy, so that it is still the gateway that recovers the log.
    let copy = tempfile::TempDir::new().unwrap();
    for name in ["legate.db", "legate.db-wal"] {
        std::fs::copy(legate.path("data").join(name), copy.path().join(name)).unwrap();
    }
    let sql = "SELECT amount, (SELECT sum(amount) FROM adjustments) - (SELECT coalesce(sum(price), 0) FROM runs WHERE charged)
               FROM balances";
    let store = rusqlite::Connection::open(copy.path().join("legate.db")).unwrap();
    let (balance, posted): (i64, i64) = store.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(balance, posted, "the balance is not the credits less the charges");
}

/// Returns the task's last state, and what it says that it has cost.
async fn check(told: &Told, runs: &[&Value]) -> (String, i64) {
    let task = told.caller.reread(&told.seen[0]).await;
    assert!(told.seen.iter().all(|seen| seen["id"] == task["id"]), "one message led to two tasks: {:?}", told.seen);
    assert_eq!(runs.len(), told.messages, "a message was run twice or lost: {task}");
    for seen in told.seen.iter().filter(|seen| ["COMPLETED", "FAILED"].contains(&state(seen))) {
        assert_eq!(seen["status"], task["status"], "an end that was reported has changed");
    }
    for seen in told.seen.iter().filter(|seen| seen["artifacts"].is_array()) {
        assert!(answer_text(&task).starts_with(&answer_text(seen)), "an artifact was lost: {seen} {task}");
    }
    match state(&task) {
        "COMPLETED" => assert_eq!(answer_text(&task), told.answer),
        "FAILED" => assert_has!(task["status"]["message"], "cannot be known"),
        _ => panic!("a task is stuck: {task}"),
    }
    (state(&task).into(), task["metadata"].get(PRICE).map_or(0, |charge| millionths(&charge["amount"])))
}

/// The agents, the webhooks' receiver, and the configuration that names them.
async fn stage() -> (Vec<Agent>, Server, String) {
    let (agents, receiver) =
        (join_all(Traits::ALL.map(Agent::with)).await, Server::start(async |_| Reply::status(200)).await);
    let entries: String = ["a", "b", "c"].iter().zip(&agents).map(|(name, agent)| entry(name, &agent.url)).collect();
    (agents, receiver, entries + "[egress]\nallow = [\"127.0.0.1\"]\n[orgs.acme]\nprepaid = true")
}

/// Calls at all the nodes for as long as the trouble lasts.
async fn load_during(trouble: impl AsyncFnOnce(StdRng), nodes: &[Caller], receiver: &Server) -> Vec<Told> {
    let (is_over, seed) = (AtomicBool::new(false), setting("LEGATE_SEED", 1));
    let calling = join_all((0..CALLERS).map(async |number| {
        let (mut random, mut told) = (StdRng::seed_from_u64(seed * CALLERS + number), Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            told.push(one_task(nodes, &receiver.url, &mut random).await);
        }
        told
    }));
    let troubling = async {
        trouble(StdRng::seed_from_u64(!seed)).await;
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(calling, troubling).0.into_iter().flatten().collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_acknowledged_is_lost_charged_twice_stuck_or_left_unpushed() {
    on_embedded_store();
    let (kills, (agents, receiver, config)) = (setting("LEGATE_KILLS", 10), stage().await);
    let mut legate = Legate::start(&config).await;
    legate.ok("credit add acme 1000000").await;
    let app = legate.caller("acme/app", "acme/a").await;
    let killing = async |mut random: StdRng| {
        for _ in 0..kills {
            legate.ok("credit add acme 1").await;
            pause(random.random_range(0..900)).await;
            legate.stop(Signal::SIGKILL).await;
            check_stored_balance(&legate);
            legate.serve().await;
            RESTARTS.fetch_add(1, Ordering::Relaxed);
        }
    };
    let told = load_during(killing, &[app], &receiver).await;
    check_all(&legate, &told, (&agents, &receiver), 1_000_000 + kills).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn the_same_holds_for_three_nodes_that_are_killed_and_paused_while_postgresql_restarts() {
    // Little enough that it runs out in most rounds.
    const CREDIT: u64 = 5;
    let (rounds, (agents, receiver, config)) = (setting("LEGATE_KILLS", 10), stage().await);
    let mut cluster = Cluster::start(3, &config).await;
    let callers = cluster.callers("acme/app", "acme/a").await;
    let trouble = async |mut random: StdRng| {
        for round in 0..rounds {
            let (victim, Cluster { nodes, postgres }) = (random.random_range(0..3), &mut cluster);
            nodes[victim].ok(&format!("credit add acme {CREDIT}")).await;
            pause(random.random_range(0..500)).await;
            match round % 5 {
                1 => {
                    nodes[victim].signal(Signal::SIGSTOP);
                    pause(if round % 10 == 1 { 12_000 } else { 1500 }).await;
                    nodes[victim].signal(Signal::SIGCONT);
                }
                3 => tokio::task::block_in_place(|| postgres.control("restart")),
                _ => nodes[victim].crash_and_restart().await,
            }
            RESTARTS.fetch_add(1, Ordering::Relaxed);
            pause(1500).await;
            join_all(nodes.iter().map(Legate::until_ready)).await;
            let books = "SELECT balance >= reserved AND reserved = (SELECT coalesce(sum((run).price), 0) FROM open_runs)
                AND balance = (SELECT sum(amount) FROM adjustments) - (SELECT coalesce(sum(price), 0) FROM runs WHERE charged)
                FROM accounts";
            assert_eq!(postgres.sql(books), "t", "credit is overspent, or the sums disagree");
        }
        cluster.nodes[0].ok("credit add acme 1000000").await;
    };
    let told = load_during(trouble, &callers, &receiver).await;
    check_all(&cluster.nodes[0], &told, (&agents, &receiver), 1_000_000 + rounds * CREDIT).await;
    assert!(cluster.nodes[0].outcomes().await.contains(&"PAYMENT_REQUIRED".into()));
    let arrivals: Vec<_> =
        agents.iter().flat_map(|agent| agent.messages()).map(|run| run.message()["messageId"].clone()).collect();
    assert_eq!(arrivals.iter().collect::<HashSet<_>>().len(), arrivals.len(), "a message reached its agent twice");
}

async fn check_all(legate: &Legate, told: &[Told], (agents, receiver): (&[Agent], &Server), credit: u64) {
    until("no run is open", async || !legate.outcomes().await.contains(&"open".into())).await;
    let (audit, mut runs_of, mut ends) =
        (legate.audit().await, HashMap::<_, Vec<_>>::new(), HashMap::<_, usize>::new());
    let is_run = |run: &&Value| !["OVERLOADED", "PAYMENT_REQUIRED"].contains(&run["outcome"].as_str().unwrap());
    audit.iter().filter(is_run).for_each(|run| runs_of.entry(&run["task"]).or_default().push(run));
    assert_eq!(runs_of.len(), told.len(), "there is a task that no caller was told of");
    let mut costs = 0;
    for told in told {
        let (end, cost) = check(told, &runs_of[&told.seen[0]["id"]]).await;
        *ends.entry(end).or_default() += 1;
        costs += cost;
    }
    let messages: usize = told.iter().map(|told| told.messages).sum();
    let charged = legate.charged_calls().await as usize;
    assert!((ends["COMPLETED"]..=messages).contains(&charged), "{charged} charges for {messages} messages");
    let (account, credits) = (legate.account("acme").await, credit.cast_signed() * 1_000_000);
    assert_eq!((millionths(&account["balance"]), &account["reserved"]), (posted(legate).await, &json!("0")));
    assert_eq!([credits - posted(legate).await, costs], [charged as i64 * 250_000; 2]);

    let pushed: Vec<_> = told.iter().filter(|told| told.is_pushed).map(|told| &told.seen[0]["id"]).collect();
    until("every last push has come", async || {
        // A retry can bring its webhook to a task that has ended, which is then pushed whole.
        let news = |push: Received| push.json.get("statusUpdate").or(push.json.get("task")).cloned();
        let updates = receiver.received().into_iter().filter_map(news);
        let ended: HashSet<_> = updates
            .filter(|update| ["COMPLETED", "FAILED"].contains(&state(update)))
            .map(|update| update.get("taskId").unwrap_or(&update["id"]).clone())
            .collect();
        pushed.iter().all(|id| ended.contains(id))
    })
    .await;
    let arrivals: usize = agents.iter().map(|agent| agent.messages().len()).sum();
    println!(
        "{ends:?}, {messages} messages, {arrivals} arrivals at agents, {charged} charges, {} final pushes",
        pushed.len()
    );
}

#[tokio::test]
async fn a_reply_that_may_be_lost_is_not_awaited_on_a_silent_stream() {
    let asking = |id| {
        let question = json!({"messageId": id, "role": "ROLE_AGENT", "parts": [{"text": id}]});
        json!({"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": question}})
    };
    let polls = AtomicU64::new(0);
    let agent = Server::agent(card(true), move |request| match request.method() {
        "GetTask" => Reply::result(&asking(if polls.fetch_add(1, Ordering::Relaxed) == 0 { "old" } else { "new" })),
        _ if request.text() == "lost" => Reply::hang_up(),
        _ => Reply::events(&[json!({"task": asking("old")})]).then_hang(),
    })
    .await;
    let (legate, app) = front(&agent.url, "").await;
    assert_eq!(answer_text(&app.reply(&app.task("first").await, "lost").await["result"]["task"]), "new");
    assert_eq!(legate.account("acme").await["reserved"], "0");
}
