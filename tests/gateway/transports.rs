//! The ways in, and the ways to siblings and peers.

use reqwest::Version;

use crate::support::*;

#[tokio::test]
async fn callers_speak_either_http_with_or_without_tls() {
    let (agent, authority) = (Agent::start().await, Authority::new());
    for uses_tls in [false, true] {
        let mut legate = Legate::new();
        legate.server = if uses_tls { authority.install(&legate.path("")).into() } else { String::new() };
        legate.configure(&entry("a", &agent.url));
        legate.serve().await;
        let app = legate.caller("acme/app", "acme/a").await;
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let app = app.with_client(|client| match (client.tls_certs_only([authority.certificate()]), version) {
                (client, Version::HTTP_11) => client.http1_only(),
                (client, _) if uses_tls => client,
                (client, _) => client.http2_prior_knowledge(),
            });
            assert_eq!(app.get("").await.version(), version);
            assert_eq!(answer_text(&app.task("hello").await), "hello");
            assert_eq!(app.stream("sleep 30;count 2").await.rest().await.len(), 5);
            assert_eq!(app.card().await["url"].as_str().unwrap().starts_with("https://"), uses_tls);
        }
    }
}

#[tokio::test]
async fn the_final_slash_and_letter_case_do_not_matter() {
    let agent = Agent::start().await;
    let (_legate, mut app) = front(&agent.url, "").await;
    app.url = app.url.replace("acme/a/", "ACME/A");
    assert_eq!(answer_text(&app.task("hello").await), "hello");
}

#[tokio::test]
async fn a_sibling_is_reached_over_a_unix_socket() {
    let mut legate = Legate::new();
    let _agent = Server::start_unix(&legate.path("agent.sock"), async |request| match request.method() {
        "" => Reply::json(&card(false)),
        _ => Reply::result(
            &json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": request.path}]}}),
        ),
    });
    legate.configure(&entry("a", "unix:agent.sock"));
    legate.serve().await;
    assert_eq!(
        legate.caller("acme/app", "acme/a").await.send("hi").await["result"]["message"]["parts"][0]["text"],
        "/rpc"
    );
}

#[tokio::test]
async fn a_peer_is_reached_over_https_with_its_stored_token_and_a_private_ca() {
    let (agent, authority, mut globex) = (Agent::start().await, Authority::new(), Legate::new());
    globex.server = authority.install(&globex.path("")).into();
    let open = "[orgs.globex]\nfederates_with = [\"acme\"]\n";
    globex.configure(&format!("{open}[agents.\"globex/b\"]\nurl = \"{}\"\ninbound = [\"acme/gateway\"]", agent.url));
    globex.serve().await;

    let peer = format!(
        "[peers.\"globex/b\"]\nurl = \"{}/agents/globex/b/\"\ntoken = {{ secret = \"globex\" }}\ninbound = [\"acme/*\"]\nprice = \"0.01\"\n",
        globex.url
    );
    let acme = Legate::start(&peer).await;
    acme.set_secret("globex", &globex.key("acme/gateway").await).await;
    let app = acme.caller("acme/app", "globex/b").await;
    assert_eq!(reason(&app.send("hello").await), "AGENT_UNAVAILABLE");
    assert_has!(acme.log(), "certificate");

    std::fs::write(acme.path("ca.pem"), &authority.ca_pem).unwrap();
    acme.reconfigure(&format!("{peer}ca = \"ca.pem\"")).await;
    assert_eq!(answer_text(&app.task("hello").await), "hello");
    assert_eq!(acme.json("usage").await, json!([{"payer": "acme", "agent": "globex/b", "calls": 1, "amount": "0.01"}]));

    globex.ok(&format!("key revoke {}", globex.json("key list").await[0]["id"].as_str().unwrap())).await;
    let refused = app.send("hello").await;
    assert_eq!(reason(&refused), "AGENT_UNAVAILABLE");
    assert_lacks!(refused, "UNAUTHENTICATED");
    assert_has!(acme.log(), "UNAUTHENTICATED");
}

#[tokio::test]
async fn connections_to_an_agent_are_used_again_and_a_closed_one_costs_no_call() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let sockets =
        || std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&format!(":{:04X} ", agent.port)).count();
    for _ in 0..30 {
        app.task("hello").await;
    }
    assert!(sockets() < 20, "{} sockets for 30 calls", sockets());
    let _agent = agent.disappear_for(100).await;
    assert_eq!(answer_text(&app.task("again").await), "again");
    assert_eq!(legate.charged_calls().await, 31);
}
