//! The results of `check` and `diff`.

use std::io::{self, Write};

use anstyle::Style;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::escape::plain;
use super::markdown::{literal, table};
use super::text::{BAD, GOOD, WARNING};
use crate::compare::{Change, Check, Direction, GpuChange, Outcome, PartChange};

fn word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Pass => "PASS",
        Outcome::CannotTell => "CAN'T TELL",
        Outcome::Fail => "FAIL",
    }
}

pub fn checks_as_text(checks: &[Check], out: &mut dyn Write) -> io::Result<()> {
    for Check {
        name,
        outcome,
        message,
    } in checks
    {
        let style = match outcome {
            Outcome::Pass => GOOD,
            Outcome::CannotTell => WARNING,
            Outcome::Fail => BAD,
        };
        writeln!(
            out,
            "{style}{}{style:#}  {name}: {}",
            word(*outcome),
            plain(message)
        )?;
    }
    Ok(())
}

pub fn checks_as_markdown(checks: &[Check], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "## whyidle check: {}\n", word(Outcome::of(checks)))?;
    let row = |check: &Check| {
        [
            word(check.outcome).to_owned(),
            check.name.clone(),
            literal(&check.message),
        ]
    };
    table(["Result", "Check", "Measured"], checks.iter().map(row), out)
}

pub fn checks_as_junit(checks: &[Check], out: &mut dyn Write) -> io::Result<()> {
    let case = |check: &Check| {
        let mut status = match check.outcome {
            Outcome::Pass => TestCaseStatus::success(),
            Outcome::CannotTell => TestCaseStatus::non_success(NonSuccessKind::Error),
            Outcome::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        };
        // XML has no way to write these two.
        let message = plain(&check.message).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        status.set_message(&message);
        let mut case = TestCase::new(&check.name, status);
        case.set_classname("whyidle").set_system_out(message);
        case
    };
    let mut suite = TestSuite::new("whyidle");
    suite.add_test_cases(checks.iter().map(case));
    let mut report = quick_junit::Report::new("whyidle check");
    report.add_test_suite(suite);
    report.serialize(out).map_err(io::Error::other)
}

/// A cause, before, after, the difference and the evidence.
pub(super) fn rows(gpu: &GpuChange) -> impl Iterator<Item = [String; 5]> {
    gpu.notable_causes().map(|each| {
        let evidence = each.evidence.clone().unwrap_or_default();
        [
            each.cause.clone(),
            gpu.amount(each.before),
            gpu.amount(each.after),
            gpu.signed(each.after - each.before),
            evidence,
        ]
    })
}

pub(super) fn heading(gpu: &GpuChange) -> [&'static str; 5] {
    [
        if gpu.step.is_some() {
            "In each step"
        } else {
            "Of the window"
        },
        "Before",
        "After",
        "Change",
        "Evidence",
    ]
}

pub(super) fn verdict(direction: Direction) -> (Style, &'static str) {
    match direction {
        Direction::Better => (GOOD, "better"),
        Direction::Same => (GOOD, "no real change"),
        Direction::Worse => (BAD, "worse"),
        Direction::Unknown => (WARNING, "can't tell"),
    }
}

pub(super) fn remarks(gpu: &GpuChange) -> impl Iterator<Item = String> {
    let part = |each: &PartChange| {
        format!(
            "{} {}",
            each.part.name(),
            gpu.signed(each.after - each.before)
        )
    };
    let parts: Vec<_> = gpu.parts.iter().map(part).collect();
    [
        gpu.why.as_ref().map(|why| format!("Why: {why}")),
        (parts.len() > 1).then(|| format!("Parts: {}", parts.join(", "))),
        gpu.evaluation
            .as_ref()
            .map(|each| format!("Apart from the steps, {}", each.headline())),
    ]
    .into_iter()
    .flatten()
}

pub fn change_as_text(change: &Change, out: &mut dyn Write) -> io::Result<()> {
    for (number, gpu) in change.gpus.iter().enumerate() {
        let (style, word) = verdict(gpu.verdict);
        let gap = if number > 0 { "\n" } else { "" };
        writeln!(
            out,
            "{gap}{}  {}   {style}{word}{style:#}",
            gpu.label,
            gpu.headline()
        )?;
        for remark in remarks(gpu) {
            writeln!(out, "  {}", plain(&remark))?;
        }
        writeln!(out)?;
        for [cause, before, after, change, evidence] in
            std::iter::once(heading(gpu).map(str::to_owned)).chain(rows(gpu))
        {
            let line = format!("  {cause:<20} {before:>8} {after:>8} {change:>9}  {evidence}");
            writeln!(out, "{}", plain(line.trim_end()))?;
        }
    }
    Ok(())
}

pub fn change_as_markdown(change: &Change, out: &mut dyn Write) -> io::Result<()> {
    for gpu in &change.gpus {
        let (_, word) = verdict(gpu.verdict);
        writeln!(out, "### {}: {}, {word}\n", gpu.label, gpu.headline())?;
        for remark in remarks(gpu) {
            writeln!(out, "{}\n", literal(&remark))?;
        }
        let marked = rows(gpu).map(|[cause, before, after, change, evidence]| {
            [literal(&cause), before, after, change, literal(&evidence)]
        });
        table(heading(gpu), marked, out)?;
    }
    Ok(())
}
