//! The demo's sample agents. They use only what the library offers to any program.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::protocol::{AgentCard, Artifact};
use crate::{Agent, AgentError, Outcome, Run, async_trait};

/// The agents answer a word at a time, as a model would.
const WORD_TIME: Duration = Duration::from_millis(20);

/// Asks its three delegates at once, and joins their answers.
pub(super) struct Coordinator;

/// Answers by a rule of thumb about the words of the message.
pub(super) struct Reviewer {
    name: &'static str,
    description: &'static str,
    review: fn(&str) -> String,
}

/// Asks where to deploy if it is not told, and fails on a Friday.
pub(super) struct Deployer;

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

pub(super) const SUPPORT: Reviewer = Reviewer {
    name: "Support",
    description: "Answers customers. It hands refunds to a person, and invoices to billing.",
    review: |question| {
        let answers = [
            ("password", "Choose Forgot password on the sign-in page, and follow the link that we send you."),
            ("status", "It is at status.acme.example, and lists every incident of the last 90 days."),
            ("hours", "We are here from 9:00 to 17:00 UTC, Monday to Friday."),
        ];
        let found = answers.into_iter().find(|(word, _)| question.to_lowercase().contains(word));
        found.map_or("I can help with passwords, status, hours, invoices and refunds.", |(_, answer)| answer).into()
    },
};

pub(super) const BILLING: Reviewer = Reviewer {
    name: "Billing",
    description: "Looks up invoices.",
    review: |question| {
        let number = question.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        number.map_or("Tell me the invoice's number.".into(), |number| {
            format!("Invoice {number} is at billing.acme.example/invoices/{number}.")
        })
    },
};

async fn say(run: &Run, text: &str) -> Result<Outcome, AgentError> {
    for word in text.split_inclusive(' ') {
        sleep(WORD_TIME).await;
        run.add_artifact(Artifact::new("answer", word)).await;
    }
    Ok(Outcome::Completed)
}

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
        say(&run, &(self.review)(&run.message.parts.to_text())).await
    }
}

#[async_trait]
impl Agent for Deployer {
    fn card(&self) -> AgentCard {
        AgentCard::new("Deployer", "Plans a rollout to staging or production.")
    }

    async fn run(&self, run: Run) -> Result<Outcome, AgentError> {
        let order = run.message.parts.to_text().to_lowercase();
        if order.contains("friday") {
            return Err("The release calendar has no slot on a Friday.".into());
        }
        match ["staging", "production"].into_iter().find(|place| order.contains(place)) {
            Some(place) => say(&run, &format!("Roll out to {place} in three steps: 1%, 25%, then all.")).await,
            None => Ok(Outcome::InputRequired("To staging or to production?".into())),
        }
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
