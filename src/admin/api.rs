//! The admin API's methods and types, from which both its server and its client are made.

use std::path::PathBuf;

use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::agents::{AgentDetail, AgentSummary, Health};
use super::graph::Graph;
use super::records::TaskText;
use super::spending::UsageSummary;
use crate::broker::{Conversation, Erasure, InboxEntry, Reconciliation, SignedStatement, Standing};
use crate::config::Span;
use crate::model::{Id, Money, Period, Principal, RunOutcome, Timestamp};
use crate::outbox::TroubledDelivery;
use crate::policy::Explanation;
use crate::protocol::{TaskState, Text};
use crate::rooms::{Browse, Page, RoomInfo, Whole};
use crate::store::{Entry, KeyRecord, LedgerQuery, RunQuery, Usage, UsageQuery};
use crate::upstream::Report;
use crate::vault::{KeyTerms, OperatorRecord, Scope, SecretInfo};

const LARGEST_PAGE: usize = 200;

#[rpc(server, client)]
pub trait Admin {
    /// Where a program on the gateway's machine reaches its agents.
    #[method(name = "gateway_url")]
    async fn gateway_url(&self) -> RpcResult<String>;

    #[method(name = "whoami")]
    async fn whoami(&self) -> RpcResult<Whoami>;

    /// The session that it opens has the limits of the token that asked.
    #[method(name = "console_link")]
    async fn console_link(&self) -> RpcResult<SignInLink>;

    #[method(name = "operator_create", param_kind = map)]
    async fn operator_create(&self, name: String, scope: Scope, expires: Option<Span>) -> RpcResult<NewOperator>;

    #[method(name = "operator_list")]
    async fn operator_list(&self) -> RpcResult<Vec<OperatorRecord>>;

    #[method(name = "operator_revoke", param_kind = map)]
    async fn operator_revoke(&self, id: String) -> RpcResult<OperatorRecord>;

    #[method(name = "key_create", param_kind = map)]
    async fn key_create(&self, principal: Principal, terms: KeyTerms) -> RpcResult<NewKey>;

    #[method(name = "key_list")]
    async fn key_list(&self) -> RpcResult<Vec<KeyRecord>>;

    /// By principal or id, the newest first.
    #[method(name = "key_search", param_kind = map)]
    async fn key_search(&self, search: Search) -> RpcResult<Found<KeyRecord>>;

    #[method(name = "key_revoke", param_kind = map)]
    async fn key_revoke(&self, id: String) -> RpcResult<KeyRecord>;

    #[method(name = "secret_set", param_kind = map)]
    async fn secret_set(&self, name: String, value: String) -> RpcResult<()>;

    #[method(name = "secret_list")]
    async fn secret_list(&self) -> RpcResult<Vec<SecretInfo>>;

    #[method(name = "secret_remove", param_kind = map)]
    async fn secret_remove(&self, name: String) -> RpcResult<()>;

    /// Returns whether the gateway keeps the master key in its own file.
    #[method(name = "secret_rotate")]
    async fn secret_rotate(&self) -> RpcResult<bool>;

    /// The keys' ids, the newest first. So do the next two.
    #[method(name = "signing_key_list")]
    async fn signing_key_list(&self) -> RpcResult<Vec<String>>;

    #[method(name = "signing_key_rotate")]
    async fn signing_key_rotate(&self) -> RpcResult<Vec<String>>;

    #[method(name = "signing_key_retire")]
    async fn signing_key_retire(&self) -> RpcResult<Vec<String>>;

    #[method(name = "doctor", param_kind = map)]
    async fn doctor(&self, agent: Principal, probe: Option<String>) -> RpcResult<Report>;

    #[method(name = "agent_list", param_kind = map)]
    async fn agent_list(&self, search: Search) -> RpcResult<Found<AgentSummary>>;

    #[method(name = "agent_get", param_kind = map)]
    async fn agent_get(&self, agent: Principal) -> RpcResult<AgentDetail>;

    /// Fetches each one's card now.
    #[method(name = "agent_health", param_kind = map)]
    async fn agent_health(&self, agents: Vec<Principal>) -> RpcResult<Vec<Health>>;

    #[method(name = "agent_graph", param_kind = map)]
    async fn agent_graph(&self, text: Option<String>, around: Option<Principal>) -> RpcResult<Graph>;

    #[method(name = "explain", param_kind = map)]
    async fn explain(
        &self,
        caller: Principal,
        agent: Principal,
        requester: Option<Principal>,
    ) -> RpcResult<Explanation>;

    #[method(name = "task_list", param_kind = map)]
    async fn task_list(&self, filter: TaskFilter) -> RpcResult<Vec<TaskSummary>>;

    /// The task in A2A 1.0.
    #[method(name = "task_get", param_kind = map)]
    async fn task_get(&self, id: Id) -> RpcResult<Box<RawValue>>;

    #[method(name = "task_read", param_kind = map)]
    async fn task_read(&self, id: Id) -> RpcResult<TaskText>;

    /// Returns the state that the task then has.
    #[method(name = "task_cancel", param_kind = map)]
    async fn task_cancel(&self, id: Id) -> RpcResult<TaskState>;

    #[method(name = "task_erase", param_kind = map)]
    async fn task_erase(&self, erasure: Erasure) -> RpcResult<usize>;

    #[method(name = "audit", param_kind = map)]
    async fn audit(&self, query: RunQuery) -> RpcResult<Vec<AuditEntry>>;

    /// The runs and refusals of the chains that a task has had a run in, the oldest first.
    #[method(name = "trace", param_kind = map)]
    async fn trace(&self, id: Id) -> RpcResult<Vec<AuditEntry>>;

    #[method(name = "usage", param_kind = map)]
    async fn usage(&self, query: UsageQuery) -> RpcResult<Vec<Usage>>;

    #[method(name = "usage_summary", param_kind = map)]
    async fn usage_summary(&self, query: UsageQuery) -> RpcResult<UsageSummary>;

    #[method(name = "ledger", param_kind = map)]
    async fn ledger(&self, query: LedgerQuery) -> RpcResult<Vec<Entry>>;

    #[method(name = "credit_add", param_kind = map)]
    async fn credit_add(&self, org: Text, amount: Money, note: Option<String>) -> RpcResult<Entry>;

    #[method(name = "credit_list")]
    async fn credit_list(&self) -> RpcResult<Vec<Standing>>;

    #[method(name = "refund", param_kind = map)]
    async fn refund(&self, charge: i64, amount: Option<Money>, note: Option<String>) -> RpcResult<Entry>;

    #[method(name = "statement", param_kind = map)]
    async fn statement(&self, payer: Text, payee: Option<Text>, period: Period) -> RpcResult<SignedStatement>;

    #[method(name = "reconcile", param_kind = map)]
    async fn reconcile(&self, statement: SignedStatement) -> RpcResult<Reconciliation>;

    /// The oldest first. With `org`, only the handoffs of its agents.
    #[method(name = "inbox_list", param_kind = map)]
    async fn inbox_list(&self, org: Option<Text>, limit: usize) -> RpcResult<Vec<InboxEntry>>;

    #[method(name = "inbox_get", param_kind = map)]
    async fn inbox_get(&self, id: Id) -> RpcResult<Conversation>;

    /// Returns how many waiting messages it has answered. With none, the reply is kept for the next.
    #[method(name = "inbox_reply", param_kind = map)]
    async fn inbox_reply(&self, id: Id, text: String) -> RpcResult<usize>;

    #[method(name = "inbox_release", param_kind = map)]
    async fn inbox_release(&self, id: Id, notes: Option<String>) -> RpcResult<()>;

    #[method(name = "inbox_move", param_kind = map)]
    async fn inbox_move(&self, id: Id, to: Principal) -> RpcResult<()>;

    /// The first by name.
    #[method(name = "room_list", param_kind = map)]
    async fn room_list(&self, limit: usize) -> RpcResult<Vec<RoomInfo>>;

    /// The room, and a page of its messages with the start of each one's text.
    #[method(name = "room_read", param_kind = map)]
    async fn room_read(&self, room: Principal, browse: Option<Browse>) -> RpcResult<Page>;

    #[method(name = "room_message", param_kind = map)]
    async fn room_message(&self, room: Principal, number: u64) -> RpcResult<Whole>;

    #[method(name = "push_list", param_kind = map)]
    async fn push_list(&self, limit: usize) -> RpcResult<Vec<TroubledDelivery>>;

    #[method(name = "push_retry", param_kind = map)]
    async fn push_retry(&self, id: Option<Id>) -> RpcResult<usize>;

    #[method(name = "backup", param_kind = map)]
    async fn backup(&self, path: PathBuf) -> RpcResult<()>;
}

/// It has no `Debug`, because it holds the key.
#[derive(Clone, Serialize, Deserialize)]
pub struct NewKey {
    pub key: String,
    #[serde(flatten)]
    pub record: KeyRecord,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewOperator {
    pub token: String,
    #[serde(flatten)]
    pub record: OperatorRecord,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignInLink {
    /// The console's address, if the configuration gives one.
    pub admin_url: Option<String>,
    pub fragment: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Whoami {
    pub name: String,
    #[serde(flatten)]
    pub scope: Scope,
    pub public_url: String,
    pub currency: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    #[serde(default)]
    pub text: String,
    #[serde(default)]
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Found<T> {
    /// On all pages.
    pub total: usize,
    pub items: Vec<T>,
}

impl Search {
    pub(super) fn page<T, U>(&self, all: Vec<T>, show: impl Fn(T) -> U) -> Found<U> {
        let total = all.len();
        Found { total, items: all.into_iter().skip(self.offset).take(self.limit.min(LARGEST_PAGE)).map(show).collect() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskFilter {
    pub caller: Option<Principal>,
    pub agent: Option<Principal>,
    pub state: Option<TaskState>,
    pub limit: usize,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    pub id: Id,
    pub context_id: Text,
    pub caller: Principal,
    pub requester: Principal,
    pub agent: Principal,
    pub state: TaskState,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// One run or refusal. Runs are numbered in strings, since the numbers are too large for JavaScript.
#[derive(Clone, Serialize, Deserialize)]
pub struct AuditEntry {
    pub run: String,
    pub parent: Option<String>,
    pub caller: Principal,
    pub agent: Principal,
    pub requester: Principal,
    pub depth: u32,
    pub step: Option<Text>,
    pub task: Option<Id>,
    /// `None` while the run is open.
    pub outcome: Option<RunOutcome>,
    /// The rule of policy that refused it, if one did.
    pub rule: Option<u8>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub price: Money,
    pub charged: bool,
}
