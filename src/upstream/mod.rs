//! Reaching agents and peers, and the addresses that callers supply.

mod credential;
mod direct;
mod directory;
mod discovery;
mod doctor;
mod egress;
mod fault;
mod grpc;
mod headers;
pub(crate) mod http;
mod in_process;
mod json;
mod key_set;
mod oauth;
mod passed;
mod port;
mod remote;
mod replicas;
mod services;
mod trustees;
mod voucher;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use credential::{Authorization, Credential};
pub use direct::{fetch_json, stream_message};
pub use directory::{Directory, Supplies, Target};
pub use doctor::{Report, Way, examine};
pub use egress::Egress;
pub use fault::Fault;
pub use headers::{A2A_VERSION, LEGATE_DEPTH, RunContext, TRACEPARENT};
pub(crate) use in_process::Delegator;
pub use in_process::{Agent, AgentError, Outcome, Run};
pub use passed::Passed;
pub use replicas::Placement;
pub use services::{FORM, Services};
pub use trustees::{Trustees, keys_out_of_reach};
pub use voucher::{Behalf, LEGATE_CHAIN, Voucher};

use crate::protocol::{AgentCard, Event, Fields, SendRequest, Text};

/// What the gateway asks of an agent. Ids are the agent's own.
pub enum Call {
    Send {
        request: Box<SendRequest>,
        run: Option<Box<RunContext>>,
    },
    Get {
        task: Text,
    },
    Cancel {
        task: Text,
        extra: Fields,
    },
    /// Some agents are subscribed to only as a last resort.
    Subscribe {
        task: Text,
        is_last_resort: bool,
    },
    ExtendedCard,
}

impl Call {
    fn task(&self) -> Option<&str> {
        match self {
            Self::Get { task } | Self::Cancel { task, .. } | Self::Subscribe { task, .. } => Some(task),
            Self::Send { .. } | Self::ExtendedCard => None,
        }
    }
}

/// An agent, however it is reached.
#[async_trait]
pub trait Endpoint: Send + Sync {
    async fn card(self: Arc<Self>) -> Result<Arc<AgentCard>, Fault>;

    /// Only for an agent whose card says that it has one.
    async fn extended_card(self: Arc<Self>, behalf: Behalf) -> Result<AgentCard, Fault>;

    /// Nothing happens until the exchange is polled, and dropping it hangs up.
    fn call(self: Arc<Self>, call: Call, behalf: Behalf) -> Exchange;

    /// Where a message goes. `holder` is the replica that has its task or conversation.
    fn place(&self, _holder: Option<&str>, _conversation: &str) -> Placement {
        Placement::default()
    }

    fn replicas_down(&self) -> usize {
        0
    }
}

/// One call to an agent. Every answer is a stream of events, which ends after a fault.
pub struct Exchange {
    pub events: BoxStream<'static, Result<Event, Fault>>,
    pub progress: Arc<Progress>,
}

/// How far a call has got, which decides what a failure means.
#[derive(Default)]
pub struct Progress {
    sent: AtomicBool,
    streams: AtomicBool,
}

impl Progress {
    /// Whether the whole request has left the gateway.
    pub fn is_sent(&self) -> bool {
        self.sent.load(Ordering::Relaxed)
    }

    /// Whether the agent was asked for a stream.
    pub fn streams(&self) -> bool {
        self.streams.load(Ordering::Relaxed)
    }
}

impl Exchange {
    /// For work that the gateway does itself.
    pub fn own(events: BoxStream<'static, Result<Event, Fault>>) -> Self {
        Self { events, progress: Arc::new(Progress { sent: true.into(), streams: true.into() }) }
    }

    /// The same for work that runs in a task of its own, for as long as the exchange is kept.
    pub fn spawned<F: Future<Output = ()> + Send + 'static>(
        work: impl FnOnce(mpsc::UnboundedSender<Result<Event, Fault>>) -> F,
    ) -> Self {
        let (sender, mut events) = mpsc::unbounded_channel();
        let work = AbortOnDropHandle::new(tokio::spawn(work(sender)));
        let events = futures_util::stream::poll_fn(move |cx| {
            let _dropped_with_the_stream = &work;
            events.poll_recv(cx)
        });
        Self::own(events.boxed())
    }

    pub async fn first(mut self) -> Result<Event, Fault> {
        self.events.next().await.unwrap_or_else(|| Err(Fault::empty()))
    }
}
