//! What the gateway shows to peers, and the proxy through which it reaches them.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use crate::support::*;

const SECRET: &str = "s3cret: with+odd/signs&é=%";

fn peer(url: &str, more: &str) -> String {
    format!("[peers.\"globex/p\"]\nurl = \"{url}\"\ninbound = [\"acme/*\"]\nprice = \"0.25\"\n{more}\n")
}

fn oauth(server: &Server, more: &str) -> String {
    format!(
        "[peers.\"globex/p\".oauth]\ntoken_url = \"{}/token\"\nclient_id = \"acme: app\"\n\
         client_secret = {{ secret = \"for-p\" }}\n{more}",
        server.url
    )
}

/// A gateway that has `SECRET` as `for-p`, and a caller of its peer.
async fn toward(url: &str, more: &str) -> (Legate, Caller) {
    let legate = Legate::start(&peer(url, more)).await;
    legate.set_secret("for-p", SECRET).await;
    let app = legate.caller("acme/app", "globex/p").await;
    (legate, app)
}

/// Gives out `access-token-1`, `access-token-2` and so on, each for a permit of the semaphore, which starts with one.
async fn token_server(changes: Value) -> (Server, Arc<Semaphore>) {
    let (permits, count) = (Arc::new(Semaphore::new(1)), AtomicUsize::new(1));
    let gate = permits.clone();
    let server = Server::start(move |_| {
        let token = format!("access-token-{}", count.fetch_add(1, Ordering::Relaxed));
        let answer = json!({"access_token": token, "token_type": "bearer", "expires_in": 3600});
        let (answer, gate) = (changed(answer, changes.clone()), gate.clone());
        async move {
            gate.acquire().await.unwrap().forget();
            Reply::json(&answer)
        }
    });
    (server.await, permits)
}

/// An agent that answers with the value of a header.
async fn echoing(header: &'static str) -> Agent {
    Agent::scripted(Traits::STREAMING, move |turn| async move { turn.finish(turn.request.header(header).unwrap()) })
        .await
}

async fn shown(agent: &Agent, app: &Caller) -> String {
    app.task("hi").await;
    agent.messages().pop().unwrap().header("authorization").unwrap().into()
}

#[track_caller]
fn assert_hidden(legate: &Legate, secrets: &[&str]) {
    for secret in secrets {
        assert!(!legate.has_on_disk(secret), "{secret} is on disk");
        assert_lacks!(legate.log(), secret);
    }
}

#[tokio::test]
async fn a_token_goes_as_it_is_in_the_header_that_is_named() {
    let agent = echoing("x-api-key").await;
    let (legate, app) = toward(&agent.url, "token = { secret = \"for-p\" }\ntoken_header = \"X-API-Key\"").await;
    legate.set_secret("for-p", "the-key-of-the-peer").await;
    assert_eq!(answer_text(&app.with_key("").with_header("x-api-key", &app.key).task("hi").await), "[redacted]");
    for request in agent.received() {
        assert_eq!((request.header("x-api-key"), request.header("authorization")), (Some("the-key-of-the-peer"), None));
    }
    assert_hidden(&legate, &["the-key-of-the-peer"]);
}

#[tokio::test]
async fn one_oauth_token_serves_many_calls_and_is_asked_for_as_rfc_6749_says() {
    let (agent, (tokens, _)) = (echoing("authorization").await, token_server(json!({})).await);
    let (legate, app) = toward(&agent.url, &oauth(&tokens, "scope = \"a2a:send read\"\naudience = \"urn:p\"")).await;
    for task in join_all((0..20).map(|_| app.task("hi"))).await {
        assert_eq!(answer_text(&task), "Bearer [redacted]");
    }
    legate.edit("0.25", "0.5").await;
    assert_eq!(shown(&agent, &app).await, "Bearer access-token-1");

    let [request] = &tokens.received()[..] else { panic!("{:?}", tokens.received()) };
    let basic = BASE64_STANDARD.encode("acme%3A+app:s3cret%3A+with%2Bodd%2Fsigns%26%C3%A9%3D%25");
    assert_eq!(
        [&request.verb, &request.path, request.header("content-type").unwrap(), &request.body],
        [
            "POST",
            "/token",
            "application/x-www-form-urlencoded",
            "grant_type=client_credentials&scope=a2a%3Asend+read&audience=urn%3Ap"
        ]
    );
    assert_eq!(request.header("authorization").unwrap(), format!("Basic {basic}"));
    assert_hidden(&legate, &["s3cret", &basic, "access-token-1"]);
}

#[tokio::test]
async fn the_client_secret_can_go_in_the_form_instead() {
    let (agent, (tokens, _)) = (Agent::start().await, token_server(json!({"expires_in": null})).await);
    let (_legate, app) = toward(&agent.url, &oauth(&tokens, "in_body = true")).await;
    assert_eq!(shown(&agent, &app).await, "Bearer access-token-1");
    let request = tokens.received().remove(0);
    let form: Value = url::form_urlencoded::parse(request.body.as_bytes()).collect();
    assert_eq!(form, json!({"grant_type": "client_credentials", "client_id": "acme: app", "client_secret": SECRET}));
    assert_eq!(request.header("authorization"), None);
}

#[tokio::test]
async fn a_token_is_refreshed_early_and_once_while_calls_go_on_with_the_old_one() {
    let (agent, (tokens, permits)) = (Agent::start().await, token_server(json!({"expires_in": 6000.0})).await);
    let legate = Hurried::start(&peer(&agent.url, &oauth(&tokens, ""))).await;
    legate.gateway.set_secret("for-p", SECRET).await.unwrap();
    let key = legate.gateway.create_key("acme/app", None).await.unwrap();
    for minutes in [70, 10] {
        assert_eq!(shown(&agent, &legate.caller("globex/p", &key)).await, "Bearer access-token-1");
        assert_eq!(tokens.received().len(), 1);
        legate.skip(minutes).await;
    }
    let app = legate.caller("globex/p", &key);
    // The second request gets no answer yet, so a call that waited for it would never end.
    until("the next token is asked for", async || {
        assert_eq!(shown(&agent, &app).await, "Bearer access-token-1");
        tokens.received().len() > 1
    })
    .await;
    assert_eq!(join_all((0..4).map(|_| shown(&agent, &app))).await, ["Bearer access-token-1"; 4]);
    permits.add_permits(1);
    until("the next token is in use", async || shown(&agent, &app).await == "Bearer access-token-2").await;
    assert_eq!(tokens.received().len(), 2);

    permits.add_permits(1);
    legate.skip(100).await;
    assert_eq!(shown(&agent, &legate.caller("globex/p", &key)).await, "Bearer access-token-3");
}

#[tokio::test]
async fn a_token_that_the_peer_refuses_is_replaced_once_and_costs_no_call() {
    let (tokens, permits) = token_server(json!({})).await;
    let agent = Server::agent(card(false), |request| match request.header("authorization") {
        Some("Bearer access-token-2") if request.text() == "hi" => {
            Reply::result(&json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "ho"}]}}))
        }
        _ => Reply::status(401),
    })
    .await;
    permits.add_permits(10);
    let (legate, app) = toward(&agent.url, &oauth(&tokens, "")).await;
    for response in join_all((0..10).map(|_| app.send("hi"))).await {
        assert_eq!(response["result"]["message"]["parts"][0]["text"], "ho", "{response}");
    }
    assert_eq!(tokens.received().len(), 2);
    assert_eq!(reason(&app.send("never good enough").await), "AGENT_UNAVAILABLE");
    assert_eq!((tokens.received().len(), legate.charged_calls().await), (3, 10));
}

#[tokio::test]
async fn without_a_usable_token_the_peer_is_not_called_and_the_log_says_why() {
    let (agent, elsewhere) = (Agent::start().await, Server::start(async |_| Reply::status(500)).await);
    let refusal = json!({"error": "invalid_client", "error_description": SECRET}).to_string();
    let (refusing, target) = (refusal.clone(), elsewhere.url.clone());
    let servers = [
        (
            Server::start(move |_| std::future::ready(Reply::new(401, "application/json", refusing.clone()))).await,
            "invalid_client",
        ),
        (
            Server::start(move |_| std::future::ready(Reply::status(307).with_header("location", &target))).await,
            "HTTP 307",
        ),
        (token_server(json!({"token_type": "DPoP"})).await.0, "is not a bearer token"),
        (token_server(json!({"access_token": ""})).await.0, "with no token"),
    ];
    for (tokens, cause) in servers {
        let (legate, app) = toward(&agent.url, &oauth(&tokens, "")).await;
        assert_eq!(reason(&app.send("hi").await), "AGENT_UNAVAILABLE");
        assert_has!(legate.log(), cause);
        assert_hidden(&legate, &["s3cret"]);
    }
    assert_eq!((agent.received().len(), elsewhere.received().len()), (0, 0));
}

#[tokio::test]
async fn a_peer_is_shown_a_client_certificate_whose_key_is_sealed() {
    let (agent, server, clients, mut globex) =
        (Agent::start().await, Authority::new(), Authority::new(), Legate::new());
    globex.server = server.install(&globex.path("")).into();
    fs::write(globex.path("acme.pem"), &clients.ca_pem).unwrap();
    globex.configure(&(entry("a", &agent.url) + "[orgs.acme]\nclient_ca = \"acme.pem\""));
    globex.serve().await;

    let (mut acme, (cert, key)) = (Legate::new(), clients.client("gateway"));
    fs::write(acme.path("ca.pem"), &server.ca_pem).unwrap();
    fs::write(acme.path("own.pem"), cert).unwrap();
    let settings = "ca = \"ca.pem\"\nclient_cert = { cert = \"own.pem\", key = { secret = \"own-key\" } }";
    acme.configure(&peer(&format!("{}/agents/acme/a/", globex.url), settings));
    acme.serve().await;
    let app = acme.caller("acme/app", "globex/p").await;
    assert_eq!(reason(&app.send("hi").await), "AGENT_UNAVAILABLE");
    assert_has!(acme.log(), "the key of its client_cert is unusable: its secret is not set");
    acme.set_secret("own-key", &clients.client("another").1).await;
    assert_eq!(reason(&app.send("hi").await), "AGENT_UNAVAILABLE");

    acme.set_secret("own-key", &key).await;
    assert_eq!(answer_text(&app.task("hi").await), "hi");
    assert_eq!(agent.messages()[0].header("legate-caller"), Some("acme/gateway"));
    assert_hidden(&acme, &[key.lines().nth(2).unwrap()]);
}

#[tokio::test]
async fn peers_and_key_sets_are_reached_through_the_proxy_with_its_credentials_and_siblings_are_not() {
    for binding in ["jsonrpc", "grpc"] {
        let (proxy, (acme, globex)) =
            (Proxy::start("user:pass word").await, Partner::pair("", &format!("binding = \"{binding}\"")).await);
        let egress = format!("[egress]\nproxy = \"{}\"\nproxy_credentials = {{ secret = \"proxy\" }}\n", proxy.url);
        for (side, table) in [(&acme, "[orgs.acme]"), (&globex, "[orgs.globex]")] {
            side.legate.edit(table, &format!("{egress}{table}")).await;
        }
        let app = acme.app("globex/a").await;
        acme.legate.set_secret("proxy", "user:mistaken").await;
        assert_eq!(reason(&app.send("hi").await), "AGENT_UNAVAILABLE");
        assert_has!(acme.legate.log(), "the proxy answered HTTP 407");

        for side in [&acme, &globex] {
            side.legate.set_secret("proxy", "user:pass word").await;
        }
        assert_eq!(answer_text(&app.task("hi").await), "hi");
        let urls = [&globex.legate.url, &acme.legate.url, &globex.agent.url];
        assert_eq!(urls.map(|url| proxy.has_reached(url)), [true, true, false]);
        assert_hidden(&acme.legate, &["pass word", "mistaken", &BASE64_STANDARD.encode("user:pass word")]);
    }
}

#[tokio::test]
async fn no_proxy_exempts_whole_names_and_ranges() {
    let cases = [
        ("localhost", "LOCALHOST", false),
        ("localhost", "host", true),
        ("localhost", "*", false),
        ("127.0.0.1", "127.0.0.1", false),
        ("127.0.0.1", "127.0.0.0/24", false),
        ("127.0.0.1", "127.0.1.0/24", true),
        ("127.0.0.1", "0.1", true),
    ];
    for (host, exempt, is_proxied) in cases {
        let (agent, proxy, (tokens, _)) =
            (Agent::start().await, Proxy::start("u:p").await, token_server(json!({})).await);
        let egress = format!(
            "[egress]\nproxy = \"{}\"\nproxy_credentials = {{ secret = \"proxy\" }}\nno_proxy = [\"{exempt}\"]",
            proxy.url
        );
        let settings = oauth(&tokens, "").replace("127.0.0.1", host) + &egress;
        let (legate, app) = toward(&agent.url.replace("127.0.0.1", host), &settings).await;
        legate.set_secret("proxy", "u:p").await;
        assert_eq!(answer_text(&app.task("hi").await), "hi");
        assert_eq!([&agent.url, &tokens.url].map(|url| proxy.has_reached(url)), [is_proxied; 2], "{exempt}");
        assert_eq!(agent.messages()[0].header("proxy-authorization"), None);
    }
}

#[tokio::test]
async fn a_credential_that_cannot_be_sent_as_it_is_configured_is_a_mistake() {
    let legate = Legate::new();
    let oauth =
        |url| format!("oauth = {{ token_url = \"{url}\", client_id = \"a\", client_secret = {{ env = \"S\" }} }}");
    let mistakes = [
        ("token_header = \"X-Key\"".into(), "token_header needs a token"),
        ("token = { env = \"T\" }\ntoken_header = \"Host\"".into(), "the gateway writes that header itself"),
        ("auth = \"signed\"\ntoken = { env = \"T\" }".into(), "a signed call needs no token"),
        ("client_cert = { cert = \"c\", key = { env = \"K\" } }".into(), "needs an https:// URL"),
        (oauth("http://127.0.0.1:1") + "\ntoken = { env = \"T\" }", "either token or oauth"),
        (oauth("http://tokens.invalid"), "needs an https:// URL"),
    ];
    for (settings, cause) in mistakes {
        legate.configure(&peer("http://127.0.0.1:1", &settings));
        assert_has!(legate.fails("check").await, cause);
    }
}
