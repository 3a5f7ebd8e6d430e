//! Two runs on one page.

use std::io::{self, Write};

use maud::{Markup, html};

use super::frame::{self, legend};
use super::step::colour_of;
use crate::compare::{Change, Direction, GpuChange};
use crate::output::compare::{heading, remarks, rows, verdict};
use crate::output::escape::plain;
use crate::report::Report;
use crate::units::duration;

const SIDES: [&str; 2] = ["Before", "After"];

/// Each run comes with the name of its file.
pub fn write(change: &Change, runs: [(&str, &Report); 2], out: &mut dyn Write) -> io::Result<()> {
    let header = html! { @for (side, (file, report)) in SIDES.into_iter().zip(runs) {
        @let command = plain(&report.job.command.join(" "));
        p {
            b { (side) ": " (plain(file)) }
            span { (plain(&report.job.host)) ", " (duration(report.job.duration_s)) }
            code title=(command) { (command) }
        }
    } };
    let main = html! { @for gpu in &change.gpus { (section(gpu)) } };
    frame::write(
        &plain(&format!("{} and {}", runs[0].0, runs[1].0)),
        &header,
        &main,
        out,
    )
}

fn section(gpu: &GpuChange) -> Markup {
    let class = match gpu.verdict {
        Direction::Better | Direction::Same => "good",
        Direction::Unknown => "unsure",
        Direction::Worse => "bad",
    };
    let amount =
        |value: Option<f64>| value.map_or("not listed".to_owned(), |value| gpu.amount(value));
    html! { section {
        p.device { (gpu.label) }
        h1 { (gpu.headline()) ": " span.(class) { (verdict(gpu.verdict).1) } }
        @for remark in remarks(gpu) { p { (plain(&remark)) } }
        @if gpu.parts.len() > 1 { (parts(gpu)) }
        @if gpu.notable_functions().next().is_some() {
            h2 { "Functions " small { "the idle time under each, most grown first" } }
            table.functions {
                tr { th { "Function" } @for side in SIDES { th.figure { (side) } } th.figure { "Change" } th { "Line" } }
                @for each in gpu.notable_functions() { tr {
                    th { (plain(&each.function)) }
                    td.figure { (amount(each.before)) } td.figure { (amount(each.after)) }
                    td.figure.(if each.growth() > 0.0 { "bad" } else { "good" }) { (gpu.signed(each.growth())) }
                    td { code { (plain(&each.file)) ":" (each.line) } }
                } }
            }
        }
        h2 { "Causes" }
        table.causes {
            @let [what, before, after, change, evidence] = heading(gpu);
            tr { th { (what) } @for name in [before, after, change] { th.figure { (name) } } th { (evidence) } }
            @for [cause, before, after, change, evidence] in rows(gpu) { tr {
                th { (cause) } @for figure in [before, after, change] { td.figure { (figure) } } td { (plain(&evidence)) }
            } }
        }
    } }
}

/// The mean step of each run, to one scale.
fn parts(gpu: &GpuChange) -> Markup {
    let mut parts: Vec<_> = gpu.parts.iter().collect();
    parts.sort_by_key(|each| each.part);
    let times = |side: usize| {
        parts
            .iter()
            .map(move |each| [each.before, each.after][side])
    };
    let longest = times(0).sum::<f64>().max(times(1).sum()).max(f64::EPSILON);
    html! {
        h2 { "The mean step" }
        div.lanes { @for (side, name) in SIDES.into_iter().enumerate() {
            b { (name) }
            div.lane.parts.row { @for (each, time) in parts.iter().zip(times(side)) {
                @let told = format!("{} {}", each.part.name(), duration(time));
                i title={ (told) ", idle " (duration(each.idle[side])) }
                    style=(format!("width:{:.2}%;background:{}", 100.0 * time / longest, colour_of(each.part))) {
                    u style=(format!("width:{:.0}%", 100.0 * each.idle[side] / time.max(f64::EPSILON))) {}
                    (told)
                }
            } }
        } }
        (legend(parts.iter().map(|each| (each.part.name(), colour_of(each.part))).chain([("the GPU's idle share of the part", "var(--bad)")])))
    }
}
