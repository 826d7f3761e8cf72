//! What one node asks of a task's holder, and what it is answered.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::broker::caller::Terms;
use crate::broker::caller::run_is_over;
use crate::broker::federation::Signed;
use crate::broker::identity::Proof;
use crate::broker::keeper::{Canceler, Joiner, Until};
use crate::broker::{Broker, Call, Caller};
use crate::model::{Id, Principal};
use crate::policy::Claim;
use crate::protocol::{Code, Encode, Error, Event, Operation, PushConfig, Request, SendRequest, Text, Version};
use crate::store::{self, Cluster, Mail, NodeId, RunName};
use crate::telemetry::TraceContext;
use crate::upstream::Passed;
use crate::vault::TokenHash;

/// The name to which a letter is bound when it is sealed. It can hold a caller's credentials.
const LETTER: &str = "letter between nodes";

/// The number is the asker's own for the errand.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// The errand is read apart, so that one which cannot be is still answered.
    Ask(u64, Id, Box<RawValue>),
    /// A letter whose commit seemed to fail is sent again, so each has its place.
    Answer {
        errand: u64,
        place: u64,
        answer: Answer,
        activated: Option<String>,
    },
    HangUp(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    Save,
    Subscribe(Until),
    Join(Box<Joiner>, Manner),
    /// A reply is admitted and sent by the task's holder.
    Send(Box<Sending>, Manner),
    Observe(Option<Carried>),
    Cancel(Canceler),
    CallOff(i64),
    Expire,
    Erase,
    PutPushConfig(Box<PushConfig>),
    DeletePushConfig(Text),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Manner {
    Waits { returns_early: bool },
    Streams(Until),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    /// The task is in the store as the errand left it.
    Done,
    Config(Box<PushConfig>),
    Sent(Carried),
    News(Vec<Carried>, Option<Result<(), Error>>),
    Failed(Error),
}

#[derive(Deserialize)]
pub(super) struct Carried(pub Arc<Event>);

/// A call whose caller has been authenticated, with its message.
#[derive(Serialize, Deserialize)]
pub(super) struct Sending {
    claim: Claim,
    run: Option<i64>,
    key: Option<TokenHash>,
    signed: Option<Arc<Signed>>,
    agent: Principal,
    stated_depth: Option<u32>,
    trace: Option<TraceContext>,
    passed: Option<Vec<u8>>,
    terms: Option<Box<Terms>>,
    params: Box<RawValue>,
    push_config: Option<PushConfig>,
}

impl Serialize for Carried {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.0.to_json(Version::V1_0);
        serde_json::from_slice::<&RawValue>(&json).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl Sending {
    pub fn of(call: &Call, request: &SendRequest) -> Self {
        let mut params = Vec::new();
        request.encode_params(request.return_immediately, None, Version::V1_0, &mut params);
        Self {
            claim: call.caller.claim.clone(),
            run: call.caller.run.as_ref().map(|run| run.serial),
            key: call.caller.key().map(|key| key.hash),
            signed: call.caller.signed.clone(),
            agent: call.agent.clone(),
            stated_depth: call.stated_depth,
            trace: call.trace,
            passed: call.passed.as_ref().map(|passed| passed.to_lines()),
            terms: call.terms.clone(),
            params: serde_json::from_slice(&params).unwrap_or_default(),
            push_config: request.push_config.clone(),
        }
    }

    pub async fn open(self, broker: &Broker, cluster: &dyn Cluster) -> Result<(Call, Box<SendRequest>), Error> {
        let Self { claim, run, key, signed, agent, stated_depth, trace, passed, terms, params, push_config } = self;
        let Request::Send(mut request) =
            Request::decode(Operation::SendMessage, Version::V1_0, params.get(), usize::MAX)?
        else {
            return Err(Code::Internal.error("Another node sent no message").into());
        };
        request.push_config = push_config;
        let run = match run {
            Some(serial) => Some(broker.shared_run(cluster, RunName::Serial(serial)).await?.ok_or_else(run_is_over)?),
            None => None,
        };
        let caller =
            Caller { signed, ..Caller::new(claim, run, key.map_or(Proof::Own, |hash| broker.proof_of_key(&hash))) };
        let (passed, mut lease) = (passed.and_then(|lines| Passed::from_lines(&lines)), broker.budget.lease());
        lease.try_grow(params.get().len(), broker.directory.load().config.limits.max_buffered.0)?;
        Ok((Call { stated_depth, trace, passed, terms, ..Call::new(caller, agent, lease) }, request))
    }
}

impl Broker {
    pub(super) async fn write_to(&self, node: NodeId, note: &Note) -> store::Result<()> {
        let Some(cluster) = self.store.cluster() else { return Ok(()) };
        let sealed = self.cipher.seal(LETTER, &serde_json::to_vec(note).unwrap_or_default());
        cluster.post(Some(node), Mail::Sealed(sealed.into())).await
    }

    pub(super) fn open_sealed(&self, sealed: &[u8]) -> Option<Note> {
        serde_json::from_slice(&self.cipher.open(LETTER, sealed)?).ok()
    }

    pub(super) fn act_on(self: &Arc<Self>, from: NodeId, note: Option<Note>) {
        match note {
            Some(Note::Ask(number, task, errand)) => self.serve_errand((from, number), task, errand),
            Some(Note::Answer { errand, place, answer, activated }) => {
                self.take_answer(errand, place, answer, activated)
            }
            Some(Note::HangUp(number)) => drop(self.fellows.serving.lock().remove(&(from, number))),
            None => tracing::error!("a letter from node {from} cannot be read"),
        }
    }
}
