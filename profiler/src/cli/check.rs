//! `whyidle check`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::input::{self, Kind, Reading};
use super::{files, part};
use crate::compare::{self, Limits, Outcome, Selector};
use crate::output::{self, Format, compare as show};
use crate::units::parse_share;

const DEFAULT_MAX_IDLE: f64 = 0.10;
const DEFAULT_MAX_REGRESSION: f64 = 0.05;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, a saved JSON report, or a trace of the PyTorch profiler
    file: PathBuf,
    /// The most of the window that a GPU may idle [default: 10%, if there is no other limit]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_idle: Option<f64>,
    /// The same for a cause or a family, such as storage=5%; may be repeated
    #[arg(long, value_name = "CAUSE=SHARE", value_parser = parse_cause_limit)]
    max: Vec<(Selector, f64)>,
    /// An earlier recording or JSON report to compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline's a step may be [default: 5%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, requires = "baseline")]
    max_regression: Option<f64>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "OUT")]
    junit: Option<PathBuf>,
    /// Also write the results and the report as Markdown
    #[arg(long, value_name = "OUT")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    part: part::Flags,
}

fn parse_cause_limit(text: &str) -> Result<(Selector, f64), String> {
    let (name, share) = text
        .split_once(['=', ':'])
        .ok_or("give a cause and a share, such as storage=5%")?;
    let name = name.trim().trim_end_matches(".*").to_lowercase();
    if let Some(selector) = Selector::all().find(|selector| selector.name() == name) {
        return Ok((selector, parse_share(share)?));
    }
    let likeness = |selector: &Selector| {
        let after_dot = selector.name().rsplit('.').next().unwrap_or_default();
        [selector.name(), after_dot]
            .map(|known| strsim::normalized_damerau_levenshtein(known, &name))
            .into_iter()
            .fold(0.0, f64::max)
    };
    let closest = Selector::all().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    Err(match closest.filter(|closest| likeness(closest) >= 0.5) {
        Some(closest) => format!("there is no such cause. Did you mean `{}`?", closest.name()),
        None => "there is no such cause. The families are storage, pipeline, cpu, trainer, peer, demand and unknown".to_owned(),
    })
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let inputs: Vec<_> = std::iter::once(&arguments.file)
        .chain(&arguments.baseline)
        .map(PathBuf::as_path)
        .collect();
    for path in arguments.junit.iter().chain(&arguments.markdown) {
        files::check_output(path, &inputs)?;
    }
    let part = &arguments.part;
    let is_saved_report = |path| input::kind_of(path) == Some(Kind::SavedReport);
    ensure!(
        !(part.is_given() && is_saved_report(&arguments.file)),
        "a saved report cannot be cut to a range. Give the recording, or save the report with the same range"
    );
    // A baseline that is a saved report was cut when it was saved.
    let read = |path| {
        if part.is_given() && !is_saved_report(path) {
            Ok(part.analyse(path, Reading::default())?.0)
        } else {
            input::read_report(path)
        }
    };
    let run = read(&arguments.file)?;
    let baseline = arguments.baseline.as_deref().map(read).transpose()?;
    let has_other_limit = baseline.is_some() || !arguments.max.is_empty();
    let limits = Limits {
        idle: arguments
            .max_idle
            .or((!has_other_limit).then_some(DEFAULT_MAX_IDLE)),
        causes: arguments.max.clone(),
        regression: baseline.map(|baseline| {
            (
                baseline,
                arguments.max_regression.unwrap_or(DEFAULT_MAX_REGRESSION),
            )
        }),
    };
    let checks = compare::check(&run, &limits);
    files::write(None, true, |out| show::checks_as_text(&checks, out))?;
    if let Some(path) = &arguments.junit {
        files::write(Some(path), false, |out| show::checks_as_junit(&checks, out))?;
    }
    if let Some(path) = &arguments.markdown {
        files::write(Some(path), false, |out| {
            show::checks_as_markdown(&checks, out)?;
            if let Some(Ok(change)) = limits
                .regression
                .as_ref()
                .map(|(baseline, _)| compare::compare(baseline, &run))
            {
                show::change_as_markdown(&change, out)?;
            }
            output::write(&run, &[], Format::Markdown, out)
        })?;
    }
    Ok(match Outcome::of(&checks) {
        Outcome::Pass => 0,
        Outcome::Fail => 1,
        Outcome::CannotTell => 3,
    })
}
