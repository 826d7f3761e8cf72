//! Prepaid credit and budgets, which no race and no restart may overspend.

use futures_util::future::join_all;

use crate::billing::{PARTNERS, for_sale, pick, pick_each};
use crate::support::*;

const PREPAID: &str = "[orgs.acme]\nprepaid = true\n";

/// Sends `count` messages at once, and returns how many were answered. The rest must be refused for `refusal`.
pub async fn race(caller: &Caller, count: usize, refusal: &str) -> usize {
    let responses = join_all((0..count).map(|_| caller.send("sleep 20;done"))).await;
    let (answered, refused): (Vec<_>, Vec<_>) = responses.iter().partition(|response| response["error"].is_null());
    answered.iter().for_each(|response| assert_eq!(state(&response["result"]["task"]), "COMPLETED"));
    refused.iter().for_each(|response| assert_eq!(reason(response), refusal));
    answered.len()
}

async fn funds(legate: &Legate) -> Value {
    pick(&legate.account("acme").await, "balance reserved")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn credit_for_ten_calls_answers_ten_of_two_hundred() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, PREPAID).await;
    legate.ok("credit add acme 2.5").await;
    assert_eq!(race(&app, 200, "PAYMENT_REQUIRED").await, 10);
    assert_eq!((agent.messages().len(), legate.charged_calls().await), (10, 10));
    assert_eq!(funds(&legate).await, json!(["0", "0"]));

    legate.crash_and_restart().await;
    legate.ok("credit add acme 0.249999").await;
    assert_has!(app.send("done").await["error"]["message"], "costs 0.25, and acme has 0.249999 of credit left");
    legate.ok("credit add acme 0.000001").await;
    assert_eq!(race(&app, 5, "PAYMENT_REQUIRED").await, 1);
}

#[tokio::test]
async fn a_price_that_was_reserved_and_not_charged_comes_back() {
    let (agent, broken) = (Agent::start().await, Server::agent(card(false), |_| Reply::status(500)).await);
    let absent = format!("http://127.0.0.1:{}", free_port());
    let (legate, app) = front(&agent.url, &(entry("broken", &broken.url) + &entry("absent", &absent) + PREPAID)).await;
    legate.ok("credit add acme 0.25").await;
    for name in ["acme/broken", "acme/absent"] {
        assert_eq!(reason(&app.at(name).send("done").await), "AGENT_UNAVAILABLE");
    }
    let open = app.begin("hold;reject").await;
    assert_eq!(funds(&legate).await, json!(["0.25", "0.25"]));
    assert_eq!(reason(&app.send("done").await), "PAYMENT_REQUIRED");
    agent.release();
    app.wait_for(&open, "REJECTED").await;
    assert_eq!(funds(&legate).await, json!(["0.25", "0"]));
    assert_eq!(state(&app.task("done").await), "COMPLETED");
    assert_eq!(pick_each(&legate.ledger().await, "kind amount"), json!([["credit", "0.25"], ["charge", "0.25"]]));
}

#[tokio::test]
async fn a_reservation_outlives_a_crash_and_is_then_posted_or_released_once() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, PREPAID).await;
    legate.ok("credit add acme 0.5").await;
    let (served, rejected) = (app.begin("hold").await, app.begin("hold;reject").await);
    legate.crash_and_restart().await;
    assert_eq!(funds(&legate).await, json!(["0.5", "0.5"]));
    assert_eq!(reason(&app.send("done").await), "PAYMENT_REQUIRED");
    agent.release();
    tokio::join!(app.wait_for(&served, "COMPLETED"), app.wait_for(&rejected, "REJECTED"));
    assert_eq!(funds(&legate).await, json!(["0.25", "0"]));
    legate.crash_and_restart().await;
    assert_eq!(funds(&legate).await, json!(["0.25", "0"]));
}

#[tokio::test]
async fn with_no_credit_left_replays_polls_and_free_agents_still_answer_and_a_refund_can_be_spent() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &(for_sale("free", &agent.url, "0") + PREPAID)).await;
    legate.ok("credit add acme 0.25").await;
    let sent = message("ask");
    let asking = app.task_for(sent.clone()).await;
    assert_eq!(reason(&app.reply(&asking, "this").await), "PAYMENT_REQUIRED");
    assert_eq!((&app.task_for(sent).await, &app.reread(&asking).await), (&asking, &asking));
    assert_eq!(state(&app.at("acme/free").task("done").await), "COMPLETED");

    legate.ok(&format!("refund {}", legate.ledger().await[1]["id"].as_str().unwrap())).await;
    assert_eq!(answer_text(&app.reply(&asking, "this").await["result"]["task"]), "this");
    assert_eq!(funds(&legate).await, json!(["0", "0"]));
}

#[tokio::test]
async fn credit_can_be_taken_back_and_a_mistaken_entry_is_refused() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, PREPAID).await;
    legate.ok("credit add ACME 5").await;
    legate.ok("credit add acme -4.9").await;
    assert_eq!(reason(&app.send("done").await), "PAYMENT_REQUIRED");
    assert_has!(legate.fails("credit add acne 5").await, "no [orgs.acne]");
    for amount in ["0", "1000000000", "-9223372036854.775808"] {
        assert_has!(legate.fails(&format!("credit add acme {amount}")).await, "must stay within");
    }
    assert_eq!(pick_each(&legate.ledger().await, "payer amount"), json!([["acme", "5"], ["acme", "-4.9"]]));
}

#[tokio::test]
async fn credit_that_the_store_could_not_take_cannot_be_spent() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (legate, _) = front(&agent.url, PREPAID).await;
    legate.ok("credit add acme 1").await;
    legate.limit_files(std::fs::metadata(legate.path("data/legate.db-wal")).unwrap().len());
    for amount in ["5", "-0.5"] {
        assert_has!(legate.fails(&format!("credit add acme {amount}")).await, "the store failed");
        assert_eq!(funds(&legate).await, json!(["1", "0"]));
    }
}

#[tokio::test]
async fn a_plans_monthly_budget_holds_for_each_organization_until_the_next_month() {
    on_embedded_store();
    let agent = Agent::start().await;
    let plans =
        "[plans.small]\nmonthly_budget = \"1\"\n[orgs.globex]\nplan = \"small\"\n[orgs.initech]\nplan = \"small\"";
    let mut legate = Legate::start(&format!("{PARTNERS}{}{plans}", for_sale("a", &agent.url, "0.3"))).await;
    let (one, two) = (legate.caller("globex/one", "acme/a").await, legate.caller("globex/two", "acme/a").await);
    let (by_one, by_two) = tokio::join!(race(&one, 20, "PAYMENT_REQUIRED"), race(&two, 20, "PAYMENT_REQUIRED"));
    assert_eq!(by_one + by_two, 3);
    assert_eq!(race(&legate.caller("initech/one", "acme/a").await, 5, "PAYMENT_REQUIRED").await, 3);

    let first_day = "unixepoch('now', 'start of month') / 86400";
    legate.restart_after(&format!("UPDATE daily_usage SET day = {first_day}")).await;
    assert_has!(one.send("done").await["error"]["message"], "globex past its monthly budget of 1");
    legate.restart_after("UPDATE daily_usage SET day = day - 1").await;
    assert_eq!(race(&one, 20, "PAYMENT_REQUIRED").await, 3);
    assert_eq!(pick(&legate.account("globex").await, "balance spentThisMonth"), json!(["-1.8", "0.9"]));
}

#[tokio::test]
async fn a_keys_monthly_budget_binds_that_key_alone_across_a_crash() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let limited = app.with_key(&legate.key("acme/app --monthly-budget 1").await);
    assert_eq!(race(&app, 6, "").await, 6);
    limited.task("done").await;
    limited.begin("hold").await;
    legate.crash_and_restart().await;
    assert_eq!(race(&limited, 30, "PAYMENT_REQUIRED").await, 2);
    assert_has!(limited.send("done").await["error"]["message"], "this key past its monthly budget of 1");
    let own = limited.broker().result("get_balance", json!({})).await;
    assert_eq!(pick(&own["key"], "spentThisMonth reserved monthlyBudget"), json!(["0.75", "0.25", "1"]));
    assert_eq!(state(&app.task("done").await), "COMPLETED");
}

#[tokio::test]
async fn a_keys_budget_binds_the_steps_of_a_plan_that_it_sends() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let limited = app.with_key(&legate.key("acme/app --monthly-budget 0.5").await);
    let steps = ["w", "x", "y", "z"].map(|id| json!({"id": id, "agent": "acme/a", "message": "done"}));
    assert_has!(limited.broker().rpc("delegate_plan", json!({"steps": steps})).await, "PAYMENT_REQUIRED");
    assert!(agent.messages().len() <= 2);
}

#[tokio::test]
async fn a_chain_stops_at_the_budget_of_its_first_agent_or_of_its_requesters_plan() {
    let by_plan = "[plans.capped]\nchain_budget = \"1\"\n[orgs.acme]\nplan = \"capped\"";
    for budget in ["chain_budget = \"1\"", by_plan] {
        let mut team = Team::start(budget).await;
        let worker = team.lead.at("acme/a");
        assert_eq!(state(&worker.task("reject").await), "REJECTED");
        worker.task("done").await;
        team.legate.crash_and_restart().await;
        assert_eq!(race(&worker, 20, "CHAIN_BUDGET").await, 2, "{budget}");
        let next = open_run(&team.app, &team.coordinator).await;
        assert_eq!(race(&next.at("acme/a"), 20, "CHAIN_BUDGET").await, 3, "{budget}");
    }
}

#[tokio::test]
async fn a_chains_budget_holds_at_every_depth() {
    let team = Team::start("chain_budget = \"0.75\"").await;
    team.lead.at("acme/a").begin("hold").await;
    assert_eq!(race(&team.within_worker(1).await.at("acme/b"), 5, "CHAIN_BUDGET").await, 1);
}

#[tokio::test]
async fn a_plan_without_delegation_lets_apps_call_and_no_agent() {
    let team = Team::start("[plans.basic]\ndelegation = false\n[orgs.acme]\nplan = \"basic\"").await;
    let unlinked = team.legate.caller("acme/lead", "acme/a").await;
    for agent in [team.lead.at("acme/a"), unlinked] {
        assert_eq!(reason(&agent.send("done").await), "PLAN_EXCLUDES");
        let delegation = json!({"agent": "acme/a", "message": "done"});
        assert_eq!(reason(&agent.broker().rpc("delegate_to_agent", delegation).await), "PLAN_EXCLUDES");
    }
    assert!(team.worker.messages().is_empty());
    assert_eq!(state(&team.app.task("done").await), "COMPLETED");
    let explained = team.legate.run("explain acme/lead acme/a").await;
    assert_eq!((explained.code, explained.stdout.contains("PLAN_EXCLUDES")), (1, true), "{explained:?}");
}
