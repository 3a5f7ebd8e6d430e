//! The report for a terminal. Its first line is the answer.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{notes, stories};
use crate::analysis::Cause;
use crate::analysis::report::{CauseReport, GpuReport, Method, Mode, Report, Verdict};
use crate::units::{duration, percent};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBT: Style = AnsiColor::Yellow.on_default().bold();
const BAR: Style = AnsiColor::Cyan.on_default();

const BAR_WIDTH: usize = 14;
/// Smaller causes, as a share of the idle time, are summed into one line.
const SMALLEST_SHOWN: f64 = 0.01;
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
        write_nothing_seen(report, out)?;
    }
    write_job(report, out)?;
    for (number, group) in stories::groups(report).iter().enumerate() {
        if number > 0 {
            writeln!(out)?;
        }
        write_group(group, report, out)?;
    }
    if !report.capture.warnings.is_empty() {
        writeln!(out)?;
    }
    for warning in &report.capture.warnings {
        writeln!(out, "{DOUBT}warning{DOUBT:#}: {}", plain(warning))?;
    }
    Ok(())
}

fn write_nothing_seen(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let capture = &report.capture;
    let (what, why) = match capture.mode {
        _ if capture.device == "cpu" => ("trainer", "no process of the job kept working"),
        _ if capture.truncated => ("GPU work", "the recording ends before any"),
        Mode::Procfs => ("GPU work", "NVML shows none by the job"),
        Mode::Ebpf if capture.probes.is_empty() => (
            "GPU work",
            "the job never loaded the CUDA driver (libcuda.so.1). If it trains on the CPU, use `--device cpu`",
        ),
        Mode::Ebpf => (
            "GPU work",
            "the job loaded the CUDA driver but launched no kernel",
        ),
    };
    writeln!(out, "{DOUBT}No {what} seen{DOUBT:#}: {why}")
}

/// With several ranks or nodes, the answer is which of them holds up the rest.
fn write_job(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    const MOST_NODES_SHOWN: usize = 8;
    let straggler = report
        .straggler
        .as_ref()
        .map(|late| stories::straggler(late, report));
    match straggler.or_else(|| stories::slowest_node(&report.nodes)) {
        Some(answer) => writeln!(out, "{BAD}{}{BAD:#}\n", plain(&answer))?,
        None if report.nodes.len() > 1 => writeln!(
            out,
            "{BOLD}None of the {} nodes holds up the others{BOLD:#}\n",
            report.nodes.len()
        )?,
        None => {}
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
    let needs_naming = report.gpus.len() > 1 || report.job.attached || gpu.processes.len() > 1;
    let users = (
        "Used by:",
        Vec::from_iter(needs_naming.then(|| stories::users(group))),
    );
    for (label, lines) in std::iter::once(users).chain(notes::about(gpu)) {
        for (number, line) in lines.iter().enumerate() {
            let label = if number == 0 { label } else { "" };
            writeln!(out, "  {BOLD}{label:<9}{BOLD:#} {}", plain(line))?;
        }
    }
    Ok(())
}

fn write_answer(gpu: &GpuReport, title: &str, mode: Mode, out: &mut dyn Write) -> io::Result<()> {
    let (style, verdict) = match gpu.verdict {
        Verdict::Healthy if gpu.collective_wait_s >= notes::NOTABLE_SPINNING * gpu.window_s => {
            (DOUBT, "only looks busy")
        }
        Verdict::Healthy => (GOOD, "healthy"),
        Verdict::Starved(Cause::Unknown) => (DOUBT, Cause::Unknown.headline()),
        Verdict::Starved(cause) if mode == Mode::Procfs || gpu.method == Method::NvmlAlone => {
            (BAD, cause.family_headline())
        }
        Verdict::Starved(cause) => (BAD, cause.headline()),
    };
    let share = gpu.idle_s.map_or("an unknown share".to_owned(), |idle| {
        percent(idle, gpu.window_s)
    });
    writeln!(
        out,
        "{BOLD}{}{BOLD:#}  {}   {BOLD}idle {share}{BOLD:#} of {}   {style}{verdict}{style:#}",
        plain(title),
        plain(&gpu.name),
        duration(gpu.window_s),
    )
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

fn bar(share: f64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * (8 * BAR_WIDTH) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}
