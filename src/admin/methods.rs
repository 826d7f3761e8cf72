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

use super::api::{AdminServer, AuditEntry, NewKey, TaskFilter, TaskSummary};
use crate::broker::{Broker, Conversation, Erasure, InboxEntry, Origin, Reconciliation, SignedStatement, Standing};
use crate::model::{Id, Money, Period, Principal, RunOutcome, RunRecord};
use crate::outbox::TroubledDelivery;
use crate::policy::rule_of;
use crate::protocol::{Encode, Text, Version};
use crate::store::{Entry, KeyRecord, LedgerQuery, RunQuery, TaskQuery, TaskRecord, Usage, UsageQuery};
use crate::upstream::{Report, Supplies, examine};
use crate::vault::{KeyTerms, SecretInfo, Secrets};

pub(super) struct Methods {
    pub broker: Arc<Broker>,
    pub secrets: Arc<Secrets>,
}

fn failed(cause: impl Display) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(CALL_EXECUTION_FAILED_CODE, cause.to_string(), None::<()>)
}

#[async_trait]
impl AdminServer for Methods {
    async fn gateway_url(&self) -> RpcResult<String> {
        // A certificate is for the public name.
        let local_url = &self.broker.cards.local_url;
        Ok(if local_url.starts_with("https:") { self.broker.public_url() } else { local_url.clone() })
    }

    async fn key_create(&self, principal: Principal, terms: KeyTerms) -> RpcResult<NewKey> {
        let (record, key) = self.broker.keys.create(principal, terms).await.map_err(failed)?;
        Ok(NewKey { key: key.expose_secret().into(), record })
    }

    async fn key_list(&self) -> RpcResult<Vec<KeyRecord>> {
        Ok(self.broker.keys.list())
    }

    async fn key_revoke(&self, id: String) -> RpcResult<KeyRecord> {
        self.broker.keys.revoke(&id).await.map_err(failed).inspect(|_| self.broker.recheck_watchers())
    }

    async fn secret_set(&self, name: String, value: String) -> RpcResult<()> {
        self.secrets.set(&name, &value.into()).await.map_err(failed)
    }

    async fn secret_list(&self) -> RpcResult<Vec<SecretInfo>> {
        Ok(self.secrets.list())
    }

    async fn secret_remove(&self, name: String) -> RpcResult<()> {
        self.secrets.remove(&name).await.map_err(failed)
    }

    async fn secret_rotate(&self) -> RpcResult<bool> {
        self.secrets.rotate().await.map_err(failed)?;
        Ok(self.secrets.master().is_in_file())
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
        let directory = self.broker.directory.load_full();
        let target = directory
            .target(&agent)
            .ok_or_else(|| failed(format!("the running gateway has no agent or peer {agent}")))?;
        let supplies =
            Supplies::new(Some((self.secrets.clone(), self.broker.signing_keys.clone())), Default::default());
        Ok(examine(&directory.config, &target.config, &supplies, probe.as_deref()).await)
    }

    async fn task_list(&self, TaskFilter { caller, agent, state, limit }: TaskFilter) -> RpcResult<Vec<TaskSummary>> {
        let (mut summaries, mut after) = (Vec::new(), None);
        loop {
            let (caller, agent, limit) = (caller.clone(), agent.clone(), limit - summaries.len());
            let query =
                TaskQuery { caller, agent, state, after, limit, history_length: Some(0), ..TaskQuery::default() };
            let page = self.broker.store.tasks(query).await.map_err(failed)?;
            after = page.next.filter(|_| page.records.len() < limit);
            summaries.extend(page.records.into_iter().map(TaskSummary::from));
            if after.is_none() {
                return Ok(summaries);
            }
        }
    }

    async fn task_get(&self, id: Id) -> RpcResult<Box<RawValue>> {
        let record = self.broker.read_task(id).await.map_err(failed)?;
        let record = record.ok_or_else(|| failed(format!("there is no task {id}; `legate tasks` lists them")))?;
        serde_json::from_slice(&record.task.to_json(Version::V1_0)).map_err(failed)
    }

    async fn task_erase(&self, erasure: Erasure) -> RpcResult<usize> {
        self.broker.erase(erasure).await.map_err(failed)
    }

    async fn audit(&self, query: RunQuery) -> RpcResult<Vec<AuditEntry>> {
        Ok(self.broker.store.runs(query).await.map_err(failed)?.into_iter().map(AuditEntry::from).collect())
    }

    async fn trace(&self, id: Id) -> RpcResult<Vec<AuditEntry>> {
        // Reading the task has its keeper commit a run that has only just begun.
        self.broker.read_task(id).await.map_err(failed)?;
        let runs = self.broker.store.chains_of(id).await.map_err(failed)?;
        if runs.is_empty() {
            return Err(failed(format!("there is no run of task {id}; `legate tasks` and `legate audit` list them")));
        }
        Ok(runs.into_iter().map(AuditEntry::from).collect())
    }

    async fn usage(&self, query: UsageQuery) -> RpcResult<Vec<Usage>> {
        self.broker.store.usage(query).await.map_err(failed)
    }

    async fn ledger(&self, query: LedgerQuery) -> RpcResult<Vec<Entry>> {
        self.broker.store.ledger(query).await.map_err(failed)
    }

    async fn credit_add(&self, org: Text, amount: Money, note: Option<String>) -> RpcResult<Entry> {
        self.broker.add_credit(org, amount, note).await.map_err(failed)
    }

    async fn credit_list(&self) -> RpcResult<Vec<Standing>> {
        self.broker.balances().await.map_err(failed)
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

impl From<TaskRecord> for TaskSummary {
    fn from(record: TaskRecord) -> Self {
        Self {
            id: record.id,
            context_id: record.task.context_id.clone(),
            state: record.task.status.state,
            created: record.id.created(),
            updated: record.updated(),
            caller: record.owner.caller,
            requester: record.owner.requester,
            agent: record.agent,
        }
    }
}

impl From<RunRecord> for AuditEntry {
    fn from(run: RunRecord) -> Self {
        Self {
            run: run.serial.to_string(),
            parent: run.parent.map(|serial| serial.to_string()),
            caller: run.owner.caller,
            agent: run.agent,
            requester: run.owner.requester,
            depth: run.depth,
            step: run.step,
            rule: if let Some((RunOutcome::Refused(reason), _)) = run.end { rule_of(reason) } else { None },
            task: run.task,
            outcome: run.end.map(|(outcome, _)| outcome),
            started: Id::time_of_serial(run.serial),
            ended: run.end.map(|(_, ended)| ended),
            price: run.price,
            charged: run.charged,
        }
    }
}
