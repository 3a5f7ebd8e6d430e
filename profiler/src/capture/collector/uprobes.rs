//! Puts uprobes on the CUDA driver and `PyTorch` in each process of the job that maps them.
//!
//! Probes are tied to a process, so other users of the same library pay nothing. Attaching takes
//! a while and reads the job's files, so it has a thread of its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::duty_cycle::Hits;
use super::mark_probes::{MarkProbes, TorchLibraries};
use super::probed::{Libraries, Probed};
use super::trap_cost::TrapCosts;
use super::uprobe_programs::UprobePrograms;
use crate::capture::marks::MarkHits;
use crate::capture::{Detail, mappings, now};
use crate::recording::{Batch, Cost};

/// Importing a framework maps hundreds of libraries; one reading of the maps covers several.
const PAUSE_BETWEEN_SCANS: Duration = Duration::from_millis(10);
const OFF_NOTICE_INTERVAL: Duration = Duration::from_millis(250);
const COST_INTERVAL: Duration = Duration::from_secs(1);

enum Request {
    Scan(u32),
    Release(u32),
    /// The process has a new child that is not to be probed.
    ClearChildren(u32),
    Count(HashMap<u32, Hits>, HashMap<u32, MarkHits>, Detail),
}

pub struct Attacher(Sender<Request>);

impl Attacher {
    /// The receiver gets a record of each probe and off period, and any warnings.
    pub fn start(probes: UprobePrograms) -> (Self, UnboundedReceiver<Batch>) {
        let (requests, incoming) = std::sync::mpsc::channel();
        let (news, receiver) = unbounded_channel();
        let worker = Worker {
            probes,
            libraries: Libraries::default(),
            torch_libraries: TorchLibraries::default(),
            processes: HashMap::new(),
            costs: None,
            unbilled_ns: 0,
            last_billed: Instant::now(),
        };
        std::thread::spawn(move || worker.serve(&incoming, &news));
        (Self(requests), receiver)
    }

    pub fn scan(&self, pid: u32) {
        let _ = self.0.send(Request::Scan(pid));
    }

    pub fn release(&self, pid: u32) {
        let _ = self.0.send(Request::Release(pid));
    }

    pub fn clear_children(&self, pid: u32) {
        let _ = self.0.send(Request::ClearChildren(pid));
    }

    /// By process.
    pub fn count(&self, calls: HashMap<u32, Hits>, marks: HashMap<u32, MarkHits>, detail: Detail) {
        if !calls.is_empty() || !marks.is_empty() {
            let _ = self.0.send(Request::Count(calls, marks, detail));
        }
    }
}

struct Process {
    cuda: Probed,
    marks: MarkProbes,
}

struct Worker {
    probes: UprobePrograms,
    libraries: Libraries,
    torch_libraries: TorchLibraries,
    processes: HashMap<u32, Process>,
    costs: Option<TrapCosts>,
    unbilled_ns: u64,
    last_billed: Instant,
}

impl Worker {
    fn serve(mut self, incoming: &Receiver<Request>, news: &UnboundedSender<Batch>) {
        loop {
            let off_periods = self.processes.values().filter_map(|process| {
                let of_marks = process.marks.is_off().then_some(OFF_NOTICE_INTERVAL);
                process.cuda.off_time_left().or(of_marks)
            });
            let patience = off_periods.min().map_or(COST_INTERVAL, |left| {
                left.clamp(PAUSE_BETWEEN_SCANS, OFF_NOTICE_INTERVAL)
            });
            let first = incoming.recv_timeout(patience);
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            let (mut batch, mut to_scan) = (Batch::default(), BTreeSet::new());
            let mut parents = BTreeSet::new();
            for request in first.into_iter().chain(incoming.try_iter()) {
                match request {
                    Request::Scan(pid) => drop(to_scan.insert(pid)),
                    Request::Release(pid) => {
                        to_scan.remove(&pid);
                        if let Some(process) = self.processes.remove(&pid) {
                            process.cuda.release(&mut batch);
                            process.marks.release(&mut batch);
                            self.bill(&mut batch);
                        }
                    }
                    Request::ClearChildren(pid) => drop(parents.insert(pid)),
                    Request::Count(calls, marks, detail) => self.count(calls, marks, detail),
                }
            }
            for &pid in &to_scan {
                self.scan(pid, &mut batch);
            }
            for parent in parents.iter().filter_map(|pid| self.processes.get(pid)) {
                parent.marks.clear_children(&mut self.probes);
            }
            for Process { cuda, marks } in self.processes.values_mut() {
                cuda.update_off_period(&mut self.probes, OFF_NOTICE_INTERVAL, &mut batch);
                marks.update_off_periods(&mut self.probes, &mut batch);
            }
            if self.last_billed.elapsed() >= COST_INTERVAL {
                self.bill(&mut batch);
            }
            if !batch.is_empty() {
                let _ = news.send(batch);
            }
            if !to_scan.is_empty() {
                std::thread::sleep(PAUSE_BETWEEN_SCANS);
            }
        }
    }

    fn scan(&mut self, pid: u32, batch: &mut Batch) {
        let process = self.processes.entry(pid).or_insert_with(|| Process {
            cuda: Probed::new(pid),
            marks: MarkProbes::new(pid),
        });
        let mut code = mappings::code_of(pid);
        // Its symbols take longest to find.
        code.sort_by_key(|mapping| mapping.file_name().contains("torch"));
        for mapping in &code {
            let (name, probes) = (mapping.file_name(), &mut self.probes);
            // `libcuda.so.1` is usually a link, so the name is only a hint; the exports decide.
            let outcome = if name.starts_with("libtorch_cpu") {
                process
                    .marks
                    .scan(mapping, probes, &mut self.torch_libraries, batch)
            } else if name.contains("cuda") {
                process
                    .cuda
                    .scan(mapping, probes, &mut self.libraries, batch)
            } else {
                continue;
            };
            if let Err(error) = outcome
                && mappings::has_library(pid, name)
            {
                batch
                    .warnings
                    .push(format!("cannot probe {name}: {error:#}"));
            }
        }
    }

    fn count(&mut self, calls: HashMap<u32, Hits>, marks: HashMap<u32, MarkHits>, detail: Detail) {
        let costs = *self
            .costs
            .get_or_insert_with(|| TrapCosts::measure(&mut self.probes));
        for (pid, hits) in marks {
            if let Some(process) = self.processes.get_mut(&pid) {
                let cost = process.marks.count(&hits, costs, detail, &mut self.probes);
                self.unbilled_ns += cost.as_nanos() as u64;
                process.cuda.keep_pace(hits.pace);
            }
        }
        for (pid, hits) in calls {
            if let Some(Process { cuda, .. }) = self.processes.get_mut(&pid) {
                let charge = cuda.price(hits, costs);
                self.unbilled_ns += charge.total().as_nanos() as u64;
                if detail == Detail::Auto {
                    cuda.charge(charge);
                }
            }
        }
    }

    fn bill(&mut self, batch: &mut Batch) {
        self.last_billed = Instant::now();
        if self.unbilled_ns > 0 {
            batch.costs.push(Cost {
                time: now(),
                is_collectors: true,
                probes_ns: std::mem::take(&mut self.unbilled_ns),
                ..Cost::default()
            });
        }
    }
}
