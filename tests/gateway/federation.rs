//! Two real gateways over TLS, with no secret in common.

use std::cell::Cell;
use std::fs;

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use crate::support::*;

/// The exit code of `legate reconcile`, and what it finds.
async fn reconcile(payer: &Partner, statement: &str) -> (i32, Value) {
    fs::write(payer.legate.path("statement.json"), statement).unwrap();
    let output = payer.legate.run("reconcile statement.json --json").await;
    (output.code, serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

async fn after_three_calls() -> (Partner, Partner) {
    let (acme, globex) = Partner::pair("", "").await;
    let app = acme.app("globex/a").await;
    for text in ["one", "reject", "two", "fail"] {
        app.task(text).await;
    }
    // Neither side's own work is on the statement.
    app.at("acme/a").task("own").await;
    globex.app("globex/a").await.task("own").await;
    (acme, globex)
}

#[tokio::test]
async fn a_call_crosses_on_the_signed_chain_alone_by_each_binding() {
    for binding in ["jsonrpc", "http+json", "grpc"] {
        let (acme, globex) = Partner::pair("", &format!("binding = \"{binding}\"")).await;
        let app = acme.app("globex/a").await;
        let task = app.task("hello").await;
        assert_eq!((answer_text(&task).as_str(), &app.reread(&task).await), ("hello", &task), "{binding}");
        assert_eq!(globex.message(0).await.standing(), ["acme/app", "acme/app", "0"]);
        assert_eq!(globex.message(0).await.header("legate-chain"), None);

        let events = app.stream("sleep 30;count 3").await.rest().await;
        assert_eq!(events.iter().filter(|event| event["artifactUpdate"].is_object()).count(), 3, "{binding}");
        assert_eq!(state(&events.last().unwrap()["statusUpdate"]), "COMPLETED");

        let asking = app.task("ask").await;
        assert_eq!(answer_text(&app.reply(&asking, "this one").await["result"]["task"]), "this one", "{binding}");

        let held = app.begin("hold").await;
        app.wait_for(&held, "WORKING").await;
        assert_eq!(state(&app.result("CancelTask", json!({"id": held["id"]})).await), "CANCELED", "{binding}");
        assert!(globex.agent.states().contains(&"CANCELED".into()), "{binding}");

        let usage = json!([{"payer": "acme", "agent": "globex/a", "calls": 5, "amount": "1.25"}]);
        assert_eq!([acme.legate.json("usage").await, globex.legate.json("usage").await], [usage.clone(), usage]);
        assert_eq!(globex.legate.json("key list").await, json!([]));
    }
}

#[tokio::test]
async fn a_peer_that_is_polled_is_asked_for_its_task_on_the_signed_chain() {
    for way in ["binding = \"jsonrpc\"", "binding = \"http+json\"", "binding = \"grpc\"", "version = \"0.3\""] {
        let (acme, _globex) = Partner::pair("", &format!("streaming = false\n{way}")).await;
        assert_eq!(answer_text(&acme.app("globex/a").await.task("sleep 200;late").await), "late", "{way}");
    }
}

#[tokio::test]
async fn a_task_at_a_peer_is_picked_up_again_after_either_gateway_crashes() {
    let (mut acme, mut globex) = Partner::pair("", "").await;
    let run = acme.run_for(&acme.app("acme/a").await, "acme/a").await.at("globex/a");
    let task = run.begin("hold;done").await;
    run.wait_for(&task, "WORKING").await;
    acme.legate.crash_and_restart().await;
    globex.legate.crash_and_restart().await;
    globex.agent.release();
    let run = acme.within(&acme.message(0).await, "globex/a");
    assert_eq!(answer_text(&run.wait_for(&task, "COMPLETED").await), "done");
    assert_eq!((globex.agent.messages().len(), globex.legate.charged_calls().await), (1, 1));
}

#[tokio::test]
async fn a_loop_between_two_gateways_stops_after_exactly_five_hops() {
    let (acme, globex) = Partner::pair("allow_revisit = true", "allow_revisit = true").await;
    let mut run = acme.app("acme/a").await;
    for _ in 0..3 {
        run = globex.run_for(&acme.run_for(&run, "acme/a").await, "globex/a").await;
    }
    assert_eq!(reason(&run.at("acme/a").send("again").await), "HOP_LIMIT");
    let told = |side: &Partner| side.agent.messages().iter().map(|run| run.standing().join(" ")).collect::<Vec<_>>();
    assert_eq!(told(&acme), ["acme/app acme/app 0", "globex/a acme/app 2", "globex/a acme/app 4"]);
    assert_eq!(told(&globex), ["acme/a acme/a 1", "acme/a acme/a 3", "acme/a acme/a 5"]);

    // A gateway with a higher limit does not raise the other's.
    globex.legate.edit("[orgs.globex]", "[limits]\nmax_hops = 20\n[orgs.globex]").await;
    assert_eq!(reason(&run.at("acme/a").send("again").await), "HOP_LIMIT");
    assert_eq!((acme.legate.outcomes().await.last().unwrap().as_str(), acme.agent.messages().len()), ("HOP_LIMIT", 3));
}

#[tokio::test]
async fn an_ancestor_is_not_asked_again_though_the_other_gateway_does_not_know_of_it() {
    let (acme, globex) = Partner::pair("", "").await;
    let first = acme.run_for(&acme.app("acme/a").await, "acme/a").await;
    let abroad = globex.run_for(&acme.run_for(&first, "acme/b").await, "globex/a").await;
    assert_lacks!(json!(globex.legate.audit().await), "acme/a");
    let further = globex.run_for(&abroad, "globex/b").await;
    for (run, ancestor) in [(&abroad, "acme/a"), (&abroad, "acme/b"), (&further, "acme/a")] {
        assert_eq!(reason(&run.at(ancestor).send("again").await), "ALREADY_IN_CHAIN");
    }
    assert_eq!(acme.agent.messages().len(), 2);

    let direct = globex.run_for(&first, "globex/a").await;
    assert_eq!(answer_text(&direct.at("acme/b").task("no ancestor").await), "no ancestor");
}

#[tokio::test]
async fn a_hop_has_the_same_deadline_at_both_gateways() {
    let (acme, globex) = Partner::pair("", "").await;
    acme.legate.edit("[orgs.acme]", "[limits]\ndelegation_timeout = \"1m\"\n[orgs.acme]").await;
    let run = acme.run_for(&acme.app("acme/a").await, "acme/a").await;
    let _outward = run.at("globex/a").stream("hold").await;
    let abroad = globex.message(0).await;
    globex.within(&abroad, "acme/b").task("back").await;
    let deadline = abroad.header("legate-deadline").unwrap();
    assert!(humantime::parse_rfc3339(deadline).unwrap() < std::time::SystemTime::now() + 2 * PATIENCE);
    assert_eq!(acme.message(1).await.header("legate-deadline"), Some(deadline));
}

#[tokio::test]
async fn a_hop_that_nobody_waits_for_gets_no_deadline_from_crossing() {
    let (acme, globex) = Partner::pair("", "").await;
    let run = acme.run_for(&acme.app("acme/a").await, "acme/a").await;
    globex.run_for(&run, "globex/a").await;
    let deadline = humantime::parse_rfc3339(globex.message(0).await.header("legate-deadline").unwrap()).unwrap();
    assert!(deadline.duration_since(std::time::SystemTime::now()).unwrap().as_secs() > 29 * 86_400);
}

#[tokio::test]
async fn canceling_a_task_cancels_what_is_beneath_it_at_both_gateways() {
    let (acme, globex) = Partner::pair("", "").await;
    let app = acme.app("acme/a").await;
    let (task, run) = open_task(&app, &acme.agent).await;
    acme.run_for(&globex.run_for(&run, "globex/a").await, "acme/b").await;
    app.result("CancelTask", json!({"id": task["id"]})).await;
    until("all three are canceled", async || [acme.agent.states(), globex.agent.states()].concat() == ["CANCELED"; 3])
        .await;
}

#[tokio::test]
async fn a_gateway_that_is_no_longer_trusted_is_refused_and_only_the_operator_is_told_why() {
    let (acme, globex) = Partner::pair("", "").await;
    let app = acme.app("globex/a").await;
    app.task("hello").await;
    globex.legate.edit("jwks_url", "# jwks_url").await;
    let refused = app.send("hello").await;
    assert_eq!((reason(&refused), globex.agent.messages().len()), ("AGENT_UNAVAILABLE", 1));
    assert_lacks!(refused, "UNAUTHENTICATED");
    assert_has!(acme.legate.log(), "UNAUTHENTICATED");
    assert_eq!(acme.legate.charged_calls().await, 1);
}

#[tokio::test]
async fn rotating_the_signing_key_drops_no_call() {
    let (acme, globex) = Partner::pair("", "").await;
    let (app, calls, is_done) = (acme.app("globex/a").await, Cell::new(0), Cell::new(false));
    let calling = join_all((0..4).map(async |_| {
        while !is_done.get() {
            assert_eq!(answer_text(&app.task("hello").await), "hello");
            calls.set(calls.get() + 1);
        }
    }));
    let rotating = async {
        for commands in [&[][..], &["rotate"], &["retire"], &["rotate", "retire"]] {
            for command in commands {
                acme.legate.ok(&format!("signing-key {command}")).await;
            }
            let before = calls.get();
            until("more calls have crossed", async || calls.get() > before + 12).await;
        }
        is_done.set(true);
    };
    tokio::join!(calling, rotating);
    assert_eq!(globex.legate.charged_calls().await, calls.get());
}

#[tokio::test]
async fn the_two_ledgers_agree_until_an_entry_is_altered_in_one() {
    on_embedded_store();
    let (acme, mut globex) = after_three_calls().await;
    assert_eq!(
        reconcile(&acme, &globex.legate.ok("statement acme").await).await,
        (0, json!({"flaws": [], "agreed": 3, "theirTotal": "0.75", "ourTotal": "0.75", "differences": []}))
    );

    globex.legate.stop(Signal::SIGTERM).await;
    let store = rusqlite::Connection::open(globex.legate.path("data/legate.db")).unwrap();
    let altered: i64 = store.query_row("SELECT min(id) FROM runs", [], |row| row.get(0)).unwrap();
    store.execute("UPDATE runs SET price = 900000 WHERE id = ?", [altered]).unwrap();
    drop(store);
    globex.legate.serve().await;
    let (code, found) = reconcile(&acme, &globex.legate.ok("statement acme").await).await;
    assert_eq!((code, &found["flaws"], &found["agreed"]), (1, &json!([]), &json!(2)));
    let [call] = &found["differences"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        json!([call["theirEntry"], call["caller"], call["theirs"], call["ours"]]),
        json!([altered.to_string(), "acme/app", "0.9", "0.25"])
    );
    assert_has!(acme.legate.run("reconcile statement.json").await.stdout, "Calls that agree: 2. That differ: 1.");
}

#[tokio::test]
async fn a_statement_that_was_altered_fails_its_signature() {
    let (acme, globex) = after_three_calls().await;
    let genuine: Value = serde_json::from_str(&globex.legate.ok("statement acme").await).unwrap();
    type Alteration = fn(&mut Value);
    let alterations: [(Alteration, usize); 4] = [
        (|calls| calls[1]["amount"] = "0.26".into(), 1),
        (|calls| calls[1]["caller"] = "acme/other".into(), 0),
        (|calls| _ = calls.as_array_mut().unwrap().pop(), 1),
        (|calls| calls[2] = calls[0].clone(), 2),
    ];
    for (alter, differences) in alterations {
        let mut file = genuine.clone();
        alter(&mut file["statement"]["calls"]);
        let (code, found) = reconcile(&acme, &file.to_string()).await;
        assert_eq!((code, found["differences"].as_array().unwrap().len()), (1, differences), "{found}");
        assert_has!(found["flaws"], "not signed by a present key of globex");
    }
    // Its layout is not signed, and a rotation leaves it good.
    globex.legate.ok("signing-key rotate").await;
    assert_eq!(reconcile(&acme, &genuine.to_string()).await.0, 0);
}

#[tokio::test]
async fn a_refund_or_a_call_that_only_one_side_has_is_a_difference() {
    let (acme, globex) = after_three_calls().await;
    let statement = globex.legate.ok("statement acme").await;
    acme.app("globex/a").await.task("after the statement").await;
    assert_eq!(reconcile(&acme, &statement).await.0, 0);

    let entry = serde_json::from_str::<Value>(&statement).unwrap()["statement"]["calls"][0]["entry"].take();
    globex.legate.ok(&format!("refund {} --amount 0.05", entry.as_str().unwrap())).await;
    globex.app("globex/a").await.with_key(&globex.legate.key("acme/direct").await).task("past the gateway").await;
    let (code, found) = reconcile(&acme, &globex.legate.ok("statement acme").await).await;
    let amounts = found["differences"].as_array().unwrap().iter().map(|call| json!([call["theirs"], call["ours"]]));
    assert_eq!((code, amounts.collect()), (1, json!([["0.2", "0.25"], ["0.25", null]])));
}

#[tokio::test]
async fn a_call_back_is_followed_to_its_end_after_the_run_that_made_it_has_closed() {
    let (acme, globex) = Partner::pair("", "streaming = false").await;
    let (outward, _) = open_task(&acme.app("globex/a").await, &globex.agent).await;
    let back = globex.within(&globex.message(0).await, "acme/a").begin("hold;late").await;
    assert_eq!(acme.message(0).await.standing()[1], "acme/app");
    globex.agent.release();
    acme.app("globex/a").await.wait_for(&outward, "COMPLETED").await;
    pause(500).await;
    acme.agent.release();
    let ended = eventually("it ends", async || {
        let listed = globex.legate.json("tasks --agent acme/a").await[0].take();
        ["completed", "failed"].into_iter().find(|state| listed["id"] == back["id"] && listed["state"] == *state)
    });
    assert_eq!(ended.await, "completed");
}

#[tokio::test]
async fn commands_name_a_mistyped_organization_and_call_a_peer_from_their_own() {
    let (acme, globex) = Partner::pair("", "").await;
    fs::copy(globex.legate.path("partner.pem"), acme.legate.path("own.pem")).unwrap();
    assert_has!(globex.legate.fails("statement acmee --payee globex").await, "no organization acmee");
    assert_eq!(acme.legate.ok("call globex/a hello --ca own.pem").await, "hello\n");
    assert_eq!(globex.message(0).await.standing()[0], "acme/operator");
}
