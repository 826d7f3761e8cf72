//! What an agent is told about the run that it serves.

use std::sync::Weak;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::Delegator;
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
    pub(super) fn write_headers(&self, headers: &mut HeaderMap) {
        headers.insert(LEGATE_DEPTH, self.depth.into());
        // Every value is made of checked names, so none can fail.
        let mut insert =
            |name, value: &[u8]| HeaderValue::from_bytes(value).ok().map(|value| headers.insert(name, value));
        insert(TRACEPARENT, &self.trace.traceparent());
        let Some(token) = &self.token else { return };
        insert(LEGATE_RUN, token.expose());
        insert(LEGATE_CALLER, self.owner.caller.as_str().as_bytes());
        insert(LEGATE_REQUESTER, self.owner.requester.as_str().as_bytes());
        insert(LEGATE_DEADLINE, self.deadline.to_string().as_bytes());
        if let Some(tools) = &self.tools {
            insert(LEGATE_TOOLS, tools.join(",").as_bytes());
        }
    }
}
