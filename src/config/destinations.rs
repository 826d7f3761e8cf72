//! Checks the destinations against each other, and finds each agent's.

use std::collections::BTreeMap;
use std::path::Path;

use super::channels::ChannelTables;
use super::file::AgentTable;
use super::problem::Source;
use super::{Destination, Problem, suggestion};
use crate::model::{Channel, Principal};

type Destinations = BTreeMap<Principal, Destination>;

pub(super) fn check(tables: ChannelTables, source: &Source<'_>, folder: &Path) -> Result<Destinations, Problem> {
    let mut all = Destinations::new();
    for (written, destination) in tables.into_destinations() {
        let service = destination.channel().name();
        let at = |setting, cause: &str| source.at(&["channels", service, &written, setting], cause);
        let name = written.parse().ok().filter(|name: &Principal| !name.org().is_empty());
        let name = name.ok_or_else(|| at("", "a destination's name has the form org/name"))?;
        if all.insert(name, destination.checked(folder).map_err(|(setting, cause)| at(setting, &cause))?).is_some() {
            return Err(at("", &format!("{written} is listed twice; each destination needs a name of its own")));
        }
    }
    for (name, destination) in &all {
        let address = destination.address();
        let is_same = |(other, its): &(&Principal, &Destination)| *other < name && its.address() == address;
        if let Some((other, _)) = all.iter().find(is_same).filter(|_| destination.channel() != Channel::Email) {
            let cause = format!("{other} is the same chat, so a reply could not be told to be for one of them");
            return Err(source.at(&["channels", destination.channel().name(), name.as_str()], cause));
        }
        let is_chat = |other: &&Principal| all.get(*other).is_some_and(|other| other.channel() != Channel::Email);
        if let Some(other) = destination.trusts().iter().find(|other| !is_chat(other)) {
            let cause = format!("trusts names {other}, which is no chat destination here{}", hint(&all, other));
            return Err(source.at(&["channels", destination.channel().name(), name.as_str(), "trusts"], cause));
        }
    }
    Ok(all)
}

/// For each outside channel that the agent may use: the destination that it names, or its organization's only one.
pub(super) fn of_agent(all: &Destinations, org: &str, table: &AgentTable) -> Result<Vec<(Channel, Principal)>, String> {
    if let Some(name) = table.destinations.iter().find(|name| name.org() != org || !all.contains_key(*name)) {
        return Err(format!("{name} is no destination of {org}{}", hint(all, name)));
    }
    let used = table.handoff.iter().copied().chain(table.escalate.iter().map(|rule| rule.to.channel()));
    let find = |channel: Channel| {
        let own = all.iter().filter(|(name, destination)| name.org() == org && destination.channel() == channel);
        let (named, others): (Vec<_>, _) =
            own.map(|(name, _)| name).partition(|name| table.destinations.contains(name));
        let service = channel.name();
        match if named.is_empty() { others } else { named }[..] {
            [only] => Ok((channel, only.clone())),
            [] => Err(format!("to hand off to {service}, add a table [channels.{service}.\"{org}/NAME\"]")),
            _ => Err(format!("{org} has several destinations on {service}; name one of them in destinations")),
        }
    };
    used.filter(|channel| channel.is_outside()).map(find).collect()
}

fn hint(all: &Destinations, name: &Principal) -> String {
    suggestion(name.as_str(), all.keys().filter(|other| *other != name).map(Principal::as_str))
}
