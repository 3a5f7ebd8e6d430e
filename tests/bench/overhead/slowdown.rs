//! How much less work a job gets done under each profiler.
//!
//! On a shared machine, two runs of one job differ by far more than the effect that is sought. So both
//! halves of a pair are alive at once, and take turns of a few milliseconds while the other is frozen.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use whyidle_tests::training::Bed;
use whyidle_tests::{Background, Cgroup, Rig, confine, project_file, python, wait_for, workload};

use crate::interval::Interval;
use crate::{SETTLING, Section, headline};

const TURN: Duration = Duration::from_millis(20);
/// The first batches also load libraries and fill caches.
const WARM_UP: Duration = Duration::from_millis(1600);
const PAIR: Duration = Duration::from_secs(12);
/// Where the launch probes are off, a pair has to span their longest cycle.
const PAIR_WITH_DUTY_CYCLE: Duration = Duration::from_secs(32);
const PEERS_PAIR: Duration = Duration::from_secs(5);
/// Each peer takes part in one round out of this many, where the rounds are not multiplied.
const ROUNDS_PER_PEER: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Bare,
    Whyidle,
    FullDetail,
    Preload,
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
    /// The words before the interpreter, and after the script.
    fn words(self) -> (String, &'static str) {
        let [py_spy, traceml] =
            ["py-spy", "traceml"].map(|name| python().with_file_name(name).display().to_string());
        let whyidle = |flags| format!("{} run {flags} -o job.whyidle --", Rig::program().display());
        match self {
            Self::Bare => (String::new(), ""),
            Self::Whyidle => (whyidle("--mode ebpf"), ""),
            Self::FullDetail => (whyidle("--mode ebpf --detail full"), ""),
            Self::Preload => (whyidle("--mode preload"), ""),
            Self::Perf => (
                "perf record -q -g -N -B -e cpu-clock/freq=99/ -e sched:sched_switch -e sched:sched_waking -o perf.data --".to_owned(),
                "",
            ),
            Self::PySpy => (format!("{py_spy} record --subprocesses -o stacks.svg --"), ""),
            Self::Torch => (String::new(), "--inside torch"),
            Self::TraceMl => (format!("{traceml} run"), "--args --inside traceml"),
        }
    }
}

#[derive(Clone, Copy)]
enum Job<'a> {
    /// The arguments of `timed.py`.
    Timed(&'a str),
    /// A program of `tests/training`, and flags with which it does not end.
    Real(&'a str, &'a str),
}

/// A job with its profiler, and nothing else, in a cgroup.
struct Contender {
    _launcher: Background,
    cgroup: Cgroup,
    rig: Rig,
    is_real: bool,
}

impl Contender {
    fn start(name: &str, tool: Tool, job: Job) -> Self {
        const ENTER: &str = "ip link set lo up && echo $$ > $0/cgroup.procs && exec setarch --addr-no-randomize \"$@\"";
        let (cgroup, (mut before, mut after)) = (Cgroup::freezable(name), tool.words());
        let (rig, words, flags): (_, Vec<OsString>, _) = match job {
            Job::Timed(flags) => {
                let rig = Rig::default();
                std::fs::write(rig.path("progress"), [0; 16]).unwrap();
                // TraceML starts the interpreter itself.
                let interpreter = (tool != Tool::TraceMl).then(python);
                let words = interpreter.into_iter().chain([workload("timed.py")]);
                (rig, words.map(Into::into).collect(), flags)
            }
            Job::Real(program, flags) => {
                let bed = Bed::with_gpus(1);
                let mut words = bed.python(&[]);
                if let Some(profiler) = after.rsplit_once("--inside ").map(|(_, name)| name) {
                    let inside = project_file("tests/training/inside.py").into_os_string();
                    if tool == Tool::TraceMl {
                        let launcher = Path::new(&words.pop().unwrap()).with_file_name("traceml");
                        words.extend([launcher.into(), "run".into(), inside, "--args".into()]);
                        before.clear();
                    } else {
                        words.push(inside);
                    }
                    words.push(profiler.into());
                    after = "";
                }
                words.push(project_file(&format!("tests/training/{program}.py")).into());
                (bed.rig, words, flags)
            }
        };
        // TraceML's launcher listens on every address.
        let mut command = rig.command("unshare");
        command
            .args(["--net", "sh", "-c", ENTER])
            .arg(&cgroup.path)
            .args(before.split_whitespace())
            .args(words);
        command
            .args(after.split_whitespace().chain(flags.split(' ')))
            .env("PYTHONHASHSEED", "0");
        Self {
            _launcher: Background::start(command.stdout(Stdio::null())),
            cgroup,
            rig,
            is_real: matches!(job, Job::Real(..)),
        }
    }

    /// Of items and of steps. For a real program: the microseconds of work that it has given the GPU, and the seconds.
    fn counts(&self) -> [u64; 2] {
        if self.is_real {
            let state = std::fs::read(self.rig.path("driver/gpu0.state")).unwrap_or_default();
            let nanos: u64 = state.get(16..24).map_or(0, bytemuck::pod_read_unaligned);
            return [nanos / 1000, nanos / 1_000_000_000];
        }
        bytemuck::pod_read_unaligned(&std::fs::read(self.rig.path("progress")).unwrap())
    }

    fn progress(&self) -> u64 {
        self.counts()[0]
    }

    fn take_turn(&self) -> Duration {
        self.cgroup.freeze(false);
        let began = Instant::now();
        sleep(TURN);
        let length = began.elapsed();
        self.cgroup.freeze(true);
        length
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        for pid in self.cgroup.members() {
            // SAFETY: `kill` takes no pointers, and a frozen process keeps its id.
            unsafe { libc::kill(pid, libc::SIGKILL) };
        }
        self.cgroup.freeze(false);
    }
}

/// The items a second of the bare job, and of the profiled one.
fn race(job: Job, tool: Tool, length: Duration) -> [f64; 2] {
    let pair = [("-bare", Tool::Bare), ("-profiled", tool)]
        .map(|(name, tool)| Contender::start(name, tool, job));
    let mut is_ready = [false; 2];
    wait_for("both jobs to start", || {
        for (contender, is_ready) in pair.iter().zip(&mut is_ready) {
            *is_ready = contender.counts()[1] > 0;
            contender.cgroup.freeze(*is_ready);
        }
        is_ready == [true; 2]
    });
    let warm_up = if matches!(tool, Tool::Whyidle | Tool::Preload) {
        SETTLING
    } else {
        WARM_UP
    };
    std::thread::scope(|scope| {
        scope
            .spawn(|| keep_time(&pair, warm_up, length))
            .join()
            .unwrap()
    })
}

/// It runs on the job's CPU, ahead of the job. Were that CPU free at a thaw, the profiler's threads
/// would wake there, which they do not beside a job that is never frozen.
fn keep_time(pair: &[Contender; 2], warm_up: Duration, length: Duration) -> [f64; 2] {
    confine(|cpus| &cpus[cpus.len() - 1..]);
    let parameters = libc::sched_param { sched_priority: 1 };
    // SAFETY: the parameters outlive the call, and id 0 is this thread.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const parameters) };
    assert_eq!(status, 0);
    for contender in pair
        .iter()
        .cycle()
        .take(warm_up.div_duration_f64(TURN) as usize)
    {
        contender.take_turn();
    }
    let (began, before) = (Instant::now(), pair.each_ref().map(Contender::progress));
    let mut times = [Duration::ZERO; 2];
    while began.elapsed() < length {
        for (time, contender) in times.iter_mut().zip(pair) {
            *time += contender.take_turn();
        }
    }
    [0, 1].map(|index| (pair[index].progress() - before[index]) as f64 / times[index].as_secs_f64())
}

/// Pads each item with as much work as gives this rate.
fn calibrate(name: &str, rate: Option<f64>) -> String {
    let job = |padding: f64| format!("{name} --padding {padding:.0}");
    let rounds = rate.into_iter().cycle().take(3);
    job(rounds.fold(10_000.0, |padding, rate| {
        padding
            * race(
                Job::Timed(&job(padding)),
                Tool::Bare,
                Duration::from_secs(2),
            )[0]
            / rate
    }))
}

pub fn of_flood(pairs: usize) -> Section {
    const JOB: &str = "ranges --step-ms 1 --kernels 2";
    let races: Vec<_> = (0..pairs)
        .map(|_| race(Job::Timed(JOB), Tool::Whyidle, PAIR))
        .collect();
    let ratios: Vec<_> = races
        .iter()
        .map(|[bare, profiled]| bare / profiled)
        .collect();
    let (own, rate) = (
        Interval::of(&ratios),
        races.iter().map(|[bare, _]| bare).sum::<f64>() / pairs as f64,
    );

    let rig = Rig::default();
    std::fs::write(rig.path("progress"), [0; 16]).unwrap();
    let mut run = rig.run();
    run.args(["timeout", "5"])
        .arg(python())
        .arg(workload("timed.py"));
    run.args(JOB.split(' ')).output().unwrap();
    let first_s = rig.report()["capture"]["probes_cpu_s"].as_f64().unwrap();
    let result = format!("{own} at {rate:.0} a second, after {first_s:.2} s in probes at first");
    let measure = "Slowdown of a job that marks 100,000 ranges a second";
    Section {
        rows: vec![headline(measure, "1%", &result, own.mean <= 1.0)],
        details: String::new(),
    }
}

/// Where two intervals overlap, neither tool has won.
fn beside(own: Interval, peer: Interval) -> &'static str {
    match own.mean - peer.mean {
        difference if difference.abs() <= own.margin + peer.margin => "within the noise",
        ..0.0 => "whyidle costs less",
        _ => "whyidle costs more",
    }
}

pub fn of_real_programs(pairs: usize) -> Section {
    let peers = &OTHERS[2..];
    let names: Vec<_> = peers.iter().map(|&(_, name)| name).collect();
    let mut details = format!(
        "Real programs beside other profilers\n\n| Program | {} |\n|{}\n",
        names.join(" | "),
        "---|".repeat(names.len() + 1)
    );
    let mut rows = Vec::new();
    for program in ["resnet", "trainer"] {
        let slowdown = |tool, pairs, length| {
            let ratio = |_| {
                let [bare, profiled] = race(Job::Real(program, "--steps 1000000"), tool, length);
                eprintln!("{program}: {:.4} times as fast", profiled / bare);
                bare / profiled
            };
            Interval::of(&(0..pairs).map(ratio).collect::<Vec<_>>())
        };
        let [own, _] = [
            (Tool::Whyidle, "the probes", 0.3),
            (Tool::Preload, "the preloaded library", 0.5),
        ]
        .map(|(tool, name, target)| {
            let own = slowdown(tool, pairs / 2, PAIR);
            let measure = format!("Slowdown of `{program}.py` with {name}");
            rows.push(headline(
                &measure,
                &format!("{target}%"),
                &own.to_string(),
                own.mean <= target,
            ));
            own
        });
        let _ = write!(details, "| `{program}.py` |");
        for &(tool, _) in peers {
            let peer = slowdown(tool, pairs.div_ceil(ROUNDS_PER_PEER).max(3), PEERS_PAIR);
            let _ = write!(details, " {peer}: {} |", beside(own, peer));
        }
        details.push('\n');
    }
    Section { rows, details }
}

pub fn measure(pairs: usize) -> Section {
    let jobs = [
        (
            "jpeg",
            "a JPEG DataLoader job that leaves a core free",
            0.4,
            None,
        ),
        (
            "launches",
            "a host-bound job at 10,000 launches a second",
            1.0,
            Some(10_000.0),
        ),
        (
            "files",
            "a job that reads 20,000 small cached files a second",
            1.0,
            Some(20_000.0),
        ),
    ];
    let names = OTHERS.map(|(_, name)| name).join(" | ");
    let mut details = format!(
        "Beside other profilers\n\n| Job | Items a second | whyidle | {names} |\n|{}\n",
        "---|".repeat(OTHERS.len() + 3)
    );
    let (mut rows, mut wins) = (Vec::new(), Vec::new());
    for (name, description, target, rate) in jobs {
        let job = calibrate(name, rate);
        // This job has the tightest target, and varies the most.
        let own_pairs = if name == "jpeg" { 3 * pairs } else { pairs };
        let (mut own, mut others, mut rate) = (Vec::new(), OTHERS.map(|_| Vec::new()), 0.0);
        for round in 0..own_pairs {
            let [bare, profiled] = race(
                Job::Timed(&job),
                Tool::Whyidle,
                if name == "launches" {
                    PAIR_WITH_DUTY_CYCLE
                } else {
                    PAIR
                },
            );
            own.push(bare / profiled);
            rate += bare / own_pairs as f64;
            eprintln!(
                "{job}: {bare:.1} a second bare, {:.4} times that under whyidle",
                profiled / bare
            );
            let stride = ROUNDS_PER_PEER * own_pairs / pairs;
            for index in (0..OTHERS.len()).filter(|index| index % stride == round % stride) {
                let [bare, profiled] = race(Job::Timed(&job), OTHERS[index].0, PEERS_PAIR);
                others[index].push(bare / profiled);
                eprintln!("  {:.4} under {}", profiled / bare, OTHERS[index].1);
            }
        }
        let (own, others) = (
            Interval::of(&own),
            others.map(|ratios| Interval::of(&ratios)),
        );
        wins.extend(
            others[1..]
                .iter()
                .map(|&peer| beside(own, peer) == "whyidle costs less"),
        );
        rows.push(headline(
            &format!("Slowdown of {description}"),
            &format!("{target}%"),
            &own.to_string(),
            own.mean <= target,
        ));
        let _ = writeln!(
            details,
            "| `{name}` | {rate:.0} | {own} | {} |",
            others.map(|peer| peer.to_string()).join(" | ")
        );
    }
    let won = wins.iter().filter(|&&wins| wins).count();
    rows.push(headline(
        "Against each peer on each job: lower, beyond the noise",
        "all",
        &format!("{won} of {}", wins.len()),
        won == wins.len(),
    ));
    Section { rows, details }
}
