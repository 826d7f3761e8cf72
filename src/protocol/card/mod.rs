//! An agent's card: reading the agent's own, and writing the one that the gateway serves.

mod addresses;
mod served;

use serde_json::{Map, Value};

pub use served::Presentation;

use super::Version;

/// A card as its agent published it, with `null` members removed and the standard members in camel case.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentCard {
    members: Map<String, Value>,
}

/// One way to reach an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub url: String,
    /// In upper case, such as `JSONRPC`.
    pub binding: String,
    /// `None` for a version that the gateway does not speak.
    pub version: Option<Version>,
    pub tenant: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CardError {
    #[error("it is not a JSON object ({0})")]
    NotJson(#[from] serde_json::Error),
    #[error("it has no name")]
    NoName,
}

/// Members whose content is not the specification's, and is left alone.
const OPAQUE: [&str; 3] = ["params", "securitySchemes", "signatures"];

const STANDARD: [&str; 19] = [
    "supportedInterfaces",
    "protocolBinding",
    "protocolVersion",
    "preferredTransport",
    "additionalInterfaces",
    "documentationUrl",
    "iconUrl",
    "securitySchemes",
    "securityRequirements",
    "defaultInputModes",
    "defaultOutputModes",
    "inputModes",
    "outputModes",
    "pushNotifications",
    "extendedAgentCard",
    "stateTransitionHistory",
    "supportsAuthenticatedExtendedCard",
    "supportsExtendedAgentCard",
    "protocolVersions",
];

impl AgentCard {
    /// The card of an agent that takes and gives plain text, and has one skill: what `description` says.
    pub fn new(name: &str, description: &str) -> Self {
        let skill = serde_json::json!({"id": "main", "name": name, "description": description, "tags": [name]});
        let members = [("name", name.into()), ("description", description.into()), ("skills", vec![skill].into())];
        Self { members: members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect() }
    }

    pub fn parse(json: &[u8]) -> Result<Self, CardError> {
        let members = tidy(serde_json::from_slice(json)?);
        if members.get("name").is_some_and(Value::is_string) { Ok(Self { members }) } else { Err(CardError::NoName) }
    }

    pub fn streams(&self) -> bool {
        self.members.get("capabilities").is_some_and(|capabilities| capabilities["streaming"] == true)
    }

    /// In the agent's order of preference.
    pub fn interfaces(&self) -> Vec<Interface> {
        let text =
            |value: Option<&Value>| value.and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned);
        let read = |members: &Map<String, Value>, unstated_version: &str| {
            let binding =
                ["protocolBinding", "transport", "preferredTransport"].iter().find_map(|name| members.get(*name));
            let version = text(members.get("protocolVersion")).or(text(self.members.get("protocolVersion")));
            Some(Interface {
                url: text(members.get("url"))?,
                binding: text(binding).map_or("JSONRPC".into(), |name| name.to_ascii_uppercase().replace('-', "")),
                version: Version::parse(version.as_deref().unwrap_or(unstated_version)).ok(),
                tenant: text(members.get("tenant")),
            })
        };
        let listed = |name: &str| self.members.get(name).and_then(Value::as_array).into_iter().flatten();
        let current = listed("supportedInterfaces").filter_map(|entry| read(entry.as_object()?, "1.0"));
        let additional = listed("additionalInterfaces").filter_map(|entry| read(entry.as_object()?, "0.3"));
        current.chain(read(&self.members, "0.3")).chain(additional).collect()
    }
}

fn tidy(members: Map<String, Value>) -> Map<String, Value> {
    fn tidy_value(value: Value) -> Value {
        match value {
            Value::Object(members) => Value::Object(tidy(members)),
            Value::Array(items) => items.into_iter().filter(|item| !item.is_null()).map(tidy_value).collect(),
            other => other,
        }
    }

    let present = members.into_iter().filter(|(_, value)| !value.is_null());
    present
        .map(|(name, value)| {
            let joined = name.replace('_', "");
            let name =
                STANDARD.iter().find(|known| known.eq_ignore_ascii_case(&joined)).map_or(name, |known| (*known).into());
            let value = if OPAQUE.contains(&name.as_str()) { value } else { tidy_value(value) };
            (name, value)
        })
        .collect()
}
