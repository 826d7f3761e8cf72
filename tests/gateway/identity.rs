//! Callers who show a JWT or a client certificate, and what cards say of that.

use std::fs;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use futures_util::future::join_all;
use ring::hmac;
use tokio::sync::Semaphore;

use crate::support::*;

fn oidc(org: &str, issuer: &str, more: &str) -> String {
    format!("[orgs.{org}.oidc]\nissuer = \"{issuer}\"\naudience = \"legate\"\n{more}\n")
}

fn claims(issuer: &Issuer, changes: Value) -> Value {
    changed(json!({"iss": issuer.server.url, "aud": "legate", "sub": "ann", "exp": seconds_now() + 600.0}), changes)
}

fn jwt(issuer: &Issuer, changes: Value) -> String {
    issuer.key.sign(json!({"typ": "JWT"}), &claims(issuer, changes))
}

/// An agent that answers with the name of its caller.
async fn namer() -> Agent {
    Agent::scripted(Traits::STREAMING, async |turn| turn.finish(turn.request.header("legate-caller").unwrap())).await
}

/// The name under which the call is served, or the refusal's message.
async fn name_of(caller: &Caller) -> String {
    let response = caller.send("who am I?").await;
    response["error"]["message"].as_str().map_or_else(|| answer_text(&response["result"]["task"]), String::from)
}

async fn with_issuer(more: &str) -> (Legate, Caller, Issuer, Agent) {
    let (issuer, agent) = (Issuer::start().await, namer().await);
    let (legate, app) = front(&agent.url, &oidc("acme", &issuer.server.url, more)).await;
    (legate, app, issuer, agent)
}

/// A gateway over TLS whose agent `acme/a` admits Acme and Globex, each of which has an authority for its clients.
async fn with_authorities(agent: &Agent) -> (Legate, [Authority; 3]) {
    let (mut legate, [server, acme, globex]) = (Legate::new(), [(); 3].map(|()| Authority::new()));
    legate.server = server.install(&legate.path("")).into();
    fs::write(legate.path("acme.pem"), &acme.ca_pem).unwrap();
    fs::write(legate.path("globex.pem"), &globex.ca_pem).unwrap();
    let orgs = "[orgs.acme]\nfederates_with = [\"globex\"]\nclient_ca = \"acme.pem\"\n\
                [orgs.globex]\nclient_ca = \"globex.pem\"\n";
    legate.configure(&(entry("a", &agent.url).replace("\"acme/*\"", "\"*\"") + orgs));
    legate.serve().await;
    (legate, [server, acme, globex])
}

fn showing(legate: &Legate, server: &Authority, (cert, key): (String, String)) -> Caller {
    let identity = reqwest::Identity::from_pem((cert + &key).as_bytes()).unwrap();
    legate.anonymous("acme/a").with_client(|client| client.tls_certs_only([server.certificate()]).identity(identity))
}

#[tokio::test]
async fn a_jwt_names_its_caller_with_keys_that_are_discovered_once_and_never_goes_upstream() {
    let (legate, app, issuer, agent) = with_issuer("").await;
    let callers: Vec<_> = (0..8).map(|number| app.with_key(&jwt(&issuer, json!({"jti": number})))).collect();
    name_of(&callers[0]).await;
    assert_eq!(join_all(callers.iter().map(name_of)).await, ["acme/ann"; 8]);
    assert_eq!(issuer.fetches(), 1);
    assert_lacks!(format!("{:?}{}", agent.received(), legate.log()), callers[0].key);

    let task = callers[0].task("mine").await;
    assert_eq!(legate.caller("acme/ann", "acme/a").await.reread(&task).await, task);
    assert_has!(callers[0].delegate("acme/a", "by /rpc").await, "acme/ann");
}

#[tokio::test]
async fn tokens_that_openssl_signed_are_accepted_with_keys_from_a_jwks_url() {
    let signed: Value = serde_json::from_str(include_str!("support/openssl_tokens.json")).unwrap();
    let (issuer, agent) = (Issuer::start().await, namer().await);
    issuer.publish(signed["keys"].as_array().unwrap());
    let keys = format!("jwks_url = \"{}/keys\"", issuer.server.url);
    let (_legate, app) = front(&agent.url, &oidc("acme", "acme-sso", &keys)).await;
    for (algorithm, token) in signed["tokens"].as_object().unwrap() {
        assert_eq!(name_of(&app.with_key(token.as_str().unwrap())).await, format!("acme/{algorithm}").to_lowercase());
    }
    assert_eq!(issuer.server.received().len(), 1);
}

#[tokio::test]
async fn the_issuer_the_audience_and_the_times_are_checked() {
    let ((_legate, app, issuer, _agent), now) = (with_issuer("").await, seconds_now());
    let cases = [
        (json!({"aud": ["other", "legate"], "nbf": now - 5.0}), "acme/ann"),
        (json!({"iss": format!("{}/", issuer.server.url)}), "is not from an issuer"),
        (json!({"iss": null}), "is not from an issuer"),
        (json!({"aud": "Legate"}), "another audience"),
        (json!({"aud": ["other"]}), "another audience"),
        (json!({"aud": null}), "another audience"),
        (json!({"exp": now - 60.0}), "has expired"),
        (json!({"exp": null}), "has no exp"),
        (json!({"exp": "99999999999"}), "has no exp"),
        (json!({"nbf": now + 300.0}), "is not valid yet"),
        (json!({"nbf": "99999999999"}), "is not valid yet"),
    ];
    for (changes, outcome) in cases {
        assert_has!(name_of(&app.with_key(&jwt(&issuer, changes))).await, outcome);
    }
}

#[tokio::test]
async fn a_jwt_that_was_accepted_is_refused_once_it_has_expired() {
    let (_legate, app, issuer, _agent) = with_issuer("").await;
    // Clocks may differ by 30 seconds.
    let ann = eventually("a nearly expired token is accepted", async || {
        let ann = app.with_key(&jwt(&issuer, json!({"exp": seconds_now() - 29.0})));
        (name_of(&ann).await == "acme/ann").then_some(ann)
    })
    .await;
    until("it has expired", async || name_of(&ann).await.contains("has expired")).await;
}

#[tokio::test]
async fn a_token_cannot_choose_its_algorithm_or_its_key() {
    let (_legate, app, issuer, agent) = with_issuer("").await;
    let (claims, stranger, secret) = (claims(&issuer, json!({})), Issuer::start().await, b"published by mistake");
    let [for_encryption, for_wrapping, for_es384] = [(); 3].map(|()| SigningKey::new());
    issuer.publish(&[
        issuer.key.jwk(),
        json!({"kty": "oct", "k": BASE64.encode(secret)}),
        changed(for_encryption.jwk(), json!({"use": "enc"})),
        changed(for_wrapping.jwk(), json!({"key_ops": ["deriveKey"]})),
        changed(for_es384.jwk(), json!({"alg": "ES384"})),
    ]);
    let with_hmac = |secret: &[u8]| {
        let signed = signing_input(&json!({"alg": "HS256", "kid": issuer.key.id}), &claims);
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(tag))
    };
    let own_keys = json!({"jwk": stranger.key.jwk(), "jku": format!("{}/keys", stranger.server.url)});
    let tokens = [
        signing_input(&json!({"alg": "none"}), &claims) + ".",
        issuer.key.sign(json!({"alg": "none"}), &claims),
        with_hmac(secret),
        with_hmac(issuer.key.jwk().to_string().as_bytes()),
        issuer.key.sign(json!({"crit": ["unknown"], "unknown": true}), &claims),
        stranger.key.sign(own_keys, &claims),
        for_encryption.sign(json!({}), &claims),
        for_wrapping.sign(json!({}), &claims),
        for_es384.sign(json!({}), &claims),
    ];
    let answers = join_all(tokens.iter().map(async |token| name_of(&app.with_key(token)).await)).await;
    assert_eq!(answers, ["UNAUTHENTICATED: the JWT is not signed by a key of its issuer"; 9]);
    assert_eq!((agent.messages().len(), stranger.fetches()), (0, 0));
}

#[tokio::test]
async fn a_new_key_is_fetched_when_it_is_first_used_and_known_keys_outlast_an_outage() {
    let (legate, app, mut issuer, _agent) = with_issuer("").await;
    assert_eq!(name_of(&app.with_key(&jwt(&issuer, json!({})))).await, "acme/ann");
    issuer.key = SigningKey::new();
    issuer.publish(&[issuer.key.jwk()]);
    assert_eq!(name_of(&app.with_key(&jwt(&issuer, json!({})))).await, "acme/ann");
    assert_eq!(issuer.fetches(), 2);

    let (known, unknown) = (jwt(&issuer, json!({})), SigningKey::new().sign(json!({}), &claims(&issuer, json!({}))));
    drop(issuer);
    legate.edit("0.25", "0.5").await;
    assert_has!(name_of(&app.with_key(&unknown)).await, "OVERLOADED");
    assert_has!(legate.log(), "the keys of acme cannot be fetched");
    assert_eq!(name_of(&app.with_key(&known)).await, "acme/ann");
}

#[tokio::test]
async fn a_withdrawn_key_is_refused_even_by_a_gateway_that_has_been_idle() {
    for published in [vec![SigningKey::new().jwk()], Vec::new()] {
        let (issuer, agent) = (Issuer::start().await, namer().await);
        let legate = Hurried::start(&(entry("a", &agent.url) + &oidc("acme", &issuer.server.url, ""))).await;
        let name = async || name_of(&legate.caller("acme/a", &jwt(&issuer, json!({})))).await;
        assert_eq!(name().await, "acme/ann");
        issuer.publish(&published);
        legate.skip(60).await;
        assert_has!(name().await, "is not signed by a key of its issuer");
    }
}

#[tokio::test]
async fn keys_that_cannot_be_fetched_are_believed_for_a_day() {
    let (Issuer { server, key, .. }, agent) = (Issuer::start().await, namer().await);
    let legate = Hurried::start(&(entry("a", &agent.url) + &oidc("acme", &server.url, ""))).await;
    let claims = json!({"iss": server.url, "aud": "legate", "sub": "ann", "exp": seconds_now() + 600.0});
    let name = async || name_of(&legate.caller("acme/a", &key.sign(json!({}), &claims))).await;
    assert_eq!(name().await, "acme/ann");
    drop(server);
    legate.skip(23 * 60).await;
    assert_eq!(name().await, "acme/ann");
    legate.skip(2 * 60).await;
    assert_has!(name().await, "OVERLOADED");
}

#[tokio::test]
async fn a_caller_that_hangs_up_does_not_take_the_fetch_of_the_keys_with_it() {
    let (key, gate, agent) = (SigningKey::new(), Arc::new(Semaphore::new(0)), namer().await);
    let (published, opened) = (json!({"keys": [key.jwk()]}), gate.clone());
    let keys = Server::start(move |_| {
        let (published, opened) = (published.clone(), opened.clone());
        async move { opened.acquire().await.map(|_| Reply::json(&published)).unwrap() }
    })
    .await;
    let (_legate, app) = front(&agent.url, &oidc("acme", "sso", &format!("jwks_url = \"{}\"", keys.url))).await;
    let claims = json!({"iss": "sso", "aud": "legate", "sub": "ann", "exp": seconds_now() + 600.0});
    let ann = app.with_key(&key.sign(json!({}), &claims));
    tokio::select! {
        name = name_of(&ann) => panic!("it answered with no keys: {name}"),
        () = until("the keys are asked for", async || !keys.received().is_empty()) => pause(100).await,
    }
    gate.add_permits(1);
    assert_eq!((name_of(&ann).await.as_str(), keys.received().len()), ("acme/ann", 1));
}

#[tokio::test]
async fn a_discovery_document_for_another_issuer_is_not_believed() {
    let (issuer, agent) = (Issuer::start().await, namer().await);
    let tenant = format!("{}/tenant", issuer.server.url);
    let (legate, app) = front(&agent.url, &oidc("acme", &tenant, "")).await;
    assert_has!(name_of(&app.with_key(&jwt(&issuer, json!({"iss": tenant})))).await, "OVERLOADED");
    assert_has!(legate.log(), "/tenant/.well-known/openid-configuration does not give a jwks_uri for exactly");
    assert_eq!(issuer.fetches(), 0);
}

#[tokio::test]
async fn the_operator_chooses_the_claim_that_is_the_name() {
    let (legate, app, issuer, _agent) = with_issuer("claim = \"client_id\"").await;
    let name = async |changes| name_of(&app.with_key(&jwt(&issuer, changes))).await;
    assert_eq!(name(json!({"client_id": "Billing"})).await, "acme/billing");
    assert_has!(name(json!({})).await, "does not have a name in acme as its client_id");
    legate.edit("client_id", "email").await;
    assert_eq!(name(json!({"email": "ann@acme.example", "email_verified": true})).await, "acme/ann@acme.example");
    assert_has!(name(json!({"email": "ann@acme.example", "email_verified": false})).await, "UNAUTHENTICATED");
}

#[tokio::test]
async fn an_issuer_vouches_for_only_its_own_organization() {
    let (acme, globex, agent) = (Issuer::start().await, Issuer::start().await, namer().await);
    let orgs = oidc("acme", &acme.server.url, "") + &oidc("globex", &globex.server.url, "");
    let (legate, app) = front(&agent.url, &orgs).await;
    let name = async |issuer, changes| name_of(&app.with_key(&jwt(issuer, changes))).await;
    assert_eq!(name(&acme, json!({"sub": "acme/ann"})).await, "acme/ann");
    assert_eq!(name(&acme, json!({"sub": "anonymous"})).await, "acme/anonymous");
    assert_has!(name(&globex, json!({})).await, "there is no agent acme/a that globex/ann may call");
    for sub in ["acme/ann", "../acme/ann", "*", ""] {
        assert_has!(name(&globex, json!({"sub": sub})).await, "does not have a name in globex");
    }
    assert_has!(name(&globex, json!({"iss": acme.server.url})).await, "is not signed by a key of its issuer");

    legate.configure(&orgs.replace(&globex.server.url, &acme.server.url));
    assert_has!(legate.fails("check").await, "that issuer vouches for acme already");
}

#[tokio::test]
async fn a_client_certificate_names_a_caller_in_the_organization_of_its_authority() {
    let agent = namer().await;
    let (legate, [server, acme, globex]) = with_authorities(&agent).await;
    let name = async |pair| name_of(&showing(&legate, &server, pair)).await;
    assert_eq!(name(acme.client("ann")).await, "acme/ann");
    assert_eq!(name(globex.client("ann")).await, "globex/ann");
    assert_has!(name(globex.client("acme/ann")).await, "does not have a name in globex");
    for pair in [server.client("ann"), acme.client_until("ann", 2020)] {
        assert!(showing(&legate, &server, pair).try_rpc("ListTasks", json!({})).await.is_err());
    }

    let (bare, ann) = (legate.anonymous("acme/a").trusting(&server), showing(&legate, &server, acme.client("ann")));
    let key = legate.key("acme/app").await;
    assert_has!(name_of(&bare).await, "UNAUTHENTICATED");
    assert_eq!([name_of(&bare.with_key(&key)).await, name_of(&ann.with_key(&key)).await], ["acme/app"; 2]);
    assert_has!(name_of(&ann.with_key("wrong")).await, "UNAUTHENTICATED");
}

#[tokio::test]
async fn an_authority_that_is_replaced_stops_vouching_on_open_connections_too() {
    let agent = namer().await;
    let (legate, [server, acme, _]) = with_authorities(&agent).await;
    let (ann, next) = (showing(&legate, &server, acme.client("ann")), Authority::new());
    assert_eq!(name_of(&ann).await, "acme/ann");
    fs::write(legate.path("next.pem"), &next.ca_pem).unwrap();
    legate.edit("acme.pem", "next.pem").await;
    assert_has!(name_of(&ann).await, "UNAUTHENTICATED: the client certificate");
    assert_eq!(name_of(&showing(&legate, &server, next.client("ann"))).await, "acme/ann");

    fs::write(legate.path("globex.pem"), &next.ca_pem).unwrap();
    legate.signal(nix::sys::signal::Signal::SIGHUP);
    until("the file is refused", async || legate.log().contains("its client_ca is another organization's too")).await;
}

#[tokio::test]
async fn a_card_advertises_exactly_the_schemes_that_its_callers_can_use() {
    let (agent, issuer) = (namer().await, Issuer::start().await);
    let (legate, [server, ..]) = with_authorities(&agent).await;
    let app = legate.caller("acme/app", "acme/a").await.trusting(&server);
    let schemes = async || {
        let card = app.card().await;
        let names: Vec<_> = card["securitySchemes"].as_object().unwrap().keys().cloned().collect();
        assert_eq!(card["security"], names.iter().map(|name| json!({name: []})).collect::<Value>());
        assert_eq!(card["securityRequirements"].as_array().unwrap().len(), names.len());
        names.join(" ")
    };
    assert_eq!(schemes().await, "bearer apiKey certificate");
    legate.edit("client_ca = \"acme.pem\"\n", &oidc("acme", &issuer.server.url, "")).await;
    legate.edit("[orgs.globex]", &format!("[orgs.globex]\njwks_url = \"{}/keys\"", issuer.server.url)).await;
    assert_eq!(schemes().await, "bearer apiKey openId certificate legateChain");
    assert_eq!(
        app.card().await["securitySchemes"]["openId"]["openIdConnectUrl"],
        format!("{}/.well-known/openid-configuration", issuer.server.url)
    );
    legate.edit("inbound = [\"*\"]", "inbound = [\"acme/*\"]").await;
    assert_eq!(schemes().await, "bearer apiKey openId");
    legate.edit("[orgs.acme.oidc]", "[orgs.globex.oidc]").await;
    assert_eq!(schemes().await, "bearer apiKey");
}
