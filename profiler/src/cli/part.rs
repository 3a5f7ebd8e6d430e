//! The flags that choose a part of a recording.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::input::{self, Reading};
use crate::recording::Part;
use crate::report::Report;
use crate::report::picture::Picture;
use crate::units::{duration, parse_duration, parse_offset};

/// `--to 2m` is meant to fit a recording that was made with `--duration 2m`.
const SLACK_S: f64 = 1.0;

#[derive(clap::Args)]
#[group(id = "part")]
pub struct Flags {
    /// Leave out what came before this time since the recording's start, such as 90s or 2m
    #[arg(long, value_name = "TIME", value_parser = parse_offset)]
    from: Option<Duration>,
    /// Leave out what came after this time since the recording's start
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
    /// Only these steps, counted from 0 and without the last: 100..200, 100.. or ..200
    #[arg(long = "steps", id = "step_range", value_name = "RANGE", value_parser = parse_steps, conflicts_with_all = ["from", "to"])]
    steps: Option<Range<Option<usize>>>,
}

fn parse_steps(text: &str) -> Result<Range<Option<usize>>, String> {
    const FORM: &str = "give a range of steps, such as 100..200, 100.. or ..200";
    let mut halves = ["..", ":", "-"]
        .into_iter()
        .filter_map(|mark| text.split_once(mark));
    let (first, last) = halves
        .next()
        .filter(|_| !text.trim().starts_with('-'))
        .ok_or(FORM)?;
    let number = |text: &str| match text.trim().replace('_', "") {
        empty if empty.is_empty() => Ok(None),
        digits => digits.parse().map(Some).map_err(|_| FORM),
    };
    match (number(first)?, number(last)?) {
        (first, Some(last)) if last <= first.unwrap_or(0) => {
            Err("the range holds no step, since its end is left out".to_owned())
        }
        (first, last) => Ok(first..last),
    }
}

impl Flags {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.steps.is_some()
    }

    pub fn analyse(&self, path: &Path, reading: Reading) -> Result<(Report, Option<Picture>)> {
        let (name, nanos) = (path.display(), |time: Duration| time.as_nanos() as u64);
        if let Some(steps) = &self.steps {
            ensure!(
                !path.exists() || path.is_file(),
                "`--steps` reads {name} twice, so it must be a regular file"
            );
            let edges = input::step_edges(path, &reading.hints)?;
            let count = edges.len().saturating_sub(1);
            ensure!(
                count > 0,
                "no steps were found in {name}. Use `--from` and `--to`"
            );
            let (first, last) = (steps.start.unwrap_or(0), steps.end.unwrap_or(count));
            ensure!(
                first < count && last <= count,
                "{name} has only steps 0..{count}"
            );
            let (from, to) = (Some(edges[first]), Some(edges[last]));
            return input::analyse_file(
                path,
                &Reading {
                    part: Part { from, to },
                    ..reading
                },
            );
        }
        if let (Some(from), Some(to)) = (self.from, self.to) {
            ensure!(from < to, "`--from` must come before `--to`");
        }
        let (from, to) = (self.from.map(nanos), self.to.map(nanos));
        let analysed = input::analyse_file(
            path,
            &Reading {
                part: Part { from, to },
                ..reading
            },
        )?;
        let job = &analysed.0.job;
        let [from_s, to_s] = [self.from, self.to].map(|time| time.map(|time| time.as_secs_f64()));
        if from_s
            .or(to_s)
            .is_some_and(|first| first < job.skipped_s - f64::from(f32::EPSILON))
        {
            bail!(
                "{name} starts {} into its job, as `--delay` asked",
                duration(job.skipped_s)
            );
        }
        if self.is_given()
            && (job.duration_s == 0.0 || to_s > Some(job.skipped_s + job.duration_s + SLACK_S))
        {
            let (whole, _) = input::analyse_file(path, &Reading::default())?;
            let end = duration(whole.job.skipped_s + whole.job.duration_s);
            bail!("{name} ends at {end}, so the range is not within it");
        }
        Ok(analysed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_of_steps_are_read_as_people_type_them() {
        for text in ["100..200", "100:200", "100-200", " 100 .. 2_00 "] {
            assert_eq!(parse_steps(text), Ok(Some(100)..Some(200)), "{text}");
        }
        assert_eq!(parse_steps("5.."), Ok(Some(5)..None));
        assert_eq!(parse_steps(":5"), Ok(None..Some(5)));
        for text in [
            "100",
            "-5",
            "5..5",
            "9..3",
            "1..=5",
            "1...5",
            "1k..2k",
            "1,000..2,000",
            "..0",
            "5:-1",
        ] {
            assert!(parse_steps(text).is_err(), "{text}");
        }
    }
}
