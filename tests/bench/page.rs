//! Is the page of a long run small and quick? Run it with `cargo xtask bench page`.

#[allow(dead_code, unused_imports, reason = "only the writer is needed")]
#[path = "../../profiler/src/recording/mod.rs"]
mod recording;

use std::fs::File;

use recording::{
    Batch, Call, Change, Coverage, CudaCall, End, GpuReadings, Operation, Party, Reading, State,
    Target, TaskChange, Turn, Writer,
};
use whyidle_tests::{Rig, in_browser, machine, must_run};

const MILLISECOND: u64 = 1_000_000;
const GPUS: u32 = 8;
const WORKERS: u32 = 8;
const STEP: u64 = 200 * MILLISECOND;
const STEPS: u64 = 5 * 3600;
const KERNELS: u64 = 10;
const READS: u64 = 4;

fn trainer_of(gpu: u32) -> u32 {
    100 * (gpu + 1)
}

/// The GPU's step ends with a stall, whose length varies.
fn stall(gpu: u32, step: u64) -> u64 {
    (20 + (step * 7919 + u64::from(gpu) * 104_729) % 80) * MILLISECOND
}

fn add_step(batch: &mut Batch, gpu: u32, step: u64) {
    let (trainer, start) = (trainer_of(gpu), (step + 1) * STEP);
    let (worker, busy) = (trainer + 1 + step as u32 % WORKERS, STEP - stall(gpu, step));
    let call = |time, call: Call, function| CudaCall {
        tid: trainer,
        pid: trainer,
        time,
        call: call.into(),
        symbol: u32::from(call != Call::Launch),
        function,
        ..CudaCall::default()
    };
    batch
        .cuda_calls
        .extend((0..KERNELS).map(|kernel| call(start + kernel * 10_000, Call::Launch, kernel)));
    batch.cuda_calls.extend([
        call(start + MILLISECOND, Call::WaitForStream, 0),
        call(start + busy, Call::Return, 0),
    ]);
    let turn = |tid, start, running_ns, blocked_ns| Turn {
        tid,
        pid: tid,
        start,
        running_ns,
        blocked_ns,
        state: State::Sleeping.into(),
        operation: Operation::Poll.into(),
        target: Target::Pipe.into(),
        waker: Party::Job.into(),
        waker_id: trainer,
        ..Turn::default()
    };
    batch.turns.push(Turn {
        waker_id: worker,
        ..turn(trainer, start, busy, STEP - busy)
    });
    // Each worker reads and decodes for one step, and then waits for its next turn.
    for read in 0..READS {
        let (key, slot) = (
            (step * u64::from(GPUS) + u64::from(gpu)) % 30_000 + 1,
            STEP / READS,
        );
        let reading = turn(worker, start + read * slot, slot / 3, slot - slot / 3);
        batch.turns.push(Turn {
            state: State::IoWait.into(),
            operation: Operation::Read.into(),
            target: Target::File.into(),
            target_key: key,
            waker: Party::Interrupt.into(),
            ..reading
        });
    }
    batch
        .turns
        .push(turn(worker, start + STEP, 0, u64::from(WORKERS - 1) * STEP));
    let samples = vec![Reading {
        time: start + STEP,
        value: busy * 100 / STEP,
    }];
    batch.gpus.push(GpuReadings {
        uuid: format!("GPU-{gpu}"),
        name: "Generated".to_owned(),
        index: gpu,
        samples,
        pids: vec![trainer],
        ..GpuReadings::default()
    });
}

fn generate(file: File) -> std::io::Result<()> {
    let mut writer = Writer::new(file)?;
    let mut batch = Batch::default();
    for (trainer, number) in
        (0..GPUS).flat_map(|gpu| (0..=WORKERS).map(move |number| (trainer_of(gpu), number)))
    {
        let (name, parent) = if number == 0 {
            ("python", 0)
        } else {
            ("pt_data_worker", trainer)
        };
        batch.tasks.push(TaskChange {
            change: Change::Fork.into(),
            tid: trainer + number,
            pid: trainer + number,
            parent,
            name: name.to_owned(),
            ..TaskChange::default()
        });
    }
    batch.files.extend((1..=30_000).map(|key| recording::File {
        key,
        path: format!("/mnt/imagenet/train/n{:08}/image-{key}.jpeg", key % 1000),
        ..recording::File::default()
    }));
    for step in 0..STEPS {
        (0..GPUS).for_each(|gpu| add_step(&mut batch, gpu, step));
        writer.append(std::mem::take(&mut batch))?;
    }
    let to = (STEPS + 1) * STEP;
    writer.append(Batch {
        coverage: vec![Coverage { from: 0, to }],
        ends: vec![End {
            time: to,
            ..End::default()
        }],
        ..batch
    })
}

fn main() {
    let rig = Rig::default();
    generate(File::create(rig.path("job.whyidle")).unwrap()).unwrap();
    must_run(&mut rig.whyidle(&["report", "job.whyidle", "-o", "page.html"]));
    let megabytes = rig.path("page.html").metadata().unwrap().len() as f64 / 1e6;
    let timing = "const loaded = performance.now(); byId('zoom-all').click(); return {loaded, redrawn: performance.now() - loaded, gpus: data.gpus.length};";
    let seen = in_browser(&rig, "page.html", timing);
    assert_eq!(
        (&seen["errors"], &seen["gpus"]),
        (&serde_json::json!([]), &GPUS.into())
    );
    let [loaded, redrawn] = ["loaded", "redrawn"].map(|key| seen[key].as_f64().unwrap());
    println!(
        "{}

| A generated hour of 8 GPUs and 64 workers, with 144,000 stalls | Target | Result |
|---|---|---|
| Size of the page | 10 MB | {megabytes:.1} MB |
| Opening it in headless Chromium | | {loaded:.0} ms |
| Redrawing the whole timeline | | {redrawn:.0} ms |",
        machine()
    );
}
