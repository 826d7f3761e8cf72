//! The events on their way from a task to one of its streams.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use crate::model::Reason;
use crate::protocol::{Error, Event};
use crate::telemetry::OpenStream;

/// The reading end.
pub struct Feed(Arc<Mutex<Shared>>, Option<OpenStream>);

/// The writing end, which never waits for the reader.
pub(super) struct FeedWriter(Arc<Mutex<Shared>>);

/// All that has happened since the reader last looked.
#[derive(Default)]
pub struct News {
    pub events: Vec<Arc<Event>>,
    /// Set when nothing follows.
    pub end: Option<Result<(), Error>>,
}

#[derive(Default)]
struct Shared {
    news: News,
    unread_bytes: usize,
    is_closed: bool,
    reader: Option<Waker>,
}

pub(super) fn feed() -> (FeedWriter, Feed) {
    let shared = Arc::<Mutex<Shared>>::default();
    (FeedWriter(shared.clone()), Feed(shared, None))
}

impl Feed {
    pub(super) fn count_as(&mut self, stream: OpenStream) {
        self.1 = Some(stream);
    }

    pub fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<News> {
        let mut shared = self.0.lock();
        if shared.news.events.is_empty() && shared.news.end.is_none() {
            shared.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        shared.unread_bytes = 0;
        Poll::Ready(std::mem::take(&mut shared.news))
    }

    /// One event at a time. An error is the last item.
    pub fn into_stream(self) -> impl Stream<Item = Result<Arc<Event>, Error>> {
        let news = stream::unfold(Some(self), async |feed| {
            let mut feed = feed?;
            let News { events, end } = poll_fn(|cx| feed.poll_news(cx)).await;
            let feed = end.is_none().then_some(feed);
            Some((stream::iter(events.into_iter().map(Ok).chain(end.and_then(Result::err).map(Err))), feed))
        });
        news.flatten()
    }
}

impl FeedWriter {
    pub fn is_open(&self) -> bool {
        Arc::strong_count(&self.0) > 1 && !self.0.lock().is_closed
    }

    /// Cuts the reader off if it has left more than `max_backlog` bytes unread.
    pub fn write(&self, events: &mut Vec<Arc<Event>>, end: Option<Result<(), Error>>, max_backlog: usize) {
        let mut shared = self.0.lock();
        if shared.is_closed {
            return;
        }
        if shared.unread_bytes > max_backlog && end.is_none() {
            let advice = "this stream fell more than limits.max_subscriber_backlog behind; subscribe to the task again";
            shared.news = News { events: Vec::new(), end: Some(Err(Reason::Overloaded.because(advice).into())) };
        } else {
            shared.unread_bytes += events.iter().map(|event| event.size()).sum::<usize>();
            shared.news.events.append(events);
            shared.news.end = end;
        }
        shared.is_closed = shared.news.end.is_some();
        let reader = shared.reader.take();
        drop(shared);
        reader.into_iter().for_each(Waker::wake);
    }
}

impl Drop for FeedWriter {
    fn drop(&mut self) {
        if self.is_open() {
            self.write(&mut Vec::new(), Some(Err(super::admission::stopping().into())), usize::MAX);
        }
    }
}
