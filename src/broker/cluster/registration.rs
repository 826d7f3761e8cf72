//! Committing a run before it is sent, so that every node knows it, and finding those of other nodes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::broker::Broker;
use crate::broker::admission::{Admitted, stopping};
use crate::broker::chain::Chain;
use crate::broker::keeper::{Keeper, RunState, Start};
use crate::broker::open_runs::OpenRun;
use crate::broker::tasks::task_not_found;
use crate::model::{Id, Reason, Refusal, RunOutcome, RunRecord, Timestamp};
use crate::store::{Admission, Change, Cluster, Digest, First, NodeId, Obstacle, RunName, TaskRecord};

const TURN_POLL: Duration = Duration::from_millis(25);
const STORE_RETRY: Duration = Duration::from_millis(500);

type Seat = oneshot::Sender<Box<(TaskRecord, Start)>>;

/// A run that is, or may be, in the store. Unless a keeper begins it, it is taken out again.
pub(in crate::broker) struct Registration {
    broker: Arc<Broker>,
    node: NodeId,
    withdrawal: Vec<Change>,
    /// Starts the keeper of a new task. Commands wait for that from before anyone can know of the task.
    pub seat: Option<Seat>,
}

impl Broker {
    pub(in crate::broker) async fn register(
        self: &Arc<Self>,
        cluster: &dyn Cluster,
        Admitted { permit, record, ceilings, .. }: &Admitted,
        task: Option<TaskRecord>,
        digest: Option<Digest>,
    ) -> Result<Result<Box<Registration>, Obstacle>, Refusal> {
        if self.keepers.is_stopping() {
            return Err(stopping());
        }
        let (run, new) = (&permit.run, task.as_ref().map(|task| task.id));
        let end = Some((RunOutcome::Refused(Reason::Overloaded), Timestamp::now()));
        let ended = RunRecord { end, task: record.task.filter(|_| new.is_none()), ..record.clone() };
        let mut withdrawal = vec![Change::PutRun { record: ended, first: First::Perhaps, digest: None, resume: None }];
        withdrawal.extend(new.map(|id| Change::DeleteTask { id }));
        let seat = new.map(|id| self.reserve_seat(id));
        let mut registration =
            Box::new(Registration { broker: self.clone(), node: cluster.node().id, withdrawal, seat });
        loop {
            let (task, record, resume) = (task.clone(), record.clone(), RunState::admitted(run).to_resume(run));
            match cluster.admit(Admission { task, record, digest, resume, ceilings: *ceilings }).await? {
                None if registration.is_current() => {
                    run.is_saved.store(true, Ordering::Relaxed);
                    return Ok(Ok(registration));
                }
                None => return Err(Refusal::store_failing()),
                Some(Obstacle::TurnTaken)
                    if run.standing.position.deadline.is_none_or(|end| Timestamp::now() < end) =>
                {
                    tokio::time::sleep(TURN_POLL).await;
                }
                Some(obstacle) => {
                    registration.withdrawal.clear();
                    return Ok(Err(obstacle));
                }
            }
        }
    }

    fn reserve_seat(self: &Arc<Self>, id: Id) -> Seat {
        let ((seat, taken), broker) = (oneshot::channel::<Box<_>>(), self.clone());
        self.keepers.spawn(id, |inbox| async move {
            match taken.await.map(|taken| *taken) {
                Ok((record, start)) => Box::pin(Keeper::begin(broker, record, start, inbox)).await,
                Err(_) => broker.empty_inbox(id, inbox, |command| command.refuse(task_not_found())),
            }
        });
        seat
    }

    /// An open run on any node, and its chain, as they are now.
    pub(in crate::broker) async fn shared_run(
        &self,
        cluster: &dyn Cluster,
        name: RunName,
    ) -> Result<Option<Arc<OpenRun>>, Refusal> {
        let Some(stored) = cluster.open_run(name).await? else { return Ok(None) };
        self.ids.pass(stored.record.serial);
        let chain = Chain::resumed(stored.runs_in_chain, stored.spent_in_chain);
        Ok(RunState::read(&stored, chain).map(|(run, _)| Arc::new(run)))
    }
}

impl Registration {
    pub fn begin(mut self) {
        self.withdrawal.clear();
    }

    /// Its run's record becomes that of the refusal.
    pub fn withdraw(mut self, refusal: Refusal) -> Refusal {
        if let Some(Change::PutRun { record, .. }) = self.withdrawal.first_mut() {
            record.end = Some((RunOutcome::Refused(refusal.reason), Timestamp::now()));
        }
        refusal
    }

    pub fn is_current(&self) -> bool {
        holds(&self.broker, self.node)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.withdrawal.is_empty() {
            return;
        }
        let (broker, node, changes, seat) =
            (self.broker.clone(), self.node, std::mem::take(&mut self.withdrawal), self.seat.take());
        tokio::spawn(async move {
            // With the lease gone, whoever takes the task ends the run.
            while holds(&broker, node)
                && broker.store.commit(changes.clone()).await.is_err()
                && !broker.keepers.is_stopping()
            {
                tokio::time::sleep(STORE_RETRY).await;
            }
            drop(seat);
        });
    }
}

fn holds(broker: &Broker, node: NodeId) -> bool {
    broker.store.cluster().is_some_and(|cluster| cluster.node().id == node)
}
