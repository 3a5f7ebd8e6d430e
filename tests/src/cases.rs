//! The ways in which real jobs starve, and those in which they only seem to.
//!
//! The benchmark runs every variant of every case. The test suite runs the first variant of
//! those that are [`QUICK`].

use serde_json::Value;

use crate::Outcome;
use crate::Setting::{
    self, BusyDisk, CpuHogs, CpuQuota, Disk, Fuse, HotGpu, Http, OtherGpuStarved, Plain,
    ThrottledDisk, ThrottledOverlay,
};

pub struct Case {
    pub name: &'static str,
    pub verdict: &'static str,
    /// Flags of `workloads/train.py`.
    pub variants: &'static [(Setting, &'static str)],
    pub must_show: &'static [Shows],
}

/// A path that starts with `/` is a JSON pointer into the GPU's report; any other is one into the
/// largest item of the verdict's evidence.
#[derive(Debug)]
pub enum Shows {
    Text(&'static str, &'static str),
    AnyOf(&'static str, &'static [&'static str]),
    Between(&'static str, f64, f64),
    /// A speed-up, by the start of its fix.
    Gain(&'static str, f64, f64),
    /// Under 2% of the window goes to this cause or family.
    NoBlameOn(&'static str),
}
use Shows::{AnyOf, Between, Gain, NoBlameOn, Text};

const MANY: f64 = f64::MAX;

impl Case {
    /// Whatever the report should show and does not.
    pub fn omissions(&self, outcome: &Outcome) -> Vec<&Shows> {
        let at = |path: &str| {
            let found = if path.starts_with('/') {
                outcome.gpu().pointer(path)
            } else {
                outcome.evidence(self.verdict).pointer(&format!("/{path}"))
            };
            found.unwrap_or(&Value::Null)
        };
        let has = |path, text: &str| !text.is_empty() && at(path).to_string().contains(text);
        let is_within = |value: Option<f64>, least, most| {
            value.is_some_and(|value| (least..=most).contains(&value))
        };
        let is_shown = |shows: &Shows| match *shows {
            Text(path, text) => has(path, text),
            AnyOf(path, texts) => texts.iter().any(|text| has(path, text)),
            Between(path, least, most) => is_within(at(path).as_f64(), least, most),
            Gain(fix, least, most) => is_within(
                outcome.forecast(fix).map(|(_, speedup)| speedup),
                least,
                most,
            ),
            NoBlameOn(family) => outcome.window_share(family) < 0.02,
        };
        self.must_show
            .iter()
            .filter(|shows| !is_shown(shows))
            .collect()
    }

    pub fn is_decoy(&self) -> bool {
        self.verdict == "healthy"
            || self
                .must_show
                .iter()
                .any(|shows| matches!(shows, NoBlameOn(_)))
    }
}

/// One for each cause that no other test plants, and the decoys that are easiest to fall for.
#[rustfmt::skip]
pub const QUICK: [&str; 18] = [
    "cold first epoch", "loose files on FUSE", "HTTP through a helper thread", "large cached reads",
    "one slow sample in hundreds", "dozens of tiny tensors", "new workers every epoch",
    "another tenant", "workers pinned to one CPU", "a container's CPU limit",
    "thousands of tiny kernels", "large uploads", "a side thread with the GIL", "garbage in a large heap",
    "checkpoints in the foreground", "a log synced on every step", "hidden reads",
    "hidden decoding, and a spinning trainer",
];

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    Case { name: "throttled disk", verdict: "storage.disk",
        variants: &[
            (ThrottledDisk(10), "--load read:1024,compute:5 --workers 2"),
            (ThrottledDisk(20), "--load read:1024 --start-method spawn"),
            (ThrottledDisk(4), "--load read:1024 --workers 3 --wait never"),
        ],
        must_show: &[Text("mount", "/data"), Text("operation", "read"), Text("files/0/path", "/data/shard-"), Text("directories/0/path", "/data\""),
            Text("disk/name", "loop"), Text("disk/condition", "throttled"), Text("disk/limit", "rbps"), Between("bytes", 4e6, MANY),
            Between("disk/requests/count", 5.0, MANY), Between("waits/p99_s", 0.02, 2.0), Text("/advice/0/text", "Lift the limit"), Gain("workers", 1.0, 1.1)] },
    Case { name: "cold memory map", verdict: "storage.disk",
        variants: &[(ThrottledDisk(3), "--load touch:256"), (ThrottledDisk(2), "--load touch:512 --workers 2 --start-method forkserver")],
        must_show: &[Text("operation", "mmap fault"), Text("files/0/path", "/data/shard-")] },
    Case { name: "disk under an overlay", verdict: "storage.disk",
        variants: &[(ThrottledOverlay(10), "--load read:1024")],
        must_show: &[Text("files/0/path", "/merged/shard-"), Text("file_system", "overlay"), Text("disk/name", "loop"), Text("disk/condition", "throttled")] },
    Case { name: "io_uring reads", verdict: "storage.disk",
        variants: &[(ThrottledDisk(10), "--load read_async:1024")],
        must_show: &[Text("operation", "io_uring"), Text("files/0/path", "/data/shard-"), Text("disk/name", "loop")] },
    Case { name: "disk busy with a neighbour", verdict: "storage.disk",
        variants: &[(BusyDisk(3), "--load read:64,read:64,read:64,read:64 --step-ms 5")],
        must_show: &[Text("disk/condition", "neighbour")] },
    Case { name: "cold first epoch", verdict: "storage.disk",
        variants: &[(ThrottledDisk(6), "--load read_once:1024 --step-ms 50 --seconds 5"), (ThrottledDisk(8), "--load read_once:1024 --step-ms 50 --seconds 6 --workers 2")],
        must_show: &[Text("/phases/0/verdict", "storage.disk"), Text("/phases/1/verdict", "healthy"), Text("/phases/2", "null")] },
    Case { name: "loose files on FUSE", verdict: "storage.fuse",
        variants: &[(Fuse(5), "--load open_files:16"), (Fuse(2), "--load open_files:20 --start-method spawn"), (Fuse(10), "--load open_files:16 --workers 2 --start-method forkserver")],
        must_show: &[Text("mount", "/data"), Text("file_system", "fuse"), Text("operation", "open/stat"), Between("bytes", 0.0, 0.0)] },
    Case { name: "HTTP through a helper thread", verdict: "storage.object",
        variants: &[(Http(40), "--load fetch:3"), (Http(60), "--load fetch:1 --start-method forkserver"), (Http(80), "--load fetch:3 --workers 2 --start-method spawn")],
        must_show: &[Text("address", "127.0.0.1:"), Gain("workers", 1.5, MANY)] },
    Case { name: "large cached reads", verdict: "storage.cache",
        variants: &[(Disk, "--load read_cached:70"), (Disk, "--load read_cached:45 --start-method spawn")],
        must_show: &[Text("files/0/path", "/data/shard-")] },
    Case { name: "JPEGs, with a CPU to spare", verdict: "pipeline.preprocess",
        variants: &[(Plain, "--load decode:70 --step-ms 10"), (Plain, "--load decode:140 --start-method spawn"), (Plain, "--load decode:40 --step-ms 10 --start-method forkserver --wait item"),
            (Plain, "--load decode:70 --step-ms 10 --kernels 700 --seconds 12")],
        must_show: &[Text("functions/0/function", "decode"), Text("functions/0/file", "stages.py"), Between("functions/0/line", 1.0, MANY), Text("native", "jpeg"),
            Gain("workers", 1.3, MANY), Text("/advice", "Raise the loader's num_workers"), Between("/steps/count", 15.0, MANY), Text("/phases", "[]")] },
    Case { name: "JPEGs, with no CPU to spare", verdict: "pipeline.preprocess",
        variants: &[(Plain, "--load decode:120 --step-ms 5 --workers 2"), (Plain, "--load decode:80 --step-ms 5 --workers 2 --start-method spawn")],
        must_show: &[Text("functions/0/function", "decode"), Text("/advice", "More workers won't help")] },
    Case { name: "no workers", verdict: "pipeline.preprocess",
        variants: &[(Plain, "--load decode:30 --workers 0"), (Plain, "--load compute:8 --workers 0"), (Plain, "--load decode:80 --workers 0 --wait never"),
            (Plain, "--load decode:30 --workers 0 --kernels 1000 --seconds 20")],
        must_show: &[Text("on_trainer", "true"), Gain("workers", 1.15, MANY)] },
    Case { name: "a feeder thread", verdict: "pipeline.preprocess",
        variants: &[(Plain, "--load digest:70 --feeder-thread"), (Plain, "--load decode:40 --feeder-thread --wait never")],
        must_show: &[Text("on_trainer", "false"), Between("tids/0", 1.0, MANY), Text("functions/0/file", "stages.py")] },
    Case { name: "one slow sample in hundreds", verdict: "pipeline.wait",
        variants: &[(Plain, "--load very_rare_sleep:1500,compute:3 --workers 3 --step-ms 15 --seconds 4"), (Plain, "--load very_rare_sleep:700 --workers 2 --step-ms 15 --start-method forkserver")],
        must_show: &[Text("functions/0/function", "very_rare_sleep"), Between("/steps/idle_share_of_slowest_tenth", 0.5, 1.0), Between("/stalls/0/seconds", 0.5, 1.6),
            Text("/stalls/0/chain", "very_rare_sleep"), Between("/stalls/0/idle_workers", 1.0, 2.0)] },
    Case { name: "a sleeping loader", verdict: "pipeline.wait",
        variants: &[(Plain, "--load sleep:150 --workers 2 --start-method spawn"), (Plain, "--load sleep:35"), (Plain, "--load sleep:400 --workers 4 --start-method forkserver")],
        must_show: &[Text("on", "a sleep"), Gain("workers", 1.15, MANY)] },
    Case { name: "dozens of tiny tensors", verdict: "pipeline.handoff",
        variants: &[(Plain, "--tensors 80 --step-ms 10"), (Plain, "--tensors 40 --step-ms 10 --workers 2 --start-method spawn"), (Plain, "--tensors 120 --start-method forkserver")],
        must_show: &[Between("per_step", 20.0, 125.0)] },
    Case { name: "new workers every epoch", verdict: "pipeline.restart",
        variants: &[(Plain, "--epoch-steps 6 --workers 3 --step-ms 10"), (Plain, "--epoch-steps 30 --start-method spawn --seconds 5"), (Plain, "--epoch-steps 40 --workers 2 --start-method forkserver --seconds 5")],
        must_show: &[Between("seconds_each", 0.01, 10.0), Text("/advice", "persistent_workers")] },
    Case { name: "a thread pool in every worker", verdict: "cpu.contention",
        variants: &[(Plain, "--load multiply:40 --workers 2 --worker-threads 8 --step-ms 10"), (Plain, "--load multiply:30 --workers 4 --worker-threads 4 --step-ms 10 --start-method forkserver")],
        must_show: &[Text("own", "true"), Between("runnable_threads", 2.5, MANY), Between("usable_cpus", 2.0, 2.0)] },
    Case { name: "another tenant", verdict: "cpu.contention",
        variants: &[(CpuHogs(3), "--load compute:18"), (CpuHogs(2), "--load compute:24 --workers 2 --step-ms 15")],
        must_show: &[Text("own", "false"), Text("name", "sh")] },
    Case { name: "workers pinned to one CPU", verdict: "cpu.affinity",
        variants: &[(Plain, "--load compute:50 --workers 4 --pin-workers --step-ms 10"), (Plain, "--load decode:40 --workers 3 --pin-workers --step-ms 10 --start-method forkserver")],
        must_show: &[Between("idle_cpus", 0.3, 1.0), Text("summary", "confined to CPU"), Between("/limits/usable_cpus", 2.0, 2.0)] },
    Case { name: "a container's CPU limit", verdict: "cpu.quota",
        variants: &[(CpuQuota(0.4), "--load compute:20 --step-ms 10"), (CpuQuota(0.25), "--load compute:10 --workers 2"), (CpuQuota(0.6), "--load decode:30 --workers 2 --step-ms 10 --wait never")],
        must_show: &[Between("cpus", 0.25, 0.6), Text("cgroup", "whyidle-test"), Between("/limits/usable_cpus", 0.25, 0.6)] },
    Case { name: "slow code in the trainer", verdict: "trainer.compute",
        variants: &[(Plain, "--load compute:5 --trainer compute:30"), (Plain, "--trainer digest:8 --start-method spawn"), (Plain, "--trainer compute:60 --wait never --launch-thread"),
            (Plain, "--trainer compute:30 --kernels 1000 --launch-thread --seconds 12")],
        must_show: &[Text("functions/0/file", "stages.py"), AnyOf("native/0/library", &["python", "libcrypto"])] },
    Case { name: "thousands of tiny kernels", verdict: "trainer.launch",
        variants: &[(Plain, "--kernels 5000 --step-ms 2"), (Plain, "--kernels 2000 --step-ms 1 --wait never --seconds 6")],
        must_show: &[Between("per_second", 5000.0, MANY)] },
    Case { name: "large uploads", verdict: "trainer.transfer",
        variants: &[(Plain, "--upload-mb 300"), (Plain, "--upload-mb 100 --start-method forkserver")],
        must_show: &[Text("/advice", "pin_memory")] },
    Case { name: "a side thread with the GIL", verdict: "trainer.gil",
        variants: &[(Plain, "--side-thread compute:100"), (Plain, "--side-thread compute:60,sleep:20 --workers 0")],
        must_show: &[Text("functions/0/function", "compute"), Text("on_trainer", "false")] },
    Case { name: "garbage in a large heap", verdict: "trainer.gc",
        variants: &[(Plain, "--startup keep:2000 --trainer collect:3"), (Plain, "--startup keep:500 --trainer collect:8 --start-method spawn"),
            (Plain, "--startup keep:2000 --trainer collect:8 --kernels 1000 --seconds 20")],
        must_show: &[Text("/advice", "gc.freeze")] },
    Case { name: "checkpoints in the foreground", verdict: "trainer.checkpoint",
        variants: &[(Disk, "--trainer save:128 --seconds 4"), (Disk, "--trainer save:48 --step-ms 15 --wait item"),
            (Disk, "--trainer save:128 --kernels 1000 --step-ms 50 --seconds 14")],
        must_show: &[Text("files/0/path", "/data/model.pt"), Between("saves", 1.0, 25.0), Between("seconds_each", 0.02, 5.0)] },
    Case { name: "a log synced on every step", verdict: "trainer.wait",
        variants: &[(Disk, "--trainer log:30 --step-ms 10"), (Disk, "--trainer log:60 --start-method forkserver")],
        must_show: &[Text("files/0/path", "/data/train.log"), Text("operation", "fsync")] },
    Case { name: "a sleep in the trainer", verdict: "trainer.wait",
        variants: &[(Plain, "--load compute:5 --trainer sleep:30"), (Plain, "--trainer sleep:6")],
        must_show: &[Text("on", "a sleep")] },

    Case { name: "a scan before the first step", verdict: "healthy",
        variants: &[(Fuse(5), "--startup open_files:400 --step-ms 60")],
        must_show: &[Text("/startup", "storage.fuse"), Between("/startup_s", 2.0, MANY), NoBlameOn("storage")] },
    Case { name: "an overheating GPU", verdict: "healthy",
        variants: &[(HotGpu, "--load compute:10 --step-ms 80")],
        must_show: &[Between("/throttled_s/thermal", 2.0, MANY), NoBlameOn("pipeline.preprocess")] },
    Case { name: "hidden reads", verdict: "healthy",
        variants: &[(ThrottledDisk(30), "--load read:1024 --workers 2 --step-ms 80"), (ThrottledDisk(30), "--load read:1024 --workers 2 --step-ms 60 --wait never --start-method spawn"),
            (ThrottledDisk(30), "--load read:1024 --workers 2 --step-ms 80 --kernels 1000 --seconds 12")],
        must_show: &[NoBlameOn("storage")] },
    Case { name: "hidden reads, beside a slow trainer", verdict: "trainer.compute",
        variants: &[(ThrottledDisk(30), "--load read:1024 --workers 2 --trainer compute:60")],
        must_show: &[NoBlameOn("storage")] },
    Case { name: "hidden decoding, and a spinning trainer", verdict: "healthy",
        variants: &[(Plain, "--load decode:40 --step-ms 80 --wait event --start-method forkserver"), (Plain, "--load decode:50 --step-ms 80")],
        must_show: &[NoBlameOn("pipeline.preprocess")] },
    Case { name: "a neighbour on a disk that nothing waits for", verdict: "healthy",
        variants: &[(BusyDisk(1), "--load compute:5 --step-ms 100")],
        must_show: &[NoBlameOn("storage")] },
    Case { name: "workers asleep on a full queue", verdict: "healthy",
        variants: &[(Plain, "--workers 4 --load compute:10 --kernels 200 --wait never"), (Plain, "--workers 4 --load sleep:100 --step-ms 80 --start-method forkserver")],
        must_show: &[NoBlameOn("pipeline.wait")] },
    Case { name: "an idle logging thread", verdict: "healthy",
        variants: &[(Disk, "--side-thread sleep:100,log:1 --step-ms 80")],
        must_show: &[NoBlameOn("trainer.wait"), NoBlameOn("trainer.gil"), NoBlameOn("storage")] },
    Case { name: "a starved job on another GPU", verdict: "healthy",
        variants: &[(OtherGpuStarved, "--step-ms 80")],
        must_show: &[Text("/uuid", "0001"), NoBlameOn("pipeline.wait")] },
];
