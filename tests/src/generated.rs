//! The recording of an imaginary node with 8 GPUs, as long as is wanted.
//!
//! Each GPU takes five steps a second. A step waits for a batch of 32 files, which a worker reads from
//! a disk and decodes, and then launches 200 kernels. Samples come at the recorder's own rates.

use std::io::{self, Write};
use std::ops::Range;

use crate::recording::{
    Affinity, Batch, Call, Change, Coverage, CpuIdleness, CpuSample, CudaCall, Disk, DiskRequest,
    End, File, GpuReadings, KernelStack, Limits, Mount, Operation, Party, PythonFrame,
    PythonSample, PythonStack, Reading, State, Target, TaskChange, Turn, Writer,
};

pub const GPUS: u32 = 8;
const MILLISECOND: u64 = 1_000_000;
const STEP: u64 = 200 * MILLISECOND;
const STEPS_IN_A_SECOND: u64 = 5;
const KERNELS: u64 = 200;
const READS: u64 = 32;
const FILES: u64 = 30_000;
const STACKS: u32 = 500;
const TICK: u64 = 10 * MILLISECOND;
const READING: &str = "schedule io_schedule folio_wait_bit_common filemap_get_pages filemap_read vfs_read ksys_read do_syscall_64";
const HELPER: u32 = 99;
const DISK: u32 = 259 << 20;
/// Half are on each NUMA node, as are the GPUs.
pub const CPUS: u32 = 192;
const SOCKETS: [[u64; 3]; 2] = [[!0, 0xffff_ffff, 0], [0, !0xffff_ffff, !0]];

/// How it differs from a node whose 64 workers wait for a disk.
#[derive(Default)]
pub struct Shape {
    /// A worker starts this many threads each second, one after another.
    pub short_threads: u64,
    /// A helper reads this many new files each second.
    pub new_files: u64,
    /// There are 128 workers, which wait for a CPU instead.
    pub crowding: Option<Crowding>,
}

pub struct Crowding {
    /// By GPU: the CPUs of its rank, and of the rank's cpuset.
    pub mask: fn(u32) -> Range<u32>,
    pub cpuset: fn(u32) -> Range<u32>,
    /// Of each CPU that is in no mask.
    pub idle_percent: u64,
}

impl Shape {
    /// Of each GPU.
    fn workers(&self) -> u32 {
        if self.crowding.is_some() { 16 } else { 8 }
    }
}

impl Crowding {
    fn add_limits(&self, workers: u32, batch: &mut Batch) {
        for (gpu, number) in
            (0..GPUS).flat_map(|gpu| (0..=workers).map(move |number| (gpu, number)))
        {
            let tid = trainer_of(gpu) + number;
            batch.affinities.push(Affinity {
                tid,
                time: 0,
                cpus: (self.mask)(gpu).collect(),
            });
            batch.limits.push(Limits {
                pid: tid,
                cpuset: (self.cpuset)(gpu).collect(),
                ..Limits::default()
            });
        }
    }

    fn idleness(&self, time: u64) -> CpuIdleness {
        let is_free = |cpu| (0..GPUS).all(|gpu| !(self.mask)(gpu).contains(&cpu));
        let idle_ms = |cpu| u64::from(is_free(cpu)) * self.idle_percent * time / MILLISECOND / 100;
        CpuIdleness {
            time,
            cpus: (0..CPUS).collect(),
            idle_ms: (0..CPUS).map(idle_ms).collect(),
            ..CpuIdleness::default()
        }
    }
}

fn trainer_of(gpu: u32) -> u32 {
    100 * (gpu + 1)
}

fn wait_for(tid: u32, waker_id: u32, start: u64, running_ns: u64, blocked_ns: u64) -> Turn {
    Turn {
        tid,
        pid: tid,
        start,
        running_ns,
        blocked_ns,
        state: State::Sleeping.into(),
        operation: Operation::Poll.into(),
        target: Target::Pipe.into(),
        waker: Party::Job.into(),
        waker_id,
        ..Turn::default()
    }
}

fn read_of(target_key: u64, wait: Turn) -> Turn {
    Turn {
        state: State::IoWait.into(),
        operation: Operation::Read.into(),
        target: Target::File.into(),
        target_key,
        bytes_fetched: 128 << 10,
        last_disk: DISK,
        stack: 1,
        waker: Party::Interrupt.into(),
        ..wait
    }
}

struct Node {
    shape: Shape,
    batch: Batch,
    latest_file: u64,
    random: fastrand::Rng,
}

impl Node {
    fn add_step(&mut self, gpu: u32, step: u64) {
        let (trainer, start) = (trainer_of(gpu), step * STEP);
        let worker = trainer + 1 + step as u32 % self.shape.workers();
        let busy = STEP - self.random.u64(20 * MILLISECOND..100 * MILLISECOND);
        let call = |time, call: Call, function| CudaCall {
            tid: trainer,
            pid: trainer,
            time,
            call: call.into(),
            symbol: u32::from(call != Call::Launch),
            function,
            ..CudaCall::default()
        };
        for kernel in 0..KERNELS {
            let time = start + kernel * 50_000 + self.random.u64(..30_000);
            // The ends have kernels of their own, and the layers share a few in each pass.
            let function = if kernel < 10 {
                kernel
            } else {
                10 + kernel % 10 + kernel * 2 / KERNELS * 10
            };
            self.batch
                .cuda_calls
                .push(call(time, Call::Launch, function));
        }
        self.batch.cuda_calls.extend([
            call(start + 11 * MILLISECOND, Call::WaitForStream, 0),
            call(start + busy, Call::Return, 0),
        ]);
        self.add_turn(wait_for(trainer, worker, start, busy, STEP - busy));
        self.add_batch(worker, trainer, start + STEP);
        for tid in [trainer, worker] {
            self.batch.python_samples.push(PythonSample {
                tid,
                time: start + self.random.u64(..STEP),
                stack: self.random.u32(1..=STACKS),
                ..PythonSample::default()
            });
        }
        self.batch.gpus.push(GpuReadings {
            uuid: format!("GPU-{gpu}"),
            name: "Generated".to_owned(),
            index: gpu,
            samples: vec![Reading {
                time: start + STEP,
                value: busy * 100 / STEP,
            }],
            pids: vec![trainer],
            listed_at: start,
            near_cpus: self
                .shape
                .crowding
                .iter()
                .flat_map(|_| SOCKETS[(gpu * 2 / GPUS) as usize])
                .collect(),
            ..GpuReadings::default()
        });
    }

    /// A worker spends all the time between two of its batches on the second.
    fn add_batch(&mut self, worker: u32, trainer: u32, ready: u64) {
        let length = u64::from(self.shape.workers()) * STEP;
        let slot = (length - MILLISECOND / 2) / READS;
        self.add_turn(wait_for(
            worker,
            trainer,
            ready - length,
            0,
            length - READS * slot,
        ));
        for start in (1..=READS).rev().map(|left| ready - left * slot) {
            let running_ns = self.random.u64(slot / 8..slot / 2);
            if self.shape.crowding.is_some() {
                self.add_turn(Turn {
                    tid: worker,
                    pid: worker,
                    start,
                    running_ns,
                    queued_ns: slot - running_ns,
                    state: State::Preempted.into(),
                    successor: Party::Job.into(),
                    contender: Party::Job.into(),
                    contender_id: trainer + 1 + (worker - trainer) % self.shape.workers(),
                    ..Turn::default()
                });
                continue;
            }
            let target_key = self.latest_file - self.random.u64(..FILES);
            self.add_turn(read_of(
                target_key,
                wait_for(worker, 0, start, running_ns, slot - running_ns),
            ));
            self.batch.disk_requests.push(DiskRequest {
                disk: DISK,
                issued: start + running_ns,
                latency_ns: slot - running_ns,
                bytes: 128 << 10,
                operation: Operation::Read.into(),
                issuer: Party::Job.into(),
            });
        }
    }

    fn add_turn(&mut self, turn: Turn) {
        self.batch.turns.push(turn);
        let ticks = (turn.start.next_multiple_of(TICK)..turn.start + turn.running_ns)
            .step_by(TICK as usize);
        self.batch.cpu_samples.extend(ticks.map(|time| CpuSample {
            tid: turn.tid,
            pid: turn.pid,
            time,
            ..CpuSample::default()
        }));
    }
}

fn file(key: u64) -> File {
    File {
        key,
        path: format!("/mnt/imagenet/train/n{:08}/image-{key}.jpeg", key % 1000),
        mount: 1,
        disk: DISK,
        ..File::default()
    }
}

fn names(workers: u32) -> Batch {
    let task = |trainer, number| TaskChange {
        change: Change::Fork.into(),
        tid: trainer + number,
        pid: trainer + number,
        parent: if number == 0 { 0 } else { trainer },
        name: if number == 0 {
            "python"
        } else {
            "pt_data_worker"
        }
        .to_owned(),
        ..TaskChange::default()
    };
    let frame = |id| PythonFrame {
        id,
        function: format!("function_{}", id % 50),
        file: "dataset.py".to_owned(),
        line: id,
    };
    Batch {
        tasks: (0..GPUS)
            .flat_map(|gpu| (0..=workers).map(move |number| task(trainer_of(gpu), number)))
            .collect(),
        files: (1..=FILES).map(file).collect(),
        mounts: vec![Mount {
            id: 1,
            path: "/mnt".to_owned(),
            file_system: "ext4".to_owned(),
        }],
        kernel_stacks: vec![KernelStack {
            id: 1,
            functions: READING.split(' ').map(str::to_owned).collect(),
        }],
        disks: vec![Disk {
            device: DISK,
            name: "nvme0n1".to_owned(),
            ..Disk::default()
        }],
        python_frames: (1..=STACKS).map(frame).collect(),
        python_stacks: (1..=STACKS)
            .map(|id| PythonStack {
                id,
                frames: std::iter::once(id).chain(1..15).collect(),
            })
            .collect(),
        ..Batch::default()
    }
}

/// Gives the number of records.
pub fn write(sink: impl Write, seconds: u64) -> io::Result<usize> {
    write_shaped(sink, seconds, Shape::default())
}

pub fn write_shaped(sink: impl Write, seconds: u64, shape: Shape) -> io::Result<usize> {
    let mut writer = Writer::new(sink)?;
    let (workers, rate, new_files) = (shape.workers(), shape.short_threads, shape.new_files);
    let mut node = Node {
        shape,
        batch: names(workers),
        latest_file: FILES,
        random: fastrand::Rng::with_seed(1),
    };
    if let Some(crowding) = &node.shape.crowding {
        crowding.add_limits(workers, &mut node.batch);
    }
    // The workers' last batches reach this far back.
    let first_step = 2 * u64::from(workers);
    let mut records = 0;
    for second in 0..seconds {
        let first = first_step + second * STEPS_IN_A_SECOND;
        for step in first..first + STEPS_IN_A_SECOND {
            (0..GPUS).for_each(|gpu| node.add_step(gpu, step));
        }
        let (from, to) = (first * STEP, (first + STEPS_IN_A_SECOND) * STEP);
        for number in 0..rate {
            let (tid, pid) = (10_000 + (second * rate + number) as u32, trainer_of(0) + 1);
            let (start, running_ns) = (from + number * (to - from) / rate, (to - from) / rate / 2);
            node.batch.tasks.extend(
                [(Change::Fork, start), (Change::Exit, start + running_ns)].map(
                    |(change, time)| TaskChange {
                        change: change.into(),
                        time,
                        tid,
                        pid,
                        parent: pid,
                        name: "fetcher".to_owned(),
                        ..TaskChange::default()
                    },
                ),
            );
            node.batch.turns.push(Turn {
                tid,
                pid,
                start,
                running_ns,
                state: State::Exited.into(),
                ..Turn::default()
            });
        }
        node.batch.cpu_idleness.extend(
            node.shape
                .crowding
                .as_ref()
                .map(|crowding| crowding.idleness(to)),
        );
        for number in 0..new_files {
            node.latest_file += 1;
            let (slot, key) = ((to - from) / new_files, node.latest_file);
            node.batch.files.push(file(key));
            node.batch.turns.push(read_of(
                key,
                wait_for(HELPER, 0, from + number * slot, slot / 2, slot / 2),
            ));
        }
        node.batch.coverage.push(Coverage { from, to });
        node.batch
            .ends
            .extend((second + 1 == seconds).then_some(End {
                time: to,
                ..End::default()
            }));
        records += node.batch.len();
        writer.append(std::mem::take(&mut node.batch))?;
    }
    Ok(records)
}
