//! Stored tokens and the master key.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::support::*;

const TOKEN: &str = "s3cr3t-t0ken-f0r-the-agent";

async fn with_token() -> (Agent, Legate, Caller) {
    let agent =
        Agent::scripted(Traits::STREAMING, async |turn| turn.finish(turn.request.header("authorization").unwrap()))
            .await;
    let (legate, app) = front(&agent.url, "token = { secret = \"for-a\" }").await;
    legate.set_secret("for-a", &format!("{TOKEN}\r\n")).await;
    (agent, legate, app)
}

async fn shown(agent: &Agent, app: &Caller) -> String {
    app.task("hi").await;
    agent.messages().pop().unwrap().header("authorization").unwrap().replace("Bearer ", "")
}

#[tokio::test]
async fn a_secret_takes_effect_at_once_and_appears_nowhere() {
    let (agent, legate, app) = with_token().await;
    assert_eq!(shown(&agent, &app).await, TOKEN);
    assert_eq!(answer_text(&app.task("echo the token").await), "Bearer [redacted]");
    assert_lacks!(legate.log() + &legate.ok("secret list").await + &legate.ok("secret list --json").await, TOKEN);
    assert!(!legate.has_on_disk(TOKEN));
    assert_eq!(legate.json("secret list").await.as_array().unwrap().len(), 1);

    legate.set_secret("FOR-A", "another").await;
    assert_eq!(shown(&agent, &app).await, "another");
    legate.ok("secret remove for-a").await;
    assert_eq!(reason(&app.send("hi").await), "AGENT_UNAVAILABLE");
    assert_has!(legate.log(), "its secret is not set; run `legate secret set for-a`");
    for input in ["", "two\nlines"] {
        assert_has!(legate.run_with_input(&["secret", "set", "x"], input).await.stderr, "one line of text");
    }
}

#[tokio::test]
async fn a_token_can_come_from_the_environment_or_a_file() {
    let (agent, mut legate) = (Agent::start().await, Legate::new());
    legate.environment.push(("A_TOKEN", "from-the-environment".into()));
    fs::write(legate.path("b.token"), "from-a-file\n").unwrap();
    legate.configure(&format!(
        "{}token = {{ env = \"A_TOKEN\" }}\n{}token = {{ file = \"b.token\" }}",
        entry("a", &agent.url),
        entry("b", &agent.url)
    ));
    legate.serve().await;
    let app = legate.caller("acme/app", "acme/a").await;
    assert_eq!(shown(&agent, &app).await, "from-the-environment");
    assert_eq!(shown(&agent, &app.at("acme/b")).await, "from-a-file");
}

#[tokio::test]
async fn a_wrong_or_missing_master_key_stops_start_up() {
    let mut legate = Legate::start("").await;
    legate.stop(Signal::SIGTERM).await;
    let (file, key) = (legate.path("legate.key"), fs::read_to_string(legate.path("legate.key")).unwrap());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!legate.has_on_disk(key.trim()));

    fs::write(&file, "ab".repeat(32)).unwrap();
    assert_has!(legate.fails("serve").await, "is not the one that this store was sealed with");
    fs::write(&file, "short").unwrap();
    assert_has!(legate.fails("serve").await, "must be 64 hex digits");
    fs::remove_file(&file).unwrap();
    assert_has!(legate.fails("serve").await, "the master key is missing");
    assert!(!file.exists());
    legate.environment.push(("LEGATE_MASTER_KEY", key));
    legate.serve().await;
}

#[tokio::test]
async fn a_sealed_value_does_not_open_under_another_name() {
    on_embedded_store();
    let (_agent, mut legate, _app) = with_token().await;
    legate.stop(Signal::SIGTERM).await;
    let store = rusqlite::Connection::open(legate.path("data/legate.db")).unwrap();
    assert_eq!(store.execute("UPDATE secrets SET name = 'for-b' WHERE name = 'for-a'", []).unwrap(), 1);
    assert_has!(legate.fails("serve").await, "the stored secret for-b has been altered");
}

#[tokio::test]
async fn rotation_replaces_the_key_in_the_file() {
    on_embedded_store();
    let (agent, mut legate, app) = with_token().await;
    let old = fs::read_to_string(legate.path("legate.key")).unwrap();
    legate.ok("secret rotate").await;
    let new = fs::read_to_string(legate.path("legate.key")).unwrap();
    assert!(new != old && new.trim().len() == 64);
    legate.ok("secret list").await;
    legate.crash_and_restart().await;
    assert_eq!(shown(&agent, &app).await, TOKEN);

    legate.stop(Signal::SIGTERM).await;
    legate.environment.push(("LEGATE_MASTER_KEY", old));
    assert_has!(legate.fails("serve").await, "is not the one");
}

#[tokio::test]
async fn rotation_through_the_environment_takes_both_keys_and_then_one() {
    on_embedded_store();
    let (agent, mut legate, app) = with_token().await;
    let (old, new) = (fs::read_to_string(legate.path("legate.key")).unwrap(), "cd".repeat(32));
    fs::remove_file(legate.path("legate.key")).unwrap();
    legate.environment = vec![("LEGATE_MASTER_KEY", old.clone())];
    legate.crash_and_restart().await;
    assert_has!(legate.fails("secret rotate").await, "NEW,OLD");

    legate.environment = vec![("LEGATE_MASTER_KEY", format!("{new},{old}"))];
    legate.crash_and_restart().await;
    legate.ok("secret rotate").await;
    legate.environment = vec![("LEGATE_MASTER_KEY", new)];
    legate.crash_and_restart().await;
    assert_eq!(shown(&agent, &app).await, TOKEN);
}

#[tokio::test]
async fn rotation_survives_being_killed_halfway() {
    on_embedded_store();
    let (agent, mut legate, app) = with_token().await;
    let keys = |legate: &Legate| fs::read_to_string(legate.path("legate.key")).unwrap().split(',').count();
    // With the store locked, the rotation stops between writing the new key and sealing with it.
    let store = rusqlite::Connection::open(legate.path("data/legate.db")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let killing = async {
        until("the new key is written", async || keys(&legate) == 2).await;
        legate.signal(Signal::SIGKILL);
    };
    assert_eq!(tokio::join!(legate.run("secret rotate"), killing).0.code, 1);
    drop(store);
    legate.crash_and_restart().await;
    assert_eq!(shown(&agent, &app).await, TOKEN);

    // The other half: all is sealed with the new key, and the old one is still in the file.
    let both = fs::read(legate.path("legate.key")).unwrap();
    legate.ok("secret rotate").await;
    assert_eq!(keys(&legate), 1);
    fs::write(legate.path("legate.key"), both).unwrap();
    legate.crash_and_restart().await;
    legate.ok("secret rotate").await;
    legate.crash_and_restart().await;
    assert_eq!((keys(&legate), shown(&agent, &app).await.as_str()), (1, TOKEN));
}
