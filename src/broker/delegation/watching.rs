//! `watch_chain`: the runs beneath a task, and what their agents say, as it happens.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Notify;
use tokio::time::{Interval, MissedTickBehavior};

use super::audience::SeenRun;
use crate::broker::feed::feed;
use crate::broker::keeper::{Command, Until, Watcher};
use crate::broker::{Broker, Caller};
use crate::model::{Id, Reason};
use crate::protocol::{Code, Encode, Error, Event, Version};
use crate::store::Phase;

const CLUSTER_POLL: std::time::Duration = std::time::Duration::from_millis(250);

/// Wakes the watchers of a chain when one of its runs has been committed.
#[derive(Default)]
pub(in crate::broker) struct ChainNews(Mutex<HashMap<i64, Vec<Weak<Notify>>>>);

/// `None` marks the end of that task's events.
type Heard = (Id, Option<Result<Arc<Event>, Error>>);

pub struct ChainWatch {
    broker: Arc<Broker>,
    caller: Caller,
    task: Id,
    news: Arc<Notify>,
    chains: HashSet<i64>,
    runs: HashMap<i64, SeenRun>,
    /// The tasks whose events have been asked for, since their last run began.
    followed: HashSet<Id>,
    events: SelectAll<BoxStream<'static, Heard>>,
    open_feeds: HashSet<Id>,
    /// Other nodes do not announce their runs.
    look_again: Interval,
    is_over: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Notice {
    Run(SeenRun),
    Event(Box<RawValue>),
    End(bool),
}

impl ChainNews {
    pub fn announce_all(&self) {
        self.0.lock().values().flatten().filter_map(Weak::upgrade).for_each(|watcher| watcher.notify_one());
    }

    pub fn announce(&self, chain: i64) {
        self.0
            .lock()
            .get(&chain)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .for_each(|watcher| watcher.notify_one());
    }
}

impl Broker {
    pub async fn watch_chain(self: &Arc<Self>, caller: Caller, task: &str) -> Result<ChainWatch, Error> {
        let task = self.readable_task(&caller, task).await?.id;
        let (news, chains, runs, followed, events, open_feeds) = <(Arc<Notify>, _, _, _, _, _)>::default();
        news.notify_one();
        let mut look_again = tokio::time::interval(CLUSTER_POLL);
        look_again.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(ChainWatch {
            broker: self.clone(),
            caller,
            task,
            news,
            chains,
            runs,
            followed,
            events,
            open_feeds,
            look_again,
            is_over: false,
        })
    }
}

impl ChainWatch {
    /// The next notices, in JSON. There are none after the one that says that all has ended.
    pub async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Error> {
        let mut notices = Vec::new();
        while notices.is_empty() && !self.is_over {
            let news = self.news.clone();
            tokio::select! {
                biased;
                Some((task, event)) = self.events.next() => match event.filter(|event| !is_the_agents_error(event)).transpose()? {
                    Some(event) => {
                        notices.extend(notice_of(&event));
                        if event.status().is_some() {
                            news.notify_one();
                        }
                    }
                    None => {
                        self.open_feeds.remove(&task);
                        news.notify_one();
                    }
                },
                _ = self.look_again.tick(), if self.broker.store.cluster().is_some() => news.notify_one(),
                () = news.notified() => self.look(&mut notices).await?,
            }
        }
        Ok((!notices.is_empty()).then(|| notices.iter().filter_map(|notice| to_raw_value(notice).ok()).collect()))
    }

    async fn look(&mut self, notices: &mut Vec<Notice>) -> Result<(), Error> {
        let has_ended = self.broker.readable_task(&self.caller, &self.task.to_text()).await?.has_ended();
        let runs = self.broker.visible_runs(&self.caller, self.task).await?;
        for run in &runs {
            let (chain, seen) = (run.chain.unwrap_or(run.serial), SeenRun::from(run));
            if self.chains.insert(chain) {
                self.broker.chain_news.0.lock().entry(chain).or_default().push(Arc::downgrade(&self.news));
                // A run may have been committed between the read and now.
                self.news.notify_one();
            }
            let earlier = self.runs.insert(run.serial, seen.clone());
            if earlier.as_ref() != Some(&seen) {
                notices.push(Notice::Run(seen));
            }
            let Some(task) = run.task.filter(|task| !self.open_feeds.contains(task)) else { continue };
            if self.followed.insert(task) || earlier.is_none() {
                self.follow(task, run.end.is_none() || task == self.task, notices).await?;
            }
        }
        let is_quiet = self.open_feeds.is_empty() && runs.iter().all(|run| run.end.is_some());
        self.is_over =
            has_ended && is_quiet && self.news.notified().now_or_never().inspect(|()| self.news.notify_one()).is_none();
        notices.extend(self.is_over.then_some(Notice::End(true)));
        Ok(())
    }

    async fn follow(&mut self, task: Id, is_live: bool, notices: &mut Vec<Notice>) -> Result<(), Error> {
        let Some(record) = self.broker.read_task(task).await? else { return Ok(()) };
        // One of its other runs may be private.
        match self.broker.check_reader(&self.caller, &record).await {
            Err(error) if error.is(Code::TaskNotFound) => return Ok(()),
            checked => checked?,
        }
        if !is_live || record.has_ended() {
            notices.extend(
                (record.phase != Phase::Unanswered).then(|| notice_of(&Event::Task(record.task.clone()))).flatten(),
            );
            return Ok(());
        }
        let (writer, feed) = feed();
        let until = if task == self.task { Until::TaskEnds } else { Until::TaskStops };
        self.broker.tell(task, Command::Subscribe(Watcher::stream(writer, until, None)));
        let events = feed.into_stream().map(Some).chain(stream::iter([None]));
        self.events.push(events.map(move |event| (task, event)).boxed());
        self.open_feeds.insert(task);
        Ok(())
    }
}

impl Drop for ChainWatch {
    fn drop(&mut self) {
        let mut watchers = self.broker.chain_news.0.lock();
        for chain in &self.chains {
            let others =
                watchers.remove(chain).into_iter().flatten().filter(|other| other.as_ptr() != Arc::as_ptr(&self.news));
            watchers.extend(Some((*chain, others.collect::<Vec<_>>())).filter(|(_, others)| !others.is_empty()));
        }
    }
}

/// The run's record tells of that. Only the gateway's own trouble with a feed ends the watch.
fn is_the_agents_error(event: &Result<Arc<Event>, Error>) -> bool {
    event.as_ref().is_err_and(|error| error.reason() != Some(Reason::Overloaded))
}

fn notice_of(event: &Event) -> Option<Notice> {
    serde_json::from_slice(&event.to_json(Version::V1_0)).ok().map(Notice::Event)
}
