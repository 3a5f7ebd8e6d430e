//! How long a report on a long recording takes, and in how much memory.

use std::fs::File;
use std::time::Instant;

use whyidle_tests::{Rig, generated, peak_megabytes};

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
        rows: rows.into(),
        details: String::new(),
    }
}
