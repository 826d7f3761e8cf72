//! A conversation that its agent may hand off.

use super::{Agent, Caller, Chat, Legate, Value, entry, json, member, message};

/// `acme/app` talks to `acme/front` in the conversation `talk`. Only `acme/front` may call `acme/expert`.
pub struct Desk {
    pub legate: Legate,
    pub front: Agent,
    pub expert: Agent,
    pub app: Caller,
}

impl Desk {
    /// `more` goes on after the entry of `acme/front`, and may name the expert's URL as `{expert}`.
    pub async fn start(more: &str) -> Self {
        let (front, expert) = (Agent::start().await, Agent::start().await);
        let behind = entry("expert", &expert.url).replace("acme/*", "acme/front").replace("0.25", "2");
        let own = member("front", &front, &more.replace("{expert}", &expert.url))
            .replace("outbound = [\"acme/*", "outbound = [\"*");
        let legate = Legate::start(&(behind + &own)).await;
        let app = legate.caller("acme/app", "acme/front").await;
        Self { legate, front, expert, app }
    }

    /// Its agent may hand off to the first of the chats, and the word "human" does so by itself.
    pub async fn with_chats(chats: &[(&Chat, &str)]) -> Self {
        let (service, tables) = (chats[0].0.service, chats.iter().map(|(chat, more)| chat.table(more)));
        let rules = format!("handoff = [\"{service}\"]\nescalate = [{{ keywords = [\"human\"], to = \"{service}\" }}]");
        let desk = Self::start(&(rules + &tables.collect::<String>())).await;
        Chat::set_secrets(&desk.legate).await;
        desk
    }

    /// What a person's reply has made of the task.
    pub async fn answer_to(&self, task: &Value) -> Value {
        self.app.wait_for(task, "COMPLETED").await["status"]["message"]["parts"][0]["text"].take()
    }

    pub fn turn(text: &str) -> Value {
        let mut turn = message(text);
        turn["contextId"] = "talk".into();
        turn
    }

    pub async fn say(&self, text: &str) -> Value {
        self.app.task_for(Self::turn(text)).await
    }

    /// Returns as soon as there is a task.
    pub async fn leave(&self, text: &str) -> Value {
        let params = json!({"message": Self::turn(text), "configuration": {"returnImmediately": true}});
        self.app.result("SendMessage", params).await["task"].take()
    }

    /// The whole response to an operation that `agent` calls in a run of this conversation, which then ends.
    pub async fn within(&self, agent: &Agent, method: &str, params: Value) -> Value {
        let (before, task) = (agent.messages().len(), self.leave("wait;one moment").await);
        let run = super::eventually("the agent has it", async || agent.messages().get(before).cloned()).await;
        let response = self.app.with_key(run.header("legate-run").unwrap()).broker().rpc(method, params).await;
        agent.nudge();
        self.app.wait_for(&task, "COMPLETED").await;
        response
    }

    /// Returns the handoff's id.
    pub async fn hand_off(&self, params: Value) -> String {
        let response = self.within(&self.front, "handoff_request", params).await;
        response["result"]["handoffId"].as_str().unwrap_or_else(|| panic!("{response}")).into()
    }

    pub async fn inbox(&self) -> Vec<Value> {
        self.legate.json("inbox").await.as_array().unwrap().clone()
    }
}

/// What the gateway added to the latest message that `agent` got.
pub fn handoff_told(agent: &Agent) -> Value {
    added_for(agent)["handoff"].take()
}

pub fn handback_told(agent: &Agent) -> Value {
    added_for(agent)["handback"].take()
}

fn added_for(agent: &Agent) -> Value {
    agent.messages().pop().unwrap().message()["parts"][1]["data"].clone()
}
