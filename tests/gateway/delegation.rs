//! `list_delegates`, `delegate_to_agent` and `run_info`, with their bounds.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

const EDGE: &str = "[agents.\"acme/lead\".delegates.\"acme/a\"]\n";

/// What a delegation is refused with, which must be the same through every entrance.
async fn refusal(caller: &Caller, agent: &str) -> String {
    let (by_a2a, params) = (caller.at(agent).send("hello").await, json!({"agent": agent, "message": "hello"}));
    let by_tool = caller.tool("delegate_to_agent", params.clone()).await;
    assert_eq!(caller.broker().rpc("delegate_to_agent", params).await["error"], by_a2a["error"]);
    assert_eq!((&by_tool["isError"], &by_tool["content"][0]["text"]), (&json!(true), &by_a2a["error"]["message"]));
    reason(&by_a2a).into()
}

#[tokio::test]
async fn the_list_has_whom_this_caller_may_call_now() {
    let hidden = "[agents.\"acme/hidden\"]\nurl = \"{worker}\"\npublic = true\n";
    let team = Team::start(&format!("{EDGE}description = \"Reviews.\"\n{hidden}")).await;
    let entry = |name: &str, description: &str| json!({"agent": name, "description": description, "price": "0.25"});
    let listed =
        [entry("acme/a", "Reviews."), entry("acme/b", "Does as it is told."), entry("acme/c", "Does as it is told.")];
    assert_eq!(team.lead.broker().result("list_delegates", json!({})).await["delegates"], json!(listed));
    assert_eq!(
        team.app.broker().result("list_delegates", json!([])).await["delegates"],
        json!([entry("acme/lead", "Does as it is told.")])
    );

    let tools = team.lead.mcp("tools/list", json!({})).await["tools"].take();
    assert_has!(tools[1]["description"].as_str().unwrap(), "- acme/a (price 0.25): \"Reviews.\"\n- acme/b");
    assert_lacks!(tools, "hidden");
}

#[tokio::test]
async fn a_delegation_gives_one_answer_and_a_question_is_answered_in_its_conversation() {
    let Team { lead, worker, legate, .. } = &Team::start("").await;
    let done = lead.delegate("acme/a", "count 3").await;
    assert_eq!(
        (&done["answer"], &done["state"], &done["artifacts"][0]["parts"][2]),
        (&json!("0,1,2,"), &json!("completed"), &json!({"text": "2,"}))
    );
    assert_eq!(lead.at("acme/a").reread(&json!({"id": done["taskId"]})).await["contextId"], done["conversation"]);
    let replied = lead.delegate("acme/a", "reply").await;
    assert_eq!(
        (&replied["answer"], replied["taskId"].is_string(), &replied["artifacts"]),
        (&json!("a direct reply"), true, &json!([]))
    );

    let asking = lead.delegate("acme/a", "so far;ask").await;
    assert_eq!((&asking["answer"], &asking["state"]), (&json!("Which one?"), &json!("input-required")));
    let go_on = async |text, id| {
        let params =
            json!({"agent": "acme/a", "message": text, "conversation": asking["conversation"], "messageId": id});
        lead.broker().result("delegate_to_agent", params).await
    };
    let answered = go_on("!", "1").await;
    assert_eq!((&answered["taskId"], &answered["answer"]), (&asking["taskId"], &json!("so far!")));
    assert_eq!(go_on("!", "1").await, answered);
    assert_ne!(go_on("more", "").await["taskId"], asking["taskId"]);
    assert_eq!(worker.messages()[4].message()["contextId"], worker.messages()[3].message()["contextId"]);
    assert_eq!(legate.charged_calls().await, 5);
}

#[tokio::test]
async fn every_entrance_sends_the_same_headers_and_nothing_that_an_agent_writes_changes_the_requester() {
    let Team { lead, worker, .. } = &Team::start(&format!("{EDGE}tools = [\"read_file\"]")).await;
    let forger = lead
        .with_header("legate-requester", "acme/boss")
        .with_header("legate-depth", "0")
        .with_header("a2a-extensions", "urn:x");
    let params = json!({"agent": "acme/a", "message": "hello"});
    forger.at("acme/a").task("hello").await;
    forger.broker().result("delegate_to_agent", params.clone()).await;
    assert_eq!(forger.tool("delegate_to_agent", params).await["structuredContent"]["answer"], "hello");

    let sent = worker.messages();
    for request in &sent {
        let told = ["legate-caller", "legate-requester", "legate-depth", "legate-tools", "a2a-extensions"]
            .map(|name| request.header(name).unwrap());
        assert_eq!(told, ["acme/lead", "acme/app", "1", "read_file", "urn:x"]);
        assert!(request.headers.keys().eq(sent[0].headers.keys()));
        assert_eq!(request.header("traceparent").unwrap()[..35], sent[0].header("traceparent").unwrap()[..35]);
    }
    let forged = json!({"agent": "acme/a", "message": "hello", "requester": "acme/boss"});
    assert_has!(lead.broker().rpc("delegate_to_agent", forged).await["error"]["message"], "unknown field `requester`");
}

#[tokio::test]
async fn every_entrance_refuses_alike() {
    let others =
        "[agents.\"acme/closed\"]\nurl = \"{worker}\"\n[agents.\"globex/x\"]\nurl = \"{worker}\"\npublic = true\n";
    let team = Team::start(&format!("{others}[limits]\nmax_runs_per_chain = 3")).await;
    let lead = &team.lead;
    for (agent, wanted) in [
        ("acme/closed", "INBOUND_DENIED"),
        ("globex/x", "OUTBOUND_DENIED"),
        ("acme/none", "AGENT_NOT_FOUND"),
        ("acme/lead", "ALREADY_IN_CHAIN"),
    ] {
        assert_eq!(refusal(lead, agent).await, wanted);
    }
    let fan_out = (0..10)
        .map(async |_| lead.broker().rpc("delegate_to_agent", json!({"agent": "acme/a", "message": "sleep 50"})).await);
    let served =
        futures_util::future::join_all(fan_out).await.into_iter().filter(|response| response["error"].is_null());
    assert_eq!((served.count(), refusal(lead, "acme/a").await.as_str()), (2, "CHAIN_BUDGET"));

    let mut socket = lead.socket().await;
    assert_eq!(socket.rpc("run_info", json!({})).await["result"]["run"]["runsLeft"], 0);
    team.coordinator.release();
    team.app.wait_for(&team.task, "COMPLETED").await;
    assert_eq!(reason(&socket.rpc("run_info", json!({})).await), "UNAUTHENTICATED");
    for (caller, path) in
        [(lead.clone(), "/rpc"), (lead.clone(), "/mcp"), (lead.with_key(""), "/rpc"), (lead.with_key(""), "/mcp")]
    {
        assert_eq!(caller.request(reqwest::Method::POST, path).body("{}").send().await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn a_call_can_shorten_its_deadline_and_narrow_its_tools_but_never_widen_them() {
    let team =
        Team::start(&format!("{EDGE}timeout = \"20s\"\ntools = [\"read_file\", \"delegate_to_agent\", \"search\"]"))
            .await;
    let broker = team.lead.broker();
    let params = json!({"agent": "acme/a", "message": "hold", "timeout": "1h", "tools": ["search", "delegate_to_agent", "delete_all"]});
    let beneath = async {
        let within = team.within_worker(1).await;
        let run = within.broker().result("run_info", json!({})).await["run"].take();
        assert_eq!(
            (&run["tools"], &run["requester"], &run["hopsLeft"]),
            (&json!(["delegate_to_agent", "search"]), &json!("acme/app"), &json!(4))
        );
        let left = run["deadline"]
            .as_str()
            .unwrap()
            .parse::<legate::model::Timestamp>()
            .unwrap()
            .since(legate::model::Timestamp::now());
        assert!(left.as_secs() < 20);
        assert_eq!(reason(&within.broker().rpc("delegate_plan", json!({})).await), "TOOL_DENIED");

        let (within, params) = (
            within.broker(),
            json!({"agent": "acme/b", "message": "hold", "timeout": 2, "tools": ["search", "read_file"]}),
        );
        let deepest = async {
            let deepest = team.within_worker(2).await;
            assert_eq!(team.worker.messages()[1].header("legate-tools"), Some("search"));
            assert_eq!(refusal(&deepest, "acme/c").await, "TOOL_DENIED");
            assert_eq!(deepest.mcp("tools/list", json!({})).await["tools"].as_array().unwrap().len(), 2);
        };
        assert_eq!(reason(&tokio::join!(within.rpc("delegate_to_agent", params), deepest).0), "DEADLINE_EXCEEDED");
        until("that worker is canceled", async || team.worker.states().contains(&"CANCELED".into())).await;
        team.worker.release();
    };
    assert_eq!(tokio::join!(broker.result("delegate_to_agent", params), beneath).0["state"], "completed");
}

#[tokio::test]
async fn canceling_a_task_cancels_all_that_is_beneath_it_and_nothing_else() {
    for restarts in [false, true] {
        let mut team = Team::start("").await;
        let (_, other_lead) = open_task(&team.app, &team.coordinator).await;
        let spared = other_lead.at("acme/a").begin("hold").await;
        team.lead.delegate("acme/a", "ask").await;
        let child = open_run(&team.lead.at("acme/b"), &team.worker).await;
        child.at("acme/c").begin("hold").await;
        if restarts {
            team.legate.crash_and_restart().await;
        }
        team.app.result("CancelTask", json!({"id": team.task["id"]})).await;
        until("three are canceled", async || {
            team.worker.states().iter().filter(|state| *state == "CANCELED").count() == 3
        })
        .await;
        until("the gateway says so", async || {
            team.legate.json("tasks --state canceled").await.as_array().unwrap().len() == 4
        })
        .await;
        until("the other works on", async || state(&other_lead.at("acme/a").reread(&spared).await) == "WORKING").await;
        assert_eq!(reason(&child.at("acme/c").send("hello").await), "UNAUTHENTICATED");
    }
}

#[tokio::test]
async fn an_agent_that_is_not_parallel_has_one_delegation_open_in_each_run() {
    let team = Team::start("parallel = false").await;
    team.lead.at("acme/a").begin("hold").await;
    let hasty = json!({"agent": "acme/b", "message": "hasty", "timeout": "100ms"});
    assert_eq!(reason(&team.lead.broker().rpc("delegate_to_agent", hasty).await), "DEADLINE_EXCEEDED");
    let meanwhile = async {
        open_run(&team.app, &team.coordinator).await.delegate("acme/b", "another run").await;
        assert_eq!(team.worker.messages().len(), 2);
        team.worker.release();
    };
    assert_eq!(tokio::join!(team.lead.delegate("acme/b", "second"), meanwhile).0["answer"], "second");
}

#[tokio::test]
async fn files_travel_as_bytes_and_too_many_or_too_large_refuse_the_whole_call() {
    let Team { lead, worker, .. } = &Team::start("[limits]\nmax_file = \"1KiB\"\nmax_files_total = \"3KiB\"").await;
    let with = async |files: Value| {
        lead.broker().rpc("delegate_to_agent", json!({"agent": "acme/a", "message": "hello", "files": files})).await
    };
    with(
        json!([{"name": "a.bin", "mediaType": "application/zip", "bytes": "AAEC\n/w"}, {"name": "b.txt", "text": "é"}]),
    )
    .await;
    let sent = json!([{"text": "hello"}, {"raw": "AAEC/w==", "filename": "a.bin", "mediaType": "application/zip"}, {"raw": "w6k=", "filename": "b.txt", "mediaType": "text/plain"}]);
    assert_eq!(worker.messages()[0].message()["parts"], sent);
    assert_has!(with(json!([{"bytes": "not base64!"}])).await["error"]["message"], "files[0].bytes is not base64");

    let sized = |sizes: &[usize], member: &str| {
        sizes.iter().map(|size| json!({member: BASE64_STANDARD.encode(vec![0; *size])})).collect::<Value>()
    };
    for (sizes, is_served) in [
        (&[1024, 1024, 1024][..], true),
        (&[1; 100], true),
        (&[1, 1025], false),
        (&[1024, 1024, 1024, 1], false),
        (&[1; 101], false),
    ] {
        let (before, mut by_a2a) = (worker.messages().len(), message(""));
        by_a2a["parts"] = sized(sizes, "raw");
        for response in
            [with(sized(sizes, "bytes")).await, lead.at("acme/a").rpc("SendMessage", json!({"message": by_a2a})).await]
        {
            assert!(
                if is_served { response["error"].is_null() } else { reason(&response) == "TOO_LARGE" },
                "{response}"
            );
        }
        assert_eq!(worker.messages().len() - before, if is_served { 2 } else { 0 });
    }
}

#[tokio::test]
async fn a_trace_draws_the_chain_with_its_costs_and_refusals() {
    let team = Team::start("").await;
    let child = open_run(&team.lead.at("acme/a"), &team.worker).await;
    let deepest = child.delegate("acme/b", "fail").await;
    child.at("acme/lead").send("hello").await;
    team.lead.delegate("acme/c", "done").await;
    let drawn = team.legate.ok(&format!("trace {}", deepest["taskId"].as_str().unwrap())).await;
    let rows: Vec<_> = drawn.lines().skip(1).map(|row| row.chars().take(23).collect::<String>()).collect();
    let wanted =
        ["acme/app -> acme/lead", "├─ acme/a", "│  ├─ acme/b", "│  └─ acme/lead", "└─ acme/c", "Total cost: 0.5"];
    assert_eq!(rows.iter().map(|row| row.trim_end()).collect::<Vec<_>>(), wanted);
    ["failed", "ALREADY_IN_CHAIN (rule 5)", "completed", "0.25"].iter().for_each(|word| assert_has!(drawn, word));
    assert_eq!(
        team.legate.json(&format!("trace {}", team.task["id"].as_str().unwrap())).await,
        json!(team.legate.audit().await)
    );
}

#[tokio::test]
async fn a_request_that_rpc_does_not_serve_is_told_why() {
    let team = Team::start("").await;
    let call = |id: Value, method: &str| json!({"jsonrpc": "2.0", "id": id, "method": method});
    let unserved = [
        (call(json!(-1), "run_info"), "a whole number from 0 up"),
        (call(json!(1.5), "run_info"), "a whole number from 0 up"),
        (json!({"jsonrpc": "2.0", "method": "run_info"}), "id must be"),
        (json!([call(json!(1), "run_info")]), "batches are not served"),
        (call(json!(1), "watch_chain"), "needs a WebSocket"),
    ];
    for (request, why) in unserved {
        let answer: Value = team.lead.broker().post(request.to_string()).await.json().await.unwrap();
        assert_eq!(answer["error"]["code"], -32600);
        assert_has!(answer["error"]["message"], why);
    }
}
