//! One connection, driven by whichever task is using it.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::dial::Io;
use super::{Client, Gathering, describe};
use crate::config::Size;
use crate::upstream::Fault;

/// How long the end of an answer that is no longer wanted may take, for its connection to be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    driver: Option<http1::Connection<TokioIo<Watched>, Full<Bytes>>>,
    flushed: Arc<AtomicBool>,
}

impl Connection {
    pub async fn over(io: Box<dyn Io>) -> Result<Box<Self>, Fault> {
        let flushed = Arc::<AtomicBool>::default();
        let io = TokioIo::new(Watched { io, has_written: false, flushed: flushed.clone() });
        let (sender, driver) = http1::handshake(io).await.map_err(|cause| Fault::NotSent(describe(&cause)))?;
        Ok(Box::new(Self { sender, driver: Some(driver), flushed }))
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        // Its errors also reach the request or the body that they concern.
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    /// False if the other side has closed it while it lay idle.
    pub fn is_usable(&mut self) -> bool {
        let driven = pin!(tokio::task::coop::unconstrained(poll_fn(|cx| {
            self.drive(cx);
            Poll::Ready(())
        })));
        let _ = driven.poll(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    pub async fn send(
        mut self: Box<Self>,
        request: Request<Full<Bytes>>,
        sent: &AtomicBool,
        home: Arc<Client>,
    ) -> Result<Response<Body>, Fault> {
        self.flushed.store(false, Ordering::Relaxed);
        let mut response = pin!(self.sender.send_request(request));
        let response = poll_fn(|cx| {
            self.drive(cx);
            sent.store(self.flushed.load(Ordering::Relaxed), Ordering::Relaxed);
            response.as_mut().poll(cx)
        });
        match response.await {
            Ok(response) => {
                // A server may answer before it has read all. With success it has taken the request on.
                sent.fetch_or(response.status().is_success(), Ordering::Relaxed);
                Ok(response.map(|incoming| Body { incoming, connection: Some(self), home }))
            }
            Err(cause) if cause.is_parse() => Err(Fault::Nonsense("it is not HTTP".into())),
            Err(cause) if sent.load(Ordering::Relaxed) => Err(Fault::Broken(describe(&cause))),
            Err(cause) => Err(Fault::NotSent(describe(&cause))),
        }
    }
}

/// An answer's body. Its connection goes back to the pool when it has been read to the end.
pub struct Body {
    incoming: Incoming,
    connection: Option<Box<Connection>>,
    home: Arc<Client>,
}

impl Body {
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        loop {
            let mut frame = Pin::new(&mut self.incoming).poll_frame(cx);
            if let (Poll::Pending, Some(connection)) = (&frame, &mut self.connection) {
                connection.drive(cx);
                frame = Pin::new(&mut self.incoming).poll_frame(cx);
            }
            match ready!(frame).transpose().map_err(|cause| Fault::Broken(describe(&cause)))? {
                Some(frame) if frame.is_trailers() => {}
                Some(frame) => return Poll::Ready(Ok(frame.into_data().ok())),
                None => {
                    self.connection.take().into_iter().for_each(|connection| self.home.keep(connection));
                    return Poll::Ready(Ok(None));
                }
            }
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
        let mut content = Gathering::new(&self.incoming);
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
        if self.connection.is_none()
            || self.poll_chunk(&mut Context::from_waker(Waker::noop())).is_ready() && self.connection.is_none()
        {
            return;
        }
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(tokio::time::timeout(DRAIN_TIMEOUT, self.collect("", Size(4096))));
        }
    }
}

/// Notes when all that was written has left. hyper flushes only once its own buffer is empty.
struct Watched {
    io: Box<dyn Io>,
    has_written: bool,
    flushed: Arc<AtomicBool>,
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.has_written = true;
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        if std::mem::take(&mut self.has_written) {
            self.flushed.store(true, Ordering::Relaxed);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
