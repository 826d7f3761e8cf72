//! `delegate_plan`.

use crate::support::*;

fn step(id: &str, message: &str, after: &[&str]) -> Value {
    json!({"id": id, "agent": "acme/a", "message": message, "after": after})
}

fn states(plan: &Value) -> Vec<&str> {
    plan["steps"].as_array().unwrap().iter().map(|step| step["state"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn independent_steps_run_together_and_a_step_gets_only_the_results_that_it_follows() {
    let artifact = json!({"artifactId": "x", "parts": [{"text": "a chart"}, {"raw": "AAEC", "filename": "chart.png"}]});
    let drawn = json!({"task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}});
    let artist = Server::agent(card(false), move |_| Reply::result(&drawn)).await;
    let team = Team::start(&entry("artist", &artist.url)).await;
    let chart = json!({"id": "chart", "agent": "acme/artist", "message": "draw"});
    let steps = json!([
        step("sum", "sum", &["one", "chart"]),
        step("one", "hold;first", &[]),
        step("two", "hold;second", &[]),
        chart
    ]);
    let (broker, together) = (team.lead.broker(), async {
        team.within_worker(2).await;
        team.worker.release();
    });
    let plan = tokio::join!(broker.result("delegate_plan", json!({"steps": steps})), together).0;
    assert_eq!(
        (&plan["state"], &plan["steps"][2]["answer"], states(&plan)),
        (&json!("completed"), &json!("second"), vec!["completed"; 4])
    );

    let last = team.worker.messages().pop().unwrap();
    let parts = json!([{"text": "sum"}, {"text": "\n\nThe result of step one:\nfirst"}, {"text": "\n\nThe result of step chart:\na chart"}, artifact["parts"][1]]);
    assert_eq!(last.message()["parts"], parts);
    assert_eq!(
        [last.header("legate-caller"), last.header("legate-requester"), last.header("legate-depth")],
        ["acme/lead", "acme/app", "1"].map(Some)
    );
    assert_eq!(team.legate.charged_calls().await, 4);
    assert_has!(
        team.legate.ok(&format!("trace {}", plan["taskId"].as_str().unwrap())).await,
        "acme/artist (step chart)"
    );
}

#[tokio::test]
async fn a_step_that_does_not_complete_blocks_only_those_after_it() {
    let team = Team::start("").await;
    let slow = json!({"id": "slow", "agent": "acme/b", "message": "hold", "timeout": "100ms"});
    let steps = json!([
        step("a", "fail", &[]),
        step("b", "", &["a"]),
        step("c", "", &["b", "d"]),
        step("d", "fine", &[]),
        step("e", "ask", &[]),
        step("f", "", &["e"]),
        slow
    ]);
    let plan = team.lead.tool("delegate_plan", json!({"steps": steps})).await["structuredContent"].take();
    assert_eq!(states(&plan), ["failed", "blocked", "blocked", "completed", "input-required", "blocked", "failed"]);
    assert_eq!(
        (&plan["state"], &plan["steps"][0]["answer"], &plan["steps"][1]["error"]),
        (&json!("failed"), &json!("It went wrong."), &json!("step a did not complete"))
    );
    assert_has!(plan["steps"][6]["error"], "DEADLINE_EXCEEDED");
    assert_eq!(team.worker.messages().len(), 4);
}

#[tokio::test]
async fn a_plan_with_a_flaw_is_refused_before_anything_starts() {
    let team =
        Team::start("[agents.\"acme/closed\"]\nurl = \"{worker}\"\n[limits]\nmax_runs_per_chain = 5\nmax_files = 1")
            .await;
    let (fine, to) = (step("fine", "", &[]), |agent: &str| json!({"id": "other", "agent": agent, "message": ""}));
    let with_file = |id: &str| json!({"id": id, "agent": "acme/a", "message": "", "files": [{"text": "x"}]});
    let flawed = [
        (json!([fine, step("a", "", &["b"]), step("b", "", &["a"])]), "in a cycle, or for one: a, b"),
        (json!([fine, step("a", "", &["a"])]), "in a cycle"),
        (json!([fine, step("a", "", &["none"])]), "which is no step of this plan"),
        (json!([fine, fine]), "must be unique"),
        (json!([]), "1 to 64 steps"),
        (json!([fine, {"id": "a", "agent": "acme/a"}]), "steps[1]: missing field `message`"),
        (json!([fine, to("acme/closed")]), "INBOUND_DENIED"),
        (json!([fine, to("acme/lead")]), "ALREADY_IN_CHAIN"),
        (json!([with_file("a"), with_file("b")]), "TOO_LARGE"),
        (json!(["a", "b", "c", "d"].map(|id| step(id, "", &[]))), "CHAIN_BUDGET"),
    ];
    for (steps, cause) in flawed {
        assert_has!(team.lead.broker().rpc("delegate_plan", json!({"steps": steps})).await["error"]["message"], cause);
    }
    assert!(team.worker.messages().is_empty());
    let fitting = json!({"steps": (["a", "b", "c"].map(|id| step(id, "", &[]))), "messageId": "once"});
    let plan = team.lead.broker().result("delegate_plan", fitting.clone()).await;
    assert_eq!(
        (&plan["state"], &team.lead.broker().result("delegate_plan", fitting).await),
        (&json!("completed"), &plan)
    );
}

#[tokio::test]
async fn a_plan_outlasts_a_crash_or_a_stop_and_repeats_no_step() {
    for signal in [nix::sys::signal::Signal::SIGKILL, nix::sys::signal::Signal::SIGTERM] {
        let mut team = Team::start("deduplicate = false\n[limits]\ndrain_timeout = \"100ms\"").await;
        let steps = json!([
            step("one", "first", &[]),
            step("two", "hold;second", &["one"]),
            step("three", "third", &["one", "two"])
        ]);
        let mut params = json!({"steps": steps, "messageId": "plan-1", "wait": false});
        let begun = team.lead.broker().result("delegate_plan", params.clone()).await;
        until("the second step is known", async || {
            team.legate.json("tasks --agent acme/a").await.as_array().unwrap().len() == 2
        })
        .await;
        team.legate.stop(signal).await;
        team.legate.serve().await;
        let named = json!({"taskId": begun["taskId"]});
        until("it is where it was", async || {
            states(&team.lead.broker().result("get_task", named.clone()).await) == ["completed", "working", "pending"]
        })
        .await;

        team.worker.release();
        params["wait"] = true.into();
        let plan = team.lead.broker().result("delegate_plan", params).await;
        assert_eq!((&plan["taskId"], states(&plan)), (&begun["taskId"], vec!["completed"; 3]));
        assert_eq!(
            team.worker.messages().iter().map(Received::text).collect::<Vec<_>>(),
            ["first", "hold;second", "third"]
        );
        assert_has!(team.worker.messages()[2].body, "step one:\\nfirst");
        assert_eq!(team.legate.charged_calls().await, 3);
    }
}

#[tokio::test]
async fn a_plan_that_is_canceled_or_out_of_time_stops_its_steps() {
    let team = Team::start("").await;
    let (broker, steps) = (team.lead.broker(), json!([step("one", "hold", &[]), step("two", "", &["one"])]));
    let begun = broker.result("delegate_plan", json!({"steps": steps, "wait": false})).await;
    team.within_worker(1).await;
    assert_eq!(broker.error_code("cancel_task", json!({"taskId": team.task["id"]})).await, -32001);
    assert_eq!(team.app.broker().error_code("cancel_task", json!({"taskId": begun["taskId"]})).await, -32001);
    assert_eq!(states(&broker.result("cancel_task", json!({"taskId": begun["taskId"]})).await), ["canceled"; 2]);
    assert_eq!(
        reason(&broker.rpc("delegate_plan", json!({"steps": steps, "timeout": "500ms"})).await),
        "DEADLINE_EXCEEDED"
    );
    until("both workers are canceled", async || team.worker.states() == ["CANCELED"; 2]).await;
}

#[tokio::test]
async fn the_steps_of_an_app_are_no_hops_and_those_of_an_agent_that_is_not_parallel_take_turns() {
    let team = Team::start("parallel = false").await;
    let own = json!({"steps": [{"id": "a", "agent": "acme/lead", "message": "hello"}]});
    assert_eq!(team.app.broker().result("delegate_plan", own).await["steps"][0]["answer"], "hello");
    assert_eq!(team.coordinator.messages()[1].header("legate-depth"), Some("0"));

    team.lead
        .broker()
        .result("delegate_plan", json!({"steps": (["a", "b", "c"].map(|id| step(id, "sleep 30", &[])))}))
        .await;
    let runs: Vec<_> = team.legate.audit().await.into_iter().filter(|run| run["agent"] == "acme/a").collect();
    assert!(
        runs.len() == 3 && runs.is_sorted_by(|one, next| one["ended"].as_str() <= next["started"].as_str()),
        "{runs:?}"
    );
}

#[tokio::test]
async fn a_plan_that_is_out_of_time_names_the_task_with_its_finished_steps() {
    let team = Team::start("").await;
    let (broker, steps) = (team.lead.broker(), json!([step("one", "first", &[]), step("two", "hold", &["one"])]));
    let refused = broker.rpc("delegate_plan", json!({"steps": steps, "timeout": "2s"})).await;
    let named = refused["error"]["message"].as_str().unwrap().split(' ').find(|word| word.len() == 36);
    assert_eq!(broker.result("get_task", json!({"taskId": named})).await["steps"][0]["answer"], "first");
}

#[tokio::test]
async fn restarts_neither_fail_a_running_step_nor_start_a_blocked_one() {
    let mut team = Team::start("").await;
    let (broker, mut plans) = (team.lead.broker(), Vec::new());
    for _ in 0..16 {
        let steps = json!([step("held", "hold", &[]), step("asks", "ask", &[]), step("blocked", "", &["asks"])]);
        let begun = broker.result("delegate_plan", json!({"steps": steps, "wait": false})).await;
        plans.push(json!({"taskId": begun["taskId"]}));
    }
    for plan in &plans {
        let asked = eventually("a step asks", async || {
            Some(broker.result("get_task", plan.clone()).await).filter(|plan| states(plan)[2] == "blocked")
        });
        let reply =
            json!({"agent": "acme/a", "message": "blue", "conversation": asked.await["steps"][1]["conversation"]});
        broker.result("delegate_to_agent", reply).await;
    }
    for _ in 0..10 {
        team.legate.crash_and_restart().await;
        pause(150).await;
    }
    team.worker.release();
    for plan in &plans {
        let ended = eventually("the plan ends", async || {
            Some(broker.result("get_task", plan.clone()).await).filter(|plan| plan["state"] == "failed")
        });
        assert_eq!(states(&ended.await), ["completed", "completed", "blocked"]);
    }
    assert_eq!(team.worker.messages().len(), 3 * plans.len());
}

#[tokio::test]
async fn plans_do_not_take_the_room_of_their_own_steps() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "forward_headers = [\"x-user\"]\n[limits]\nmax_runs_per_caller = 2").await;
    let (broker, steps) =
        (app.with_header("x-user", "u").broker(), json!([step("a", "sleep 100", &[]), step("b", "", &["a"])]));
    let plan = || broker.result("delegate_plan", json!({"steps": steps}));
    let (one, other) = tokio::join!(plan(), plan());
    assert_eq!([states(&one), states(&other)], [["completed"; 2]; 2]);
    assert!(agent.messages().iter().all(|message| message.header("x-user") == Some("u")));
}
