//! What is wrong with a card as it was published. The gateway reads past all of it, and other clients may not.

use serde_json::Value;

use super::addresses::host_of;
use super::{AgentCard, OPAQUE, standard_name};
use crate::protocol::Binding;

const REQUIRED: [&str; 6] =
    ["description", "version", "capabilities", "defaultInputModes", "defaultOutputModes", "skills"];

impl AgentCard {
    /// `published` is the text that this card was read from.
    pub fn flaws(&self, published: &[u8]) -> Vec<String> {
        let mut flaws = Vec::new();
        spelling(&serde_json::from_slice(published).unwrap_or_default(), "", &mut flaws);
        let missing = REQUIRED.iter().filter(|name| !self.members.contains_key(**name));
        flaws.extend(missing.map(|name| format!("{name} is required, and missing")));
        for interface in self.interfaces() {
            let (url, version) = (&interface.url, &interface.stated_version);
            if interface.binding != Some(Binding::Grpc) && !url.contains("://") {
                flaws.push(format!("{url} is not a whole URL, with a scheme and a host"));
            } else if host_of(url).is_some_and(|host| ["0.0.0.0", "[::]"].contains(&host.to_string().as_str())) {
                flaws.push(format!("{url} is an address to listen on, and no client can dial it"));
            }
            if interface.version.is_none() {
                flaws.push(format!("{url} speaks A2A {version}, which the gateway does not"));
            } else if version.starts_with("1.0.") {
                flaws.push(format!("protocolVersion is {version}; it should have no patch number"));
            }
        }
        let requirements = self.members.get("securityRequirements").and_then(Value::as_array);
        let is_old_shape =
            |requirement: &Value| requirement.as_object().is_some_and(|members| members.values().any(Value::is_array));
        if requirements.into_iter().flatten().any(is_old_shape) {
            flaws.push(
                "securityRequirements has the shape of 0.3; in 1.0 each is {\"schemes\": {NAME: {\"list\": []}}}"
                    .into(),
            );
        }
        if let Err(cause) = super::signed_form(&Value::Object(self.members.clone())) {
            flaws.push(format!("a field has the wrong type: {}", cause.split(" at line ").next().unwrap_or_default()));
        }
        flaws.dedup();
        flaws
    }
}

fn spelling(value: &Value, path: &str, flaws: &mut Vec<String>) {
    for (name, member) in value.as_object().into_iter().flatten() {
        if member.is_null() {
            flaws.push(format!("{path}{name:.40} is null; a field with no value should be left out"));
        } else if let Some(standard) = standard_name(name).filter(|standard| standard != name) {
            flaws.push(format!("{path}{name} should be spelt {standard}"));
        }
        if !OPAQUE.contains(&name.as_str()) {
            spelling(member, &format!("{path:.200}{name:.40}."), flaws);
        }
    }
    value.as_array().into_iter().flatten().for_each(|item| spelling(item, path, flaws));
}
