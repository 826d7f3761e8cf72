//! Who is calling.

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;

use super::federation::Signed;
use super::identity::Proof;
use super::open_runs::OpenRun;
use super::{Broker, Reply};
use crate::model::{Handoff, Lease, Owner, Principal, Reason, Refusal};
use crate::policy::{Claim, Narrowing, Position};
use crate::protocol::{Answer, Code, Error, Event, Message, Operation, Request, SendRequest, Text};
use crate::store::{Activity, KeyRecord, RunName};
use crate::telemetry::TraceContext;
use crate::upstream::{Delegator, LEGATE_DEPTH, Passed, TRACEPARENT};
use crate::vault::{Token, TokenHash};

/// Only [`Broker::authenticate`] makes one.
#[derive(Clone)]
pub struct Caller {
    pub(super) claim: Claim,
    /// The run whose token it showed, or to which its signed chain leads back.
    pub(super) run: Option<Arc<OpenRun>>,
    pub(super) proof: Proof,
    pub(super) signed: Option<Arc<Signed>>,
    /// In a cluster, for an agent: what it had open on all nodes when its message came.
    pub(super) activity: Option<Arc<Activity>>,
}

/// A request's circumstances, whatever entrance it came by.
pub struct Call {
    pub caller: Caller,
    pub agent: Principal,
    /// The `Legate-Depth` that came with it.
    pub stated_depth: Option<u32>,
    pub trace: Option<TraceContext>,
    /// What it asks for, which names its span.
    pub operation: Operation,
    pub passed: Option<Arc<Passed>>,
    /// For a call by one of the broker's own operations.
    pub terms: Option<Box<Terms>>,
    /// Covers the request's content.
    pub lease: Lease,
}

/// Such a call always makes a task, and answers the question that its conversation has open.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Terms {
    pub(super) narrowing: Narrowing,
    /// The id of the plan's step that it is.
    pub(super) step: Option<Text>,
    /// The handoff whose receiver it calls.
    pub(super) receives: Option<Arc<Handoff>>,
    pub(super) is_assigned: bool,
}

impl Caller {
    pub(super) fn new(claim: Claim, run: Option<Arc<OpenRun>>, proof: Proof) -> Self {
        Self { claim, run, proof, signed: None, activity: None }
    }

    pub(super) fn key(&self) -> Option<&KeyRecord> {
        if let Proof::Key(key) = &self.proof { Some(&key.record) } else { None }
    }

    /// All that anonymous callers begin has one requester, so its name does not keep their work apart.
    pub(super) fn serves_anonymous(&self) -> bool {
        self.claim.owner.requester.is_anonymous()
    }

    pub(super) fn position(&self) -> Option<&Position> {
        self.run.as_ref().map(|run| &run.standing.position)
    }

    pub fn check_tool(&self, tool: &str) -> Result<(), Refusal> {
        self.position().map_or(Ok(()), |position| position.check_tool(tool))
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
        Self {
            caller,
            agent,
            stated_depth: None,
            trace: None,
            operation: Operation::SendMessage,
            passed: None,
            terms: None,
            lease,
        }
    }

    pub(super) fn step(&self) -> Option<&Text> {
        self.terms.as_ref()?.step.as_ref()
    }

    /// Whether the gateway makes it, to pass a message on to a handoff's receiver.
    pub(super) fn is_relayed(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.receives.is_some())
    }

    /// Whether it is made under a mandate. It is then always known again, since it is made again after a crash.
    pub(super) fn is_assigned(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.is_assigned)
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.is_assigned() || self.caller.position().is_some_and(|position| position.is_sealed)
    }

    pub(super) fn owner(&self) -> &Owner {
        &self.caller.claim.owner
    }
}

impl Broker {
    pub(super) async fn within_run(&self, token: &Token) -> Result<Caller, Refusal> {
        let run = self.run_with_token(token.hash()).await?.ok_or_else(run_is_over)?;
        Ok(self.caller_within(&run, &run.agent))
    }

    pub(super) async fn run_with_token(&self, hash: TokenHash) -> Result<Option<Arc<OpenRun>>, Refusal> {
        match self.store.cluster() {
            Some(cluster) => Box::pin(self.shared_run(cluster, RunName::Token(hash))).await,
            None => Ok(self.open_runs.find_by_hash(&hash)),
        }
    }

    /// The run's agent, or its caller, as one who calls beneath it. What the gateway does for the caller is held to
    /// the rate and budget of its key, and stops if that is revoked.
    pub(super) fn caller_within(&self, run: &Arc<OpenRun>, name: &Principal) -> Caller {
        let owner = Owner { caller: name.clone(), requester: run.owner.requester.clone() };
        let key = run.standing.key.filter(|_| *name != run.agent);
        let proof = key.map_or(Proof::Own, |hash| self.proof_of_key(&hash));
        Caller::new(Claim { owner, began_unlinked: run.standing.began_unlinked }, Some(run.clone()), proof)
    }

    pub(super) fn proof_of_key(&self, hash: &TokenHash) -> Proof {
        self.keys.find_by_hash(hash).map_or(Proof::Revoked, Proof::Key)
    }

    pub fn call_with_headers(&self, caller: Caller, agent: Principal, headers: &HeaderMap, lease: Lease) -> Call {
        let directory = self.directory.load();
        Call {
            stated_depth: headers.get_all(LEGATE_DEPTH).iter().filter_map(|value| depth(value.as_bytes())).max(),
            trace: headers.get(TRACEPARENT).and_then(|value| TraceContext::from_traceparent(value.as_bytes())),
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

pub(super) fn run_is_over() -> Refusal {
    Reason::Unauthenticated
        .because("the run token is not that of an open run; use it only until the task ends or asks for input")
}

#[async_trait]
impl Delegator for Broker {
    async fn delegate(self: Arc<Self>, token: &Token, agent: Principal, message: Message) -> Result<Event, Error> {
        let caller = self.within_run(token).await?;
        let call = Call::new(caller, agent, self.budget.lease());
        match self.handle(call, Request::Send(Box::new(SendRequest::new(message)))).await? {
            Reply::Answer(Answer::Sent { event, .. }) => Ok(event),
            _ => Err(Code::Internal.error("A message led to neither a task nor a message").into()),
        }
    }
}
