//! The JSON-RPC envelope, toward callers and toward agents.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::json::{self, Raw, Serde};
use super::{Code, Decode, Error, Flaw, Operation, ProtocolError, Reader, Request, Version};

/// Each operation's method in 1.0 and in 0.3. 0.3 has no JSON-RPC method to list tasks, but its SDKs use this name.
const METHODS: [(Operation, &str, &str); 11] = [
    (Operation::SendMessage, "SendMessage", "message/send"),
    (Operation::SendStreamingMessage, "SendStreamingMessage", "message/stream"),
    (Operation::GetTask, "GetTask", "tasks/get"),
    (Operation::ListTasks, "ListTasks", "tasks/list"),
    (Operation::CancelTask, "CancelTask", "tasks/cancel"),
    (Operation::SubscribeToTask, "SubscribeToTask", "tasks/resubscribe"),
    (Operation::CreatePushConfig, "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    (Operation::GetPushConfig, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (Operation::ListPushConfigs, "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    (Operation::DeletePushConfig, "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    (Operation::GetExtendedAgentCard, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

/// An id is repeated in every event of a stream.
const LONGEST_ID: usize = 1024;

/// What an answer must have in common with its request.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The request's id, as the JSON text that arrived.
    id: super::Text,
    pub version: Version,
    pub streams: bool,
}

#[derive(Default)]
struct WireCall<'a> {
    jsonrpc: Option<Raw<'a>>,
    id: Option<Raw<'a>>,
    method: Option<Cow<'a, str>>,
    params: Option<Raw<'a>>,
    /// What `params` says, if the method came before it and it is right. So a large message is read only once.
    request: Option<Request>,
}

struct WireAnswer<T> {
    result: Option<T>,
    error: Option<Serde<WireError>>,
}

#[derive(serde::Deserialize)]
struct WireError {
    code: i64,
    message: Option<String>,
    data: Option<Box<RawValue>>,
}

/// Reads a caller's request. The method's name decides the version, since clients often leave out or mistake
/// the `A2A-Version` that they send; `stated_version` only has to be one that the gateway knows.
pub fn decode_call(
    body: &[u8],
    stated_version: Option<&str>,
    max_depth: usize,
) -> (Envelope, Result<Request, ProtocolError>) {
    let mut envelope = Envelope::unknown();
    let request = read_call(body, stated_version, max_depth, &mut envelope);
    (envelope, request)
}

fn read_call(
    body: &[u8],
    stated_version: Option<&str>,
    max_depth: usize,
    envelope: &mut Envelope,
) -> Result<Request, ProtocolError> {
    let text = json::checked_text(body)?;
    let mut json = Reader::outside(text, max_depth);
    let Ok(call) = json.read::<WireCall>().and_then(|call| json.end().map(|()| call)) else {
        json::check_json(text, usize::MAX)?;
        return Err(invalid("the body must be one JSON-RPC request object; batches are not supported"));
    };
    let operation = call.open(stated_version, envelope)?;
    json.check_depth().map_err(|flaw| invalid(&flaw.to_string()))?;
    let params = call.params.map(Raw::get).filter(|params| *params != "null").unwrap_or("{}");
    call.request.map_or_else(|| Request::decode(operation, envelope.version, params, max_depth), Ok)
}

fn invalid(cause: &str) -> ProtocolError {
    Code::InvalidRequest.error(format!("Invalid request: {cause}"))
}

impl<'a> Decode<'a> for WireCall<'a> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        let mut call = Self::default();
        json.object("an object", |name, json| {
            match name {
                "jsonrpc" => call.jsonrpc = Some(json.read()?),
                "id" => call.id = Some(json.read()?),
                "method" => (call.method, call.request) = (json.attempt(|json| json.read().ok())?.1, None),
                "params" => {
                    let known = call.operation();
                    let (params, request) = json.attempt(|json| Request::read(known?.0, known?.1, json).ok())?;
                    (call.params, call.request) = (Some(params), request);
                }
                _ => json.read()?,
            }
            Ok(())
        })?;
        Ok(call)
    }
}

impl WireCall<'_> {
    fn operation(&self) -> Option<(Operation, Version)> {
        let method = self.method.as_deref()?;
        let (operation, v1_0, _) = METHODS.iter().find(|(_, v1_0, v0_3)| method == *v1_0 || method == *v0_3)?;
        Some((*operation, if method == *v1_0 { Version::V1_0 } else { Version::V0_3 }))
    }

    /// Fills in as much of `envelope` as is right, so that an error, too, can be answered in kind.
    fn open(&self, stated_version: Option<&str>, envelope: &mut Envelope) -> Result<Operation, ProtocolError> {
        let id = self.id.map_or("null", Raw::get);
        if id.starts_with(['{', '[', 't', 'f']) || id.len() > LONGEST_ID {
            return Err(invalid("id must be a number, or a string of at most 1024 bytes"));
        }
        envelope.id = id.into();
        if self.jsonrpc.map(Raw::get) != Some("\"2.0\"") {
            return Err(invalid("jsonrpc must be \"2.0\""));
        }
        let (method, found) =
            (self.method.as_ref().ok_or_else(|| invalid("method must be a string"))?, self.operation());
        envelope.streams = found.is_some_and(|(operation, _)| operation.streams());
        envelope.version = found.map_or(Version::V1_0, |(_, version)| version);
        Version::check_stated(stated_version)?;
        found.map(|(operation, _)| operation).ok_or_else(|| {
            Code::MethodNotFound.error(format!("Method not found: {:?}", method.chars().take(100).collect::<String>()))
        })
    }
}

impl Operation {
    /// Its name in 1.0, which is also that of its gRPC method.
    pub fn name(self) -> &'static str {
        METHODS[self as usize].1
    }

    pub fn from_name(name: &str) -> Option<Self> {
        METHODS.iter().find(|(_, v1_0, _)| *v1_0 == name).map(|(operation, ..)| *operation)
    }
}

impl Envelope {
    /// For a request whose body was not read.
    pub fn unknown() -> Self {
        Self { id: "null".into(), version: Version::V1_0, streams: false }
    }

    pub fn encode_result(&self, out: &mut Vec<u8>, result: impl FnOnce(&mut Vec<u8>)) {
        self.encode("result", out, result);
    }

    pub fn encode_error(&self, error: &Error, out: &mut Vec<u8>) {
        self.encode("error", out, |out| {
            json::object(out, |out| {
                out.put("code", &error.code());
                out.put("message", &error.to_string());
                error.encode_details(out.member("data"));
            });
        });
    }

    fn encode(&self, member: &'static str, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
        json::object(out, |out| {
            out.member("jsonrpc").extend_from_slice(b"\"2.0\"");
            out.member("id").extend_from_slice(self.id.as_bytes());
            content(out.member(member));
        });
    }
}

/// Writes a request to an agent.
pub fn encode_call(operation: Operation, version: Version, params: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (_, v1_0, v0_3) = METHODS[operation as usize];
    let mut out = Vec::with_capacity(2048);
    json::object(&mut out, |out| {
        out.member("jsonrpc").extend_from_slice(b"\"2.0\"");
        out.member("id").push(b'1');
        out.word("method", version.pick(v1_0, v0_3));
        params(out.member("params"));
    });
    out
}

/// Reads an agent's answer, or one event of its stream. The outer error says why it is neither result nor error.
pub fn decode_answer<T: for<'a> Decode<'a>>(json: &[u8], max_depth: usize) -> Result<Result<T, ProtocolError>, String> {
    match json::from_agent(json, max_depth)? {
        WireAnswer { error: Some(Serde(WireError { code, message, data })), .. } => {
            Ok(Err(ProtocolError { code, message: message.unwrap_or_default(), data }))
        }
        WireAnswer { result: Some(result), .. } => Ok(Ok(result)),
        _ => Err("it has neither a result nor an error".into()),
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for WireAnswer<T> {
    fn decode(json: &mut Reader<'a>) -> Result<Self, Flaw> {
        let mut answer = Self { result: None, error: None };
        json.object("a JSON-RPC response", |name, json| match name {
            "result" => json.read().map(|result| answer.result = result),
            "error" => json.read().map(|error| answer.error = error),
            _ => json.read(),
        })?;
        Ok(answer)
    }
}
