//! Giving a task from the store a keeper, or passing its commands to the node that has one.

use std::sync::Arc;
use std::time::Duration;

use super::run::Settlement;
use super::{Command, Keeper, Run};
use crate::broker::Broker;
use crate::broker::chain::Chain;
use crate::broker::inbox::Inbox;
use crate::broker::tasks::task_not_found;
use crate::model::{Id, Reason, Refusal, RunOutcome};
use crate::protocol::Error;
use crate::store::{self, First, Holding, OpenRunRecord};

const READ_RETRY: Duration = Duration::from_secs(1);

impl Keeper {
    /// `run` is the one that was open in the task when the last gateway stopped.
    pub async fn revive(broker: Arc<Broker>, id: Id, run: Option<Box<Run>>, inbox: Inbox) {
        let (is_shared, mut found) = (broker.store.cluster().is_some(), find(&broker, id).await);
        // Nothing else would pick an open run up again, and in a cluster the task may have become this node's.
        while found.is_err() && (run.is_some() || is_shared) && !broker.keepers.is_stopping() {
            while is_shared && let Some(command) = inbox.take() {
                command.refuse(Refusal::store_failing().into());
            }
            tokio::time::sleep(READ_RETRY).await;
            found = find(&broker, id).await;
        }
        let elsewhere = match found {
            Ok(Holding::Here(record, left)) => {
                let mut keeper = Self::new(broker, *record, First::No);
                let run = keeper.adopt_runs(left).or(run);
                keeper.take_on(run);
                keeper.pick_up();
                return keeper.keep(inbox).await;
            }
            Ok(Holding::Elsewhere(holder)) => Ok(holder),
            Ok(Holding::Missing) => Err(task_not_found()),
            Err(cause) => Err(Error::from(cause)),
        };
        broker.empty_inbox(id, inbox, |command| match &elsewhere {
            Ok(holder) => _ = tokio::spawn(broker.clone().command_at((*holder, id), command)),
            Err(error) => command.refuse(error.clone()),
        });
    }

    /// Takes over from a node that is gone. Returns the run that goes on.
    fn adopt_runs(&mut self, left: Vec<OpenRunRecord>) -> Option<Box<Run>> {
        let mut going_on = None;
        for stored in left {
            let (serial, is_called_off) =
                (stored.record.serial, stored.parents_outcome.is_some_and(RunOutcome::calls_off));
            let chain = Chain::resumed(stored.runs_in_chain, stored.spent_in_chain);
            let Some(run) = Run::reopen(&self.broker, stored, chain).map(Box::new) else { continue };
            self.broker.ids.pass(serial);
            if run.is_unsent_reply() {
                (self.run, self.withdrawn) = (Some(run), Some(serial));
                self.close_run(RunOutcome::Refused(Reason::Overloaded), Settlement::Void);
                continue;
            }
            if is_called_off {
                self.broker.tell(self.record.id, Command::CallOff { run: serial });
            }
            going_on = Some(run);
        }
        going_on
    }
}

async fn find(broker: &Broker, id: Id) -> store::Result<Holding> {
    match broker.store.cluster() {
        Some(cluster) => cluster.take_task(id).await,
        None => {
            Ok(broker.store.task(id).await?.map_or(Holding::Missing, |record| Holding::Here(record.into(), Vec::new())))
        }
    }
}
