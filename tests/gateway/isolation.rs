//! Organizations that share a gateway, and what a reload or a revocation takes away.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::*;

const TENANTS: [&str; 2] = ["acme", "globex"];

/// Each has a private agent `a` with a stored token. They federate, and only `acme/shared` admits both.
async fn tenants() -> (Legate, Agent, [Caller; 2]) {
    let agent = Agent::start().await;
    let own = TENANTS.map(|org| {
        let entry = entry("a", &agent.url).replace("acme", org);
        format!("[orgs.{org}]\nfederates_with = [\"*\"]\n{entry}token = {{ secret = \"of-{org}\" }}\n")
    });
    let shared = entry("shared", &agent.url).replace("\"acme/*\"", "\"acme/*\", \"globex/*\"");
    let legate = Legate::start(&(own.concat() + &shared)).await;
    for org in TENANTS {
        legate.set_secret(&format!("of-{org}"), &format!("token-of-{org}")).await;
    }
    let apps = [legate.caller("acme/app", "acme/a").await, legate.caller("globex/app", "globex/a").await];
    (legate, agent, apps)
}

/// The stream of a task that stays open, and a subscription to it.
async fn streams(caller: &Caller) -> [Events; 2] {
    let mut sent = caller.stream("hold;the answer").await;
    let mut subscribed = caller.open("SubscribeToTask", json!({"id": sent.task().await["id"]})).await;
    subscribed.task().await;
    [sent, subscribed]
}

async fn assert_ended(streams: [Events; 2], why: &str) {
    for stream in streams {
        assert_eq!(reason(stream.rest().await.last().unwrap()), why);
    }
}

async fn assert_finished(streams: [Events; 2]) {
    for stream in streams {
        assert_eq!(state(&stream.rest().await.last().unwrap()["statusUpdate"]), "COMPLETED");
    }
}

#[tokio::test]
async fn namesakes_in_two_organizations_share_no_task_message_or_conversation() {
    let (_legate, agent, apps) = tenants().await;
    let [acme, globex] = apps.map(|app| app.at("acme/shared"));
    let same = changed(message("ask"), json!({"contextId": "ours"}));
    let (task, other) = (acme.task_for(same.clone()).await, globex.task_for(same).await);
    assert_ne!(task["id"], other["id"]);
    assert_ne!(agent.messages()[0].message()["contextId"], agent.messages()[1].message()["contextId"]);

    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(globex.error_code(method, json!({"id": task["id"]})).await, -32001);
    }
    assert_eq!(globex.reply(&task, "this one").await["error"]["code"], -32001);
    let listed = globex.result("ListTasks", json!({"contextId": "ours"})).await;
    assert_eq!((&listed["totalSize"], &listed["tasks"][0]["id"]), (&json!(1), &other["id"]));
}

#[tokio::test]
async fn another_organizations_private_agent_is_like_a_missing_one() {
    let (_legate, agent, [_, globex]) = tenants().await;
    let seen = async |name: &str| {
        let (card, call) = (globex.at(name).get("").await, globex.at(name).send("hi").await);
        format!("{} {} {call}", card.status(), card.text().await.unwrap()).replace(name, "NAME")
    };
    assert_eq!(seen("acme/a").await, seen("acme/missing").await);
    assert!(agent.received().is_empty());
    let listed: Value = globex.get("/agents").await.json().await.unwrap();
    let names: Value = listed["agents"].as_array().unwrap().iter().map(|agent| agent["name"].clone()).collect();
    assert_eq!(names, json!(["acme/shared", "globex/a"]));
}

#[tokio::test]
async fn a_secret_serves_only_one_organization() {
    let (legate, agent, apps) = tenants().await;
    for (org, app) in TENANTS.iter().zip(apps) {
        app.task("hi").await;
        assert_eq!(agent.messages().pop().unwrap().header("authorization").unwrap(), format!("Bearer token-of-{org}"));
    }
    let file = fs::read_to_string(legate.path("legate.toml")).unwrap();
    let borrowed = [
        "token = { secret = \"OF-ACME\" }",
        "oauth = { token_url = \"http://127.0.0.1:1\", client_id = \"a\", client_secret = { secret = \"of-acme\" } }",
    ];
    for setting in borrowed {
        fs::write(legate.path("other.toml"), file.replace("token = { secret = \"of-globex\" }", setting)).unwrap();
        assert_has!(legate.fails("check --config other.toml").await, "is that of acme/a, in another organization");
    }
}

#[tokio::test]
async fn revoking_a_key_ends_its_streams_and_waits_but_not_its_tasks() {
    let (legate, agent, [app, _]) = tenants().await;
    let second = legate.caller("acme/app", "acme/a").await;
    let (revoked, kept) = (streams(&app).await, streams(&second).await);
    let revoking = async {
        until("the agent has the message", async || agent.messages().len() == 3).await;
        legate.ok(&format!("key revoke {}", app.key)).await;
    };
    assert_eq!(reason(&tokio::join!(app.send("hold"), revoking).0), "UNAUTHENTICATED");
    assert_ended(revoked, "UNAUTHENTICATED").await;
    agent.release();
    assert_finished(kept).await;
    until("all three are done", async || legate.outcomes().await == ["completed"; 3]).await;
}

#[tokio::test]
async fn removing_a_grant_ends_the_streams_of_only_those_who_had_it() {
    let closed = ("[orgs.globex]\nfederates_with = [\"*\"]", "[orgs.globex]");
    for (old, new) in [("\"acme/*\", \"globex/*\"", "\"acme/*\""), closed] {
        let (legate, agent, [acme, globex]) = tenants().await;
        let (kept, ended) = (streams(&acme.at("acme/shared")).await, streams(&globex.at("acme/shared")).await);
        legate.edit(old, new).await;
        assert_ended(ended, "AGENT_NOT_FOUND").await;
        agent.release();
        assert_finished(kept).await;
    }
}

#[tokio::test]
async fn removing_or_replacing_an_issuer_ends_its_callers_streams() {
    let (agent, issuer) = (Agent::start().await, Issuer::start().await);
    let (url, claims) = (&issuer.server.url, json!({"aud": "legate", "sub": "ann", "exp": seconds_now() + 600.0}));
    let oidc = format!("[orgs.acme]\noidc = {{ issuer = \"{url}\", audience = \"legate\" }}");
    for (old, new) in [("oidc", "# oidc"), (url.as_str(), &format!("{url}/other"))] {
        let (legate, app) = front(&agent.url, &oidc).await;
        let ann = app.with_key(&issuer.key.sign(json!({}), &changed(claims.clone(), json!({"iss": url}))));
        let open = streams(&ann).await;
        legate.edit(old, new).await;
        assert_ended(open, "UNAUTHENTICATED").await;
    }
}

#[tokio::test]
async fn a_stream_from_another_gateway_ends_when_that_gateway_is_no_longer_believed() {
    for (old, new) in [("jwks_url", "# jwks_url"), ("jwks.json", "other.json")] {
        let (acme, globex) = Partner::pair("", "").await;
        let app = acme.app("globex/a").await;
        let mut stream = app.stream("hold;the answer").await;
        let task = stream.task().await;
        app.wait_for(&task, "WORKING").await;
        globex.legate.edit(old, new).await;
        until("Acme is told", async || acme.legate.log().contains("UNAUTHENTICATED")).await;
        globex.agent.release();
        until("the task is done at Globex", async || globex.legate.outcomes().await == ["completed"]).await;
        assert_lacks!(app.reread(&task).await["artifacts"], "the answer");
    }
}

#[tokio::test]
async fn a_reload_takes_a_new_certificate_and_keeps_the_old_one_if_that_is_unusable() {
    let (agent, old, new, mut legate) = (Agent::start().await, Authority::new(), Authority::new(), Legate::new());
    legate.server = old.install(&legate.path("")).into();
    legate.configure(&entry("a", &agent.url));
    legate.serve().await;
    let app = legate.caller("acme/app", "acme/a").await;
    let open = streams(&app.trusting(&old)).await;
    let is_served_by = async |authority| app.trusting(authority).try_rpc("ListTasks", json!({})).await.is_ok();

    fs::write(legate.path("key.pem"), new.client("another").1).unwrap();
    legate.signal(Signal::SIGHUP);
    until("the reload is refused", async || legate.log().contains("cannot serve TLS with")).await;
    assert_eq!((is_served_by(&old).await, is_served_by(&new).await), (true, false));

    new.install(&legate.path(""));
    legate.signal(Signal::SIGHUP);
    until("the file is reloaded", async || legate.log().contains("reloaded")).await;
    assert_eq!((is_served_by(&old).await, is_served_by(&new).await), (false, true));
    agent.release();
    assert_finished(open).await;
}
