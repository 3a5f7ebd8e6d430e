//! One typical step: its parts, the GPU's lane and the threads' lanes.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::frame::legend;
use crate::analysis::steps::Part;
use crate::output::escape::plain;
use crate::report::picture::{Slice, TypicalStep};
use crate::timeline::{Span, seconds};
use crate::units::{counted, duration};

const HATCHING: &str = "var(--hatching)";

/// Muted, so that none is taken for a cause's.
pub fn colour_of(part: Part) -> &'static str {
    ["#d6cdb8", "#b4c3d8", "#8b9cb8", "#aac4b6", "#cfd3da"][part as usize]
}

/// `number` is the GPU's place on the page.
pub fn draw(typical: &TypicalStep, label: &str, number: usize) -> Markup {
    let (step, idle) = (&typical.step, &typical.idle);
    let place = |span: Span| {
        let span = span.clip(step.span);
        let [left, width] = [span.start - step.span.start, span.len()]
            .map(|nanos| 100.0 * nanos as f64 / step.span.len().max(1) as f64);
        format!("left:{left:.2}%;width:{width:.2}%")
    };
    let told = |name: &str, span: Span| format!("{name} {}", duration(seconds(span.len())));
    let mut part_s = BTreeMap::new();
    for &(span, part) in &typical.parts {
        *part_s.entry(part).or_insert(0.0) += seconds(span.len());
    }
    let parts: Vec<_> = part_s
        .into_iter()
        .map(|(part, time)| {
            (
                format!("{} {}", part.name(), duration(time)),
                colour_of(part),
            )
        })
        .collect();
    let notable = idle
        .slices
        .iter()
        .flat_map(|slice| &slice.causes)
        .filter(|each| each.1 >= step.seconds / 1000.0);
    let causes: BTreeSet<_> = notable
        .map(|&(cause, _)| (cause.name(), cause.declared().colour))
        .collect();
    let runs = typical.lanes.iter().flat_map(|lane| &lane.runs);
    let states: BTreeSet<_> = runs.map(|&(_, state)| state).collect();
    html! { div.typical {
        h2 {
            "A typical step "
            small {
                a href={ "#gpu=" (number) "&step=" (step.number) } { "step " (step.number) }
                " at " (format!("{:.1}", seconds(step.span.start))) " s took " (duration(step.seconds))
                ", of which " (duration(step.idle_s)) " idle"
            }
        }
        div.lanes {
            @if parts.len() > 1 {
                span { "Parts" }
                div.lane.parts { @for &(span, part) in &typical.parts {
                    i title=(told(part.name(), span)) style={ (place(span)) ";background:" (colour_of(part)) } { (part.name()) }
                } }
            }
            b { (plain(label)) }
            div.lane.gpu {
                @for slice in &idle.slices { i title=(causes_of(slice)) style={ (place(slice.span)) ";background:" (stacked(slice)) } {} }
                @for &span in &idle.inferred { i.inferred style=(place(span)) {} }
            }
            @for lane in &typical.lanes {
                span { (plain(&lane.name)) " " (lane.tid) }
                div.lane { @for &(span, state) in &lane.runs { @if let Some(colour) = state.colour() {
                    i title=(told(state.name(), span)) style={ (place(span)) ";background:" (colour) } {}
                } } }
            }
        }
        @if typical.lanes_left_out > 0 { p.faint { (counted(typical.lanes_left_out as f64, "more worker")) } }
        @if parts.len() > 1 { div.key { "Parts" (legend(parts.iter().map(|(name, colour)| (name.as_str(), *colour)))) } }
        div.key {
            "GPU"
            (legend([("busy", "var(--ground)")].into_iter().chain(causes).chain(idle.inferred.first().map(|_| ("inferred from NVML", HATCHING)))))
        }
        div.key { "Threads" (legend(states.iter().map(|state| (state.name(), state.colour().unwrap_or("var(--ground)"))))) }
    } }
}

fn causes_of(slice: &Slice) -> String {
    let causes = slice
        .causes
        .iter()
        .map(|(cause, time)| format!("{} {}", cause.name(), duration(*time)));
    causes.collect::<Vec<_>>().join(", ")
}

/// A gradient with a band for each cause, as high as its share of the slice.
fn stacked(slice: &Slice) -> String {
    let (mut bands, mut reached) = (Vec::new(), 0.0);
    for (cause, time) in &slice.causes {
        reached += 100.0 * time / seconds(slice.span.len().max(1));
        bands.push(format!("{} 0 {reached:.0}%", cause.declared().colour));
    }
    bands.push("transparent 0".to_owned());
    format!("linear-gradient(to top,{})", bands.join(","))
}
