//! `legate doctor`.

use crate::support::*;

#[tokio::test]
async fn it_says_what_an_agent_offers_and_probes_it_only_when_asked() {
    let (agent, legate) = (Agent::with(Traits::POLLED).await, Legate::new());
    let report = legate.ok(&format!("doctor {}", agent.url)).await;
    assert_has!(report, format!("Called by  JSONRPC 1.0 at {}/rpc", agent.url));
    assert_has!(report, "Warning    http://0.0.0.0:1/rpc is an address to listen on");
    assert!(agent.messages().is_empty());

    let probe = legate.json(&format!("doctor {} --probe=ping", agent.url)).await["probe"].take();
    assert_eq!((&probe["state"], &probe["answer"]), (&json!("completed"), &json!("ping")));
    let failed = legate.run(&format!("doctor {} --probe=fail", agent.url)).await;
    assert_eq!((failed.code, failed.stdout.contains("the probe's task is failed")), (1, true));
}

#[tokio::test]
async fn it_names_what_is_wrong() {
    let legate = Legate::new();
    let flaws = [
        ("nulls", "provider is null"),
        ("patch-version", "it should have no patch number"),
        ("old-security-on-new-card", "securityRequirements has the shape of 0.3"),
        ("snake-case", "supported_interfaces should be spelt supportedInterfaces"),
        ("no-version", "skills is required"),
        ("newer-version-first", "speaks A2A 1.1"),
    ];
    for (name, flaw) in flaws {
        let card = serde_json::from_slice(&std::fs::read(format!("fixtures/cards/{name}.json")).unwrap()).unwrap();
        let agent = Server::agent(card, |_| Reply::status(500)).await;
        assert_has!(legate.ok(&format!("doctor {}", agent.url)).await, flaw);
    }
    let page = Server::start(async |_| Reply::new(200, "text/html", "<html>")).await;
    for (url, cause) in
        [(page.url.clone(), "is no card"), (format!("http://127.0.0.1:{}", free_port()), "cannot connect")]
    {
        let output = legate.run(&format!("doctor {url}")).await;
        assert_eq!((output.code, output.stdout.contains(cause)), (1, true), "{output:?}");
    }
}

#[tokio::test]
async fn an_agent_with_a_stored_token_is_examined_by_the_gateway() {
    let agent = Agent::start().await;
    let (legate, _) = front(&agent.url, "token = { secret = \"a\" }").await;
    assert_has!(legate.run("doctor acme/a").await.stdout, "legate secret set a");
    legate.set_secret("a", "the-agents-own-token").await;
    assert_eq!(legate.json("doctor acme/a --probe").await["capabilities"], json!(["streaming"]));
    assert_eq!(agent.messages()[0].header("authorization"), Some("Bearer the-agents-own-token"));
    assert_has!(legate.fails("doctor acme/b").await, "did you mean acme/a?");
}
