//! The commands that read or tend what the store holds: `tasks`, `audit`, `push` and `backup`.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use super::arguments::{Audit, Options, Push, TaskAction, Tasks};
use super::connect::connect;
use super::output;
use crate::admin::{AdminClient, TaskFilter};
use crate::broker::Erasure;
use crate::model::Money;
use crate::store::RunQuery;

pub(super) async fn tasks(Tasks { action, caller, agent, state, limit }: Tasks, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    match action {
        None => {
            let tasks = admin.ask(admin.client.task_list(TaskFilter { caller, agent, state, limit })).await?;
            output::list(options, &tasks, ["ID", "CALLER", "AGENT", "STATE", "UPDATED"], |task| {
                [
                    task.id.to_string(),
                    task.caller.to_string(),
                    task.agent.to_string(),
                    task.state.to_string(),
                    task.updated.to_string(),
                ]
            })
        }
        // `tasks --agent A erase --caller C` would erase more than it seems to.
        Some(_) if caller.is_some() || agent.is_some() || state.is_some() => {
            bail!("--caller, --agent and --state filter only the list")
        }
        Some(TaskAction::Show { id }) => Ok(output::line(admin.ask(admin.client.task_get(id)).await?)?),
        Some(TaskAction::Cancel { id }) => {
            let state = admin.ask(admin.client.task_cancel(id)).await?;
            output::done(options, &json!({"state": state}), format_args!("The task is {state}."))
        }
        Some(TaskAction::Erase { id, caller }) => {
            let Some(erasure) = id.map(Erasure::Task).or(caller.map(Erasure::Caller)) else {
                bail!("name a task, or --caller")
            };
            let count = admin.ask(admin.client.task_erase(erasure)).await?;
            if let (Some(id), 0) = (id, count) {
                bail!("there is no task {id}; `legate tasks` lists them");
            }
            output::done(options, &json!({"erased": count}), format_args!("Tasks erased: {count}."))
        }
    }
}

pub(super) async fn audit(
    Audit { caller, agent, outcome, since, until, limit }: Audit,
    options: &Options,
) -> Result<()> {
    let admin = connect(options)?;
    let entries = admin
        .ask(admin.client.audit(RunQuery { caller, agent, outcome, since, until, limit, ..RunQuery::default() }))
        .await?;
    output::list(
        options,
        &entries,
        ["STARTED", "CALLER", "AGENT", "REQUESTER", "DEPTH", "OUTCOME", "MS", "CHARGE", "STEP"],
        |entry| {
            [
                entry.started.to_string(),
                entry.caller.to_string(),
                entry.agent.to_string(),
                entry.requester.to_string(),
                entry.depth.to_string(),
                output::or(entry.outcome, "open"),
                output::or(entry.ended.map(|ended| ended.since(entry.started).as_millis()), ""),
                if entry.charged { entry.price } else { Money::ZERO }.to_string(),
                output::or(entry.step.as_ref(), ""),
            ]
        },
    )
}

pub(super) async fn push(command: Push, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    match command {
        Push::List { limit } => {
            let deliveries = admin.ask(admin.client.push_list(limit)).await?;
            output::list(options, &deliveries, ["ID", "TASK", "RECEIVER", "ATTEMPTS", "NEXT", "ERROR"], |delivery| {
                let (id, task, attempts) =
                    (delivery.id.to_string(), output::or(delivery.task, ""), delivery.attempts.to_string());
                [
                    id,
                    task,
                    delivery.receiver.clone(),
                    attempts,
                    output::or(delivery.next_attempt, "given up"),
                    delivery.error.clone(),
                ]
            })
        }
        Push::Retry { id, .. } => {
            let count = admin.ask(admin.client.push_retry(id)).await?;
            if let (Some(id), 0) = (id, count) {
                bail!("there is no failed delivery {id}; `legate push list` shows them");
            }
            output::done(options, &json!({"retried": count}), format_args!("Deliveries being tried again: {count}."))
        }
    }
}

pub(super) async fn backup(path: &Path, options: &Options) -> Result<()> {
    let (admin, path) = (connect(options)?, std::path::absolute(path)?);
    admin.ask(admin.client.backup(path.clone())).await?;
    output::done(
        options,
        &json!({"path": path}),
        format_args!("Wrote {}. It opens only with the present master key.", path.display()),
    )
}
