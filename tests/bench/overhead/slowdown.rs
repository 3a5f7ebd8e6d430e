//! How much longer a fixed amount of work takes under each profiler.

use std::ffi::OsString;
use std::fmt::Write;
use std::process::{Command, Stdio};

use whyidle_tests::{Background, Rig, python, signal, workload};

use crate::interval::Interval;
use crate::{Section, row};

/// The launch probes' cycle of look and rest is 4 or 8 s at these rates.
const RUN_S: f64 = 8.0;
const NEIGHBOURS_RUN_S: f64 = 0.5;
/// Each peer takes part in one round out of this many.
const ROUNDS_PER_PEER: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Bare,
    Whyidle,
    FullDetail,
    Perf,
    PySpy,
    Torch,
    TraceMl,
}

const OTHERS: [(Tool, &str); 5] = [
    (Tool::FullDetail, "whyidle `--detail full`"),
    (Tool::Perf, "`perf record`"),
    (Tool::PySpy, "py-spy"),
    (Tool::Torch, "`torch.profiler`"),
    (Tool::TraceMl, "TraceML"),
];

impl Tool {
    /// Add the words that follow `python`.
    fn python(self, rig: &Rig) -> Command {
        let beside_python = |name| python().with_file_name(name);
        let (program, words) = match self {
            Self::Bare | Self::Torch => return rig.command(python()),
            Self::Whyidle => (Rig::program(), "run --mode ebpf -o job.whyidle --"),
            Self::FullDetail => (
                Rig::program(),
                "run --mode ebpf --detail full -o job.whyidle --",
            ),
            Self::Perf => (
                "perf".into(),
                "record -q -g -N -B -e cpu-clock/freq=99/ -e sched:sched_switch -e sched:sched_waking -o perf.data --",
            ),
            Self::PySpy => (
                beside_python("py-spy"),
                "record --subprocesses -o stacks.svg --",
            ),
            Self::TraceMl => (beside_python("traceml"), "run"),
        };
        let mut command = rig.command(program);
        command
            .args(words.split(' '))
            .args((self != Self::TraceMl).then(python));
        command
    }
}

struct Job {
    rig: Rig,
    name: &'static str,
    steps: u64,
    padding: u64,
}

impl Job {
    /// Sizes the work so that a step takes `step_s` if that is given, and a run takes `run_s`.
    fn calibrated(name: &'static str, step_s: Option<f64>, run_s: f64) -> Self {
        let mut job = Self {
            rig: Rig::with_driver("gpus=2"),
            name,
            steps: 30,
            padding: 2000,
        };
        for step_s in step_s.into_iter().cycle().take(4) {
            job.padding =
                (job.padding as f64 * step_s * job.steps as f64 / job.time(Tool::Bare)) as u64;
        }
        job.steps = (job.steps as f64 * run_s / job.time(Tool::Bare)) as u64;
        job
    }

    fn time(&self, tool: Tool) -> f64 {
        let mut words: Vec<OsString> = vec![workload("timed.py").into()];
        words.extend((tool == Tool::TraceMl).then(|| "--args".into()));
        let inside = match tool {
            Tool::Torch => "torch",
            Tool::TraceMl => "traceml",
            _ => "",
        };
        let flags = format!(
            "{} --steps={} --padding={} --inside={inside}",
            self.name, self.steps, self.padding
        );
        words.extend(flags.split(' ').map(OsString::from));
        let _ = std::fs::remove_file(self.rig.path("seconds"));
        // py-spy fails when the job exits under it, which is after the timing.
        let output = tool.python(&self.rig).args(words).output().unwrap();
        let seconds = std::fs::read_to_string(self.rig.path("seconds"));
        seconds
            .unwrap_or_else(|_| panic!("{output:?}"))
            .parse()
            .unwrap()
    }
}

/// One pair, in an order that alternates from round to round. Gives both times, the bare one first.
fn pair(round: usize, mut time: impl FnMut(bool) -> f64) -> [f64; 2] {
    let profiled_first = round % 2 == 1;
    let [first, second] = [profiled_first, !profiled_first].map(&mut time);
    if profiled_first {
        [second, first]
    } else {
        [first, second]
    }
}

pub fn of_jobs(pairs: usize) -> Section {
    let jobs = [
        (
            "jpeg",
            "a JPEG DataLoader job that leaves a core free",
            "0.4%",
            None,
        ),
        (
            "launches",
            "a host-bound job at 10,000 launches a second",
            "1%",
            Some(500.0 / 10_000.0),
        ),
        (
            "files",
            "a job that reads 20,000 small cached files a second",
            "1%",
            Some(500.0 / 20_000.0),
        ),
    ];
    let names = OTHERS.map(|(_, name)| name).join(" | ");
    let mut details = format!(
        "Beside other profilers\n\n| Job | Steps a second | whyidle | {names} |\n|{}\n",
        "---|".repeat(OTHERS.len() + 3)
    );
    let (mut rows, mut wins) = (Vec::new(), Vec::new());
    for (name, description, target, step_s) in jobs {
        let job = Job::calibrated(name, step_s, RUN_S);
        let (mut own, mut others, mut bare_s) = (Vec::new(), OTHERS.map(|_| Vec::new()), 0.0);
        for round in 0..pairs {
            let [bare, profiled] = pair(round, |profiled| {
                job.time(if profiled { Tool::Whyidle } else { Tool::Bare })
            });
            own.push(profiled / bare);
            bare_s += bare;
            for index in
                (0..OTHERS.len()).filter(|index| index % ROUNDS_PER_PEER == round % ROUNDS_PER_PEER)
            {
                others[index].push(job.time(OTHERS[index].0) / bare);
            }
            eprintln!("{name}: {bare:.3} s bare, {profiled:.3} s under whyidle");
        }
        let (own, others) = (
            Interval::of(&own),
            others.map(|ratios| Interval::of(&ratios)),
        );
        wins.extend(
            others[1..]
                .iter()
                .map(|peer| own.mean <= peer.mean + peer.margin),
        );
        rows.push(row(
            &format!("Slowdown of {description}"),
            target,
            own.to_string(),
        ));
        let rate = (job.steps * pairs as u64) as f64 / bare_s;
        let _ = writeln!(
            details,
            "| `{name}` | {rate:.1} | {own} | {} |",
            others.map(|peer| peer.to_string()).join(" | ")
        );
    }
    let won = wins.iter().filter(|&&wins| wins).count();
    rows.push(row(
        "Against each peer on each job: lower, or inside its interval",
        "all",
        format!("{won} of {}", wins.len()),
    ));
    Section { rows, details }
}

/// The profiled job runs in both halves of a pair, so that the only difference is whyidle.
pub fn of_neighbours(pairs: usize) -> Section {
    let neighbours = [("syscalls", "a syscall-heavy"), ("bare_launches", "a CUDA")].map(
        |(name, description)| {
            let neighbour = Job::calibrated(name, None, NEIGHBOURS_RUN_S);
            let rig = &neighbour.rig;
            let beside = |profiled| {
                let _ = std::fs::remove_file(rig.path("training-0"));
                let mut job = if profiled { Tool::Whyidle } else { Tool::Bare }.python(rig);
                job.args(&Rig::light_job("--load sleep:50 --wait never --seconds 60")[1..]);
                let mut job = Background::start(job.stderr(Stdio::null()));
                let pid = rig.wait_for_training(0);
                std::thread::sleep(std::time::Duration::from_millis(500));
                let seconds = neighbour.time(Tool::Bare);
                signal(pid, libc::SIGKILL);
                if profiled {
                    signal(-(job.0.id() as i32), libc::SIGINT);
                    job.0.wait().unwrap();
                }
                seconds
            };
            let ratios: Vec<_> = (0..pairs)
                .map(|round| pair(round, beside))
                .map(|[bare, profiled]| profiled / bare)
                .collect();
            row(
                &format!("Slowdown of {description} neighbour that is not profiled"),
                "0.3%",
                Interval::of(&ratios).to_string(),
            )
        },
    );
    Section {
        rows: neighbours.into(),
        details: String::new(),
    }
}
