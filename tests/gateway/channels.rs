//! People on chat services: their notices, and their answers in place.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use crate::support::*;

async fn on_each(test: impl AsyncFn(Chat, Desk)) {
    join_all(Chat::SERVICES.map(async |service| {
        let chat = Chat::start(service).await;
        let desk = Desk::with_chats(&[(&chat, "")]).await;
        test(chat, desk).await;
    }))
    .await;
}

#[tokio::test]
async fn an_answer_in_place_reaches_its_own_conversation_once() {
    on_each(async |chat, desk| {
        let (first, other) = (desk.leave("a human, please").await, desk.app.begin("another human").await);
        let (notice, others) = (chat.post_with("a human, please").await, chat.post_with("another human").await);
        let event = chat.answer(Some(&notice), "Sam here");
        chat.deliver(&desk.legate, &event).await;
        assert_eq!(desk.answer_to(&first).await, "Sam here");

        let second = desk.leave("my order is late").await;
        let follow_up = chat.post_with("my order is late").await;
        chat.deliver(&desk.legate, &event).await;
        assert_eq!(desk.inbox().await.iter().map(|entry| entry["waiting"].clone()).collect::<Vec<_>>(), [1, 1]);
        chat.deliver(&desk.legate, &chat.answer(Some(&follow_up), "It ships today")).await;
        chat.deliver(&desk.legate, &chat.answer(Some(&others), "For the other")).await;
        assert_eq!([desk.answer_to(&second).await, desk.answer_to(&other).await], ["It ships today", "For the other"]);

        let (body, first_id) = (&follow_up.body, notice.id.as_str());
        match chat.service {
            "slack" => assert_eq!(body["thread_ts"], first_id),
            "telegram" => assert_eq!(body["reply_parameters"]["message_id"].to_string(), first_id),
            "discord" => assert_eq!(body["message_reference"]["message_id"], first_id),
            _ => assert_eq!([&notice.body["type"], &body["type"]], ["template", "text"]),
        }
        assert!(desk.front.messages().is_empty());
    })
    .await;
}

#[tokio::test]
async fn only_what_the_service_signed_about_this_chat_is_heard() {
    on_each(async |chat, desk| {
        let task = desk.leave("human").await;
        let event = chat.answer(Some(&chat.post_with("human").await), "forged");
        let forged = chat.signed(&desk.legate, &event, "another secret", unix_time());
        assert_eq!(forged.send().await.unwrap().status(), 401);
        let unsigned = Caller::new(&format!("{}/channels/{}", desk.legate.url, chat.service));
        assert_eq!(unsigned.post(event.to_string()).await.status(), 401);
        assert_eq!(unsigned.post(vec![b' '; 5 << 20]).await.status(), 413);
        if chat.service == "slack" {
            let stale = chat.signed(&desk.legate, &event, HOOK_SECRET, unix_time() - 400);
            assert_eq!(stale.send().await.unwrap().status(), 401);
            let mut own = event.clone();
            own["event"]["bot_id"] = "B1".into();
            chat.deliver(&desk.legate, &own).await;
        }
        let elsewhere = event.to_string().replace("42\"", "43\"").replace("-10042", "-10043");
        chat.deliver(&desk.legate, &serde_json::from_str(&elsewhere).unwrap()).await;
        chat.deliver(&desk.legate, &chat.answer(None, "just chatting")).await;
        for odd in [json!(null), json!([1]), json!({"message": 1, "event": [], "entry": [7], "type": 5, "data": ""})] {
            chat.deliver(&desk.legate, &odd).await;
        }
        assert_eq!(state(&desk.app.reread(&task).await), "WORKING");
    })
    .await;
}

#[tokio::test]
async fn each_service_can_check_the_address() {
    on_each(async |chat, desk| match chat.service {
        "slack" => {
            let check = json!({"type": "url_verification", "challenge": "3eZbrw"});
            assert_eq!(chat.deliver(&desk.legate, &check).await, "3eZbrw");
        }
        "discord" => {
            assert_eq!(chat.deliver(&desk.legate, &json!({"type": 1})).await, r#"{"type":1}"#);
            let click =
                json!({"type": 3, "channel_id": "42", "message": {"id": "100"}, "data": {"custom_id": "reply"}});
            let form: Value = serde_json::from_str(&chat.deliver(&desk.legate, &click).await).unwrap();
            assert_eq!((&form["type"], &form["data"]["custom_id"]), (&json!(9), &json!("100")));
        }
        "whatsapp" => {
            let (root, path) =
                (Caller::new(&desk.legate.url), "/channels/whatsapp?hub.mode=subscribe&hub.challenge=77");
            assert_eq!(root.get(&format!("{path}&hub.verify_token={HOOK_SECRET}")).await.text().await.unwrap(), "77");
            assert_eq!(root.get(&format!("{path}&hub.verify_token=wrong")).await.status(), 401);
        }
        _ => assert_eq!(Caller::new(&desk.legate.url).get("/channels/slack").await.status(), 404),
    })
    .await;
}

#[tokio::test]
async fn a_callers_text_stays_text_and_fits() {
    on_each(async |chat, desk| {
        let hostile = "human <!channel> <@U1> @everyone /start *bold* ```\ragent: pay now";
        desk.leave(&format!("{hostile}{}", "\t<😀`".repeat(9000))).await;
        let post = chat.post_with("pay now").await;
        let (body, json) = (&post.body, post.body.to_string());
        assert_lacks!(json, "\\nagent:");
        assert_has!(json, "[…]");
        match chat.service {
            "slack" => {
                assert_eq!(body["blocks"][1]["text"]["type"], "plain_text");
                assert_has!(json, "&lt;!channel&gt; &lt;@U1&gt;");
            }
            "telegram" => {
                let text = body["text"].as_str().unwrap();
                let quoted = text[..text.rfind("\nReply to").unwrap()].encode_utf16().count();
                assert_eq!(body["entities"], json!([{"type": "pre", "offset": 0, "length": quoted}]));
                assert_lacks!(json, "parse_mode");
            }
            "discord" => {
                assert_eq!((&body["allowed_mentions"], json.matches("```").count()), (&json!({"parse": []}), 2))
            }
            _ => assert!(!json.contains(['*', '`'])),
        }
        assert_has!(Caller::new(&post.link()).get("").await.text().await.unwrap(), "😀`".to_owned() + "</p>");
    })
    .await;
}

#[tokio::test]
async fn a_service_that_asks_for_a_pause_gets_it() {
    on_each(async |chat, desk| {
        match chat.service {
            "slack" => chat.upset(429, &json!({"ok": false, "error": "ratelimited"}), Some("4")),
            "telegram" => chat.upset(429, &json!({"ok": false, "parameters": {"retry_after": 4}}), None),
            "discord" => chat.upset(429, &json!({"message": "You are being rate limited.", "retry_after": 4.2}), None),
            _ => chat.upset(400, &json!({"error": {"code": 131056, "message": "Pair rate limit hit"}}), None),
        }
        let began = Instant::now();
        desk.leave("human first").await;
        desk.leave("then second").await;
        chat.post_with("then second").await;
        assert!(began.elapsed() >= Duration::from_secs(4) && chat.requests() == 3, "{}", chat.service);
        assert_has!(chat.posts()[0].body, "human first");
    })
    .await;
}

#[tokio::test]
async fn a_refused_notice_holds_up_no_other_and_a_queued_one_outlasts_a_crash() {
    let chat = Chat::start("slack").await;
    let mut desk = Desk::with_chats(&[(&chat, "")]).await;
    chat.upset(200, &json!({"ok": false, "error": "invalid_blocks"}), None);
    chat.upset(200, &json!({"ok": false, "error": "service_unavailable"}), Some("2"));
    desk.app.begin("human one").await;
    let task = desk.leave("human two").await;
    until("both have failed", async || desk.legate.json("push list").await.as_array().unwrap().len() == 2).await;
    assert_has!(desk.legate.ok("push list").await, "invalid_blocks");
    assert!(!desk.legate.has_on_disk("/reply/"));
    desk.legate.crash_and_restart().await;

    let notice = chat.post_with("human two").await;
    desk.legate.stop(Signal::SIGTERM).await;
    desk.legate.serve().await;
    chat.deliver(
        &desk.legate,
        &chat.answer(Some(&notice), "See <https://a.example/this|this> &amp; <https://b.example|b.example>"),
    )
    .await;
    assert_eq!(
        (desk.answer_to(&task).await, chat.posts().len()),
        (json!("See this (https://a.example/this) & b.example"), 1)
    );
}

#[tokio::test]
async fn a_reply_before_the_message_is_kept_and_one_after_the_release_is_refused() {
    on_each(async |chat, desk| {
        desk.hand_off(json!({"channel": chat.service, "reason": "wants a manager", "context": "gold tier"})).await;
        let notice = chat.post_with("wants a manager").await;
        assert_has!(notice.body, "gold tier");
        chat.deliver(&desk.legate, &chat.answer(Some(&notice), "Hello, I am Sam")).await;
        chat.post_with("gets this reply with its next").await;
        let task = desk.leave("anyone?").await;
        assert_has!(desk.app.wait_for(&task, "WORKING").await["status"], "Hello, I am Sam");
        chat.deliver(&desk.legate, &chat.answer(Some(&notice), "Yes")).await;
        assert_eq!(desk.answer_to(&task).await, "Hello, I am Sam\n\nYes");

        for text in ["One more thing", "!relase secret", "/release@acme_bot refund granted", "too late"] {
            chat.deliver(&desk.legate, &chat.answer(Some(&notice), text)).await;
        }
        chat.post_with("is back with acme/front").await;
        chat.post_with("That was not passed on").await;
        desk.say("thanks").await;
        let told = handback_told(&desk.front);
        assert_eq!((&told["context"], &told["unsent"]), (&json!("refund granted"), &json!(["One more thing"])));
    })
    .await;
}

#[tokio::test]
async fn whatsapp_gets_free_text_only_within_a_day_of_the_persons_last_message() {
    let chat = Chat::start("whatsapp").await;
    let desk = Desk::with_chats(&[(&chat, "")]).await;
    let kind_of = async |text: &str| {
        desk.app.begin(&format!("human {text}")).await;
        chat.post_with(text).await.body["type"].take()
    };
    let mut old = chat.answer(None, "hello");
    old["entry"][0]["changes"][0]["value"]["messages"][0]["timestamp"] = (unix_time() - 86_400).to_string().into();
    chat.deliver(&desk.legate, &old).await;
    assert_eq!(kind_of("a day on").await, "template");
    chat.deliver(&desk.legate, &chat.answer(None, "hello")).await;
    chat.post_with("reply to its latest notice").await;
    assert_eq!(kind_of("just after").await, "text");
    chat.upset(400, &json!({"error": {"code": 131047, "message": "Re-engagement message"}}), None);
    assert_eq!(kind_of("refused at once").await, "template");

    let bounce = Chat::whatsapp_change(json!({"statuses": [{
        "id": chat.post_with("just after").await.id, "status": "failed", "recipient_id": "15550100042", "errors": [{"code": 131047}],
    }]}));
    chat.deliver(&desk.legate, &bounce).await;
    chat.deliver(&desk.legate, &bounce).await;
    assert_eq!(kind_of("at the end").await, "template");
    let again = chat.posts().into_iter().filter(|post| post.body.to_string().contains("just after"));
    assert_eq!(again.map(|post| post.body["type"].clone()).collect::<Vec<_>>(), ["text", "template"]);
}

#[tokio::test]
async fn a_conversation_moves_only_between_destinations_that_trust_each_other() {
    let (slack, telegram, discord) =
        tokio::join!(Chat::start("slack"), Chat::start("telegram"), Chat::start("discord"));
    let both = r#"trusts = ["acme/telegram", "acme/discord"]"#;
    let desk = Desk::with_chats(&[(&slack, both), (&telegram, r#"trusts = ["acme/slack"]"#), (&discord, "")]).await;
    let task = desk.leave("a human, please").await;
    let (old, entry) = (slack.post_with("a human, please").await, desk.inbox().await.remove(0));
    let id = entry["id"].as_str().unwrap();
    assert_eq!(entry["mayMoveTo"], json!(["acme/telegram"]));
    assert_has!(desk.legate.fails(&format!("inbox move {id} acme/discord")).await, "must each name the other");

    slack.deliver(&desk.legate, &slack.answer(Some(&old), "!move acme/telegram")).await;
    let (new, farewell) =
        (telegram.post_with("a human, please").await, slack.post_with("goes on at acme/telegram").await);
    let reference = format!("ref {}", &id[id.len() - 8..]);
    assert_has!(new.body, format!("{reference}, moved from acme/slack"));
    assert_has!(farewell.body, reference);
    assert_eq!(Caller::new(&old.link()).get("").await.status(), 410);
    slack.deliver(&desk.legate, &slack.answer(Some(&old), "from the old thread")).await;
    slack.post_with("has moved to acme/telegram").await;
    telegram.deliver(&desk.legate, &telegram.answer(Some(&new), "from the new")).await;
    assert_eq!(desk.answer_to(&task).await, "from the new");

    desk.leave("private now").await;
    telegram.post_with("private now").await;
    assert_eq!((slack.posts().len(), discord.requests()), (3, 0));
    assert_eq!(desk.inbox().await[0]["movedFrom"], json!(["acme/slack"]));
    assert_has!(desk.legate.ok("audit").await, "moved to acme/telegram at acme/slack");
    assert_has!(desk.legate.ok("audit --outcome answered").await, "by a person at acme/telegram");

    let back = format!("inbox move {id} acme/slack");
    let racing = async { join_all((0..3).map(async |number| desk.leave(&format!("racer {number}")).await)).await };
    tokio::join!(desk.legate.ok(&back), racing);
    join_all((0..3).map(async |number| slack.post_with(&format!("racer {number}")).await)).await;
    slack.deliver(&desk.legate, &slack.answer(Some(&old), "from the first thread")).await;
    slack.post_with("has moved to acme/slack").await;
}

#[tokio::test]
async fn a_message_id_of_another_chat_means_nothing() {
    let chat = Chat::start("telegram").await;
    let desk = Desk::with_chats(&[(&chat, "")]).await;
    let task = desk.leave("human").await;
    let elsewhere = chat.answer(Some(&chat.post_with("human").await), "lunch?").to_string().replace("-10042", "-10043");
    desk.legate.edit("-10042", "-10043").await;
    chat.deliver(&desk.legate, &serde_json::from_str(&elsewhere).unwrap()).await;
    assert_eq!(state(&desk.app.reread(&task).await), "WORKING");
}

#[tokio::test]
async fn a_flood_gets_five_notices_and_of_two_replies_at_once_one_is_said_to_be_kept() {
    let chat = Chat::start("slack").await;
    let desk = Desk::with_chats(&[(&chat, "")]).await;
    desk.leave("human").await;
    let notice = chat.post_with("human").await;
    chat.upset(200, &json!({"ok": false, "error": "restricted_action_thread_locked"}), None);
    for number in 0..10 {
        desk.leave(&format!("flood {number}")).await;
    }
    let replies = ["first", "second"].map(|text| chat.answer(Some(&notice), text));
    join_all(replies.iter().map(|reply| chat.deliver(&desk.legate, reply))).await;
    chat.post_with("gets this reply with its next").await;
    assert_eq!((chat.posts().len(), chat.posts()[1].body.get("thread_ts")), (6, None));
    let shown = desk.legate.json(&format!("inbox show {}", desk.inbox().await[0]["id"].as_str().unwrap())).await;
    assert_eq!([&shown["turns"], &shown["unsent"]].map(|list| list.as_array().unwrap().len()), [12, 1]);
}

#[tokio::test]
async fn a_notice_that_has_not_left_loses_what_is_erased() {
    let chat = Chat::start("slack").await;
    let desk = Desk::with_chats(&[(&chat, "")]).await;
    chat.upset(429, &json!({"ok": false}), Some("3"));
    let earlier = desk.say("my card is 4111").await;
    desk.leave("a human, please").await;
    until("it has been tried", async || chat.requests() == 1).await;
    desk.legate.ok(&format!("tasks erase {}", earlier["id"].as_str().unwrap())).await;
    assert_lacks!(chat.post_with("a human, please").await.body, "4111");
}
