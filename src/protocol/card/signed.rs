//! What a card's signature covers.

use a2a_pb::protojson as pb;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AgentCard;
use crate::protocol::grpc;

/// Each costs a pass over the card.
pub const MOST_SIGNATURES: usize = 8;

/// A JWS whose payload is the card.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signature {
    pub protected: String,
    pub signature: String,
}

/// The form that the official SDKs sign and verify: the fields of 1.0 as protobuf's JSON gives them, without
/// `signatures`, with empty values removed at every level, under RFC 8785. The error says why they would refuse the card.
pub fn signed_form(card: &Value) -> Result<Vec<u8>, String> {
    Ok(canonical(grpc::to_json(&grpc::from_json::<pb::AgentCard>(card.to_string().as_bytes())?)?))
}

impl AgentCard {
    /// The card as one of its signatures covers it, so with nothing that was added after signing.
    /// `verifies` is asked about each signature and each form that it may be over.
    pub fn verified(&self, verifies: impl Fn(&Signature, &[u8]) -> bool) -> Option<Self> {
        let listed = self.members.get("signatures")?.as_array()?;
        let signatures: Vec<_> =
            listed.iter().take(MOST_SIGNATURES).filter_map(|entry| Signature::deserialize(entry).ok()).collect();
        // The SDKs of 0.3 sign the card as it stands.
        let card = Value::Object(self.members.clone());
        let mut forms = signed_form(&card).into_iter().chain([canonical(card)]);
        Self::parse(&forms.find(|form| signatures.iter().any(|signature| verifies(signature, form)))?).ok()
    }
}

fn canonical(mut card: Value) -> Vec<u8> {
    card.as_object_mut().map(|members| members.remove("signatures"));
    serde_json_canonicalizer::to_vec(&without_empty(card)).unwrap_or_default()
}

fn without_empty(value: Value) -> Option<Value> {
    let (is_empty, value) = match value {
        Value::Null => return None,
        Value::String(text) => (text.is_empty(), text.into()),
        Value::Array(items) => {
            let items: Vec<_> = items.into_iter().filter_map(without_empty).collect();
            (items.is_empty(), items.into())
        }
        Value::Object(members) => {
            let kept = members.into_iter().filter_map(|(name, value)| Some((name, without_empty(value)?)));
            let members: serde_json::Map<_, _> = kept.collect();
            (members.is_empty(), members.into())
        }
        other => (false, other),
    };
    (!is_empty).then_some(value)
}
