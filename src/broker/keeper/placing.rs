//! Hands a message to the replica that has its task or conversation, or else to the first that can be reached.

use std::sync::Arc;

use super::Keeper;
use super::following::{Link, Purpose};
use crate::protocol::SendRequest;
use crate::upstream::{Call, Endpoint, Exchange, Placement, RunContext};

/// All that it takes to offer a message to further replicas.
pub(super) struct Fallback {
    endpoint: Arc<dyn Endpoint>,
    request: Box<SendRequest>,
    context: Box<RunContext>,
    spares: Vec<Arc<str>>,
}

impl Keeper {
    pub(super) fn send_to_agent(
        &mut self,
        endpoint: Arc<dyn Endpoint>,
        request: Box<SendRequest>,
        context: Box<RunContext>,
    ) -> Exchange {
        let conversation = self.record.agent_context.as_ref().unwrap_or(&self.record.task.context_id);
        let Placement { replica, spares } = endpoint.place(self.record.replica.as_deref(), conversation);
        self.fallback = (!spares.is_empty()).then(|| {
            Box::new(Fallback {
                endpoint: endpoint.clone(),
                request: request.clone(),
                context: context.clone(),
                spares,
            })
        });
        self.move_to(replica);
        endpoint.call(Call::Send { request, run: Some(context) }, self.behalf.clone())
    }

    /// For a message that could not be sent. Returns whether there was another replica for it.
    pub(super) fn try_next_replica(&mut self) -> bool {
        let is_unsent = self.run.as_ref().is_some_and(|run| !run.is_sent() && !run.is_accepted);
        let Some(fallback) = self.fallback.as_mut().filter(|_| is_unsent) else { return false };
        let Some(replica) = fallback.spares.pop() else { return false };
        let call = Call::Send { request: fallback.request.clone(), run: Some(fallback.context.clone()) };
        let endpoint = fallback.endpoint.clone();
        self.move_to(Some(replica));
        // After a crash the store must not tie the conversation to a replica that never had it.
        self.unsaved.hurry();
        let exchange = endpoint.call(call, self.behalf.clone());
        self.run.iter_mut().for_each(|run| run.progress = Some(exchange.progress.clone()));
        self.link = Link::open(exchange, Purpose::Send);
        true
    }

    /// It is written before the agent has given any id, so whatever the store has of those, it has their replica.
    fn move_to(&mut self, replica: Option<Arc<str>>) {
        self.behalf.replica.clone_from(&replica);
        self.record.replica = replica;
        self.unsaved.whole();
    }
}
