//! The trace that PyTorch's profiler would write of an imaginary job.

use std::io::{self, Write};

use serde_json::{Value, json};

const STEP_US: u64 = 100_000;
const KERNEL_US: u64 = 200;
const ORIGIN_US: u64 = 1_700_000_000_000_000;

/// The GPU is idle during each step's fetch, and busy for the rest of its 100 ms.
pub fn write(mut out: impl Write, rank: u32, steps: u64, fetch_ms: u64) -> io::Result<()> {
    let (pid, fetch) = (u64::from(rank) + 100, fetch_ms * 1000);
    write!(
        out,
        r#"{{"schemaVersion":1,"deviceProperties":[{{"id":{rank},"name":"Imaginary GPU"}}],"distributedInfo":{{"rank":{rank}}},"traceEvents":[{{}}"#
    )?;
    let mut event = |category: &str,
                     name: &str,
                     tid: u64,
                     start: u64,
                     length: u64,
                     arguments: &Value| {
        let (pid, ts) = (
            if category == "kernel" {
                rank.into()
            } else {
                pid
            },
            ORIGIN_US + start,
        );
        let event = json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": length, "args": arguments});
        write!(out, ",\n{event}")
    };
    let none = &json!({});
    for step in (0..steps).map(|number| number * STEP_US) {
        let (range, engine) = ("user_annotation", pid + 50);
        event(
            range,
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            pid,
            step,
            fetch,
            none,
        )?;
        for start in (fetch..STEP_US).step_by(KERNEL_US as usize) {
            let is_backward = (60_000..90_000).contains(&start);
            let (tid, start) = (if is_backward { engine } else { pid }, step + start);
            let operator = if is_backward {
                "MmBackward0"
            } else {
                "aten::mm"
            };
            event("cpu_op", operator, tid, start, KERNEL_US / 2, none)?;
            let arguments = &json!({"correlation": start, "device": rank, "stream": 7});
            event("cuda_runtime", "cudaLaunchKernel", tid, start, 5, arguments)?;
            event("kernel", "gemm", 7, start, KERNEL_US, arguments)?;
        }
        event(
            range,
            "Optimizer.step#SGD.step",
            pid,
            step + 90_000,
            9900,
            none,
        )?;
    }
    out.write_all(b"]}")
}
