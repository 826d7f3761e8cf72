//! The gRPC binding, toward callers.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::request::Parts;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use serde_json::Value;
use tonic::Status;
use tonic::codec::CompressionEncoding;

use super::Body;
use super::request::{MOST_VALUES, Received, receive, stated_version};
use crate::broker::{Broker, Reply};
use crate::model::{Principal, Reason};
use crate::protocol::chain_token::Asked;
use crate::protocol::grpc::{Frames, Shape, encode_error, shapes};
use crate::protocol::{Code, Encode, Error, Operation, Request, Version};
use crate::vault::hide_run_tokens;

type Messages = BoxStream<'static, Result<Bytes, Status>>;

pub(super) async fn serve(
    broker: Arc<Broker>,
    method: Option<Operation>,
    head: Parts,
    body: Incoming,
) -> Response<Body> {
    let response = async {
        let operation = method.ok_or_else(|| Code::MethodNotFound.error("A2AService has no such method"))?;
        let mut received = receive(&broker, None, &head, body).await?;
        let framed = http::Request::from_parts(head.clone(), Full::new(std::mem::take(&mut received.content)));
        let (mut once, max_request) = (Some(received), broker.directory.load().config.limits.max_request.0);
        let service = tower::service_fn(|message: tonic::Request<Bytes>| {
            let (broker, head, received) = (broker.clone(), head.clone(), once.take());
            async move {
                let received = received.ok_or_else(|| Status::internal("the request was read twice"))?;
                let answered = answer(&broker, operation, &head, received, message.into_inner()).await;
                answered.map_err(|error| encode_error(&error))
            }
        });
        let mut server = tonic::server::Grpc::new(Frames)
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(max_request);
        // On the wire a single answer is a stream of one.
        Ok::<_, Error>(server.server_streaming(service, framed).await)
    };
    let response = response.await.unwrap_or_else(|error| encode_error(&error).into_http());
    response.map(|body| Either::Right(body.map_err(std::io::Error::other).boxed_unsync()))
}

async fn answer(
    broker: &Arc<Broker>,
    operation: Operation,
    head: &Parts,
    Received { visitor, mut lease, .. }: Received,
    message: Bytes,
) -> Result<tonic::Response<Messages>, Error> {
    let (request_shape, shape) = shapes(operation);
    let limits = broker.directory.load().config.limits.clone();
    // It may have been compressed.
    lease.try_grow(message.len(), limits.max_buffered.0)?;
    let params = (request_shape.to_json)(message.clone(), MOST_VALUES)
        .map_err(|cause| Code::InvalidParams.error(format!("Invalid params: {cause}")))?;
    let agent = addressee(broker, &params["tenant"])?;
    let caller = visitor.asking(broker, &agent, Asked { verb: "POST", target: operation.name(), body: &message });
    let caller = caller.inspect_err(|refusal| broker.count_refusal(refusal))?;
    let (call, json) = (
        broker.call_with_headers(caller, agent, &head.headers, lease),
        hide_run_tokens(params.to_string().into(), None),
    );
    drop((params, message));
    Version::check_stated(stated_version(head))?;
    let request = Request::decode(operation, Version::V1_0, &String::from_utf8_lossy(&json), limits.max_json_depth)?;
    drop(json);

    let (passed, budget) = (call.passed.clone(), broker.budget.clone());
    let messages = match broker.handle(call, request).await? {
        Reply::Answer(answer) => stream::iter([Ok(answer.to_json(Version::V1_0))]).boxed(),
        Reply::Stream { feed, history } => {
            // The agent has answered once there is an event, so its extensions are known.
            let (first, rest) = feed.into_stream().boxed().into_future().await;
            let events = stream::iter(first).chain(rest).map_ok(move |event| {
                let mut json = Vec::with_capacity(event.size());
                event.encode_for(history, false, Version::V1_0, &mut json);
                json
            });
            events.boxed()
        }
    };
    let messages =
        messages.and_then(move |json| std::future::ready(encode(shape, &json).map(|message| budget.counted(message))));
    let mut headers = HeaderMap::new();
    passed.iter().for_each(|passed| passed.write_activated(&mut headers));
    let mut response = tonic::Response::new(messages.map_err(|error| encode_error(&error)).boxed());
    *response.metadata_mut() = tonic::metadata::MetadataMap::from_headers(headers);
    Ok(response)
}

fn addressee(broker: &Broker, tenant: &Value) -> Result<Principal, Error> {
    let agent = match tenant.as_str().filter(|tenant| !tenant.is_empty()) {
        Some(tenant) => tenant.parse().ok(),
        None => broker.directory.load().config.server.default_agent.clone(),
    };
    Ok(agent.ok_or_else(|| {
        Reason::AgentNotFound.because("set the request's tenant to the agent's org/name, as its card gives it")
    })?)
}

fn encode(shape: Shape, json: &[u8]) -> Result<Vec<u8>, Error> {
    let message = (shape.from_json)(json);
    Ok(message
        .map_err(|cause| {
            Code::InvalidAgentResponse.error(format!(
                "The agent's answer does not fit gRPC's types, though the other bindings can carry it: {cause}"
            ))
        })?
        .into())
}
