//! The broker's own operations. Each is written once here, and offered under its name on `/rpc` and `/mcp`.

mod account;
mod audience;
mod delegate;
mod files;
mod handing;
mod outcome;
mod plan;
mod planner;
mod watching;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use audience::{SeenRun, TaskName};
pub(super) use delegate::task_of;
pub use files::File;
pub(super) use files::check_files;
pub use outcome::LINK_PATH;
pub(super) use outcome::{answer, outputs};
pub use plan::MOST_STEPS;
pub(super) use planner::{Progress, Step, StepState};
pub(super) use watching::ChainNews;
pub use watching::ChainWatch;

use super::{Broker, Call, Caller};
use crate::config::Span;
use crate::model::{Lease, Principal, Refusal};
use crate::policy::DELEGATION_TOOL;
use crate::protocol::{Code, Error, Parts};

/// One use of an operation.
pub struct Invocation {
    pub broker: Arc<Broker>,
    pub caller: Caller,
    /// Those of the request, from which a call takes what an A2A call would.
    pub headers: Arc<HeaderMap>,
    /// How many bytes of content the result may hold. The rest comes as links.
    pub room: usize,
    pub lease: Lease,
    pub client: Arc<dyn Client>,
}

/// What is built on the broker, and has operations of its own.
#[async_trait::async_trait]
pub trait Client: std::any::Any + Send + Sync {
    async fn check_room(&self, caller: &Caller, room: &Principal) -> Result<(), Error>;

    /// The result is an id by which a repeat is known, a text, and files.
    async fn post_result(
        self: Arc<Self>,
        caller: &Caller,
        room: &Principal,
        result: (&str, String, Parts),
    ) -> Result<(), Error>;
}

/// An operation's result, in JSON.
pub type Invoked = BoxFuture<'static, Result<Box<RawValue>, Error>>;

pub struct Operation {
    pub name: &'static str,
    /// For a model that chooses among tools.
    pub description: &'static str,
    pub is_read_only: bool,
    /// A run whose tools are restricted may use it if they have this one. `None` if any run may.
    needs: Option<&'static str>,
    pub schema: fn() -> serde_json::Value,
    run: fn(Invocation, &str) -> Invoked,
}

/// An operation's parameters, and what is done with them.
pub trait Method: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const IS_READ_ONLY: bool = true;
    const NEEDS: Option<&str> = Some(DELEGATION_TOOL);

    fn run(self, invocation: Invocation) -> impl Future<Output = Result<impl Serialize, Error>> + Send;
}

pub static OPERATIONS: [Operation; 11] = [
    Operation::of::<delegate::ListDelegates>(),
    Operation::of::<delegate::Delegate>(),
    Operation::of::<plan::Plan>(),
    Operation::of::<delegate::RunInfo>(),
    Operation::of::<audience::GetTask>(),
    Operation::of::<audience::CancelTask>(),
    Operation::of::<audience::GetChain>(),
    Operation::of::<account::GetBalance>(),
    Operation::of::<account::GetUsage>(),
    Operation::of::<handing::Request>(),
    Operation::of::<handing::Release>(),
];

impl Operation {
    pub const fn of<M: Method>() -> Self {
        Self {
            name: M::NAME,
            description: M::DESCRIPTION,
            is_read_only: M::IS_READ_ONLY,
            needs: M::NEEDS,
            // Many clients of models do not follow references.
            schema: || {
                SchemaSettings::default()
                    .with(|settings| settings.inline_subschemas = true)
                    .into_generator()
                    .into_root_schema_for::<M>()
                    .to_value()
            },
            run: |invocation, params| {
                let method = parse::<M>(params);
                async move {
                    serde_json::value::to_raw_value(&method?.run(invocation).await?)
                        .map_err(|cause| Code::Internal.error(cause.to_string()).into())
                }
                .boxed()
            },
        }
    }

    pub fn check_tools(&self, caller: &Caller) -> Result<(), Refusal> {
        self.needs.map_or(Ok(()), |tool| caller.check_tool(tool))
    }

    pub fn invoke(&self, invocation: Invocation, params: &str) -> Invoked {
        match self.check_tools(&invocation.caller) {
            // A delegation goes on to admission, which refuses it as it would an A2A call.
            Err(refusal) if self.name != DELEGATION_TOOL => async move {
                let (broker, call) = (&invocation.broker, invocation.call_to(Principal::plan()));
                Err(broker.refuse(&broker.directory.load_full(), &call, refusal).await)
            }
            .boxed(),
            _ => (self.run)(invocation, params),
        }
    }
}

impl Invocation {
    fn call_to(&self, agent: Principal) -> Call {
        self.broker.call_with_headers(self.caller.clone(), agent, &self.headers, self.broker.budget.lease())
    }
}

pub fn parse<T: DeserializeOwned>(params: &str) -> Result<T, Error> {
    if !params.trim_start().starts_with('{') {
        return Err(invalid("they must be named, in an object"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params)).map_err(|error| {
        let text = error.to_string();
        invalid(
            text.rsplit_once(" at line ")
                .map_or(text.as_str(), |(cause, _)| cause)
                .chars()
                .take(400)
                .collect::<String>(),
        )
    })
}

pub fn invalid(cause: impl std::fmt::Display) -> Error {
    Code::InvalidParams.error(format!("Invalid params: {cause}")).into()
}

/// Such as "30s" or "5m". A bare number is seconds.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[schemars(with = "String")]
pub struct Timeout(pub Span);

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = serde_json::Value::deserialize(deserializer)?;
        let text = given.as_str().map_or_else(|| given.to_string(), Into::into);
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds.map_or(text, |seconds| format!("{}ms", seconds.as_millis())).parse().map(Self).map_err(D::Error::custom)
    }
}
