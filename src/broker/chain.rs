//! What the runs of one chain share, and canceling all that is beneath a task.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Broker;
use super::keeper::Command;
use crate::model::{Id, Money, RunRecord};

#[derive(Default)]
pub(super) struct Chain {
    /// How many runs it has had.
    runs: AtomicU32,
    /// The prices of its charged and its open runs, in millionths.
    cost: AtomicI64,
    /// Its linked runs since the gateway started. The store may not have the newest yet.
    links: Mutex<Vec<Link>>,
    /// For each run that may have only one delegation open.
    turns: Mutex<Vec<(i64, Arc<Semaphore>)>>,
}

#[derive(Clone, Copy)]
struct Link {
    run: i64,
    parent: Option<i64>,
    task: Option<Id>,
}

impl Chain {
    pub fn resumed(runs: u32, cost: Money) -> Arc<Self> {
        Arc::new(Self { runs: runs.into(), cost: cost.millionths().into(), ..Self::default() })
    }

    pub fn runs(&self) -> u32 {
        self.runs.load(Ordering::Relaxed)
    }

    pub fn cost(&self) -> Money {
        Money::from_millionths(self.cost.load(Ordering::Relaxed))
    }

    pub fn add_cost(&self, amount: Money) {
        self.cost.fetch_add(amount.millionths(), Ordering::Relaxed);
    }

    pub fn add(&self, run: &RunRecord) {
        self.runs.fetch_add(1, Ordering::Relaxed);
        if run.parent.is_some() {
            self.links.lock().push(run.into());
        }
    }

    pub fn turn_of(&self, run: i64) -> Arc<Semaphore> {
        let mut turns = self.turns.lock();
        let index = turns.iter().position(|(its, _)| *its == run).unwrap_or_else(|| {
            turns.push((run, Arc::new(Semaphore::new(1))));
            turns.len() - 1
        });
        turns[index].1.clone()
    }
}

impl From<&RunRecord> for Link {
    fn from(run: &RunRecord) -> Self {
        Self { run: run.serial, parent: run.parent, task: run.task }
    }
}

/// Keeps the runs of `task` and those beneath them. A run comes after its parent.
pub(super) fn keep_subtree(runs: &mut Vec<RunRecord>, task: Id) {
    let mut is_kept = subtree(task);
    runs.retain(|run| is_kept(&run.into()));
}

fn subtree(task: Id) -> impl FnMut(&Link) -> bool {
    let mut kept = HashSet::new();
    move |link| {
        let is_kept = link.task == Some(task) || link.parent.is_some_and(|parent| kept.contains(&parent));
        kept.extend(is_kept.then_some(link.run));
        is_kept
    }
}

impl Broker {
    /// To be called once the task's cancellation is on disk. `chain` is that of the run that it ended, if any.
    pub(super) async fn cancel_beneath(self: Arc<Self>, task: Id, chain: Option<Arc<Chain>>) {
        let stored = self.store.chains_of(task).await.inspect_err(|cause| tracing::error!("the store failed: {cause}"));
        let mut links: Vec<Link> = stored.iter().flatten().map(Into::into).collect();
        links.extend(chain.iter().flat_map(|chain| chain.links.lock().clone()));
        links.sort_by_key(|link| link.run);
        let beneath = links.into_iter().filter(subtree(task)).filter_map(|link| Some((link.task?, link.run)));
        for (child, run) in beneath.collect::<HashMap<_, _>>().into_iter().filter(|(child, _)| *child != task) {
            self.tell(child, Command::CallOff { run });
        }
    }
}
