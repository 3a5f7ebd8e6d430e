//! What whyidle costs. Run it with `cargo xtask bench overhead`.
//!
//! It prints Markdown on standard output, and each run's progress on standard error.

mod footprint;
mod interval;
mod neighbours;
mod real_driver;
mod reports;
mod slowdown;
mod watching;

use std::time::Duration;

use clap::Parser;
use whyidle_tests::{Headline, headline};

/// Until then whyidle costs what it does with `--detail full`.
const SETTLING: Duration = Duration::from_secs(6);

#[derive(Parser)]
struct Arguments {
    /// Run only this section
    #[arg(long)]
    only: Option<String>,
    /// Of each job with and without whyidle
    #[arg(long, default_value_t = 12)]
    pairs: usize,
}

/// Rows of the summary, and what goes under it.
pub struct Section {
    rows: Vec<Headline>,
    details: String,
}

fn main() {
    let Arguments { only, pairs } = Arguments::parse();
    let sections: [(&str, &dyn Fn() -> Section); 10] = [
        ("slowdown", &|| slowdown::measure(pairs)),
        ("real", &|| slowdown::of_real_programs(pairs)),
        ("driver", &real_driver::measure),
        ("flood", &|| slowdown::of_flood(pairs)),
        ("neighbours", &|| neighbours::settled(pairs)),
        ("attaching", &|| neighbours::just_attached(pairs)),
        ("footprint", &footprint::measure),
        ("reports", &reports::measure),
        ("trace", &reports::of_trace),
        ("watch", &watching::measure),
    ];
    let chosen = sections
        .iter()
        .filter(|(name, _)| only.as_deref().is_none_or(|only| only == *name));
    let results: Vec<_> = chosen.map(|(_, measure)| measure()).collect();
    println!(
        "{} The GPU is simulated.\n\n| Measure | Target | Result |\n|---|---|---|",
        whyidle_tests::machine()
    );
    for row in results.iter().flat_map(|section| &section.rows) {
        println!("| {} |", row.join(" | "));
    }
    for section in results.iter().filter(|section| !section.details.is_empty()) {
        println!("\n### {}", section.details.trim_end());
    }
}
