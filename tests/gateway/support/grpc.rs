//! A plain gRPC client, on the published protobuf types.

use http_body_util::BodyExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic_types::StatusExt;

use super::{Caller, Value, json};

impl Caller {
    /// The answer's messages, and its error's code and reason if it has one.
    pub async fn grpc<Q, A>(&self, method: &str, params: Value) -> (Vec<Value>, Option<(tonic::Code, String)>)
    where
        Q: prost::Message + DeserializeOwned,
        A: prost::Message + Default + Serialize,
    {
        let message = serde_json::from_value::<Q>(params).unwrap().encode_to_vec();
        let framed = [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), &message].concat();
        let caller = self.with_client(reqwest::ClientBuilder::http2_prior_knowledge);
        let request = caller.request(reqwest::Method::POST, &format!("/lf.a2a.v1.A2AService/{method}"));
        let response = request.header("content-type", "application/grpc").body(framed).send().await.unwrap();
        let (head, body) = http::Response::<reqwest::Body>::from(response).into_parts();
        let body = body.collect().await.unwrap();
        let status = tonic::Status::from_header_map(body.trailers().unwrap_or(&head.headers)).unwrap();

        let (mut frames, mut messages) = (body.to_bytes(), Vec::new());
        while !frames.is_empty() {
            let length = u32::from_be_bytes(frames.split_to(5)[1..].try_into().unwrap());
            messages.push(json!(A::decode(frames.split_to(length as usize)).unwrap()));
        }
        let reason = || status.get_details_error_info().map(|info| info.reason).unwrap_or_default();
        (messages, (status.code() != tonic::Code::Ok).then(|| (status.code(), reason())))
    }
}
