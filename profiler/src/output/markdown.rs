//! The report for a pull request or a CI summary.

use std::io::{self, Write};

use super::escape::plain;
use super::notes;
use crate::report::outline::{CauseRow, Outline, Section};
use crate::units::percent;

/// A code span, in which GitHub makes no link, mention or markup of anything.
pub fn literal(text: &str) -> String {
    let text = plain(text);
    if text.trim().is_empty() {
        return String::new();
    }
    let longest_run = text
        .split(|letter| letter != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// The cells must be Markdown already.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "| {} |\n|{}", heading.join(" | "), "---|".repeat(N))?;
    for row in rows {
        // A backslash before the bar would undo its escape.
        let cells = row.map(|cell| cell.replace("\\|", "\\ |").replace('|', "\\|"));
        writeln!(out, "| {} |", cells.join(" | "))?;
    }
    writeln!(out)
}

pub fn report(outline: &Outline, out: &mut dyn Write) -> io::Result<()> {
    if let Some((what, why)) = outline.nothing_seen {
        writeln!(out, "### {what}\n\n{why}\n")?;
    }
    if let Some((_, answer)) = &outline.answer {
        writeln!(out, "### {}\n", literal(answer))?;
    }
    for section @ Section {
        idle,
        window,
        verdict,
        ..
    } in &outline.sections
    {
        writeln!(
            out,
            "### {} idle {idle} of {window}: {verdict}\n",
            literal(&section.title)
        )?;
        let cells = |row: &CauseRow| {
            let evidence = row.evidence.first().map_or("", String::as_str);
            [
                literal(&row.name),
                row.time.clone(),
                percent(row.share, 1.0),
                literal(evidence),
            ]
        };
        if !section.causes.is_empty() {
            table(
                ["Cause", "Time", "Share", "Evidence"],
                section.causes.iter().chain(&section.smaller).map(cells),
                out,
            )?;
        }
        writeln!(out, "- **Device:** {}", literal(&section.device))?;
        for (label, lines) in section.notes.iter().map(notes::lines) {
            for line in lines {
                writeln!(out, "- **{label}:** {}", literal(&line))?;
            }
        }
        writeln!(out)?;
    }
    if !outline.lost_time.is_empty() {
        table(
            [&outline.lost_time_heading, "Time", "Cost"],
            outline.lost_time.iter().cloned(),
            out,
        )?;
    }
    for warning in &outline.warnings {
        writeln!(out, "**Warning:** {}\n", literal(warning))?;
    }
    if let Some(cost) = &outline.own_cost {
        writeln!(out, "{}\n", literal(cost))?;
    }
    Ok(())
}
