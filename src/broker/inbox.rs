//! The commands on their way to one keeper. Most keepers get none, so it takes no room for any until one comes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::keeper::Command;

/// The keeper's end.
pub(super) struct Inbox(Arc<Mutex<Waiting>>);

pub(super) struct Slot(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    commands: VecDeque<Box<Command>>,
    keeper: Option<Waker>,
    is_closed: bool,
}

pub(super) fn inbox() -> (Slot, Inbox) {
    let waiting = Arc::<Mutex<Waiting>>::default();
    (Slot(waiting.clone()), Inbox(waiting))
}

impl Slot {
    /// Drops the command if the keeper has gone, which tells whoever waits for its answer.
    pub fn put(&self, command: Command) {
        let mut waiting = self.0.lock();
        if !waiting.is_closed {
            waiting.commands.push_back(Box::new(command));
            waiting.keeper.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.0.lock().commands.is_empty()
    }

    pub fn take(&self) -> Option<Box<Command>> {
        self.0.lock().commands.pop_front()
    }

    pub fn poll_take(&self, cx: &mut Context<'_>) -> Poll<Box<Command>> {
        let mut waiting = self.0.lock();
        if let Some(command) = waiting.commands.pop_front() {
            return Poll::Ready(command);
        }
        waiting.keeper.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        Poll::Pending
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let _unread = std::mem::replace(&mut *self.0.lock(), Waiting { is_closed: true, ..Waiting::default() });
    }
}
