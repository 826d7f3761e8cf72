//! Opens sealed letters in their order, apart from the loop that renews the lease.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::broker::Broker;
use crate::store::NodeId;

/// A letter of more bytes would hold up the other work of its thread.
const LARGE: usize = 64 << 10;

/// What it has not opened is dropped with it.
pub(super) struct Opener {
    queue: mpsc::UnboundedSender<Arrival>,
    _task: AbortOnDropHandle<()>,
}

pub(super) enum Arrival {
    Letter(NodeId, Bytes),
    /// All the nodes that there were at that moment. It waits its turn, so that a node's last answers count.
    Nodes(Vec<NodeId>, Instant),
}

impl Opener {
    pub fn start(broker: Arc<Broker>) -> Self {
        let (queue, mut arrivals) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            while let Some(arrival) = arrivals.recv().await {
                match arrival {
                    Arrival::Letter(from, sealed) if sealed.len() > LARGE => {
                        let opener = broker.clone();
                        let note = tokio::task::spawn_blocking(move || opener.open_sealed(&sealed)).await;
                        broker.act_on(from, note.ok().flatten());
                    }
                    Arrival::Letter(from, sealed) => broker.act_on(from, broker.open_sealed(&sealed)),
                    Arrival::Nodes(nodes, seen) => {
                        let fellows = &broker.fellows;
                        fellows.asked.lock().retain(|_, asked| nodes.contains(&asked.node) || asked.since >= seen);
                        fellows.serving.lock().retain(|(node, _), _| nodes.contains(node));
                    }
                }
            }
        });
        Self { queue, _task: AbortOnDropHandle::new(task) }
    }

    pub fn push(&self, arrival: Arrival) {
        let _ = self.queue.send(arrival);
    }
}
