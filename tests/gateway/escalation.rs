//! Handoffs that the gateway makes by itself.

use crate::support::*;

#[tokio::test]
async fn a_keyword_is_a_whole_word_in_any_case_and_its_message_never_reaches_the_agent() {
    let desk = Desk::start(r#"escalate = [{ keywords = ["refund", "große Sorge"], to = "owner_inbox" }]"#).await;
    for text in ["refundable", "prefund", "große", "große neue Sorge"] {
        assert_eq!(answer_text(&desk.app.task(text).await), text);
    }
    for text in ["A REFUND, now!", "(refund)", "GROSSE\n sorge"] {
        desk.app.begin(text).await;
    }
    let inbox = desk.inbox().await;
    assert_eq!((inbox.len(), desk.front.messages().len()), (3, 4));
    assert_eq!((&inbox[0]["reason"], &inbox[0]["waiting"]), (&json!("The caller wrote \"refund\"."), &json!(1)));

    let mut later = message("and another thing");
    later["contextId"] = inbox[0]["contextId"].clone();
    desk.app.result("SendMessage", json!({"message": later, "configuration": {"returnImmediately": true}})).await;
    assert_eq!(
        desk.legate.json(&format!("inbox reply {} Done", inbox[0]["id"].as_str().unwrap())).await["answered"],
        2
    );
}

#[tokio::test]
async fn unresolved_turns_count_in_a_row_and_anew_after_a_release() {
    let desk = Desk::start(r#"escalate = [{ unresolved_turns = 3, to = "acme/expert" }]"#).await;
    for text in ["fail", "reject", "fine", "fail"] {
        desk.say(text).await;
    }
    let asking = desk.say("ask").await;
    desk.app.reply(&asking, "ask").await;
    assert!(desk.expert.messages().is_empty());
    assert_eq!(answer_text(&desk.app.reply(&asking, "at last").await["result"]["task"]), "at last");
    assert_eq!(handoff_told(&desk.expert)["reason"], "3 turns in a row were not resolved.");

    for text in ["fail", "fail", "fail"] {
        desk.say(text).await;
    }
    desk.legate.ok(&format!("inbox release {}", desk.inbox().await[0]["id"].as_str().unwrap())).await;
    desk.say("hello").await;
    assert_eq!((desk.front.messages().len(), desk.expert.messages().len()), (7, 4));
}

#[tokio::test]
async fn a_message_that_is_refused_escalates_nothing() {
    let desk =
        Desk::start("escalate = [{ keywords = [\"help\"], to = \"owner_inbox\" }]\n[orgs.acme]\nprepaid = true").await;
    assert_eq!(reason(&desk.app.send("help").await), "PAYMENT_REQUIRED");
    assert!(desk.inbox().await.is_empty());
}

#[tokio::test]
async fn messages_that_escalate_together_share_one_handoff_and_no_handback_is_lost() {
    let desk = Desk::start(r#"escalate = [{ keywords = ["tax"], to = "acme/expert" }]"#).await;
    futures_util::future::join_all((0..4).map(|_| desk.say("tax"))).await;
    let got = desk.expert.messages();
    assert!(got.len() == 4 && got.iter().all(|run| run.message()["contextId"] == got[0].message()["contextId"]));
    desk.within(&desk.expert, "handoff_release", json!({"values": {"verified": true}})).await;
    for text in ["tax", "/release", "hello"] {
        desk.say(text).await;
    }
    assert_eq!(handback_told(&desk.front)["values"], json!({"verified": true}));
}

#[tokio::test]
async fn an_escalation_that_policy_refuses_does_not_take_the_conversation() {
    let desk = Desk::start(r#"escalate = [{ keywords = ["tax"], to = "acme/expert" }]"#).await;
    desk.legate.edit("inbound = [\"acme/front\"]", "inbound = []").await;
    assert_eq!(reason(&desk.app.rpc("SendMessage", json!({"message": Desk::turn("tax")})).await), "AGENT_UNAVAILABLE");
    assert_eq!(answer_text(&desk.say("hello").await), "hello");
}
