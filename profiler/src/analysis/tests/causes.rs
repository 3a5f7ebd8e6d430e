//! Each rule of the classifier, with the evidence and the advice that follow from it.

use super::script::START;
use super::*;
use crate::recording::{
    Affinity, CpuIdleness, CpuSample, Disk, File, Limit, Limits, Mount, NativeSymbol, Outsider,
    Peer, State, Turn,
};

const DELAY: u64 = ms(40);
const TENANT: u32 = 99;
const FILE_SYSTEMS: [&str; 4] = ["ext4", "nfs4", "fuse.gcsfuse", "proc"];

/// What one thread does before each step.
#[derive(Clone, Copy, Default)]
struct Act {
    turn: Turn,
    cpu: Option<CpuSample>,
    /// A file and a function.
    frame: Option<(&'static str, &'static str)>,
    setting: Option<fn(&mut Batch)>,
}

fn runs() -> Act {
    Act {
        turn: Turn {
            running_ns: DELAY,
            ..Turn::default()
        },
        ..Act::default()
    }
}

fn blocks(state: State, operation: Operation, target: Target, waker: Party) -> Act {
    let turn = Turn {
        blocked_ns: DELAY,
        state: state.into(),
        operation: operation.into(),
        target: target.into(),
        waker: waker.into(),
        waker_id: TENANT,
        ..Turn::default()
    };
    Act {
        turn,
        ..Act::default()
    }
}

fn waits(operation: Operation, target: Target) -> Act {
    blocks(State::Sleeping, operation, target, Party::Outside)
}

fn queues(successor: Party, contender: Party) -> Act {
    let turn = Turn {
        queued_ns: DELAY,
        state: State::Preempted.into(),
        successor: successor.into(),
        contender: contender.into(),
        contender_id: TENANT,
        ..Turn::default()
    };
    Act {
        turn,
        ..Act::default()
    }
}

fn key_of(file_system: &str) -> u64 {
    FILE_SYSTEMS
        .iter()
        .position(|&each| each == file_system)
        .unwrap() as u64
        + 1
}

fn on_file(operation: Operation, file_system: &str) -> Act {
    let act = blocks(State::IoWait, operation, Target::File, Party::Interrupt);
    act.with(|turn| turn.target_key = key_of(file_system))
}

fn in_syscall(operation: Operation, file_system: &str) -> Act {
    let sample = CpuSample {
        operation: Some(operation.into()),
        file: key_of(file_system),
        ..CpuSample::default()
    };
    Act {
        cpu: Some(sample),
        ..runs()
    }
}

impl Act {
    fn with(mut self, change: impl Fn(&mut Turn)) -> Self {
        change(&mut self.turn);
        self
    }

    fn at(self, file: &'static str, function: &'static str) -> Self {
        Self {
            frame: Some((file, function)),
            ..self
        }
    }

    fn under(self, setting: fn(&mut Batch)) -> Self {
        Self {
            setting: Some(setting),
            ..self
        }
    }

    fn job(self, tid: u32) -> Batch {
        let (mut script, mut records) = (Script::default(), names());
        for _ in 0..30 {
            let time = script.now(tid) + DELAY / 2;
            records.cpu_samples.extend(self.cpu.map(|sample| CpuSample {
                tid,
                time,
                ..sample
            }));
            records
                .python_samples
                .extend(self.frame.map(|_| PythonSample {
                    tid,
                    time,
                    stack: 1,
                    ..PythonSample::default()
                }));
            script.take_turn(tid, self.turn);
            script.wait_for(FEEDER, WORKER, Target::Futex, None);
            script.wait_for(TRAINER, FEEDER, Target::Pipe, None);
            script.step(ms(10), true);
        }
        if let Some((file, function)) = self.frame {
            add_stack(&mut records, 1, file, function);
        }
        records.append(script.finish());
        self.setting.inspect(|setting| setting(&mut records));
        records
    }
}

fn names() -> Batch {
    let mut records = Batch::default();
    for (id, name) in (1..).zip(FILE_SYSTEMS) {
        let (path, file_system) = (format!("/{name}"), name.to_owned());
        let disk = u32::from(name == "ext4");
        records.files.push(File {
            key: id.into(),
            path: format!("{path}/shard"),
            mount: id,
            disk,
            is_directory: false,
        });
        records.mounts.push(Mount {
            id,
            path,
            file_system,
        });
    }
    records.disks.push(Disk {
        device: 1,
        name: "nvme0n1".to_owned(),
        ..Disk::default()
    });
    records.peers.push(Peer {
        key: 0,
        address: "10.0.0.1:443".to_owned(),
    });
    records.outsiders.push(Outsider {
        pid: TENANT,
        name: "tenant".to_owned(),
    });
    for (id, library) in (1..).zip(["libpython3.12.so", "libjpeg.so"]) {
        records.native_symbols.push(NativeSymbol {
            id,
            library: library.to_owned(),
            name: "gc_collect_main".to_owned(),
        });
    }
    records
}

fn a_quota(records: &mut Batch) {
    let cpu = Some(Limit {
        cgroup: "/pod".to_owned(),
        value: 500,
    });
    records.limits.push(Limits {
        pid: WORKER,
        time: START,
        cpu,
        ..Limits::default()
    });
}

/// The worker may use only the first of two CPUs.
fn pin(records: &mut Batch, other_idle_percent: u64) {
    records.affinities.push(Affinity {
        tid: WORKER,
        time: START,
        cpus: vec![0],
    });
    records
        .cpu_idleness
        .extend((0..40).map(|tenths| CpuIdleness {
            time: ms(100 * tenths),
            cpus: vec![0, 1],
            idle_ms: vec![0, other_idle_percent * tenths],
            ..CpuIdleness::default()
        }));
}

#[track_caller]
fn assert_named(tid: u32, cases: &[(Act, &str, &str, &str)]) {
    for (number, (act, cause, evidence, advice)) in cases.iter().enumerate() {
        let gpu = report_on(act.job(tid)).gpus.remove(0);
        let largest = &gpu.causes[0];
        let given = gpu
            .advice
            .iter()
            .find(|each| each.fix == Fix::Remove(largest.cause));
        let (summary, given) = (
            &largest.evidence[0].summary,
            given.map_or("no advice", |each| &each.text),
        );
        assert!(
            largest.cause.name() == *cause
                && share(&gpu, largest.cause) > 0.9
                && summary.contains(evidence)
                && given.contains(advice),
            "case {number}: {}, {summary}; {given}",
            largest.cause.name()
        );
    }
}

#[test]
#[rustfmt::skip]
fn a_loaders_waits() {
    use Operation::{Futex, Lookup, Other, Poll, Read, Sleep, Write};
    let timed = |micros| move |turn: &mut Turn| turn.timeout_us = micros;
    assert_named(WORKER, &[
        (on_file(Read, "ext4"), "storage.disk", "/ext4/shard (ext4 on NVMe nvme0n1), read", "on /ext4 to a faster disk"),
        (on_file(Write, "ext4"), "storage.disk", "write", "faster disk"),
        (on_file(Read, "nfs4"), "storage.network", "(nfs4), read", "Copy the data on /nfs4"),
        (on_file(Lookup, "fuse.gcsfuse"), "storage.fuse", "open/stat", "Pack the small files on /fuse.gcsfuse"),
        (waits(Read, Target::NetworkSocket), "storage.object", "10.0.0.1:443", "from 10.0.0.1:443"),
        (waits(Sleep, Target::Unknown).at("data.py", "retry"), "pipeline.wait", "a sleep", "in retry (data.py:7)"),
        (waits(Read, Target::Timer), "pipeline.wait", "a sleep", "Remove the wait"),
        (waits(Futex, Target::Futex).with(timed(40_000)), "pipeline.wait", "a time-out", "Remove the wait"),
        (waits(Futex, Target::Futex).with(timed(900_000)), "pipeline.wait", "a lock to tenant", "Remove the wait"),
        (waits(Read, Target::Pipe), "pipeline.wait", "a pipe to tenant", "Remove the wait"),
        (waits(Poll, Target::LocalSocket), "pipeline.wait", "a local socket", "Remove the wait"),
        (waits(Operation::Connect, Target::LocalSocket), "pipeline.wait", "a local socket", "Remove the wait"),
        (waits(Other, Target::File), "pipeline.wait", "a file lock", "Remove the wait"),
        (waits(Read, Target::Terminal), "pipeline.wait", "a terminal", "Remove the wait"),
        (blocks(State::Sleeping, Other, Target::Device, Party::Nobody), "pipeline.wait", "a device", "Remove the wait"),
        (blocks(State::Sleeping, Futex, Target::Futex, Party::Nobody), "unknown", "the waker was not seen", "no advice"),
        (blocks(State::Stopped, Other, Target::Unknown, Party::Outside), "unknown", "was stopped", "no advice"),
        (blocks(State::Uninterruptible, Other, Target::Unknown, Party::Kernel), "unknown", "inside the kernel", "no advice"),
        (waits(Other, Target::Unknown), "unknown", "not identified", "no advice"),
        (on_file(Read, "ext4").with(|turn| turn.reclaiming = true), "cpu.memory", "reclaim", "Raise the memory limit"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_loaders_time_on_a_cpu_or_in_its_queue() {
    use Operation::{Lookup, Read, Write};
    let fetched = |turn: &mut Turn| turn.bytes_fetched = 4096;
    let reclaims = Act { cpu: Some(CpuSample { reclaiming: true, ..CpuSample::default() }), ..runs() };
    let behind_tenant = queues(Party::Outside, Party::Outside);
    assert_named(WORKER, &[
        (runs().at("data.py", "decode"), "pipeline.preprocess", "decode (data.py:7), on worker", "work of decode (data.py:7)"),
        (in_syscall(Read, "proc"), "pipeline.preprocess", "running on worker", "the work of worker"),
        (in_syscall(Write, "ext4"), "pipeline.preprocess", "running on worker", "the work of worker"),
        (in_syscall(Read, "ext4"), "storage.cache", "/ext4/shard", "Map the files on /ext4"),
        (in_syscall(Read, "nfs4"), "storage.cache", "/nfs4/shard", "Map the files"),
        (in_syscall(Lookup, "ext4"), "storage.cache", "open/stat", "Pack the small files"),
        (in_syscall(Lookup, "nfs4"), "storage.network", "open/stat", "Pack the small files"),
        (in_syscall(Read, "ext4").with(fetched), "storage.disk", "/ext4/shard", "faster disk"),
        (in_syscall(Read, "nfs4").with(fetched), "storage.network", "/nfs4/shard", "local disk"),
        (runs().at("torch/multiprocessing/reductions.py", "reduce"), "pipeline.handoff", "pickling", "no advice"),
        (reclaims, "cpu.memory", "reclaim", "Raise the memory limit"),
        (behind_tenant, "cpu.contention", "behind tenant", "Move tenant off"),
        (behind_tenant.under(|records| pin(records, 10)), "cpu.contention", "behind tenant", "Move tenant off"),
        (behind_tenant.under(|records| pin(records, 90)), "cpu.affinity", "confined to CPU 0, while 0.9", "beyond 0:"),
        (behind_tenant.under(a_quota), "cpu.contention", "behind tenant", "Move tenant off"),
        (behind_tenant.with(|turn| turn.throttled_ns = DELAY), "cpu.quota", "not visible", "limit of the job's cgroup"),
        (queues(Party::Idle, Party::Idle).under(a_quota), "cpu.quota", "/pod allows 0.5 CPUs", "limit of /pod"),
        (queues(Party::Idle, Party::Idle), "unknown", "kept off an idle CPU", "no advice"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_trainers_own_time() {
    use Operation::{Connect, Futex, Poll, Read, Sleep, Sync, Write};
    let wrote = |bytes| move |turn: &mut Turn| turn.bytes_written = bytes;
    let in_symbol = |symbol| Act { cpu: Some(CpuSample { symbol, ..CpuSample::default() }), ..runs() };
    let (fetch, loader) = ("torch/utils/data/_utils/fetch.py", "torch/utils/data/dataloader.py");
    let collective = "torch/distributed/distributed_c10d.py";
    let (behind_tenant, behind_worker) = (queues(Party::Outside, Party::Outside), queues(Party::Job, Party::Job).with(|turn| turn.contender_id = WORKER));
    assert_named(TRAINER, &[
        (runs().at("multiprocessing/spawn.py", "prepare"), "pipeline.restart", "restart", "persistent_workers"),
        (runs().at("train.py", "log"), "trainer.compute", "log (train.py:7)", "Move log (train.py:7) into"),
        (runs().at(fetch, "fetch"), "pipeline.preprocess", "on the trainer's thread", "ahead of time"),
        (waits(Sleep, Target::Unknown).at(fetch, "fetch"), "pipeline.wait", "a sleep", "no advice"),
        (waits(Read, Target::NetworkSocket).at(fetch, "fetch"), "storage.object", "10.0.0.1", "local copy"),
        (runs().at(loader, "DataLoader.__iter__"), "pipeline.restart", "29 restarts of 40 ms each", "persistent_workers"),
        (behind_worker.at(loader, "__iter__"), "pipeline.restart", "restarts", "persistent_workers"),
        (behind_tenant.at(loader, "__iter__"), "cpu.contention", "behind tenant", "Move tenant off"),
        (behind_worker, "cpu.contention", "behind the job's own worker", "Give the job about"),
        (in_symbol(1), "trainer.gc", "running on the trainer's thread", "gc.freeze()"),
        (in_symbol(2), "trainer.compute", "in libjpeg.so", "Move the code on the trainer's thread"),
        (runs().at("torch/serialization.py", "save").with(wrote(1 << 20)), "trainer.checkpoint", "29 saves", "async_save"),
        (runs().at("torch/serialization.py", "save"), "trainer.compute", "save", "less often"),
        (runs().at("PIL/Image.py", "Image.save"), "trainer.output", "encoding and writing", "Hand the writing"),
        (waits(Read, Target::NetworkSocket).at("logging/__init__.py", "emit"), "trainer.wait", "10.0.0.1", "Remove the wait"),
        (runs().at("jax/_src/compiler.py", "compile_or_get_cached"), "trainer.compile", "compile", "from compiling again"),
        (runs().at("torch/cuda/memory.py", "empty_cache"), "trainer.sync", "for the GPU", "every N steps"),
        (runs().at("/subprocess.py", "run"), "trainer.wait", "run (subprocess.py:7)", "Remove the wait"),
        (runs().at("/queue.py", "Queue.empty"), "trainer.wait", "spinning in", "Remove the wait"),
        (runs().at("vllm/v1/engine/core.py", "_process_input_queue"), "demand.wait", "waiting for a request", "no advice"),
        (runs().at("datasets/iterable_dataset.py", "__iter__"), "pipeline.preprocess", "on the trainer's thread", "ahead of time"),
        (runs().at("train.py", "Job.save_ckpt"), "trainer.checkpoint", "29 saves", "async_save"),
        (on_file(Sync, "ext4").with(wrote(5 << 20)), "trainer.checkpoint", "to /ext4/shard", "async_save"),
        (in_syscall(Write, "ext4").with(wrote(5 << 20)), "trainer.checkpoint", "saves", "async_save"),
        (in_syscall(Read, "ext4").with(wrote(5 << 20)), "storage.cache", "read", "Map the files"),
        (waits(Write, Target::Pipe).with(wrote(5 << 20)), "trainer.wait", "a pipe", "Remove the wait"),
        (on_file(Sync, "ext4").with(wrote(1 << 20)), "trainer.wait", "fsync", "Drop the fsync"),
        (on_file(Read, "ext4"), "storage.disk", "read", "faster disk"),
        (waits(Read, Target::NetworkSocket), "trainer.wait", "10.0.0.1:443", "Remove the wait"),
        (waits(Sleep, Target::Unknown), "trainer.wait", "a sleep", "Remove the wait"),
        (waits(Futex, Target::Futex).at(collective, "all_reduce"), "peer.wait", "a collective", "no advice"),
        (runs().at(collective, "all_reduce"), "trainer.compute", "all_reduce", "Move all_reduce"),
        (waits(Poll, Target::Clients), "demand.wait", "waiting for a request", "no advice"),
        (waits(Poll, Target::Clients).at(fetch, "fetch"), "storage.object", "10.0.0.1", "local copy"),
        (waits(Connect, Target::LocalSocket), "demand.wait", "waiting for a request", "no advice"),
        (waits(Read, Target::Terminal), "demand.wait", "input from a terminal", "no advice"),
    ]);
}

#[test]
fn a_function_is_put_in_a_library_only_if_their_times_must_overlap() {
    let summary = |in_both: usize| {
        let cpu = Some(CpuSample::default());
        let mut records = Act { cpu, ..runs() }.at("data.py", "decode").job(WORKER);
        add_stack(&mut records, 2, "", "crop");
        for sample in &mut records.python_samples[16..] {
            sample.stack = 2;
        }
        for sample in &mut records.cpu_samples[16 - in_both..] {
            sample.symbol = 2;
        }
        report_on(records).gpus[0].causes[0].evidence[0]
            .summary
            .clone()
    };
    let (apart, together) = (summary(2), summary(12));
    assert!(
        apart.starts_with("decode (data.py:7) and code in libjpeg.so"),
        "{apart}"
    );
    assert!(
        together.starts_with("decode (data.py:7) in libjpeg.so"),
        "{together}"
    );
}
