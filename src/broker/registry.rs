//! The tasks that have a keeper now, and the way to send one a command.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::Broker;
use super::admission::stopping;
use super::inbox::{Inbox, Slot, inbox};
use super::keeper::{Command, Keeper, Responder};
use super::open_runs::OpenRun;
use crate::model::Id;
use crate::protocol::Error;

#[derive(Default)]
pub(super) struct Registry {
    /// Commands are sent under this lock, so a keeper that finds its inbox empty under it can leave.
    inboxes: Mutex<HashMap<Id, Slot, foldhash::fast::RandomState>>,
    tracker: TaskTracker,
}

impl Registry {
    pub fn has(&self, id: Id) -> bool {
        self.inboxes.lock().contains_key(&id)
    }

    /// Starts the keeper of a task that has none. `keep` is called once commands can reach the task, and
    /// dropped if the gateway has stopped, which its watcher is then told.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, id: Id, keep: impl FnOnce(Inbox) -> F) {
        let (slot, inbox) = inbox();
        let mut inboxes = self.inboxes.lock();
        // Taken under the lock, so that `stop` either waits for this keeper or has already refused it.
        let Some(counted) = (!self.is_stopping()).then(|| self.tracker.token()) else { return };
        inboxes.insert(id, slot);
        drop(inboxes);
        tokio::spawn(keep(inbox).map(move |()| drop(counted)));
    }

    pub fn is_stopping(&self) -> bool {
        self.tracker.is_closed()
    }

    /// False if a command has come meanwhile.
    pub fn try_leave(&self, id: Id, inbox: &Inbox) -> bool {
        let mut inboxes = self.inboxes.lock();
        inbox.is_empty().then(|| inboxes.remove(&id)).is_some()
    }

    /// Lets tasks have keepers again, after [`Self::stop`].
    pub fn resume(&self) {
        self.inboxes.lock().clear();
        self.tracker.reopen();
    }

    /// Has every keeper save its task and leave it for the next start.
    pub async fn stop(&self) {
        self.tracker.close();
        self.tell_all(|| Command::Stop);
        self.tracker.wait().await;
    }

    pub fn tell_all(&self, command: fn() -> Command) {
        self.inboxes.lock().values().for_each(|slot| slot.put(command()));
    }
}

impl Broker {
    /// Reads the task from the store first, if it has no keeper.
    pub(super) fn tell(self: &Arc<Self>, id: Id, command: Command) {
        let mut inboxes = self.keepers.inboxes.lock();
        if self.keepers.is_stopping() {
            drop(inboxes);
            return command.refuse(stopping().into());
        }
        let revive = || {
            let (slot, inbox) = inbox();
            self.keepers.tracker.spawn(Keeper::revive(self.clone(), id, None, inbox));
            slot
        };
        inboxes.entry(id).or_insert_with(revive).put(command);
    }

    /// For a task that gets no keeper here.
    pub(super) fn empty_inbox(&self, id: Id, inbox: Inbox, mut take: impl FnMut(Command)) {
        while !self.keepers.try_leave(id, &inbox) {
            inbox.take().into_iter().for_each(|command| take(*command));
        }
    }

    /// A run is committed no later than the first record that refers to it.
    pub(super) async fn wait_until_saved(self: &Arc<Self>, run: &OpenRun) {
        if !run.is_saved.load(Ordering::Relaxed) && !run.is_over.load(Ordering::Relaxed) {
            // If its commit fails, so will the one that waits.
            let _ = self.ask(run.task, Command::Read).await;
        }
    }

    pub(super) async fn ask<T>(
        self: &Arc<Self>,
        id: Id,
        command: impl FnOnce(Responder<T>) -> Command,
    ) -> Result<T, Error> {
        let (responder, response) = oneshot::channel();
        self.tell(id, command(responder));
        response.await.unwrap_or_else(|_| Err(stopping().into()))
    }
}
