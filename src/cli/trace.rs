//! `legate trace`.

use anyhow::Result;

use super::arguments::Options;
use super::connect::connect;
use super::output;
use crate::admin::{AdminClient, AuditEntry};
use crate::model::{Id, Money, Timestamp};

pub(super) async fn run(task: Id, options: &Options) -> Result<()> {
    let admin = connect(options)?;
    let runs = admin.ask(admin.client.trace(task)).await?;
    if options.json {
        return output::json(&runs);
    }
    let mut rows = Vec::new();
    for root in runs.iter().filter(|run| runs.iter().all(|other| Some(&other.run) != run.parent.as_ref())) {
        draw(&runs, root, format!("{} -> ", root.caller), "", &mut rows);
    }
    output::list(options, &rows, ["AGENT", "OUTCOME", "MS", "COST", "TASK"], Clone::clone)?;
    Ok(output::line(format_args!("Total cost: {}", runs.iter().map(cost).sum::<Money>()))?)
}

/// `branch` stands before this run's name, and `trunk` before the branches beneath it.
fn draw(all: &[AuditEntry], run: &AuditEntry, branch: String, trunk: &str, rows: &mut Vec<[String; 5]>) {
    let note = |text: Option<String>| text.map(|text| format!(" ({text})")).unwrap_or_default();
    rows.push([
        format!("{branch}{}{}", run.agent, note(run.step.as_ref().map(|step| format!("step {step}")))),
        output::or(run.outcome, "open") + &note(run.rule.map(|rule| format!("rule {rule}"))),
        run.ended.unwrap_or_else(Timestamp::now).since(run.started).as_millis().to_string(),
        cost(run).to_string(),
        output::or(run.task, ""),
    ]);
    let mut children = all.iter().filter(|child| child.parent.as_ref() == Some(&run.run)).peekable();
    while let Some(child) = children.next() {
        let (branch, below) = if children.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        draw(all, child, format!("{trunk}{branch}"), &format!("{trunk}{below}"), rows);
    }
}

fn cost(run: &AuditEntry) -> Money {
    if run.charged { run.price } else { Money::ZERO }
}
