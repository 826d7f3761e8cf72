//! Takes internal addresses out of a card, wherever its author wrote them.

use std::collections::HashSet;
use std::net::IpAddr;

use serde_json::{Map, Value};
use url::{Host, Url};

use super::{Interface, Presentation};
use crate::model::is_public_address;

const PRIVATE_SUFFIXES: [&str; 6] = [".localhost", ".local", ".internal", ".svc", ".lan", ".home.arpa"];
/// Links that are of no use once they point elsewhere.
const DROPPED_LINKS: [&str; 2] = ["iconUrl", "documentationUrl"];

pub(super) struct Hider<'a> {
    public_url: &'a str,
    private_hosts: HashSet<String>,
}

impl<'a> Hider<'a> {
    pub fn new(presentation: &Presentation<'a>, interfaces: &[Interface]) -> Self {
        let mut private_hosts: HashSet<_> = presentation.private_hosts.iter().flatten().cloned().collect();
        if presentation.private_hosts.is_some() {
            private_hosts.extend(interfaces.iter().filter_map(|interface| Some(host_of(&interface.url)?.to_string())));
        }
        Self { public_url: presentation.url, private_hosts }
    }

    pub fn hide_in_card(&self, card: &mut Map<String, Value>) {
        card.retain(|name, link| {
            !(DROPPED_LINKS.contains(&name.as_str()) && link.as_str().is_some_and(|link| self.is_internal(link)))
        });
        self.hide_in_members(card);
    }

    fn hide_in_members(&self, members: &mut Map<String, Value>) {
        // An extension's URI is its name: callers must repeat it exactly, and nobody dials it.
        members.iter_mut().filter(|(name, _)| *name != "uri").for_each(|(_, value)| self.hide(value));
    }

    fn hide(&self, value: &mut Value) {
        match value {
            Value::Object(members) => self.hide_in_members(members),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide(item)),
            Value::String(text) => *text = self.hide_in_text(text),
            _ => {}
        }
    }

    fn hide_in_text(&self, text: &str) -> String {
        let is_boundary = |c: char| c.is_whitespace() || "\"'`<>()".contains(c);
        let mut hidden = String::with_capacity(text.len());
        for piece in text.split_inclusive(is_boundary) {
            let word = piece.trim_end_matches(is_boundary).trim_end_matches(['.', ',', ';', '!', '?']);
            let scheme_end = word.find("://").unwrap_or(0);
            let start = word[..scheme_end].trim_end_matches(|c: char| c.is_ascii_alphabetic()).len();
            if self.is_internal(&word[start..]) {
                hidden.extend([&word[..start], self.public_url, &piece[word.len()..]]);
            } else {
                hidden.push_str(piece);
            }
        }
        hidden
    }

    fn is_internal(&self, address: &str) -> bool {
        let Some(host) = host_of(address) else { return false };
        self.private_hosts.contains(&host.to_string())
            || match host {
                Host::Ipv4(ip) => !is_public_address(IpAddr::V4(ip)),
                Host::Ipv6(ip) => !is_public_address(IpAddr::V6(ip)),
                Host::Domain(name) => {
                    // Without a scheme, `ratio:16` is only text.
                    let is_single_label = !name.contains('.') && (address.starts_with("http") || name == "localhost");
                    is_single_label || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
                }
            }
    }
}

/// The host of a URL, or of a bare `host:port`.
pub(super) fn host_of(address: &str) -> Option<Host> {
    if address.contains("://") {
        return Host::parse(Url::parse(address).ok()?.host_str()?).ok();
    }
    let (host, port) = address.split('/').next()?.rsplit_once(':')?;
    port.parse::<u16>().ok()?;
    // URL parsing would read the `10` of the time `10:30` as an IPv4 address.
    Host::parse(host).ok().filter(|parsed| parsed.to_string().eq_ignore_ascii_case(host))
}
