//! The report for a terminal. Its first line is the answer.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::stories::Tone;
use super::{leaks, notes, stories};
use crate::analysis::report::{CauseReport, GpuReport, Mode, Report, Verdict};
use crate::units::{duration, percent};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBT: Style = AnsiColor::Yellow.on_default().bold();
const BAR: Style = AnsiColor::Cyan.on_default();

const BAR_WIDTH: usize = 14;
/// Smaller causes, as a share of the idle time, are summed into one line.
pub const SMALLEST_SHOWN: f64 = 0.01;
/// Further evidence is shown when it is at least this share of the idle time.
const SMALLEST_EVIDENCE: f64 = 0.10;

pub fn is_unsafe(letter: char) -> bool {
    let reorders_text = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    letter.is_control() || reorders_text
}

/// Spells out whatever a terminal would obey rather than show.
pub fn plain(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        if is_unsafe(letter) {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

pub fn report(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    if report.gpus.is_empty() {
        let (what, why) = stories::nothing_seen(report);
        writeln!(out, "{DOUBT}{what}{DOUBT:#}: {why}")?;
    }
    write_job(report, out)?;
    for (number, group) in stories::groups(report).iter().enumerate() {
        if number > 0 {
            writeln!(out)?;
        }
        write_group(group, report, out)?;
    }
    let leaks = leaks::rows(report);
    if !leaks.is_empty() {
        writeln!(out, "\n{BOLD}{}{BOLD:#}", leaks::heading(report))?;
    }
    for [name, time, cost] in leaks {
        writeln!(
            out,
            "{}",
            format!("  {name:<26} {time:>15}   {cost}").trim_end()
        )?;
    }
    if let Some(cost) = notes::own_cost(report) {
        writeln!(out, "\n{DIM}{cost}{DIM:#}")?;
    }
    if !report.capture.warnings.is_empty() {
        writeln!(out)?;
    }
    for warning in &report.capture.warnings {
        writeln!(out, "{DOUBT}warning{DOUBT:#}: {}", plain(warning))?;
    }
    Ok(())
}

/// With several ranks or nodes, the answer is which of them holds up the rest.
fn write_job(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    const MOST_NODES_SHOWN: usize = 8;
    if let Some((tone, answer)) = stories::job_answer(report) {
        let style = style_of(tone);
        writeln!(out, "{style}{}{style:#}\n", plain(&answer))?;
    }
    if report.nodes.len() > 1 {
        let shown = &report.nodes[..report.nodes.len().min(MOST_NODES_SHOWN)];
        let width = shown
            .iter()
            .map(|node| plain(&node.host).len())
            .max()
            .unwrap_or(0);
        for node in shown {
            writeln!(
                out,
                "  {BOLD}{:width$}{BOLD:#}  {}",
                plain(&node.host),
                stories::node(node)
            )?;
        }
        if report.nodes.len() > shown.len() {
            writeln!(
                out,
                "  {DIM}and {} faster{DIM:#}",
                report.nodes.len() - shown.len()
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn write_group(group: &[&GpuReport], report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let gpu = group[0];
    write_answer(
        gpu,
        &stories::title(group, report),
        report.capture.mode,
        out,
    )?;
    let idle_s = gpu.idle_s.unwrap_or(0.0);
    // A healthy job's few idle moments are nobody's fault.
    if gpu.verdict != Verdict::Healthy && !gpu.causes.is_empty() {
        writeln!(out)?;
        write_causes(&gpu.causes, idle_s, out)?;
    }
    writeln!(out)?;
    for (label, lines) in notes::about_group(group, report) {
        for (number, line) in lines.iter().enumerate() {
            let label = if number == 0 { label } else { "" };
            writeln!(out, "  {BOLD}{label:<9}{BOLD:#} {}", plain(line))?;
        }
    }
    Ok(())
}

fn write_answer(gpu: &GpuReport, title: &str, mode: Mode, out: &mut dyn Write) -> io::Result<()> {
    let (tone, verdict) = stories::verdict(gpu, mode);
    let (style, share) = (style_of(tone), stories::idle_share(gpu));
    writeln!(
        out,
        "{BOLD}{}{BOLD:#}  {}   {BOLD}idle {share}{BOLD:#} of {}   {style}{verdict}{style:#}",
        plain(title),
        plain(&gpu.name),
        duration(gpu.window_s),
    )
}

pub fn style_of(tone: Tone) -> Style {
    match tone {
        Tone::Good => GOOD,
        Tone::Doubt => DOUBT,
        Tone::Bad => BAD,
    }
}

fn write_causes(causes: &[CauseReport], idle_s: f64, out: &mut dyn Write) -> io::Result<()> {
    let (shown, small) =
        causes.split_at(causes.partition_point(|cause| cause.seconds >= SMALLEST_SHOWN * idle_s));
    let figures = |name: &str, seconds: f64| {
        format!(
            "{name:<19} {:>7} {:>4}",
            duration(seconds),
            percent(seconds, idle_s)
        )
    };
    for cause in shown {
        let figures = figures(cause.cause.name(), cause.seconds);
        let mut summaries = cause
            .evidence
            .iter()
            .enumerate()
            .filter(|(rank, each)| *rank == 0 || each.seconds >= SMALLEST_EVIDENCE * idle_s)
            .map(|(_, each)| plain(&each.summary));
        let first = summaries.next().unwrap_or_default();
        writeln!(
            out,
            "  {figures}  {BAR}{:<BAR_WIDTH$}{BAR:#}  {first}",
            bar(cause.seconds / idle_s)
        )?;
        for summary in summaries {
            writeln!(
                out,
                "{:indent$}{summary}",
                "",
                indent = figures.chars().count() + BAR_WIDTH + 6
            )?;
        }
    }
    let rest: f64 = small.iter().map(|cause| cause.seconds).sum();
    if rest >= SMALLEST_SHOWN / 2.0 * idle_s {
        writeln!(
            out,
            "  {DIM}{}{DIM:#}",
            figures(&format!("{} smaller", small.len()), rest)
        )?;
    }
    Ok(())
}

pub fn bar(share: f64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * (8 * BAR_WIDTH) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}
