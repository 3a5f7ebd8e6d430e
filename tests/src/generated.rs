//! The recording of an imaginary node with 8 GPUs and 64 workers, as long as is wanted.
//!
//! Each GPU takes five steps a second. A step waits for a batch of 32 files, which a worker reads from
//! a disk and decodes, and then launches 200 kernels. Samples come at the recorder's own rates.

use std::io::{self, Write};

use crate::recording::{
    Batch, Call, Change, Coverage, CpuSample, CudaCall, Disk, DiskRequest, End, File, GpuReadings,
    KernelStack, Mount, Operation, Party, PythonFrame, PythonSample, PythonStack, Reading, State,
    Target, TaskChange, Turn, Writer,
};

pub const GPUS: u32 = 8;
const WORKERS: u32 = 8;
const MILLISECOND: u64 = 1_000_000;
const STEP: u64 = 200 * MILLISECOND;
const STEPS_IN_A_SECOND: u64 = 5;
const KERNELS: u64 = 200;
const READS: u64 = 32;
const FILES: u64 = 30_000;
const STACKS: u32 = 500;
const TICK: u64 = 10 * MILLISECOND;
const READING: &str = "schedule io_schedule folio_wait_bit_common filemap_get_pages filemap_read vfs_read ksys_read do_syscall_64";
const DISK: u32 = 259 << 20;
/// The workers' last batches reach this far back.
const FIRST_STEP: u64 = 2 * WORKERS as u64;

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

struct Node {
    batch: Batch,
    random: fastrand::Rng,
}

impl Node {
    fn add_step(&mut self, gpu: u32, step: u64) {
        let (trainer, start) = (trainer_of(gpu), step * STEP);
        let worker = trainer + 1 + step as u32 % WORKERS;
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
            ..GpuReadings::default()
        });
    }

    /// A worker spends all the time between two of its batches on the second.
    fn add_batch(&mut self, worker: u32, trainer: u32, ready: u64) {
        let length = u64::from(WORKERS) * STEP;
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
            let target_key = self.random.u64(1..=FILES);
            self.add_turn(Turn {
                state: State::IoWait.into(),
                operation: Operation::Read.into(),
                target: Target::File.into(),
                target_key,
                bytes_fetched: 128 << 10,
                last_disk: DISK,
                stack: 1,
                waker: Party::Interrupt.into(),
                ..wait_for(worker, 0, start, running_ns, slot - running_ns)
            });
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

fn names() -> Batch {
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
    let file = |key| File {
        key,
        path: format!("/mnt/imagenet/train/n{:08}/image-{key}.jpeg", key % 1000),
        mount: 1,
        disk: DISK,
        ..File::default()
    };
    let frame = |id| PythonFrame {
        id,
        function: format!("function_{}", id % 50),
        file: "dataset.py".to_owned(),
        line: id,
    };
    Batch {
        tasks: (0..GPUS)
            .flat_map(|gpu| (0..=WORKERS).map(move |number| task(trainer_of(gpu), number)))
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
    with_short_threads(sink, seconds, 0)
}

/// A worker starts this many threads each second, one after another.
pub fn with_short_threads(sink: impl Write, seconds: u64, rate: u64) -> io::Result<usize> {
    let mut writer = Writer::new(sink)?;
    let mut node = Node {
        batch: names(),
        random: fastrand::Rng::with_seed(1),
    };
    let mut records = 0;
    for second in 0..seconds {
        let first = FIRST_STEP + second * STEPS_IN_A_SECOND;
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
