//! `legate room`: the room operations, through the gateway's front door, as the member whose key is given.

mod files;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::Options;
use super::call::gateway_url;
use super::output;
use crate::model::Principal;
use crate::rooms::{Inbox, Page, RoomInfo, Shown, Whole};
use crate::upstream::fetch_json;

const KEY_ADVICE: &str = "give a member's key with --key or LEGATE_KEY; `legate key create org/name` makes one";

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    operation: Operation,
    /// The member's key, or a run token. A public room can be read without one
    #[arg(long, global = true, env = "LEGATE_KEY", hide_env_values = true)]
    key: Option<String>,
    /// The gateway's address. With it, no configuration or master key is needed
    #[arg(long, global = true)]
    url: Option<String>,
    /// Trust only the certificate authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
}

/// Each is serialized as the operation `room_NAME` takes it.
#[derive(Subcommand, Serialize)]
#[serde(tag = "name", content = "params", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Operation {
    /// List your rooms
    List {},
    /// Say something
    Post {
        room: Principal,
        /// With -, it is read from standard input
        text: String,
        /// Reply to this message
        #[arg(long, value_name = "NUMBER")]
        thread: Option<u64>,
        /// Attach a file
        #[arg(long = "file", value_name = "FILE")]
        #[serde(skip)]
        files: Vec<PathBuf>,
        /// Any unique text. A retry with the same one posts nothing more
        #[arg(long, value_name = "ID")]
        message_id: Option<String>,
        /// As an agent: whether you wait for a person's answer [default: if the text ends in a question mark]
        #[arg(long, value_name = "BOOL")]
        needs_input: Option<bool>,
    },
    /// Wait until there is something for you, and show it
    Wait {
        /// [default: 25s]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<String>,
        /// Only in this room
        #[arg(long)]
        room: Option<Principal>,
        /// Wait until this member has spoken since you last did
        #[arg(long, value_name = "MEMBER", requires = "room")]
        answered_by: Vec<Principal>,
    },
    /// Take the messages up to a number out of your inbox
    Ack {
        room: Principal,
        /// The number of the last one that you have handled
        through: u64,
    },
    /// Show a room and its latest messages, or another part of its history
    Read {
        room: Principal,
        /// Only the thread of this message
        #[arg(long, value_name = "NUMBER")]
        thread: Option<u64>,
        /// The messages that follow this one
        #[arg(long, value_name = "NUMBER")]
        after: Option<u64>,
        /// The messages that lead up to this one
        #[arg(long, value_name = "NUMBER")]
        before: Option<u64>,
        /// This message, and those on both sides of it
        #[arg(long, value_name = "NUMBER")]
        around: Option<u64>,
        /// At most 100 [default: 50]
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Print one message whole
    Message {
        room: Principal,
        number: u64,
        /// Write its files into this folder
        #[arg(long, value_name = "FOLDER")]
        #[serde(skip)]
        save: Option<PathBuf>,
    },
    /// List the runs that a message has led to
    Follow { room: Principal, number: u64 },
    /// Say that more is coming
    Typing { room: Principal },
    /// Make a private room
    Create {
        name: String,
        /// Whom to invite
        members: Vec<Principal>,
    },
    /// Join a room with its code, or knock
    Join { room: Principal, code: Option<String> },
    /// Set what you wake for
    Listen {
        room: Principal,
        #[arg(long, value_parser = ["people", "mentions"])]
        wakes: Option<String>,
        /// Also wake for anything that is said after you have slept so long
        #[arg(long, value_name = "DURATION")]
        look: Option<String>,
    },
    /// Let someone in
    Admit {
        room: Principal,
        member: Principal,
        /// As a manager
        #[arg(long)]
        manager: bool,
    },
    /// Remove a member, refuse a knock, or leave
    Remove { room: Principal, member: Principal },
    /// Let an agent answer unasked, at your cost
    Grant {
        room: Principal,
        agent: Principal,
        /// At most 30d
        #[arg(long, value_name = "DURATION")]
        expires: Option<String>,
        /// How many it may post. 0 ends its grant
        #[arg(long)]
        messages: u32,
    },
    /// Pin a message
    Pin {
        room: Principal,
        number: u64,
        /// Unpin it
        #[arg(long = "off", action = clap::ArgAction::SetFalse)]
        pinned: bool,
    },
    /// Replace the notes that go to agents with each assignment
    Notes {
        room: Principal,
        /// With -, it is read from standard input
        text: String,
    },
    /// Delete all that was said in a room
    Delete { room: Principal },
}

pub(super) async fn run(Arguments { operation, key, url, ca }: Arguments, options: &Options) -> Result<()> {
    let request = request_for(&operation)?;
    let (path, body) = match key {
        Some(_) => ("/rpc".into(), Some(&request)),
        None => (public_path(&operation, &request["params"]).context(KEY_ADVICE)?, None),
    };
    let url = gateway_url(url.as_deref(), options).await? + &path;
    let mut response =
        fetch_json(&url, key.as_deref().unwrap_or_default(), ca.as_deref(), body).await.map_err(|cause| {
            if key.is_some() { anyhow!(cause) } else { anyhow!("{cause}; unless the room is public, {KEY_ADVICE}") }
        })?;
    if let Some(error) = response.pointer("/error/message").and_then(Value::as_str) {
        bail!("{error}");
    }
    let result = if key.is_some() { response.get_mut("result") } else { Some(&mut response) };
    let result = result.with_context(|| format!("{url} is no gateway's address"))?.take();
    if let Operation::Message { save: Some(folder), .. } = &operation {
        files::save(&result["parts"], folder)?;
    }
    if options.json { output::json(&result) } else { show(&operation, &result, options) }
}

/// Where a public room gives the operation's result to anyone.
fn public_path(operation: &Operation, params: &Value) -> Option<String> {
    match operation {
        Operation::Message { room, number, .. } => Some(format!("/rooms/{room}/{number}")),
        Operation::Read { room, .. } => {
            let numbers = params.as_object()?.iter().filter(|(_, value)| value.is_number());
            let query: Vec<_> = numbers.map(|(name, number)| format!("{name}={number}")).collect();
            Some(format!("/rooms/{room}?{}", query.join("&")))
        }
        _ => None,
    }
}

fn request_for(operation: &Operation) -> Result<Value> {
    let mut written = json!(operation);
    let mut params = written["params"].take();
    if params["text"] == "-" {
        params["text"] = std::io::read_to_string(std::io::stdin()).context("cannot read standard input")?.into();
    }
    if let Operation::Post { files, .. } = operation {
        params["files"] = files.iter().map(|path| files::attach(path)).collect::<Result<_>>()?;
    }
    let method = format!("room_{}", text_of(&written["name"]));
    Ok(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

fn show(operation: &Operation, result: &Value, options: &Options) -> Result<()> {
    let mut out = String::new();
    match operation {
        Operation::List {} => {
            let row = |room: &RoomInfo| [room.name.to_string(), room.last.to_string(), members(room)];
            let rooms = Vec::deserialize(&result["rooms"])?;
            return output::list(options, &rooms, ["ROOM", "LATEST", "MEMBERS"], row);
        }
        Operation::Follow { .. } => {
            let row = |run: &Value| ["agent", "taskId", "outcome", "answer"].map(|field| text_of(&run[field]).into());
            let runs = Vec::deserialize(&result["runs"])?;
            return output::list(options, &runs, ["AGENT", "TASK", "OUTCOME", "ANSWER"], row);
        }
        Operation::Post { .. } => writeln!(out, "{}", result["number"])?,
        Operation::Message { .. } => writeln!(out, "{}", Whole::deserialize(result)?.message.text)?,
        Operation::Create { .. } => write_room(&mut out, &RoomInfo::deserialize(result)?)?,
        Operation::Read { .. } => {
            let page = Page::deserialize(result)?;
            write_room(&mut out, &page.room)?;
            page.messages.iter().try_for_each(|message| write_message(&mut out, message))?;
        }
        Operation::Wait { .. } => write_inbox(&mut out, &Inbox::deserialize(result)?)?,
        Operation::Join { .. } if result["joined"] == false => output::note("You have knocked. A manager decides."),
        _ => output::note("Done."),
    }
    Ok(output::content(&out)?)
}

fn write_room(out: &mut String, room: &RoomInfo) -> std::fmt::Result {
    writeln!(out, "{}: {}", room.name, members(room))?;
    let details = [
        ("Join code", room.join_code.clone().unwrap_or_default()),
        ("Knocking", listed(&room.knocks)),
        ("Pinned", listed(&room.pins)),
        ("Notes", indented(&room.notes)),
    ];
    details.iter().filter(|(_, text)| !text.is_empty()).try_for_each(|(label, text)| writeln!(out, "{label}: {text}"))
}

fn write_inbox(out: &mut String, inbox: &Inbox) -> std::fmt::Result {
    for news in &inbox.rooms {
        writeln!(out, "{}", news.room)?;
        if news.missed > 0 {
            writeln!(out, "{} earlier messages have left your inbox. They are still in the room.", news.missed)?;
        }
        news.messages.iter().try_for_each(|message| write_message(out, message))?;
        writeln!(out, "\nWhen you have handled these: legate room ack {} {}", news.room, news.through)?;
    }
    match () {
        () if !inbox.silent.is_empty() => output::note(format_args!("No answer yet from {}.", listed(&inbox.silent))),
        () if inbox.rooms.is_empty() => output::note("Nothing new."),
        () => {}
    }
    Ok(())
}

fn write_message(out: &mut String, message: &Shown) -> std::fmt::Result {
    let Shown { number, thread, time, owner, alias, files, .. } = message;
    let remarks = [
        owner.as_ref().map(|owner| format!("agent of {owner}")),
        alias.as_ref().map(|alias| format!("for {alias:?}")),
        (thread != number).then(|| format!("in thread {thread}")),
        (*files > 0).then(|| format!("files: {files}")),
        message.is_cut.then(|| "cut short".into()),
    ];
    let remarks: String = remarks.iter().flatten().flat_map(|remark| [", ", remark]).collect();
    let from = message.from.as_ref().map_or("Legate", Principal::as_str);
    writeln!(out, "\n#{number} {time} {from}{remarks}\n    {}", indented(&message.text))?;
    message
        .assignments
        .iter()
        .try_for_each(|work| writeln!(out, "  -> {}: {}", work.agent, text_of(&json!(work.state))))
}

/// So that no line of a member's text can pass for the heading of a message.
fn indented(text: &str) -> String {
    text.replace('\n', "\n    ")
}

fn members(room: &RoomInfo) -> String {
    listed(room.members.iter().map(|member| match &member.owner {
        Some(owner) => format!("{} (agent of {owner})", member.name),
        None => member.name.to_string(),
    }))
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
