//! An agent's card: reading the agent's own, and writing the one that the gateway serves.

mod addresses;
mod flaws;
mod served;
mod signed;

use serde_json::{Map, Value};

pub use served::{PRICE_EXTENSION, Presentation};
pub use signed::{MOST_SIGNATURES, Signature, signed_form};

use super::{Binding, Version};

/// A card as its agent published it, with `null` members removed and the standard members in camel case.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentCard {
    members: Map<String, Value>,
}

/// One way to reach an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub url: String,
    /// `None` for a binding or a version that the gateway does not know.
    pub binding: Option<Binding>,
    pub version: Option<Version>,
    pub stated_binding: String,
    pub stated_version: String,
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
        let members = tidy(serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))?);
        if members.get("name").is_some_and(Value::is_string) { Ok(Self { members }) } else { Err(CardError::NoName) }
    }

    pub fn name(&self) -> &str {
        self.members.get("name").and_then(Value::as_str).unwrap_or_default()
    }

    /// Whether it declares a capability, such as `streaming`.
    pub fn can(&self, capability: &str) -> bool {
        self.members.get("capabilities").is_some_and(|capabilities| capabilities[capability] == true)
    }

    pub fn has_extended_card(&self) -> bool {
        let older_names = ["supportsAuthenticatedExtendedCard", "supportsExtendedAgentCard"];
        self.can("extendedAgentCard") || older_names.iter().any(|name| self.members.get(*name) == Some(&true.into()))
    }

    pub fn is_signed(&self) -> bool {
        self.members.get("signatures").is_some_and(|signatures| signatures.get(0).is_some())
    }

    /// In the agent's order of preference.
    pub fn interfaces(&self) -> Vec<Interface> {
        let text =
            |value: Option<&Value>| value.and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned);
        let read = |members: &Map<String, Value>, unstated_version: &str| {
            let binding =
                ["protocolBinding", "transport", "preferredTransport"].iter().find_map(|name| members.get(*name));
            let stated_binding = text(binding).unwrap_or("JSONRPC".into());
            let stated = [members, &self.members].into_iter().find_map(|members| members.get("protocolVersion"));
            let stated_version = stated.map_or(unstated_version.into(), as_text);
            Some(Interface {
                url: text(members.get("url"))?,
                binding: Binding::parse(&stated_binding),
                version: Version::parse(&stated_version).ok(),
                stated_binding,
                stated_version,
                tenant: text(members.get("tenant")),
            })
        };
        let listed = |name: &str| self.members.get(name).and_then(Value::as_array).into_iter().flatten();
        let current = listed("supportedInterfaces").filter_map(|entry| read(entry.as_object()?, "1.0"));
        let additional = listed("additionalInterfaces").filter_map(|entry| read(entry.as_object()?, "0.3"));
        current.chain(read(&self.members, "0.3")).chain(additional).collect()
    }
}

/// People write a version as a number too.
fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn standard_name(name: &str) -> Option<&'static str> {
    let joined = name.replace('_', "");
    STANDARD.into_iter().find(|known| known.eq_ignore_ascii_case(&joined))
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
            let name = standard_name(&name).map_or(name, Into::into);
            let value = if OPAQUE.contains(&name.as_str()) { value } else { tidy_value(value) };
            (name, value)
        })
        .collect()
}
