//! The commands about money. The doc comments are the help text.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::arguments::Options;
use super::connect::connect;
use super::output::{self, or};
use crate::admin::AdminClient;
use crate::broker::Reconciliation;
use crate::model::{Money, Period, Principal};
use crate::protocol::Text;
use crate::store::{Entry, EntryKind, Grain, LedgerQuery, Usage, UsageQuery};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Sum the charged calls by payer and agent, less refunds
    Usage {
        #[command(flatten)]
        filter: Filter,
        /// Only calls to this agent
        #[arg(long, value_name = "PRINCIPAL")]
        agent: Option<Principal>,
        /// Sum each day or month apart
        #[arg(long)]
        by: Option<Grain>,
    },
    /// List charges, credits and refunds, the newest first
    Ledger {
        #[command(flatten)]
        filter: Filter,
        /// How many to list at most
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Add to an organization's credit, or list the balances
    #[command(subcommand)]
    Credit(Credit),
    /// Give back a charge, or part of one, as a new entry
    Refund {
        /// The charge's id, from `legate ledger`
        entry: i64,
        /// [default: all that is left of it]
        #[arg(long)]
        amount: Option<Money>,
        #[arg(long)]
        note: Option<String>,
    },
    /// Print a signed statement of one organization's calls
    Statement {
        #[arg(value_parser = Principal::parse_org)]
        payer: Text,
        /// Such as 2027-01 [default: all]
        #[arg(long)]
        period: Option<Period>,
        /// Whose agents it called, if several organizations run agents here
        #[arg(long, value_name = "ORG", value_parser = Principal::parse_org)]
        payee: Option<Text>,
    },
    /// Verify another gateway's statement, and list each call on which the two disagree
    Reconcile { file: PathBuf },
}

#[derive(Args)]
pub(super) struct Filter {
    /// Only this organization's
    #[arg(long, value_name = "ORG", value_parser = Principal::parse_org)]
    payer: Option<Text>,
    /// Only in this time, in UTC: 2027-01, 2027-01-31 or 2027-01-01..2027-01-15
    #[arg(long)]
    period: Option<Period>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Subcommand)]
pub(super) enum Credit {
    /// Add credit. A negative amount takes some back
    #[command(allow_negative_numbers = true)]
    Add {
        #[arg(value_parser = Principal::parse_org)]
        org: Text,
        amount: Money,
        #[arg(long)]
        note: Option<String>,
    },
    /// List each organization's balance, and what it has spent this month
    List,
}

pub(super) async fn run(command: Command, options: &Options) -> Result<ExitCode> {
    let admin = connect(options)?;
    match command {
        Command::Usage { filter: Filter { payer, period, csv }, agent, by } => {
            usage(UsageQuery { payer, caller: None, agent, period, by }, csv, options).await
        }
        Command::Ledger { filter: Filter { payer, period, csv }, limit } => {
            let entries =
                admin.ask(admin.client.ledger(LedgerQuery { payer, period, limit, ..LedgerQuery::default() })).await?;
            table(
                options,
                csv,
                &entries,
                ["ENTRY", "TIME", "KIND", "PAYER", "CALLER", "AGENT", "AMOUNT", "REFUNDS", "NOTE"],
                ledger_row,
            )
        }
        Command::Credit(Credit::Add { org, amount, note }) => {
            let entry = admin.ask(admin.client.credit_add(org, amount, note)).await?;
            output::done(
                options,
                &entry,
                format_args!("Added {amount} to the credit of {}, as entry {}.", entry.payer, entry.id),
            )
        }
        Command::Credit(Credit::List) => {
            let header = ["ORG", "PREPAID", "BALANCE", "RESERVED", "THIS MONTH", "BUDGET", "CURRENCY"];
            output::list(options, &admin.ask(admin.client.credit_list()).await?, header, |account| {
                let (spending, prepaid) = (&account.spending, if account.prepaid { "yes" } else { "no" });
                let [balance, reserved, spent] =
                    [account.balance, spending.reserved, spending.spent_this_month].map(|amount| amount.to_string());
                [
                    account.org.to_string(),
                    prepaid.into(),
                    balance,
                    reserved,
                    spent,
                    or(spending.monthly_budget, ""),
                    account.currency.clone(),
                ]
            })
        }
        Command::Refund { entry, amount, note } => {
            let entry = admin.ask(admin.client.refund(entry, amount, note)).await?;
            output::done(
                options,
                &entry,
                format_args!("Refunded {} to {}, as entry {}.", entry.amount, entry.payer, entry.id),
            )
        }
        Command::Statement { payer, period, payee } => {
            output::json(&admin.ask(admin.client.statement(payer, payee, period.unwrap_or(Period::ALL))).await?)
        }
        Command::Reconcile { file } => {
            let text = std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let statement = serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .with_context(|| format!("{} is not a statement", file.display()))?;
            return show_reconciliation(&admin.ask(admin.client.reconcile(statement)).await?, options);
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn usage(query: UsageQuery, csv: bool, options: &Options) -> Result<()> {
    let (admin, has_periods) = (connect(options)?, query.by.is_some());
    let rows = admin.ask(admin.client.usage(query)).await?;
    let sums = |usage: &Usage| {
        [usage.payer.clone(), usage.agent.to_string(), usage.calls.to_string(), usage.amount.to_string()]
    };
    if !has_periods {
        return table(options, csv, &rows, ["PAYER", "AGENT", "CALLS", "AMOUNT"], sums);
    }
    table(options, csv, &rows, ["PERIOD", "PAYER", "AGENT", "CALLS", "AMOUNT"], |usage| {
        let [payer, agent, calls, amount] = sums(usage);
        [or(usage.period.as_ref(), ""), payer, agent, calls, amount]
    })
}

fn table<T: serde::Serialize, const N: usize>(
    options: &Options,
    csv: bool,
    items: &[T],
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if csv { output::csv(items, header, row) } else { output::list(options, items, header, row) }
}

fn ledger_row(Entry { id, time, kind, payer, caller, agent, amount, refunds, note, .. }: &Entry) -> [String; 9] {
    let kind = match kind {
        EntryKind::Charge => "charge",
        EntryKind::Credit => "credit",
        EntryKind::Refund => "refund",
    };
    let [caller, agent] = [caller, agent].map(|name| or(name.as_ref(), ""));
    [
        id.to_string(),
        time.to_string(),
        kind.into(),
        payer.to_string(),
        caller,
        agent,
        amount.to_string(),
        or(refunds.as_ref(), ""),
        or(note.as_ref(), ""),
    ]
}

fn show_reconciliation(found: &Reconciliation, options: &Options) -> Result<ExitCode> {
    let Reconciliation { flaws, agreed, their_total, our_total, differences } = found;
    if options.json {
        output::json(found)?;
    } else {
        flaws.iter().try_for_each(|flaw| output::line(format_args!("The statement does not hold: {flaw}.")))?;
        if !differences.is_empty() {
            output::list(
                options,
                differences,
                ["TIME", "CALLER", "AGENT", "THEIRS", "OURS", "THEIR ENTRY", "OUR ENTRY"],
                |call| {
                    let [caller, agent] = [&call.caller, &call.agent].map(|name| or(name.as_ref(), ""));
                    let [their_entry, our_entry] =
                        [&call.their_entry, &call.our_entry].map(|entry| or(entry.as_ref(), ""));
                    [
                        call.time.to_string(),
                        caller,
                        agent,
                        or(call.theirs, "none"),
                        or(call.ours, "none"),
                        their_entry,
                        our_entry,
                    ]
                },
            )?;
        }
        output::line(format_args!(
            "Calls that agree: {agreed}. That differ: {}. Their total is {their_total}, and ours {our_total}.",
            differences.len()
        ))?;
    }
    Ok(if flaws.is_empty() && differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
