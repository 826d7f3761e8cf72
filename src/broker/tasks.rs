//! What callers do with tasks that exist: get, list, subscribe and cancel.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use moka::sync::Cache;

use super::feed::feed;
use super::keeper::{Canceler, Command, Until, Watcher};
use super::{Broker, Call, Reply};
use crate::model::{Id, Owner, Timestamp};
use crate::protocol::{Code, Error, Event, Fields, History, ListQuery, Task, TaskPage, TaskView};
use crate::store::{Cursor, Phase, TaskList, TaskQuery, TaskRecord};
use crate::upstream::{self, Behalf, Fault, Target};

const CACHE_BYTES: u64 = 32 << 20;
const CACHE_LIFE: Duration = Duration::from_mins(1);

/// Ended tasks that were read lately. It is filled by reads alone, so that sending costs nothing here,
/// and never in a cluster, where another node may erase one.
pub(super) struct EndedTasks {
    cache: Cache<Id, Arc<TaskRecord>, foldhash::fast::RandomState>,
    /// Tells a read that what it found may have been changed or deleted since.
    changes: AtomicU64,
}

impl EndedTasks {
    pub fn new() -> Self {
        let weigh = |_: &Id, record: &Arc<TaskRecord>| u32::try_from(record.task.size()).unwrap_or(u32::MAX);
        let cache = Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).time_to_live(CACHE_LIFE);
        Self { cache: cache.build_with_hasher(Default::default()), changes: AtomicU64::new(0) }
    }

    pub fn forget(&self, id: Id) {
        self.changes.fetch_add(1, Ordering::SeqCst);
        self.cache.invalidate(&id);
    }

    pub fn tidy(&self) {
        self.cache.run_pending_tasks();
    }
}

pub(super) fn task_not_found() -> Error {
    Code::TaskNotFound.error("Task not found").into()
}

impl Broker {
    /// The task as it is on disk, after its keeper has saved what it holds.
    pub async fn read_task(self: &Arc<Self>, id: Id) -> Result<Option<Arc<TaskRecord>>, Error> {
        match self.ended_tasks.cache.get(&id) {
            Some(record) => Ok(Some(record)),
            None => Box::pin(self.read_uncached(id)).await,
        }
    }

    /// The same wherever its keeper is, which in a cluster costs more.
    pub async fn read_task_afresh(self: &Arc<Self>, id: Id) -> Result<Option<Arc<TaskRecord>>, Error> {
        match self.ask(id, Command::Read).await {
            Err(error) if error.is(Code::TaskNotFound) => Ok(None),
            read => Ok(Some(Arc::new(read?))),
        }
    }

    async fn read_uncached(self: &Arc<Self>, id: Id) -> Result<Option<Arc<TaskRecord>>, Error> {
        if self.keepers.has(id) {
            return self.read_task_afresh(id).await;
        }
        let EndedTasks { cache, changes } = &self.ended_tasks;
        let changes_before = changes.load(Ordering::SeqCst);
        let record = self.store.task(id).await?.map(Arc::new);
        if let Some(record) = record.as_ref().filter(|record| record.has_ended() && self.store.cluster().is_none()) {
            cache.insert(id, record.clone());
            if changes.load(Ordering::SeqCst) != changes_before {
                cache.invalidate(&id);
            }
        }
        Ok(record)
    }

    /// A task of this caller, at any agent. Another's is not found, exactly as a missing one.
    pub(super) async fn owners_task(self: &Arc<Self>, call: &Call, id: &str) -> Result<Arc<TaskRecord>, Error> {
        self.task_if(id, |record| record.owner == *call.owner()).await
    }

    /// A task of this caller, at the agent that it is calling.
    pub(super) async fn own_task(self: &Arc<Self>, call: &Call, id: &str) -> Result<Arc<TaskRecord>, Error> {
        self.task_if(id, |record| record.owner == *call.owner() && record.agent == call.agent).await
    }

    /// As `own_task`, but another gateway can go on following its caller's task after the run that gave the task
    /// its requester has closed. It keeps its own requesters apart.
    pub(super) async fn followed_task(self: &Arc<Self>, call: &Call, id: &str) -> Result<Arc<TaskRecord>, Error> {
        let is_its = |owner: &Owner| match call.caller.signed {
            Some(_) if call.caller.run.is_none() => owner.caller == *call.caller.name(),
            _ => owner == call.owner(),
        };
        self.task_if(id, |record| is_its(&record.owner) && record.agent == call.agent).await
    }

    async fn task_if(
        self: &Arc<Self>,
        id: &str,
        may_have: impl Fn(&TaskRecord) -> bool,
    ) -> Result<Arc<TaskRecord>, Error> {
        let record = self.read_task(id.parse().map_err(|_| task_not_found())?).await?;
        record.filter(|record| record.phase == Phase::Task && may_have(record)).ok_or_else(task_not_found)
    }

    pub(super) async fn list_tasks(&self, call: &Call, query: ListQuery) -> Result<TaskPage, Error> {
        let bad_token = || Code::InvalidParams.error("Invalid params: pageToken is not one that ListTasks returned");
        let ListQuery { page_size, history, include_artifacts, .. } = query;
        let query = TaskQuery {
            owner: Some(call.owner().clone()),
            caller: None,
            org: None,
            agent: Some(call.agent.clone()),
            context: query.context_id,
            state: query.state,
            updated_since: query.updated_since,
            after: query.page_token.map(|token| read_cursor(&token).ok_or_else(bad_token)).transpose()?,
            limit: page_size,
            history,
            with_artifacts: include_artifacts,
        };
        let list = if call.caller.serves_anonymous() { TaskList::default() } else { self.store.tasks(query).await? };
        Ok(TaskPage {
            tasks: list.records.into_iter().map(|record| TaskView { task: record.task, history }).collect(),
            include_artifacts,
            next_page_token: list.next.map(write_cursor).unwrap_or_default(),
            page_size,
            total_size: list.total,
        })
    }

    pub(super) async fn subscribe(
        self: &Arc<Self>,
        call: &Call,
        id: &str,
        through_interruptions: bool,
    ) -> Result<Reply, Error> {
        let record = self.followed_task(call, id).await?;
        if record.has_ended() {
            return Err(Code::UnsupportedOperation
                .error("The task has ended, so there is nothing to subscribe to; get it")
                .into());
        }
        let (writer, feed) = feed();
        let until = if through_interruptions { Until::TaskEnds } else { Until::TaskStops };
        self.tell(record.id, Command::Subscribe(Watcher::stream(writer, until, Some(call.caller.clone()))));
        Ok(Reply::Stream { feed, history: History::Whole })
    }

    pub(super) async fn cancel(
        self: &Arc<Self>,
        target: Option<&Target>,
        (call, by): (&Call, Canceler),
        id: &str,
        extra: Fields,
    ) -> Result<Arc<Task>, Error> {
        let record = self.followed_task(call, id).await?;
        if record.has_ended() {
            return Err(not_cancelable(&format!("it is {}", record.task.status.state)));
        }
        let behalf = target.map(|target| self.behalf_of(&target.config, call)).unwrap_or_default();
        // In a task of its own: what the agent answers must be kept even if the caller hangs up.
        let canceling = tokio::spawn(self.clone().cancel_at_agent(target.cloned(), record, extra, behalf, by));
        canceling.await.map_err(|_| super::admission::stopping())?
    }

    async fn cancel_at_agent(
        self: Arc<Self>,
        target: Option<Target>,
        record: Arc<TaskRecord>,
        extra: Fields,
        behalf: Behalf,
        by: Canceler,
    ) -> Result<Arc<Task>, Error> {
        let cancel = |responder| Command::Cancel(by, responder);
        let Some((task, target)) = record.agent_task.clone().zip(target) else {
            return self.ask(record.id, cancel).await;
        };
        let behalf = Behalf { replica: record.replica.clone(), ..behalf };
        let fault = match target.endpoint.call(upstream::Call::Cancel { task, extra }, behalf).first().await {
            Ok(Event::Message(_) | Event::Artifact(_)) => Fault::Nonsense("it is not a task".into()),
            Ok(event) => return self.ask(record.id, |responder| Command::Observe(Some(event), responder)).await,
            Err(fault) if fault.is(Code::TaskNotFound) => return self.ask(record.id, cancel).await,
            Err(fault) => fault,
        };
        fault.log(&record.agent);
        if fault.is(Code::TaskNotCancelable) || fault.is_unsupported() {
            self.ask(record.id, |responder| Command::Observe(None, responder)).await?;
            return Err(not_cancelable("the agent declines"));
        }
        Err(super::keeper::with_own_ids(fault.for_caller(&record.agent), &record))
    }
}

pub(super) fn not_cancelable(why: &str) -> Error {
    Code::TaskNotCancelable.error(format!("The task cannot be canceled: {why}")).into()
}

fn write_cursor(cursor: Cursor) -> String {
    BASE64_URL_SAFE_NO_PAD.encode([cursor.updated.millis().to_be_bytes(), cursor.serial.to_be_bytes()].concat())
}

fn read_cursor(token: &str) -> Option<Cursor> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
    let ([updated, serial], []) = bytes.as_chunks() else { return None };
    Some(Cursor { updated: Timestamp::from_millis(i64::from_be_bytes(*updated)), serial: i64::from_be_bytes(*serial) })
}
