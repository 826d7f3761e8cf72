//! Why an attempt failed, and what that means for the next.

use std::time::Duration;

use http::HeaderMap;
use http::header::RETRY_AFTER;

pub struct Failure {
    pub cause: String,
    /// No later attempt can succeed.
    pub is_final: bool,
    /// How long the receiver asks to be left alone.
    pub wait: Duration,
}

impl Failure {
    pub fn passing(cause: String) -> Self {
        Self { cause, is_final: false, wait: Duration::ZERO }
    }

    pub fn lasting(cause: String) -> Self {
        Self { is_final: true, ..Self::passing(cause) }
    }

    /// Heeds `Retry-After`, and the seconds that the answer's body gives.
    pub fn waiting_as_told(self, headers: &HeaderMap, in_body: Option<f64>) -> Self {
        let in_header = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let waits = [in_header, in_body].into_iter().filter_map(|seconds| Duration::try_from_secs_f64(seconds?).ok());
        Self { wait: waits.max().unwrap_or_default(), ..self }
    }
}
