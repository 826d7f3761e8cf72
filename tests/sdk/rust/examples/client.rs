//! The client of client_v1.py, on the official Rust SDK: client URL KEY BINDING SCENE

use std::sync::Arc;

use a2a::{A2AError, SendMessageRequest, SendMessageResponse, StreamResponse, Task, TaskState, error_code};
use a2a_client::auth::AuthInterceptor;
use anyhow::{Result, bail};
use futures::TryStreamExt;
use legate_sdk_tests::{Client, connect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const EXTENSIONS: [&str; 2] = ["https://acme.example/extensions/shout", "https://acme.example/extensions/sing"];

/// The SDK's requests have no defaults, so they are shorter as JSON.
fn typed<T: DeserializeOwned>(fields: Value) -> T {
    serde_json::from_value(fields).expect("a valid request")
}

fn request(text: &str, task_id: Option<&str>) -> SendMessageRequest {
    let id = a2a::new_message_id();
    typed(json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}], "taskId": task_id}}))
}

fn text_of(task: &Task) -> String {
    task.artifacts.iter().flatten().flat_map(|artifact| &artifact.parts).filter_map(|part| part.as_text()).collect()
}

fn last_state(events: &[StreamResponse]) -> Option<&TaskState> {
    match events.last()? {
        StreamResponse::Task(task) => Some(&task.status.state),
        StreamResponse::StatusUpdate(update) => Some(&update.status.state),
        _ => None,
    }
}

struct Caller<'a> {
    client: &'a Client,
    streams: bool,
}

impl Caller<'_> {
    async fn send(&self, text: &str, task_id: Option<&str>) -> Result<Vec<StreamResponse>, A2AError> {
        let request = request(text, task_id);
        if self.streams {
            return self.client.send_streaming_message(&request).await?.try_collect().await;
        }
        Ok(vec![match self.client.send_message(&request).await? {
            SendMessageResponse::Task(task) => StreamResponse::Task(task),
            SendMessageResponse::Message(message) => StreamResponse::Message(message),
        }])
    }

    async fn task_for(&self, text: &str, task_id: Option<&str>) -> Result<Task> {
        let events = self.send(text, task_id).await?;
        let StreamResponse::Task(first) = &events[0] else { bail!("no task in {events:?}") };
        let task = self.client.get_task(&typed(json!({"id": first.id}))).await?;
        assert_eq!(last_state(&events), Some(&task.status.state));
        Ok(task)
    }

    async fn converse(&self) -> Result<()> {
        let task = self.task_for("héllo ✓", None).await?;
        assert_eq!((&task.status.state, &*text_of(&task)), (&TaskState::Completed, "héllo ✓"));
        let page = self.client.list_tasks(&typed(json!({"contextId": task.context_id}))).await?;
        assert_eq!(Vec::from_iter(page.tasks.iter().map(|listed| &listed.id)), [&task.id]);
        let events = self.send("reply", None).await?;
        assert!(matches!(&events[0], StreamResponse::Message(reply) if reply.text() == Some("a direct reply")));

        let asking = self.task_for("ask", None).await?;
        assert_eq!(asking.status.state, TaskState::InputRequired);
        let answered = self.task_for("blue", Some(&asking.id)).await?;
        assert_eq!((&answered.id, &*text_of(&answered)), (&asking.id, "blue"));

        assert_eq!(text_of(&self.task_for("extensions", None).await?), EXTENSIONS.join(" "));
        Ok(())
    }
}

async fn configure_push(client: &Client, task_id: &str, webhook: &str) -> Result<()> {
    let hook = |url: &str| typed(json!({"taskId": task_id, "url": url, "token": "a-token"}));
    let all = typed(json!({"taskId": task_id}));

    let config = client.create_push_config(&hook(&format!("{webhook}/deleted"))).await?;
    let name = json!({"taskId": task_id, "id": config.id});
    assert_eq!(client.get_push_config(&typed(name.clone())).await?, config);
    assert_eq!(client.list_push_configs(&all).await?.configs, [config]);
    client.delete_push_config(&typed(name)).await?;
    let kept = client.create_push_config(&hook(webhook)).await?;
    assert_eq!(client.list_push_configs(&all).await?.configs, [kept]);
    Ok(())
}

async fn cancel(client: &Client, webhook: &str) -> Result<()> {
    let early =
        SendMessageRequest { configuration: typed(json!({"returnImmediately": true})), ..request("hold", None) };
    let SendMessageResponse::Task(task) = client.send_message(&early).await? else { bail!("no task") };
    configure_push(client, &task.id, webhook).await?;
    let mut events = client.subscribe_to_task(&typed(json!({"id": task.id}))).await?;
    assert!(matches!(events.try_next().await?, Some(StreamResponse::Task(first)) if first.id == task.id));
    assert_eq!(client.cancel_task(&typed(json!({"id": task.id}))).await?.status.state, TaskState::Canceled);
    assert_eq!(last_state(&events.try_collect::<Vec<_>>().await?), Some(&TaskState::Canceled));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [url, key, binding, scene, rest @ ..] = &arguments[..] else { bail!("too few arguments") };
    let plain = connect(url, key, binding).await?;
    // Headers can be set only for a whole client.
    let extended = connect(url, key, binding).await?.with_interceptors(vec![
        Arc::new(AuthInterceptor::bearer(key)),
        Arc::new(AuthInterceptor::custom("A2A-Extensions", EXTENSIONS.join(","))),
    ]);
    let [blocking, streaming] = [false, true].map(|streams| Caller { client: &extended, streams });
    match &**scene {
        "slow" => {
            let (one, other) = tokio::try_join!(blocking.task_for("slow", None), streaming.task_for("slow", None))?;
            assert_eq!([text_of(&one), text_of(&other)], ["slow", "slow"]);
        }
        "refused" => {
            for caller in [blocking, streaming] {
                let error = caller.send("hello", None).await.expect_err("a refusal");
                assert!(error.message.contains(&rest[0]), "{error:?}");
            }
        }
        _ => {
            blocking.converse().await?;
            streaming.converse().await?;
            cancel(&plain, &rest[0]).await?;
            let missing = plain.get_task(&typed(json!({"id": "missing"}))).await;
            assert_eq!(missing.expect_err("no such task").code, error_code::TASK_NOT_FOUND);
            let card = plain.get_extended_agent_card(&typed(json!({}))).await?;
            assert_eq!(Vec::from_iter(card.skills.iter().map(|skill| &skill.id)), ["echo", "whisper"]);
        }
    }
    Ok(())
}
