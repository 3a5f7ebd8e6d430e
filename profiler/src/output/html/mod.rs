//! Pages that work offline. Verdicts and the typical step are plain HTML, and scripts draw the rest from data.

mod change;
mod data;
mod frame;
mod step;
mod verdict;

use std::io::{self, Write};

use maud::{PreEscaped, html};

pub use change::write as change_as_html;

use super::escape::plain;
use crate::report::Report;
use crate::report::outline::{Outline, Section};
use crate::report::picture::Picture;
use crate::timeline::seconds;
use crate::units::duration;
use frame::class_of;

const PLOT_STYLE: &str = include_str!("uplot/uPlot.min.css");
const SCRIPTS: &str = concat!(
    "/* uPlot: ",
    include_str!("uplot/LICENSE"),
    "*/\n",
    include_str!("uplot/uPlot.iife.min.js"),
    include_str!("common.js"),
    include_str!("view.js"),
    include_str!("chain.js"),
    include_str!("timeline.js"),
    include_str!("steps.js"),
    include_str!("flames.js"),
    include_str!("histograms.js"),
    "followAddress();\n",
);

pub fn write(report: &Report, pictures: &[Picture], out: &mut dyn Write) -> io::Result<()> {
    let outline = Outline::of(report);
    // No `<` is left, so nothing in it can end the element.
    let data = serde_json::to_string(&data::of(pictures))?.replace('<', "\\u003c");
    let header = html! { @for picture in pictures {
        p {
            @if let Some(file) = &picture.recording { b { (plain(file)) } }
            span { (plain(&picture.host)) ", " (duration(seconds(picture.length))) }
            code title=(plain(&picture.command)) { (plain(&picture.command)) }
        }
    } };
    let typical_of = |section: &Section| {
        let alike = pictures
            .iter()
            .filter(|picture| picture.recording == section.recording);
        let mut gpus = alike.flat_map(|picture| &picture.gpus);
        let gpu = gpus.find(|gpu| gpu.uuid == section.uuid)?;
        let number = pictures
            .iter()
            .flat_map(|picture| &picture.gpus)
            .position(|each| std::ptr::eq(each, gpu))?;
        Some(step::draw(gpu.typical.as_ref()?, &gpu.label, number))
    };
    let main = html! {
        @if let Some((what, why)) = outline.nothing_seen {
            section { h1.unsure { (what) } p { (why) } }
        }
        @if let Some((tone, answer)) = &outline.answer {
            section { h1.(class_of(*tone)) { (plain(answer)) } }
        }
        @for section in &outline.sections { (verdict::draw(section, typical_of(section))) }
        @for warning in &outline.warnings { p.warning { (plain(warning)) } }
        (PreEscaped(include_str!("pictures.html")))
        (verdict::lost_time(&outline))
        @if let Some(cost) = &outline.own_cost { p { (cost) } }
        div #tip hidden {}
        style { (PreEscaped(PLOT_STYLE)) }
        script #data type="application/json" { (PreEscaped(data)) }
        script { (PreEscaped(SCRIPTS)) }
    };
    frame::write(&plain(&report.job.host), &header, &main, out)
}
