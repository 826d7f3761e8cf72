//! `legate inbox`. The doc comments are the help text.

use anyhow::Result;
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::arguments::Options;
use super::connect::connect;
use super::output;
use crate::admin::AdminClient;
use crate::broker::Conversation;
use crate::model::{Id, Principal};

#[derive(Subcommand)]
pub(super) enum Action {
    /// Read a handoff's reason and recent conversation
    Show { id: Id },
    /// Answer the messages that wait for a person
    Reply {
        id: Id,
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        text: String,
    },
    /// Go on at another chat destination. The two must trust each other
    Move { id: Id, destination: Principal },
    /// Give the conversation back to its first agent
    Release {
        id: Id,
        /// What that agent is told with its next message
        #[arg(long, value_name = "TEXT")]
        context: Option<String>,
    },
}

pub(super) async fn run(action: Option<Action>, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    match action {
        None => {
            let header = ["ID", "CALLER", "AGENT", "TO", "SINCE", "WAITING", "REASON"];
            output::list(options, &admin.ask(admin.client.inbox_list(None, usize::MAX)).await?, header, |entry| {
                let reason = format!("{:.60}", entry.reason.replace(char::is_control, " "));
                let [caller, agent] = [&entry.caller, &entry.agent].map(ToString::to_string);
                [
                    entry.id.to_string(),
                    caller,
                    agent,
                    entry.destination.as_ref().map_or_else(|| entry.to.to_string(), |at| format!("{} {at}", entry.to)),
                    entry.since.to_string(),
                    entry.waiting.to_string(),
                    reason,
                ]
            })
        }
        Some(Action::Show { id }) => {
            let conversation = admin.ask(admin.client.inbox_get(id)).await?;
            if options.json { output::json(&conversation) } else { Ok(output::content(&describe(&conversation))?) }
        }
        Some(Action::Reply { id, text }) => {
            let count = admin.ask(admin.client.inbox_reply(id, text)).await?;
            let said = match count {
                0 => "No message is waiting, so the caller gets this reply with its next one.".into(),
                _ => format!("Messages answered: {count}."),
            };
            output::done(options, &json!({"answered": count}), said)
        }
        Some(Action::Move { id, destination }) => {
            admin.ask(admin.client.inbox_move(id, destination.clone())).await?;
            output::done(options, &json!({"destination": destination}), format_args!("It goes on at {destination}."))
        }
        Some(Action::Release { id, context }) => {
            admin.ask(admin.client.inbox_release(id, context)).await?;
            output::done(options, &json!({"released": true}), "The conversation is back with its agent.")
        }
    }
}

fn describe(Conversation { entry, context, turns, unsent }: &Conversation) -> String {
    let given = [("reason", &entry.reason), ("context", context)].into_iter().filter(|(_, text)| !text.is_empty());
    let lines = given.chain(turns.iter().map(|turn| (turn.from.as_str(), &turn.text)));
    let lines = lines.chain(unsent.iter().map(|text| ("unsent", text)));
    // Indented, so that a caller's line cannot pass for the agent's.
    lines.map(|(label, text)| format!("{label:8} {}\n", text.trim_end().replace('\n', "\n         "))).collect()
}
