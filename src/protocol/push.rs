//! Where and how a task's updates are pushed.

use serde::{Deserialize, Serialize};

use super::json::{self, Serde, non_empty, wire_object};
use super::{Encode, Text, Version};

/// It has no `Debug`, because it holds credentials.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PushConfig {
    pub id: Text,
    pub task_id: Text,
    pub url: String,
    pub token: Option<String>,
    pub authentication: Option<PushAuthentication>,
    /// The version in which it was asked for, and in which the receiver expects its notifications.
    pub version: Version,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PushAuthentication {
    pub scheme: String,
    pub credentials: Option<String>,
}

wire_object! {
    pub(super) struct WirePushConfig("a push notification config") {
        nested: Option<Box<WirePushConfig>> = "pushNotificationConfig" | "push_notification_config",
        id: Option<Text> = "id",
        task_id: Option<Text> = "taskId" | "task_id",
        url: Option<String> = "url",
        token: Option<String> = "token",
        authentication: Option<Serde<WireAuthentication>> = "authentication",
    }
}

#[derive(Deserialize)]
pub(super) struct WireAuthentication {
    scheme: Option<String>,
    schemes: Option<Vec<String>>,
    credentials: Option<String>,
}

impl WirePushConfig {
    pub(super) fn checked(mut self, version: Version) -> Result<PushConfig, String> {
        let task_id = non_empty(self.task_id.take()).unwrap_or_default();
        let wire = self.nested.take().map_or(self, |nested| *nested);
        let authentication = wire.authentication.map(|Serde(given)| {
            let scheme = given.scheme.or(given.schemes.into_iter().flatten().next()).filter(|name| !name.is_empty());
            let scheme = scheme.ok_or("the push notification config's authentication needs a scheme")?;
            Ok::<_, String>(PushAuthentication {
                scheme,
                credentials: given.credentials.filter(|text| !text.is_empty()),
            })
        });
        Ok(PushConfig {
            id: wire.id.unwrap_or_default(),
            task_id,
            url: wire.url.filter(|url| !url.is_empty()).ok_or("the push notification config needs a url")?,
            token: wire.token.filter(|token| !token.is_empty()),
            authentication: authentication.transpose()?,
            version,
        })
    }
}

impl PushConfig {
    /// The credentials are write-only: no answer repeats them.
    fn encode_members(&self, version: Version, out: &mut json::Writer<'_>) {
        out.put("id", &self.id);
        out.put("url", &self.url);
        out.put_some("token", self.token.as_ref());
        if let Some(PushAuthentication { scheme, .. }) = &self.authentication {
            json::object(out.member("authentication"), |out| match version {
                Version::V1_0 => out.put("scheme", scheme),
                Version::V0_3 => out.put("schemes", &[scheme]),
            });
        }
    }
}

impl Encode for PushConfig {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        json::object(out, |out| {
            out.put("taskId", &self.task_id);
            match version {
                Version::V1_0 => self.encode_members(version, out),
                Version::V0_3 => {
                    json::object(out.member("pushNotificationConfig"), |out| self.encode_members(version, out));
                }
            }
        });
    }
}
