//! The tasks that have a keeper now, and the way to send one a command.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

use super::Broker;
use super::admission::stopping;
use super::keeper::{Command, Keeper, Responder};
use crate::model::Id;
use crate::protocol::Error;

pub(super) type Inbox = mpsc::UnboundedReceiver<Box<Command>>;

#[derive(Default)]
pub(super) struct Registry {
    /// Commands are sent under this lock, so a keeper that finds its inbox empty under it can leave.
    inboxes: Mutex<HashMap<Id, mpsc::UnboundedSender<Box<Command>>, foldhash::fast::RandomState>>,
    tracker: TaskTracker,
}

impl Registry {
    pub fn has(&self, id: Id) -> bool {
        self.inboxes.lock().contains_key(&id)
    }

    /// Starts the keeper of a task that has none. `keep` is called once commands can reach the task.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, id: Id, keep: impl FnOnce(Inbox) -> F) {
        let (sender, inbox) = mpsc::unbounded_channel();
        self.inboxes.lock().insert(id, sender);
        self.tracker.spawn(keep(inbox));
    }

    /// False if a command has come meanwhile.
    pub fn try_leave(&self, id: Id, inbox: &Inbox) -> bool {
        let mut inboxes = self.inboxes.lock();
        if inbox.is_empty() {
            inboxes.remove(&id);
        }
        inbox.is_empty()
    }

    /// Has every keeper save its task and leave it for the next start.
    pub async fn stop(&self) {
        self.tracker.close();
        for inbox in self.inboxes.lock().values() {
            let _ = inbox.send(Box::new(Command::Stop));
        }
        self.tracker.wait().await;
    }
}

impl Broker {
    /// Reads the task from the store first, if it has no keeper.
    pub(super) fn tell(self: &Arc<Self>, id: Id, command: Command) {
        let mut inboxes = self.keepers.inboxes.lock();
        if self.keepers.tracker.is_closed() {
            drop(inboxes);
            return command.refuse(stopping().into());
        }
        let revive = || {
            let (sender, inbox) = mpsc::unbounded_channel();
            self.keepers.tracker.spawn(Keeper::revive(self.clone(), id, None, inbox));
            sender
        };
        let _ = inboxes.entry(id).or_insert_with(revive).send(Box::new(command));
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
