//! The report's findings, on the page.

use maud::{Markup, html};

use super::frame::class_of;
use crate::output::escape::plain;
use crate::report::outline::{Note, Outline, Section};
use crate::units::percent;

pub fn draw(section: &Section, typical_step: Option<Markup>) -> Markup {
    html! {
        section.verdict {
            p.device { (plain(&section.title)) " · " (plain(&section.device)) }
            h1 {
                "Idle " (section.idle) " of " (section.window) ": "
                span.(class_of(section.tone)) { (section.verdict) }
            }
            ul.advice { @for note in &section.notes { @if let Note::Advice(advice) = note {
                @for each in advice {
                    li.futile[each.is_futile] {
                        b { (each.gain) }
                        span { (plain(&each.text)) @if let Some(line) = &each.line { code { (plain(line)) } } }
                    }
                }
            } } }
            @if let Some(step) = typical_step { (step) }
            @if !section.causes.is_empty() { (causes(section)) }
            details {
                summary { "Steps, stalls, start-up and limits" }
                dl { @for note in &section.notes { @if let Note::Lines(label, lines) = note {
                    dt { (label) }
                    dd { @for line in lines { div { (plain(line)) } } }
                } } }
            }
        }
    }
}

fn causes(section: &Section) -> Markup {
    html! {
        h2 { "Causes " small { "over the whole run" } }
        table.causes {
            tbody { @for row in section.causes.iter().chain(&section.smaller) {
                @let share = percent(row.share, 1.0);
                tr {
                    th { (row.name) } td.figure { (row.time) } td.figure { (share) }
                    td {
                        i.bar data-cause=(row.name) style={ "width:" (share) } {}
                        @if let Some(summary) = row.evidence.first() { (plain(summary)) }
                    }
                }
            } }
            tfoot { tr { th { "all idle time" } td.figure { (section.idle_time) } td.figure { "100%" } td {} } }
        }
    }
}

pub fn lost_time(outline: &Outline) -> Markup {
    html! {
        section {
            h2 { "Where the time goes " small { "utilisation over the whole run, by several measures" } }
            div.columns {
                @for section in &outline.sections { @for note in &section.notes {
                    @if let Note::Utilization(levels) = note { table.utilization {
                        caption { (plain(&section.title)) }
                        @for (name, level) in levels { tr {
                            th { (name) }
                            @match level {
                                Ok(share) => { td.figure { (share) } td { i.bar style={ "width:" (share) } {} } }
                                Err(reason) => { td.faint colspan="2" { "unavailable: " (plain(reason)) } }
                            }
                        } }
                    } }
                } }
                @if !outline.lost_time.is_empty() { table {
                    caption { (outline.lost_time_heading) }
                    @for [name, time, cost] in &outline.lost_time {
                        tr { th { (name) } td.figure { (time) } td { (cost) } }
                    }
                } }
            }
        }
    }
}
