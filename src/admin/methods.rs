//! What each admin method does.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use jsonrpsee::core::RpcResult;
use jsonrpsee::types::ErrorObjectOwned;
use jsonrpsee::types::error::CALL_EXECUTION_FAILED_CODE;
use secrecy::ExposeSecret;
use serde_json::value::RawValue;

use super::Admin;
use super::agents::{AgentDetail, AgentSummary, Health};
use super::api::{
    AdminServer, AuditEntry, Found, NewKey, NewOperator, Search, SignInLink, TaskFilter, TaskSummary, Whoami,
};
use super::graph::Graph;
use super::records::{TaskText, no_task};
use super::spending::{UsageSummary, summarize};
use crate::broker::{Broker, Conversation, Erasure, InboxEntry, Origin, Reconciliation, SignedStatement, Standing};
use crate::config::Span;
use crate::model::{Id, Money, Period, Principal, RunRecord, Timestamp};
use crate::outbox::TroubledDelivery;
use crate::policy::{self, Explanation};
use crate::protocol::{Encode, History, TaskState, Text, Version};
use crate::rooms::{Browse, Page, RoomInfo, Whole};
use crate::store::{Entry, KeyRecord, LedgerQuery, RunQuery, TaskQuery, Usage, UsageQuery};
use crate::upstream::Report;
use crate::vault::{KeyTerms, Operator, OperatorRecord, Scope, SecretInfo};

const MOST_ROOMS: usize = 1000;

/// The methods as one operator calls them. `access` has decided whether it may.
pub(super) struct Methods {
    pub broker: Arc<Broker>,
    pub admin: Arc<Admin>,
    pub operator: Operator,
}

impl Methods {
    fn audit_entries(&self, runs: Vec<RunRecord>) -> Vec<AuditEntry> {
        let (directory, scope) = (self.broker.directory.load(), &self.operator.scope);
        let own = runs.into_iter().filter(|run| scope.is_party(&run.owner.caller, &run.agent));
        own.map(|run| scope.as_told(&directory.config, run).into()).collect()
    }

    fn as_told(&self, task: TaskSummary) -> TaskSummary {
        self.operator.scope.task_as_told(&self.broker.directory.load().config, task)
    }

    /// Another organization's room answers exactly as a missing one does.
    async fn check_room(&self, name: &Principal) -> RpcResult<()> {
        let is_found = self.operator.scope.covers(name.org()) && self.admin.rooms.has(name).await.map_err(failed)?;
        if is_found { Ok(()) } else { Err(failed(format!("there is no room {name}"))) }
    }

    fn has_key(&self, key: &KeyRecord) -> bool {
        self.operator.scope.covers(key.principal.org())
    }
}

pub(super) fn failed(cause: impl Display) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(CALL_EXECUTION_FAILED_CODE, cause.to_string(), None::<()>)
}

#[async_trait]
impl AdminServer for Methods {
    async fn gateway_url(&self) -> RpcResult<String> {
        // A certificate is for the public name.
        let local_url = &self.broker.cards.local_url;
        Ok(if local_url.starts_with("https:") { self.broker.public_url() } else { local_url.clone() })
    }

    async fn whoami(&self) -> RpcResult<Whoami> {
        Ok(Whoami {
            name: self.operator.name.clone(),
            scope: self.operator.scope.clone(),
            public_url: self.broker.public_url(),
            currency: self.broker.directory.load().config.billing.currency.clone(),
        })
    }

    async fn console_link(&self) -> RpcResult<SignInLink> {
        let secret = self.admin.operators.make_link(&self.operator).await.map_err(failed)?;
        let admin_url = self.broker.directory.load().config.server.admin_url.clone();
        Ok(SignInLink { admin_url, fragment: format!("sign-in={}", secret.expose_secret()) })
    }

    async fn operator_create(&self, name: String, scope: Scope, expires: Option<Span>) -> RpcResult<NewOperator> {
        let (record, token) = self.admin.operators.create(name, scope, expires).await.map_err(failed)?;
        Ok(NewOperator { token: token.expose_secret().into(), record })
    }

    async fn operator_list(&self) -> RpcResult<Vec<OperatorRecord>> {
        self.admin.operators.list().await.map_err(failed)
    }

    async fn operator_revoke(&self, id: String) -> RpcResult<OperatorRecord> {
        self.admin.operators.revoke(&id).await.map_err(failed)
    }

    async fn key_create(&self, principal: Principal, terms: KeyTerms) -> RpcResult<NewKey> {
        let (record, key) = self.broker.keys.create(principal, terms).await.map_err(failed)?;
        Ok(NewKey { key: key.expose_secret().into(), record })
    }

    async fn key_list(&self) -> RpcResult<Vec<KeyRecord>> {
        Ok(self.broker.keys.list(|key| self.has_key(key)))
    }

    async fn key_search(&self, search: Search) -> RpcResult<Found<KeyRecord>> {
        let text = search.text.trim().to_ascii_lowercase();
        let is_named = |key: &KeyRecord| key.principal.as_str().contains(&text) || key.id.starts_with(&text);
        let mut keys = self.broker.keys.list(|key| self.has_key(key) && is_named(key));
        keys.reverse();
        Ok(search.page(keys, |key| key))
    }

    async fn key_revoke(&self, id: String) -> RpcResult<KeyRecord> {
        let revoked = self.broker.keys.revoke(&id, |key| self.has_key(key)).await;
        revoked.map_err(failed).inspect(|_| self.broker.recheck_watchers())
    }

    async fn secret_set(&self, name: String, value: String) -> RpcResult<()> {
        self.admin.secrets.set(&name, &value.into()).await.map_err(failed)
    }

    async fn secret_list(&self) -> RpcResult<Vec<SecretInfo>> {
        Ok(self.admin.secrets.list())
    }

    async fn secret_remove(&self, name: String) -> RpcResult<()> {
        self.admin.secrets.remove(&name).await.map_err(failed)
    }

    async fn secret_rotate(&self) -> RpcResult<bool> {
        self.admin.secrets.rotate().await.map_err(failed)?;
        Ok(self.admin.secrets.master().is_in_file())
    }

    async fn signing_key_list(&self) -> RpcResult<Vec<String>> {
        Ok(self.broker.signing_keys.ids())
    }

    async fn signing_key_rotate(&self) -> RpcResult<Vec<String>> {
        self.broker.signing_keys.rotate().await.map_err(failed)?;
        self.signing_key_list().await
    }

    async fn signing_key_retire(&self) -> RpcResult<Vec<String>> {
        self.broker.signing_keys.retire().await.map_err(failed)?;
        self.signing_key_list().await
    }

    async fn doctor(&self, agent: Principal, probe: Option<String>) -> RpcResult<Report> {
        self.examine_agent(&agent, probe.as_deref()).await
    }

    async fn agent_list(&self, search: Search) -> RpcResult<Found<AgentSummary>> {
        Ok(self.find_agents(&search))
    }

    async fn agent_get(&self, agent: Principal) -> RpcResult<AgentDetail> {
        self.describe_agent(&agent).await
    }

    async fn agent_health(&self, agents: Vec<Principal>) -> RpcResult<Vec<Health>> {
        self.check_agents(&agents).await
    }

    async fn agent_graph(&self, text: Option<String>, around: Option<Principal>) -> RpcResult<Graph> {
        self.draw_graph(&text.unwrap_or_default(), around.as_ref())
    }

    async fn explain(
        &self,
        caller: Principal,
        agent: Principal,
        requester: Option<Principal>,
    ) -> RpcResult<Explanation> {
        let directory = self.broker.directory.load();
        let target = self.visible_agent(&directory, &agent)?;
        policy::explain(&directory.config, caller, target, requester, Timestamp::now()).map_err(failed)
    }

    async fn task_list(&self, TaskFilter { caller, agent, state, limit }: TaskFilter) -> RpcResult<Vec<TaskSummary>> {
        let (mut summaries, mut after) = (Vec::new(), None);
        loop {
            let (caller, agent, limit) = (caller.clone(), agent.clone(), limit - summaries.len());
            let org = self.operator.scope.org.clone();
            let query = TaskQuery {
                org,
                caller,
                agent,
                state,
                after,
                limit,
                history: History::Last(0),
                ..TaskQuery::default()
            };
            let page = self.broker.store.tasks(query).await.map_err(failed)?;
            after = page.next.filter(|_| page.records.len() < limit);
            summaries.extend(page.records.into_iter().map(|record| self.as_told(record.into())));
            if after.is_none() {
                return Ok(summaries);
            }
        }
    }

    async fn task_get(&self, id: Id) -> RpcResult<Box<RawValue>> {
        let record = self.broker.read_task(id).await.map_err(failed)?;
        serde_json::from_slice(&record.ok_or_else(|| no_task(id))?.task.to_json(Version::V1_0)).map_err(failed)
    }

    async fn task_read(&self, id: Id) -> RpcResult<TaskText> {
        let text = TaskText::from(&*self.broker.read_task(id).await.map_err(failed)?.ok_or_else(|| no_task(id))?);
        Ok(TaskText { summary: self.as_told(text.summary), ..text })
    }

    async fn task_cancel(&self, id: Id) -> RpcResult<TaskState> {
        Ok(self.broker.cancel_for_owner(id).await.map_err(failed)?.status.state)
    }

    async fn task_erase(&self, erasure: Erasure) -> RpcResult<usize> {
        if let Erasure::Caller(name) = &erasure {
            self.admin.rooms.erase(name).await.map_err(failed)?;
        }
        self.broker.erase(erasure).await.map_err(failed)
    }

    async fn audit(&self, query: RunQuery) -> RpcResult<Vec<AuditEntry>> {
        let (scope, mut runs) = (&self.operator.scope, Vec::new());
        for outcome in scope.recorded_as(query.outcome) {
            let query = RunQuery { org: scope.org.clone(), outcome, ..query.clone() };
            runs.extend(self.broker.store.runs(query).await.map_err(failed)?);
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.serial));
        let mut entries = self.audit_entries(runs);
        entries.retain(|entry| query.outcome.is_none() || entry.outcome == query.outcome);
        entries.truncate(query.limit);
        Ok(entries)
    }

    async fn trace(&self, id: Id) -> RpcResult<Vec<AuditEntry>> {
        // Reading the task has its keeper commit a run that has only just begun.
        self.broker.read_task(id).await.map_err(failed)?;
        let runs = self.audit_entries(self.broker.store.chains_of(id).await.map_err(failed)?);
        if runs.iter().all(|run| run.task != Some(id)) {
            return Err(failed(format!("there is no run of task {id}; `legate tasks` and `legate audit` list them")));
        }
        Ok(runs)
    }

    async fn usage(&self, query: UsageQuery) -> RpcResult<Vec<Usage>> {
        let mut rows = self.broker.store.usage(query).await.map_err(failed)?;
        rows.retain(|usage| self.operator.scope.sees_usage(usage));
        Ok(rows)
    }

    async fn usage_summary(&self, query: UsageQuery) -> RpcResult<UsageSummary> {
        Ok(summarize(&self.usage(query).await?, self.operator.scope.org.as_deref()))
    }

    async fn ledger(&self, query: LedgerQuery) -> RpcResult<Vec<Entry>> {
        let Some(query) = self.operator.scope.narrow_ledger(query) else { return Ok(Vec::new()) };
        let entries = self.broker.store.ledger(query).await.map_err(failed)?;
        let directory = self.broker.directory.load();
        Ok(entries.into_iter().map(|entry| self.operator.scope.entry_as_told(&directory.config, entry)).collect())
    }

    async fn credit_add(&self, org: Text, amount: Money, note: Option<String>) -> RpcResult<Entry> {
        self.broker.add_credit(org, amount, note).await.map_err(failed)
    }

    async fn credit_list(&self) -> RpcResult<Vec<Standing>> {
        let balances = self.broker.balances().await.map_err(failed)?;
        Ok(balances.into_iter().filter(|account| self.operator.scope.covers(&account.org)).collect())
    }

    async fn refund(&self, charge: i64, amount: Option<Money>, note: Option<String>) -> RpcResult<Entry> {
        self.broker.refund(charge, amount, note).await.map_err(failed)
    }

    async fn statement(&self, payer: Text, payee: Option<Text>, period: Period) -> RpcResult<SignedStatement> {
        self.broker.statement(payer, payee, period).await.map_err(failed)
    }

    async fn reconcile(&self, statement: SignedStatement) -> RpcResult<Reconciliation> {
        self.broker.reconcile(statement).await.map_err(failed)
    }

    async fn inbox_list(&self, org: Option<Text>, limit: usize) -> RpcResult<Vec<InboxEntry>> {
        self.broker.inbox(org.as_deref(), limit).await.map_err(failed)
    }

    async fn inbox_get(&self, id: Id) -> RpcResult<Conversation> {
        self.broker.read_handoff(id).await.map_err(failed)
    }

    async fn inbox_reply(&self, id: Id, text: String) -> RpcResult<usize> {
        self.broker.answer_handoff(id, &text, &Origin::default()).await.map_err(failed)
    }

    async fn inbox_release(&self, id: Id, notes: Option<String>) -> RpcResult<()> {
        self.broker.release_handoff(id, notes.unwrap_or_default(), &Origin::default()).await.map_err(failed)
    }

    async fn inbox_move(&self, id: Id, to: Principal) -> RpcResult<()> {
        self.broker.move_handoff(id, &to, &Origin::default()).await.map_err(failed)
    }

    async fn room_list(&self, limit: usize) -> RpcResult<Vec<RoomInfo>> {
        let prefix = self.operator.scope.org.as_ref().map(|org| format!("{org}/")).unwrap_or_default();
        self.admin.rooms.all(&prefix, limit.min(MOST_ROOMS)).await.map_err(failed)
    }

    async fn room_read(&self, room: Principal, browse: Option<Browse>) -> RpcResult<Page> {
        self.check_room(&room).await?;
        self.admin.rooms.read(&room, None, &browse.unwrap_or_default()).await.map_err(failed)
    }

    async fn room_message(&self, room: Principal, number: u64) -> RpcResult<Whole> {
        self.check_room(&room).await?;
        self.admin.rooms.read_whole(&room, None, number).await.map_err(failed)
    }

    async fn push_list(&self, limit: usize) -> RpcResult<Vec<TroubledDelivery>> {
        self.broker.outbox.troubled(limit).await.map_err(failed)
    }

    async fn push_retry(&self, id: Option<Id>) -> RpcResult<usize> {
        self.broker.outbox.retry(id).await.map_err(failed)
    }

    async fn backup(&self, path: PathBuf) -> RpcResult<()> {
        if path.exists() {
            return Err(failed(format!("{} exists; a backup replaces nothing", path.display())));
        }
        self.broker
            .store
            .backup(&path)
            .await
            .map_err(|cause| failed(format!("cannot write {}: {cause}", path.display())))
    }
}
