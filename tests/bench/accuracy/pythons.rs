//! Can each CPython's stacks and garbage collector be read?

use std::path::PathBuf;
use std::process::Command;

use whyidle_tests::{Rig, must_run};

use crate::{Section, headline, table};

pub fn run(interpreters: &[PathBuf], only: &str) -> Option<Section> {
    let mut rows = Vec::new();
    let mut readable = 0;
    for python in interpreters.iter().filter(|_| only.is_empty()) {
        let loading = Rig::default().train_without_torch(python, &[]);
        let names_function =
            loading.evidence("pipeline.preprocess")["functions"][0]["function"] == "augment_sample";
        let sees_collector = Rig::default()
            .train_without_torch(python, &["--collect"])
            .verdict()
            == "trainer.gc";
        readable += usize::from(names_function && sees_collector);
        let version = must_run(Command::new(python).arg("--version"))
            .trim()
            .to_owned();
        let word = |seen| if seen { "yes" } else { "no" }.to_owned();
        rows.push([version, word(names_function), word(sees_collector)]);
    }
    let result = format!("{readable} of {}", rows.len());
    (!rows.is_empty()).then(|| Section {
        headlines: vec![headline(
            "Python versions whose code is named",
            "all",
            &result,
            readable == rows.len(),
        )],
        details: format!(
            "### Python versions\n\n{}",
            table(
                ["Interpreter", "A worker's function", "Garbage collection"],
                &rows
            )
        ),
    })
}
