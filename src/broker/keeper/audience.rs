//! Those who wait for a task or stream it. What they are to be told gathers here until the keeper lets it go.

use std::sync::Arc;

use super::Responder;
use crate::broker::Caller;
use crate::broker::feed::FeedWriter;
use crate::protocol::{Error, Event, Task};

pub(in crate::broker) enum Watcher {
    /// Gets one answer: when the run ends, or as soon as there is a task.
    Waiter { responder: Responder<Event>, returns_early: bool, caller: Option<Caller> },
    /// `unsent` is `None` until the stream has been given the task.
    Stream { writer: FeedWriter, until: Until, unsent: Option<Vec<Arc<Event>>>, caller: Option<Caller> },
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(in crate::broker) enum Until {
    /// The sender's stream, which also gets the error if the run fails to happen.
    RunEnds,
    /// The task ends or asks for something.
    TaskStops,
    TaskEnds,
}

#[derive(Default)]
pub(super) struct Audience {
    watchers: Vec<Watcher>,
    /// What the run's sender gets, once the run is over.
    ending: Option<Result<Event, Error>>,
}

impl Watcher {
    /// With no `caller`, whoever reads it sees to it that it may.
    pub fn stream(writer: FeedWriter, until: Until, caller: Option<Caller>) -> Self {
        Self::Stream { writer, until, unsent: None, caller }
    }

    /// Ends it with `result` and nothing before that.
    pub fn answer(self, result: Result<Event, Error>) {
        match (self, result) {
            (Self::Waiter { responder, .. }, result) => _ = responder.send(result),
            (Self::Stream { writer, .. }, Ok(event)) => {
                writer.write(&mut vec![Arc::new(event)], Some(Ok(())), usize::MAX)
            }
            (Self::Stream { writer, .. }, Err(error)) => writer.write(&mut Vec::new(), Some(Err(error)), usize::MAX),
        }
    }

    /// Starts a stream with the task as it is now. Returns whether this one is to be told of the task.
    pub(super) fn introduce(&mut self, task: &Arc<Task>) -> bool {
        match self {
            Self::Waiter { returns_early, .. } => *returns_early,
            Self::Stream { unsent: unsent @ None, .. } => {
                *unsent = Some(vec![Arc::new(Event::Task(task.clone()))]);
                true
            }
            Self::Stream { .. } => false,
        }
    }

    pub fn caller(&self) -> Option<&Caller> {
        let (Self::Waiter { caller, .. } | Self::Stream { caller, .. }) = self;
        caller.as_ref()
    }

    pub fn is_there(&self) -> bool {
        match self {
            Self::Waiter { responder, .. } => !responder.is_closed(),
            Self::Stream { writer, .. } => writer.is_open(),
        }
    }
}

impl Audience {
    pub fn add(&mut self, watcher: Watcher) {
        self.watchers.reserve_exact(1);
        self.watchers.push(watcher);
    }

    /// Of those who have not hung up.
    pub fn count(&mut self) -> usize {
        self.watchers.retain(Watcher::is_there);
        self.watchers.len()
    }

    /// Returns whether anyone is to be told of the task.
    pub fn introduce(&mut self, task: &Arc<Task>) -> bool {
        self.watchers.iter_mut().map(|watcher| usize::from(watcher.introduce(task))).sum::<usize>() > 0
    }

    pub fn has_streams(&self) -> bool {
        self.watchers.iter().any(|watcher| matches!(watcher, Watcher::Stream { .. }))
    }

    /// Returns whether anyone is to be told of the event.
    pub fn relay(&mut self, event: &Arc<Event>) -> bool {
        let mut is_heard = false;
        for watcher in &mut self.watchers {
            if let Watcher::Stream { unsent: Some(events), .. } = watcher {
                events.push(event.clone());
                is_heard = true;
            }
        }
        is_heard
    }

    pub fn end_run(&mut self, ending: Result<Event, Error>) {
        self.ending = Some(ending);
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Lets go of all that has gathered. `announced` is the task, if those who return early may have it.
    pub fn release(&mut self, announced: Option<&Arc<Task>>, task_has_ended: bool, max_backlog: usize) {
        let ending = self.ending.take();
        let answered = self.watchers.extract_if(.., |watcher| match watcher {
            Watcher::Waiter { returns_early, .. } => ending.is_some() || *returns_early && announced.is_some(),
            Watcher::Stream { unsent: None, .. } => ending.is_some(),
            Watcher::Stream { writer, until, unsent: Some(events), .. } => {
                let end = match (&ending, until) {
                    (Some(Err(error)), Until::RunEnds) => Some(Err(error.clone())),
                    (Some(_), Until::RunEnds | Until::TaskStops) => Some(Ok(())),
                    _ => task_has_ended.then_some(Ok(())),
                };
                if !events.is_empty() || end.is_some() {
                    writer.write(events, end, max_backlog);
                }
                false
            }
        });
        for watcher in answered {
            if let Some(result) = ending.clone().or_else(|| announced.map(|task| Ok(Event::Task(task.clone())))) {
                watcher.answer(result);
            }
        }
        self.watchers.retain(Watcher::is_there);
    }

    /// Sends away those whom `check` refuses.
    pub fn screen(&mut self, check: impl Fn(&Caller) -> Result<(), Error>) {
        for watcher in std::mem::take(&mut self.watchers) {
            match watcher.caller().map_or(Ok(()), &check) {
                Ok(()) => self.watchers.push(watcher),
                Err(error) => watcher.answer(Err(error)),
            }
        }
    }

    /// Sends everyone away with `error`, and without what had gathered for them.
    pub fn dismiss(&mut self, error: &Error) {
        self.ending = None;
        self.watchers.drain(..).for_each(|watcher| watcher.answer(Err(error.clone())));
    }
}
