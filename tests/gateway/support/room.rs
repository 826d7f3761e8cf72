//! A room with two people and two agents.

use super::{Agent, Caller, Legate, Received, Value, eventually, json, member};

/// `acme/dev`, which Maya manages.
pub struct Lounge {
    pub legate: Legate,
    pub atlas: Agent,
    pub scout: Agent,
    pub maya: Seat,
    pub omar: Seat,
}

/// Someone's operations on one room.
#[derive(Clone)]
pub struct Seat {
    pub caller: Caller,
    pub room: String,
}

impl Lounge {
    /// Its agents follow `Turn::obey`, with `~` in their answers turned into `@`.
    pub async fn start(more: &str) -> Self {
        Self::with(|config| config + more).await
    }

    /// The configuration ends with the room's table.
    pub async fn with(adjust: impl FnOnce(String) -> String) -> Self {
        let agent = || {
            Agent::scripted(super::Traits::STREAMING, async |turn| match turn.request.text() {
                text if text.contains('~') => turn.finish(&text.replacen('~', "@", 1)),
                _ => turn.obey().await,
            })
        };
        Self::of(agent().await, agent().await, adjust).await
    }

    pub async fn of(atlas: Agent, scout: Agent, adjust: impl FnOnce(String) -> String) -> Self {
        let legate = Legate::start(&adjust(Self::config(&atlas, &scout))).await;
        let (maya, omar) = (legate.seat("acme/maya").await, legate.seat("acme/omar").await);
        Self { legate, atlas, scout, maya, omar }
    }

    pub fn config(atlas: &Agent, scout: &Agent) -> String {
        let room = r#"[rooms."acme/dev"]
members = ["acme/maya", "acme/omar", "acme/atlas", "acme/scout"]
managers = ["acme/maya"]
pause = "10ms"
"#;
        member("atlas", atlas, "# atlas") + &member("scout", scout, "# scout") + room
    }

    /// The same, with an agent `acme/pilot` that has an inbox.
    pub async fn with_pilot(more: &str) -> (Self, Seat) {
        let pilot = "[agents.\"acme/pilot\"]\nurl = \"inbox\"\ninbound = [\"acme/*\"]\noutbound = [\"acme/*\"]\n";
        let with_pilot = |config: String| config.replace("members = [", "members = [\"acme/pilot\", ");
        let lounge = Self::with(|config| format!("{pilot}{more}\n{}", with_pilot(config))).await;
        let pilot = lounge.legate.seat("acme/pilot").await;
        (lounge, pilot)
    }

    /// Returns when all that has been said so far has been delivered. Atlas gets one more message for it.
    pub async fn settle(&self) {
        let mark = format!("mark{}", rand::random::<u32>());
        let elsewhere = self.omar.post("@nobody").await;
        self.omar.reply(elsewhere, &format!("@atlas {mark}")).await;
        self.omar.hear("acme/atlas", &mark).await;
    }
}

impl Legate {
    pub async fn seat(&self, principal: &str) -> Seat {
        Seat { caller: self.caller(principal, "acme/atlas").await.broker(), room: "acme/dev".into() }
    }
}

impl Seat {
    pub fn in_room(&self, room: &Value) -> Self {
        Self { caller: self.caller.clone(), room: room.as_str().unwrap().into() }
    }

    /// The whole response.
    pub async fn rpc(&self, operation: &str, mut params: Value) -> Value {
        params["room"] = json!(self.room);
        self.caller.rpc(&format!("room_{operation}"), params).await
    }

    pub async fn call(&self, operation: &str, params: Value) -> Value {
        let mut response = self.rpc(operation, params).await;
        assert!(response["error"].is_null(), "{response}");
        response["result"].take()
    }

    pub async fn refusal(&self, operation: &str, params: Value) -> String {
        let response = self.rpc(operation, params).await;
        response["error"]["message"].as_str().unwrap_or_else(|| panic!("{response}")).into()
    }

    pub async fn post(&self, text: &str) -> u64 {
        self.call("post", json!({"text": text})).await["number"].as_u64().unwrap()
    }

    pub async fn reply(&self, to: u64, text: &str) -> u64 {
        self.call("post", json!({"text": text, "thread": to})).await["number"].as_u64().unwrap()
    }

    pub async fn messages(&self) -> Vec<Value> {
        self.call("read", json!({"limit": 100})).await["messages"].as_array().unwrap().clone()
    }

    /// Waits for a message. The gateway's own are from `""`.
    pub async fn hear(&self, from: &str, words: &str) -> Value {
        let is_it = |message: &Value| {
            message["from"].as_str().unwrap_or_default() == from && message["text"].as_str().unwrap().contains(words)
        };
        eventually(&format!("{from} says {words:?}"), async || self.messages().await.into_iter().find(is_it)).await
    }

    /// Waits until a message's assignments are in these states.
    pub async fn until_states(&self, number: u64, wanted: &[&str]) {
        super::until(&format!("the work is {wanted:?}"), async || {
            let whole = self.call("message", json!({"number": number})).await;
            let states = whole["message"]["assignments"].as_array().unwrap().iter().map(|work| &work["state"]);
            states.eq(wanted)
        })
        .await;
    }

    /// What its inbox has of this room, or null.
    pub async fn inbox(&self, timeout: &str) -> Value {
        self.call("wait", json!({"timeout": timeout})).await["rooms"][0].take()
    }
}

/// What an agent was told of the room, beside the request.
pub fn context_told(request: &Received) -> Value {
    let text = request.message()["parts"][1]["text"].as_str().unwrap();
    let (warning, json) = text.split_at(text.find('{').unwrap());
    assert!(warning.contains("other people's words"), "{warning}");
    serde_json::from_str(json).unwrap()
}
