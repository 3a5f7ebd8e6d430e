//! How much a process that is not profiled slows down while whyidle profiles a job beside it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};
use std::thread::sleep;
use std::time::Duration;

use whyidle_tests::{Background, Rig, python, signal, wait_for, workload};

use crate::interval::Interval;
use crate::{SETTLING, Section, headline};

const KINDS: [&str; 2] = ["a syscall-heavy", "a CUDA"];
/// Until the kernel has let go of one whyidle's probes.
const PROBES_REMOVAL: Duration = Duration::from_millis(50);

struct Trial {
    /// Of whyidle, all on the one job. Each is charged an equal part of the slowdown.
    copies: u32,
    delay: Duration,
    blocks: usize,
}

/// The cost of one copy is lost in the machine's drift.
const SETTLED: Trial = Trial {
    copies: 8,
    delay: SETTLING.saturating_add(Duration::from_millis(500)),
    blocks: 45,
};
const JUST_ATTACHED: Trial = Trial {
    copies: 1,
    delay: Duration::from_millis(250),
    blocks: 9,
};

/// The job runs throughout, so that the only difference within a pair is whyidle.
struct Node {
    neighbour: Background,
    answers: Lines<BufReader<ChildStdout>>,
    _job: Background,
    job_id: String,
    rig: Rig,
}

impl Node {
    fn start() -> Self {
        let rig = Rig::with_driver("gpus=2");
        let job = rig.start_job("--load sleep:50 --wait never --seconds 100000");
        let mut neighbour = Background::start(
            rig.command(python())
                .arg(workload("neighbour.py"))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        Self {
            answers: BufReader::new(neighbour.0.stdout.take().unwrap()).lines(),
            neighbour,
            _job: job,
            job_id: rig.wait_for_training(0).to_string(),
            rig,
        }
    }

    fn attach(&self, copy: u32) -> Background {
        let name = format!("{copy}.whyidle");
        let recording = self.rig.path(&name);
        let _ = std::fs::remove_file(&recording);
        let words = ["attach", "--mode=ebpf", "--pid", &self.job_id, "-o", &name];
        let mut command = self.rig.whyidle(&words);
        let whyidle = Background::start(command.stdout(Stdio::null()).stderr(Stdio::null()));
        // The file is there, empty, while the probes still load.
        wait_for("the recording", || {
            recording.metadata().is_ok_and(|file| file.len() > 0)
        });
        whyidle
    }

    /// One for each kind of work.
    fn times(&mut self, trial: &Trial, is_profiled: bool) -> Vec<f64> {
        let (copies, delay) = if is_profiled {
            (trial.copies, trial.delay)
        } else {
            (0, PROBES_REMOVAL * trial.copies)
        };
        let mut attached: Vec<_> = (0..copies).map(|copy| self.attach(copy)).collect();
        sleep(delay);
        let questions = self.neighbour.0.stdin.as_mut().unwrap();
        writeln!(questions, "{}", trial.blocks).unwrap();
        let answer = self.answers.next().unwrap().unwrap();
        for whyidle in &attached {
            signal(whyidle.0.id() as i32, libc::SIGINT);
        }
        for whyidle in &mut attached {
            assert!(whyidle.0.wait().unwrap().success());
        }
        let times = answer.split(' ').map(|seconds| seconds.parse().unwrap());
        times.collect()
    }

    fn slowdowns(&mut self, trial: &Trial, pairs: usize) -> [Interval; 2] {
        let mut ratios = [Vec::new(), Vec::new()];
        for round in 0..pairs {
            let mut times =
                [round % 2 == 1, round % 2 == 0].map(|is_profiled| self.times(trial, is_profiled));
            times.rotate_left(round % 2);
            eprintln!("{times:?}");
            for (kind, ratios) in ratios.iter_mut().enumerate() {
                let together = times[1][kind] / times[0][kind];
                ratios.push(together.powf(f64::from(trial.copies).recip()));
            }
        }
        ratios.map(|ratios| Interval::trimmed(&ratios))
    }
}

fn section(trial: &Trial, pairs: usize, when: &str, target: f64) -> Section {
    let slowdowns = Node::start().slowdowns(trial, pairs);
    let rows = KINDS.iter().zip(slowdowns).map(|(kind, slowdown)| {
        let measure = format!("Slowdown of {kind} neighbour {when}");
        headline(
            &measure,
            &format!("{target}%"),
            &slowdown.to_string(),
            slowdown.mean <= target,
        )
    });
    Section {
        rows: rows.collect(),
        details: String::new(),
    }
}

pub fn settled(pairs: usize) -> Section {
    section(&SETTLED, 4 * pairs, "that is not profiled", 0.3)
}

pub fn just_attached(pairs: usize) -> Section {
    section(&JUST_ATTACHED, 8 * pairs, "just after `attach`", 1.0)
}
