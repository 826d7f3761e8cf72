//! The `[limits]` table.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Size, Span};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The greatest depth that is served.
    pub max_hops: u32,
    /// Runs in one linked chain, the first included.
    pub max_runs_per_chain: u32,
    /// How long a blocking hop may take, unless its edge has a timeout.
    pub delegation_timeout: Span,
    /// How long a task is kept after it ends.
    pub task_retention: Span,
    /// How long a run's record is kept before it is folded into its day's totals.
    pub audit_retention: Span,
    /// The age at which a task that has not ended is canceled.
    pub max_task_age: Span,
    /// How long an agent may be out of reach before its open tasks fail.
    pub max_agent_outage: Span,
    /// A request's body.
    pub max_request: Size,
    /// Files in one delegation.
    pub max_files: usize,
    /// One file in a delegation.
    pub max_file: Size,
    /// All the files in one delegation.
    pub max_files_total: Size,
    /// An agent's whole answer, and all that one task holds.
    pub max_response: Size,
    /// One event in an agent's stream.
    pub max_event: Size,
    /// How deep JSON may nest, from callers and from agents.
    pub max_json_depth: usize,
    /// A request's line and headers.
    pub max_headers: Size,
    /// The time to send a request's headers, and so also the life of an idle connection.
    pub header_timeout: Span,
    /// The time to send a request's body.
    pub body_timeout: Span,
    /// Open connections from callers.
    pub max_connections: usize,
    /// Content held in memory, past which new requests are refused.
    pub max_buffered: Size,
    /// Open runs that one caller began.
    pub max_runs_per_caller: usize,
    /// Open runs at one agent.
    pub max_runs_per_agent: usize,
    /// Streams and waiting calls on one task.
    pub max_subscribers: usize,
    /// Events that a subscriber has not read, past which it is dropped.
    pub max_subscriber_backlog: Size,
    /// Push notification configs on one task.
    pub max_push_configs: usize,
    /// Rooms that one principal has been let into, or has made, while the gateway runs.
    pub max_rooms_per_member: usize,
    /// How long a stopping gateway waits for open runs.
    pub drain_timeout: Span,
}

impl Default for Limits {
    fn default() -> Self {
        let days = |count: u64| Span(Duration::from_hours(24 * count));
        Self {
            max_hops: 5,
            max_runs_per_chain: 100,
            delegation_timeout: Span(Duration::from_mins(5)),
            task_retention: days(7),
            audit_retention: days(400),
            max_task_age: days(30),
            max_agent_outage: Span(Duration::from_mins(10)),
            max_request: Size(72 * MIB),
            max_files: 100,
            max_file: Size(10 * MIB),
            max_files_total: Size(50 * MIB),
            max_response: Size(160 * MIB),
            max_event: Size(80 * MIB),
            max_json_depth: 128,
            max_headers: Size(64 * KIB),
            // Longer than the 60 seconds for which load balancers keep an idle connection.
            header_timeout: Span(Duration::from_secs(75)),
            body_timeout: Span(Duration::from_mins(5)),
            max_connections: 50_000,
            max_buffered: Size(1024 * MIB),
            max_runs_per_caller: 10_000,
            max_runs_per_agent: 20_000,
            max_subscribers: 256,
            max_subscriber_backlog: Size(64 * MIB),
            max_push_configs: 16,
            max_rooms_per_member: 100,
            drain_timeout: Span(Duration::from_secs(5)),
        }
    }
}

impl Limits {
    /// The first setting whose value cannot work, and why.
    pub(super) fn flaw(&self) -> Option<(&'static str, &'static str)> {
        const AT_LEAST_ONE: &str = "must be at least 1";
        let checks = [
            (self.max_hops <= 100, "max_hops", "must be at most 100"),
            (self.max_runs_per_chain > 0, "max_runs_per_chain", AT_LEAST_ONE),
            (
                self.audit_retention.0 >= Duration::from_hours(24),
                "audit_retention",
                "must be at least 1d, for retries to be known",
            ),
            (self.max_request.0 <= 256 * MIB, "max_request", "must be at most 256MiB"),
            (self.max_response.0 <= 512 * MIB, "max_response", "must be at most 512MiB"),
            ((16..=1024).contains(&self.max_json_depth), "max_json_depth", "must be from 16 to 1024"),
            ((KIB..=MIB).contains(&self.max_headers.0), "max_headers", "must be from 1KiB to 1MiB"),
            (self.max_connections > 0, "max_connections", AT_LEAST_ONE),
            (self.max_runs_per_caller > 0, "max_runs_per_caller", AT_LEAST_ONE),
            (self.max_runs_per_agent > 0, "max_runs_per_agent", AT_LEAST_ONE),
            (self.max_subscribers > 0, "max_subscribers", AT_LEAST_ONE),
        ];
        checks.into_iter().find(|(holds, ..)| !holds).map(|(_, name, rule)| (name, rule))
    }
}
