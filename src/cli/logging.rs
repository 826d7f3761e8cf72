//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt, registry};

const OWN_TARGET: &str = "legate";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// `level` holds unless `LEGATE_LOG` gives another.
pub(super) fn start(format: LogFormat, level: Level) {
    let asked = std::env::var("LEGATE_LOG").ok().filter(|text| !text.is_empty()).and_then(|text| text.parse().ok());
    let levels = asked.unwrap_or_else(|| Targets::new().with_target(OWN_TARGET, level));
    let lines = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    // Libraries log whole requests, so no level lets them through.
    let only_own = filter_fn(|event| event.target().starts_with(OWN_TARGET));
    registry().with(lines).with(levels).with(only_own).init();
}
