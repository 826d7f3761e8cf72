//! The card that callers see: the agent's own words, with the gateway's addresses, security and capabilities.

use serde_json::{Map, Value, json};

use super::addresses::Hider;
use super::{AgentCard, as_text};

/// What describes the agent's own endpoint, and so is untrue of the gateway's.
const REPLACED: [&str; 13] = [
    "supportedInterfaces",
    "url",
    "preferredTransport",
    "additionalInterfaces",
    "protocolVersion",
    "protocolVersions",
    "securitySchemes",
    "securityRequirements",
    "security",
    "authentication",
    "signatures",
    "supportsAuthenticatedExtendedCard",
    "supportsExtendedAgentCard",
];

pub struct Presentation<'a> {
    /// The agent's address on the gateway.
    pub url: &'a str,
    /// The hosts at which the gateway dials the agent, if it is not for callers to know them.
    pub private_hosts: Option<Vec<String>>,
    /// The gateway's `host:port` and the agent's tenant, if gRPC is to be listed.
    pub grpc: Option<(&'a str, &'a str)>,
    /// Leaves out the fields of 0.3.
    pub strict: bool,
    pub admits_anonymous: bool,
    pub has_extended_card: bool,
}

impl AgentCard {
    pub fn served(&self, presentation: &Presentation<'_>) -> Value {
        let Presentation { url, strict, .. } = *presentation;
        let mut card = self.members.clone();
        card.retain(|name, _| !REPLACED.contains(&name.as_str()));
        let extensions = card.get_mut("capabilities").and_then(|all| all.as_object_mut()?.remove("extensions"));
        card.insert("capabilities".into(), json!({"streaming": true, "pushNotifications": true}));
        if presentation.has_extended_card {
            card["capabilities"]["extendedAgentCard"] = true.into();
        }
        if let Some(extensions) = extensions {
            card["capabilities"]["extensions"] = extensions;
        }
        fill_required(&mut card, url);
        Hider::new(presentation, &self.interfaces()).hide_in_card(&mut card);

        let interface = |url: &str, binding: &str, version: &str| json!({"url": url, "protocolBinding": binding, "protocolVersion": version});
        let mut interfaces = vec![interface(url, "JSONRPC", "1.0"), interface(url, "HTTP+JSON", "1.0")];
        if let Some((address, tenant)) = presentation.grpc {
            interfaces.push(interface(address, "GRPC", "1.0"));
            interfaces[2]["tenant"] = tenant.into();
        }
        if !strict {
            interfaces.push(interface(url, "JSONRPC", "0.3"));
            card.insert("url".into(), url.into());
            card.insert("preferredTransport".into(), "JSONRPC".into());
            card.insert("protocolVersion".into(), "0.3.0".into());
            card.extend(
                presentation.has_extended_card.then(|| ("supportsAuthenticatedExtendedCard".into(), true.into())),
            );
        }
        card.insert("supportedInterfaces".into(), interfaces.into());
        add_security(&mut card, presentation);
        Value::Object(card)
    }
}

/// Clients refuse a whole card for one missing field, and protobuf's JSON leaves out every empty one.
fn fill_required(card: &mut Map<String, Value>, url: &str) {
    let fill = |members: &mut Map<String, Value>, name: &str, default: Value| {
        members.entry(name).or_insert(default);
    };
    fill(card, "description", "".into());
    card.insert("version".into(), card.get("version").map_or("0".into(), as_text).into());
    fill(card, "defaultInputModes", json!(["text/plain"]));
    fill(card, "defaultOutputModes", json!(["text/plain"]));
    fill(card, "skills", json!([]));
    if let Some(Value::Object(provider)) = card.get_mut("provider") {
        fill(provider, "organization", "".into());
        fill(provider, "url", url.into());
    }
    for skill in card["skills"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        skill.retain(|name, _| name != "security" && name != "securityRequirements");
        ["id", "name", "description"].into_iter().for_each(|name| fill(skill, name, "".into()));
        fill(skill, "tags", json!([]));
    }
}

fn add_security(card: &mut Map<String, Value>, presentation: &Presentation<'_>) {
    let mut schemes = json!({
        "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}},
        "apiKey": {"apiKeySecurityScheme": {"location": "header", "name": "X-API-Key"}},
    });
    if !presentation.strict {
        let v0_3 = [("bearer", "type", "http"), ("bearer", "scheme", "Bearer")];
        let v0_3 = v0_3.into_iter().chain([
            ("apiKey", "type", "apiKey"),
            ("apiKey", "in", "header"),
            ("apiKey", "name", "X-API-Key"),
        ]);
        v0_3.for_each(|(scheme, name, value)| schemes[scheme][name] = value.into());
    }
    card.insert("securitySchemes".into(), schemes);
    if presentation.admits_anonymous {
        return;
    }
    let names = ["bearer", "apiKey"];
    card.insert(
        "securityRequirements".into(),
        names.iter().map(|name| json!({"schemes": {*name: {"list": []}}})).collect(),
    );
    if !presentation.strict {
        card.insert("security".into(), names.iter().map(|name| json!({*name: []})).collect());
    }
}
