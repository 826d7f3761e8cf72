//! The HTTP server under each of the rig's agents.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;

use crate::Error;

pub type Body = UnsyncBoxBody<Bytes, !>;

pub async fn listen<A, F>(port: u16, answer: A) -> Result<(), Error>
where
    A: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Result<Response<Body>, Error>> + Send + 'static,
{
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let listener = socket.listen(4096)?;
    loop {
        let (tcp, _) = listener.accept().await?;
        tcp.set_nodelay(true).ok();
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), service_fn(answer.clone())));
    }
}

pub fn json(text: String) -> Response<Body> {
    respond("application/json", Full::from(text).boxed_unsync())
}

/// With `hold`, the stream stays open after its last event.
pub fn event_stream(events: Vec<String>, hold: bool) -> Response<Body> {
    let frames = stream::iter(events).map(|event| Ok(Frame::data(Bytes::from(format!("data: {event}\n\n")))));
    let body = if hold {
        StreamBody::new(frames.chain(stream::pending())).boxed_unsync()
    } else {
        StreamBody::new(frames).boxed_unsync()
    };
    respond("text/event-stream", body)
}

fn respond(content_type: &str, body: Body) -> Response<Body> {
    Response::builder().header("content-type", content_type).body(body).expect("a valid response")
}
