//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;

use super::arguments::Options;
use crate::model::Money;

pub(super) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub(super) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string()));
}

/// An agent's text. On a terminal it must not be able to move the cursor or set the title.
pub(super) fn content(text: &str) -> io::Result<()> {
    let mut out = io::stdout();
    if out.is_terminal() { out.write_all(harmless(text).as_bytes()) } else { out.write_all(text.as_bytes()) }?;
    out.flush()
}

fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub(super) fn json(value: &impl Serialize) -> Result<()> {
    Ok(line(serde_json::to_string_pretty(value)?)?)
}

/// Says that something was done: as `value` for programs, or else in a note.
pub(super) fn done(options: &Options, value: &impl Serialize, text: impl Display) -> Result<()> {
    if options.json {
        return json(value);
    }
    note(text);
    Ok(())
}

/// Prints a new credential alone, so that a script can take it. Only a person gets the note.
pub(super) fn credential(options: &Options, value: &impl Serialize, text: impl Display, secret: &str) -> Result<()> {
    if options.json {
        return json(value);
    }
    if io::stdout().is_terminal() {
        note(text);
    }
    Ok(line(secret)?)
}

pub(super) fn list<T: Serialize, const N: usize>(
    options: &Options,
    items: &[T],
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if options.json {
        return json(&items);
    }
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(items.iter().map(row)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{:width$}", cell.replace(char::is_control, " ")))
            .collect();
        line(cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// A spreadsheet would run a cell that begins like a formula, so any such that is no number gets a quote before it.
pub(super) fn csv<T, const N: usize>(items: &[T], header: [&str; N], row: impl Fn(&T) -> [String; N]) -> Result<()> {
    let as_text = |cell: String| {
        let is_formula = cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r'])
            && cell.parse::<Money>().is_err();
        if is_formula { format!("'{cell}") } else { cell }
    };
    let mut out = csv::Writer::from_writer(io::stdout());
    for row in [header.map(str::to_lowercase)].into_iter().chain(items.iter().map(|item| row(item).map(as_text))) {
        out.write_record(row).map_err(|cause| {
            if let csv::ErrorKind::Io(cause) = cause.into_kind() { cause } else { io::ErrorKind::Other.into() }
        })?;
    }
    Ok(out.flush()?)
}

pub(super) fn or(value: Option<impl Display>, otherwise: &str) -> String {
    value.map_or(otherwise.into(), |value| value.to_string())
}
