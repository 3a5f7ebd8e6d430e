//! The report for a pull request or a CI summary.

use std::io::{self, Write};

use super::text::SMALLEST_SHOWN;
use super::{leaks, notes, plain, stories};
use crate::analysis::report::{Report, Verdict};
use crate::units::{duration, percent};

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

pub fn report(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    if report.gpus.is_empty() {
        let (what, why) = stories::nothing_seen(report);
        writeln!(out, "### {what}\n\n{why}\n")?;
    }
    if let Some((_, answer)) = stories::job_answer(report) {
        writeln!(out, "### {}\n", literal(&answer))?;
    }
    for group in stories::groups(report) {
        let gpu = group[0];
        let (title, (_, verdict)) = (
            literal(&stories::title(&group, report)),
            stories::verdict(gpu, report.capture.mode),
        );
        writeln!(
            out,
            "### {title} idle {} of {}: {verdict}\n",
            stories::idle_share(gpu),
            duration(gpu.window_s)
        )?;
        let idle_s = gpu.idle_s.unwrap_or(0.0);
        let causes = gpu
            .causes
            .iter()
            .filter(|each| each.seconds >= SMALLEST_SHOWN * idle_s);
        let rows = causes.map(|each| {
            let evidence = each.evidence.first().map_or("", |first| &first.summary);
            [
                literal(each.cause.name()),
                duration(each.seconds),
                percent(each.seconds, idle_s),
                literal(evidence),
            ]
        });
        if gpu.verdict != Verdict::Healthy {
            table(["Cause", "Time", "Share", "Evidence"], rows, out)?;
        }
        writeln!(out, "- **Device:** {}", literal(&gpu.name))?;
        for (label, lines) in notes::about_group(&group, report) {
            for line in lines {
                writeln!(out, "- **{label}** {}", literal(&line))?;
            }
        }
        writeln!(out)?;
    }
    let leaks = leaks::rows(report);
    if !leaks.is_empty() {
        table(
            [&leaks::heading(report), "Time", "Cost"],
            leaks.into_iter(),
            out,
        )?;
    }
    for warning in &report.capture.warnings {
        writeln!(out, "**Warning:** {}\n", literal(warning))?;
    }
    if let Some(cost) = notes::own_cost(report) {
        writeln!(out, "{}\n", literal(&cost))?;
    }
    Ok(())
}
