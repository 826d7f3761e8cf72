//! Several nodes as one gateway: any of them serves any call, and limits hold for all together.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::support::*;

/// What the agent got with its latest message, as a caller at `node`.
fn within(agent: &Agent, node: &Legate, target: &str) -> Caller {
    node.anonymous(target).with_key(agent.messages().pop().unwrap().header("legate-run").unwrap())
}

fn count(responses: &[Value], wanted: &str) -> usize {
    responses.iter().filter(|response| response["error"].is_object() && reason(response) == wanted).count()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_of_a_reply_that_was_withdrawn_is_not_answered_with_the_old_question() {
    let agent = Agent::start().await;
    let cluster = Cluster::start(2, &entry("a", &agent.url)).await;
    let (at, mut reply) = (cluster.callers("acme/app", "acme/a").await, message("ask"));
    reply["taskId"] = at[0].task("ask").await["id"].take();
    for node in &at {
        assert_eq!(state(&node.task_for(reply.clone()).await), "INPUT_REQUIRED");
    }
    // As a copy finds it that looked its first up just before that was withdrawn.
    cluster.postgres.sql("UPDATE runs SET outcome = 'OVERLOADED' WHERE id = (SELECT max(run) FROM digests)");
    assert_eq!(reason(&at[1].rpc("SendMessage", json!({"message": reply})).await), "OVERLOADED");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_task_is_read_followed_answered_and_canceled_at_any_node() {
    let (agent, receiver) = (Agent::start().await, Server::start(async |_| Reply::status(200)).await);
    let cluster = Cluster::start(3, &format!("{}[egress]\nallow = [\"127.0.0.1\"]", entry("a", &agent.url))).await;
    let at = cluster.callers("acme/app", "acme/a").await;

    let task = at[0].begin("one,;wait;two").await;
    let mut stream = at[1].open("SubscribeToTask", json!({"id": task["id"]})).await;
    let begun = stream.task().await;
    at[2].result("CreateTaskPushNotificationConfig", json!({"taskId": task["id"], "url": receiver.url})).await;
    agent.nudge();
    let rest = json!(stream.rest().await);
    assert!(format!("{begun}{rest}").matches("one,").count() >= 1 && rest.to_string().contains("two"));
    assert_has!(rest.as_array().unwrap().last().unwrap(), "TASK_STATE_COMPLETED");
    assert_eq!(answer_text(&at[2].reread(&task).await), "one,two");
    until("its end is pushed", async || receiver.received().iter().any(|push| push.body.contains("COMPLETED"))).await;

    let asking = at[0].task("ask").await;
    let mut watching = at[2].open("SubscribeToTask", json!({"id": asking["id"]})).await;
    watching.task().await;
    assert_eq!(state(&at[1].reply(&asking, "ask").await["result"]["task"]), "INPUT_REQUIRED");
    assert_eq!(answer_text(&at[2].reply(&asking, "blue").await["result"]["task"]), "blue");
    assert_has!(json!(watching.rest().await), "TASK_STATE_COMPLETED");

    let held = at[1].begin("hold").await;
    assert_eq!(state(&at[0].result("CancelTask", json!({"id": held["id"]})).await), "CANCELED");
    assert_eq!(at[2].result("ListTasks", json!({})).await["totalSize"], 3);
    assert_eq!(cluster.nodes[1].charged_calls().await, 5);
    cluster.nodes[2].ok(&format!("tasks erase {}", task["id"].as_str().unwrap())).await;
    assert_eq!(at[0].error_code("GetTask", json!({"id": task["id"]})).await, -32001);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn copies_of_a_message_at_every_node_are_one_run() {
    let agent = Agent::start().await;
    let cluster = Cluster::start(3, &entry("a", &agent.url)).await;
    let at = cluster.callers("acme/app", "acme/a").await;
    for round in 1..=10 {
        let sent = message(if round % 2 == 0 { "quick" } else { "sleep 100;slow" });
        let tasks = join_all(at.iter().cycle().take(9).map(|caller| caller.task_for(sent.clone()))).await;
        assert!(tasks.iter().all(|task| task["id"] == tasks[0]["id"] && state(task) == "COMPLETED"), "{tasks:?}");
        assert_eq!(agent.messages().len(), round);
    }
    let mut reply = message("sleep 100;blue");
    reply["taskId"] = at[0].task("ask").await["id"].take();
    let tasks = join_all(at.iter().map(|caller| caller.task_for(reply.clone()))).await;
    assert!(tasks.iter().all(|task| answer_text(task) == "blue"));
    assert_eq!(cluster.nodes[0].charged_calls().await, 12);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_token_works_everywhere_within_its_chains_limits_and_a_cancellation_reaches_all_beneath() {
    let (lead, worker) = (Agent::start().await, Agent::start().await);
    let leads = member("lead", &lead, "chain_budget = \"1.25\"") + &member("serial", &lead, "parallel = false");
    let free = entry("free", &worker.url).replace("0.25", "0");
    let cluster =
        Cluster::start(3, &format!("{leads}{}{free}[limits]\nmax_runs_per_chain = 8", entry("worker", &worker.url)))
            .await;
    let (at, nodes) = (cluster.callers("acme/app", "acme/lead").await, &cluster.nodes);

    let root = at[0].begin("hold").await;
    let beneath = within(&lead, &nodes[1], "acme/worker").begin("hold").await;
    let race = async |target| {
        join_all(nodes.iter().cycle().take(12).map(async |node| within(&lead, node, target).send("hi").await)).await
    };
    assert_eq!(count(&race("acme/worker").await, "CHAIN_BUDGET"), 9);
    assert_eq!(count(&race("acme/free").await, "CHAIN_BUDGET"), 9);
    assert_eq!(worker.messages().pop().unwrap().header("legate-depth"), Some("1"));
    at[2].result("CancelTask", json!({"id": root["id"]})).await;
    let show = format!("tasks show {}", beneath["id"].as_str().unwrap());
    until("the work beneath is canceled", async || nodes[0].ok(&show).await.contains("CANCELED")).await;
    assert_eq!(reason(&within(&lead, &nodes[1], "acme/worker").send("late").await), "UNAUTHENTICATED");

    at[0].at("acme/serial").begin("hold").await;
    let began = Instant::now();
    join_all(nodes.iter().map(async |node| within(&lead, node, "acme/free").task("sleep 300;done").await)).await;
    assert!(began.elapsed() >= Duration::from_millis(900));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_depth_of_unlinked_calls_counts_the_runs_at_every_node() {
    let agent = Agent::start().await;
    let cluster = Cluster::start(3, &member("loop", &agent, "")).await;
    cluster.callers("acme/app", "acme/loop").await[0].begin("hold").await;
    let own = cluster.callers("acme/loop", "acme/loop").await;
    for hop in 1..=5 {
        own[hop % 3].begin("hold").await;
        assert_eq!(agent.messages()[hop].header("legate-depth").unwrap(), hop.to_string());
    }
    assert_eq!(reason(&own[0].send("hold").await), "HOP_LIMIT");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn credit_budgets_and_rates_hold_for_all_nodes_together() {
    let agent = Agent::start().await;
    let orgs = "[orgs.acme]\nfederates_with = [\"*\"]\n[orgs.prepaid]\nprepaid = true\n[orgs.capped]\nplan = \"capped\"\n\
                [orgs.slow]\nplan = \"slow\"\n[plans.capped]\nmonthly_budget = \"2\"\n[plans.slow]\nrate = \"6/h\"";
    let cluster = Cluster::start(3, &(entry("a", &agent.url).replace("acme/*", "*") + orgs)).await;
    let nodes = &cluster.nodes;
    let served = async |key: String, refusal| {
        let calls = nodes
            .iter()
            .cycle()
            .take(45)
            .map(async |node| node.anonymous("acme/a").with_key(key.trim()).send("sleep 50;hi").await);
        45 - count(&join_all(calls).await, refusal)
    };
    nodes[1].ok("credit add prepaid 2.6").await;
    assert_eq!(served(nodes[0].key("prepaid/app").await, "PAYMENT_REQUIRED").await, 10);
    assert_eq!(served(nodes[0].key("capped/app").await, "PAYMENT_REQUIRED").await, 8);
    assert_eq!(served(nodes[0].ok("key create acme/app --monthly-budget 1").await, "PAYMENT_REQUIRED").await, 4);
    assert_eq!(served(nodes[0].key("slow/app").await, "RATE_LIMITED").await, 6);
    let account = nodes[2].account("prepaid").await;
    assert_eq!((&account["balance"], &account["reserved"]), (&json!("0.1"), &json!("0")));

    let refund = format!(
        "refund {}",
        nodes[0].ledger().await.iter().find(|entry| entry["kind"] == "charge").unwrap()["id"].as_str().unwrap()
    );
    let refunds = join_all(nodes.iter().map(|node| node.run(&refund))).await;
    assert_eq!(refunds.iter().filter(|refund| refund.code == 0).count(), 1, "{refunds:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn keys_secrets_and_signing_keys_reach_every_node() {
    let agent = Agent::start().await;
    let cluster = Cluster::start(3, &(entry("a", &agent.url) + "token = { secret = \"a\" }")).await;
    let (nodes, key) = (&cluster.nodes, cluster.nodes[0].key("acme/app").await);
    let at: Vec<_> = nodes.iter().map(|node| node.anonymous("acme/a").with_key(&key)).collect();
    nodes[2].set_secret("a", "the agent's own token").await;
    until("the secret has come", async || at[0].send("hi").await["error"].is_null()).await;
    assert_eq!(agent.messages()[0].header("authorization"), Some("Bearer the agent's own token"));
    let ids = nodes[1].json("signing-key rotate").await;
    until("the new key signs", async || nodes[0].json("signing-key list").await == ids).await;

    let task = at[0].begin("hold").await;
    let mut stream = at[1].open("SubscribeToTask", json!({"id": task["id"]})).await;
    stream.task().await;
    nodes[2].ok(&format!("key revoke {key}")).await;
    pause(1000).await;
    assert_eq!(count(&join_all(at.iter().map(|caller| caller.send("hi"))).await, "UNAUTHENTICATED"), 3);
    assert_has!(json!(stream.rest().await), "UNAUTHENTICATED");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_handoff_is_continued_answered_and_released_at_any_node() {
    let (front, expert, chat) = (Agent::start().await, Agent::start().await, Chat::start("slack").await);
    let rules = r#"escalate = [{ keywords = ["human"], to = "slack" }, { keywords = ["tax"], to = "acme/expert" }]"#;
    let cluster =
        Cluster::start(3, &(member("front", &front, rules) + &entry("expert", &expert.url) + &chat.table(""))).await;
    let (at, nodes) = (cluster.callers("acme/app", "acme/front").await, &cluster.nodes);
    Chat::set_secrets(&nodes[0]).await;

    at[0].task_for(Desk::turn("tax")).await;
    let asking = at[1].task_for(Desk::turn("ask")).await;
    assert_eq!(answer_text(&at[2].reply(&asking, "blue").await["result"]["task"]), "blue");
    at[2].task_for(Desk::turn("/release")).await;
    at[0].task_for(Desk::turn("back")).await;
    assert_eq!((front.messages().len(), expert.messages().len()), (1, 3));

    let answering =
        async { chat.deliver(&nodes[2], &chat.answer(Some(&chat.post_with("a human").await), "Sam here")).await };
    assert_has!(tokio::join!(at[1].task_for(Desk::turn("a human")), answering).0["status"], "Sam here");
    let releasing = async {
        chat.post_with("still there").await;
        nodes[1].ok(&format!("inbox release {}", nodes[2].json("inbox").await[0]["id"].as_str().unwrap())).await;
    };
    assert_eq!(state(&tokio::join!(at[0].task_for(Desk::turn("still there")), releasing).0), "REJECTED");
}
