//! A task's push notification configs: the four operations on them, and the deliveries that they ask for.

use std::sync::Arc;

use bytes::Bytes;
use compact_str::format_compact;

use super::keeper::Command;
use super::{Broker, Call};
use crate::model::{Id, Principal, Timestamp};
use crate::outbox::{Destination, Outbox};
use crate::protocol::{Answer, Code, Encode, Error, Event, PushConfig, Text, Version};
use crate::store::{Delivery, TaskRecord};
use crate::upstream::Directory;

const LONGEST_SETTING: usize = 8192;

/// A config, ready to deliver with.
pub(super) struct Webhook {
    pub config: PushConfig,
    pub lane: Text,
    pub destination: Bytes,
}

impl Broker {
    pub(super) async fn create_push_config(
        self: &Arc<Self>,
        directory: &Directory,
        call: &Call,
        config: PushConfig,
    ) -> Result<Answer, Error> {
        let record = self.own_task(call, &config.task_id).await?;
        check(directory, &config).await?;
        let config = self.ask(record.id, |responder| Command::PutPushConfig(Box::new(config), responder)).await?;
        Ok(Answer::PushConfig(Box::new(config)))
    }

    pub(super) async fn get_push_config(
        self: &Arc<Self>,
        call: &Call,
        task: &str,
        id: Option<Text>,
    ) -> Result<Answer, Error> {
        let config = self
            .push_configs(call, task)
            .await?
            .into_iter()
            .find(|config| id.as_ref().is_none_or(|id| *id == config.id));
        let config = config.ok_or_else(|| Code::TaskNotFound.error("The task has no such push notification config"))?;
        Ok(Answer::PushConfig(Box::new(config)))
    }

    pub(super) async fn push_configs(self: &Arc<Self>, call: &Call, task: &str) -> Result<Vec<PushConfig>, Error> {
        Ok(self.open_push_configs(&*self.own_task(call, task).await?))
    }

    pub(super) async fn delete_push_config(
        self: &Arc<Self>,
        call: &Call,
        task: &str,
        id: Text,
    ) -> Result<Answer, Error> {
        self.ask(self.own_task(call, task).await?.id, |responder| Command::DeletePushConfig(id, responder)).await?;
        Ok(Answer::Deleted)
    }

    pub(super) fn open_push_configs(&self, record: &TaskRecord) -> Vec<PushConfig> {
        let json = record.push_configs.as_ref().and_then(|sealed| self.cipher.open(&record.task.id, sealed));
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub(super) fn seal_push_configs(&self, record: &TaskRecord, webhooks: &[Webhook]) -> Option<Bytes> {
        let configs: Vec<_> = webhooks.iter().map(|webhook| &webhook.config).collect();
        let json = serde_json::to_vec(&configs).ok().filter(|_| !configs.is_empty())?;
        Some(self.cipher.seal(&record.task.id, &json).into())
    }

    pub(super) fn webhook(&self, record: &TaskRecord, config: PushConfig) -> Webhook {
        let lane = lane(record.id, &config.id);
        let destination = self.outbox.webhooks.seal(&lane, &destination(&config, record.owner.caller.clone()));
        Webhook { config, lane, destination }
    }

    /// What each webhook is to be sent about `event`, which `record` already shows. A receiver in 0.3 gets the whole
    /// task each time, so it is told only when the state changes.
    pub(super) fn deliveries(
        &self,
        webhooks: &[Webhook],
        record: &TaskRecord,
        event: &Event,
        changes_state: bool,
    ) -> Vec<Delivery> {
        let (now, mut v1_0, mut v0_3) = (Timestamp::now(), None, None);
        let interested = webhooks.iter().filter(|webhook| changes_state || webhook.config.version == Version::V1_0);
        let delivery = |webhook: &Webhook| {
            let body: &mut Bytes = match webhook.config.version {
                Version::V1_0 => v1_0.get_or_insert_with(|| event.to_json(Version::V1_0).into()),
                Version::V0_3 => v0_3.get_or_insert_with(|| record.task.to_json(Version::V0_3).into()),
            };
            Delivery {
                id: self.ids.next(now),
                lane: webhook.lane.clone(),
                task: Some(record.id),
                destination: webhook.destination.clone(),
                body: body.clone(),
                schedule: Outbox::first_schedule(now),
            }
        };
        interested.map(delivery).collect()
    }
}

pub(super) fn lane(task: Id, config: &str) -> Text {
    format_compact!("{task}/{config}")
}

pub(super) fn task_of_lane(lane: &str) -> Option<Id> {
    lane.split_once('/')?.0.parse().ok()
}

pub(super) async fn check(directory: &Directory, config: &PushConfig) -> Result<(), Error> {
    let invalid =
        |cause: &str| Error::from(Code::InvalidParams.error(format!("Invalid params: the push notification {cause}")));
    let destination = destination(config, Principal::anonymous());
    if config.id.len() > 256 {
        return Err(invalid("config's id is longer than 256 bytes"));
    }
    if destination.header_map().is_none() || destination.headers.iter().any(|(_, value)| value.len() > LONGEST_SETTING)
    {
        return Err(invalid("token and credentials must each be one line of at most 8192 bytes"));
    }
    directory.egress.check(&config.url).await.map_err(|cause| invalid(&format!("URL is refused: {cause}")))
}

fn destination(config: &PushConfig, signer: Principal) -> Destination {
    let media_type = if config.version == Version::V1_0 { "application/a2a+json" } else { "application/json" };
    let authorization = config
        .authentication
        .as_ref()
        .and_then(|given| Some(format!("{} {}", given.scheme, given.credentials.as_ref()?)));
    let headers = [
        ("content-type", Some(media_type.into())),
        ("authorization", authorization),
        ("x-a2a-notification-token", config.token.clone()),
    ];
    Destination {
        url: config.url.clone(),
        headers: headers.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        secret: config.token.clone(),
        signer,
    }
}
