//! What an operator does in a caller's place. The admin API has decided that it may.

use std::sync::Arc;

use super::identity::Proof;
use super::keeper::Canceler;
use super::tasks::task_not_found;
use super::{Broker, Call, Caller, Visitor};
use crate::model::{Id, Principal};
use crate::policy::Claim;
use crate::protocol::{Error, Fields, Task};

impl Broker {
    /// The same caller as one that shows a key with no limits of its own.
    pub fn stand_in(&self, name: Principal) -> Visitor {
        Visitor(Caller::new(Claim::direct(&self.directory.load().config, name), None, Proof::Own))
    }

    /// As its owner would, even one that policy no longer admits.
    pub async fn cancel_for_owner(self: &Arc<Self>, id: Id) -> Result<Arc<Task>, Error> {
        let record = self.read_task(id).await?.ok_or_else(task_not_found)?;
        let owner = Caller::new(Claim { owner: record.owner.clone(), began_unlinked: false }, None, Proof::Own);
        let (call, directory) =
            (Call::new(owner, record.agent.clone(), self.budget.lease()), self.directory.load_full());
        self.cancel(directory.target(&record.agent), (&call, Canceler::Operator), &id.to_text(), Fields::default())
            .await
    }
}
