//! Posts spans to the OTLP collector. Unlike deliveries they are not stored, and are dropped if it stays away.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Failure;
use crate::config::Otlp;
use crate::protocol::{Text, random_id};
use crate::telemetry::{Telemetry, encode_spans, rejected_spans};
use crate::upstream::Directory;

/// How long spans gather before a batch that is not full is sent.
const GATHERING: Duration = Duration::from_millis(200);
const ATTEMPTS: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_mins(1);
/// How long a stopping gateway spends on its last spans.
const LAST_CHANCE: Duration = Duration::from_secs(2);

struct Exporter {
    directory: Arc<ArcSwap<Directory>>,
    telemetry: Arc<Telemetry>,
    instance: Text,
    is_failing: bool,
}

/// Returns soon after `stop` is cancelled. While there are no spans it only waits.
pub async fn export_spans(directory: Arc<ArcSwap<Directory>>, stop: CancellationToken) {
    let telemetry = directory.load().telemetry.clone();
    let mut exporter = Exporter { directory, telemetry: telemetry.clone(), instance: random_id(), is_failing: false };
    let export = async {
        while stop.run_until_cancelled(telemetry.spans.wait_for_news()).await.is_some() {
            if !telemetry.spans.has_full_batch() {
                stop.run_until_cancelled(sleep(GATHERING)).await;
            }
            exporter.send_batch().await;
        }
        while exporter.send_batch().await {}
    };
    let mut export = Box::pin(export);
    if stop.run_until_cancelled(&mut export).await.is_none() {
        let _ = timeout(LAST_CHANCE, export).await;
    }
}

impl Exporter {
    /// Returns whether there was one.
    async fn send_batch(&mut self) -> bool {
        let (spans, directory) = (self.telemetry.spans.take_batch(), self.directory.load_full());
        let count = spans.len() as u64;
        let Some(otlp) = directory.config.telemetry.otlp.as_ref().filter(|_| count > 0) else { return false };
        let body = Bytes::from(encode_spans(spans, &directory.config.telemetry.service_name, &self.instance));
        let mut attempt = 0;
        let dropped = loop {
            let posted = post(&directory, otlp, body.clone()).await;
            match (&posted, std::mem::replace(&mut self.is_failing, posted.is_err())) {
                (Err(failure), false) => tracing::warn!("spans cannot be sent to the collector: {}", failure.cause),
                (Ok(_), true) => tracing::info!("the collector takes spans again"),
                _ => {}
            }
            match posted {
                Ok(rejected) => break rejected.min(count),
                Err(failure) if failure.is_final || attempt + 1 == ATTEMPTS => break count,
                Err(failure) => {
                    let delay = (FIRST_DELAY * 2_u32.pow(attempt)).mul_f64(rand::random_range(0.5..=1.0));
                    sleep(delay.max(failure.wait).min(LONGEST_DELAY)).await;
                }
            }
            attempt += 1;
        };
        self.telemetry.spans.count_dropped(dropped);
        true
    }
}

/// Returns how many spans the collector rejected.
async fn post(directory: &Directory, otlp: &Otlp, body: Bytes) -> Result<u64, Failure> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"))]);
    if let Some(token) = &otlp.token {
        let shown = directory.services.credential(token).authorization(otlp.token_header.as_ref());
        let shown = shown.map_err(Failure::lasting)?;
        headers.insert(shown.name, shown.value);
    }
    let answer = directory.services.ask(Method::POST, &otlp.url, headers, body).await.map_err(Failure::passing)?;
    let cause = format!("it answered HTTP {}", answer.status());
    match answer.status().as_u16() {
        200..300 => Ok(rejected_spans(answer.body())),
        // OTLP allows another attempt after these, and no others.
        429 | 502..=504 => Err(Failure::passing(cause).waiting_as_told(answer.headers(), None)),
        _ => Err(Failure::lasting(cause)),
    }
}
