//! What a Python stack says that a thread was doing, and which frame an engineer would look at.

use crate::recording::PythonFrame;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackKind {
    Loading,
    Handoff,
    Restart,
    Checkpoint,
    Collective,
}

/// A kind, the end of a file's path, and the functions in it that count (none for all).
type Rule = (StackKind, &'static str, &'static [&'static str]);

/// The innermost frame that matches any rule decides.
const RULES: &[Rule] = &[
    (
        StackKind::Handoff,
        "torch/storage.py",
        &["_new_shared", "_share_fd_cpu_", "_new_shared_fd_cpu"],
    ),
    (
        StackKind::Handoff,
        "torch/multiprocessing/reductions.py",
        &[],
    ),
    (
        StackKind::Handoff,
        "torch/utils/data/_utils/pin_memory.py",
        &[],
    ),
    (
        StackKind::Handoff,
        "multiprocessing/resource_sharer.py",
        &[],
    ),
    (StackKind::Handoff, "multiprocessing/queues.py", &["_feed"]),
    (StackKind::Loading, "torch/utils/data/_utils/fetch.py", &[]),
    (StackKind::Handoff, "torch/utils/data/_utils/worker.py", &[]),
    (
        StackKind::Restart,
        "torch/utils/data/dataloader.py",
        &["__init__", "__iter__", "_shutdown_workers"],
    ),
    (
        StackKind::Handoff,
        "torch/utils/data/dataloader.py",
        &["__next__", "_get_data", "_try_get_data", "_try_put_index"],
    ),
    (
        StackKind::Collective,
        "distributed/distributed_c10d.py",
        &[],
    ),
    (StackKind::Checkpoint, "torch/serialization.py", &["save"]),
    (
        StackKind::Checkpoint,
        "distributed/checkpoint/state_dict_saver.py",
        &[],
    ),
    (
        StackKind::Checkpoint,
        "safetensors/torch.py",
        &["save_file", "save_model"],
    ),
];

const LIBRARY_FOLDERS: [&str; 4] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "<frozen ",
];

/// `frames` come innermost first.
pub fn kind_of(frames: &[&PythonFrame]) -> Option<StackKind> {
    frames.iter().find_map(|frame| {
        // From 3.11 a name comes with its class.
        let name = frame.function.rsplit('.').next().unwrap_or_default();
        let matches = |(_, file, functions): &&Rule| {
            frame.file.ends_with(file) && (functions.is_empty() || functions.contains(&name))
        };
        let saves = name.contains("save") && (name.contains("checkpoint") || name.contains("ckpt"));
        RULES
            .iter()
            .find(matches)
            .map(|rule| rule.0)
            .or(saves.then_some(StackKind::Checkpoint))
    })
}

/// Whether a thread that waits for a lock is doing so on purpose, and not for the interpreter's.
pub fn waits_on_purpose(frames: &[&PythonFrame]) -> bool {
    frames
        .first()
        .is_some_and(|frame| frame.file.ends_with("/threading.py"))
}

/// Whether it is asking a `DataLoader` for a batch. A forked worker has the same frames further out.
pub fn is_fetching(frames: &[&PythonFrame]) -> bool {
    let is_worker = frames
        .iter()
        .any(|frame| frame.file.ends_with("_utils/worker.py"));
    !is_worker
        && frames.iter().any(|frame| {
            frame.file.ends_with("data/dataloader.py") && frame.function.ends_with("__next__")
        })
}

/// Whether the thread is a queue's feeder, the descriptor sharer or the pin thread.
pub fn is_carrying(frames: &[&PythonFrame]) -> bool {
    let loops = [
        ("multiprocessing/queues.py", "_feed"),
        ("multiprocessing/resource_sharer.py", "_serve"),
        ("_utils/pin_memory.py", "_pin_memory_loop"),
    ];
    frames.iter().any(|frame| {
        loops.iter().any(|(file, function)| {
            frame.file.ends_with(file) && frame.function.ends_with(function)
        })
    })
}

pub fn is_importing(frames: &[&PythonFrame]) -> bool {
    frames
        .iter()
        .any(|frame| frame.file.contains("importlib._bootstrap"))
}

/// The innermost frame of the user's own code, or failing that the innermost of all.
pub fn focus<'a>(frames: &[&'a PythonFrame]) -> Option<&'a PythonFrame> {
    let is_in =
        |frame: &PythonFrame, parts: &[&str]| parts.iter().any(|part| frame.file.contains(part));
    // Frames further out belong to whoever asked for a batch, or forked the process.
    let is_boundary = |frame: &PythonFrame| {
        is_in(frame, &["torch/utils/data/"])
            || is_in(frame, &["/multiprocessing/"]) && frame.function.ends_with("_bootstrap")
    };
    let mut near = frames.iter().take_while(|frame| !is_boundary(frame));
    near.find(|frame| !is_in(frame, &LIBRARY_FOLDERS))
        .or(frames.first())
        .copied()
}

/// For interpreters whose own flag cannot be read.
pub fn is_garbage_collector(symbol: &str) -> bool {
    const STARTS: [&str; 8] = [
        "gc_",
        "_PyGC_Collect",
        "visit_decref",
        "visit_reachable",
        "visit_add_to",
        "deduce_unreachable",
        "move_unreachable",
        "_PyGC_Visit",
    ];
    let name = symbol.split('.').next().unwrap_or_default();
    name.ends_with("_traverse")
        || name != "gc_alloc" && STARTS.iter().any(|start| name.starts_with(start))
}
