//! The card that callers see: the agent's own words, with the gateway's addresses, security and capabilities.

use serde_json::{Map, Value, json};

use super::addresses::Hider;
use super::{AgentCard, as_text};
use crate::model::Money;

/// Names the price on a card, and the charge in a task's metadata.
pub const PRICE_EXTENSION: &str = "urn:legate:price:1";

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
    /// With its currency, unless calls are free.
    pub price: Option<(Money, &'a str)>,
    /// Beside keys, what is accepted from some caller.
    pub openid_issuer: Option<&'a str>,
    pub takes_certificates: bool,
    pub takes_signed_chains: bool,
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
        // A peer's price is what this gateway pays, not what its callers do.
        let mut extensions = extensions.and_then(|list| list.as_array().cloned()).unwrap_or_default();
        extensions.retain(|extension| extension["uri"] != PRICE_EXTENSION);
        extensions.extend(presentation.price.map(|(amount, currency)| {
            json!({"uri": PRICE_EXTENSION, "description": "The charge for each message.", "params": {"amount": amount, "currency": currency}})
        }));
        if !extensions.is_empty() {
            card["capabilities"]["extensions"] = extensions.into();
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
    let in_header = |name: &str| {
        (
            json!({"apiKeySecurityScheme": {"location": "header", "name": name}}),
            json!({"type": "apiKey", "in": "header", "name": name}),
        )
    };
    let openid = presentation.openid_issuer.map(|issuer| {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        (
            json!({"openIdConnectSecurityScheme": {"openIdConnectUrl": url}}),
            json!({"type": "openIdConnect", "openIdConnectUrl": url}),
        )
    });
    let certificate =
        || (json!({"mtlsSecurityScheme": {"description": "A client certificate."}}), json!({"type": "mutualTLS"}));
    let accepted = [
        (
            "bearer",
            Some((
                json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}}),
                json!({"type": "http", "scheme": "Bearer"}),
            )),
        ),
        ("apiKey", Some(in_header("X-API-Key"))),
        ("openId", openid),
        ("certificate", presentation.takes_certificates.then(certificate)),
        ("legateChain", presentation.takes_signed_chains.then(|| in_header("Legate-Chain"))),
    ];
    let mut schemes = Map::new();
    for (name, forms) in accepted {
        let Some((Value::Object(mut scheme), Value::Object(v0_3))) = forms else { continue };
        scheme.extend(v0_3.into_iter().filter(|_| !presentation.strict));
        schemes.insert(name.into(), scheme.into());
    }
    let names: Vec<_> = schemes.keys().cloned().collect();
    card.insert("securitySchemes".into(), schemes.into());
    if presentation.admits_anonymous {
        return;
    }
    card.insert(
        "securityRequirements".into(),
        names.iter().map(|name| json!({"schemes": {name: {"list": []}}})).collect(),
    );
    if !presentation.strict {
        card.insert("security".into(), names.iter().map(|name| json!({name: []})).collect());
    }
}
