//! The library: a gateway and its agents in one program.

use std::sync::Arc;

use legate::protocol::{AgentCard, Artifact};
use legate::{AgentError, Config, Gateway, Outcome, Run, async_trait};
use tempfile::TempDir;

use crate::support::*;

const CONFIG: &str = r#"
server = { listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0" }
limits = { drain_timeout = "100ms" }
agents."acme/a" = { url = "in-process", inbound = ["acme/app"], outbound = ["acme/b"] }
agents."acme/b" = { url = "in-process", inbound = ["acme/a"] }
"#;

/// Each run holds a copy of the `Arc` for as long as it lives.
struct Sample(Arc<()>);

#[async_trait]
impl legate::Agent for Sample {
    fn card(&self) -> AgentCard {
        AgentCard::new("Sample", "Does as it is told.")
    }

    async fn run(&self, run: Run) -> Result<Outcome, AgentError> {
        let _alive = self.0.clone();
        run.add_artifact(Artifact::new("seen", format!("{} {} {};", run.caller(), run.requester(), run.depth()))).await;
        Ok(match run.message.parts.to_text().split_once(' ').unwrap_or_default() {
            ("delegate", agent) => Outcome::Answer(run.delegate(agent, "work").await?.to_text().into()),
            ("ask", _) => Outcome::InputRequired(run.task_id().into()),
            ("same", id) => Outcome::Answer((id == run.task_id()).to_string().into()),
            ("hold", _) => std::future::pending().await,
            ("panic", _) => std::panic::resume_unwind(Box::new(())),
            _ => Outcome::Completed,
        })
    }
}

async fn start(folder: &TempDir, alive: &Arc<()>) -> (Gateway, Caller) {
    let builder = Gateway::builder(Config::parse(CONFIG, &folder.path().join("legate.toml")).unwrap());
    let gateway =
        builder.agent("acme/a", Sample(alive.clone())).agent("acme/b", Sample(alive.clone())).start().await.unwrap();
    let app = Caller::new(&gateway.agent_url("acme/a").unwrap())
        .with_key(&gateway.create_key("acme/app", None).await.unwrap());
    (gateway, app)
}

#[tokio::test]
async fn embedded_agents_delegate_under_the_same_policy() {
    let (folder, alive) = (TempDir::new().unwrap(), Arc::default());
    let (_gateway, app) = start(&folder, &alive).await;
    assert_eq!(app.card().await["skills"][0]["name"], "Sample");
    assert_eq!(answer_text(&app.task("delegate acme/b").await), "acme/app acme/app 0;acme/a acme/app 1;");
    let refused = app.task("delegate acme/a").await;
    assert_eq!(state(&refused), "FAILED");
    assert_has!(refused["status"]["message"], "OUTBOUND_DENIED");
    assert_has!(app.task("panic now").await["status"]["message"], "The agent panicked");
}

#[tokio::test]
async fn cancelling_drops_the_run() {
    let (folder, alive) = (TempDir::new().unwrap(), Arc::default());
    let (_gateway, app) = start(&folder, &alive).await;
    let (idle, task) = (Arc::strong_count(&alive), app.begin("hold on").await);
    assert_eq!(Arc::strong_count(&alive), idle + 1);
    assert_eq!(state(&app.result("CancelTask", json!({"id": task["id"]})).await), "CANCELED");
    until("the run is dropped", async || Arc::strong_count(&alive) == idle).await;
}

#[tokio::test]
async fn a_question_outlasts_a_restart_and_a_run_does_not() {
    let (folder, alive) = (TempDir::new().unwrap(), Arc::default());
    let (gateway, app) = start(&folder, &alive).await;
    let (asking, working) = (app.task("ask me").await, app.begin("hold on").await);
    gateway.shutdown().await;

    let (_gateway, app) = start(&folder, &alive).await;
    let own_id = asking["status"]["message"]["parts"][0]["text"].as_str().unwrap();
    assert!(answer_text(&app.reply(&asking, &format!("same {own_id}")).await["result"]["task"]).ends_with("true"));
    assert_has!(app.wait_for(&working, "FAILED").await["status"]["message"], "lost this task");
}

#[tokio::test]
async fn the_configuration_and_the_program_must_name_the_same_agents() {
    let folder = TempDir::new().unwrap();
    let builder = || Gateway::builder(Config::parse(CONFIG, &folder.path().join("legate.toml")).unwrap());
    assert_has!(
        builder().agent("acme/c", Sample(Arc::default())).start().await.err().unwrap(),
        "needs [agents.\"acme/c\"]"
    );
    assert_has!(builder().start().await.err().unwrap(), "this program has no such agent");
}
