//! Which operator may call which method. A method that is not listed here is closed to every limited token.

use std::sync::Arc;

use jsonrpsee::core::RpcResult;
use jsonrpsee::types::error::INVALID_PARAMS_CODE;
use jsonrpsee::types::{ErrorObjectOwned, Params};
use jsonrpsee::{MethodsError, RpcModule};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::api::AdminServer;
use super::methods::{Methods, failed};
use super::records::no_task;
use crate::broker::Broker;
use crate::model::{Id, Principal};
use crate::vault::Scope;

const FORBIDDEN_CODE: i32 = -32003;
const LARGEST_ORG_REQUEST: u32 = 1 << 20;
const READ_ONLY: &str = "this operator token may only read";
const GATEWAY_WIDE: &str = "this operator token is limited to one organization, and that concerns the whole gateway";
const OTHER_ORG: &str = "this operator token may act only for its own organization";

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Changes,
}

/// How a method is kept within one organization.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// It cannot be.
    Gateway,
    /// It touches nothing of any organization's.
    Harmless,
    /// It leaves out what the operator's [`Scope`] does not cover.
    Filtered,
    /// Its parameter `org` is set.
    GivenOrg,
    /// This parameter must name a principal of the organization.
    Principal(&'static str),
    /// `id` must be a task to which the organization is a party.
    Task,
    /// `id` must be a handoff at one of its agents.
    Handoff,
}

fn rule(method: &str) -> (Effect, Reach) {
    use Effect::{Changes, Reads};
    match method {
        "gateway_url" | "whoami" | "console_link" => (Reads, Reach::Harmless),
        "agent_list" | "agent_get" | "agent_health" | "agent_graph" => (Reads, Reach::Filtered),
        "key_list" | "key_search" | "task_list" | "audit" | "trace" => (Reads, Reach::Filtered),
        "usage" | "usage_summary" | "ledger" | "credit_list" => (Reads, Reach::Filtered),
        "room_list" | "room_read" | "room_message" => (Reads, Reach::Filtered),
        "key_revoke" | "doctor" => (Changes, Reach::Filtered),
        "explain" => (Reads, Reach::Principal("caller")),
        "key_create" => (Changes, Reach::Principal("principal")),
        "task_get" | "task_read" => (Reads, Reach::Task),
        "task_cancel" => (Changes, Reach::Task),
        "inbox_list" => (Reads, Reach::GivenOrg),
        "inbox_get" => (Reads, Reach::Handoff),
        "inbox_reply" | "inbox_release" | "inbox_move" => (Changes, Reach::Handoff),
        "secret_list" | "signing_key_list" | "operator_list" | "push_list" => (Reads, Reach::Gateway),
        "statement" | "reconcile" => (Reads, Reach::Gateway),
        _ => (Changes, Reach::Gateway),
    }
}

/// All the parameters of each method that changes something, and would do more if an optional one were misspelled.
fn parameters(method: &str) -> Option<&'static [&'static str]> {
    Some(match method {
        "operator_create" => &["name", "scope", "expires"],
        "key_create" => &["principal", "terms"],
        "refund" => &["charge", "amount", "note"],
        "credit_add" => &["org", "amount", "note"],
        "inbox_release" => &["id", "notes"],
        "push_retry" => &["id"],
        _ => return None,
    })
}

/// Whoever may make a principal's key may also call as it, in the Playground.
pub(super) fn may_call_as(scope: &Scope, caller: &Principal) -> Result<(), &'static str> {
    permit(scope, "key_create")?;
    if scope.covers(caller.org()) { Ok(()) } else { Err(OTHER_ORG) }
}

/// Only a statement, which no organization's token may send, is ever large.
pub(super) fn largest_request(scope: &Scope) -> u32 {
    if scope.org.is_some() { LARGEST_ORG_REQUEST } else { u32::MAX }
}

/// The methods, each behind its check.
pub(super) fn guarded(methods: Methods) -> jsonrpsee::Methods {
    let (broker, scope) = (methods.broker.clone(), methods.operator.scope.clone());
    let inner = jsonrpsee::Methods::from(methods.into_rpc());
    let is_unlimited = scope == Scope::default();
    let mut outer = RpcModule::new(Guard { broker, scope, inner: inner.clone() });
    for name in inner.method_names() {
        // Registering fails only for a name that is taken.
        let _ = match inner.method(name).filter(|_| is_unlimited && parameters(name).is_none()) {
            Some(unchecked) => outer.verify_and_insert(name, unchecked.clone()),
            None => {
                outer.register_async_method(name, move |params, guard, _| async move { guard.call(name, params).await })
            }
        };
    }
    outer.into()
}

struct Guard {
    broker: Arc<Broker>,
    scope: Scope,
    inner: jsonrpsee::Methods,
}

impl Guard {
    async fn call(&self, method: &str, params: Params<'_>) -> RpcResult<Box<RawValue>> {
        let reach = permit(&self.scope, method).map_err(forbidden)?;
        // The method gets the very values that were checked, and only by name.
        let mut params: Map<String, Value> =
            if matches!(params.as_str(), None | Some("[]" | "null")) { Map::new() } else { params.parse()? };
        if let Some(known) = parameters(method)
            && let Some(unknown) = params.keys().find(|name| !known.contains(&name.as_str()))
        {
            let why = format!("unknown parameter `{unknown}`; {method} takes {}", known.join(", "));
            return Err(ErrorObjectOwned::owned(INVALID_PARAMS_CODE, why, None::<()>));
        }
        if let Some(org) = &self.scope.org {
            self.confine(org, reach, &mut params).await?;
        }
        self.inner.call(method, params).await.map_err(|error| match error {
            MethodsError::JsonRpc(error) => error,
            other => failed(other),
        })
    }

    /// Another organization's task or handoff answers exactly as a missing one does.
    async fn confine(&self, org: &str, reach: Reach, params: &mut Map<String, Value>) -> RpcResult<()> {
        let refusal = match reach {
            Reach::Gateway => Some(forbidden(GATEWAY_WIDE)),
            Reach::Harmless | Reach::Filtered => None,
            Reach::GivenOrg => {
                params.insert("org".into(), org.into());
                None
            }
            Reach::Principal(name) => (param::<Principal>(params, name)?.org() != org).then(|| forbidden(OTHER_ORG)),
            Reach::Task => {
                let id = param(params, "id")?;
                let task = self.broker.read_task(id).await.map_err(failed)?;
                task.is_none_or(|task| !self.scope.is_party(&task.owner.caller, &task.agent)).then(|| no_task(id))
            }
            Reach::Handoff => {
                let id: Id = param(params, "id")?;
                let is_own = self.broker.read_handoff(id).await.is_ok_and(|found| found.entry.agent.org() == org);
                (!is_own).then(|| failed(format!("there is no open handoff {id}; it may have been released")))
            }
        };
        refusal.map_or(Ok(()), Err)
    }
}

fn permit(scope: &Scope, method: &str) -> Result<Reach, &'static str> {
    let (effect, reach) = rule(method);
    if scope.read_only && effect == Effect::Changes { Err(READ_ONLY) } else { Ok(reach) }
}

fn param<T: DeserializeOwned>(params: &Map<String, Value>, name: &str) -> RpcResult<T> {
    T::deserialize(params.get(name).unwrap_or(&Value::Null)).map_err(|cause| failed(format!("{name}: {cause}")))
}

fn forbidden(why: &'static str) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(FORBIDDEN_CODE, why, None::<()>)
}
