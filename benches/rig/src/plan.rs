//! A closed loop that knows no protocol: a plan gives it the request, and what a right answer holds.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request, StatusCode, Uri};
use memchr::memmem::{self, Finder};
use serde::Deserialize;

use crate::Error;
use crate::client::{Connection, trusting};
use crate::tally::Tally;

/// Each call has a new id in its place. The id is as long, so the lengths in a protobuf body stay right.
const ID_MARK: &[u8] = b"@@@@@@@@@@@@@@@@";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The scheme, host and port.
    origin: String,
    /// The one certificate to trust, if the server speaks TLS.
    certificate: Option<PathBuf>,
    http2: bool,
    method: String,
    /// Calls take these in turn, and so they do the tokens.
    paths: Vec<String>,
    tokens: Vec<String>,
    headers: HashMap<String, String>,
    body: PathBuf,
    /// A right answer has status 200, and holds the content of each of these files.
    expected: Vec<PathBuf>,
    connections: usize,
    limit: Limit,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Limit {
    Seconds(f64),
    Calls(u64),
}

struct Job {
    plan: Plan,
    headers: HeaderMap,
    body: Vec<u8>,
    id_at: Option<usize>,
    expected: Vec<Finder<'static>>,
    seed: u64,
    begun: AtomicU64,
}

pub async fn run(plan: Plan) -> Result<(), Error> {
    let origin: Uri = plan.origin.parse()?;
    let tls = plan.certificate.as_deref().map(|file| trusting(file, plan.http2)).transpose()?;
    let job = Arc::new(Job::new(plan, &origin)?);
    let mut connections = Vec::new();
    for _ in 0..job.plan.connections {
        connections.push(Connection::open(&origin, tls.as_ref(), job.plan.http2).await?);
    }
    let started = Instant::now();
    let loops = connections.into_iter().map(|one| tokio::spawn(drive(job.clone(), one, started))).collect();
    Tally::report(loops, started).await
}

async fn drive(job: Arc<Job>, mut connection: Connection, started: Instant) -> Result<Tally, Error> {
    let mut tally = Tally::default();
    while let Some(number) = job.next_call(started) {
        let request = job.request(number)?;
        let sent = Instant::now();
        let (head, body) = connection.send(request).await?.into_parts();
        let body = body.collect().await?;
        let latency = sent.elapsed();
        let last_headers = body.trailers().unwrap_or(&head.headers);
        if last_headers.get("grpc-status").is_some_and(|status| status != "0") {
            tally.wrong(format!("{last_headers:?}").as_bytes());
            continue;
        }
        let answer = body.to_bytes();
        if head.status == StatusCode::OK && job.expected.iter().all(|piece| piece.find(&answer).is_some()) {
            tally.right(latency);
        } else {
            tally.wrong(&[head.status.as_str().as_bytes(), b" ", &answer].concat());
        }
    }
    Ok(tally)
}

impl Job {
    fn new(plan: Plan, origin: &Uri) -> Result<Self, Error> {
        if plan.paths.is_empty() || plan.tokens.is_empty() || plan.expected.is_empty() {
            return Err("a plan needs a path, a token and something to expect".into());
        }
        let mut headers = HeaderMap::try_from(&plan.headers)?;
        if !plan.http2 {
            headers.insert("host", origin.authority().ok_or("an origin with a host")?.as_str().parse()?);
        }
        let body = std::fs::read(&plan.body)?;
        let finder = |file| std::fs::read(file).map(|piece| Finder::new(&piece).into_owned());
        Ok(Self {
            headers,
            id_at: memmem::find(&body, ID_MARK),
            body,
            expected: plan.expected.iter().map(finder).collect::<Result<_, _>>()?,
            seed: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64,
            begun: AtomicU64::new(0),
            plan,
        })
    }

    fn next_call(&self, started: Instant) -> Option<u64> {
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        let is_due = match self.plan.limit {
            Limit::Seconds(seconds) => started.elapsed() < Duration::from_secs_f64(seconds),
            Limit::Calls(calls) => number < calls,
        };
        is_due.then_some(number)
    }

    fn request(&self, number: u64) -> Result<Request<Full<Bytes>>, Error> {
        let Plan { origin, http2, method, paths, tokens, .. } = &self.plan;
        let (path, token) = (&paths[number as usize % paths.len()], &tokens[number as usize % tokens.len()]);
        let mut body = self.body.clone();
        if let Some(at) = self.id_at {
            // Spread over the key space like the random UUIDs that real clients send.
            let id = self.seed.wrapping_add(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            body[at..at + ID_MARK.len()].copy_from_slice(format!("{id:016x}").as_bytes());
        }
        let uri = if *http2 { format!("{origin}{path}") } else { path.clone() };
        let mut request = Request::builder().method(method.as_str()).uri(uri).body(Full::from(body))?;
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert("authorization", format!("Bearer {token}").try_into()?);
        Ok(request)
    }
}
