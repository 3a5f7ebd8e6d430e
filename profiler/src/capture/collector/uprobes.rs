//! Puts uprobes on the CUDA driver in each process of the job that maps it, and rests them.
//!
//! Probes are tied to a process, so other users of the same library pay nothing. Attaching takes
//! a while and reads the job's files, so it has a thread of its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::cuda_probes::CudaProbes;
use super::duty::Hits;
use super::probed::{Libraries, Probed};
use super::trap_cost::TrapCosts;
use crate::capture::{Detail, now};
use crate::recording::{Batch, Cost};

/// Importing a framework maps hundreds of libraries; one look at the maps covers several.
const PAUSE_BETWEEN_SCANS: Duration = Duration::from_millis(10);
const REST_NOTICE_INTERVAL: Duration = Duration::from_millis(250);
const COST_INTERVAL: Duration = Duration::from_secs(1);

enum Request {
    Scan(u32),
    Release(u32),
    Count(HashMap<u32, Hits>, Detail),
}

pub struct Attacher(Sender<Request>);

impl Attacher {
    /// The receiver gets a record of each probe and rest, and any warnings.
    pub fn start(probes: CudaProbes) -> (Self, UnboundedReceiver<Batch>) {
        let (requests, incoming) = std::sync::mpsc::channel();
        let (news, receiver) = unbounded_channel();
        let worker = Worker {
            probes,
            libraries: Libraries::default(),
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

    /// By process.
    pub fn count(&self, hits: HashMap<u32, Hits>, detail: Detail) {
        if !hits.is_empty() {
            let _ = self.0.send(Request::Count(hits, detail));
        }
    }
}

struct Worker {
    probes: CudaProbes,
    libraries: Libraries,
    processes: HashMap<u32, Probed>,
    costs: Option<TrapCosts>,
    unbilled_ns: u64,
    last_billed: Instant,
}

impl Worker {
    fn serve(mut self, incoming: &Receiver<Request>, news: &UnboundedSender<Batch>) {
        loop {
            let rests = self.processes.values().filter_map(Probed::rest_left);
            let patience = rests.min().map_or(COST_INTERVAL, |left| {
                left.clamp(PAUSE_BETWEEN_SCANS, REST_NOTICE_INTERVAL)
            });
            let first = incoming.recv_timeout(patience);
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            let (mut batch, mut to_scan) = (Batch::default(), BTreeSet::new());
            for request in first.into_iter().chain(incoming.try_iter()) {
                match request {
                    Request::Scan(pid) => drop(to_scan.insert(pid)),
                    Request::Release(pid) => {
                        to_scan.remove(&pid);
                        if let Some(process) = self.processes.remove(&pid) {
                            process.release(&mut batch);
                            self.bill(&mut batch);
                        }
                    }
                    Request::Count(hits, detail) => self.count(hits, detail),
                }
            }
            for &pid in &to_scan {
                let process = self
                    .processes
                    .entry(pid)
                    .or_insert_with(|| Probed::new(pid));
                process.scan(&mut self.probes, &mut self.libraries, &mut batch);
            }
            for process in self.processes.values_mut() {
                process.tend_rest(&mut self.probes, REST_NOTICE_INTERVAL, &mut batch);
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

    fn count(&mut self, hits: HashMap<u32, Hits>, detail: Detail) {
        let costs = *self
            .costs
            .get_or_insert_with(|| TrapCosts::measure(&mut self.probes));
        for (pid, hits) in hits {
            let Some(process) = self.processes.get_mut(&pid) else {
                continue;
            };
            let charge = process.price(hits, costs);
            self.unbilled_ns += charge.total().as_nanos() as u64;
            if detail == Detail::Auto {
                process.charge(charge);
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
