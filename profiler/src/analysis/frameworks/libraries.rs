//! One table for each library. Check a new row against that library's source.

use super::library::Frame::{
    Boundary, Does, Fetch, Fork, Import, Lock, Loop, Pickle, Relay, Worker,
};
use super::library::Task::{
    Checkpoint, Collective, Compile, Handoff, Loading, Output, Polling, Program, Receiving,
    Restart, Serialise, Sync,
};
use super::library::{Library, Loader, Range, Thread};

/// One that wraps another's loader comes before it.
#[rustfmt::skip]
pub const LIBRARIES: &[Library] = &[
    TRANSFORMERS, LIGHTNING, ACCELERATE, TIMM, RAY, DALI, TENSORFLOW, GRAIN, GYMNASIUM, STABLE_BASELINES,
    TORCHDATA, PYTORCH, TORCHVISION, DATASETS, WEBDATASET, MOSAIC_STREAMING, JAX, VLLM, SGLANG,
    SAFETENSORS, NCCL, WRITERS, ZEROMQ, THREAD_POOLS, PROCESS_POOLS, PYTHON,
];

const NOTHING: Library = Library {
    package: "",
    loader: None,
    frames: &[],
    threads: &[],
    ranges: &[],
};

const fn loader(calls: &'static [&'static str], workers: &'static str) -> Loader {
    Loader {
        calls,
        workers,
        persistent: None,
        pinned: None,
        uses_shm: false,
    }
}

pub const DATA_LOADER: Loader = Loader {
    calls: &["DataLoader", "WebLoader"],
    workers: "num_workers",
    persistent: Some("persistent_workers"),
    pinned: Some("pin_memory"),
    uses_shm: true,
};

#[rustfmt::skip]
const PYTHON: Library = Library {
    frames: &[
        (Does(Restart), "multiprocessing/spawn.py", &["prepare"]),
        (Does(Handoff), "multiprocessing/resource_sharer.py", &[]),
        (Does(Handoff), "multiprocessing/queues.py", &["_feed"]),
        (Relay, "multiprocessing/resource_sharer.py", &["_serve"]),
        (Relay, "multiprocessing/queues.py", &["_feed"]),
        (Boundary, "/multiprocessing/", &["_bootstrap"]),
        (Fork, "multiprocessing/process.py", &[]),
        (Lock, "/threading.py", &[]),
        (Import, "importlib._bootstrap", &[]),
        (Does(Program), "/subprocess.py", &[]),
        (Does(Polling), "/queue.py", &["empty", "qsize", "_qsize", "get_nowait"]),
        (Does(Polling), "multiprocessing/queues.py", &["empty", "qsize", "get_nowait"]),
        (Does(Polling), "multiprocessing/connection.py", &["poll"]),
        (Does(Polling), "multiprocessing/synchronize.py", &["is_set"]),
        (Does(Polling), "/threading.py", &["is_set", "is_alive"]),
        (Does(Polling), "concurrent/futures/_base.py", &["done"]),
        (Does(Output), "json/__init__.py", &["dump"]),
        (Does(Output), "/csv.py", &["writerow", "writerows"]),
        (Does(Output), "logging/__init__.py", &["emit"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const PYTORCH: Library = Library {
    package: "torch",
    loader: Some(DATA_LOADER),
    frames: &[
        (Does(Loading), "torch/utils/data/_utils/fetch.py", &[]),
        (Does(Handoff), "torch/storage.py", &["_new_shared", "_share_fd_cpu_", "_new_shared_fd_cpu"]),
        (Does(Handoff), "torch/multiprocessing/reductions.py", &[]),
        (Does(Handoff), "torch/utils/data/_utils/pin_memory.py", &[]),
        (Does(Handoff), "torch/utils/data/_utils/worker.py", &[]),
        (Does(Handoff), "torch/utils/data/dataloader.py", &["__next__", "_get_data", "_try_get_data", "_try_put_index"]),
        (Does(Restart), "torch/utils/data/dataloader.py", &["__init__", "__iter__", "_shutdown_workers"]),
        (Does(Collective), "distributed/distributed_c10d.py", &[]),
        (Does(Serialise), "torch/serialization.py", &["save"]),
        (Pickle, "torch/storage.py", &["__reduce__"]),
        (Does(Compile), "torch/_dynamo/convert_frame.py", &["_compile", "compile_inner"]),
        (Does(Compile), "torch/_inductor/compile_fx.py", &[]),
        (Does(Compile), "torch/fx/graph_module.py", &["recompile", "_exec_with_source"]),
        (Does(Compile), "torch/_inductor/runtime/triton_heuristics.py", &["precompile", "autotune_to_one_config"]),
        (Does(Compile), "triton/compiler/compiler.py", &["compile"]),
        (Does(Sync), "torch/cuda/memory.py", &["empty_cache"]),
        (Does(Output), "torch/utils/tensorboard/writer.py", &[]),
        (Does(Checkpoint), "distributed/checkpoint/state_dict_saver.py", &[]),
        (Fetch, "data/dataloader.py", &["__next__"]),
        (Worker, "_utils/worker.py", &[]),
        (Relay, "_utils/pin_memory.py", &["_pin_memory_loop"]),
        (Boundary, "torch/utils/data/", &[]),
    ],
    threads: &[
        (Thread::Loader, "pt_data_worker"),
        (Thread::Collective, "gloo"),
        (Thread::Collective, "tcpstore"),
    ],
    ranges: &[
        (Range::FetchFromWorkers, "enumerate(DataLoader)#_MultiProcessing"),
        (Range::FetchFromWorkers, "enumerate(DataLoader)#_StatefulMultiProcessing"),
        (Range::Fetch, "enumerate(DataLoader)#"),
        (Range::OptimizerStep, "Optimizer.step#"),
        (Range::ZeroGrad, "Optimizer.zero_grad#"),
    ],
};

#[rustfmt::skip]
const TORCHDATA: Library = Library {
    package: "torchdata",
    loader: Some(DATA_LOADER),
    frames: &[
        (Does(Handoff), "stateful_dataloader/stateful_dataloader.py", &["__next__", "_get_data", "_try_get_data", "_try_put_index"]),
        (Does(Restart), "stateful_dataloader/stateful_dataloader.py", &["__init__", "__iter__", "_shutdown_workers"]),
        (Does(Handoff), "stateful_dataloader/worker.py", &["_worker_loop"]),
        (Does(Loading), "torchdata/nodes/_apply_udf.py", &[]),
        (Does(Loading), "torchdata/nodes/_populate_queue.py", &[]),
        (Does(Handoff), "torchdata/nodes/pin_memory.py", &["_pin_memory_loop"]),
        (Relay, "torchdata/nodes/pin_memory.py", &["_pin_memory_loop"]),
        (Fetch, "stateful_dataloader/stateful_dataloader.py", &["__next__"]),
        (Worker, "stateful_dataloader/worker.py", &["_worker_loop"]),
        (Boundary, "/torchdata/stateful_dataloader/", &[]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const TORCHVISION: Library = Library {
    package: "torchvision",
    frames: &[
        (Does(Output), "torchvision/utils.py", &["save_image"]),
        (Does(Output), "torchvision/io/image.py", &["write_png", "write_jpeg", "write_file"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const TRANSFORMERS: Library = Library {
    package: "transformers",
    loader: Some(Loader {
        calls: &["TrainingArguments", "SFTConfig", "DPOConfig", "GRPOConfig", "HfArgumentParser", "Trainer"],
        workers: "dataloader_num_workers",
        persistent: Some("dataloader_persistent_workers"),
        pinned: Some("dataloader_pin_memory"),
        uses_shm: true,
    }),
    frames: &[
        (Loop, "transformers/trainer.py", &["train", "evaluate", "predict"]),
        (Does(Checkpoint), "transformers/trainer.py", &["_save", "save_model"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const DATASETS: Library = Library {
    package: "datasets",
    frames: &[
        (Does(Loading), "datasets/iterable_dataset.py", &["__iter__", "_iter_pytorch", "iter"]),
        (Does(Loading), "datasets/arrow_dataset.py", &["__getitem__", "__getitems__", "__iter__", "iter"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const ACCELERATE: Library = Library {
    package: "accelerate",
    frames: &[
        (Does(Checkpoint), "accelerate/checkpointing.py", &["save_accelerator_state"]),
        (Boundary, "accelerate/data_loader.py", &["__iter__"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const LIGHTNING: Library = Library {
    package: "lightning",
    frames: &[
        (Loop, "lightning/pytorch/trainer/trainer.py", &["fit", "validate", "test", "predict"]),
        (Loop, "pytorch_lightning/trainer/trainer.py", &["fit", "validate", "test", "predict"]),
    ],
    ..NOTHING
};

const TIMM: Library = Library {
    package: "timm",
    loader: Some(Loader {
        calls: &["create_loader"],
        ..DATA_LOADER
    }),
    frames: &[(Loop, "timm/data/loader.py", &["__iter__"])],
    ..NOTHING
};

#[rustfmt::skip]
const WEBDATASET: Library = Library {
    package: "webdataset",
    frames: &[(Does(Loading), "webdataset/tariterators.py", &[]), (Does(Loading), "webdataset/gopen.py", &["read"])],
    ..NOTHING
};

#[rustfmt::skip]
const MOSAIC_STREAMING: Library = Library {
    package: "streaming",
    frames: &[(Does(Loading), "streaming/base/dataset.py", &["__iter__", "get_item", "prepare_shard", "_prepare_thread", "_ready_thread"])],
    ..NOTHING
};

#[rustfmt::skip]
const RAY: Library = Library {
    package: "ray",
    frames: &[
        (Does(Handoff), "ray/data/iterator.py", &["_create_iterator"]),
        (Does(Loading), "ray/data/_internal/block_batching/util.py", &[]),
        (Does(Polling), "execution/streaming_executor_state.py", &["get_output_blocking"]),
        (Fetch, "ray/data/iterator.py", &["_create_iterator"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const DALI: Library = Library {
    package: "nvidia/dali",
    loader: Some(loader(&["pipeline_def", "Pipeline"], "num_threads")),
    frames: &[
        (Does(Handoff), "nvidia/dali/plugin/base_iterator.py", &["_get_outputs"]),
        (Fetch, "nvidia/dali/plugin/pytorch/__init__.py", &["__next__"]),
    ],
    threads: &[(Thread::Loader, "[DALI]")],
    ..NOTHING
};

#[rustfmt::skip]
const TENSORFLOW: Library = Library {
    package: "tensorflow",
    loader: Some(loader(&[], "num_parallel_calls")),
    frames: &[
        (Does(Handoff), "data/ops/iterator_ops.py", &["_next_internal"]),
        (Does(Compile), "polymorphic_function/tracing_compilation.py", &["_create_concrete_function"]),
        (Fetch, "data/ops/iterator_ops.py", &["__next__"]),
    ],
    threads: &[(Thread::Loader, "tf_data")],
    ..NOTHING
};

#[rustfmt::skip]
const JAX: Library = Library {
    package: "jax",
    frames: &[
        (Does(Compile), "jax/_src/compiler.py", &["compile_or_get_cached"]),
        (Does(Compile), "jax/_src/pjit.py", &["_trace_for_jit", "_pjit_lower", "_resolve_and_lower"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const GRAIN: Library = Library {
    package: "grain",
    loader: Some(loader(&["ReadOptions", "to_iter_dataset"], "num_threads")),
    frames: &[
        (Does(Loading), "grain/_src/python/dataset/transformations/map.py", &["__getitem__", "__next__"]),
        (Does(Loading), "dataset/transformations/prefetch.py", &["_getitem", "_put_iterator_elements_in_buffer"]),
        (Does(Loading), "dataset/transformations/process_prefetch.py", &["_put_dataset_elements_in_buffer"]),
        (Does(Handoff), "dataset/transformations/prefetch.py", &["__next__"]),
        (Fetch, "dataset/transformations/prefetch.py", &["__next__"]),
        (Fetch, "grain/_src/python/data_loader.py", &["__next__"]),
        (Boundary, "grain/_src/python/dataset/transformations/prefetch.py", &[]),
    ],
    threads: &[(Thread::Loader, "grain-prefetch")],
    ..NOTHING
};

/// More environments make a larger batch, so there is no setting to advise.
#[rustfmt::skip]
const GYMNASIUM: Library = Library {
    package: "gymnasium",
    frames: &[
        (Does(Loading), "vector/async_vector_env.py", &["_async_worker"]),
        (Does(Loading), "vector/sync_vector_env.py", &["step"]),
        (Does(Handoff), "vector/async_vector_env.py", &["step_async", "step_wait"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const STABLE_BASELINES: Library = Library {
    package: "stable_baselines3",
    frames: &[
        (Does(Loading), "vec_env/subproc_vec_env.py", &["_worker"]),
        (Does(Loading), "vec_env/dummy_vec_env.py", &["step_wait"]),
        (Does(Handoff), "vec_env/subproc_vec_env.py", &["step_async", "step_wait"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const VLLM: Library = Library {
    package: "vllm",
    frames: &[
        (Does(Receiving), "vllm/v1/engine/core.py", &["_process_input_queue"]),
        (Does(Receiving), "device_communicators/shm_broadcast.py", &["acquire_read"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const SGLANG: Library = Library {
    package: "sglang",
    frames: &[
        (Does(Receiving), "srt/managers/scheduler.py", &["on_idle", "maybe_sleep_on_idle", "recv_requests"]),
        (Does(Receiving), "scheduler_components/request_receiver.py", &["recv_requests"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const SAFETENSORS: Library = Library {
    frames: &[(Does(Checkpoint), "safetensors/torch.py", &["save_file", "save_model"])],
    ..NOTHING
};

const NCCL: Library = Library {
    threads: &[(Thread::Background, "NCCL")],
    ..NOTHING
};

#[rustfmt::skip]
const WRITERS: Library = Library {
    frames: &[
        (Does(Output), "PIL/Image.py", &["save"]),
        (Does(Output), "numpy/lib/_npyio_impl.py", &["save", "savez", "savez_compressed", "savetxt"]),
        (Does(Output), "numpy/lib/npyio.py", &["save", "savez", "savez_compressed", "savetxt"]),
        (Does(Output), "pandas/core/generic.py", &["to_csv", "to_hdf", "to_json", "to_pickle"]),
        (Does(Output), "pandas/core/frame.py", &["to_parquet"]),
        (Does(Output), "matplotlib/figure.py", &["savefig"]),
    ],
    ..NOTHING
};

#[rustfmt::skip]
const ZEROMQ: Library = Library {
    frames: &[
        (Pickle, "zmq/sugar/socket.py", &["_deserialize"]),
        (Does(Receiving), "zmq/sugar/socket.py", &["poll", "recv_pyobj", "recv_multipart", "recv_json", "recv_string"]),
    ],
    ..NOTHING
};

const THREAD_POOLS: Library = Library {
    loader: Some(loader(&["ThreadPoolExecutor"], "max_workers")),
    frames: &[(Worker, "concurrent/futures/thread.py", &["_worker"])],
    ..NOTHING
};

#[rustfmt::skip]
const PROCESS_POOLS: Library = Library {
    loader: Some(loader(&["ProcessPoolExecutor"], "max_workers")),
    frames: &[(Worker, "concurrent/futures/process.py", &["_process_worker"])],
    ..NOTHING
};

/// In any file, functions that do several jobs, so that advice is about one of their lines.
#[rustfmt::skip]
pub const ENTRY_POINTS: [&str; 11] = [
    "<module>", "main", "__getitem__", "__getitems__", "__iter__", "__next__", "train", "fit", "epoch", "_step", "evaluate",
];

/// What takes a lock, where a thread waits in it.
pub const LOCKING: [&str; 2] = ["with", "acquire"];

/// Calls that have advice of their own.
pub const NOTED_CALLS: [&str; 2] = ["collect", "empty_cache"];

/// The starts of the words in the names of loaders and data sets that are not trained on.
pub const HELD_OUT: [&str; 5] = ["val", "eval", "test", "dev", "predict"];

/// The starts of the names of the OpenMP runtimes, whose threads spin between pieces of work.
pub const OPENMP: [&str; 3] = ["libgomp", "libiomp", "libomp"];

/// In any file, a function whose name has both words of a pair saves a checkpoint.
pub const SAVING: [[&str; 2]; 2] = [["save", "checkpoint"], ["save", "ckpt"]];

/// Parts of the paths of code that is not the user's own.
pub const LIBRARY_FOLDERS: [&str; 4] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "<frozen ",
];

/// The starts of the native symbols of Python's garbage collector.
pub const GARBAGE_COLLECTOR: [&str; 8] = [
    "gc_",
    "_PyGC_Collect",
    "visit_decref",
    "visit_reachable",
    "visit_add_to",
    "deduce_unreachable",
    "move_unreachable",
    "_PyGC_Visit",
];
