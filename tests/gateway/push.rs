//! Push notifications, and the guard on where they may go.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{hmac, signature};

use crate::support::*;

const ALLOW: &str = "[egress]\nallow = [\"127.0.0.1/32\"]\n";
const CREDENTIALS: &str = "credentials-for-the-receiver";

/// Answers with whatever status the returned cell holds.
async fn receiver(status: u16) -> (Server, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    (Server::start(move |_| std::future::ready(Reply::status(current.load(Ordering::Relaxed)))).await, status)
}

async fn send_with(app: &Caller, text: &str, config: Value) -> Value {
    app.rpc("SendMessage", json!({"message": message(text), "configuration": {"taskPushNotificationConfig": config}}))
        .await
}

async fn until_the_end(receiver: &Server) -> Vec<Received> {
    until("the last push comes", async || {
        receiver.received().iter().any(|push| push.body.to_lowercase().contains("completed"))
    })
    .await;
    receiver.received()
}

#[tokio::test]
async fn every_update_is_pushed_in_order_with_credentials_and_signatures() {
    for traits in Traits::ALL {
        let (agent, (receiver, _)) = (Agent::with(traits).await, receiver(204).await);
        let (legate, app) = front(&agent.url, ALLOW).await;
        let token = format!("whsec_{}", BASE64_STANDARD.encode([7; 32]));
        let config = json!({"url": format!("{}/hook?a=b", receiver.url), "token": token, "authentication": {"scheme": "Bearer", "credentials": CREDENTIALS}});
        let task = send_with(&app, "count 100", config).await["result"]["task"].take();
        let pushes = until_the_end(&receiver).await;
        assert_eq!(pushes[0].json["task"]["id"], task["id"]);
        let parts =
            pushes.iter().filter_map(|push| push.json["artifactUpdate"]["artifact"]["parts"].as_array()).flatten();
        assert_eq!(
            answer_text(&pushes[0].json["task"])
                + &parts.map(|part| part["text"].as_str().unwrap()).collect::<String>(),
            answer_text(&task)
        );
        assert_eq!(pushes.last().unwrap().json["statusUpdate"]["status"], task["status"]);

        let key_of = async |caller: &Caller| {
            caller.get("/webhook-key").await.json::<Value>().await.unwrap()["key"].as_str().unwrap().to_owned()
        };
        let public_key = key_of(&app).await;
        assert_ne!(key_of(&legate.caller("acme/other", "acme/a").await).await, public_key);
        let public_key = signature::UnparsedPublicKey::new(
            &signature::ED25519,
            BASE64_STANDARD.decode(&public_key["whpk_".len()..]).unwrap(),
        );
        for push in &pushes {
            let header = |name| push.header(name).unwrap();
            assert_eq!((push.path.as_str(), header("content-type")), ("/hook?a=b", "application/a2a+json"));
            assert_eq!(
                (header("authorization"), header("x-a2a-notification-token")),
                (&*format!("Bearer {CREDENTIALS}"), &*token)
            );
            let signed = format!("{}.{}.{}", header("webhook-id"), header("webhook-timestamp"), push.body);
            let (symmetric, asymmetric) =
                header("webhook-signature").strip_prefix("v1,").unwrap().split_once(" v1a,").unwrap();
            hmac::verify(
                &hmac::Key::new(hmac::HMAC_SHA256, &[7; 32]),
                signed.as_bytes(),
                &BASE64_STANDARD.decode(symmetric).unwrap(),
            )
            .unwrap();
            public_key.verify(signed.as_bytes(), &BASE64_STANDARD.decode(asymmetric).unwrap()).unwrap();
        }
        assert_lacks!(agent.messages()[0].body, "hook");
        assert!(
            ![CREDENTIALS, &token, "/hook"]
                .iter()
                .any(|secret| legate.has_on_disk(secret) || legate.log().contains(secret))
        );
    }
}

#[tokio::test]
async fn the_four_config_methods_work_in_both_versions() {
    let (agent, (kept, _), (deleted, _)) = (Agent::start().await, receiver(200).await, receiver(200).await);
    let (mut legate, app) = front(&agent.url, &format!("{ALLOW}[limits]\nmax_push_configs = 2")).await;
    let task = app.task("ask").await;
    let id = &task["id"];
    let authentication = json!({"scheme": "Basic", "credentials": CREDENTIALS});
    let new = app
        .result(
            "CreateTaskPushNotificationConfig",
            json!({"taskId": id, "url": deleted.url, "authentication": authentication}),
        )
        .await;
    assert_eq!(
        new,
        json!({"taskId": id, "id": new["id"].as_str().unwrap(), "url": deleted.url, "authentication": {"scheme": "Basic"}})
    );
    let old = json!({"taskId": id, "pushNotificationConfig": {"id": "mine", "url": kept.url, "token": "t", "authentication": {"schemes": ["Bearer"]}}});
    for _ in 0..2 {
        assert_eq!(app.result("tasks/pushNotificationConfig/set", old.clone()).await, old);
    }
    let third =
        app.rpc("CreateTaskPushNotificationConfig", json!({"taskId": id, "id": "third", "url": kept.url})).await;
    assert_has!(third["error"]["message"], "limits.max_push_configs");

    legate.crash_and_restart().await;
    let named = json!({"taskId": id, "id": new["id"]});
    assert_eq!(app.result("GetTaskPushNotificationConfig", named.clone()).await, new);
    assert_eq!(app.result("ListTaskPushNotificationConfigs", json!({"taskId": id})).await["configs"][0], new);
    for _ in 0..2 {
        assert_eq!(app.result("DeleteTaskPushNotificationConfig", named.clone()).await, json!({}));
    }
    assert_eq!(app.error_code("GetTaskPushNotificationConfig", named).await, -32001);
    assert_eq!(app.result("tasks/pushNotificationConfig/get", json!({"id": id})).await, old);
    assert_eq!(app.result("tasks/pushNotificationConfig/list", json!({"id": id})).await, json!([old]));

    app.reply(&task, "count 5").await;
    let pushes: Vec<_> = until_the_end(&kept)
        .await
        .iter()
        .map(|push| json!([push.json["kind"], push.json["status"]["state"]]))
        .collect();
    assert_eq!(pushes, [json!(["task", "working"]), json!(["task", "completed"])]);
    assert!(deleted.received().is_empty());
    assert_eq!(
        app.result("tasks/pushNotificationConfig/delete", json!({"id": id, "pushNotificationConfigId": "mine"})).await,
        Value::Null
    );
    assert_eq!(app.result("tasks/pushNotificationConfig/list", json!({"id": id})).await, json!([]));
}

#[tokio::test]
async fn a_failed_delivery_is_retried_in_order_across_a_crash_and_delays_no_other_receiver() {
    let (agent, (flaky, status), (healthy, _)) = (Agent::start().await, receiver(500).await, receiver(200).await);
    let hanging = Server::start(|_| std::future::pending()).await;
    let (mut legate, app) = front(&agent.url, ALLOW).await;
    for url in [&hanging.url; 50].into_iter().chain([&flaky.url, &healthy.url]) {
        send_with(&app, "count 3", json!({"url": url})).await;
    }
    let expected = until_the_end(&healthy).await.len();
    let failed = eventually("the failure is listed", async || legate.json("push list").await.get(0).cloned()).await;
    assert_eq!(
        (&failed["receiver"], &failed["error"]),
        (&json!(flaky.url), &json!("it answered HTTP 500 Internal Server Error"))
    );

    legate.crash_and_restart().await;
    status.store(200, Ordering::Relaxed);
    let mut ids: Vec<_> =
        until_the_end(&flaky).await.iter().map(|push| push.header("webhook-id").unwrap().to_owned()).collect();
    assert!(ids[0] == ids[1] && ids[0] == failed["id"] && ids.is_sorted());
    ids.dedup();
    assert_eq!(ids.len(), expected);
}

#[tokio::test]
async fn deliveries_that_were_given_up_are_listed_and_can_be_retried() {
    let (agent, (receiver, status)) = (Agent::start().await, receiver(410).await);
    let (legate, app) = front(&agent.url, ALLOW).await;
    send_with(&app, "done", json!({"url": receiver.url})).await;
    let listed = async || legate.json("push list").await.as_array().unwrap().clone();
    until("all are given up", async || listed().await.len() == 4).await;
    assert_has!(legate.ok("push list").await, "given up");

    status.store(200, Ordering::Relaxed);
    legate.ok(&format!("push retry {}", listed().await[0]["id"].as_str().unwrap())).await;
    until("one is delivered", async || listed().await.len() == 3).await;
    assert_eq!(legate.json("push retry --all").await, json!({"retried": 3}));
    until("all are delivered", async || listed().await.is_empty()).await;
    assert_eq!(receiver.received().len(), 8);
}

#[tokio::test]
async fn deleting_a_config_stops_its_retries() {
    let (agent, (receiver, _)) = (Agent::start().await, receiver(503).await);
    let (legate, app) = front(&agent.url, ALLOW).await;
    let task = send_with(&app, "done", json!({"id": "mine", "url": receiver.url})).await["result"]["task"].take();
    until("it has failed", async || legate.json("push list").await != json!([])).await;
    app.result("DeleteTaskPushNotificationConfig", json!({"taskId": task["id"], "id": "mine"})).await;
    let attempts = receiver.received().len();
    pause(2500).await;
    assert_eq!((legate.json("push list").await, receiver.received().len()), (json!([]), attempts));
}

#[tokio::test]
async fn a_webhook_on_this_machine_is_refused_however_it_is_written_unless_it_is_allowed() {
    let (agent, (receiver, _)) = (Agent::start().await, receiver(200).await);
    let (legate, app) = front(&agent.url, "").await;
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::1]", "[::ffff:127.0.0.1]"] {
        let refused = send_with(&app, "done", json!({"url": format!("http://{host}:{}/", receiver.port)})).await;
        assert_has!(refused["error"]["message"], "egress.allow does not name it");
    }
    assert_has!(
        send_with(&app, "done", json!({"url": "file:///hook"})).await["error"]["message"],
        "http:// or https://"
    );
    assert!(agent.messages().is_empty());

    legate.reconfigure(&(entry("a", &agent.url) + ALLOW)).await;
    assert_has!(
        send_with(&app, "done", json!({"url": receiver.url, "token": "a\r\nX-Other: b"})).await["error"]["message"],
        "one line"
    );
    let task =
        send_with(&app, "ask", json!({"url": format!("http://localhost:{}/", receiver.port)})).await["result"]["task"]
            .take();
    until("the question is pushed", async || receiver.received().len() == 3).await;

    // The guard is asked again at every dial, and not only when the config is made.
    legate.reconfigure(&entry("a", &agent.url)).await;
    app.reply(&task, "done").await;
    until("the delivery is refused", async || legate.ok("push list").await.contains("egress.allow")).await;
    assert_eq!(receiver.received().len(), 3);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (agent, (target, _)) = (Agent::start().await, receiver(200).await);
    let location = target.url.clone();
    let redirecting =
        Server::start(move |_| std::future::ready(Reply::status(307).with_header("location", &location))).await;
    let (legate, app) = front(&agent.url, ALLOW).await;
    send_with(&app, "done", json!({"url": redirecting.url})).await;
    until("the delivery fails", async || legate.ok("push list").await.contains("307")).await;
    assert!(target.received().is_empty());
}

#[tokio::test]
async fn replacing_a_config_sends_what_is_pending_to_the_new_receiver() {
    let (agent, (dead, _), (alive, _)) = (Agent::start().await, receiver(500).await, receiver(200).await);
    let (_legate, app) = front(&agent.url, ALLOW).await;
    let task = send_with(&app, "hello", json!({"id": "hook", "url": dead.url})).await["result"]["task"].take();
    app.result("CreateTaskPushNotificationConfig", json!({"taskId": task["id"], "id": "hook", "url": alive.url})).await;
    assert_eq!(until_the_end(&alive).await[0].json["task"]["id"], task["id"]);
}

#[tokio::test]
async fn a_config_that_comes_after_the_end_gets_the_ended_task_once() {
    let (agent, (late, _), (with_retry, _)) = (Agent::start().await, receiver(200).await, receiver(200).await);
    let (_legate, app) = front(&agent.url, ALLOW).await;
    let sent = message("hello");
    let task = app.task_for(sent.clone()).await;
    for _ in 0..2 {
        app.result("CreateTaskPushNotificationConfig", json!({"taskId": task["id"], "url": late.url})).await;
        app.result(
            "SendMessage",
            json!({"message": sent, "configuration": {"taskPushNotificationConfig": {"url": with_retry.url}}}),
        )
        .await;
    }
    pause(100).await;
    for receiver in [late, with_retry] {
        assert_eq!(until_the_end(&receiver).await.iter().map(|push| &push.json["task"]).collect::<Vec<_>>(), [&task]);
    }
}

#[tokio::test]
async fn a_task_is_kept_while_it_has_notifications_to_send_so_that_erasure_finds_them() {
    let (agent, (dead, _)) = (Agent::start().await, receiver(500).await);
    let (legate, app) = front(&agent.url, &format!("task_retention = \"100ms\"\n{ALLOW}")).await;
    send_with(&app, "words to be erased", json!({"url": dead.url})).await;
    app.task("without a webhook").await;
    until("the other task expires", async || legate.json("tasks").await.as_array().unwrap().len() == 1).await;
    legate.ok("tasks erase --caller acme/app").await;
    assert!(!legate.has_on_disk("words to be erased"));
}
