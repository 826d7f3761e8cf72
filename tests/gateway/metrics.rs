//! `/metrics` and the probes.

use nix::sys::signal::Signal;

use crate::support::*;

#[tokio::test]
async fn calls_are_counted_by_agent_and_outcome_with_their_time_depth_and_spend() {
    let team = Team::start("").await;
    for text in ["sleep 300", "done", "fail", "reject"] {
        team.lead.at("acme/a").task(text).await;
    }
    team.app.at("acme/a").send("not admitted").await;
    team.app.with_key("lgk_unknown").send("hello").await;
    for (series, value) in [
        (r#"calls_total{agent="acme/a",outcome="completed"}"#, 2.0),
        (r#"calls_total{agent="acme/a",outcome="failed"}"#, 1.0),
        (r#"calls_total{agent="acme/a",outcome="rejected"}"#, 1.0),
        (r#"calls_total{agent="acme/a",outcome="INBOUND_DENIED"}"#, 1.0),
        (r#"refusals_total{reason="INBOUND_DENIED"}"#, 1.0),
        (r#"refusals_total{reason="UNAUTHENTICATED"}"#, 1.0),
        (r#"refusals_total{reason="HOP_LIMIT"}"#, 0.0),
        (r#"run_duration_seconds_count{agent="acme/a"}"#, 4.0),
        (r#"spend_total{agent="acme/a",currency="USD"}"#, 0.75),
        (r#"run_depth_bucket{le="0.0"}"#, 0.0),
        (r#"run_depth_bucket{le="1.0"}"#, 4.0),
        ("open_runs", 1.0),
    ] {
        assert_eq!(team.legate.metric(series).await, Some(value), "{series}");
    }
    assert!(team.legate.metric(r#"run_duration_seconds_sum{agent="acme/a"}"#).await > Some(0.3));
    assert!(team.legate.metric("commit_duration_seconds_count").await >= Some(5.0));
}

#[tokio::test]
async fn no_caller_unknown_name_idle_agent_or_removed_one_has_a_series() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, &entry("idle", &agent.url)).await;
    app.task("hello").await;
    let series = async || legate.probe("/metrics").await.1.lines().count();
    let before = series().await;
    for n in 0..5 {
        assert_eq!(reason(&app.at(&format!("acme/unknown-{n}")).send("hello").await), "AGENT_NOT_FOUND");
        legate.caller(&format!("acme/app-{n}"), "acme/a").await.task("hello").await;
    }
    assert_eq!(
        (series().await, legate.metric(r#"refusals_total{reason="AGENT_NOT_FOUND"}"#).await),
        (before, Some(5.0))
    );
    assert_lacks!(legate.probe("/metrics").await.1, "acme/idle");
    legate.reconfigure(&entry("idle", &agent.url)).await;
    assert_lacks!(legate.probe("/metrics").await.1, "acme/");
}

#[tokio::test]
async fn streams_count_until_they_end_or_their_caller_leaves() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let mut sent = app.stream("hold").await;
    let subscribed = app.open("SubscribeToTask", json!({"id": sent.task().await["id"]})).await;
    assert_eq!((legate.metric("open_streams").await, legate.metric("open_runs").await), (Some(2.0), Some(1.0)));
    drop(subscribed);
    legate.until_metric("open_streams", Some(1.0)).await;
    agent.release();
    sent.rest().await;
    assert_eq!((legate.metric("open_streams").await, legate.metric("open_runs").await), (Some(0.0), Some(0.0)));
}

#[tokio::test]
async fn the_outbox_lags_while_a_receiver_is_down() {
    let (agent, port, lag) = (Agent::start().await, free_port(), r#"outbox_lag_seconds{kind="export"}"#);
    let (legate, app) = front(&agent.url, &format!("[billing.cloudevents]\nurl = \"http://127.0.0.1:{port}\"")).await;
    app.task("hello").await;
    until("the export is late", async || legate.metric(lag).await > Some(0.5)).await;
    assert_eq!(legate.metric(r#"outbox_lag_seconds{kind="push"}"#).await, Some(0.0));
    let _receiver = Server::start_on(port, async |_| Reply::status(200)).await;
    legate.until_metric(lag, Some(0.0)).await;
}

#[tokio::test]
async fn it_is_alive_but_not_ready_while_it_cannot_write_and_while_it_drains() {
    on_embedded_store();
    let (agent, mut legate) = (Agent::start().await, Legate::new());
    legate.configure(&(entry("a", &agent.url) + "[limits]\ndrain_timeout = \"30s\""));
    legate.serve().await;
    let app = legate.caller("acme/app", "acme/a").await;
    let statuses = async || (legate.probe("/healthz").await.0, legate.probe("/readyz").await.0);
    assert_eq!((statuses().await, app.get("/metrics").await.status().as_u16()), ((200, 200), 404));

    legate.limit_files(std::fs::metadata(legate.path("data/legate.db-wal")).unwrap().len());
    assert_eq!(reason(&app.send("hello").await), "OVERLOADED");
    assert_eq!((statuses().await, legate.metric("store_writable").await), ((200, 503), Some(0.0)));
    legate.limit_files(rlimit::INFINITY);
    until("it is ready again", async || statuses().await == (200, 200)).await;

    app.begin("hold").await;
    legate.signal(Signal::SIGTERM);
    until("it is no longer ready", async || statuses().await == (200, 503)).await;
    assert_has!(legate.probe("/readyz").await.1, "stopping");
}

#[tokio::test]
async fn the_alerts_and_the_manual_name_only_what_is_served_and_the_manual_all_of_it() {
    let (agent, down) = (Agent::start().await, format!("http://127.0.0.1:{}", free_port()));
    let replicated = entry("b", "URL").replace("\"URL\"", &format!("[\"{down}/1\", \"{down}/2\"]"));
    let (legate, app) = front(&agent.url, &replicated).await;
    app.task("hello").await;
    app.at("acme/b").send("hello").await;
    let page = legate.probe("/metrics").await.1;
    let [alerts, manual] =
        ["deploy/prometheus/alerts.yaml", "docs/telemetry.md"].map(|file| std::fs::read_to_string(file).unwrap());

    let names = |text: &str| -> Vec<String> {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        words.filter(|word| word.starts_with("legate_")).map(Into::into).collect()
    };
    assert!(names(&alerts).len() > 10);
    for name in [names(&alerts), names(&manual)].concat() {
        assert!(
            page.lines().any(|line| line.starts_with(&name) && names(line) == [name.as_str()])
                || page.contains(&format!("# TYPE {name} histogram")),
            "{name}"
        );
    }
    for family in page.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names) {
        assert_has!(manual, format!("`{family}"));
    }
    let matchers = ["outcome=~\"", "reason=~\"", "reason=\""].into_iter().flat_map(|start| alerts.split(start).skip(1));
    for value in matchers.flat_map(|rest| rest.split('"').next().unwrap().split('|')) {
        assert_eq!(value.parse::<legate::model::RunOutcome>().unwrap().name(), value);
    }
}
