//! More calls, made without a word, so that the console has something to show. Each goes through the front door.

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use jsonrpsee::core::client::ClientT;
use jsonrpsee::http_client::HttpClient;
use serde_json::{Map, Value, json};

use crate::admin::AdminClient;
use crate::cli::arguments::Options;
use crate::cli::call;
use crate::cli::connect::connect;
use crate::gateway::Gateway;
use crate::protocol::{Message, TaskState};
use crate::upstream::Fault;

/// A caller, an agent, and what the caller says to it, turn by turn.
const CONVERSATIONS: [(&str, &str, &[&str]); 12] = [
    ("acme/ci", "acme/deployer", &["Deploy search to staging.", "Deploy checkout to production on Friday."]),
    ("acme/release-bot", "acme/deployer", &["Deploy the new docs site."]),
    (
        "acme/ci",
        "acme/coordinator",
        &["Move the logs to a public bucket on 2 servers.", "Add 4 servers for the queue."],
    ),
    ("globex/buyer", "acme/coordinator", &["Host the SSPL database on 6 servers.", "Run the cache on 3 servers."]),
    (
        "initech/planner",
        "acme/coordinator",
        &["Run payroll on 8 servers.", "Share one root password on 2 servers.", "Archive on 1 server."],
    ),
    ("hooli/app", "acme/coordinator", &["Run the video encoder on 40 servers."]),
    ("hooli/app", "acme/support", &["What are your opening hours?"]),
    ("acme/intern", "acme/licensing", &["May we ship AGPL code?"]),
    ("globex/sam", "acme/support", &["How do I reset my password?", "Where is the status page?"]),
    ("initech/peter", "acme/support", &["Where is the status page?", "Can you send me invoice 2041 again?"]),
    (
        "initech/joanna",
        "acme/support",
        &["What are your opening hours?", "Our contract ends in March. Can I talk to a person about renewing?"],
    ),
    (
        "globex/maria",
        "acme/support",
        &[
            "How do I reset my password?",
            "That worked, thanks. Where is the status page?",
            "It shows that Tuesday's outage lasted four hours. We would like a refund for that day.",
        ],
    ),
];

const ROOM: &str = "acme/dev";

/// A member of the room, and what it posts.
const POSTS: [(&str, &str); 4] = [
    ("acme/ravi", "@deployer Deploy billing to production on Friday."),
    ("acme/lena", "@deployer Deploy the status page."),
    ("acme/omar", "@atlas Write the release notes for search."),
    ("acme/maya", "@coordinator Check running search on 5 servers; then @deployer deploy search to staging."),
];

pub(super) async fn fill(acme: &Gateway, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    let credit = "25".parse().map_err(anyhow::Error::msg)?;
    admin.ask(admin.client.credit_add("initech".into(), credit, Some("Trial".into()))).await?;
    for (member, text) in POSTS {
        operate(acme, member, "room_post", json!({"room": ROOM, "text": text})).await?;
    }
    let notes = "Every release needs its notes. Maya decides what ships.";
    operate(acme, "acme/maya", "room_notes", json!({"room": ROOM, "text": notes})).await?;
    operate(acme, "acme/maya", "room_pin", json!({"room": ROOM, "number": 1})).await?;
    try_join_all(CONVERSATIONS.map(|(caller, agent, turns)| converse(acme, caller, agent, turns))).await.map(drop)
}

async fn operate(acme: &Gateway, member: &str, method: &str, params: Value) -> Result<()> {
    let key = format!("Bearer {}", acme.create_key(member, None).await?);
    let headers = HeaderMap::from_iter([(AUTHORIZATION, key.parse()?)]);
    let client = HttpClient::builder().set_headers(headers).build(format!("{}/rpc", acme.url()))?;
    let params: Map<String, Value> = serde_json::from_value(params)?;
    Ok(client.request::<Value, _>(method, params).await.map(drop)?)
}

async fn converse(acme: &Gateway, caller: &str, agent: &str, turns: &[&str]) -> Result<()> {
    let (url, key) = (acme.agent_url(agent)?, acme.create_key(caller, None).await?);
    for (number, text) in (1..).zip(turns) {
        let message = Message { context_id: Some("demo".into()), ..(*text).into() };
        let mut events = call::send(&url, &key, None, message)?.events;
        while let Some(event) = events.next().await {
            match event {
                // A last turn may wait for a person. A caller that hangs up cancels nothing.
                Ok(event)
                    if number == turns.len()
                        && event.status().is_some_and(|status| status.state == TaskState::Working) =>
                {
                    break;
                }
                Ok(_) | Err(Fault::Answered(_)) => {}
                Err(fault) => return Err(call::explain(fault)),
            }
        }
    }
    Ok(())
}
