//! `legate call`: sends one message through the gateway's front door, as any caller would.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::StreamExt;

use super::arguments::{Call, Options};
use super::connect::connect;
use super::output;
use crate::admin::AdminClient;
use crate::config::{Config, Kind, Span};
use crate::model::{Pattern, Principal};
use crate::protocol::{Encode, Event, Message, TaskState, Text, Version};
use crate::upstream::{Exchange, Fault, stream_message};
use crate::vault::KeyTerms;

/// A key is needed only until the call is admitted.
const PASSING_KEY_LIFE: Span = Span(Duration::from_mins(1));

pub(super) async fn run(call: Call, options: &Options) -> Result<ExitCode> {
    let given_key = call.key.clone().filter(|_| call.caller.is_none());
    let url = format!("{}/agents/{}/", gateway_url(call.url.as_deref(), options).await?, call.agent);
    let (task_id, context_id) = (call.task.as_deref().map(Text::from), call.context.as_deref().map(Text::from));
    let message = Message { task_id, context_id, ..call.text.as_str().into() };
    if let Some(key) = given_key {
        return show(send(&url, &key, call.ca.as_deref(), message)?, options).await;
    }

    let admin = connect(options)?;
    let home = admin.ask(admin.client.whoami()).await?.scope.org.unwrap_or_else(|| home_of(&call.agent, options));
    let caller = call.caller.map_or_else(|| format!("{home}/operator").parse(), Ok)?;
    if caller.is_anonymous() {
        return show(send(&url, "", call.ca.as_deref(), message)?, options).await;
    }
    let passing = admin
        .ask(admin.client.key_create(caller, KeyTerms { expires: Some(PASSING_KEY_LIFE), ..KeyTerms::default() }))
        .await?;
    let shown = async { show(send(&url, &passing.key, call.ca.as_deref(), message)?, options).await }.await;
    // It expires anyway, and the answer matters more.
    let _ = admin.client.key_revoke(passing.record.id).await;
    shown
}

/// With no final slash. Unless it is given, the admin API is asked.
pub(super) async fn gateway_url(given: Option<&str>, options: &Options) -> Result<String> {
    if let Some(url) = given {
        return Ok(url.trim_end_matches('/').into());
    }
    let admin = connect(options)?;
    match options.admin_url {
        Some(_) => Ok(admin.ask(admin.client.whoami()).await?.public_url),
        None => admin.ask(admin.client.gateway_url()).await,
    }
}

/// The organization that an agent is called from by default: its own, or for a peer the first that it admits.
fn home_of(agent: &Principal, options: &Options) -> Text {
    let config = Config::load(options.file()).ok();
    let peer = config.as_ref().and_then(|config| config.agents.get(agent)).filter(|entry| entry.kind == Kind::Peer);
    peer.and_then(|peer| peer.inbound.iter().find_map(Pattern::org)).unwrap_or(agent.org()).into()
}

pub(super) fn send(url: &str, key: &str, ca: Option<&Path>, message: Message) -> Result<Exchange> {
    stream_message(url, key, ca, message).map_err(|cause| anyhow!(cause))
}

pub(super) fn explain(fault: Fault) -> anyhow::Error {
    match fault {
        Fault::Answered(error) => anyhow!(error),
        other => anyhow!("the call to the gateway failed: {other}"),
    }
}

async fn show(mut exchange: Exchange, options: &Options) -> Result<ExitCode> {
    let mut screen = Screen::default();
    while let Some(event) = exchange.events.next().await {
        let event = event.map_err(explain).inspect_err(|_| _ = screen.end_line())?;
        screen.task = event.ids().0.into();
        screen.state = event.status().map(|status| status.state).or(screen.state);
        if options.json {
            output::line(String::from_utf8_lossy(&event.to_json(Version::V1_0)))?;
        } else {
            screen.show(&event)?;
        }
    }
    screen.end_line()?;
    match screen.state {
        None | Some(TaskState::Completed) => Ok(ExitCode::SUCCESS),
        Some(state) if state.is_interrupted() => {
            output::note(format_args!("The task is {state}. Answer it with --task {}", screen.task));
            Ok(ExitCode::SUCCESS)
        }
        Some(state) => bail!("task {} is {state}", screen.task),
    }
}

#[derive(Default)]
struct Screen {
    task: Text,
    state: Option<TaskState>,
    /// The artifact whose line is unfinished.
    open_line: Option<Text>,
}

impl Screen {
    /// Artifacts, replies and questions are the result. Notes on progress are not.
    fn show(&mut self, event: &Event) -> std::io::Result<()> {
        let is_result =
            event.status().is_none_or(|status| status.state == TaskState::Completed || status.state.is_interrupted());
        let (text, source) = match event {
            Event::Artifact(update) => (update.artifact.parts.describe(), update.artifact.artifact_id.clone()),
            Event::Message(message) => (message.parts.describe(), message.message_id.clone()),
            Event::Task(task) if task.status.state.ends_run() => (task.to_text(), task.id.clone()),
            _ => (
                event
                    .status()
                    .and_then(|status| status.message.as_ref())
                    .map(|note| note.parts.describe())
                    .unwrap_or_default(),
                Text::default(),
            ),
        };
        if text.is_empty() {
            return Ok(());
        }
        if self.open_line.as_ref() != Some(&source) {
            self.end_line()?;
        }
        if is_result {
            self.open_line = (!text.ends_with('\n')).then_some(source);
            return output::content(&text);
        }
        output::note(text);
        Ok(())
    }

    fn end_line(&mut self) -> std::io::Result<()> {
        self.open_line.take().map_or(Ok(()), |_| output::content("\n"))
    }
}
