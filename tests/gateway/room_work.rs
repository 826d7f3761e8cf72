//! Asking agents for work in a room, and agents asking each other.

use crate::support::*;

fn texts(agent: &Agent) -> Vec<String> {
    agent.messages().iter().map(|request| request.text().to_owned()).filter(|text| !text.contains("mark")).collect()
}

#[tokio::test]
async fn a_request_is_a_billed_run_whose_answer_is_posted_in_its_thread() {
    let Lounge { legate, atlas, scout, maya, .. } = Lounge::start("").await;
    maya.call("notes", json!({"text": "We ship on Friday."})).await;
    let file = json!({"name": "report.bin", "bytes": "AAEC"});
    let posted = maya.call("post", json!({"text": "@atlas hold;reviewed", "files": [file]})).await;
    maya.until_states(1, &["working"]).await;
    atlas.release();
    let answer = maya.hear("acme/atlas", "reviewed").await;
    assert_eq!((&answer["thread"], &answer["owner"]), (&posted["number"], &json!("acme")));
    maya.until_states(1, &["done"]).await;

    let request = &atlas.messages()[0];
    assert_eq!((request.header("legate-caller"), &request.message()["role"]), (Some("acme/maya"), &json!("ROLE_USER")));
    assert_eq!(request.message()["parts"][2]["raw"], "AAEC");
    assert_eq!(context_told(request)["notes"], "We ship on Friday.");
    assert_eq!((legate.charged_calls().await, scout.messages().len()), (1, 0));

    maya.reply(2, "@atlas again").await;
    maya.hear("acme/atlas", "again").await;
    let second = &atlas.messages()[1];
    assert_eq!(context_told(second)["history"][1]["text"], "reviewed");
    assert!(second.message()["contextId"].is_string());
}

#[tokio::test]
async fn quick_messages_of_one_sender_are_one_run_and_two_senders_are_never_one() {
    let lounge = Lounge::with(|config| config.replace("10ms", "2s")).await;
    let Lounge { atlas, maya, omar, .. } = &lounge;
    for (seat, text) in [(maya, "@atlas one"), (omar, "@atlas other"), (maya, "two"), (maya, "three")] {
        seat.post(text).await;
    }
    assert_eq!(maya.hear("acme/atlas", "one\ntwo\nthree").await["thread"], 1);
    assert_eq!(maya.hear("acme/atlas", "other").await["thread"], 2);
    assert_eq!(atlas.messages().len(), 2);
    for (number, answer) in [(1, "one\ntwo\nthree"), (2, "other"), (3, "one\ntwo\nthree"), (4, "one\ntwo\nthree")] {
        let runs = omar.call("follow", json!({"number": number})).await["runs"].take();
        assert_eq!((&runs[0]["answer"], &runs[1]), (&json!(answer), &Value::Null), "message {number}");
    }
}

#[tokio::test]
async fn only_members_who_are_spoken_to_run() {
    let lounge = Lounge::with(|config| config.replace(", \"acme/scout\"]", "]\n").replace("managers", "#")).await;
    let Lounge { atlas, scout, maya, omar, .. } = &lounge;
    maya.post("no mention is needed").await;
    maya.hear("acme/atlas", "no mention is needed").await;
    omar.post("@scout are you here?").await;
    lounge.settle().await;
    assert_eq!((texts(atlas), scout.messages().len()), (vec!["no mention is needed".to_owned()], 0));
    assert!(maya.messages().await.iter().all(|message| message["from"].is_string()), "no notice tells of scout");
    assert_eq!(maya.caller.delegate("acme/scout", "direct").await["answer"], "direct");
}

#[tokio::test]
async fn names_together_run_each_and_everyone_asks_all_only_in_a_private_room() {
    let lounge = Lounge::start("").await;
    let Lounge { legate, atlas, scout, maya, .. } = &lounge;
    let both = maya.post("@atlas and @scout fail").await;
    maya.until_states(both, &["failed", "failed"]).await;
    let all = maya.post("@everyone report").await;
    maya.until_states(all, &["done", "done"]).await;
    legate.reconfigure(&(Lounge::config(atlas, scout) + "public = true")).await;
    maya.post("@everyone shout").await;
    lounge.settle().await;
    assert_eq!([texts(atlas), texts(scout)], [["fail", "report"]; 2]);
}

#[tokio::test]
async fn ordered_work_passes_results_on_and_is_blocked_by_a_failure() {
    let Lounge { scout, maya, .. } = &Lounge::start("").await;
    let ordered = maya.post("@atlas draft; then @scout check").await;
    maya.until_states(ordered, &["done", "done"]).await;
    assert_has!(scout.messages()[0].message()["parts"], "The result of step 1:\\ndraft");
    let said: Vec<_> = maya.messages().await.iter().map(|message| message["text"].clone()).collect();
    assert_eq!(said[1..], ["draft", "check"]);

    let blocked = maya.post("@atlas fail; then @scout check").await;
    maya.until_states(blocked, &["failed", "failed"]).await;
    maya.hear("", "acme/scout was not started").await;
    assert_eq!(scout.messages().len(), 1);

    let before = maya.messages().await.len();
    assert_has!(maya.refusal("post", json!({"text": "@scout check it after @atlas drafts it"})).await, "unclear");
    assert_eq!(maya.messages().await.len(), before);
}

#[tokio::test]
async fn a_step_that_is_canceled_has_failed_and_only_those_after_it_were_not_started() {
    let Lounge { atlas, maya, .. } = &Lounge::start("").await;
    let ordered = maya.post("@atlas hold; then @scout check").await;
    until("the agent has named its task", async || atlas.states() == ["WORKING"]).await;
    let runs = async || maya.call("follow", json!({"number": ordered})).await["runs"].take();
    let plan = eventually("the plan is known", async || runs().await[0]["taskId"].as_str().map(String::from)).await;
    maya.caller.result("cancel_task", json!({"taskId": plan})).await;
    maya.hear("", "acme/scout was not started").await;
    assert_eq!(maya.hear("", "acme/atlas").await["text"], "acme/atlas failed.");
    assert_has!(maya.refusal("follow", json!({"number": 99})).await, "99");
}

#[tokio::test]
async fn text_with_a_files_name_is_passed_on_as_a_file() {
    fn table() -> Value {
        json!({"text": "a,b\n1,2", "filename": "../table.csv", "mediaType": "text/csv"})
    }
    let atlas = Agent::scripted(Traits::STREAMING, async |turn| {
        turn.give(table());
        turn.finish("here it is");
    });
    let Lounge { legate, scout, maya, .. } = &Lounge::of(atlas.await, Agent::start().await, |config| config).await;
    let ordered = maya.post("@atlas count; then @scout check").await;
    maya.until_states(ordered, &["done", "done"]).await;
    let given = scout.messages()[0].message()["parts"].clone();
    assert_eq!([&given[2]["text"], &given[3]], [&json!("\n\nThe result of step 1:\nhere it is"), &table()]);

    let save = format!("room message acme/dev 2 --save out --key {}", maya.caller.key);
    assert_eq!(legate.ok(&save).await, "here it is\n");
    assert_eq!(std::fs::read_to_string(legate.path("out/1-.._table.csv")).unwrap(), "a,b\n1,2");
    assert_has!(legate.fails(&save).await, "exists");
}

#[tokio::test]
async fn a_request_that_replies_to_a_file_gets_it() {
    let lounge = Lounge::start("").await;
    let Lounge { scout, maya, omar, .. } = &lounge;
    omar.call("post", json!({"text": "the log", "files": [{"name": "log.bin", "bytes": "AAEC"}]})).await;
    let asked = maya.reply(1, "@scout review it").await;
    maya.until_states(asked, &["done"]).await;
    let request = &scout.messages()[0];
    assert_eq!(request.message()["parts"][2]["raw"], "AAEC");
    assert_eq!(context_told(request)["history"][0]["files"], 1);
    assert_eq!(maya.call("read", json!({"thread": asked})).await["messages"][0]["text"], "the log");
}

#[tokio::test]
async fn a_restart_in_the_middle_of_ordered_work_loses_and_repeats_no_step() {
    let Lounge { mut legate, atlas, scout, maya, .. } = Lounge::start("").await;
    let ordered = maya.post("@atlas draft; then @scout hold").await;
    maya.until_states(ordered, &["done", "working"]).await;
    until("the agent has named its task", async || scout.states() == ["WORKING"]).await;
    pause(300).await;
    legate.crash_and_restart().await;
    scout.release();
    maya.until_states(ordered, &["done", "done"]).await;
    assert_eq!((atlas.messages().len(), scout.messages().len(), legate.charged_calls().await), (1, 1, 2));
    assert_eq!(maya.messages().await.len(), 2);
}

#[tokio::test]
async fn a_reply_in_the_thread_reaches_the_agent_that_asked() {
    let Lounge { atlas, scout, maya, .. } = &Lounge::start("").await;
    let request = maya.post("@atlas ask").await;
    maya.until_states(request, &["waiting-for-input"]).await;
    maya.hear("acme/atlas", "Which one?").await;
    maya.reply(request, "blue").await;
    maya.hear("acme/atlas", "blue").await;
    assert!(atlas.messages()[1].message()["taskId"].is_string() && scout.messages().is_empty());
    maya.until_states(request, &["done"]).await;
}

#[tokio::test]
async fn a_question_that_someone_else_answers_stays_open_for_the_one_who_was_asked() {
    let Lounge { atlas, maya, omar, .. } = &Lounge::start("").await;
    let request = maya.post("@atlas ask").await;
    maya.until_states(request, &["waiting-for-input"]).await;
    omar.until_states(omar.reply(request, "red").await, &["done"]).await;
    omar.reply(request, "that is all from me").await;
    maya.until_states(maya.reply(request, "blue").await, &["done"]).await;
    maya.until_states(request, &["done"]).await;
    assert_eq!(texts(atlas), ["ask", "red", "blue"]);
    let continues: Vec<_> = atlas.messages().iter().map(|run| run.message()["taskId"].is_string()).collect();
    assert_eq!(continues, [false, false, true]);
}

#[tokio::test]
async fn quick_words_to_someone_else_neither_use_up_a_question_nor_take_its_answer_away() {
    let lounge = Lounge::with(|config| config.replace("10ms", "1s")).await;
    let Lounge { atlas, maya, .. } = &lounge;
    let request = maya.post("@atlas ask").await;
    maya.until_states(request, &["waiting-for-input"]).await;
    maya.reply(request, "@omar do you know?").await;
    maya.reply(request, "it is urgent").await;
    lounge.settle().await;
    maya.reply(request, "blue").await;
    maya.reply(request, "thanks, @scout").await;
    maya.hear("acme/atlas", "blue").await;
    assert_eq!(texts(atlas), ["ask", "blue"]);
}

#[tokio::test]
async fn a_quick_message_that_begins_with_next_is_a_later_step() {
    let Lounge { scout, maya, .. } = &Lounge::with(|config| config.replace("10ms", "1s")).await;
    maya.post("@atlas draft").await;
    maya.until_states(maya.post("Next, @scout check").await, &["done"; 2]).await;
    assert_has!(scout.messages()[0].message()["parts"], "The result of step 1");
}

#[tokio::test]
async fn each_of_two_questions_gets_its_own_answer_whatever_else_is_said_in_the_pause() {
    let Lounge { atlas, scout, maya, .. } = &Lounge::with(|config| config.replace("10ms", "1s")).await;
    let request = maya.post("@atlas and @scout ask").await;
    maya.until_states(request, &["waiting-for-input"; 2]).await;
    for (agent, answer) in [("acme/atlas", "blue"), ("acme/scout", "red")] {
        maya.reply(maya.hear(agent, "Which one?").await["number"].as_u64().unwrap(), answer).await;
    }
    maya.reply(request, "@omar I have chosen").await;
    maya.until_states(request, &["done"; 2]).await;
    until("both have their answers", async || atlas.messages().len() + scout.messages().len() == 4).await;
    assert_eq!([texts(atlas), texts(scout)], [["ask", "blue"], ["ask", "red"]]);

    let ordered = maya.post("@atlas draft; then @scout check").await;
    maya.post("@omar lunch?").await;
    maya.until_states(ordered, &["done"; 2]).await;
}

#[tokio::test]
async fn an_agent_that_asks_an_agent_makes_a_hop_for_the_person_who_began() {
    let Lounge { legate, scout, maya, omar, .. } = &Lounge::start("").await;
    let request = maya.post("@atlas ~scout check").await;
    maya.hear("acme/scout", "check").await;
    let hop = &scout.messages()[0];
    assert_eq!(
        ["legate-caller", "legate-requester", "legate-depth"].map(|name| hop.header(name)),
        ["acme/atlas", "acme/maya", "1"].map(Some)
    );
    let runs = omar.call("follow", json!({"number": request})).await["runs"].take();
    assert_eq!((&runs[1]["agent"], &runs[1]["answer"]), (&json!("acme/scout"), &json!("check")));
    assert_has!(legate.ok(&format!("trace {}", runs[0]["taskId"].as_str().unwrap())).await, "acme/scout");
}

#[tokio::test]
async fn being_in_a_room_grants_no_call_and_a_refused_handoff_is_not_replayed() {
    let only_for_atlas = |config: String| {
        let at = config.rfind("inbound = [\"acme/*\"]").unwrap();
        format!("{}{}", &config[..at], config[at..].replacen("acme/*", "acme/atlas", 1))
    };
    let lounge = Lounge::with(only_for_atlas).await;
    let Lounge { legate, atlas, scout, maya, .. } = &lounge;
    maya.post("@scout direct").await;
    maya.hear("", "Work not started: acme/maya to acme/scout (INBOUND_DENIED)").await;
    maya.post("@atlas ~scout through atlas").await;
    maya.hear("", "Handoff not started: acme/atlas to acme/scout (INBOUND_DENIED)").await;
    legate.reconfigure(&Lounge::config(atlas, scout)).await;
    lounge.settle().await;
    assert!(scout.messages().is_empty());
}

#[tokio::test]
async fn two_agents_that_always_mention_each_other_stop() {
    let asking =
        |other: &'static str| Agent::scripted(Traits::STREAMING, move |turn| async move { turn.finish(other) });
    for (revisits, why, runs) in [("", "ALREADY_IN_CHAIN", 1), ("allow_revisit = true\n", "HOP_LIMIT", 3)] {
        let adjust = |config: String| config.replace("price", &format!("{revisits}price"));
        let lounge = Lounge::of(asking("@scout your turn").await, asking("@atlas your turn").await, adjust).await;
        lounge.maya.post("@atlas begin").await;
        lounge.maya.hear("", &format!("Handoff not started: acme/scout to acme/atlas ({why})")).await;
        assert_eq!([lounge.atlas.messages().len(), lounge.scout.messages().len()], [runs; 2]);
    }
}

#[tokio::test]
async fn nothing_is_said_of_a_handoff_to_an_agent_that_is_hidden_from_the_caller() {
    let hidden = "[orgs.acme]\nfederates_with = [\"globex\"]\n[orgs.globex]\nfederates_with = [\"acme\"]\n\
        [agents.\"globex/vault\"]\nurl = \"inbox\"\n";
    let lounge =
        Lounge::with(|config| format!("{hidden}{}", config.replace("members = [", "members = [\"globex/vault\", ")))
            .await;
    for name in ["globex/vault", "globex/none"] {
        let invitation = lounge.maya.caller.rpc("room_create", json!({"name": "side", "members": [name]})).await;
        assert_has!(invitation["error"], "cannot invite");
    }
    lounge.maya.post("@atlas ~vault open").await;
    until("it is refused", async || lounge.legate.audit().await.iter().any(|run| run["agent"] == "globex/vault")).await;
    lounge.settle().await;
    assert!(lounge.maya.messages().await.iter().all(|message| message["from"].is_string()));
}

#[tokio::test]
async fn the_chains_limits_and_the_wake_budget_stop_handoffs() {
    for (more, notice) in [("[limits]\nmax_runs_per_chain = 1", "CHAIN_BUDGET"), ("wake_budget = \"1/h\"", "budget")] {
        let Lounge { scout, maya, .. } = &Lounge::start(more).await;
        if more.starts_with("wake") {
            maya.post("@atlas ~scout first").await;
            maya.hear("acme/scout", "first").await;
        }
        maya.post("@atlas ~scout second").await;
        maya.hear("", notice).await;
        assert!(!texts(scout).contains(&"second".into()));
    }
}

#[tokio::test]
async fn a_direct_delegation_posts_its_result_to_a_room_of_its_caller() {
    let Lounge { legate, atlas, maya, .. } = &Lounge::start("").await;
    let params = json!({"agent": "acme/atlas", "message": "the figures", "room": "acme/dev"});
    let stranger = legate.seat("acme/stranger").await;
    assert_has!(stranger.caller.rpc("delegate_to_agent", params.clone()).await["error"], "you are in no room");
    assert!(atlas.messages().is_empty());
    maya.caller.result("delegate_to_agent", params).await;
    maya.hear("acme/maya", "the figures").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_room_is_one_at_every_node_and_its_work_outlives_the_node_that_began_it() {
    let (atlas, scout) = (Agent::start().await, Agent::start().await);
    let mut cluster = Cluster::start(2, &Lounge::config(&atlas, &scout)).await;
    let (maya, omar) = (cluster.nodes[0].seat("acme/maya").await, cluster.nodes[1].seat("acme/omar").await);
    let (news, ordered) = tokio::join!(omar.inbox("20s"), maya.post("@atlas hold; then @scout check"));
    assert_eq!(news["messages"][0]["number"], ordered);
    omar.until_states(ordered, &["working", "queued"]).await;
    pause(300).await;
    cluster.nodes[0].stop(nix::sys::signal::Signal::SIGTERM).await;
    atlas.release();
    omar.until_states(ordered, &["done", "done"]).await;
    assert_eq!([atlas.messages().len(), scout.messages().len()], [1, 1]);
}
