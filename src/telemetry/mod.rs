//! What the gateway counts and traces about itself. No I/O, and nothing here holds content or a credential.

mod exposition;
mod metrics;
mod spans;
mod trace;

pub use exposition::{MEDIA_TYPE, Readings};
pub use metrics::{Metrics, OpenStream};
pub use spans::{Exchanged, Spans, encode_spans, rejected_spans};
pub use trace::TraceContext;

/// It outlasts a reload.
#[derive(Default)]
pub struct Telemetry {
    pub metrics: Metrics,
    pub spans: Spans,
}
