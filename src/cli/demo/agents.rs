//! The demo's sample agents. They use only what the library offers to any program.

use futures_util::future::try_join_all;

use crate::protocol::AgentCard;
use crate::{Agent, AgentError, Outcome, Run, async_trait};

/// Asks its three delegates at once, and joins their answers.
pub(super) struct Coordinator;

/// Answers by a rule of thumb about the words of the message.
pub(super) struct Reviewer {
    name: &'static str,
    description: &'static str,
    review: fn(&str) -> String,
}

/// Hands every message on to another agent.
pub(super) struct Relay(pub &'static str);

pub(super) const SECURITY: Reviewer = Reviewer {
    name: "Security",
    description: "Finds risky words in a plan.",
    review: |plan| mentions(plan, &["password", "root", "public bucket"], "look again at", "no risk found"),
};

pub(super) const LICENSING: Reviewer = Reviewer {
    name: "Licensing",
    description: "Finds copyleft licences in a plan.",
    review: |plan| mentions(plan, &["agpl", "sspl"], "ask counsel about", "no copyleft licence named"),
};

pub(super) const PRICING: Reviewer = Reviewer {
    name: "Pricing",
    description: "Quotes for the servers in a plan.",
    review: |plan| {
        let servers: u32 = plan.split_whitespace().find_map(|word| word.parse().ok()).unwrap_or(1);
        format!("{servers} at 40 each is {} a month", u64::from(servers) * 40)
    },
};

fn mentions(plan: &str, words: &[&str], found: &str, otherwise: &str) -> String {
    let named: Vec<_> = words.iter().copied().filter(|word| plan.to_lowercase().contains(word)).collect();
    if named.is_empty() { otherwise.into() } else { format!("{found}: {}", named.join(", ")) }
}

#[async_trait]
impl Agent for Coordinator {
    fn card(&self) -> AgentCard {
        AgentCard::new("Coordinator", "Has a plan checked for security, licences and cost.")
    }

    async fn run(&self, run: Run) -> Result<Outcome, AgentError> {
        let (plan, delegates) = (run.message.parts.to_text(), ["acme/security", "acme/licensing", "globex/pricing"]);
        let answers = try_join_all(delegates.map(|agent| run.delegate(agent, plan.as_str()))).await?;
        let lines: Vec<_> =
            delegates.iter().zip(answers).map(|(agent, answer)| format!("{agent}: {}", answer.to_text())).collect();
        Ok(Outcome::Answer(lines.join("\n").into()))
    }
}

#[async_trait]
impl Agent for Reviewer {
    fn card(&self) -> AgentCard {
        AgentCard::new(self.name, self.description)
    }

    async fn run(&self, run: Run) -> Result<Outcome, AgentError> {
        Ok(Outcome::Answer((self.review)(&run.message.parts.to_text()).into()))
    }
}

#[async_trait]
impl Agent for Relay {
    fn card(&self) -> AgentCard {
        AgentCard::new("Relay", "Hands every message on.")
    }

    async fn run(&self, run: Run) -> Result<Outcome, AgentError> {
        let answer = run.delegate(self.0, run.message.parts.clone()).await;
        Ok(Outcome::Answer(answer.map_or_else(|refusal| refusal.to_string(), |answer| answer.to_text()).into()))
    }
}
