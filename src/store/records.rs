//! What goes into the store, and what is asked of it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{Id, Money, Owner, Principal, Rate, RunOutcome, RunRecord, Thread, Timestamp};
use crate::protocol::{Encode, Event, History, Task, TaskState, Text, Version};

/// Identifies a message by its owner, its agent and its content.
pub type Digest = u128;

/// A task with all that the gateway knows about it.
#[derive(Clone, Debug)]
pub struct TaskRecord {
    pub id: Id,
    pub owner: Owner,
    pub agent: Principal,
    pub phase: Phase,
    /// Whether a later message may join its conversation by naming the `contextId`.
    pub resumable: bool,
    /// The agent's own ids for the task and the conversation.
    pub agent_task: Option<Text>,
    pub agent_context: Option<Text>,
    /// The address of the replica that those ids belong to.
    pub replica: Option<Arc<str>>,
    /// Its push notification configs, sealed.
    pub push_configs: Option<Bytes>,
    /// If it is to be stored encrypted.
    pub seal: Option<Arc<dyn super::Seal>>,
    /// With the gateway's ids.
    pub task: Arc<Task>,
}

/// What the caller's first message has turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The agent has said nothing yet, and the caller has no id.
    Unanswered = 0,
    Task = 1,
    /// The agent answered with a message, which is kept as the status message. Callers see no task.
    Reply = 2,
}

/// Whether a change is the first to write its record, which saves the store from looking for an older one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum First {
    Yes,
    /// Every earlier commit of it failed, and a commit that fails may still have reached the disk.
    Perhaps,
    No,
}

#[derive(Clone)]
pub enum Change {
    /// Writes the whole task.
    PutTask {
        record: TaskRecord,
        first: First,
    },
    /// Adds to an open task at a cost that does not depend on its size.
    ExtendTask {
        id: Id,
        events: Vec<Arc<Event>>,
        seal: Option<Arc<dyn super::Seal>>,
        state: TaskState,
        updated: Timestamp,
    },
    /// With its deliveries.
    DeleteTask {
        id: Id,
    },
    /// Only an open run has `resume`.
    PutRun {
        record: RunRecord,
        first: First,
        digest: Option<Digest>,
        resume: Option<Box<Resume>>,
    },
    /// Credit or a refund. A charge is its run's record.
    AddAdjustment(Box<super::Entry>),
    SetCurrency(String),
    PutDocument(super::Document),
    /// From the key `from` up to, but without, `to`.
    DeleteDocuments {
        from: Vec<u8>,
        to: Vec<u8>,
    },
    PutKey(KeyRecord),
    DeleteKey {
        id: String,
    },
    PutSecret(SecretRecord),
    DeleteSecret {
        name: String,
    },
    AddDelivery(Delivery),
    RescheduleDelivery {
        id: Id,
        schedule: Schedule,
    },
    DeleteDelivery {
        id: Id,
    },
    /// Gives a lane's deliveries a new destination, and makes those that are pending due.
    RedirectLane {
        lane: Text,
        destination: Bytes,
        due: Timestamp,
    },
    DeleteLane {
        lane: Text,
    },
    /// Tells the other nodes, if there are any, that something under this name has changed.
    Announce(Text),
    /// Writes nothing of use, to learn whether the store takes writes again.
    Probe,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRecord {
    pub id: String,
    pub principal: Principal,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub rate: Option<Rate>,
    #[serde(rename = "monthlyBudget")]
    pub monthly_budget: Option<Money>,
    #[serde(skip)]
    pub hash: [u8; 32],
}

#[derive(Clone)]
pub struct SecretRecord {
    pub name: String,
    pub sealed: Vec<u8>,
    pub updated: Timestamp,
}

/// Something to be sent later. Those in one lane are sent in the order of their ids.
#[derive(Clone)]
pub struct Delivery {
    pub id: Id,
    pub lane: Text,
    /// `None` for a billing export.
    pub task: Option<Id>,
    /// Where to send it and with which credentials, sealed.
    pub destination: Bytes,
    pub body: Bytes,
    pub schedule: Schedule,
}

#[derive(Clone)]
pub struct Schedule {
    pub attempts: u32,
    /// When to try next. `None` once it has been given up.
    pub due: Option<Timestamp>,
    pub give_up_at: Timestamp,
    pub last_error: Option<String>,
}

pub enum DeliveryQuery {
    /// Those in one lane that have not been given up.
    Pending { lane: Text },
    /// Those in one lane, however much they hold.
    All { lane: Text },
    /// Those that have failed at least once, with ids above `after`. They come without their bodies.
    Troubled { after: Option<Id> },
}

/// What a later gateway, or another node, needs to know of an open run beside its record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Resume {
    /// The hash of its token.
    pub token: Option<[u8; 32]>,
    /// The run whose one turn to delegate it has taken.
    pub turn_of: Option<i64>,
    pub is_unlinked_call: bool,
    /// The rest, which only the broker reads.
    pub state: Box<RawValue>,
}

/// The first copy of a message.
pub struct Replay {
    pub task: Id,
    pub run: i64,
    pub is_open: bool,
}

/// In a cluster, what is open belongs to the other nodes or is taken from them later, and so is left out.
#[derive(Default)]
pub struct Startup {
    /// The highest serial of any stored id.
    pub last_serial: i64,
    pub keys: Vec<KeyRecord>,
    pub secrets: Vec<SecretRecord>,
    pub open_runs: Vec<OpenRunRecord>,
    /// Tasks that may change without a word from their caller.
    pub active_tasks: Vec<Id>,
    pub pending_lanes: Vec<Text>,
    pub books: super::Books,
}

pub struct OpenRunRecord {
    pub record: RunRecord,
    pub digest: Option<Digest>,
    pub resume: Resume,
    pub runs_in_chain: u32,
    /// The charges in its chain.
    pub spent_in_chain: Money,
    pub parents_outcome: Option<RunOutcome>,
}

/// What the latest task of a conversation says of it.
pub struct Conversation {
    /// Its id at the agent, if the agent gave it one.
    pub at_agent: Option<Text>,
    pub replica: Option<Arc<str>>,
    /// That task, if it waits for its caller.
    pub asking: Option<Id>,
}

#[derive(Default)]
pub struct TaskQuery {
    pub owner: Option<Owner>,
    /// Any owner with this caller.
    pub caller: Option<Principal>,
    /// The organization of the caller or of the agent.
    pub org: Option<Text>,
    pub agent: Option<Principal>,
    pub context: Option<Text>,
    pub state: Option<TaskState>,
    pub updated_since: Option<Timestamp>,
    /// Goes on after this task.
    pub after: Option<Cursor>,
    pub limit: usize,
    /// How much of each task to keep. Large tasks make a page shorter.
    pub history: History,
    pub with_artifacts: bool,
}

#[derive(Clone, Copy)]
pub struct Cursor {
    pub updated: Timestamp,
    pub serial: i64,
}

#[derive(Default)]
pub struct TaskList {
    pub records: Vec<TaskRecord>,
    pub next: Option<Cursor>,
    /// On all pages.
    pub total: u64,
}

/// The time before which an ended task is no longer kept.
pub struct Cutoffs {
    pub by_agent: HashMap<Principal, Timestamp>,
    pub otherwise: Timestamp,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunQuery {
    /// The organization of the caller or of the agent.
    #[serde(skip)]
    pub org: Option<Text>,
    /// Only the first run of each chain.
    #[serde(default)]
    pub first_only: bool,
    #[serde(default)]
    pub open_only: bool,
    pub caller: Option<Principal>,
    pub agent: Option<Principal>,
    pub outcome: Option<RunOutcome>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub limit: usize,
}

impl Phase {
    pub(super) fn from_number(number: i64) -> Option<Self> {
        [Self::Unanswered, Self::Task, Self::Reply].into_iter().find(|phase| *phase as i64 == number)
    }
}

impl TaskRecord {
    pub fn updated(&self) -> Timestamp {
        self.task.status.timestamp.unwrap_or(self.id.created())
    }

    pub fn thread(&self) -> Thread {
        Thread { owner: self.owner.clone(), agent: self.agent.clone(), context: self.task.context_id.clone() }
    }

    pub(super) fn write_body(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.task.encode(Version::V1_0, out);
        super::sealing::close(out, start, self.seal.as_ref());
    }

    pub fn has_ended(&self) -> bool {
        self.task.status.state.is_terminal()
    }
}
