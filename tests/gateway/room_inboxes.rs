//! Members who wait on an inbox, and reading a room's history.

use crate::support::*;

const INBOX: &str = "url = \"inbox\"\ninbound = [\"acme/*\"]\noutbound = [\"acme/*\"]";

fn numbers(of: &Value) -> Vec<u64> {
    of["messages"].as_array().unwrap().iter().map(|message| message["number"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn what_is_not_acknowledged_comes_again_even_after_a_restart() {
    let (mut lounge, pilot) = Lounge::with_pilot("").await;
    let (news, request) = tokio::join!(pilot.inbox("20s"), lounge.maya.post("@pilot land it"));
    assert_eq!((&news["asked"], &news["messages"][0]["text"]), (&json!([request]), &json!("@pilot land it")));
    lounge.maya.until_states(request, &["queued"]).await;
    lounge.legate.crash_and_restart().await;
    let again = pilot.caller.tool("room_wait", json!({})).await["structuredContent"]["rooms"][0].take();
    assert_eq!(again, news);

    pilot.post("Landed.").await;
    pilot.call("ack", json!({"through": news["through"]})).await;
    assert_eq!(pilot.inbox("50ms").await, Value::Null);
    assert_eq!(lounge.maya.hear("acme/pilot", "Landed.").await["thread"], request);
    lounge.maya.until_states(request, &["done"]).await;
    assert_eq!(lounge.legate.outcomes().await, ["asked"]);
    assert_eq!(reason(&lounge.legate.caller("acme/maya", "acme/pilot").await.send("direct").await), "AGENT_NOT_FOUND");
}

#[tokio::test]
async fn a_gateway_that_stops_tells_those_who_wait() {
    let (mut lounge, pilot) = Lounge::with_pilot("").await;
    // This client gets a heartbeat, which shows that its wait has begun.
    let waiter = pilot.caller.with_header("user-agent", "python-httpx");
    let waiting = waiter.try_rpc("room_wait", json!({"timeout": "1m"})).await.unwrap();
    lounge.legate.stop(nix::sys::signal::Signal::SIGTERM).await;
    assert_eq!(reason(&waiting.json().await.unwrap()), "OVERLOADED");
}

#[tokio::test]
async fn an_agent_sleeps_through_what_is_not_for_it_and_gets_it_when_it_wakes() {
    let (lounge, pilot) = Lounge::with_pilot("owner = \"acme/maya\"").await;
    lounge.settle().await;
    assert_eq!(pilot.inbox("50ms").await, Value::Null);
    let open = lounge.omar.post("Good morning").await;
    assert_eq!(numbers(&pilot.inbox("20s").await), Vec::from_iter(1..=open));
    pilot.call("ack", json!({"through": open})).await;

    pilot.call("listen", json!({"wakes": "mentions"})).await;
    lounge.omar.post("Good evening").await;
    lounge.settle().await;
    assert_eq!(pilot.inbox("50ms").await, Value::Null);
    let owners = lounge.maya.post("@omar lunch?").await;
    assert_eq!(pilot.inbox("20s").await["through"], owners);
    assert_eq!(lounge.maya.call("read", json!({})).await["room"]["members"][3]["owner"], "acme/maya");
}

#[tokio::test]
async fn what_an_inbox_agent_asks_in_its_answer_is_a_hop_and_it_can_wait_for_the_answers() {
    let (Lounge { scout, maya, omar, .. }, pilot) = &Lounge::with_pilot("").await;
    maya.post("@pilot find out").await;
    pilot.inbox("20s").await;
    pilot.post("@scout search").await;
    let waiting = |timeout| pilot.call("wait", json!({"answeredBy": ["acme/scout", "acme/omar"], "timeout": timeout}));
    maya.hear("acme/scout", "search").await;
    assert_eq!(waiting("50ms").await["silent"], json!(["acme/omar"]));
    let inbox = tokio::join!(waiting("20s"), omar.post("@maya me too")).0;
    assert_eq!((&inbox["silent"], numbers(&inbox["rooms"][0])), (&Value::Null, vec![1, 3, 4]));
    assert_eq!(scout.messages()[0].header("legate-requester"), Some("acme/maya"));
}

#[tokio::test]
async fn an_inbox_keeps_the_latest_five_hundred_and_the_room_keeps_all() {
    let only_people = |config: String| config.replace(", \"acme/atlas\", \"acme/scout\"]", "]");
    let Lounge { maya, omar, .. } = &Lounge::with(only_people).await;
    let long = "é".repeat(1001);
    for number in 1..=503 {
        maya.post(if number == 4 { &long } else { "hello" }).await;
    }
    let news = omar.inbox("1s").await;
    assert_eq!((&news["missed"], &news["hasMore"], numbers(&news)), (&json!(3), &json!(true), (4..104).collect()));
    let first = &news["messages"][0];
    assert_eq!((&first["text"], &first["isCut"]), (&json!("é".repeat(1000)), &json!(true)));
    assert_eq!(omar.call("message", json!({"number": 4})).await["message"]["text"], long);

    maya.reply(2, "in a thread").await;
    let pages = [
        (json!({"limit": 2}), vec![503, 504]),
        (json!({"limit": 1, "thread": 0, "before": 0, "around": 0}), vec![504]),
        (json!({"before": 3}), vec![1, 2]),
        (json!({"after": 9, "limit": 2}), vec![10, 11]),
        (json!({"around": 10, "limit": 3}), vec![9, 10, 11]),
        (json!({"thread": 2}), vec![2, 504]),
    ];
    for (browse, wanted) in pages {
        assert_eq!(numbers(&omar.call("read", browse).await), wanted);
    }
}

#[tokio::test]
async fn a_retry_posts_once_and_bad_posts_are_refused_with_their_cause() {
    let Lounge { maya, .. } = &Lounge::start("").await;
    let post = json!({"text": "once", "messageId": "m"});
    assert_eq!(maya.call("post", post.clone()).await, maya.call("post", post).await);
    let bad = [
        (json!({"text": " "}), "needs text or a file"),
        (json!({"text": "x".repeat(65 * 1024)}), "64 KiB"),
        (json!({"text": "x", "thread": 9}), "no message 9"),
        (json!({"text": "x", "colour": 9}), "colour"),
    ];
    for (params, cause) in bad {
        assert_has!(maya.refusal("post", params).await, cause);
    }
    assert_has!(maya.refusal("ack", json!({"through": 9})).await, "no message 9");
    assert_eq!(maya.messages().await.len(), 1);
    assert_eq!(maya.call("post", json!({"text": "once", "messageId": "m", "thread": 1})).await["number"], 2);
    maya.call("delete", json!({})).await;
    assert_eq!(maya.call("post", json!({"text": "once", "messageId": "m"})).await["number"], 3);
}

#[tokio::test]
async fn an_inbox_agents_answers_go_to_the_requests_in_their_order() {
    let (Lounge { maya, omar, .. }, pilot) = &Lounge::with_pilot("").await;
    for (seat, text) in [(maya, "@pilot one"), (omar, "@pilot two")] {
        maya.until_states(seat.post(text).await, &["queued"]).await;
    }
    for thread in [1, 2] {
        assert_eq!(pilot.call("post", json!({"text": "Done."})).await["thread"], thread);
        maya.until_states(thread, &["done"]).await;
    }
}

#[tokio::test]
async fn an_inbox_agents_question_waits_for_input_and_the_threads_reply_reaches_it() {
    let (Lounge { maya, atlas, .. }, pilot) = &Lounge::with_pilot("wakes = \"mentions\"").await;
    let request = maya.post("Bring it down, @pilot").await;
    pilot.inbox("20s").await;
    pilot.post("On my way.").await;
    let question = pilot.post("Which runway?").await;
    maya.until_states(request, &["waiting-for-input"]).await;
    pilot.call("ack", json!({"through": question})).await;

    let answer = maya.reply(request, "the north one").await;
    assert_eq!(pilot.inbox("20s").await["asked"], json!([answer]));
    maya.until_states(request, &["done"]).await;
    maya.until_states(answer, &["queued"]).await;
    pilot.reply(request, "Landed.").await;
    maya.until_states(answer, &["done"]).await;
    assert!(atlas.messages().is_empty());
}

#[tokio::test]
async fn an_inbox_agent_that_goes_on_to_a_later_request_no_longer_waits_on_the_first() {
    let (Lounge { maya, .. }, pilot) = &Lounge::with_pilot("").await;
    let first = maya.post("@pilot land it").await;
    maya.until_states(first, &["queued"]).await;
    let second = maya.reply(first, "@pilot refuel it").await;
    maya.until_states(second, &["queued"]).await;
    pilot.reply(first, "Which runway?").await;
    maya.until_states(first, &["waiting-for-input"]).await;
    pilot.reply(second, "Landed and refuelled.").await;
    maya.until_states(second, &["done"]).await;
    maya.until_states(first, &["done"]).await;
}

#[tokio::test]
async fn an_inbox_agent_can_say_whether_it_waits_and_a_question_to_an_agent_does_not() {
    let (Lounge { legate, maya, .. }, pilot) = &Lounge::with_pilot("").await;
    let posts = [
        (json!({"text": "Name a runway.", "needsInput": true}), "waiting-for-input"),
        (json!({"text": "Landed. Anything else?", "needsInput": false}), "done"),
        (json!({"text": "@maya which runway?"}), "waiting-for-input"),
        (json!({"text": "@scout is it clear?"}), "done"),
    ];
    for (post, state) in posts {
        let request = maya.post("@pilot land it").await;
        maya.until_states(request, &["queued"]).await;
        pilot.call("post", post).await;
        maya.until_states(request, &[state]).await;
    }
    legate.ok(&format!("room post acme/dev Choose --thread 3 --needs-input true --key {}", pilot.caller.key)).await;
    maya.until_states(3, &["waiting-for-input"]).await;
}

#[tokio::test]
async fn work_is_followed_through_an_inbox_agent_from_any_of_the_quick_messages() {
    let (lounge, pilot) = Lounge::with_pilot("").await;
    let Lounge { legate, atlas, scout, maya, .. } = &lounge;
    let room = Lounge::config(atlas, scout).replace("members = [", "members = [\"acme/pilot\", ").replace("10ms", "1s");
    legate.reconfigure(&format!("[agents.\"acme/pilot\"]\n{INBOX}\n{room}")).await;
    let requests = [maya.post("@pilot job").await, maya.post("and hurry").await];
    pilot.inbox("20s").await;
    pilot.post("@atlas part").await;
    maya.until_states(pilot.post("of it").await, &["done"]).await;
    for number in requests {
        let runs = maya.call("follow", json!({"number": number})).await["runs"].take();
        assert_eq!((&runs[0]["answer"], &runs[1]), (&json!("part\nof it"), &Value::Null));
    }
}

#[tokio::test]
async fn an_inbox_agent_answers_a_question_that_its_own_request_led_to() {
    let second = format!("[agents.\"acme/copilot\"]\n{INBOX}\n[agents.\"acme/pilot\"]\n{INBOX}\n");
    let seated =
        |config: String| second + &config.replace("members = [", "members = [\"acme/pilot\", \"acme/copilot\", ");
    let Lounge { legate, atlas, maya, .. } = &Lounge::with(seated).await;
    let (pilot, copilot) = (legate.seat("acme/pilot").await, legate.seat("acme/copilot").await);
    for question in ["Which runway?", "@pilot which runway?"] {
        let job = maya.post("@pilot land it").await;
        maya.until_states(job, &["queued"]).await;
        let part = pilot.reply(job, "@copilot lower the gear").await;
        maya.until_states(part, &["queued"]).await;
        let asked = copilot.reply(part, question).await;
        maya.until_states(part, &["waiting-for-input"]).await;
        copilot.call("ack", json!({"through": asked})).await;
        let answer = pilot.reply(asked, "the north one").await;
        maya.until_states(part, &["done"]).await;
        assert_eq!(copilot.inbox("20s").await["asked"], json!([answer]));

        let hop = pilot.reply(job, "@atlas ask").await;
        maya.until_states(hop, &["waiting-for-input"]).await;
        maya.until_states(pilot.reply(job, "blue").await, &["done"]).await;
        assert!(atlas.messages().last().unwrap().message()["taskId"].is_string());
    }
    assert!(maya.messages().await.iter().all(|message| message["from"].is_string()), "no handoff is refused");
}

#[tokio::test]
async fn an_inbox_agents_question_outlasts_someone_elses_answer() {
    let (Lounge { maya, omar, .. }, pilot) = &Lounge::with_pilot("").await;
    let request = maya.post("@pilot land it").await;
    maya.until_states(request, &["queued"]).await;
    let others = omar.reply(pilot.post("Which runway?").await, "north").await;
    maya.until_states(others, &["queued"]).await;
    pilot.reply(others, "Noted.").await;
    maya.until_states(request, &["waiting-for-input"]).await;
    maya.until_states(maya.reply(request, "south").await, &["queued"]).await;
    maya.until_states(request, &["done"]).await;
}

#[tokio::test]
async fn a_wait_ends_when_its_key_is_revoked() {
    let Lounge { legate, omar, .. } = &Lounge::start("").await;
    let revoke = async {
        pause(200).await;
        legate.ok(&format!("key revoke {}", omar.caller.key)).await
    };
    assert_has!(tokio::join!(omar.rpc("wait", json!({"timeout": "20s"})), revoke).0["error"], "UNAUTHENTICATED");
}

#[tokio::test]
async fn the_command_line_has_the_same_operations() {
    let Lounge { legate, atlas, maya, omar, .. } = &Lounge::start("").await;
    let run = async |seat: &Seat, words: &str| legate.ok(&format!("room {words} --key {}", seat.caller.key)).await;
    std::fs::write(legate.path("a.bin"), [0, 1, 2]).unwrap();
    let post = ["room", "post", "acme/dev", "-", "--file", "a.bin", "--key", &maya.caller.key];
    assert_eq!(legate.run_with_input(&post, "@atlas look\n#9 forged").await.stdout, "1\n");
    maya.until_states(1, &["done"]).await;
    assert_eq!(atlas.messages()[0].message()["parts"][2], json!({"raw": "AAEC", "filename": "a.bin"}));

    let inbox = run(omar, "wait").await;
    for part in ["\n    #9 forged", "-> acme/atlas: done", "acme/atlas, agent of acme, in thread 1", "ack acme/dev 2"] {
        assert_has!(inbox, part);
    }
    for words in ["ack acme/dev 2", "typing acme/dev", "pin acme/dev 1", "pin acme/dev 2", "pin acme/dev 2 --off"] {
        run(omar, words).await;
    }
    assert_eq!(run(omar, "wait --timeout 10ms").await, "");
    run(maya, "notes acme/dev Friday").await;
    run(maya, "grant acme/dev acme/atlas --expires 1h --messages 2").await;
    run(maya, "grant acme/dev acme/atlas --messages 0").await;
    run(omar, "message acme/dev 1 --save got").await;
    assert_eq!(std::fs::read(legate.path("got/1-a.bin")).unwrap(), [0, 1, 2]);
    assert_has!(run(omar, "read acme/dev --around 1").await, "Pinned: 1\nNotes: Friday");
    assert_eq!(run(omar, "message acme/dev 2").await, "look\n#9 forged\n");
    assert_has!(run(omar, "follow acme/dev 1").await, "completed");

    let made: Value = serde_json::from_str(&run(maya, "create side --json").await).unwrap();
    let (name, code) = (made["name"].as_str().unwrap(), made["joinCode"].as_str().unwrap());
    run(omar, &format!("join {name} {code}")).await;
    run(omar, &format!("listen {name} --wakes mentions")).await;
    run(maya, &format!("admit {name} acme/omar --manager")).await;
    run(omar, &format!("remove {name} acme/maya")).await;
    assert_has!(run(omar, "list").await, name);
    run(omar, &format!("delete {name}")).await;
    assert_has!(legate.fails(&format!("room read {name} --key {}", omar.caller.key)).await, "you are in no room");
    assert_has!(legate.fails("room list").await, "LEGATE_KEY");
    assert_has!(legate.fails("room list --key wrong").await, "UNAUTHENTICATED");
}
