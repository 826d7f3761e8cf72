//! Stand-ins for the chat services, which refuse what their published references say that they refuse.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::{Caller, Legate, Received, Reply, Server, Value, eventually, json, seconds_now};

const TOKEN: &str = "123456:bot-token";
pub const HOOK_SECRET: &str = "hook-secret";
const DISCORD_SEED: [u8; 32] = [7; 32];

/// One destination, `acme/SERVICE`.
pub struct Chat {
    pub service: &'static str,
    server: Server,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    taken: Mutex<Vec<Post>>,
    upsets: Mutex<VecDeque<Reply>>,
    events: AtomicU64,
}

/// A message that the service has taken.
#[derive(Clone, Debug)]
pub struct Post {
    pub id: String,
    pub body: Value,
}

impl Post {
    pub fn link(&self) -> String {
        let json = self.body.to_string();
        let (before, after) = json.split_at(json.find("/reply/").unwrap());
        format!("{}{}", &before[before.rfind("http").unwrap()..], after.split(['"', '|']).next().unwrap())
    }
}

impl Chat {
    pub const SERVICES: [&str; 4] = ["slack", "telegram", "discord", "whatsapp"];

    pub async fn start(service: &'static str) -> Self {
        let state = Arc::<State>::default();
        let shared = state.clone();
        let server = Server::start(move |request| std::future::ready(shared.take(service, request))).await;
        Self { service, server, state }
    }

    /// Its table, which `more` goes on.
    pub fn table(&self, more: &str) -> String {
        let hook = r#"{ secret = "hook" }"#;
        let own = match self.service {
            "slack" => format!("channel = \"C42\"\nsigning_secret = {hook}"),
            "telegram" => format!("chat = -10042\nsecret_token = {hook}"),
            "discord" => format!("channel = \"42\"\npublic_key = \"{}\"", hex::encode(discord_key().public_key())),
            _ => format!(
                "to = \"+1 555 010-0042\"\nphone_number_id = \"42\"\ntemplate = \"notice\"\napp_secret = {hook}\nverify_token = {hook}"
            ),
        };
        let (service, url) = (self.service, &self.server.url);
        format!(
            "\n[channels.{service}.\"acme/{service}\"]\nurl = \"{url}\"\ntoken = {{ secret = \"bot\" }}\n{own}\n{more}\n"
        )
    }

    pub async fn set_secrets(legate: &Legate) {
        legate.set_secret("bot", TOKEN).await;
        legate.set_secret("hook", HOOK_SECRET).await;
    }

    /// Its next request gets this answer.
    pub fn upset(&self, status: u16, body: &Value, retry_after: Option<&str>) {
        let reply = Reply::new(status, "application/json", body.to_string());
        self.state
            .upsets
            .lock()
            .push_back(retry_after.into_iter().fold(reply, |reply, wait| reply.with_header("retry-after", wait)));
    }

    pub fn requests(&self) -> usize {
        self.server.received().len()
    }

    pub fn posts(&self) -> Vec<Post> {
        self.state.taken.lock().clone()
    }

    pub async fn post_with(&self, words: &str) -> Post {
        let find = async || self.posts().into_iter().find(|post| post.body.to_string().contains(words));
        eventually(&format!("{} has a post with {words:?}", self.service), find).await
    }

    /// What the service delivers when a person answers a post, or with no post just writes.
    pub fn answer(&self, to: Option<&Post>, text: &str) -> Value {
        let id = self.state.events.fetch_add(1, Ordering::Relaxed) + 9000;
        match self.service {
            "slack" => {
                let thread = to.map(|post| post.body["thread_ts"].as_str().unwrap_or(&post.id));
                json!({"type": "event_callback", "event_id": format!("Ev{id}"), "event": {
                    "type": "message", "channel": "C42", "user": "U1", "text": text, "ts": format!("{id}.1"), "thread_ts": thread,
                }})
            }
            "telegram" => json!({"update_id": id, "message": {
                "message_id": id, "from": {"id": 1, "is_bot": false, "first_name": "Sam"}, "chat": {"id": -10042, "type": "supergroup"},
                "text": text, "reply_to_message": to.map(|post| json!({"message_id": post.id.parse::<u64>().unwrap()})),
            }}),
            "discord" => json!({"id": id.to_string(), "type": 5, "channel_id": "42", "data": {
                "custom_id": to.map(|post| &post.id),
                "components": [{"type": 18, "id": 1, "component": {"type": 4, "id": 2, "custom_id": "text", "value": text}}],
            }}),
            _ => Self::whatsapp_change(json!({"messages": [{
                "from": "15550100042", "id": format!("wamid.in{id}"), "timestamp": unix_time().to_string(), "type": "text",
                "text": {"body": text}, "context": to.map(|post| json!({"id": post.id})),
            }]})),
        }
    }

    pub fn whatsapp_change(mut value: Value) -> Value {
        value["metadata"] = json!({"phone_number_id": "42"});
        json!({"object": "whatsapp_business_account", "entry": [{"changes": [{"field": "messages", "value": value}]}]})
    }

    /// Signed as the service would at `time`, with `secret`.
    pub fn signed(&self, legate: &Legate, event: &Value, secret: &str, time: i64) -> RequestBuilder {
        let body = event.to_string();
        let mac = |text: &str| {
            hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes()))
        };
        let request = Caller::new(&legate.url).request(Method::POST, &format!("/channels/{}", self.service));
        let request = match self.service {
            "slack" => request
                .header("x-slack-request-timestamp", time)
                .header("x-slack-signature", format!("v0={}", mac(&format!("v0:{time}:{body}")))),
            "telegram" => request.header("x-telegram-bot-api-secret-token", secret),
            "discord" => {
                let key = if secret == HOOK_SECRET {
                    discord_key()
                } else {
                    Ed25519KeyPair::from_seed_unchecked(&[8; 32]).unwrap()
                };
                let signature = hex::encode(key.sign(format!("{time}{body}").as_bytes()));
                request.header("x-signature-timestamp", time).header("x-signature-ed25519", signature)
            }
            _ => request.header("x-hub-signature-256", format!("sha256={}", mac(&body))),
        };
        request.body(body)
    }

    /// Returns the gateway's answer.
    pub async fn deliver(&self, legate: &Legate, event: &Value) -> String {
        let response = self.signed(legate, event, HOOK_SECRET, unix_time()).send().await.unwrap();
        assert_eq!(response.status(), 200);
        response.text().await.unwrap()
    }
}

impl State {
    fn take(&self, service: &str, request: Received) -> Reply {
        if let Some(upset) = self.upsets.lock().pop_front() {
            return upset;
        }
        let (body, mut taken) = (&request.json, self.taken.lock());
        let is_at = |path: &str, scheme: &str| {
            request.path == path && request.header("authorization") == Some(&format!("{scheme} {TOKEN}"))
        };
        let fits = |text: &Value, most| (1..=most).contains(&text.as_str().unwrap_or_default().encode_utf16().count());
        let number = taken.len() + 100;
        let (is_valid, id, answer) = match service {
            "slack" => {
                let blocks_fit =
                    body["blocks"].as_array().unwrap().iter().all(|block| fits(&block["text"]["text"], 3000));
                let id = format!("{number}.000200");
                let is_valid = is_at("/chat.postMessage", "Bearer") && body["channel"] == "C42" && blocks_fit;
                (is_valid, id.clone(), json!({"ok": true, "channel": "C42", "ts": id}))
            }
            "telegram" => {
                let is_valid = request.path == format!("/bot{TOKEN}/sendMessage") && body["chat_id"] == -10042;
                (
                    is_valid && fits(&body["text"], 4096),
                    number.to_string(),
                    json!({"ok": true, "result": {"message_id": number}}),
                )
            }
            "discord" => {
                let is_bot = request.header("user-agent").is_some_and(|agent| agent.starts_with("DiscordBot ("));
                let is_valid = is_bot && fits(&body["content"], 2000) && fits(&body["nonce"], 25);
                (
                    is_valid && is_at("/channels/42/messages", "Bot"),
                    number.to_string(),
                    json!({"id": number.to_string()}),
                )
            }
            _ => {
                let parameter = &body["template"]["components"][0]["parameters"][0]["text"];
                let is_one_line =
                    !["\n", "\t", "     "].iter().any(|gap| parameter.as_str().unwrap_or_default().contains(gap));
                let is_valid = fits(&body["text"]["body"], 4096) || fits(parameter, 800) && is_one_line;
                let (is_ours, id) =
                    (is_at("/42/messages", "Bearer") && body["to"] == "+15550100042", format!("wamid.{number}"));
                (is_valid && is_ours, id.clone(), json!({"messages": [{"id": id}]}))
            }
        };
        if !is_valid {
            return Reply::new(400, "application/json", json!({"ok": false, "error": "invalid_blocks"}).to_string());
        }
        taken.push(Post { id, body: request.json });
        Reply::json(&answer)
    }
}

fn discord_key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&DISCORD_SEED).unwrap()
}

pub fn unix_time() -> i64 {
    seconds_now() as i64
}
