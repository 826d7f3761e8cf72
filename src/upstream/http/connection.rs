//! One connection, driven by whichever task is using it. While nothing arrives, it holds no buffer.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, Bytes, BytesMut};
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::unconstrained;
use tokio_util::io::poll_read_buf;

use super::dial::Io;
use super::framing::{Framing, Head, LARGEST_PIECE, Piece, read_head};
use super::{Client, Gathering, Headers, describe};
use crate::config::Size;
use crate::upstream::Fault;

/// How long the end of an answer that is no longer wanted may take, for its connection to be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const USUAL_READ: usize = 16 * 1024;

pub(super) struct Connection {
    io: Box<dyn Io>,
    /// The rest of the request, until all of it has been flushed.
    unsent: Option<Chain<Bytes, Bytes>>,
    has_failed_to_write: bool,
    received: BytesMut,
}

impl Connection {
    pub fn over(io: Box<dyn Io>) -> Box<Self> {
        Box::new(Self { io, unsent: None, has_failed_to_write: false, received: BytesMut::new() })
    }

    /// False if the other side has closed it, or said anything, while it lay idle.
    pub fn is_usable(&mut self) -> bool {
        let read = pin!(unconstrained(poll_fn(|cx| self.poll_receive(cx, 0))));
        read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    pub fn send(
        mut self: Box<Self>,
        request: Chain<Bytes, Bytes>,
        sent: &AtomicBool,
        home: Arc<Client>,
    ) -> impl Future<Output = Result<Answer, Fault>> {
        self.unsent = Some(request);
        async move {
            let Head { status, headers, framing, idle_life } = poll_fn(|cx| self.poll_head(cx, sent)).await?;
            // A server may answer before it has read all. With success it has taken the request on.
            sent.fetch_or(status.is_success(), Ordering::Relaxed);
            let body = Body { connection: Some(self), framing, home: idle_life.map(|life| (home, life)) };
            Ok(Answer { status, headers, body })
        }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>, sent: &AtomicBool) -> Poll<Result<Head, Fault>> {
        self.go_on_sending(cx);
        sent.store(self.unsent.is_none(), Ordering::Relaxed);
        loop {
            let broken = match ready!(self.poll_receive(cx, 0)) {
                Ok(0) => "it closed before it had answered".into(),
                Ok(_) => match read_head(&mut self.received)? {
                    Some(head) => return Poll::Ready(Ok(head)),
                    None => continue,
                },
                Err(cause) => describe(&cause),
            };
            return Poll::Ready(Err(if self.unsent.is_none() {
                Fault::Broken(broken)
            } else {
                Fault::NotSent(broken)
            }));
        }
    }

    /// A failure is left for the read to find, since a refusal may have come before the close.
    fn go_on_sending(&mut self, cx: &mut Context<'_>) {
        let Some(unsent) = self.unsent.as_mut().filter(|_| !self.has_failed_to_write) else { return };
        let mut write = || {
            while unsent.has_remaining() {
                let pieces = [unsent.first_ref(), unsent.last_ref()].map(|piece| IoSlice::new(piece));
                match ready!(Pin::new(&mut self.io).poll_write_vectored(cx, &pieces))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => unsent.advance(written),
                }
            }
            Pin::new(&mut self.io).poll_flush(cx)
        };
        match write() {
            Poll::Ready(Ok(())) => self.unsent = None,
            Poll::Ready(Err(_)) => self.has_failed_to_write = true,
            Poll::Pending => {}
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, expected: u64) -> Poll<io::Result<usize>> {
        let missing = (expected.min(LARGEST_PIECE) as usize).saturating_sub(self.received.len());
        if missing > USUAL_READ {
            self.received.reserve(missing + USUAL_READ);
            let read = poll_read_buf(Pin::new(&mut self.io), cx, &mut self.received);
            if self.received.is_empty() {
                self.received = BytesMut::new();
            }
            return read;
        }
        // Most reads find nothing or little, and so take no memory or little.
        let mut room = [const { MaybeUninit::uninit() }; USUAL_READ];
        let mut read = ReadBuf::uninit(&mut room);
        if self.received.is_empty() {
            self.received = BytesMut::new();
        }
        ready!(Pin::new(&mut self.io).poll_read(cx, &mut read))?;
        self.received.extend_from_slice(read.filled());
        Poll::Ready(Ok(read.filled().len()))
    }
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: Headers,
    pub body: Body,
}

/// An answer's body.
pub struct Body {
    /// `None` once the body has ended.
    connection: Option<Box<Connection>>,
    framing: Framing,
    /// Where the connection goes back to and for how long, if it may be used again.
    home: Option<(Arc<Client>, Duration)>,
}

impl Body {
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        while let Some(connection) = &mut self.connection {
            connection.go_on_sending(cx);
            match self.framing.next(&mut connection.received)? {
                Piece::Content(chunk) => return Poll::Ready(Ok(Some(chunk))),
                Piece::End => self.hand_back(),
                Piece::Unfinished => match ready!(connection.poll_receive(cx, self.framing.remaining())) {
                    Ok(0) if self.framing == Framing::UntilClose => self.connection = None,
                    Ok(0) => return Poll::Ready(Err(Fault::Broken("it closed in the middle of its answer".into()))),
                    Ok(_) => {}
                    Err(cause) => return Poll::Ready(Err(Fault::Broken(describe(&cause)))),
                },
            }
        }
        Poll::Ready(Ok(None))
    }

    fn hand_back(&mut self) {
        if let Some((mut connection, (home, life))) = self.connection.take().zip(self.home.take())
            && connection.unsent.is_none()
            && std::mem::take(&mut connection.received).is_empty()
        {
            home.keep(connection, life);
        }
    }

    pub async fn collect(self, setting: &'static str, limit: Size) -> Result<Bytes, Fault> {
        self.collect_while(setting, limit, |_| Ok(())).await
    }

    /// `may_hold` is told how many bytes have come.
    pub async fn collect_while(
        mut self,
        setting: &'static str,
        limit: Size,
        mut may_hold: impl FnMut(usize) -> Result<(), Fault>,
    ) -> Result<Bytes, Fault> {
        let mut content = Gathering::new(self.framing.remaining());
        while content.length() <= limit.0 {
            match poll_fn(|cx| self.poll_chunk(cx)).await? {
                Some(chunk) => content.push(chunk),
                None => return Ok(content.finish()),
            }
            may_hold(content.held())?;
        }
        Err(Fault::TooLarge { setting, limit })
    }

    /// Stops reading. An agent ends its stream just after the last event, so that much is waited for.
    pub fn finish(mut self) {
        let _ = self.poll_chunk(&mut Context::from_waker(Waker::noop()));
        if self.home.is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(DRAIN_TIMEOUT, self.collect("", Size(4096))));
        }
    }
}
