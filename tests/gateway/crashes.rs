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
async fn insist(caller: &Caller, method: &str, params: Value) -> Vec<Value> {
    let mut seen = Vec::new();
    let mut attempt = async || {
        let response = caller.try_rpc(method, params.clone()).await.ok()?;
        if method == "SendMessage" {
            let mut response: Value = response.json().await.ok()?;
            assert!(response["error"].is_null(), "{response}");
            seen.push(response["result"]["task"].take());
            return Some(());
        }
        let events = Events::of(response).rest().await;
        seen.extend(events.first().map(|first| first["task"].clone()));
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

async fn one_task(app: &Caller, receiver: &str, random: &mut StdRng) -> Told {
    let (caller, is_pushed) = (app.at(AGENTS[random.random_range(0..AGENTS.len())]), random.random_bool(0.5));
    let (chunks, kind) = (random.random_range(1..20), random.random_range(0..4));
    let work = format!("start,;sleep {};count {chunks}", [0, 20, 150, 600][random.random_range(0..4)]);
    let answer = (0..chunks).fold("start,".to_owned(), |text, number| format!("{text}{number},"));
    let mut params = json!({"message": message(if kind == 3 { "ask" } else { &work }), "configuration": {"returnImmediately": kind == 2}});
    if is_pushed {
        params["configuration"]["taskPushNotificationConfig"] = json!({"url": receiver});
    }
    let mut told = Told {
        seen: insist(&caller, if kind == 1 { "SendStreamingMessage" } else { "SendMessage" }, params).await,
        caller,
        messages: 1,
        answer,
        is_pushed,
    };
    while state(told.seen.last().unwrap()) == "INPUT_REQUIRED" {
        let mut reply = message(&work);
        reply["taskId"] = told.seen[0]["id"].clone();
        told.seen.extend(insist(&told.caller, "SendMessage", json!({"message": reply})).await);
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

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_acknowledged_is_lost_charged_twice_stuck_or_left_unpushed() {
    let (kills, seed) = (setting("LEGATE_KILLS", 10), setting("LEGATE_SEED", 1));
    let (agents, receiver) =
        (join_all(Traits::ALL.map(Agent::with)).await, Server::start(async |_| Reply::status(200)).await);
    let others =
        format!("{}{}[egress]\nallow = [\"127.0.0.1\"]", entry("b", &agents[1].url), entry("c", &agents[2].url));
    let (mut legate, app) = front(&agents[0].url, &format!("{others}\n[orgs.acme]\nprepaid = true")).await;
    legate.ok("credit add acme 1000000").await;

    let is_over = AtomicBool::new(false);
    let calling = join_all((0..CALLERS).map(async |number| {
        let (mut random, mut told) = (StdRng::seed_from_u64(seed * CALLERS + number), Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            told.push(one_task(&app, &receiver.url, &mut random).await);
        }
        told
    }));
    let killing = async {
        let mut random = StdRng::seed_from_u64(!seed);
        for _ in 0..kills {
            legate.ok("credit add acme 1").await;
            pause(random.random_range(0..900)).await;
            legate.stop(Signal::SIGKILL).await;
            check_stored_balance(&legate);
            legate.serve().await;
            RESTARTS.fetch_add(1, Ordering::Relaxed);
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let told: Vec<_> = tokio::join!(calling, killing).0.into_iter().flatten().collect();

    until("no run is open", async || !legate.outcomes().await.contains(&"open".into())).await;
    let (audit, mut runs_of, mut ends) =
        (legate.audit().await, HashMap::<_, Vec<_>>::new(), HashMap::<_, usize>::new());
    audit.iter().for_each(|run| runs_of.entry(&run["task"]).or_default().push(run));
    assert_eq!(runs_of.len(), told.len(), "there is a task that no caller was told of");
    let mut costs = 0;
    for told in &told {
        let (end, cost) = check(told, &runs_of[&told.seen[0]["id"]]).await;
        *ends.entry(end).or_default() += 1;
        costs += cost;
    }
    let messages: usize = told.iter().map(|told| told.messages).sum();
    let charged = legate.charged_calls().await as usize;
    assert!((ends["COMPLETED"]..=messages).contains(&charged), "{charged} charges for {messages} messages");
    let (account, credits) = (legate.account("acme").await, (1_000_000 + kills.cast_signed()) * 1_000_000);
    assert_eq!((millionths(&account["balance"]), &account["reserved"]), (posted(&legate).await, &json!("0")));
    assert_eq!([credits - posted(&legate).await, costs], [charged as i64 * 250_000; 2]);

    let pushed: Vec<_> = told.iter().filter(|told| told.is_pushed).map(|told| &told.seen[0]["id"]).collect();
    until("every last push has come", async || {
        let updates = receiver.received().into_iter().filter_map(|push| push.json.get("statusUpdate").cloned());
        let ended: HashSet<_> = updates
            .filter(|update| ["COMPLETED", "FAILED"].contains(&state(update)))
            .map(|update| update["taskId"].clone())
            .collect();
        pushed.iter().all(|id| ended.contains(id))
    })
    .await;
    let arrivals: usize = agents.iter().map(|agent| agent.messages().len()).sum();
    println!(
        "{kills} kills: {ends:?}, {messages} messages, {arrivals} arrivals at agents, {charged} charges, {} final pushes",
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
