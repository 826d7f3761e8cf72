//! What an agent is told about the run that it serves.

use core::fmt::NumBuffer;
use std::sync::Weak;

use http::HeaderName;

use super::Delegator;
use super::http::Headers;
use crate::model::{Owner, Timestamp};
use crate::telemetry::TraceContext;
use crate::vault::Token;

pub const A2A_VERSION: HeaderName = HeaderName::from_static("a2a-version");
const LEGATE_RUN: HeaderName = HeaderName::from_static("legate-run");
const LEGATE_CALLER: HeaderName = HeaderName::from_static("legate-caller");
const LEGATE_REQUESTER: HeaderName = HeaderName::from_static("legate-requester");
pub const LEGATE_DEPTH: HeaderName = HeaderName::from_static("legate-depth");
const LEGATE_DEADLINE: HeaderName = HeaderName::from_static("legate-deadline");
const LEGATE_TOOLS: HeaderName = HeaderName::from_static("legate-tools");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

#[derive(Clone)]
pub struct RunContext {
    /// Only a sibling has one, and only a sibling is told names.
    pub token: Option<Token>,
    pub owner: Owner,
    pub depth: u32,
    pub deadline: Timestamp,
    pub tools: Option<Vec<String>>,
    pub trace: TraceContext,
    pub delegator: Weak<dyn Delegator>,
}

impl RunContext {
    pub(super) fn write_headers(&self, headers: &mut Headers) {
        headers.add(&LEGATE_DEPTH, self.depth.format_into(&mut NumBuffer::new()));
        headers.add(&TRACEPARENT, self.trace.traceparent());
        let Some(token) = &self.token else { return };
        headers.add(&LEGATE_RUN, token.expose());
        headers.add(&LEGATE_CALLER, self.owner.caller.as_str());
        headers.add(&LEGATE_REQUESTER, self.owner.requester.as_str());
        headers.add(&LEGATE_DEADLINE, self.deadline.to_ascii());
        if let Some(tools) = &self.tools {
            headers.add(&LEGATE_TOOLS, tools.join(","));
        }
    }
}
