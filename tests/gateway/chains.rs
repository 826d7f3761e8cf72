//! Run tokens, the headers, and the limits on chains.

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;

use crate::support::*;

/// An unmodified agent: it hands a message that is not `stop` on with its own key, under the same `messageId`.
async fn forwarder(next: Arc<OnceLock<Caller>>) -> Agent {
    Agent::scripted(Traits::STREAMING, move |turn| {
        let next = next.clone();
        async move {
            let onward = match turn.request.text() {
                "stop" => {
                    pause(rand::random_range(0..30)).await;
                    return turn.finish("stopped");
                }
                "once" => message("stop"),
                _ => turn.request.message().clone(),
            };
            let answer = next.get().unwrap().rpc("SendMessage", json!({"message": onward})).await;
            turn.finish(
                &answer["error"]["message"]
                    .as_str()
                    .map_or_else(|| answer_text(&answer["result"]["task"]), String::from),
            );
        }
    })
    .await
}

async fn two_forwarders() -> (Legate, Caller, [Agent; 2]) {
    let next = [Arc::new(OnceLock::new()), Arc::new(OnceLock::new())];
    let agents = [forwarder(next[0].clone()).await, forwarder(next[1].clone()).await];
    let legate = Legate::start(&(member("a", &agents[0], "") + &member("b", &agents[1], ""))).await;
    assert!(
        next[0].set(legate.caller("acme/a", "acme/b").await).is_ok()
            && next[1].set(legate.caller("acme/b", "acme/a").await).is_ok()
    );
    let app = legate.caller("acme/app", "acme/a").await;
    (legate, app, agents)
}

#[tokio::test]
async fn two_agents_with_nothing_but_their_keys_are_stopped_after_five_hops() {
    let (legate, app, _agents) = two_forwarders().await;
    let answer = answer_text(&app.task("loop").await);
    assert!(answer.starts_with("HOP_LIMIT: ") && answer.contains("Legate-Run"), "{answer}");
    let depths: Vec<_> = legate.audit().await.iter().map(|run| run["depth"].as_u64().unwrap()).collect();
    assert_eq!(depths, [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(legate.outcomes().await.last().unwrap(), "HOP_LIMIT");
    assert_eq!(legate.charged_calls().await, 6);
}

#[tokio::test]
async fn two_busy_agents_that_call_each_other_without_looping_are_never_refused() {
    let (legate, app, _agents) = two_forwarders().await;
    let workers = (0..40).map(|number| {
        let caller = app.at(["acme/a", "acme/b"][number % 2]);
        async move {
            for _ in 0..15 {
                assert_eq!(answer_text(&caller.task("once").await), "stopped");
            }
        }
    });
    join_all(workers).await;
    assert_eq!(legate.charged_calls().await, 1200);
}

#[tokio::test]
async fn a_sibling_gets_the_gateways_headers_and_never_a_callers_copy() {
    let agent = Agent::start().await;
    let terms = "[agents.\"acme/a\".delegates.\"acme/b\"]\ntimeout = \"30s\"\ntools = [\"read_file\", \"grep\"]";
    let legate = Legate::start(&(member("a", &agent, terms) + &member("b", &agent, ""))).await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let mut app = legate
        .caller("acme/app", "acme/a")
        .await
        .with_header("traceparent", &format!("00-{trace}-00f067aa0ba902b7-01"));
    for name in ["legate-run", "legate-caller", "legate-requester", "legate-tools", "legate-deadline", "legate-chain"] {
        app = app.with_header(name, "forged");
    }
    let run = open_run(&app.with_header("legate-depth", "4"), &agent).await;
    let worker = legate.anonymous("acme/b").with_key(&run.key);
    worker.task("done").await;

    let [first, second] = &agent.messages()[..] else { panic!("two messages") };
    let told = |request: &Received| {
        ["legate-caller", "legate-requester", "legate-depth", "legate-tools"]
            .map(|name| request.header(name).map(String::from))
    };
    assert_eq!(json!(told(first)), json!(["acme/app", "acme/app", "0", null]));
    assert_eq!(json!(told(second)), json!(["acme/a", "acme/app", "1", "read_file,grep"]));
    assert_lacks!(format!("{first:?}"), "forged");
    assert_lacks!(format!("{second:?}"), run.key);
    assert!(
        [first, second]
            .iter()
            .all(|request| request.header("traceparent").unwrap().starts_with(&format!("00-{trace}-")))
    );
    let left = |request: &Received| {
        humantime::parse_rfc3339(request.header("legate-deadline").unwrap())
            .unwrap()
            .duration_since(std::time::SystemTime::now())
    };
    assert!(left(first).unwrap().as_secs() > 29 * 86_400 && (1..30).contains(&left(second).unwrap().as_secs()));

    let audit = legate.audit().await;
    assert_eq!((&audit[1]["parent"], &audit[1]["requester"]), (&audit[0]["run"], &json!("acme/app")));
}

#[tokio::test]
async fn a_peer_gets_the_depth_and_no_token_or_name() {
    let agent = Agent::start().await;
    let peer = format!("[peers.\"acme/remote\"]\nurl = \"{}\"\ninbound = [\"acme/a\"]", agent.url);
    let legate = Legate::start(&member("a", &agent, &peer)).await;
    let run = open_run(&legate.caller("acme/app", "acme/a").await, &agent).await;
    run.at("acme/remote").task(&format!("my token is {}", run.key)).await;
    let at_peer = agent.messages().pop().unwrap();
    assert_eq!((at_peer.header("legate-depth"), at_peer.text()), (Some("1"), "my token is [redacted]"));
    ["acme/", "lgr_"].iter().for_each(|word| assert_lacks!(format!("{at_peer:?}"), word));
}

#[tokio::test]
async fn a_linked_chain_is_served_to_depth_five_and_asks_no_ancestor_again() {
    let agent = Agent::start().await;
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    let legate = Legate::start(
        &names.map(|name| member(name, &agent, if name == "b" { "allow_revisit = true" } else { "" })).concat(),
    )
    .await;
    let mut runs = vec![legate.caller("acme/app", "acme/a").await];
    for name in &names[..6] {
        runs.push(open_run(&runs.last().unwrap().at(&format!("acme/{name}")), &agent).await);
    }
    assert_eq!(agent.messages()[5].header("legate-depth"), Some("5"));
    assert_eq!(reason(&runs[6].at("acme/g").send("done").await), "HOP_LIMIT");
    for ancestor in ["acme/a", "acme/c"] {
        assert_eq!(reason(&runs[3].at(ancestor).send("done").await), "ALREADY_IN_CHAIN");
    }
    for allowed in ["acme/b", "acme/d", "acme/d"] {
        assert_eq!(state(&runs[3].at(allowed).task("done").await), "COMPLETED");
    }
}

#[tokio::test]
async fn a_stated_depth_counts_only_upward_and_only_from_an_agent() {
    let agent = Agent::start().await;
    let legate = Legate::start(&(member("a", &agent, "") + &member("b", &agent, ""))).await;
    let unlinked = legate.caller("acme/a", "acme/b").await;
    for (stated, served) in [("0", "1"), ("junk", "1"), ("5", "5")] {
        unlinked.with_header("legate-depth", stated).task("done").await;
        assert_eq!(agent.messages().pop().unwrap().header("legate-depth"), Some(served));
    }
    for stated in ["6", "99999999999999999999"] {
        assert_eq!(reason(&unlinked.with_header("legate-depth", stated).send("done").await), "HOP_LIMIT");
    }
}

#[tokio::test]
async fn a_chain_has_only_so_many_runs_even_across_a_restart() {
    let agent = Agent::start().await;
    let mut legate =
        Legate::start(&(member("a", &agent, "") + &member("b", &agent, "[limits]\nmax_runs_per_chain = 10"))).await;
    let run = open_run(&legate.caller("acme/app", "acme/a").await, &agent).await.at("acme/b");
    join_all((0..4).map(|_| run.task("done"))).await;
    legate.crash_and_restart().await;
    let answers = join_all((0..20).map(|_| run.send("done"))).await;
    let refused: Vec<_> = answers.iter().filter(|answer| answer.get("error").is_some()).map(reason).collect();
    assert_eq!(refused, ["CHAIN_BUDGET"; 15]);
}

#[tokio::test]
async fn a_run_token_dies_with_its_run_and_never_shows_in_its_output() {
    let agent = Agent::scripted(Traits::STREAMING, async |turn| {
        turn.finish(&format!("<{}>", turn.request.header("legate-run").unwrap()))
    })
    .await;
    let legate = Legate::start(&(member("a", &agent, "") + &member("b", &agent, ""))).await;
    let app = legate.caller("acme/app", "acme/a").await;
    assert_eq!(answer_text(&app.task("echo your token").await), "<[redacted]>");
    let token = agent.messages()[0].header("legate-run").unwrap().to_owned();
    assert_eq!(reason(&app.at("acme/b").with_key(&token).send("hi").await), "UNAUTHENTICATED");
    assert!(!legate.has_on_disk(&token) && !legate.log().contains(&token));
}

#[tokio::test]
async fn requesters_and_task_ownership_follow_the_chain() {
    let agent = Agent::start().await;
    let config = member("a", &agent, "require_link = true")
        + &member("b", &agent, "requesters = [\"acme/ann\", \"acme/bob\", \"acme/a\"]");
    let legate = Legate::start(&config).await;
    let mut runs = Vec::new();
    for person in ["acme/ann", "acme/bob", "acme/eve"] {
        runs.push(open_run(&legate.caller(person, "acme/a").await, &agent).await.at("acme/b"));
    }
    let for_ann = runs[0].task("done").await;
    assert_eq!(runs[0].reread(&for_ann).await, for_ann);
    assert_eq!(runs[1].error_code("GetTask", json!({"id": for_ann["id"]})).await, -32001);
    assert_eq!(reason(&runs[2].send("done").await), "REQUESTER_DENIED");
    assert_eq!(reason(&legate.caller("acme/a", "acme/b").await.send("done").await), "LINK_REQUIRED");
    assert_has!(legate.run("explain acme/a acme/b").await.stdout, "denied: LINK_REQUIRED");
}

#[tokio::test]
async fn an_unlinked_call_gives_the_runs_beneath_it_no_authority() {
    let agent = Agent::start().await;
    let legate = Legate::start(
        &[member("a", &agent, ""), member("b", &agent, ""), member("c", &agent, "requesters = [\"acme/*\"]")].concat(),
    )
    .await;
    let beneath = open_run(&legate.caller("acme/a", "acme/b").await, &agent).await;
    assert_eq!(reason(&beneath.at("acme/c").send("done").await), "REQUESTER_DENIED");
}

#[tokio::test]
async fn a_blocking_hop_is_canceled_at_its_deadline_and_restricted_tools_stop_delegation() {
    let agent = Agent::start().await;
    let terms = "[agents.\"acme/a\".delegates.\"acme/b\"]\ntimeout = \"500ms\"\ntools = [\"grep\"]";
    let legate =
        Legate::start(&[member("a", &agent, terms), member("b", &agent, ""), member("c", &agent, "")].concat()).await;
    let run = open_run(&legate.caller("acme/app", "acme/a").await, &agent).await.at("acme/b");
    let unbounded = open_run(&run, &agent).await;
    assert_eq!(reason(&run.send("hold").await), "DEADLINE_EXCEEDED");
    until("the worker is canceled", async || agent.states().iter().filter(|state| *state == "CANCELED").count() == 1)
        .await;
    assert_eq!(reason(&unbounded.at("acme/c").send("done").await), "TOOL_DENIED");
    assert_eq!(legate.outcomes().await, ["open", "open", "DEADLINE_EXCEEDED", "TOOL_DENIED"]);
    assert_eq!(legate.charged_calls().await, 1);
}

#[tokio::test]
async fn a_run_is_on_disk_before_any_record_that_refers_to_it() {
    let (onward, worker) = (Arc::<OnceLock<Caller>>::default(), Agent::start().await);
    let (next, (done, mut is_done)) = (onward.clone(), tokio::sync::mpsc::unbounded_channel());
    let coordinator = Agent::scripted(Traits::BLOCKING, move |turn| {
        let (next, done) = (next.clone(), done.clone());
        async move {
            next.get().unwrap().with_key(turn.request.header("legate-run").unwrap()).task("quick").await;
            done.send(()).unwrap();
            turn.hold().await;
        }
    })
    .await;
    let mut legate = Legate::start(&(member("a", &coordinator, "") + &member("b", &worker, ""))).await;
    let app = legate.caller("acme/app", "acme/a").await;
    assert!(onward.set(app.at("acme/b")).is_ok());
    app.at("acme/b").card().await;
    tokio::select! {
        _ = app.send("hello") => panic!("it answered too early"),
        _ = is_done.recv() => legate.crash_and_restart().await,
    }
    let audit = legate.audit().await;
    assert_eq!((audit.len(), &audit[0]["run"]), (2, &audit[1]["parent"]));
}
