//! The `Legate-Chain` token: what a gateway writes, and what it believes of tokens that the tests sign themselves.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use futures_util::future::join_all;
use reqwest::Method;
use ring::digest::{SHA256, digest};
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use crate::support::*;

/// Acme's gateway, which believes those of Globex and Initech. `acme/own` serves only chains that Acme began.
struct Scene {
    legate: Legate,
    agent: Agent,
    peer: Agent,
    globex: Issuer,
    initech: Issuer,
}

/// A request's body, and the claims of a good token for it.
struct Call {
    to: Caller,
    body: String,
    claims: Value,
}

impl Scene {
    async fn start() -> Self {
        let (agent, peer) = (Agent::start().await, Agent::start().await);
        let (globex, initech) = (Issuer::start().await, Issuer::start().await);
        let open = |name, more| member(name, &agent, "").replace("acme/*", "*") + more;
        let config = format!(
            "[orgs.acme]\nfederates_with = [\"globex\", \"initech\"]\n\
             [orgs.globex]\njwks_url = \"{}/keys\"\n[orgs.initech]\njwks_url = \"{}/keys\"\n\
             [peers.\"globex/p\"]\nurl = \"{}\"\nauth = \"signed\"\ninbound = [\"acme/*\"]\n",
            globex.server.url, initech.server.url, peer.url
        );
        let agents = [open("a", ""), open("b", ""), open("own", "public = true\nrequesters = [\"acme/*\"]\n")];
        Self { legate: Legate::start(&(config + &agents.concat())).await, agent, peer, globex, initech }
    }

    fn call(&self, agent: &str, changes: Value) -> Call {
        let body = json!({"jsonrpc": "2.0", "id": 7, "method": "SendMessage", "params": {"message": message("hi")}});
        let (to, body, now) = (self.legate.anonymous(agent), body.to_string(), seconds_now());
        let claims = json!({"iss": "globex", "sub": "globex/p", "aud": to.url, "iat": now, "exp": now + 60.0,
            "jti": rand::random::<u64>().to_string(), "req": request_digest("POST ", &body), "depth": 1});
        Call { to, body, claims: changed(claims, changes) }
    }

    async fn send(&self, agent: &str, changes: Value) -> Value {
        self.call(agent, changes).signed_by(&self.globex).await
    }

    fn last_standing(&self) -> String {
        self.agent.messages().pop().unwrap().standing().join(" ")
    }

    /// Opens `acme/app`, `acme/a`, `acme/b`, `globex/p`, and returns the peer's message.
    async fn chain_to_peer(&self) -> Received {
        let first = open_run(&self.legate.caller("acme/app", "acme/a").await, &self.agent).await;
        open_run(&first.at("acme/b"), &self.agent).await.at("globex/p").begin("hold").await;
        eventually("the peer has the message", async || self.peer.messages().pop()).await
    }
}

impl Call {
    async fn signed_by(&self, issuer: &Issuer) -> Value {
        self.bearing(&token(&issuer.key, &self.claims)).await
    }

    async fn bearing(&self, token: &str) -> Value {
        self.to.with_header("legate-chain", token).post(self.body.clone()).await.json().await.unwrap()
    }
}

fn token(key: &SigningKey, claims: &Value) -> String {
    key.sign(json!({"typ": "legate-chain+jwt"}), claims)
}

fn request_digest(line: &str, body: &str) -> String {
    BASE64.encode(digest(&SHA256, format!("{line}\n{body}").as_bytes()))
}

#[track_caller]
fn assert_refused(response: &Value, cause: &str) {
    assert_eq!(reason(response), "UNAUTHENTICATED");
    assert_has!(response["error"]["message"], cause);
}

#[track_caller]
fn assert_served(response: &Value) {
    assert_eq!(response["result"]["task"]["status"]["state"], "TASK_STATE_COMPLETED", "{response}");
}

#[tokio::test]
async fn a_peer_gets_a_token_that_is_bound_to_its_request_and_names_only_the_caller() {
    let scene = Scene::start().await;
    let request = scene.chain_to_peer().await;
    let token = request.header("legate-chain").unwrap();
    let claims = claims_of(token);
    assert_eq!(
        json!([claims["iss"], claims["sub"], claims["aud"], claims["depth"], claims["req"]]),
        json!(["acme", "acme/b", scene.peer.url, 2, request_digest("POST ", &request.body)])
    );
    assert_eq!((claims["exp"].as_f64().unwrap() - claims["iat"].as_f64().unwrap()).round(), 60.0);
    assert_eq!(request.header("authorization"), None);
    let mark = BASE64.decode(claims["trail"][0].as_str().unwrap()).unwrap();
    assert_lacks!(format!("{claims} {request:?} {}", String::from_utf8_lossy(&mark)), "acme/a");

    let keys: Value = scene.legate.anonymous("acme/a").get("/.well-known/jwks.json").await.json().await.unwrap();
    let [x, y] = ["x", "y"].map(|name| BASE64.decode(keys["keys"][0][name].as_str().unwrap()).unwrap());
    let (signed, signature) = token.rsplit_once('.').unwrap();
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, [vec![4], x, y].concat());
    assert!(key.verify(signed.as_bytes(), &BASE64.decode(signature).unwrap()).is_ok());
}

#[tokio::test]
async fn a_forged_token_is_refused() {
    let scene = Scene::start().await;
    let (call, mut impostor) = (scene.call("acme/a", json!({})), SigningKey::new());
    impostor.id.clone_from(&scene.globex.key.id);
    let genuine = token(&scene.globex.key, &call.claims);
    let (parts, shallower) =
        (genuine.split('.').collect::<Vec<_>>(), changed(call.claims.clone(), json!({"depth": 0})));
    let forgeries = [
        token(&impostor, &call.claims),
        impostor.sign(json!({"typ": "legate-chain+jwt", "jwk": impostor.jwk()}), &call.claims),
        token(&scene.initech.key, &call.claims),
        scene.globex.key.sign(json!({"typ": "JWT"}), &call.claims),
        signing_input(&json!({"alg": "none", "typ": "legate-chain+jwt"}), &call.claims) + ".",
        [parts[0], &BASE64.encode(shallower.to_string()), parts[2]].join("."),
    ];
    for response in join_all(forgeries.iter().map(|forged| call.bearing(forged))).await {
        assert_refused(&response, "is not signed by a key of its issuer");
    }
    assert_refused(&call.bearing("junk").await, "send a key");
    assert_refused(&scene.send("acme/a", json!({"iss": "hooli", "sub": "hooli/p"})).await, "send a key");

    // The forgeries have not used up its id.
    assert_served(&call.bearing(&genuine).await);
    assert_eq!((scene.agent.messages().len(), scene.last_standing().as_str()), (1, "globex/p globex/p 1"));
}

#[tokio::test]
async fn a_token_lives_for_a_minute_whatever_it_says() {
    let (scene, now) = (Scene::start().await, seconds_now());
    for (iat, exp) in [(-61.0, -1.0), (-61.0, 3600.0), (0.0, 0.0), (600.0, 660.0)] {
        assert_refused(&scene.send("acme/a", json!({"iat": now + iat, "exp": now + exp})).await, "has expired");
    }
    assert_eq!(reason(&scene.send("acme/a", json!({"exp": null})).await), "UNAUTHENTICATED");
    assert_served(&scene.send("acme/a", json!({"iat": now + 20.0, "exp": now + 80.0})).await);
}

#[tokio::test]
async fn a_token_serves_once_even_across_a_restart() {
    let mut scene = Scene::start().await;
    let call = scene.call("acme/a", json!({}));
    let token = token(&scene.globex.key, &call.claims);
    let responses = join_all((0..10).map(|_| call.bearing(&token))).await;
    let (refused, served): (Vec<_>, Vec<_>) = responses.iter().partition(|response| response["error"].is_object());
    assert_eq!(served.len(), 1);
    refused.iter().for_each(|response| assert_refused(response, "has been used"));

    scene.legate.edit("public = true", "public = false").await;
    assert_refused(&call.bearing(&token).await, "has been used");
    scene.legate.crash_and_restart().await;
    assert_refused(&call.bearing(&token).await, "has been used");
}

#[tokio::test]
async fn a_token_with_a_long_id_serves_once_too() {
    let scene = Scene::start().await;
    // Random, since PostgreSQL compresses what it indexes.
    let id: String = (0..150).map(|_| format!("{:032x}", rand::random::<u128>())).collect();
    assert_served(&scene.send("acme/a", json!({"jti": id})).await);
    assert_refused(&scene.send("acme/a", json!({"jti": id})).await, "has been used");
    assert_served(&scene.send("acme/a", json!({"jti": id + "0"})).await);
}

#[tokio::test]
async fn a_token_is_good_only_for_its_audience_and_its_request() {
    let scene = Scene::start().await;
    for audience in [scene.legate.anonymous("acme/b").url, format!("{}/agents/acme/a/", scene.peer.url)] {
        assert_refused(&scene.send("acme/a", json!({"aud": audience})).await, "is for another audience");
    }
    let mut call = scene.call("acme/a", json!({}));
    call.body = call.body.replace("\"hi\"", "\"ho\"");
    assert_refused(&call.signed_by(&scene.globex).await, "is for another request");

    let status = async |signed_for: &str, verb: Method, path: &str| {
        let call = scene.call("acme/a", json!({"req": request_digest(signed_for, "")}));
        let caller = call.to.with_header("legate-chain", &token(&scene.globex.key, &call.claims));
        caller.request(verb, path).send().await.unwrap().status().as_u16()
    };
    assert_eq!(status("GET tasks?pageSize=1", Method::GET, "tasks?pageSize=1").await, 200);
    assert_eq!(status("GET tasks?pageSize=1", Method::GET, "tasks?pageSize=2").await, 401);
    assert_eq!(status("GET tasks/1:subscribe", Method::POST, "tasks/1:subscribe").await, 401);
    assert_eq!(status("GET ", Method::GET, "").await, 200);
    for (verb, elsewhere) in [(Method::GET, "/agents"), (Method::POST, "/rpc"), (Method::POST, "/mcp")] {
        assert_eq!(status(&format!("{verb} "), verb, elsewhere).await, 401, "{elsewhere}");
    }
    assert!(scene.agent.messages().is_empty());
}

#[tokio::test]
async fn a_signer_names_only_callers_of_its_own_organization() {
    let scene = Scene::start().await;
    for name in ["acme/app", "initech/p", "anonymous"] {
        assert_refused(&scene.send("acme/a", json!({"sub": name})).await, "outside its issuer's organization");
    }
    assert_refused(&scene.send("acme/a", json!({"sub": null})).await, "send a key");
    assert!(scene.agent.messages().is_empty());
}

#[tokio::test]
async fn a_requester_of_another_organization_counts_only_while_its_run_is_open_at_the_signer() {
    let scene = Scene::start().await;
    let trail = claims_of(scene.chain_to_peer().await.header("legate-chain").unwrap())["trail"].take();
    assert_served(&scene.send("acme/own", json!({"trail": trail, "depth": 0})).await);
    assert_eq!(scene.last_standing(), "globex/p acme/app 3");

    for asserted in [json!({"requester": "acme/app"}), json!({"trail": [BASE64.encode([7; 156]), "acme/app"]})] {
        assert_eq!(reason(&scene.send("acme/own", asserted).await), "REQUESTER_DENIED");
    }
    let borrowed = scene.call("acme/own", json!({"iss": "initech", "sub": "initech/p", "trail": trail}));
    assert_eq!(reason(&borrowed.signed_by(&scene.initech).await), "REQUESTER_DENIED");

    scene.peer.release();
    until("the run at the peer is over", async || scene.legate.outcomes().await[2] != "open").await;
    assert_eq!(reason(&scene.send("acme/own", json!({"trail": trail})).await), "REQUESTER_DENIED");
    assert_eq!(reason(&scene.send("acme/a", json!({"trail": trail})).await), "ALREADY_IN_CHAIN");
}

#[tokio::test]
async fn the_signed_depth_and_deadline_are_held_to_this_gateways_limits() {
    let scene = Scene::start().await;
    assert_served(&scene.send("acme/a", json!({"depth": 5})).await);
    for depth in [6, u32::MAX] {
        assert_eq!(reason(&scene.send("acme/a", json!({"depth": depth})).await), "HOP_LIMIT");
    }
    assert_eq!(reason(&scene.send("acme/a", json!({"deadline": "2020-01-01T00:00:00Z"})).await), "DEADLINE_EXCEEDED");
    assert_served(&scene.send("acme/a", json!({"deadline": "2999-01-01T00:00:00Z"})).await);
    assert_lacks!(scene.agent.messages()[1].header("legate-deadline").unwrap(), "2999-");
}

#[tokio::test]
async fn beside_a_key_a_token_counts_only_from_the_keys_own_organization() {
    let scene = Scene::start().await;
    for (holder, standing) in [("globex/app", "globex/app globex/app 4"), ("acme/app", "acme/app acme/app 0")] {
        let mut call = scene.call("acme/a", json!({"depth": 4}));
        call.to = call.to.with_key(&scene.legate.key(holder).await);
        assert_served(&call.signed_by(&scene.globex).await);
        assert_eq!(scene.last_standing(), standing);
    }
}

#[tokio::test]
async fn a_gateway_reads_the_cards_of_only_those_agents_that_its_organization_may_call() {
    let scene = Scene::start().await;
    let status = async || {
        let call = scene.call("acme/a", json!({"sub": null, "req": request_digest("GET ", "")}));
        call.to.with_header("legate-chain", &token(&scene.globex.key, &call.claims)).get("").await.status().as_u16()
    };
    assert_eq!(status().await, 200);
    scene.legate.edit("[\"globex\", \"initech\"]", "[\"initech\"]").await;
    assert_eq!(status().await, 401);
    assert_eq!(reason(&scene.send("acme/a", json!({})).await), "AGENT_NOT_FOUND");
}
