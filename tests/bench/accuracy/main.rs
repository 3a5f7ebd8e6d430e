//! How often whyidle is right. Run it with `cargo xtask bench accuracy`.
//!
//! It prints Markdown on standard output, and each run's progress on standard error.

mod families;
mod forecasts;
mod mixtures;
mod pythons;
mod real;
mod traces;
mod unprivileged;
mod verdicts;

use std::path::PathBuf;

use clap::Parser;
use whyidle_tests::faults::{REAL, REPORTED};
use whyidle_tests::{Headline, headline};

#[derive(Parser)]
struct Arguments {
    /// A folder of PyTorch profiler traces (*.json.gz) from real GPUs
    #[arg(long)]
    traces: Option<PathBuf>,
    /// Other interpreters whose stacks should be readable
    #[arg(long)]
    python: Vec<PathBuf>,
    /// Run only what has this in its name, or in its section's: real, reported, verdicts, mixtures, forecasts,
    /// traces, unprivileged, families, pythons
    #[arg(long, default_value = "")]
    only: String,
    /// Renew the recordings of real programs that the tests replay
    #[arg(long)]
    record: bool,
}

#[derive(Default)]
struct Section {
    headlines: Vec<Headline>,
    details: String,
}

fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> String {
    let line = |cells: String| format!("| {cells} |\n");
    let body: String = rows.iter().map(|row| line(row.join(" | "))).collect();
    format!("{}|{}\n{body}", line(heading.join(" | ")), "---|".repeat(N))
}

fn main() {
    let arguments = Arguments::parse();
    let only = arguments.only.as_str();
    let within = |section: &str| if section == only { "" } else { only };
    let sections = [
        real::run("Real programs", &REAL, within("real"), arguments.record),
        real::run("Public reports", &REPORTED, within("reported"), false),
        verdicts::run(within("verdicts")),
        mixtures::run(within("mixtures")),
        forecasts::run(within("forecasts")),
        arguments
            .traces
            .and_then(|folder| traces::run(&folder, within("traces"))),
        unprivileged::run(within("unprivileged"), arguments.record),
        families::run(within("families")),
        pythons::run(&arguments.python, within("pythons")),
    ];
    let sections: Vec<_> = sections.into_iter().flatten().collect();
    let headlines: Vec<_> = sections
        .iter()
        .flat_map(|section| section.headlines.clone())
        .collect();
    println!("{}\n", whyidle_tests::machine());
    print!("{}", table(["Measure", "Target", "Result"], &headlines));
    for section in sections {
        print!("\n{}", section.details);
    }
}
