//! The commands that a new user meets first.

use nix::sys::signal::Signal;

use crate::support::*;

/// Runs the `curl` line that the gateway has printed.
async fn run_curl_line(legate: &Legate) -> Value {
    let line = eventually("it prints a curl line", async || {
        legate.log().lines().find(|line| line.starts_with("curl ") && line.ends_with('\'')).map(String::from)
    });
    let output =
        tokio::process::Command::new("sh").args(["-c", &line.await]).env("no_proxy", "*").output().await.unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn the_demo_shows_a_delegation_a_refusal_a_loop_and_the_bill_and_stays_up() {
    let mut legate = Legate::new();
    legate.spawn(&["demo"]);
    assert_has!(
        answer_text(&run_curl_line(&legate).await["result"]["task"]),
        "globex/pricing: 3 at 40 each is 120 a month"
    );
    let shown = legate.log().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "acme/coordinator -> acme/security depth 1, completed",
        "acme/coordinator -> acme/licensing depth 1, completed",
        "acme/coordinator -> globex/pricing depth 1, completed",
        "acme/intern -> acme/security depth 0, INBOUND_DENIED",
        "depth 5, completed acme/pong -> acme/ping depth 6, HOP_LIMIT",
        "acme globex/pricing 1 0.01 globex acme/coordinator 1 0.05",
    ] {
        assert_has!(shown, part);
    }
    let file = shown.split("--config ").nth(1).unwrap().split(' ').next().unwrap();
    assert_has!(legate.ok(&format!("--config {file} audit")).await, "acme/you");
    assert_eq!(legate.stop(Signal::SIGINT).await, Some(0));
    assert!(!std::path::Path::new(file).exists());
}

#[tokio::test]
async fn one_agent_is_fronted_with_no_file() {
    let (agent, mut legate) = (Agent::start().await, Legate::new());
    legate
        .serve_with(&["serve", "--agent", &agent.url, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"])
        .await;
    assert_eq!(answer_text(&run_curl_line(&legate).await["result"]["task"]), "Hello");
    assert_eq!(legate.ok("call local/agent again").await, "again\n");
    assert_has!(legate.fails("serve --agent localhost:9").await, "--agent: the URL must start with http://");
}

#[tokio::test]
async fn init_writes_a_valid_file_and_replaces_none() {
    let legate = Legate::new();
    assert_has!(legate.fails("serve").await, "`legate init` writes one");
    legate.ok("init").await;
    assert_eq!(legate.json("check").await, json!({"agents": 1, "peers": 0, "warnings": []}));
    legate.ok("explain acme/my-app acme/assistant").await;
    assert_has!(legate.fails("init").await, "exists already");
    assert_has!(legate.fails("usage").await, "start the gateway with `legate serve`");
}

#[tokio::test]
async fn call_shows_the_answer_and_passes_through_policy() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let output = legate.run_with_input(&["call", "acme/a", "note thinking;one ;sleep 20;two"], "").await;
    assert_eq!((output.code, output.stdout.as_str(), output.stderr.as_str()), (0, "one two\n", "thinking\n"));
    assert_eq!(legate.ok("call acme/a reply").await, "a direct reply\n");
    assert_has!(legate.fails("call acme/a fail").await, "It went wrong.");
    assert_has!(legate.fails("call acme/a hi --as globex/spy").await, "AGENT_NOT_FOUND");
    assert_has!(
        legate.ok(&format!("call acme/a hi --json --key {} --url {}", app.key, legate.url)).await,
        "TASK_STATE_COMPLETED"
    );

    let asked = legate.run("call acme/a ask").await;
    assert_eq!(asked.stdout, "Which one?\n");
    assert_eq!(
        legate.ok(&format!("call acme/a blue --task {}", asked.stderr.trim().rsplit(' ').next().unwrap())).await,
        "blue\n"
    );
    assert_eq!(legate.json("key list").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn tasks_and_audit_can_be_filtered() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &entry("b", &agent.url)).await;
    let first = app.task("ask").await;
    let second = app.at("acme/b").task("done").await;
    let third = legate.caller("acme/app2", "acme/b").await.task("done").await;
    let listed = async |command: &str, field: &str| {
        legate.json(command).await.as_array().unwrap().iter().map(|row| row[field].clone()).collect::<Value>()
    };
    assert_eq!(listed("tasks", "id").await, json!([third["id"], second["id"], first["id"]]));
    assert_eq!(listed("tasks --limit 1", "id").await, json!([third["id"]]));
    assert_eq!(listed("tasks --state input-required", "id").await, json!([first["id"]]));
    for (command, field) in [("tasks", "id"), ("audit", "task")] {
        assert_eq!(listed(&format!("{command} --caller acme/app --agent acme/b"), field).await, json!([second["id"]]));
    }
    assert_eq!(
        listed("audit --outcome input-required --since 2020-01-01T00:00:00Z", "task").await,
        json!([first["id"]])
    );
    assert_eq!(listed("audit --until 2020-01-01T00:00:00Z", "task").await, json!([]));
    assert_eq!(legate.json(&format!("tasks show {}", first["id"].as_str().unwrap())).await, first);
    assert_eq!(
        legate.ok("usage").await,
        "PAYER  AGENT   CALLS  AMOUNT\nacme   acme/a  1      0.25\nacme   acme/b  2      0.5\n"
    );
}

#[tokio::test]
async fn bash_completes_a_command_with_the_script_that_it_is_given() {
    let legate = Legate::new();
    for shell in ["zsh", "fish"] {
        assert_has!(legate.ok(&format!("completions {shell}")).await, "signing-key");
    }
    let script = legate.ok("completions bash").await
        + "COMP_WORDS=(legate key rev); COMP_CWORD=2; _legate legate rev key; echo \"${COMPREPLY[@]}\"";
    std::fs::write(legate.path("complete"), script).unwrap();
    let completed = std::process::Command::new("bash").arg(legate.path("complete")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&completed.stdout), "revoke\n");
}
