//! Starting where the last gateway stopped, and stopping so that the next one can.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::Broker;
use super::billing::Accounts;
use super::cards::Cards;
use super::chain::Chain;
use super::cluster::Fellows;
use super::federation::Spent;
use super::keeper::{Command, Keeper, Run};
use super::tasks::EndedTasks;
use crate::channels::PostOffice;
use crate::model::{IdSource, RunOutcome};
use crate::outbox::{Outbox, Webhooks};
use crate::store::{OpenRunRecord, Startup, Store};
use crate::upstream::Directory;
use crate::vault::{Cipher, Keys, Secrets, SigningKeys, VaultError, WebhookKeys};

/// Long enough for a stalled batch to be given up, and made again on a new connection.
const LAST_SAVES: Duration = Duration::from_secs(15);
const DRAIN_CHECK: Duration = Duration::from_millis(10);

impl Broker {
    pub async fn start(
        store: Arc<dyn Store>,
        startup: Startup,
        secrets: &Secrets,
        signing_keys: Arc<SigningKeys>,
        directory: Directory,
        local_url: String,
    ) -> Result<Arc<Self>, VaultError> {
        let budget = directory.budget.clone();
        let directory = Arc::new(ArcSwap::from_pointee(directory));
        let cipher = Cipher::new(&secrets.own_key("callers-credentials").await?);
        let webhook_keys = WebhookKeys::new(&secrets.own_key("webhook-signatures").await?);
        let post_office =
            Arc::new(PostOffice { store: store.clone(), directory: directory.clone(), cipher: cipher.clone() });
        let webhooks = Webhooks::new(directory.clone(), cipher.clone(), webhook_keys);
        let broker = Arc::new(Self {
            outbox: Outbox::new(store.clone(), webhooks, post_office.clone()),
            post_office,
            link_key: ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &secrets.own_key("reply-links").await?),
            keys: Keys::new(store.clone(), startup.keys),
            conversation_key: ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &secrets.own_key("conversations").await?),
            cards: Cards::new(local_url),
            signing_keys,
            accounts: Accounts::new(startup.books, store.cluster().is_none()),
            fellows: Fellows::new(store.cluster().is_some()),
            spent_tokens: Spent::new(),
            once_handing: ArcSwap::from_pointee(Self::handing_agents(&store).await?),
            ids: IdSource::after(startup.last_serial),
            budget,
            open_runs: Arc::default(),
            claims: Arc::default(),
            keepers: Default::default(),
            ended_tasks: EndedTasks::new(),
            chain_news: Default::default(),
            is_draining: false.into(),
            cipher,
            directory,
            store,
        });
        broker.store.cluster().iter().for_each(|cluster| broker.ids.take_slot(cluster.node().slot));
        broker.reopen(startup.open_runs);
        startup.active_tasks.into_iter().for_each(|task| broker.tell(task, Command::Wake));
        startup.pending_lanes.iter().for_each(|lane| broker.outbox.wake(lane));
        Ok(broker)
    }

    fn reopen(self: &Arc<Self>, open_runs: Vec<OpenRunRecord>) {
        // A plan goes on at once, so no keeper starts until every run is open and has its own.
        let (mut chains, all_reopened) = (HashMap::new(), CancellationToken::new());
        for stored in open_runs {
            let (serial, task, is_called_off) =
                (stored.record.serial, stored.record.task, stored.parents_outcome.is_some_and(RunOutcome::calls_off));
            let chain = chains
                .entry(stored.record.chain.unwrap_or(serial))
                .or_insert_with(|| Chain::resumed(stored.runs_in_chain, stored.spent_in_chain));
            let Some((task, run)) = task.zip(Run::reopen(self, stored, chain.clone())) else { continue };
            self.keepers.spawn(task, |inbox| {
                let keep = Keeper::revive(self.clone(), task, Some(Box::new(run)), inbox);
                all_reopened.clone().cancelled_owned().then(|()| keep)
            });
            if is_called_off {
                self.tell(task, Command::CallOff { run: serial });
            }
        }
        all_reopened.cancel();
    }

    pub fn reconfigure(&self, directory: Directory) {
        let (before, mut once_handing) = (self.directory.load(), HashSet::clone(&self.once_handing.load()));
        once_handing
            .extend(before.config.agents.values().filter(|agent| agent.may_hand_off()).map(|agent| agent.name.clone()));
        self.once_handing.store(once_handing.into());
        self.directory.store(directory.into());
        self.recheck_watchers();
    }

    /// Ends the streams and waits of callers who have lost their credential or their grant.
    pub fn recheck_watchers(&self) {
        self.keepers.tell_all(|| Command::Recheck);
        self.chain_news.announce_all();
        self.fellows.recheck();
    }

    /// Refuses new chains, waits a while for open runs, and then leaves the rest in the store.
    pub async fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        let all_ended = async {
            while !self.open_runs.lock().is_empty() {
                tokio::time::sleep(DRAIN_CHECK).await;
            }
        };
        let _ = tokio::time::timeout(self.directory.load().config.limits.drain_timeout.0, all_ended).await;
        if self.store.cluster().is_none() {
            self.let_go().await;
        } else if tokio::time::timeout(LAST_SAVES, self.let_go()).await.is_err() {
            tracing::error!("this node stops before all is saved; its tasks go on from what the database has");
            self.outbox.stop();
            self.fellows.hang_up();
        }
        // Whoever still waits is told, before the connections close.
        self.fellows.recheck();
    }

    pub fn has_drained(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed) && self.keepers.is_stopping()
    }

    /// Leaves every task and lane to whoever comes next.
    pub(super) async fn let_go(&self) {
        self.keepers.stop().await;
        self.outbox.stop();
        self.fellows.hang_up();
    }
}
