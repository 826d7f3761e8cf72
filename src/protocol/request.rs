//! The operations of A2A: what each is asked with, and what it answers.

use std::sync::Arc;

use super::json::{self, Raw, Serde, non_empty, wire_object};
use super::message::WireMessage;
use super::push::WirePushConfig;
use super::{
    Code, Decode, Encode, Event, Fields, Flaw, History, Message, ProtocolError, PushConfig, Reader, Task, TaskState,
    Text, Version,
};
use crate::model::Timestamp;

const DEFAULT_PAGE_SIZE: usize = 50;
const LARGEST_PAGE_SIZE: usize = 100;
/// Ids are indexed and repeated in every event, so they are not a place for content.
const LONGEST_ID: usize = 1024;
const MOST_REFERENCES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    SendMessage,
    SendStreamingMessage,
    GetTask,
    ListTasks,
    CancelTask,
    SubscribeToTask,
    CreatePushConfig,
    GetPushConfig,
    ListPushConfigs,
    DeletePushConfig,
    GetExtendedAgentCard,
}

pub enum Request {
    Send(Box<SendRequest>),
    Stream(Box<SendRequest>),
    GetTask {
        id: Text,
        history: History,
    },
    ListTasks(ListQuery),
    CancelTask {
        id: Text,
        extra: Fields,
    },
    /// 0.3 ends a subscription when the task asks for input, and 1.0 only when it ends.
    Subscribe {
        id: Text,
        through_interruptions: bool,
    },
    CreatePushConfig(Box<PushConfig>),
    /// 0.3 lets a caller leave out which one.
    GetPushConfig {
        task_id: Text,
        id: Option<Text>,
    },
    ListPushConfigs {
        task_id: Text,
    },
    DeletePushConfig {
        task_id: Text,
        id: Text,
    },
    GetExtendedAgentCard,
}

#[derive(Clone)]
pub struct SendRequest {
    pub message: Message,
    pub return_immediately: bool,
    pub history: History,
    pub push_config: Option<PushConfig>,
    /// The rest of the configuration, such as `acceptedOutputModes`.
    pub configuration: Fields,
    /// The rest of the request, such as `metadata`.
    pub extra: Fields,
}

pub struct ListQuery {
    pub context_id: Option<Text>,
    pub state: Option<TaskState>,
    pub updated_since: Option<Timestamp>,
    pub page_size: usize,
    pub page_token: Option<Text>,
    pub history: History,
    pub include_artifacts: bool,
}

/// The result of an operation that does not stream.
pub enum Answer {
    /// The task or message that a message led to.
    Sent {
        event: Event,
        history: History,
    },
    Task(TaskView),
    Tasks(TaskPage),
    PushConfig(Box<PushConfig>),
    PushConfigs(Vec<PushConfig>),
    Deleted,
    /// A card's JSON, which serves every version.
    Card(bytes::Bytes),
}

pub struct TaskView {
    pub task: Arc<Task>,
    pub history: History,
}

pub struct TaskPage {
    pub tasks: Vec<TaskView>,
    pub include_artifacts: bool,
    pub next_page_token: String,
    pub page_size: usize,
    pub total_size: u64,
}

/// A number that is not negative. Protobuf's JSON allows it in quotes.
struct Count(usize);

impl Count {
    fn into_history(self) -> History {
        History::Last(self.0)
    }
}

impl Decode<'_> for Count {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        let text = json.read::<Raw>()?.get().trim_matches('"');
        let whole = text.trim_suffix(".0");
        whole.parse().map(Self).map_err(|_| Flaw::new("expected a whole number that is not negative"))
    }
}

wire_object! {
    struct WireSend("an object") {
        _tenant: () = "tenant",
        message: Option<WireMessage> = "message",
        configuration: Option<WireConfiguration> = "configuration",
    }
}

wire_object! {
    struct WireConfiguration("an object") {
        return_immediately: Option<bool> = "returnImmediately" | "return_immediately",
        blocking: Option<bool> = "blocking",
        history_length: Option<Count> = "historyLength" | "history_length",
        push_config: Option<WirePushConfig> = "taskPushNotificationConfig" | "task_push_notification_config"
            | "pushNotificationConfig" | "push_notification_config",
    }
}

wire_object! {
    struct WireQuery("an object") {
        _tenant: () = "tenant",
        id: Option<Text> = "id",
        task_id: Option<Text> = "taskId" | "task_id",
        config_id: Option<Text> = "pushNotificationConfigId" | "push_notification_config_id",
        history_length: Option<Count> = "historyLength" | "history_length",
        context_id: Option<Text> = "contextId" | "context_id",
        status: Option<TaskState> = "status",
        updated_since: Option<Serde<Timestamp>> = "statusTimestampAfter" | "status_timestamp_after",
        page_size: Option<Count> = "pageSize" | "page_size",
        page_token: Option<Text> = "pageToken" | "page_token",
        include_artifacts: Option<bool> = "includeArtifacts" | "include_artifacts",
    }
}

impl Operation {
    pub fn streams(self) -> bool {
        matches!(self, Self::SendStreamingMessage | Self::SubscribeToTask)
    }
}

impl Request {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Send(_) => Operation::SendMessage,
            Self::Stream(_) => Operation::SendStreamingMessage,
            Self::GetTask { .. } => Operation::GetTask,
            Self::ListTasks(_) => Operation::ListTasks,
            Self::CancelTask { .. } => Operation::CancelTask,
            Self::Subscribe { .. } => Operation::SubscribeToTask,
            Self::CreatePushConfig(_) => Operation::CreatePushConfig,
            Self::GetPushConfig { .. } => Operation::GetPushConfig,
            Self::ListPushConfigs { .. } => Operation::ListPushConfigs,
            Self::DeletePushConfig { .. } => Operation::DeletePushConfig,
            Self::GetExtendedAgentCard => Operation::GetExtendedAgentCard,
        }
    }

    /// Reads an operation's parameters from their JSON.
    pub fn decode(
        operation: Operation,
        version: Version,
        params: &str,
        max_depth: usize,
    ) -> Result<Self, ProtocolError> {
        let mut json = Reader::outside(params, max_depth);
        let request = Self::read(operation, version, &mut json);
        if request.is_err() || json.end().and(json.check_depth()).is_err() {
            json::check_json(params, max_depth)?;
        }
        request.map_err(|cause| Code::InvalidParams.error(format!("Invalid params: {cause}")))
    }

    pub(super) fn read(operation: Operation, version: Version, json: &mut Reader<'_>) -> Result<Self, String> {
        let mut query = || parse::<WireQuery>(json);
        Ok(match operation {
            Operation::SendMessage | Operation::SendStreamingMessage => {
                parse::<WireSend>(json)?.checked(operation, version)?
            }
            Operation::GetTask => {
                let query = query()?;
                Self::GetTask {
                    id: required(query.id, "id")?,
                    history: query.history_length.map_or(History::Whole, Count::into_history),
                }
            }
            Operation::ListTasks => Self::ListTasks(query()?.into_list()?),
            Operation::CancelTask => {
                let query = query()?;
                refuse_lookalikes(&query.extra)?;
                Self::CancelTask { id: required(query.id, "id")?, extra: query.extra }
            }
            Operation::SubscribeToTask => {
                Self::Subscribe { id: required(query()?.id, "id")?, through_interruptions: version == Version::V1_0 }
            }
            Operation::CreatePushConfig => {
                let config = parse::<WirePushConfig>(json)?.checked(version)?;
                required(Some(config.task_id.clone()), "taskId")?;
                Self::CreatePushConfig(Box::new(config))
            }
            Operation::GetPushConfig => {
                let (task_id, id) = query()?.into_config_ids(version)?;
                Self::GetPushConfig { task_id, id }
            }
            Operation::ListPushConfigs => Self::ListPushConfigs { task_id: query()?.into_config_ids(version)?.0 },
            Operation::DeletePushConfig => {
                let (task_id, id) = query()?.into_config_ids(version)?;
                Self::DeletePushConfig { task_id, id: required(id, version.pick("id", "pushNotificationConfigId"))? }
            }
            Operation::GetExtendedAgentCard => parse(json).map(|()| Self::GetExtendedAgentCard)?,
        })
    }
}

fn parse<'a, T: Decode<'a>>(json: &mut Reader<'a>) -> Result<T, String> {
    json.read().map_err(|flaw| flaw.to_string())
}

fn required(id: Option<Text>, name: &str) -> Result<Text, String> {
    non_empty(id).ok_or_else(|| format!("{name} is required"))
}

/// Unknown members are passed on, and decoders such as Go's ignore letter case. So `TaskId` could name another's task.
fn refuse_lookalikes(extra: &Fields) -> Result<(), String> {
    const GUARDED: [&str; 9] = [
        "id",
        "tenant",
        "message",
        "configuration",
        "taskId",
        "contextId",
        "referenceTaskIds",
        "pushNotificationConfig",
        "taskPushNotificationConfig",
    ];

    let lookalike =
        extra.iter().filter(|(name, _)| !matches!(*name, "metadata" | "acceptedOutputModes")).find_map(|(name, _)| {
            let folded = name.to_lowercase().to_uppercase().replace(['_', '-'], "");
            Some((name, GUARDED.into_iter().find(|known| *known != name && known.eq_ignore_ascii_case(&folded))?))
        });
    lookalike.map_or(Ok(()), |(name, known)| Err(format!("{name:?} must be spelt {known:?}")))
}

impl WireSend {
    fn checked(self, operation: Operation, version: Version) -> Result<Request, String> {
        let message = self.message.ok_or("message is required")?.checked()?;
        if message.message_id.len().max(message.context_id.as_ref().map_or(0, Text::len)) > LONGEST_ID {
            return Err(format!("message.messageId and message.contextId may have at most {LONGEST_ID} bytes"));
        }
        if message.reference_task_ids.len() > MOST_REFERENCES {
            return Err(format!("message.referenceTaskIds may name at most {MOST_REFERENCES} tasks"));
        }
        let configuration = self.configuration.unwrap_or_default();
        [&self.extra, &message.extra, &configuration.extra].into_iter().try_for_each(refuse_lookalikes)?;
        let request = Box::new(SendRequest {
            message,
            return_immediately: configuration.return_immediately.unwrap_or(configuration.blocking == Some(false)),
            history: configuration.history_length.map_or(History::AfterUpload, Count::into_history),
            push_config: configuration.push_config.map(|config| config.checked(version)).transpose()?,
            configuration: configuration.extra,
            extra: self.extra,
        });
        Ok(if operation.streams() { Request::Stream(request) } else { Request::Send(request) })
    }
}

impl WireQuery {
    fn into_list(self) -> Result<ListQuery, String> {
        let page_size = self.page_size.map_or(DEFAULT_PAGE_SIZE, |count| count.0);
        if !(1..=LARGEST_PAGE_SIZE).contains(&page_size) {
            return Err(format!("pageSize must be from 1 to {LARGEST_PAGE_SIZE}"));
        }
        Ok(ListQuery {
            context_id: non_empty(self.context_id),
            state: self.status.filter(|state| *state != TaskState::Unknown),
            updated_since: self.updated_since.map(|Serde(time)| time),
            page_size,
            page_token: non_empty(self.page_token),
            history: self.history_length.map_or(History::Whole, Count::into_history),
            include_artifacts: self.include_artifacts == Some(true),
        })
    }

    fn into_config_ids(self, version: Version) -> Result<(Text, Option<Text>), String> {
        match version {
            Version::V1_0 => Ok((required(self.task_id, "taskId")?, non_empty(self.id))),
            Version::V0_3 => Ok((required(self.id, "id")?, non_empty(self.config_id))),
        }
    }
}

impl SendRequest {
    /// A blocking request with no options.
    pub fn new(message: Message) -> Self {
        let (configuration, extra) = Default::default();
        Self {
            message,
            return_immediately: false,
            history: History::AfterUpload,
            push_config: None,
            configuration,
            extra,
        }
    }

    /// The parameters for an agent. History and push are the gateway's own work, so it asks for neither.
    pub(crate) fn encode_params(
        &self,
        return_immediately: bool,
        tenant: Option<&str>,
        version: Version,
        out: &mut Vec<u8>,
    ) {
        json::object(out, |out| {
            out.text_some("tenant", tenant);
            self.message.encode(version, out.member("message"));
            if return_immediately || version == Version::V0_3 || !self.configuration.is_empty() {
                json::object(out.member("configuration"), |out| {
                    out.put_some("returnImmediately", version.pick(return_immediately.then_some(true), None));
                    out.put_some("blocking", version.pick(None, Some(!return_immediately)));
                    out.fields(&self.configuration);
                });
            }
            out.fields(&self.extra);
        });
    }
}

/// Writes the parameters of an operation that names one task, or none, for an agent.
pub(crate) fn encode_query(task: Option<&str>, tenant: Option<&str>, extra: &Fields, out: &mut Vec<u8>) {
    json::object(out, |out| {
        out.put_some("tenant", tenant);
        out.put_some("id", task);
        out.fields(extra);
    });
}

impl Encode for Answer {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let list = |configs: &[PushConfig], out: &mut Vec<u8>| {
            json::array(out, configs, |item, out| item.encode(version, out))
        };
        match self {
            Self::Sent { event, history } => event.encode_for(*history, true, version, out),
            Self::Task(view) => view.task.encode_part(view.history, None, version, out),
            Self::Tasks(page) => json::object(out, |out| {
                json::array(out.member("tasks"), &page.tasks, |view, out| {
                    view.task.encode_part(view.history, Some(page.include_artifacts), version, out);
                });
                out.put("nextPageToken", &page.next_page_token);
                out.put("pageSize", &page.page_size);
                out.put("totalSize", &page.total_size);
            }),
            Self::PushConfig(config) => config.encode(version, out),
            Self::PushConfigs(configs) => match version {
                Version::V1_0 => json::object(out, |out| list(configs, out.member("configs"))),
                Version::V0_3 => list(configs, out),
            },
            Self::Card(json) => out.extend_from_slice(json),
            Self::Deleted => out.extend_from_slice(version.pick("{}", "null").as_bytes()),
        }
    }
}
