//! An HTTP server that answers as a test tells it to, and remembers what it was sent.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Value, json, pause};

pub struct Server {
    pub url: String,
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub verb: String,
    /// With the query.
    pub path: String,
    pub headers: http::HeaderMap,
    pub bytes: Bytes,
    pub body: String,
    pub json: Value,
}

pub struct Reply {
    /// Zero closes the connection with no answer.
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: BoxStream<'static, io::Result<Bytes>>,
}

type Handler = Arc<dyn Fn(Received) -> BoxFuture<'static, Reply> + Send + Sync>;

/// A card in A2A 1.0 whose address, as so often, is not where the agent is.
pub fn card(streaming: bool) -> Value {
    json!({
        "name": "Scripted",
        "description": "Does as it is told.",
        "version": "1.2.3",
        "supportedInterfaces": [{"url": "http://0.0.0.0:1/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": streaming},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "do", "name": "Do", "description": "Does it.", "tags": ["test"]}],
    })
}

/// A port that no other test has. It is below the range from which the system gives out ports, so it stays free
/// while its server is away.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| rand::random_range(10_000..30_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err()).unwrap()
}

impl Server {
    pub async fn start<F: Future<Output = Reply> + Send + 'static>(
        handler: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::start_on(free_port(), handler).await
    }

    pub async fn start_on<F: Future<Output = Reply> + Send + 'static>(
        port: u16,
        handler: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let accepted = stream::poll_fn(move |cx| listener.poll_accept(cx).map(|accepted| Some(accepted.unwrap().0)));
        let accepted = accepted.inspect(|tcp| _ = tcp.set_nodelay(true));
        Self::serve(
            format!("http://127.0.0.1:{port}"),
            port,
            accepted.boxed(),
            Arc::new(move |request| handler(request).boxed()),
        )
    }

    pub fn start_unix<F: Future<Output = Reply> + Send + 'static>(
        path: &Path,
        handler: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        let accepted = stream::poll_fn(move |cx| listener.poll_accept(cx).map(|accepted| Some(accepted.unwrap().0)));
        Self::serve(
            format!("unix:{}", path.display()),
            0,
            accepted.boxed(),
            Arc::new(move |request| handler(request).boxed()),
        )
    }

    /// Serves `card` to every GET, and leaves the rest to `answer`.
    pub async fn agent(card: Value, answer: impl Fn(Received) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(move |request| {
            std::future::ready(if request.verb == "GET" { Reply::json(&card) } else { answer(request) })
        })
        .await
    }

    fn serve(
        url: String,
        port: u16,
        mut accepted: BoxStream<'static, impl AsyncRead + AsyncWrite + Send + Unpin + 'static>,
        handler: Handler,
    ) -> Self {
        let received = Arc::<Mutex<Vec<Received>>>::default();
        let log = received.clone();
        let task = tokio::spawn(async move {
            // Dropping the set closes every connection, as the end of a process would.
            let mut connections = JoinSet::new();
            while let Some(io) = accepted.next().await {
                let (handler, log) = (handler.clone(), log.clone());
                let service = service_fn(move |request| answer(request, handler.clone(), log.clone()));
                connections
                    .spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(io), service));
            }
        });
        Self { url, port, received, _task: AbortOnDropHandle::new(task) }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    /// The JSON-RPC calls whose method has `word` in it.
    pub fn calls(&self, word: &str) -> Vec<Received> {
        self.received.lock().iter().filter(|request| request.method().contains(word)).cloned().collect()
    }

    pub fn messages(&self) -> Vec<Received> {
        self.calls("Message")
    }
}

type ReplyBody = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

async fn answer(
    request: http::Request<Incoming>,
    handler: Handler,
    log: Arc<Mutex<Vec<Received>>>,
) -> io::Result<http::Response<ReplyBody>> {
    let (head, body) = request.into_parts();
    let bytes = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let body = String::from_utf8_lossy(&bytes).into_owned();
    let (verb, path, json) =
        (head.method.to_string(), head.uri.to_string(), serde_json::from_str(&body).unwrap_or_default());
    let received = Received { verb, path, headers: head.headers, bytes, body, json };
    log.lock().push(received.clone());
    let Reply { status, headers, body } = handler(received).await;
    let response = headers
        .into_iter()
        .fold(http::Response::builder().status(status), |response, (name, value)| response.header(name, value));
    response.body(StreamBody::new(body.map(|chunk| chunk.map(Frame::data)).boxed())).map_err(io::Error::other)
}

impl Received {
    pub fn method(&self) -> &str {
        self.json["method"].as_str().unwrap_or_default()
    }

    pub fn message(&self) -> &Value {
        &self.json["params"]["message"]
    }

    pub fn text(&self) -> &str {
        self.message()["parts"][0]["text"].as_str().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

impl Reply {
    pub fn new(status: u16, media_type: &str, body: impl Into<Bytes>) -> Self {
        Self {
            status,
            headers: vec![("content-type", media_type.into())],
            body: stream::iter([Ok(body.into())]).boxed(),
        }
    }

    pub fn status(status: u16) -> Self {
        Self::new(status, "text/plain", "")
    }

    pub fn hang_up() -> Self {
        Self::status(0)
    }

    pub fn json(value: &Value) -> Self {
        Self::new(200, "application/json", value.to_string())
    }

    pub fn result(result: &Value) -> Self {
        Self::json(&json!({"jsonrpc": "2.0", "id": 1, "result": result}))
    }

    pub fn error(code: i64, text: &str) -> Self {
        Self::json(&json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": text}}))
    }

    pub fn event(result: &Value) -> String {
        format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": 1, "result": result}))
    }

    pub fn events(results: &[Value]) -> Self {
        Self::chunks(stream::iter(results.iter().map(Self::event).collect::<Vec<_>>()))
    }

    pub fn chunks(chunks: impl futures_util::Stream<Item = impl Into<Bytes>> + Send + 'static) -> Self {
        Self { body: chunks.map(|chunk| Ok(chunk.into())).boxed(), ..Self::new(200, "text/event-stream", "") }
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Adds `last` to the body, and breaks the connection once that has been written.
    pub fn then_break(self, last: &'static str) -> Self {
        let broken = stream::once(pause(50)).map(|()| Err(io::ErrorKind::ConnectionReset.into()));
        Self { body: self.body.chain(stream::iter([Ok(last.into())])).chain(broken).boxed(), ..self }
    }

    pub fn then_hang(self) -> Self {
        Self { body: self.body.chain(stream::pending()).boxed(), ..self }
    }
}
