//! Finds what is allowed but probably not meant, such as an edge that only one side allows.

use std::sync::Arc;

use super::problem::Source;
use super::{AgentConfig, Config, Kind, Problem, TokenSource, suggestion};
use crate::model::{Pattern, Principal};

pub(super) fn find(config: &Config, agents: &[&Arc<AgentConfig>], source: &Source<'_>) -> Vec<Problem> {
    let names = |patterns: &[Pattern], name: &Principal| patterns.iter().any(|pattern| pattern.matches(name));
    let mut warnings = Vec::new();
    if config.server.listen.ip().is_unspecified() && config.server.public_url.is_none() {
        warnings.push(
            source.at(&["server", "listen"], "set public_url, or cards will give an address that nobody can dial"),
        );
    }
    for (name, _) in
        config.orgs.iter().filter(|(_, org)| org.stripe_customer.is_some() && config.billing.stripe.is_none())
    {
        warnings.push(
            source
                .at(&["orgs", name, "stripe_customer"], "nothing is sent to Stripe until there is a [billing.stripe]"),
        );
    }
    for agent in agents {
        let name = &agent.name;
        let mut warn = |setting: &str, item: &str, cause: String| {
            warnings.push(source.at(&[agent.kind.table(), name.as_str(), setting, item], cause));
        };
        if let Some(remote) = agent.location.remote()
            && let Some(TokenSource::File(path)) = &remote.token
            && !path.exists()
        {
            warn("token", "", format!("{name} cannot be called until {} exists", path.display()));
        }
        for target in agent.outbound.iter().filter_map(|pattern| config.agents.get(pattern.exact()?)) {
            let other = &target.name;
            if !names(&target.inbound, name) {
                let written = target
                    .inbound
                    .iter()
                    .filter_map(Pattern::exact)
                    .filter(|given| !config.agents.contains_key(*given));
                let misspelt = super::problem::likely(name.as_str(), written.map(Principal::as_str));
                let hint = misspelt.map(|given| format!("; is {given} there meant to be {name}?")).unwrap_or_default();
                warn(
                    "outbound",
                    other.as_str(),
                    format!("{name} may call {other}, but the inbound of {other} does not name it{hint}"),
                );
            } else if let Some(cause) = closed_boundary(config, name.org(), other.org()) {
                warn("outbound", other.as_str(), format!("{name} cannot call {other}: {cause}"));
            }
        }
        for pattern in &agent.inbound {
            let sibling = pattern
                .exact()
                .and_then(|caller| config.agents.get(caller))
                .filter(|caller| caller.kind == Kind::Sibling);
            let cause = match (sibling, pattern) {
                (Some(caller), _) if !names(&caller.outbound, name) => {
                    Some(format!("the outbound of {pattern} does not name it"))
                }
                (None, Pattern::Exact(caller)) if !caller.is_anonymous() => {
                    closed_boundary(config, name.org(), caller.org())
                }
                (None, Pattern::Org(org)) => closed_boundary(config, name.org(), org),
                _ => None,
            };
            if let Some(cause) = cause {
                warn("inbound", &pattern.to_string(), format!("{name} admits {pattern}, but {cause}"));
            }
        }
        for target in agent.delegates.keys().filter(|target| !names(&agent.outbound, target)) {
            warn(
                "delegates",
                target.as_str(),
                format!("{name} has terms for {target}, but its outbound does not name it"),
            );
        }
    }
    warnings
}

fn closed_boundary(config: &Config, one: &str, other: &str) -> Option<String> {
    let (closed, to) = config.closed_side(one, other)?;
    let hint = if config.orgs.contains_key(to) {
        String::new()
    } else {
        suggestion(to, config.orgs.keys().map(AsRef::as_ref))
    };
    Some(format!("[orgs.{closed}] does not have {to} in federates_with{hint}"))
}
