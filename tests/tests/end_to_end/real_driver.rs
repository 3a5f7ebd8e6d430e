//! NVIDIA's own `libcuda` and `libcudart`. Without a GPU each call fails, but it is made.

use std::collections::BTreeSet;

use whyidle_tests::recording::Call;
use whyidle_tests::{Rig, must_run, nvidia, python, workload};

const DRIVERS: [&str; 2] = ["575", "595"];
const MODES: [&[&str]; 2] = [&["--mode=ebpf"], &["--mode=preload"]];

/// A function with one of these in its name may submit work, wait for it or order it.
const WORDS: &str = "Launch Memcpy Memset Graph Synchronize Async StreamWait StreamWrite StreamBatch \
    StreamQuery EventQuery EventRecord Capture MemAlloc MemFree MemHostAlloc ModuleLoad LibraryLoad";
const EXCUSED: [&str; 7] = [
    // The forms from before CUDA 3.2, whose device pointers have 32 bits.
    "cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpyAtoA cuMemcpyAtoD \
     cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyDtoA cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync \
     cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyHtoD cuMemcpyHtoDAsync cuMemsetD8 cuMemsetD16 cuMemsetD32 \
     cuMemsetD2D8 cuMemsetD2D16 cuMemsetD2D32 cuMemAlloc cuMemAllocHost cuMemAllocPitch cuMemFree",
    // They build, edit or describe a graph, and run nothing.
    "cuGraphAdd* cuGraphBatchMemOpNode* cuGraphChildGraphNode* cuGraphClone cuGraphConditional* cuGraphCreate \
     cuGraphDebug* cuGraphDestroy* cuGraphEvent* cuGraphExec* cuGraphExternal* cuGraphGet* cuGraphHostNode* \
     cuGraphKernelNode* cuGraphMem* cuGraphNode* cuGraphRe* cuDeviceGetGraphMem* cuDeviceSetGraphMem* cuDeviceGraphMemTrim",
    // They ask about a capture, or edit it.
    "cuStreamGetCaptureInfo* cuStreamIsCapturing cuStreamUpdateCapture* cuThreadExchangeStreamCaptureMode",
    // For sharing with OpenGL, EGL and VDPAU.
    "cuGraphics* cuGL*",
    // Hints and mappings, which move no data.
    "cuMemDiscardBatchAsync cuMemMapArrayAsync cuStreamAttachMemAsync",
    // Notifications about a device.
    "cuDeviceRegisterAsyncNotification cuDeviceUnregisterAsyncNotification",
    // A variable of the debugger's.
    "cudbgEnableLaunchBlocking",
];

fn is_excused(name: &str) -> bool {
    let stem = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    let mut patterns = EXCUSED.iter().flat_map(|group| group.split_whitespace());
    patterns.any(|pattern| {
        pattern
            .strip_suffix('*')
            .map_or(stem == pattern, |start| stem.starts_with(start))
    })
}

fn hit(rig: &Rig) -> BTreeSet<String> {
    let hits = rig.hits().into_iter();
    hits.filter(|&(_, count)| count > 0)
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn every_export_that_submits_or_waits_is_followed_or_excused() {
    for (driver, flags) in DRIVERS
        .iter()
        .flat_map(|driver| MODES.map(|flags| (driver, flags)))
    {
        let rig = Rig::default().with_flags(flags);
        rig.use_real_driver(driver);
        let listed =
            must_run(
                rig.command("nm")
                    .args(["-D", "--defined-only", "-j", "driver/libcuda.so.1"]),
            );
        let is_wanted = |name: &&str| {
            WORDS.split_whitespace().any(|word| name.contains(word)) && !is_excused(name)
        };
        let names: Vec<_> = listed.lines().filter(is_wanted).collect();
        assert!(names.len() > 150);
        must_run(
            rig.run()
                .arg(python())
                .arg(workload("every_symbol.py"))
                .args(&names),
        );
        let hits = rig.hits();
        let missed: Vec<_> = names
            .iter()
            .filter(|&&name| !hits.contains(&(name.to_owned(), 1)))
            .collect();
        assert!(missed.is_empty(), "{driver} {flags:?}: {missed:?}");

        // From the stack too, where the probe is past the function's first instruction.
        let records = rig.records();
        for (name, stream) in [
            ("cuLaunchKernel", 900),
            ("cuMemcpyAsync", 400),
            ("cuMemcpyHtoAAsync_v2", 500),
        ] {
            let probe = records
                .cuda_probes
                .iter()
                .find(|probe| probe.name == name)
                .unwrap();
            let calls = records
                .cuda_calls
                .iter()
                .filter(|call| call.symbol == probe.symbol);
            let (returns, calls): (Vec<&_>, Vec<&_>) =
                calls.partition(|call| call.call() == Call::Return);
            assert_eq!(
                (calls[0].stream, returns.len()),
                (stream, usize::from(name.contains("Memcpy"))),
                "{name}"
            );
        }
    }
}

#[test]
fn the_functions_that_the_real_runtime_is_given_are_followed() {
    const NO_DEVICE: &str = "100\n";
    for (driver, runtime, batch) in [
        (
            "575",
            "cuda_runtime/lib/libcudart.so.12",
            "cuMemcpyBatchAsync",
        ),
        (
            "595",
            "cuda_runtime/lib/libcudart.so.12",
            "cuMemcpyBatchAsync",
        ),
        ("595", "cu13/lib/libcudart.so.13", "cuMemcpyBatchAsync_v2"),
    ] {
        for flags in MODES {
            let rig = Rig::default().with_flags(flags);
            rig.use_real_driver(driver);
            let runtime = nvidia().join("runtime/nvidia").join(runtime);
            let said = must_run(
                rig.run()
                    .arg(python())
                    .arg(workload("real_runtime.py"))
                    .arg(&runtime),
            );
            // A machine with a GPU has a driver of another release, or succeeds.
            assert!(
                said == NO_DEVICE || std::path::Path::new("/dev/nvidiactl").exists(),
                "{said}"
            );
            let hit = hit(&rig);
            for name in [
                "cuLaunchKernel",
                "cuLaunchKernel_ptsz",
                "cuLaunchKernelEx",
                "cuStreamSynchronize",
                "cuMemsetD8Async",
                batch,
            ] {
                assert!(
                    hit.contains(name),
                    "{name} of {driver}, {}, {flags:?}: {hit:?}",
                    runtime.display()
                );
            }
        }
    }
}

#[test]
fn a_launch_is_probed_at_an_instruction_that_the_kernel_emulates() {
    const FIND_TRAP: &str = "import ctypes, time
launch = ctypes.cast(ctypes.CDLL('libcuda.so.1').cuLaunchKernel, ctypes.c_void_p).value
time.sleep(0.3)
print(ctypes.string_at(launch, 11).rindex(0xcc) if ctypes.string_at(launch, 1) != b'\\xcc' else 0)";
    for (driver, offset) in [("575", "0\n"), ("595", "10\n")] {
        let rig = Rig::default();
        rig.use_real_driver(driver);
        assert_eq!(
            must_run(rig.run().arg(python()).args(["-c", FIND_TRAP])),
            offset
        );
    }
}
