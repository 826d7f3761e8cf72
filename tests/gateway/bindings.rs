//! HTTP+JSON and gRPC, toward callers and toward agents.

use a2a_pb::protojson as pb;
use reqwest::Method;
use tonic::Code;

use crate::support::*;

async fn rest(app: &Caller, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
    let request = body.iter().fold(app.request(method, &format!("./{path}")), |request, body| request.json(body));
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn grpc_send(app: &Caller, tenant: &str, message: Value) -> (Vec<Value>, Option<(Code, String)>) {
    app.grpc::<pb::SendMessageRequest, pb::SendMessageResponse>(
        "SendMessage",
        json!({"tenant": tenant, "message": message}),
    )
    .await
}

#[tokio::test]
async fn every_operation_works_over_http_and_json() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "[egress]\nallow = [\"127.0.0.1\"]").await;
    let (status, sent) = rest(&app, Method::POST, "message:send", Some(json!({"message": message("hello")}))).await;
    assert_eq!((status, &sent["task"]), (200, &app.reread(&sent["task"]).await));
    let id = sent["task"]["id"].as_str().unwrap();
    let (_, short) = rest(&app, Method::GET, &format!("tasks/{id}?historyLength=0"), None).await;
    assert_eq!((answer_text(&short).as_str(), short.get("history")), ("hello", None));
    let (_, page) = rest(
        &app,
        Method::GET,
        "tasks?status=TASK_STATE_COMPLETED&includeArtifacts=True&statusTimestampAfter=2020-01-01T00:00:00+01:00",
        None,
    )
    .await;
    assert_eq!(page["tasks"], json!([sent["task"]]));

    let request = app.request(Method::POST, "./message:stream").json(&json!({"message": message("hold")}));
    let mut stream = Events::of(request.send().await.unwrap());
    let id = stream.next().await.unwrap()["task"]["id"].as_str().unwrap().to_owned();
    let configs = format!("tasks/{id}/pushNotificationConfigs");
    let (_, config) = rest(&app, Method::POST, &configs, Some(json!({"id": "a:b/c", "url": agent.url}))).await;
    assert_eq!(rest(&app, Method::GET, &format!("{configs}/a%3Ab%2Fc"), None).await.1, config);
    assert_eq!(rest(&app, Method::GET, &configs, None).await.1, json!({"configs": [config]}));
    assert_eq!(rest(&app, Method::DELETE, &format!("{configs}/a%3Ab%2Fc"), None).await, (200, json!({})));

    let mut streams = vec![stream];
    for verb in [Method::GET, Method::POST] {
        streams.push(Events::of(app.request(verb, &format!("tasks/{id}:subscribe")).send().await.unwrap()));
    }
    assert_eq!(state(&rest(&app, Method::POST, &format!("tasks/{id}:cancel"), None).await.1), "CANCELED");
    for mut stream in streams {
        let mut last = Value::Null;
        while let Some(event) = stream.next().await {
            last = event;
        }
        assert_eq!(state(&last["statusUpdate"]), "CANCELED");
    }
}

#[tokio::test]
async fn http_and_json_answers_in_the_type_asked_for_and_with_the_status_of_each_error() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "[agents.\"acme/closed\"]\nurl = \"http://127.0.0.1:1\"").await;
    for wanted in ["application/json", "application/a2a+json"] {
        assert_eq!(app.with_header("accept", wanted).get("tasks").await.headers()["content-type"], wanted);
    }
    let (ended, hello) =
        (app.task("done").await["id"].as_str().unwrap().to_owned(), || Some(json!({"message": message("hello")})));
    let errors = [
        (rest(&app, Method::GET, "tasks/none", None).await, 404, "TASK_NOT_FOUND"),
        (rest(&app, Method::POST, &format!("tasks/{ended}:cancel"), None).await, 400, "TASK_NOT_CANCELABLE"),
        (rest(&app, Method::GET, &format!("tasks/{ended}:subscribe"), None).await, 400, "UNSUPPORTED_OPERATION"),
        (rest(&app, Method::GET, "extendedAgentCard", None).await, 400, "UNSUPPORTED_OPERATION"),
        (rest(&app, Method::POST, "message:send", Some(json!({}))).await, 400, "INVALID_PARAMS"),
        (rest(&app.with_header("a2a-version", "1.1"), Method::GET, "tasks", None).await, 400, "VERSION_NOT_SUPPORTED"),
        (
            rest(&app.with_header("content-type", "text/xml"), Method::POST, "message:send", hello()).await,
            415,
            "CONTENT_TYPE_NOT_SUPPORTED",
        ),
        (rest(&legate.anonymous("acme/a"), Method::POST, "message:send", hello()).await, 401, "UNAUTHENTICATED"),
        (rest(&app.at("acme/closed"), Method::POST, "message:stream", hello()).await, 403, "INBOUND_DENIED"),
        (rest(&app.at("acme%2Fnone"), Method::GET, "tasks", None).await, 404, "AGENT_NOT_FOUND"),
    ];
    for ((status, body), wanted, reason) in errors {
        assert_eq!(
            (status, &body["error"]["code"], &body["error"]["details"][0]["reason"]),
            (wanted, &json!(wanted), &json!(reason))
        );
    }
    assert_eq!(app.get("./message:send").await.headers()["allow"], "POST");
}

#[tokio::test]
async fn grpc_is_served_on_the_same_port_to_the_tenant_or_the_default_agent() {
    let (agent, other) = (Agent::start().await, Agent::start().await);
    let mut legate = Legate::new();
    legate.server = "default_agent = \"acme/b\"\nadvertise_grpc = true".into();
    legate.configure(&(entry("a", &agent.url) + &entry("b", &other.url)));
    legate.serve().await;
    let app = legate.caller("acme/app", "acme/a").await;
    let listed = json!({"url": legate.url["http://".len()..], "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "acme/a"});
    assert_eq!(app.card().await["supportedInterfaces"][2], listed);
    assert_eq!(
        app.get("/.well-known/agent-card.json").await.json::<Value>().await.unwrap(),
        app.at("acme/b").card().await
    );

    let mut sent = message("hello");
    sent["parts"] = json!([{"text": "hello"}, {"data": {"count": 42, "half": 0.5}}, {"raw": "AAEC/w=="}]);
    let (answers, error) = grpc_send(&app, "acme/a", sent.clone()).await;
    assert_eq!((answer_text(&answers[0]["task"]).as_str(), error), ("hello", None));
    assert_eq!(agent.messages()[0].message()["parts"], sent["parts"]);
    assert_eq!(app.task_for(sent).await["id"], answers[0]["task"]["id"], "a retry is known in any binding");

    let params = json!({"message": message("count 3")});
    let (events, error) = app.grpc::<pb::SendMessageRequest, pb::StreamResponse>("SendStreamingMessage", params).await;
    assert_eq!(
        (events.len(), state(&events[5]["statusUpdate"]), error, other.messages().len()),
        (6, "COMPLETED", None, 1)
    );

    let missing = app.grpc::<pb::GetTaskRequest, pb::Task>("GetTask", json!({"id": answers[0]["task"]["id"]})).await;
    let errors = [
        (missing.1, Code::NotFound, "TASK_NOT_FOUND"),
        (grpc_send(&app.with_key(""), "acme/a", message("hello")).await.1, Code::Unauthenticated, "UNAUTHENTICATED"),
        (grpc_send(&app, "nobody", message("hello")).await.1, Code::NotFound, "AGENT_NOT_FOUND"),
        (grpc_send(&app, "acme/a", json!({})).await.1, Code::InvalidArgument, "INVALID_PARAMS"),
        (
            grpc_send(&app.with_header("a2a-version", "1.1"), "", message("hello")).await.1,
            Code::FailedPrecondition,
            "VERSION_NOT_SUPPORTED",
        ),
        (app.grpc::<pb::GetTaskRequest, pb::Task>("Other", json!({})).await.1, Code::Unimplemented, "METHOD_NOT_FOUND"),
    ];
    errors.into_iter().for_each(|(error, code, reason)| assert_eq!(error, Some((code, reason.into()))));
}

#[tokio::test]
async fn an_integer_that_protobuf_cannot_hold_reaches_a_grpc_caller_as_its_digits() {
    let reply = json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"data": {"n": 9_007_199_254_740_993_u64}}], "future": 1}});
    let agent = Server::agent(card(false), move |_| Reply::result(&reply)).await;
    let (_legate, app) = front(&agent.url, "").await;
    assert_eq!(
        grpc_send(&app, "acme/a", message("hello")).await.0[0]["message"]["parts"][0]["data"]["n"],
        "9007199254740993"
    );
}

/// The agent here is a second gateway, which has every binding, over TLS.
#[tokio::test]
async fn an_agent_is_reached_and_followed_over_each_binding() {
    for (binding, streaming) in [("http+json", true), ("http+json", false), ("grpc", true), ("grpc", false)] {
        let (agent, authority, mut inner) = (Agent::start().await, Authority::new(), Legate::new());
        inner.server = format!("advertise_grpc = true\n{}", authority.install(&inner.path("")));
        inner.configure(&entry("a", &agent.url));
        inner.serve().await;
        std::fs::write(inner.path("ca.pem"), &authority.ca_pem).unwrap();
        let settings = format!(
            "binding = \"{binding}\"\nstreaming = {streaming}\ntoken = {{ secret = \"a\" }}\nca = {:?}",
            inner.path("ca.pem")
        );
        let (legate, app) = front(&format!("{}/agents/acme/a/", inner.url), &settings).await;
        legate.set_secret("a", &inner.key("acme/outer").await).await;

        assert_eq!(answer_text(&app.task("a;sleep 30;count 2").await), "a0,1,", "{binding}");
        assert_eq!(app.send("reply").await["result"]["message"]["parts"][0]["text"], "a direct reply");
        let asking = app.task("ask").await;
        assert_eq!(answer_text(&app.reply(&asking, "this").await["result"]["task"]), "this");
        let (canceled, resumed) = (app.begin("hold").await, app.begin("a;hold;b").await);
        assert_eq!(state(&app.result("CancelTask", json!({"id": canceled["id"]})).await), "CANCELED");

        inner.crash_and_restart().await;
        until("it is followed again", async || agent.calls("Subscribe").len() == 1).await;
        pause(300).await;
        agent.release();
        assert_eq!(answer_text(&app.wait_for(&resumed, "COMPLETED").await), "ab", "{binding}");

        let asking = app.task("ask").await;
        inner.ok("tasks erase --caller acme/outer").await;
        assert_eq!(app.reply(&asking, "this").await["error"]["code"], -32001, "{binding}");
        legate.set_secret("a", "a-key-that-it-does-not-know").await;
        assert_eq!(reason(&app.send("hello").await), "AGENT_UNAVAILABLE");
        assert_eq!((legate.charged_calls().await, inner.charged_calls().await), (7, 7), "{binding}");
    }
}

#[tokio::test]
async fn a_token_does_not_follow_a_card_to_another_port() {
    let (bystander, mut own) = (Server::start(async |_| Reply::status(500)).await, card(false));
    own["supportedInterfaces"] =
        json!([{"url": format!("0.0.0.0:{}", bystander.port), "protocolBinding": "GRPC", "protocolVersion": "1.0"}]);
    let agent = Server::agent(own, |_| Reply::status(500)).await;
    let (legate, app) = front(&agent.url, "token = { secret = \"a\" }").await;
    legate.set_secret("a", "the-agents-own-token").await;
    assert_eq!(reason(&app.send("hello").await), "AGENT_UNAVAILABLE");
    assert_has!(legate.log(), "set `endpoint`");
}
