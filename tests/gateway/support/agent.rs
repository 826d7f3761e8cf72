//! A well-behaved A2A 1.0 agent that keeps its tasks, and does what a script says with each message.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::AbortHandle;

use super::{Received, Reply, Server, Value, card, free_port, json, pause, state};

pub struct Agent {
    server: Server,
    inner: Arc<Inner>,
}

#[derive(Clone, Copy)]
pub struct Traits {
    pub streams: bool,
    /// Whether it honours `returnImmediately`.
    pub returns_early: bool,
}

/// One message, and the task that it belongs to.
pub struct Turn {
    pub request: Received,
    id: String,
    inner: Arc<Inner>,
}

struct Inner {
    traits: Traits,
    script: Box<dyn Fn(Turn) -> BoxFuture<'static, ()> + Send + Sync>,
    tasks: Mutex<HashMap<String, Kept>>,
    gate: watch::Sender<bool>,
    nudges: Notify,
}

struct Kept {
    task: Value,
    listeners: Vec<mpsc::UnboundedSender<Value>>,
    work: Option<AbortHandle>,
}

impl Traits {
    pub const STREAMING: Self = Self { streams: true, returns_early: true };
    pub const POLLED: Self = Self { streams: false, ..Self::STREAMING };
    /// It has no capability at all.
    pub const BLOCKING: Self = Self { returns_early: false, ..Self::POLLED };
    pub const ALL: [Self; 3] = [Self::STREAMING, Self::POLLED, Self::BLOCKING];
}

impl Agent {
    /// A streaming agent that follows [`Turn::obey`].
    pub async fn start() -> Self {
        Self::with(Traits::STREAMING).await
    }

    pub async fn with(traits: Traits) -> Self {
        Self::scripted(traits, Turn::obey).await
    }

    pub async fn scripted<F: Future<Output = ()> + Send + 'static>(
        traits: Traits,
        script: impl Fn(Turn) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::build(free_port(), traits, script).await
    }

    /// A new agent where another was, or where the gateway expects one.
    pub async fn start_on(port: u16) -> Self {
        Self::build(port, Traits::STREAMING, Turn::obey).await
    }

    async fn build<F: Future<Output = ()> + Send + 'static>(
        port: u16,
        traits: Traits,
        script: impl Fn(Turn) -> F + Send + Sync + 'static,
    ) -> Self {
        let script = Box::new(move |turn| script(turn).boxed());
        let inner = Arc::new(Inner {
            traits,
            script,
            tasks: Mutex::default(),
            gate: watch::Sender::new(false),
            nudges: Notify::new(),
        });
        Self { server: inner.clone().listen(port).await, inner }
    }

    /// Lets every task that is holding, or will, go on.
    pub fn release(&self) {
        self.inner.gate.send_replace(true);
    }

    /// Lets one task that waits, or will, go on.
    pub fn nudge(&self) {
        self.inner.nudges.notify_one();
    }

    /// Breaks every connection and is out of reach for a while. It keeps its tasks, which go on meanwhile.
    pub async fn disappear_for(self, millis: u64) -> Self {
        let Self { server, inner } = self;
        let port = server.port;
        drop(server);
        pause(millis).await;
        Self { server: inner.clone().listen(port).await, inner }
    }

    pub fn states(&self) -> Vec<String> {
        self.inner.tasks.lock().values().map(|kept| state(&kept.task).into()).collect()
    }
}

impl Deref for Agent {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Inner {
    async fn listen(self: Arc<Self>, port: u16) -> Server {
        Server::start_on(port, move |request| self.clone().answer(request)).await
    }

    async fn answer(self: Arc<Self>, request: Received) -> Reply {
        let id = request.json["params"]["id"].as_str().unwrap_or_default();
        match (request.method(), self.snapshot(id)) {
            ("", _) => Reply::json(&card(self.traits.streams)),
            ("SendMessage" | "SendStreamingMessage", _) => self.take_message(request).await,
            (_, None) => Reply::error(-32001, "Task not found"),
            ("GetTask", Some(task)) => Reply::result(&task),
            ("CancelTask", Some(task)) if has_ended(&task) => Reply::error(-32002, "Too late"),
            ("CancelTask", _) => {
                self.tasks.lock()[id].work.iter().for_each(AbortHandle::abort);
                Turn { request: request.clone(), id: id.into(), inner: self.clone() }.status("CANCELED", None);
                Reply::result(&self.snapshot(id).unwrap())
            }
            ("SubscribeToTask", Some(task)) if self.traits.streams && !has_ended(&task) => {
                stream_of(self.listen_to(id))
            }
            _ => Reply::error(-32004, "Unsupported"),
        }
    }

    async fn take_message(self: Arc<Self>, request: Received) -> Reply {
        let new_id = |kind| format!("agent-{kind}-{:016x}", rand::random::<u64>());
        let (message, streams) = (request.message().clone(), request.method() == "SendStreamingMessage");
        let context = message["contextId"].as_str().map_or_else(|| new_id("context"), String::from);
        if request.text() == "reply" {
            let reply = json!({"message": {"messageId": new_id("message"), "contextId": context, "taskId": new_id("task"),
                "role": "ROLE_AGENT", "parts": [{"text": "a direct reply"}]}});
            return if streams { Reply::events(&[reply]) } else { Reply::result(&reply) };
        }
        let id = message["taskId"].as_str().map_or_else(|| new_id("task"), String::from);
        if message["taskId"].is_null() {
            let task = json!({"id": id, "contextId": context, "status": {"state": "TASK_STATE_SUBMITTED"}, "history": [message]});
            self.tasks.lock().insert(id.clone(), Kept { task, listeners: Vec::new(), work: None });
        } else if self.snapshot(&id).is_none() {
            return Reply::error(-32001, &format!("Task {id} not found"));
        }
        let (mut events, returns_early) =
            (self.listen_to(&id), request.json["params"]["configuration"]["returnImmediately"] == true);
        let work = tokio::spawn((self.script)(Turn { request, id: id.clone(), inner: self.clone() }));
        self.tasks.lock().get_mut(&id).unwrap().work = Some(work.abort_handle());
        if streams {
            return stream_of(events);
        }
        while !(returns_early && self.traits.returns_early) && events.recv().await.is_some() {}
        Reply::result(&json!({"task": self.snapshot(&id)}))
    }

    fn snapshot(&self, id: &str) -> Option<Value> {
        self.tasks.lock().get(id).map(|kept| kept.task.clone())
    }

    fn listen_to(&self, id: &str) -> mpsc::UnboundedReceiver<Value> {
        let (mut tasks, (listener, events)) = (self.tasks.lock(), mpsc::unbounded_channel());
        let kept = tasks.get_mut(id).unwrap();
        listener.send(json!({"task": kept.task})).unwrap();
        kept.listeners.push(listener);
        events
    }
}

fn has_ended(task: &Value) -> bool {
    ["COMPLETED", "FAILED", "CANCELED", "REJECTED"].contains(&state(task))
}

fn stream_of(mut events: mpsc::UnboundedReceiver<Value>) -> Reply {
    Reply::chunks(stream::poll_fn(move |cx| events.poll_recv(cx)).map(|event| Reply::event(&event)))
}

impl Turn {
    /// Takes the message's text as steps with `;` between them, and completes the task after the last.
    /// A step that is none of these is added to the answer as it is.
    pub async fn obey(self) {
        self.status("WORKING", None);
        for step in self.request.text().split(';') {
            match step.split_once(' ').unwrap_or((step, "")) {
                ("ask", _) => return self.status("INPUT_REQUIRED", Some("Which one?")),
                ("reject", _) => return self.status("REJECTED", Some("No.")),
                ("fail", _) => return self.status("FAILED", Some("It went wrong.")),
                ("auth", "") => return self.status("AUTH_REQUIRED", Some("Sign in.")),
                ("auth", _) => self.status("AUTH_REQUIRED", Some("Sign in elsewhere.")),
                ("note", text) => self.status("WORKING", Some(text)),
                ("sleep", millis) => pause(millis.parse().unwrap()).await,
                ("wait", "") => self.inner.nudges.notified().await,
                ("hold", _) => self.hold().await,
                ("count", count) => (0..count.parse().unwrap()).for_each(|number: u32| self.say(&format!("{number},"))),
                _ => self.say(step),
            }
        }
        self.status("COMPLETED", None);
    }

    /// Waits for [`Agent::release`].
    pub async fn hold(&self) {
        self.inner.gate.subscribe().wait_for(|is_open| *is_open).await.unwrap();
    }

    pub fn finish(&self, text: &str) {
        self.say(text);
        self.status("COMPLETED", None);
    }

    /// Adds a chunk to the one artifact.
    pub fn say(&self, text: &str) {
        self.give(json!({"text": text}));
    }

    pub fn give(&self, part: Value) {
        self.emit("artifactUpdate", |task| {
            let append = task["artifacts"].is_array();
            if !append {
                task["artifacts"] = json!([{"artifactId": "answer", "parts": []}]);
            }
            task["artifacts"][0]["parts"].as_array_mut().unwrap().push(part.clone());
            json!({"artifact": {"artifactId": "answer", "parts": [part]}, "append": append})
        });
    }

    pub fn status(&self, state: &str, text: Option<&str>) {
        self.emit("statusUpdate", |task| {
            task["status"] = json!({"state": format!("TASK_STATE_{state}")});
            if let Some(text) = text {
                task["status"]["message"] = json!({"messageId": format!("note-{}", rand::random::<u64>()), "role": "ROLE_AGENT",
                    "taskId": task["id"], "contextId": task["contextId"], "parts": [{"text": text}]});
            }
            json!({"status": task["status"]})
        });
        if state != "WORKING" {
            self.inner.tasks.lock().get_mut(&self.id).unwrap().listeners.clear();
        }
    }

    fn emit(&self, kind: &str, change: impl FnOnce(&mut Value) -> Value) {
        let mut tasks = self.inner.tasks.lock();
        let Kept { task, listeners, .. } = tasks.get_mut(&self.id).unwrap();
        let mut update = change(task);
        (update["taskId"], update["contextId"]) = (task["id"].clone(), task["contextId"].clone());
        listeners.retain(|listener| listener.send(json!({kind: update})).is_ok());
    }
}
