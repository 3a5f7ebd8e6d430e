//! The advice that each cause declares, for each place in the code that has a real part in it.

use super::edit::{Advice, LEAST_GAIN};
use super::sites::{self, Site};
use super::{settings, wording};
use crate::analysis::aggregate::{Fix, Ranked};
use crate::analysis::classify::Cause;
use crate::analysis::findings::evidence::{CauseReport, Describer, Facts, trainers_wait};
use crate::analysis::findings::forecast::Forecaster;
use crate::analysis::findings::loaders::KnownLoader;
use crate::analysis::findings::source;
use crate::analysis::topology::Topology;

/// Ends of a range that are closer than this are one figure.
const WIDE: f64 = 1.1;

pub fn advise(
    topology: &Topology,
    forecaster: Forecaster,
    causes: &[CauseReport],
    loaders: &[KnownLoader],
    workers_help: bool,
) -> Vec<Advice> {
    let adviser = Adviser {
        topology,
        describer: Describer::new(topology, forecaster.0),
        forecaster,
        loaders,
        workers_help,
    };
    let ranked = forecaster.0.causes.ranked();
    let sizeable = ranked.iter().zip(causes).filter(|(each, report)| {
        forecaster.is_sizeable(each.seconds)
            && (each.cause == ranked[0].cause || !is_behind_nobody_seen(report))
    });
    sizeable
        .flat_map(|(ranked, report)| adviser.advise(ranked, report))
        .collect()
}

/// A little of that is the job's own threads, meeting by chance.
fn is_behind_nobody_seen(report: &CauseReport) -> bool {
    let facts = report.evidence.first().map(|evidence| &evidence.facts);
    matches!(facts, Some(Facts::Contender { name, own: false, .. }) if name.is_empty())
}

struct Adviser<'a> {
    topology: &'a Topology<'a>,
    describer: Describer<'a>,
    forecaster: Forecaster<'a>,
    loaders: &'a [KnownLoader<'a>],
    /// Then there is something better to try than replacing a library's code.
    workers_help: bool,
}

impl Adviser<'_> {
    fn advise(&self, ranked: &Ranked, report: &CauseReport) -> Vec<Advice> {
        let (cause, fix) = (ranked.cause, Fix::Remove(ranked.cause));
        let whole = self
            .forecaster
            .without(cause, 1.0)
            .filter(|_| !cause.declared().advice.is_empty());
        let (Some(whole), Some(evidence)) = (whole, report.evidence.first()) else {
            return Vec::new();
        };
        if whole < LEAST_GAIN {
            let text = format!(
                "Removing {} alone won't help: something else sets the pace",
                cause.name()
            );
            return vec![Advice {
                wont_help: true,
                ..Advice::new(text, fix, whole, cause, &evidence.summary)
            }];
        }
        let settings = match cause {
            Cause::PipelineRestart => settings::persistent(self.forecaster, self.loaders, evidence),
            Cause::TrainerTransfer => settings::pinned(whole, self.loaders, evidence),
            _ => Vec::new(),
        };
        if !settings.is_empty() {
            return settings;
        }
        let idle = |loader: &&KnownLoader| loader.totals.idle.get(&cause).copied().unwrap_or(0.0);
        let loader = self
            .loaders
            .iter()
            .max_by(|a, b| idle(a).total_cmp(&idle(b)));
        let mut advice = Vec::new();
        for site in sites::of(self.topology, ranked, loader) {
            let Some(each) = self.at_site(ranked, report, &site, loader, advice.is_empty()) else {
                continue;
            };
            let is_about_code = each.speedup < whole;
            advice.extend((each.speedup >= LEAST_GAIN).then_some(each));
            if !is_about_code {
                break;
            }
        }
        advice
    }

    fn at_site(
        &self,
        ranked: &Ranked,
        report: &CauseReport,
        site: &Site,
        loader: Option<&KnownLoader>,
        is_first: bool,
    ) -> Option<Advice> {
        let timeline = self.topology.timeline;
        let has_stacks = !timeline
            .samples
            .python(ranked.items[site.item].1.threads().first().copied()?)
            .is_empty();
        if ranked.cause.is_edited_in_place() && site.location.is_none() && has_stacks {
            return None;
        }
        let ((key, item), evidence) = (ranked.items[site.item], report.evidence.get(site.item)?);
        let subject = wording::Subject {
            cause: ranked.cause,
            evidence,
            code: site.code.clone(),
            thread: self.describer.who(key, item),
            wait: trainers_wait(item, &timeline.catalog),
            callees: site
                .location
                .iter()
                .flat_map(|at| source::callees_at(timeline, at))
                .collect(),
            loader: loader.map(|loader| loader.totals),
        };
        let (text, is_about_code) = wording::remedy(&subject)?;
        if is_about_code
            && site.is_librarys
            && self.workers_help
            && ranked.cause.declared().more_workers.is_some()
        {
            return None;
        }
        if site.is_librarys && ranked.cause == Cause::PipelineWait {
            return None;
        }
        let gain = |seconds| {
            // A lesser site cannot claim what a larger one has been promised.
            let share = if is_about_code || !is_first {
                seconds / ranked.seconds
            } else {
                1.0
            };
            self.forecaster.without(ranked.cause, share)
        };
        let (speedup, least, most) = (
            gain(site.seconds)?,
            gain(site.range[0])?,
            gain(site.range[1])?,
        );
        let advice = Advice {
            speedup_range: (most > least * WIDE).then_some([least, most]),
            ..Advice::new(
                text,
                Fix::Remove(ranked.cause),
                speedup,
                ranked.cause,
                &evidence.summary,
            )
        };
        let location = site.location.clone();
        // The words are about a limit of the machine's, and the line is only the loader that meets it.
        Some(match ranked.cause.family() {
            "cpu" => Advice { location, ..advice },
            _ => advice.at(location),
        })
    }
}
