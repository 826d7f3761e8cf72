//! Admission, runs and tasks. Every entrance hands its calls to [`Broker::handle`]; the broker knows no listener.

mod admission;
mod assignments;
mod billing;
mod caller;
mod cards;
mod chain;
mod claims;
mod cluster;
pub mod delegation;
mod federation;
mod feed;
mod handoff;
mod identity;
mod inbox;
mod keeper;
mod lifecycle;
mod mandate;
mod observing;
mod open_runs;
mod operator;
mod push;
mod registry;
mod send;
mod tasks;
mod upkeep;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;

pub use assignments::{Report, Stage};
pub use billing::{Reconciliation, SignedStatement, Standing};
pub use caller::{Call, Caller};
pub use cards::JWKS_PATH;
pub use feed::{Feed, News};
pub use handoff::{Conversation, InboxEntry, Origin, REPLY_PATH};
pub use identity::{Shown, Visitor};
pub use mandate::Mandate;
pub use upkeep::Erasure;

use self::billing::Accounts;
use self::cards::Cards;
use self::claims::Claims;
use self::cluster::Fellows;
use self::delegation::ChainNews;
use self::federation::Spent;
use self::open_runs::OpenRuns;
use self::registry::Registry;
use self::tasks::EndedTasks;
use crate::channels::PostOffice;
use crate::model::{Budget, IdSource, Principal};
use crate::outbox::Outbox;
use crate::protocol::{Answer, Error, History, Request, TaskView};
use crate::store::Store;
use crate::upstream::Directory;
use crate::vault::{Cipher, Keys, SigningKeys};

pub struct Broker {
    pub directory: Arc<ArcSwap<Directory>>,
    pub store: Arc<dyn Store>,
    pub keys: Keys,
    pub signing_keys: Arc<SigningKeys>,
    pub cards: Cards,
    pub outbox: Arc<Outbox>,
    pub budget: Budget,
    /// Seals the credentials that callers give with their tasks, and the marks in a chain's trail.
    cipher: Cipher,
    pub ids: IdSource,
    /// Turns the `contextId` that a caller chose into the one that the agent sees.
    conversation_key: ring::hmac::Key,
    open_runs: Arc<OpenRuns>,
    accounts: Arc<Accounts>,
    spent_tokens: Spent,
    /// The agents that could hand off under an earlier configuration.
    once_handing: ArcSwap<HashSet<Principal>>,
    pub post_office: Arc<PostOffice>,
    /// Signs the links to reply pages.
    link_key: ring::hmac::Key,
    claims: Arc<Claims>,
    pub fellows: Fellows,
    keepers: Registry,
    ended_tasks: EndedTasks,
    chain_news: ChainNews,
    is_draining: AtomicBool,
}

pub enum Reply {
    Answer(Answer),
    Stream { feed: Feed, history: History },
}

impl Broker {
    /// Dropping the future cancels nothing that has been admitted.
    pub async fn handle(self: &Arc<Self>, mut call: Call, request: Request) -> Result<Reply, Error> {
        call.operation = request.operation();
        let directory = self.directory.load_full();
        let target = match self.authorize(&directory, &call.caller, &call.agent) {
            Ok(target) => target,
            Err(denial) => return Err(Box::pin(self.deny(&directory, &call, denial)).await.into()),
        };
        let is_read = matches!(request, Request::GetTask { .. } | Request::ListTasks(_));
        // The rarer operations are boxed, so that the common ones do not carry their size.
        let answer = match request {
            Request::Send(request) => return self.send(&directory, Some(target), call, request, false).await,
            Request::Stream(request) => {
                return self
                    .send(&directory, Some(target), call, request, true)
                    .await
                    .map(|reply| reply.counted(&directory));
            }
            Request::Subscribe { id, through_interruptions } => {
                return Box::pin(self.subscribe(&call, &id, through_interruptions))
                    .await
                    .map(|reply| reply.counted(&directory));
            }
            Request::GetTask { id, history } => {
                Answer::Task(TaskView { task: self.followed_task(&call, &id).await?.task.clone(), history })
            }
            Request::ListTasks(query) => Answer::Tasks(Box::pin(self.list_tasks(&call, query)).await?),
            Request::CancelTask { id, extra } => Answer::Task(TaskView {
                task: Box::pin(self.cancel(Some(target), (&call, keeper::Canceler::Caller), &id, extra)).await?,
                history: History::Whole,
            }),
            Request::CreatePushConfig(config) => Box::pin(self.create_push_config(&directory, &call, *config)).await?,
            Request::GetPushConfig { task_id, id } => Box::pin(self.get_push_config(&call, &task_id, id)).await?,
            Request::ListPushConfigs { task_id } => {
                Answer::PushConfigs(Box::pin(self.push_configs(&call, &task_id)).await?)
            }
            Request::DeletePushConfig { task_id, id } => Box::pin(self.delete_push_config(&call, &task_id, id)).await?,
            Request::GetExtendedAgentCard => Box::pin(self.extended_card(&directory, target, call)).await?,
        };
        // Answers count until they are written, so callers that do not read cannot have more and more made.
        if is_read {
            self.budget.lease().try_grow(0, directory.config.limits.max_buffered.0)?;
        }
        Ok(Reply::Answer(answer))
    }
}
