//! Samples Python stacks with py-spy. It never pauses the job, so a read may be torn and fail.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use py_spy::config::{LineNo, LockingStrategy};
use py_spy::{Config, Frame, PythonSpy, StackTrace};

use super::collector_flag::CollectorFlag;
use super::deep_stacks;
use super::family::{Family, Process};
use super::ids::Ids;
use super::inspector::{Inspector, News};
use super::open_files;
use super::pace::{Pace, Round};
use super::sources::Sources;
use crate::analysis::frameworks;
use crate::capture::rights::{Owner, as_owner_of};
use crate::capture::{mappings, now, read_clock, thread_cpu_ns};
use crate::recording::{Batch, PythonFrame, PythonSample, PythonStack, ThreadName};

const WITHOUT_PYTHON: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const FAILED_ATTACHES_WORTH_A_WARNING: u32 = 5;
const FAILED_READS_WORTH_A_WARNING: u32 = 100;
/// Both ends of a deeper stack are kept: they say what runs, and on whose behalf.
const DEEPEST_STACK: usize = 96;
/// On arm64 the thread pointer is at the end of what `pthread_self` points to.
const THREAD_POINTER_OFFSET: u64 = if cfg!(target_arch = "aarch64") {
    4096
} else {
    0
};
const MOST_FRESH_STACKS: usize = 10_000;
const MOST_FRESH_FRAMES: usize = 20_000;
/// Finding the threads' names means reading every module's, which takes milliseconds.
const NAMING_INTERVAL: Duration = Duration::from_secs(5);
const OPEN_FILES_INTERVAL: Duration = Duration::from_millis(250);

struct Interpreter {
    spy: PythonSpy,
    owner: Owner,
    collector: Option<CollectorFlag>,
    failures_in_a_row: u32,
}

enum Image {
    Unattached {
        failures: u32,
        wait: Duration,
        next_try: Instant,
    },
    Attached(Box<Interpreter>),
}

/// What a process was last found doing.
struct Latest {
    cpu_ns: u64,
    samples: Vec<PythonSample>,
    is_importing: bool,
    has_unnamed_thread: bool,
}

pub struct Stacks {
    pace: Pace,
    /// Of this thread, when its last round ended.
    paused_at_cpu_ns: u64,
    latest: HashMap<u32, Latest>,
    images: HashMap<u64, Image>,
    frames: Ids<Frame>,
    by_frames: Ids<Vec<u32>>,
    last_id: u32,
    sources: Sources,
    named: HashSet<u32>,
    next_naming: Instant,
    next_open_files: Instant,
}

impl Stacks {
    pub fn new() -> Self {
        // A torn read can make py-spy panic. That costs one sample, and must not reach the terminal.
        let (own_thread, usual) = (std::thread::current().id(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() != own_thread {
                usual(panic);
            }
        }));
        Self {
            pace: Pace::default(),
            paused_at_cpu_ns: 0,
            latest: HashMap::new(),
            images: HashMap::new(),
            frames: Ids::ageing_at(MOST_FRESH_FRAMES),
            by_frames: Ids::ageing_at(MOST_FRESH_STACKS),
            last_id: 0,
            sources: Sources::start(),
            named: HashSet::new(),
            next_naming: Instant::now(),
            next_open_files: Instant::now(),
        }
    }

    fn sample(&mut self, pid: u32, process: &Process, found: &mut Batch) {
        let Some(Image::Attached(interpreter)) = self.images.get_mut(&process.image) else {
            return;
        };
        let cpu_ns = clock_getcpuclockid(Pid::from_raw(pid as i32)).map_or(0, read_clock);
        if let Some(latest) = self
            .latest
            .get(&pid)
            .filter(|latest| latest.cpu_ns == cpu_ns && cpu_ns != 0)
        {
            let time = now();
            let again = |sample: &PythonSample| PythonSample {
                time,
                is_repeat: true,
                ..*sample
            };
            return found
                .python_samples
                .extend(latest.samples.iter().map(again));
        }
        let wants_names = self
            .latest
            .get(&pid)
            .is_some_and(|latest| latest.has_unnamed_thread)
            && Instant::now() >= self.next_naming;
        if wants_names {
            self.next_naming = Instant::now() + NAMING_INTERVAL;
        }
        let (before, traces) = (now(), interpreter.read(pid, wants_names));
        // py-spy first asks /proc about each thread, and reads the stacks last.
        let time = now() - (now() - before) / 4;
        let (traces, collecting) = match traces {
            Ok(read) => read,
            Err(error) => {
                interpreter.failures_in_a_row += 1;
                if interpreter.failures_in_a_row == FAILED_READS_WORTH_A_WARNING {
                    found.warnings.push(unreadable(&error));
                }
                return;
            }
        };
        interpreter.failures_in_a_row = 0;
        // Python's own note of a thread's id is missing before 3.11 and stale after a fork.
        let tid_of = |trace: &StackTrace| {
            let is_its = |&(&tid, &pointer): &(&u32, &u64)| match pointer {
                0 => trace.os_thread_id == Some(tid.into()),
                _ => (0..=THREAD_POINTER_OFFSET).contains(&pointer.wrapping_sub(trace.thread_id)),
            };
            process.threads.iter().find(is_its).map(|(&tid, _)| tid)
        };
        // The oldest thread comes last. Others that are not known yet have only just started.
        let first_thread = traces.iter().rposition(|trace| tid_of(trace).is_none());
        let mut frames = traces.iter().flat_map(|trace| &trace.frames);
        let mut latest = Latest {
            cpu_ns,
            samples: Vec::new(),
            is_importing: frames.any(|frame| frame.filename.contains("importlib._bootstrap")),
            has_unnamed_thread: false,
        };
        for (index, trace) in traces.into_iter().enumerate() {
            let tid = tid_of(&trace).or((Some(index) == first_thread).then_some(pid));
            if let Some(tid) = tid.filter(|_| !trace.frames.is_empty()) {
                if tid != pid && !self.named.contains(&tid) {
                    latest.has_unnamed_thread |= !wants_names && !is_relay(&trace);
                    self.named.extend(wants_names.then_some(tid));
                    let name = trace.thread_name.clone();
                    found
                        .thread_names
                        .extend(name.map(|name| ThreadName { tid, time, name }));
                }
                self.note_open_file(pid, &trace, found);
                let stack = self.record_stack(pid, trace.frames, found);
                latest.samples.push(PythonSample {
                    tid,
                    time,
                    stack,
                    collecting: collecting && trace.owns_gil,
                    is_repeat: false,
                });
            }
        }
        found.python_samples.extend(&latest.samples);
        self.latest.insert(pid, latest);
    }

    fn note_open_file(&mut self, pid: u32, trace: &StackTrace, found: &mut Batch) {
        const INNERMOST: usize = 8;
        let writes = |frame: &Frame| frameworks::writes_output(&frame.filename, &frame.name);
        if Instant::now() >= self.next_open_files && trace.frames.iter().take(INNERMOST).any(writes)
        {
            self.next_open_files = Instant::now() + OPEN_FILES_INTERVAL;
            found
                .open_files
                .extend(as_owner_of(pid, || open_files::written_last(pid)).flatten());
        }
    }

    fn record_stack(&mut self, pid: u32, mut frames: Vec<Frame>, found: &mut Batch) -> u32 {
        if frames.len() > DEEPEST_STACK {
            frames.drain(DEEPEST_STACK / 2..frames.len() - DEEPEST_STACK / 2);
        }
        let frame_id = |frame: Frame| {
            self.frames.get_or_define(frame, |frame| {
                self.last_id += 1;
                self.sources.note(pid, &frame.filename);
                found.python_frames.push(PythonFrame {
                    id: self.last_id,
                    function: frame.name.clone(),
                    file: frame.filename.clone(),
                    line: frame.line.max(0) as u32,
                });
                self.last_id
            })
        };
        let frames: Vec<_> = frames.into_iter().map(frame_id).collect();
        self.by_frames.get_or_define(frames, |frames| {
            self.last_id += 1;
            found.python_stacks.push(PythonStack {
                id: self.last_id,
                frames: frames.clone(),
            });
            self.last_id
        })
    }
}

impl Inspector for Stacks {
    fn learn(&mut self, news: &News, _: &Family, _: &mut Batch) {
        self.pace.detail = news.detail;
        for task in &news.tasks {
            self.named.remove(&task.tid);
        }
    }

    fn sample(&mut self, family: &Family, found: &mut Batch) -> Duration {
        let waking_ns = thread_cpu_ns() - self.paused_at_cpu_ns;
        self.images.retain(|&image, _| family.has_image(image));
        self.latest
            .retain(|pid, _| family.processes.contains_key(pid));
        for (&pid, process) in &family.processes {
            let image = self
                .images
                .entry(process.image)
                .or_insert(Image::Unattached {
                    failures: 0,
                    wait: FIRST_RETRY,
                    next_try: Instant::now() + FIRST_RETRY,
                });
            // Yama keeps a user from processes that are not its descendants, which is no news.
            let mut unsaid = Batch::default();
            image.try_to_attach(
                pid,
                if process.is_outsider {
                    &mut unsaid
                } else {
                    found
                },
            );
        }
        self.sources.collect(found);
        let started = thread_cpu_ns();
        for (&pid, process) in &family.processes {
            self.sample(pid, process, found);
        }
        self.paused_at_cpu_ns = thread_cpu_ns();
        if self.latest.is_empty() {
            self.pace.start_over();
            return WITHOUT_PYTHON;
        }
        let pause = self.pace.pause_after(&Round {
            end: Instant::now(),
            work: Duration::from_nanos(self.paused_at_cpu_ns - started + waking_ns),
            processes: self.latest.len(),
            is_starting_up: self.latest.values().all(|latest| latest.is_importing),
        });
        // Jittered, so that it cannot fall into step with a training loop.
        pause.mul_f64(0.5 + fastrand::f64())
    }

    fn age(&mut self) {
        self.frames.age();
        self.by_frames.age();
    }
}

impl Image {
    fn try_to_attach(&mut self, pid: u32, found: &mut Batch) {
        let Self::Unattached {
            failures,
            wait,
            next_try,
        } = self
        else {
            return;
        };
        if Instant::now() < *next_try {
            return;
        }
        *wait = LONGEST_RETRY.min(*wait * 2);
        *next_try = Instant::now() + *wait;
        if !has_python(pid) {
            return;
        }
        match Interpreter::attach(pid) {
            Ok(interpreter) => *self = Self::Attached(Box::new(interpreter)),
            Err(error) => {
                *failures += 1;
                if *failures == FAILED_ATTACHES_WORTH_A_WARNING {
                    found.warnings.push(unreadable(&error));
                }
            }
        }
    }
}

impl Interpreter {
    fn attach(pid: u32) -> Result<Self> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            lineno: LineNo::LastInstruction,
            full_filenames: true,
            collect_thread_names: false,
            ..Config::default()
        };
        let owner = Owner::of(pid).context("it has exited")?;
        let spy = owner.act(|| without_panic(|| PythonSpy::new(pid as i32, &config)))?;
        Ok(Self {
            collector: owner.act(|| CollectorFlag::find(&spy)),
            spy,
            owner,
            failures_in_a_row: 0,
        })
    }

    /// `pid` may be any fork of the process that was attached to, which saves attaching to each
    /// new worker. Also says whether the garbage collector is running.
    fn read(&mut self, pid: u32, with_names: bool) -> Result<(Vec<StackTrace>, bool)> {
        self.spy.config.collect_thread_names = with_names;
        self.spy.python_thread_names.clear();
        self.spy.pid = pid as i32;
        self.spy.process = remoteprocess::Process::new(self.spy.pid)?;
        let collecting = self.collector.is_some_and(|flag| flag.is_set(&self.spy));
        let traces = self
            .owner
            .act(|| match without_panic(|| self.spy.get_stack_traces()) {
                Err(error) if deep_stacks::is_needed(&error) => deep_stacks::read(&self.spy),
                read => read,
            });
        Ok((traces?, collecting))
    }
}

fn is_relay(trace: &StackTrace) -> bool {
    let mut frames = trace.frames.iter();
    frames.any(|frame| frameworks::relays(&frame.filename, &frame.name))
}

fn without_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(anyhow!("its memory made no sense")))
}

fn has_python(pid: u32) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("python") || mappings::has_library(pid, "libpython3")
}

fn unreadable(error: &anyhow::Error) -> String {
    format!(
        "Python stacks could not be read ({error}). Functions are not named, and loading, \
         checkpoints or garbage collection on the trainer's thread may count as trainer.compute. \
         whyidle reads CPython 3.10 to 3.14 with a GIL, where kernel.yama.ptrace_scope is 0 or 1"
    )
}
