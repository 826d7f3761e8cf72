//! Looks an agent over, as the gateway would reach it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::discovery::{choose_port, find_card};
use super::remote::RemoteAgent;
use super::{Behalf, Call, Endpoint, Fault, Supplies, Voucher};
use crate::config::{AgentConfig, Config, Remote};
use crate::model::{Pattern, Principal};
use crate::protocol::{Event, Interface, SendRequest, TaskState, Text};

const CAPABILITIES: [&str; 2] = ["streaming", "pushNotifications"];
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_POLL: Duration = Duration::from_millis(200);
const LONGEST_ANSWER: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// For an agent with replicas, one for each. Its own then has only `error`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    pub card_url: Option<String>,
    pub name: Option<String>,
    pub interfaces: Vec<Way>,
    pub capabilities: Vec<String>,
    pub signed: bool,
    /// How the gateway calls it.
    pub chosen: Option<Way>,
    /// What the gateway reads past, and other clients may not.
    pub warnings: Vec<String>,
    pub probe: Option<Probe>,
    /// Why the gateway cannot use it.
    pub error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Way {
    pub binding: String,
    pub version: String,
    pub url: String,
    pub tenant: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    /// `None` for a direct reply.
    pub state: Option<TaskState>,
    pub answer: String,
    pub millis: u64,
}

/// With `probe`, it also sends that text to the agent, or to each of its replicas.
pub async fn examine(config: &Config, entry: &AgentConfig, supplies: &Supplies, probe: Option<&str>) -> Report {
    let examine_one = async |remote: &Remote| {
        let mut report = Report::default();
        let examined = async {
            let agent = Arc::new(supplies.remote(config, entry, remote, &supplies.services(config))?);
            report.read_card(&agent).await?;
            match probe {
                Some(text) => report.send_probe(agent, entry, text).await,
                None => Ok(()),
            }
        };
        report.error = examined.await.err();
        report
    };
    match entry.location.replicas() {
        [] => Report {
            error: Some("it runs inside the gateway, so there is nothing to reach".into()),
            ..Report::default()
        },
        [only] => examine_one(only).await,
        all => {
            let named =
                async |remote: &Remote| Report { replica: Some(remote.name.to_string()), ..examine_one(remote).await };
            let replicas = join_all(all.iter().map(named)).await;
            let unusable = replicas.iter().filter(|report| report.error.is_some()).count();
            let error = (unusable > 0).then(|| format!("{unusable} of {} replicas cannot be used", all.len()));
            Report { replicas, error, ..Report::default() }
        }
    }
}

impl Report {
    async fn read_card(&mut self, agent: &RemoteAgent) -> Result<(), String> {
        let published = find_card(agent).await?;
        let card = published.card;
        let listed = |Interface { url, stated_binding, stated_version, tenant, .. }| Way {
            binding: stated_binding,
            version: stated_version,
            url,
            tenant,
        };
        (self.card_url, self.name) = (Some(without_query(&published.url)), Some(card.name().into()));
        self.interfaces = card.interfaces().into_iter().map(listed).collect();
        let capabilities = CAPABILITIES.into_iter().filter(|name| card.can(name));
        self.capabilities =
            capabilities.chain(card.has_extended_card().then_some("extendedAgentCard")).map(Into::into).collect();
        (self.signed, self.warnings) = (card.is_signed(), card.flaws(&published.json));
        if published.url.path().ends_with("/.well-known/agent.json") {
            self.warnings.push("the card is at agent.json; clients of 0.3 and later look for agent-card.json".into());
        }
        let (port, url) = choose_port(agent, &agent.trusted(card)?)?;
        let (binding, version) = (port.binding().as_str().into(), port.version().as_str().into());
        self.chosen = Some(Way { binding, version, url: without_query(&url), tenant: port.tenant });
        Ok(())
    }

    async fn send_probe(&mut self, agent: Arc<RemoteAgent>, entry: &AgentConfig, text: &str) -> Result<(), String> {
        // A signed call needs a caller, and the peer may admit only those that may call it here.
        let org = agent.signer.as_ref().map(|signer| signer.card_reader.clone()).unwrap_or_default();
        let caller =
            entry.inbound.iter().find_map(Pattern::exact).cloned().or_else(|| Principal::within(&org, "operator"));
        let voucher = caller
            .map(|caller| Arc::new(Voucher { org: caller.org().into(), caller: Some(caller), ..Voucher::default() }));
        let (behalf, began) = (Behalf { voucher, ..Behalf::default() }, Instant::now());
        let answered = tokio::time::timeout(PROBE_TIMEOUT, converse(&agent, behalf, text)).await;
        let (state, answer) =
            answered.map_err(|_| "the probe did not end within 60 seconds")?.map_err(|fault| match fault {
                Fault::Answered(error) => format!("the probe got error {}: {error}", error.code),
                Fault::Nonsense(cause) => format!("the answer to the probe is not A2A: {cause}"),
                other => format!("the probe failed: {other}"),
            })?;
        let millis = began.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        self.probe = Some(Probe { state, answer: answer.chars().take(LONGEST_ANSWER).collect(), millis });
        if let (Some(chosen), Ok(found)) = (&mut self.chosen, agent.discovered().await)
            && chosen.version != found.port.version().as_str()
        {
            chosen.version = found.port.version().as_str().into();
            self.warnings.push("the card says A2A 1.0, but the agent has only the methods of 0.3".into());
        }
        match state {
            Some(state @ (TaskState::Failed | TaskState::Canceled | TaskState::Rejected)) => {
                Err(format!("the probe's task is {state}"))
            }
            _ => Ok(()),
        }
    }
}

async fn converse(agent: &Arc<RemoteAgent>, behalf: Behalf, text: &str) -> Result<(Option<TaskState>, String), Fault> {
    let mut call = Call::Send { request: Box::new(SendRequest::new(text.into())), run: None };
    let (mut task, mut answer) = (Text::default(), String::new());
    loop {
        let mut exchange = agent.clone().call(call, behalf.clone());
        while let Some(event) = exchange.events.next().await.transpose()? {
            if matches!(event, Event::Task(_)) {
                answer.clear();
            }
            answer += &event.to_text();
            match (&event, event.status().map(|status| status.state)) {
                (Event::Message(_), _) if task.is_empty() => return Ok((None, answer)),
                (_, Some(state)) if state.ends_run() => return Ok((Some(state), answer)),
                _ => task = event.ids().0.into(),
            }
        }
        if task.is_empty() {
            return Err(Fault::empty());
        }
        tokio::time::sleep(PROBE_POLL).await;
        call = Call::Get { task: task.clone() };
    }
}

/// A query may hold a credential.
fn without_query(url: &Url) -> String {
    url[..Position::AfterPath].into()
}
