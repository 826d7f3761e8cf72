//! The wire as it really is: the examples in `fixtures/`, and odd places and envelopes.

use std::io::Write;

use futures_util::{StreamExt, stream};

use crate::support::*;

const TEXT: &str = "héllo ✓";

fn fixtures(folder: &str) -> Vec<(String, Vec<u8>)> {
    let paths = std::fs::read_dir(format!("fixtures/{folder}")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), std::fs::read(path).unwrap())).collect()
}

fn finished() -> Value {
    let artifact = json!({"artifactId": "a", "parts": [{"text": "hé"}, {"text": "llo ✓"}]});
    json!({"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]})
}

#[tokio::test]
async fn every_odd_card_leads_to_its_agent_and_is_served_in_good_form() {
    for (name, json) in fixtures("cards") {
        let (path, method) = match name.as_str() {
            "listen-address-v6" => ("/invoke?deployment=blue", "message/send"),
            "address-without-scheme" | "version-0.2.6" | "no-version" => ("/invoke", "message/send"),
            "tenant" => ("/invoke/blue%20team/message:send", ""),
            _ => ("/invoke", "SendMessage"),
        };
        let answer = |request: Received| {
            if request.method().is_empty() {
                Reply::json(&json!({"task": finished()}))
            } else {
                Reply::result(&finished())
            }
        };
        let agent = Server::agent(serde_json::from_slice(&json).unwrap(), answer).await;
        let (_legate, app) = front(&agent.url, "").await;
        assert_eq!(answer_text(&app.task("hello").await), TEXT, "{name}");
        let sent = agent.received().pop().unwrap();
        assert_eq!((sent.path.as_str(), sent.method()), (path, method), "{name}");

        let served = app.card().await;
        let typed: a2a_pb::protojson::AgentCard = serde_json::from_value(served.clone()).unwrap();
        assert_eq!(
            (typed.supported_interfaces[0].url.as_str(), typed.signatures.len()),
            (app.url.as_str(), 1),
            "{name}"
        );
        ["null", "not-for-callers", "X-Key", "_modes", "invoke"]
            .iter()
            .for_each(|trace| assert_lacks!(served["skills"].to_string() + &without_signatures(&served), trace));
    }
}

fn without_signatures(card: &Value) -> String {
    let mut card = card.clone();
    card["signatures"] = json!([]);
    card.to_string()
}

#[tokio::test]
async fn every_odd_stream_gives_the_same_answer_wherever_it_is_cut() {
    let streams = fixtures("streams");
    let known = streams.clone();
    let agent = Server::agent(card(true), move |request| {
        let Some((name, size)) = request.text().split_once(' ') else { return Reply::result(&finished()) };
        let (_, bytes) = known.iter().find(|(its, _)| its == name).unwrap();
        let pieces: Vec<_> = bytes.chunks(size.parse().unwrap()).map(<[u8]>::to_vec).collect();
        Reply::chunks(stream::iter(pieces).then(async |piece| {
            tokio::task::yield_now().await;
            piece
        }))
    })
    .await;
    let (_legate, app) = front(&agent.url, "").await;
    for (name, _) in streams {
        for size in [1, 100_000] {
            let events = app.stream(&format!("{name} {size}")).await.rest().await;
            if name == "several-messages" {
                assert_eq!(
                    events.iter().map(|event| &event["message"]["parts"]).collect::<Vec<_>>(),
                    [&finished()["artifacts"][0]["parts"]]
                );
                continue;
            }
            let task = app.reread(&events[0]["task"]).await;
            assert_eq!((state(&task), answer_text(&task).as_str()), ("COMPLETED", TEXT), "{name}");
            assert_eq!(task["artifacts"].as_array().unwrap().len(), 1, "{name}");
            let chunks = events.iter().filter_map(|event| event.get("artifactUpdate"));
            let appends: Vec<_> = chunks.map(|chunk| chunk["append"] == true).collect();
            assert!(!appends[0] && appends[1..].iter().all(|append| *append), "{name}: {events:?}");
        }
    }
    assert_eq!(agent.calls("GetTask").len(), 2, "only the stream with no final state needs a poll");
}

#[tokio::test]
async fn a_card_is_found_wherever_it_is_kept() {
    let mut own = card(false);
    own["supportedInterfaces"][0]["url"] = "http://localhost/team/a2a".into();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(gzip, "\u{feff}{own}").unwrap();
    let gzip = gzip.finish().unwrap();
    let places = [
        ("", "", "/.well-known/agent.json"),
        ("/team/a2a", "", "/team/a2a/.well-known/agent-card.json"),
        ("/team/a2a/", "", "/.well-known/agent-card.json"),
        ("/cards/a.json", "", "/cards/a.json"),
        ("", "card_url = \"/card?api-version=2\"", "/card?api-version=2"),
    ];
    for (path, setting, place) in places {
        let gzip = gzip.clone();
        let agent = Server::start(move |request| {
            std::future::ready(match (request.path.as_str(), request.header("authorization")) {
                (_, None) => Reply::status(401),
                (path, _) if path == place => {
                    Reply::new(200, "application/octet-stream", gzip.clone()).with_header("content-encoding", "gzip")
                }
                ("/team/a2a", _) => Reply::result(&finished()),
                _ => Reply::status(405),
            })
        })
        .await;
        let (legate, app) =
            front(&format!("{}{path}", agent.url), &format!("token = {{ secret = \"a\" }}\n{setting}")).await;
        legate.set_secret("a", "the-agents-own-token").await;
        assert_eq!(answer_text(&app.task("hello").await), TEXT, "{place}");
    }
}

#[tokio::test]
async fn an_agent_with_a_new_card_and_only_the_old_methods_is_called_in_the_old_version() {
    let agent = Server::agent(card(false), |request| match request.method() {
        "message/send" => Reply::result(&finished()),
        _ => Reply::error(-32601, "Method not found"),
    })
    .await;
    let (legate, app) = front(&agent.url, "").await;
    assert_eq!([answer_text(&app.task("one").await), answer_text(&app.task("two").await)], [TEXT, TEXT]);
    let methods: Vec<_> = agent.calls("end").iter().map(|request| request.method().to_owned()).collect();
    assert_eq!(
        (methods, legate.charged_calls().await),
        (["SendMessage", "message/send", "message/send"].map(String::from).into(), 2)
    );
}

#[tokio::test]
async fn an_agent_whose_streams_are_broken_can_be_polled() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "streaming = false").await;
    assert_eq!(state(&app.stream("sleep 50").await.rest().await.last().unwrap()["statusUpdate"]), "COMPLETED");
    assert_eq!((agent.calls("Stream").len(), agent.calls("Subscribe").len()), (0, 0));
}

#[tokio::test]
async fn envelopes_are_read_generously_and_written_exactly() {
    let agent = Agent::with(Traits::BLOCKING).await;
    let (_legate, app) = front(&agent.url, "").await;
    for id in [json!("7"), json!(7), json!(-7), json!(0), json!(1.5), json!(""), json!(u64::MAX)] {
        let message = json!({"message_id": id.to_string(), "role": "user", "parts": [{"text": "hello", "media_type": "text/plain"}], "metadata": null, "task_id": ""});
        let params = json!({"message": message, "configuration": {"history_length": "0", "accepted_output_modes": ["text/plain"]}});
        let body = json!({"jsonrpc": "2.0", "id": id, "method": "SendMessage", "params": params, "trace": "more"});
        let request = app.request(reqwest::Method::POST, "").header("content-type", "application/json; charset=utf-8");
        let response: Value = request.body(body.to_string()).send().await.unwrap().json().await.unwrap();
        assert_eq!((&response["id"], answer_text(&response["result"]["task"]).as_str()), (&id, "hello"));

        let message = json!({"messageId": id.to_string(), "role": "ROLE_USER", "parts": [{"text": "hello", "mediaType": "text/plain"}]});
        let params = json!({"message": message, "configuration": {"returnImmediately": true, "acceptedOutputModes": ["text/plain"]}});
        assert_eq!(
            agent.messages().pop().unwrap().json,
            json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
        );
    }
}

#[tokio::test]
async fn a_member_that_a_lax_decoder_would_take_for_an_id_is_refused() {
    let agent = Agent::start().await;
    let (_legate, app) = front(&agent.url, "").await;
    for name in ["TaskId", "CONTEXT_ID", "referenceTaskIDs", "ta\u{17f}\u{212a}Id"] {
        let mut sent = message("hello");
        sent[name] = "theirs".into();
        assert_has!(app.rpc("SendMessage", json!({"message": sent})).await["error"]["message"], "must be spelt");
    }
    let configuration = json!({"PushNotificationConfig": {"url": "http://127.0.0.1:1"}});
    assert_eq!(
        app.error_code("SendMessage", json!({"message": message("hello"), "configuration": configuration})).await,
        -32602
    );
    assert_eq!(app.error_code("CancelTask", json!({"id": "mine", "ID": "theirs"})).await, -32602);
    assert!(agent.messages().is_empty());
}
