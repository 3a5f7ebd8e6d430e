//! One page that works offline. The verdict is plain HTML, and a script draws the rest from data.

mod data;

use std::io::{self, Write};

use super::stories::{self, Tone};
use super::text::SMALLEST_SHOWN;
use super::{leaks, notes, plain};
use crate::analysis::picture::Picture;
use crate::analysis::report::{GpuReport, Report, Verdict};
use crate::units::{duration, percent};

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 4] = [
    include_str!("common.js"),
    include_str!("timeline.js"),
    include_str!("flames.js"),
    include_str!("histograms.js"),
];
/// The page may load nothing and send nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

fn escaped(text: &str) -> String {
    [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ]
    .iter()
    .fold(plain(text), |text, (letter, entity)| {
        text.replace(*letter, entity)
    })
}

fn class_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Doubt => "doubt",
        Tone::Bad => "bad",
    }
}

pub fn write(report: &Report, pictures: &[Picture], out: &mut dyn Write) -> io::Result<()> {
    let (command, host) = (
        escaped(&report.job.command.join(" ")),
        escaped(&report.job.host),
    );
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>whyidle: {host}</title><style>{STYLE}</style></head><body>
<header><b>whyidle</b><code title="{command}">{command}</code><span>{host}, {}</span>
<button id="theme">Light / dark</button></header><main>"#,
        duration(report.job.duration_s)
    )?;
    if report.gpus.is_empty() {
        let (what, why) = stories::nothing_seen(report);
        writeln!(
            out,
            r#"<section><h1 class="doubt">{what}</h1><p>{}</p></section>"#,
            escaped(why)
        )?;
    }
    if let Some((tone, answer)) = stories::job_answer(report) {
        writeln!(
            out,
            r#"<section><h1 class="{}">{}</h1></section>"#,
            class_of(tone),
            escaped(&answer)
        )?;
    }
    let groups = stories::groups(report);
    for group in &groups {
        write_verdict(group, report, out)?;
    }
    for warning in &report.capture.warnings {
        writeln!(out, r#"<p class="warning">{}</p>"#, escaped(warning))?;
    }
    writeln!(out, "{}", include_str!("pictures.html"))?;
    write_money(&groups, report, out)?;
    if let Some(cost) = notes::own_cost(report) {
        writeln!(out, "<p>{}</p>", escaped(&cost))?;
    }
    // No `<` is left, so nothing in it can end the element.
    let data = serde_json::to_string(&data::of(pictures))?.replace('<', "\\u003c");
    writeln!(
        out,
        r#"</main><div id="tip" hidden></div><script id="data" type="application/json">{data}</script>"#
    )?;
    writeln!(out, "<script>{}</script></body></html>", SCRIPTS.concat())
}

fn write_verdict(group: &[&GpuReport], report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let gpu = group[0];
    let (tone, verdict) = stories::verdict(gpu, report.capture.mode);
    writeln!(
        out,
        r#"<section class="verdict"><p class="device">{} · {}</p><h1>Idle {} of {}: <span class="{}">{verdict}</span></h1>"#,
        escaped(&stories::title(group, report)),
        escaped(&gpu.name),
        stories::idle_share(gpu),
        duration(gpu.window_s),
        class_of(tone),
    )?;
    let idle_s = gpu.idle_s.unwrap_or(0.0);
    let causes = gpu
        .causes
        .iter()
        .filter(|each| gpu.verdict != Verdict::Healthy && each.seconds >= SMALLEST_SHOWN * idle_s);
    write!(out, r#"<div class="columns"><table class="causes">"#)?;
    for each in causes {
        let (name, share) = (each.cause.name(), percent(each.seconds, idle_s));
        writeln!(
            out,
            r#"<tr><th>{name}<td class="figure">{}<td class="figure">{share}<td><i class="bar" data-cause="{name}" style="width:{share}"></i>{}"#,
            duration(each.seconds),
            escaped(each.evidence.first().map_or("", |first| &first.summary)),
        )?;
    }
    let (advice, others): (Vec<_>, Vec<_>) = notes::about_group(group, report)
        .into_iter()
        .partition(|(label, _)| *label == "Try:");
    write!(out, r#"</table><ul class="advice">"#)?;
    for (gain, text) in advice
        .iter()
        .flat_map(|(_, lines)| lines)
        .filter_map(|line| line.split_once("  "))
    {
        let class = if gain == "1.0x" { "futile" } else { "" };
        writeln!(
            out,
            r#"<li class="{class}"><b>{gain}</b><span>{}</span>"#,
            escaped(text)
        )?;
    }
    write!(
        out,
        "</ul></div><details><summary>Steps, stalls, start-up and limits</summary><dl>"
    )?;
    for (label, lines) in others
        .iter()
        .filter(|(label, lines)| !lines.is_empty() && *label != "Use:")
    {
        let lines: Vec<_> = lines.iter().map(|line| escaped(line)).collect();
        writeln!(
            out,
            "<dt>{}<dd>{}",
            label.trim_end_matches(':'),
            lines.join("<br>")
        )?;
    }
    writeln!(out, "</dl></details></section>")
}

fn write_money(groups: &[Vec<&GpuReport>], report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write!(
        out,
        r#"<section><h2>Where the time goes <small>utilisation over the whole run, from flattering to honest</small></h2><div class="columns">"#
    )?;
    for group in groups {
        write!(
            out,
            r#"<table class="ladder"><caption>{}</caption>"#,
            escaped(&stories::title(group, report))
        )?;
        for (name, rung) in leaks::rungs(&group[0].utilization) {
            match rung.share.map(|share| percent(share, 1.0)) {
                Some(share) => writeln!(
                    out,
                    r#"<tr><th>{name}<td class="figure">{share}<td><i class="bar" style="width:{share}"></i>"#
                )?,
                None => writeln!(
                    out,
                    r#"<tr><th>{name}<td colspan="2" class="faint">unavailable: {}"#,
                    rung.unavailable.unwrap_or_default()
                )?,
            }
        }
        writeln!(out, "</table>")?;
    }
    let rows = leaks::rows(report);
    if !rows.is_empty() {
        write!(out, "<table><caption>{}</caption>", leaks::heading(report))?;
        for [name, time, cost] in rows {
            writeln!(out, r#"<tr><th>{name}<td class="figure">{time}<td>{cost}"#)?;
        }
        writeln!(out, "</table>")?;
    }
    writeln!(out, "</div></section>")
}
