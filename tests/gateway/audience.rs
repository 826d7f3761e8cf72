//! What a requester may see of the work that is delegated for it.

use crate::support::*;

async fn agents_seen(caller: &Caller, task: &Value) -> Vec<String> {
    let runs = caller.broker().result("get_chain", json!({"taskId": task["id"]})).await["runs"].take();
    runs.as_array().unwrap().iter().map(|run| run["agent"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_requester_reads_the_child_tasks_that_are_not_private_and_nobody_else_does() {
    let team = Team::start("").await;
    let shown = team.lead.delegate("acme/a", "for the requester").await;
    let (broker, params) = (team.lead.broker(), json!({"agent": "acme/b", "message": "hold", "private": true}));
    let beneath = async {
        let done = team.within_worker(2).await.delegate("acme/c", "beneath the private one").await;
        team.worker.release();
        done
    };
    let (private, beneath) = tokio::join!(broker.result("delegate_to_agent", params), beneath);
    team.lead.at("acme/none").send("refused").await;

    let read = async |caller: &Caller, outcome: &Value| {
        caller.broker().rpc("get_task", json!({"taskId": outcome["taskId"]})).await
    };
    let seen = read(&team.app, &shown).await["result"].take();
    assert_eq!((&seen["agent"], &seen["answer"]), (&json!("acme/a"), &json!("for the requester")));
    assert_eq!(reason(&team.app.at("acme/a").send("hello").await), "INBOUND_DENIED");
    assert_eq!(agents_seen(&team.app, &team.task).await, ["acme/lead", "acme/a"]);

    let (missing, other) =
        (read(&team.app, &json!({"taskId": "none"})).await, team.legate.caller("acme/other", "acme/lead").await);
    for (caller, outcome) in [(&team.app, &private), (&team.app, &beneath), (&other, &shown), (&team.lead, &beneath)] {
        assert_eq!(read(caller, outcome).await, missing);
    }
    assert_eq!(read(&team.lead, &private).await["result"]["state"], "completed");
}

#[tokio::test]
async fn an_outside_caller_never_learns_who_worked_behind_the_agent() {
    let (front, worker) = (Agent::start().await, Agent::start().await);
    let open = member("lead", &front, "").replacen("acme/*", "globex/buyer", 1);
    let legate =
        Legate::start(&format!("[orgs.acme]\nfederates_with = [\"globex\"]\n{open}{}", entry("a", &worker.url))).await;
    let buyer = legate.caller("globex/buyer", "acme/lead").await;
    let (task, lead) = open_task(&buyer, &front).await;
    let mut socket = buyer.socket().await;
    socket.rpc("watch_chain", json!({"taskId": task["id"]})).await;
    let child = lead.delegate("acme/a", "inside").await;
    assert_eq!(agents_seen(&buyer, &task).await, ["acme/lead"]);
    assert_eq!(buyer.broker().error_code("get_task", json!({"taskId": child["taskId"]})).await, -32001);
    front.release();
    loop {
        let notice = socket.notice().await;
        ["acme/a\"", "inside"].iter().for_each(|trace| assert_lacks!(notice, trace));
        if notice["end"] == true {
            break;
        }
    }
}

#[tokio::test]
async fn a_requester_watches_the_delegated_work_live_to_its_end() {
    let team = Team::start("").await;
    team.lead.delegate("acme/a", "earlier").await;
    let mut socket = team.app.socket().await;
    assert_eq!(socket.rpc("watch_chain", json!({"taskId": "none"})).await["error"]["code"], -32001);
    socket.rpc("watch_chain", json!({"taskId": team.task["id"]})).await;

    let mut notices = Vec::new();
    let mut hear = async |what: &str| {
        while !json!(notices).to_string().contains(what) {
            notices.push(socket.notice().await);
        }
    };
    hear("earlier").await;
    let live = team.lead.at("acme/b").begin("hold;count 3").await;
    hear(&format!("\"task\":{{\"id\":{}", live["id"])).await;
    team.worker.release();
    hear("\"2,\"").await;
    // Ends that are seen in one look come in the order of their runs.
    hear(&format!("\"taskId\":{},\"outcome\":\"completed\"", live["id"])).await;
    team.coordinator.release();
    hear("\"end\":true").await;

    let chunks =
        notices.iter().map(|notice| &notice["event"]["artifactUpdate"]).filter(|chunk| chunk["taskId"] == live["id"]);
    assert_eq!(
        chunks.map(|chunk| chunk["artifact"]["parts"][0]["text"].as_str().unwrap()).collect::<String>(),
        "0,1,2,"
    );
    let runs: Vec<_> = notices
        .iter()
        .filter_map(|notice| notice.get("run"))
        .map(|run| format!("{} {}", run["agent"], run["outcome"]).replace('"', ""))
        .collect();
    assert_eq!(runs, ["acme/lead null", "acme/a completed", "acme/b null", "acme/b completed", "acme/lead completed"]);
}

#[tokio::test]
async fn a_watch_ends_when_its_key_is_revoked() {
    let team = Team::start("").await;
    let mut socket = team.app.socket().await;
    socket.rpc("watch_chain", json!({"taskId": team.task["id"]})).await;
    team.legate.ok(&format!("key revoke {}", team.app.key)).await;
    let last =
        eventually("it ends", async || Some(socket.notice().await).filter(|notice| notice["error"].is_object())).await;
    assert_eq!(reason(&last), "UNAUTHENTICATED");
}

#[tokio::test]
async fn one_private_turn_keeps_the_whole_task_from_the_requester() {
    let team = Team::start("").await;
    let broker = team.lead.broker();
    for private in [[true, false], [false, true]] {
        let first = json!({"agent": "acme/a", "message": "ask", "private": private[0]});
        let asked = broker.result("delegate_to_agent", first).await;
        let reply =
            json!({"agent": "acme/a", "message": "blue", "private": private[1], "conversation": asked["conversation"]});
        assert_eq!(broker.result("delegate_to_agent", reply).await["taskId"], asked["taskId"]);
        assert_eq!(team.app.broker().error_code("get_task", json!({"taskId": asked["taskId"]})).await, -32001);
    }
}

#[tokio::test]
async fn the_work_done_for_one_anonymous_requester_is_kept_from_the_next() {
    let (front, worker) = (Agent::start().await, Agent::start().await);
    let open = format!(
        "[agents.\"acme/lead\"]\nurl = \"{}\"\ninbound = [\"anonymous\"]\noutbound = [\"acme/a\"]\n",
        front.url
    );
    let legate = Legate::start(&(open + &entry("a", &worker.url))).await;
    let visitor = legate.anonymous("acme/lead");
    let (one, other) = (open_run(&visitor, &front).await, open_run(&visitor, &front).await);
    let params = json!({"agent": "acme/a", "message": "ask", "conversation": "main"});
    let first = one.broker().result("delegate_to_agent", params.clone()).await;
    assert_eq!(other.at("acme/a").result("ListTasks", json!({})).await["tasks"], json!([]));
    assert_ne!(other.broker().result("delegate_to_agent", params).await["taskId"], first["taskId"]);
    let second = worker.messages()[1].message().clone();
    assert!(second["contextId"].is_null() && second["taskId"].is_null(), "{second}");
}

#[tokio::test]
async fn a_run_that_may_not_delegate_cannot_reach_what_its_agent_delegated_elsewhere() {
    let team = Team::start("").await;
    let broker = team.lead.broker();
    team.lead.at("acme/a").begin("hold").await;
    let held = team.within_worker(1).await.at("acme/b").begin("hold").await;
    let trying = async {
        let restricted = team.within_worker(3).await;
        for method in ["GetTask", "CancelTask"] {
            assert_eq!(reason(&restricted.at("acme/b").rpc(method, json!({"id": held["id"]})).await), "TOOL_DENIED");
        }
        assert_eq!(reason(&restricted.broker().rpc("get_task", json!({"taskId": held["id"]})).await), "TOOL_DENIED");
        team.worker.release();
    };
    tokio::join!(
        broker.result("delegate_to_agent", json!({"agent": "acme/a", "message": "hold", "tools": []})),
        trying
    );
}
