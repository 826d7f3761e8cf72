//! The HTTP+JSON binding: its paths, and its errors.

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Code as Rpc;

use super::error::Detail;
use super::json::{self, Fields, Serde};
use super::{Code, Decode, Error, Operation, ProtocolError, Reader, Request, Version};

pub const MEDIA_TYPE: &str = "application/a2a+json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An operation's first route is the one used toward agents. The specification gives both verbs for subscribing.
const ROUTES: [(Operation, &str, &str); 12] = [
    (Operation::SendMessage, "POST", "message:send"),
    (Operation::SendStreamingMessage, "POST", "message:stream"),
    (Operation::ListTasks, "GET", "tasks"),
    (Operation::CancelTask, "POST", "tasks/{id}:cancel"),
    (Operation::SubscribeToTask, "POST", "tasks/{id}:subscribe"),
    (Operation::SubscribeToTask, "GET", "tasks/{id}:subscribe"),
    (Operation::GetTask, "GET", "tasks/{id}"),
    (Operation::CreatePushConfig, "POST", "tasks/{taskId}/pushNotificationConfigs"),
    (Operation::ListPushConfigs, "GET", "tasks/{taskId}/pushNotificationConfigs"),
    (Operation::GetPushConfig, "GET", "tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Operation::DeletePushConfig, "DELETE", "tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Operation::GetExtendedAgentCard, "GET", "extendedAgentCard"),
];

const STATUS_NAMES: [(Rpc, &str); 11] = [
    (Rpc::Unknown, "UNKNOWN"),
    (Rpc::InvalidArgument, "INVALID_ARGUMENT"),
    (Rpc::DeadlineExceeded, "DEADLINE_EXCEEDED"),
    (Rpc::NotFound, "NOT_FOUND"),
    (Rpc::PermissionDenied, "PERMISSION_DENIED"),
    (Rpc::ResourceExhausted, "RESOURCE_EXHAUSTED"),
    (Rpc::FailedPrecondition, "FAILED_PRECONDITION"),
    (Rpc::Unimplemented, "UNIMPLEMENTED"),
    (Rpc::Internal, "INTERNAL"),
    (Rpc::Unavailable, "UNAVAILABLE"),
    (Rpc::Unauthenticated, "UNAUTHENTICATED"),
];

/// An operation, with the parameters that its path gives.
pub struct Route {
    pub operation: Operation,
    pub path: String,
    in_path: Vec<(&'static str, String)>,
}

impl Route {
    /// `path` starts below the agent's address. The error lists the verbs that the path takes, if any.
    pub fn find(verb: &str, path: &str) -> Result<Self, Vec<&'static str>> {
        let mut verbs = Vec::new();
        for (operation, its_verb, template) in ROUTES {
            match fill(template, path) {
                Some(in_path) if its_verb == verb => return Ok(Self { operation, path: path.into(), in_path }),
                Some(_) => verbs.push(its_verb),
                None => {}
            }
        }
        Err(verbs)
    }

    pub fn decode(
        &self,
        query: &str,
        body: &[u8],
        stated_version: Option<&str>,
        max_depth: usize,
    ) -> Result<Request, ProtocolError> {
        Version::check_stated(stated_version)?;
        let text = json::checked_text(body)?;
        if matches!(self.operation, Operation::SendMessage | Operation::SendStreamingMessage) {
            return Request::decode(self.operation, Version::V1_0, text, max_depth);
        }
        let text = if text.trim().is_empty() { "{}" } else { text };
        json::check_json(text, max_depth)?;
        let params = Reader::outside(text, max_depth).whole();
        let mut params: Fields = params.map_err(|flaw| Code::Parse.error(format!("Invalid JSON: {flaw}")))?;
        let mut add = |name: &str, value: &str| match (name, value.to_ascii_lowercase().parse::<bool>()) {
            (_, _) if value.is_empty() => {}
            ("includeArtifacts" | "include_artifacts", Ok(flag)) => params.insert(name, &flag),
            _ => params.insert(name, value),
        };
        if matches!(self.operation, Operation::GetTask | Operation::ListTasks) {
            // The `+` of a time zone is often sent as it is, and so arrives as a space.
            url::form_urlencoded::parse(query.as_bytes()).for_each(|(name, value)| {
                match name.to_ascii_lowercase().contains("timestamp") {
                    true => add(&name, &value.replace(' ', "+")),
                    false => add(&name, &value),
                }
            });
        }
        self.in_path.iter().for_each(|(name, value)| add(name, value));
        let mut json = Vec::new();
        json::object(&mut json, |out| out.fields(&params));
        Request::decode(self.operation, Version::V1_0, &String::from_utf8_lossy(&json), max_depth)
    }
}

/// The values of the template's `{names}`, if `path` has its form.
fn fill(template: &'static str, path: &str) -> Option<Vec<(&'static str, String)>> {
    let (mut values, mut segments) = (Vec::new(), path.split('/'));
    for expected in template.split('/') {
        let given = percent_decode_str(segments.next()?).decode_utf8_lossy();
        match expected.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            // A task's id has no colon, so `ID:cancel` is never taken for one.
            Some(("id", "")) if template == "tasks/{id}" && given.contains(':') => return None,
            Some((name, suffix)) => values.push((name, given.strip_suffix(suffix)?.to_owned())),
            None if given == expected => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(values)
}

/// The verb and the path below an agent's address. `task` fills the path's one parameter.
pub fn address(operation: Operation, tenant: Option<&str>, task: &str) -> (Method, String) {
    let (_, verb, template) = ROUTES.into_iter().find(|(its, ..)| *its == operation).unwrap_or(ROUTES[0]);
    let tenant = tenant.map(|tenant| format!("/{}", utf8_percent_encode(tenant, RESERVED))).unwrap_or_default();
    (
        verb.parse().unwrap_or_default(),
        format!("{tenant}/{}", template.replace("{id}", &utf8_percent_encode(task, RESERVED).to_string())),
    )
}

/// Writes a `google.rpc.Status`.
pub fn encode_error(status: u16, error: &Error, out: &mut Vec<u8>) {
    let mapping = error.mapping();
    json::object(out, |out| {
        json::object(out.member("error"), |out| {
            out.put("code", &status);
            out.put_some("status", STATUS_NAMES.iter().find(|(rpc, _)| *rpc == mapping.rpc).map(|(_, name)| name));
            out.put("message", &error.to_string());
            error.encode_details(out.member("details"));
        });
    });
}

/// Reads an agent's answer, or one event of its stream. The outer error says why it is neither result nor error.
pub fn decode_answer<T: for<'a> Decode<'a>>(json: &[u8], max_depth: usize) -> Result<Result<T, ProtocolError>, String> {
    json::from_agent(json, max_depth).map(Ok).or_else(|cause| decode_error(json, max_depth).map(Err).ok_or(cause))
}

/// `None` if it is no `google.rpc.Status`, or one that is not about the call.
fn decode_error(json: &[u8], max_depth: usize) -> Option<ProtocolError> {
    #[derive(Deserialize)]
    struct Wrapper {
        error: Status,
    }

    #[derive(Deserialize)]
    struct Status {
        status: Option<String>,
        message: Option<String>,
        details: Option<Box<RawValue>>,
    }

    let Status { status, message, details } = json::from_agent::<Serde<Wrapper>>(json, max_depth).ok()?.0.error;
    let typed: Vec<Detail> =
        details.as_ref().and_then(|list| serde_json::from_str(list.get()).ok()).unwrap_or_default();
    let rpc = STATUS_NAMES.iter().find(|(_, name)| Some(*name) == status.as_deref()).map(|(rpc, _)| *rpc);
    let error = ProtocolError::from_status(rpc, typed.iter().find_map(Detail::info), message.unwrap_or_default())?;
    Some(ProtocolError { data: details.filter(|_| !typed.is_empty()), ..error })
}
