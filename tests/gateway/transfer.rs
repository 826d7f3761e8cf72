//! Transfers, in which the first agent drops out.

use crate::support::*;

const ABROAD: &str = r#"handoff = ["agent"]
[orgs.acme]
federates_with = ["globex"]
[orgs.globex]
federates_with = ["acme"]
[agents."globex/expert"]
url = "{expert}"
inbound = ["acme/front"]
price = "0.1"
"#;

fn transfer_to(agent: &str) -> Value {
    json!({"channel": "agent", "agent": agent, "mode": "transfer"})
}

#[tokio::test]
async fn the_caller_pays_the_target_no_more_than_before_and_gets_only_that_conversation() {
    let desk = Desk::start(ABROAD).await;
    desk.hand_off(transfer_to("acme/expert")).await;
    let task = desk.say("hello").await;
    assert_eq!(
        (answer_text(&task).as_str(), &task["metadata"]["urn:legate:price:1"]["amount"]),
        ("hello", &json!("0.25"))
    );
    assert_eq!(desk.expert.messages()[0].standing(), ["acme/app", "acme/app", "0"]);
    let usage = desk.legate.json("usage").await;
    assert_eq!([&usage[0]["agent"], &usage[0]["amount"], &usage[1]["amount"]], ["acme/expert", "0.25", "0.25"]);

    let (there, inner) = (desk.app.at("acme/expert"), desk.legate.json("tasks --agent acme/expert").await[0].take());
    assert_eq!(reason(&there.send("hello").await), "INBOUND_DENIED");
    assert_eq!(reason(&there.rpc("GetTask", json!({"id": inner["id"]})).await), "INBOUND_DENIED");
    desk.app.task("elsewhere").await;
    assert_eq!(desk.expert.messages().len(), 1);

    desk.within(&desk.expert, "handoff_release", json!({})).await;
    desk.say("back").await;
    assert_eq!(handback_told(&desk.front)["releasedBy"], "receiver");
}

#[tokio::test]
async fn another_organizations_agent_must_opt_in_and_can_opt_out_again() {
    let desk = Desk::start(ABROAD).await;
    assert!(desk.within(&desk.front, "handoff_request", transfer_to("globex/expert")).await["error"].is_object());
    assert!(desk.inbox().await.is_empty() && desk.legate.outcomes().await.contains(&"INBOUND_DENIED".into()));

    desk.legate.edit("price = \"0.1\"", "price = \"0.1\"\naccept_transfers_from = [\"acme/*\"]").await;
    desk.hand_off(transfer_to("globex/expert")).await;
    assert_eq!(desk.say("hello").await["metadata"]["urn:legate:price:1"]["amount"], "0.1");
    desk.legate.edit("accept_transfers_from", "# accept_transfers_from").await;
    assert_eq!(
        reason(&desk.app.rpc("SendMessage", json!({"message": Desk::turn("hello")})).await),
        "AGENT_UNAVAILABLE"
    );
    assert_eq!(desk.expert.messages().len(), 1);
}

#[tokio::test]
async fn a_caller_whose_credit_is_spent_is_told_so_after_a_transfer() {
    let desk = Desk::start(&ABROAD.replace("[orgs.acme]", "[orgs.acme]\nprepaid = true")).await;
    desk.legate.ok("credit add acme 0.25").await;
    desk.hand_off(transfer_to("acme/expert")).await;
    assert_eq!(reason(&desk.app.rpc("SendMessage", json!({"message": Desk::turn("hello")})).await), "PAYMENT_REQUIRED");
}

#[tokio::test]
async fn a_transfer_keeps_the_tools_of_its_edge() {
    let desk = Desk::start("handoff = [\"agent\"]\ndelegates = { \"acme/expert\" = { tools = [\"read\"] } }").await;
    desk.hand_off(transfer_to("acme/expert")).await;
    desk.say("hello").await;
    assert_eq!(desk.expert.messages()[0].header("legate-tools"), Some("read"));
}
