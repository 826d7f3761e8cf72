//! Who is calling.

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;

use super::open_runs::OpenRun;
use super::{Broker, Reply};
use crate::model::{Lease, Owner, Principal, Reason, Refusal, Timestamp};
use crate::policy::{Claim, Narrowing, Position};
use crate::protocol::{Answer, Code, Error, Event, Message, Request, SendRequest, Text};
use crate::upstream::{Delegator, LEGATE_DEPTH, Passed, TRACEPARENT, TraceId};
use crate::vault::{Token, TokenKind};

/// Only [`Broker::authenticate`] makes one.
#[derive(Clone)]
pub struct Caller {
    pub(super) claim: Claim,
    /// The run whose token it showed.
    pub(super) run: Option<Arc<OpenRun>>,
}

/// A request's circumstances, whatever entrance it came by.
pub struct Call {
    pub caller: Caller,
    pub agent: Principal,
    /// The `Legate-Depth` that came with it.
    pub stated_depth: Option<u32>,
    pub trace: Option<TraceId>,
    pub passed: Option<Arc<Passed>>,
    /// For a call by one of the broker's own operations.
    pub terms: Option<Box<Terms>>,
    /// Covers the request's content.
    pub lease: Lease,
}

/// Such a call always makes a task, and answers the question that its conversation has open.
#[derive(Default)]
pub struct Terms {
    pub(super) narrowing: Narrowing,
    /// The id of the plan's step that it is.
    pub(super) step: Option<Text>,
}

impl Caller {
    pub(super) fn position(&self) -> Option<&Position> {
        self.run.as_ref().map(|run| &run.standing.position)
    }

    pub fn name(&self) -> &Principal {
        &self.claim.owner.caller
    }

    pub fn claim(&self) -> &Claim {
        &self.claim
    }
}

impl Call {
    /// A call that came with no headers.
    pub fn new(caller: Caller, agent: Principal, lease: Lease) -> Self {
        Self { caller, agent, stated_depth: None, trace: None, passed: None, terms: None, lease }
    }

    pub(super) fn step(&self) -> Option<&Text> {
        self.terms.as_ref()?.step.as_ref()
    }

    pub(super) fn owner(&self) -> &Owner {
        &self.caller.claim.owner
    }
}

impl Broker {
    /// No credential makes the caller anonymous. A wrong one is never taken for none.
    pub fn authenticate(&self, credential: Option<&[u8]>) -> Result<Caller, Refusal> {
        let by_key = |name| Caller { claim: Claim::direct(&self.directory.load().config, name), run: None };
        let Some(credential) = credential else { return Ok(by_key(Principal::anonymous())) };
        match Token::parse(credential) {
            Some((TokenKind::Run, token)) => {
                self.open_runs.find(&token).map(|run| run.as_caller()).ok_or_else(run_is_over)
            }
            key => key.and_then(|(_, key)| self.keys.holder(&key, Timestamp::now())).map(by_key).ok_or_else(|| {
                Reason::Unauthenticated
                    .because("the key is unknown, revoked or expired; `legate key create` makes a new one")
            }),
        }
    }

    pub fn call_with_headers(&self, caller: Caller, agent: Principal, headers: &HeaderMap, lease: Lease) -> Call {
        let directory = self.directory.load();
        Call {
            stated_depth: headers.get_all(LEGATE_DEPTH).iter().filter_map(|value| depth(value.as_bytes())).max(),
            trace: headers.get(TRACEPARENT).and_then(|value| TraceId::from_traceparent(value.as_bytes())),
            passed: directory
                .target(&agent)
                .and_then(|target| Passed::from_request(headers, &target.config.forward_headers)),
            ..Call::new(caller, agent, lease)
        }
    }
}

fn depth(digits: &[u8]) -> Option<u32> {
    let digits = str::from_utf8(digits)
        .ok()
        .filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some(digits.parse().unwrap_or(u32::MAX))
}

impl OpenRun {
    fn as_caller(self: Arc<Self>) -> Caller {
        let owner = Owner { caller: self.agent.clone(), requester: self.owner.requester.clone() };
        Caller { claim: Claim { owner, began_unlinked: self.standing.began_unlinked }, run: Some(self) }
    }
}

pub(super) fn run_is_over() -> Refusal {
    Reason::Unauthenticated
        .because("the run token is not that of an open run; use it only until the task ends or asks for input")
}

#[async_trait]
impl Delegator for Broker {
    async fn delegate(self: Arc<Self>, token: &Token, agent: Principal, message: Message) -> Result<Event, Error> {
        let caller = self.authenticate(Some(token.expose()))?;
        let call = Call::new(caller, agent, self.budget.lease());
        match self.handle(call, Request::Send(Box::new(SendRequest::new(message)))).await? {
            Reply::Answer(Answer::Sent { event, .. }) => Ok(event),
            _ => Err(Code::Internal.error("A message led to neither a task nor a message").into()),
        }
    }
}
