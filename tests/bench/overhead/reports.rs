//! How long a report on a long recording takes, and in how much memory.

use std::fs::File;
use std::io::BufWriter;
use std::time::Instant;

use whyidle_tests::generated::Shape;
use whyidle_tests::{Headline, Rig, generated, generated_trace, peak_megabytes};

use crate::{Section, headline};

const ABOUT: f64 = 1.25;

pub fn measure() -> Section {
    let rig = Rig::default();
    let lengths = [
        (1, "an hour", "20 s, 500 MB"),
        (10, "ten hours", "ten times as long, about the same memory"),
    ];
    let mut hour = None;
    let rows = lengths.map(|(hours, length, target)| {
        let file = File::create(rig.path("job.whyidle")).unwrap();
        let records = generated::write(&file, hours * 3600).unwrap();
        file.sync_all().unwrap();
        let began = Instant::now();
        let memory =
            peak_megabytes(&mut rig.whyidle(&["report", "job.whyidle", "-o", "report.txt"]));
        let seconds = began.elapsed().as_secs_f64();
        let met = match hour.replace((seconds, memory)) {
            None => seconds <= 20.0 && memory <= 500.0,
            Some(hour) => seconds <= 10.0 * ABOUT * hour.0 && memory <= ABOUT * hour.1,
        };
        let result = format!(
            "{seconds:.1} s, {memory:.0} MB, for {} million records in {} MB",
            records / 1_000_000,
            file.metadata().unwrap().len() / 1_000_000
        );
        assert!(
            std::fs::read_to_string(rig.path("report.txt"))
                .unwrap()
                .contains("storage.disk")
        );
        headline(
            &format!("`report` on {length} of 8 GPUs and 64 workers, generated"),
            target,
            &result,
            met,
        )
    });
    Section {
        rows: rows
            .into_iter()
            .chain([
                of_closing(
                    &rig,
                    "2.55 million short threads",
                    255,
                    Shape {
                        short_threads: 10_000,
                        ..Shape::default()
                    },
                ),
                of_closing(
                    &rig,
                    "ten million files",
                    1000,
                    Shape {
                        new_files: 10_000,
                        ..Shape::default()
                    },
                ),
            ])
            .collect(),
        details: String::new(),
    }
}

pub fn of_trace() -> Section {
    let rig = Rig::default();
    let file = File::create(rig.path("trace.json")).unwrap();
    generated_trace::write(BufWriter::new(&file), 0, 8000, 40).unwrap();
    let began = Instant::now();
    let memory = peak_megabytes(&mut rig.whyidle(&["report", "trace.json", "-o", "report.txt"]));
    let gigabytes = file.metadata().unwrap().len() as f64 / 1e9;
    let result = format!(
        "{memory:.0} MB and {:.0} s, for {gigabytes:.1} GB with 2.4 million kernels",
        began.elapsed().as_secs_f64()
    );
    let row = headline(
        "`report` on a profiler's trace of 1 GB, generated",
        "500 MB",
        &result,
        memory <= 500.0,
    );
    Section {
        rows: vec![row],
        details: String::new(),
    }
}

fn of_closing(rig: &Rig, what: &str, seconds: u64, shape: Shape) -> Headline {
    generated::write_shaped(
        File::create(rig.path("job.whyidle")).unwrap(),
        seconds,
        shape,
    )
    .unwrap();
    let (_, memory) = rig.closing_report();
    headline(
        &format!("The closing report after {what}, generated"),
        "200 MB",
        &format!("{memory:.0} MB"),
        memory <= 200.0,
    )
}
