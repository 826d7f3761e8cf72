//! A span for each run and each refusal, in OTLP, and the bounded queue in which they wait for the collector.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::Notify;

use super::TraceContext;
use crate::model::{RunOutcome, RunRecord};
use crate::protocol::{Operation, Role, Task, TaskState, Version};

/// About 20 MiB. Past it, new spans are dropped.
const MOST_QUEUED: usize = 8192;
const BATCH: usize = 512;

#[derive(Default)]
pub struct Spans {
    queue: Mutex<VecDeque<Span>>,
    news: Notify,
    dropped: AtomicU64,
}

/// A run that has ended, or a refused call.
pub struct Exchanged<'a> {
    pub trace: TraceContext,
    pub operation: Operation,
    pub record: &'a RunRecord,
    pub outcome: RunOutcome,
    pub lasted: Duration,
    /// Only its ids are read.
    pub task: Option<&'a Task>,
}

impl Spans {
    pub fn record(&self, exchanged: &Exchanged<'_>) {
        if self.queue.lock().len() >= MOST_QUEUED {
            return self.count_dropped(1);
        }
        let span = exchanged.span();
        self.queue.lock().push_back(span);
        self.news.notify_one();
    }

    pub async fn wait_for_news(&self) {
        self.news.notified().await;
    }

    pub fn has_full_batch(&self) -> bool {
        self.queue.lock().len() >= BATCH
    }

    pub fn take_batch(&self) -> Vec<Span> {
        let mut queue = self.queue.lock();
        let count = queue.len().min(BATCH);
        if queue.len() > count {
            self.news.notify_one();
        }
        queue.drain(..count).collect()
    }

    pub fn count_dropped(&self, count: u64) {
        self.dropped.fetch_add(count, Ordering::Relaxed);
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

impl Exchanged<'_> {
    fn span(&self) -> Span {
        let Self { trace, operation, record, outcome, lasted, task } = *self;
        let message = task.and_then(|task| task.history.iter().rfind(|message| message.role == Role::User));
        let error = match outcome {
            RunOutcome::Refused(reason) => Some(reason.name()),
            RunOutcome::Error => Some("AGENT_ERROR"),
            RunOutcome::Failed => Some(TaskState::Failed.name(Version::V1_0)),
            _ => None,
        };
        // A direct reply makes no task that its caller could name.
        let task_id = task.filter(|_| record.task.is_some() && outcome != RunOutcome::Replied).map(|task| &task.id);
        let price = record.charged.then(|| record.price.to_string());
        let texts = [
            ("a2a.method.name", Some(operation.name())),
            ("a2a.message.id", message.map(|message| message.message_id.as_str())),
            ("a2a.task.id", task_id.map(|id| id.as_str())),
            ("a2a.task.state", outcome_state(outcome).map(|state| state.name(Version::V1_0))),
            ("gen_ai.conversation.id", task.map(|task| task.context_id.as_str())),
            ("gen_ai.agent.name", Some(record.agent.as_str())),
            ("error.type", error),
            ("legate.caller", Some(record.owner.caller.as_str())),
            ("legate.requester", Some(record.owner.requester.as_str())),
            ("legate.outcome", Some(outcome.name())),
            ("legate.charge", price.as_deref()),
        ];
        let texts = texts.into_iter().filter_map(|(key, value)| Some(text(key, value?)));
        let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let nanos = |moment: Duration| moment.as_nanos().try_into().unwrap_or(u64::MAX);
        Span {
            trace_id: trace.id.into(),
            span_id: trace.span.to_be_bytes().into(),
            parent_span_id: trace.parent.map(|parent| parent.to_be_bytes().into()).unwrap_or_default(),
            flags: trace.flags.into(),
            name: operation.name().into(),
            kind: SpanKind::Server.into(),
            start_time_unix_nano: nanos(end.saturating_sub(lasted)),
            end_time_unix_nano: nanos(end),
            attributes: texts.chain([attribute("legate.depth", Value::IntValue(record.depth.into()))]).collect(),
            status: error.map(|_| Status { code: StatusCode::Error.into(), ..Status::default() }),
            ..Span::default()
        }
    }
}

fn outcome_state(outcome: RunOutcome) -> Option<TaskState> {
    outcome.name().parse().ok()
}

/// The body of an OTLP/HTTP request.
pub fn encode_spans(spans: Vec<Span>, service: &str, instance: &str) -> Vec<u8> {
    let version = env!("CARGO_PKG_VERSION");
    let attributes =
        vec![text("service.name", service), text("service.version", version), text("service.instance.id", instance)];
    let scope = InstrumentationScope { name: "legate".into(), version: version.into(), ..Default::default() };
    let resource_spans = vec![ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    }];
    ExportTraceServiceRequest { resource_spans }.encode_to_vec()
}

/// How many spans a collector's successful answer says that it did not keep.
pub fn rejected_spans(answer: &[u8]) -> u64 {
    let partial = ExportTraceServiceResponse::decode(answer).ok().and_then(|answer| answer.partial_success);
    partial.and_then(|partial| partial.rejected_spans.try_into().ok()).unwrap_or(0)
}

fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value.into()))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}
