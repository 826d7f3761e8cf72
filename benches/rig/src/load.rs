//! The workloads that are timed beside nginx, in a closed loop: each connection sends its next call when the last
//! one is answered.
//!
//! Prints one JSON line. An answer that is not the completed echo counts as `wrong`, never as a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Uri};
use memchr::memmem;

use crate::Error;
use crate::client::{Http1, connect};
use crate::tally::Tally;

struct Job {
    uri: Uri,
    key: String,
    workload: String,
    text: String,
    /// Spread over the key space like the random UUIDs that real clients send.
    message_ids: AtomicU64,
}

pub async fn run(url: &str, key: &str, workload: &str, connections: usize, seconds: f64) -> Result<(), Error> {
    let size = match workload {
        "send-1k" | "get" => 1024,
        "send-256k" => 256 * 1024,
        "stream" | "hold" => 24,
        other => panic!("unknown workload {other}"),
    };
    let seed = SystemTime::UNIX_EPOCH.elapsed().expect("a clock").as_nanos() as u64;
    let job = Arc::new(Job {
        uri: url.parse().expect("a URL"),
        key: key.into(),
        workload: workload.into(),
        text: noise(seed, size),
        message_ids: AtomicU64::new(seed),
    });
    let length = Duration::from_secs_f64(seconds);
    if workload == "hold" {
        hold(&job, connections, length).await;
        return Ok(());
    }
    let started = Instant::now();
    let loops = (0..connections).map(|_| tokio::spawn(drive(job.clone(), started + length))).collect();
    Tally::report(loops, started).await
}

async fn drive(job: Arc<Job>, until: Instant) -> Result<Tally, Error> {
    let mut connection = connect(&job.uri).await?;
    let mut poll = None;
    if job.workload == "get" {
        let sent = exchange(&mut connection, &job, job.message("SendMessage")).await?;
        let id = &serde_json::from_slice::<serde_json::Value>(&sent)?["result"]["task"]["id"];
        poll = Some(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{{"id":{id}}}}}"#));
    }
    let streams = job.workload == "stream";
    let method = if streams { "SendStreamingMessage" } else { "SendMessage" };
    let mut tally = Tally::default();
    while Instant::now() < until {
        let body = poll.clone().unwrap_or_else(|| job.message(method));
        let started = Instant::now();
        let answer = exchange(&mut connection, &job, body).await?;
        let whole = if streams {
            memmem::find_iter(&answer, &job.text).count() >= crate::agent::CHUNKS
        } else {
            answer.len() > job.text.len()
        };
        if whole && memmem::find(&answer, b"TASK_STATE_COMPLETED").is_some() {
            tally.right(started.elapsed());
        } else {
            tally.wrong(&answer);
        }
    }
    Ok(tally)
}

/// Opens streams on tasks that stay working, says so, and keeps them open.
async fn hold(job: &Job, streams: usize, length: Duration) {
    let mut open = Vec::new();
    for _ in 0..streams {
        let mut connection = connect(&job.uri).await.expect("a connection");
        let request = job.request(job.message("SendStreamingMessage"));
        let mut body = connection.send_request(request).await.expect("a response").into_body();
        let first = body.frame().await.expect("an event").expect("an event").into_data().expect("data");
        assert!(memmem::find(&first, b"TASK_STATE_").is_some(), "not a task event: {first:?}");
        open.push((connection, body));
    }
    println!(r#"{{"open":{}}}"#, open.len());
    tokio::time::sleep(length).await;
}

async fn exchange(connection: &mut Http1, job: &Job, body: String) -> Result<Bytes, Error> {
    connection.ready().await?;
    Ok(connection.send_request(job.request(body)).await?.into_body().collect().await?.to_bytes())
}

impl Job {
    fn message(&self, method: &str) -> String {
        let id = self.message_ids.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (workload, text) = (&self.workload, &self.text);
        let message =
            format!(r#"{{"messageId":"{workload}-{id:016x}","role":"ROLE_USER","parts":[{{"text":"{text}"}}]}}"#);
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"message":{message}}}}}"#)
    }

    fn request(&self, body: String) -> Request<Full<Bytes>> {
        Request::post(self.uri.path())
            .header("host", self.uri.authority().expect("a host").as_str())
            .header("authorization", format!("Bearer {}", self.key))
            .header("content-type", "application/json")
            .header("a2a-version", "1.0")
            .body(Full::from(body))
            .expect("a valid request")
    }
}

/// Letters that do not compress to nothing.
fn noise(mut state: u64, length: usize) -> String {
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        char::from(b'a' + (state >> 33) as u8 % 26)
    };
    (0..length).map(|_| next()).collect()
}
