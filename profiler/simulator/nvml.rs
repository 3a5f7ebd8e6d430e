//! A simulated `libnvidia-ml.so.1`: back-to-back 200 ms windows that show a little late.
//!
//! Words in `WHYIDLE_SIM` change its manners: `no-samples`, `no-utilization`, `no-processes`,
//! `wall-clock`, `late-stamps`, `hot`, `capped`, `mps`, `far`, `monitor`, `slow`, `hang`, `lost`, `recovers`,
//! `not-loaded`, `mismatch`, `host-pids`, `gpus=N`, and `mig`,
//! which makes the GPUs instances of one; `no-monitor` then takes away their only utilisation.
#![allow(non_snake_case, reason = "NVIDIA's names")]
#![allow(clippy::missing_safety_doc, reason = "NVIDIA's contracts apply")]

#[allow(dead_code, reason = "shared with the other library")]
mod device;

use std::ffi::{c_char, c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use device::{Device, Gpu, PROCESSES, WINDOW_NS, gpus, has_trait, now, uuid};

const SUCCESS: c_int = 0;
const INVALID_ARGUMENT: c_int = 2;
const NOT_SUPPORTED: c_int = 3;
const NOT_FOUND: c_int = 6;
const INSUFFICIENT_SIZE: c_int = 7;
const DRIVER_NOT_LOADED: c_int = 9;
const GPU_IS_LOST: c_int = 15;
const VERSION_MISMATCH: c_int = 18;

const LATENESS_NS: u64 = 8_000_000;
const RING_ENTRIES: u64 = 72;

/// A GPU's index, plus one.
type Handle = usize;
/// The GPU that MIG divides.
const PARENT: Handle = 1000;
const LOST_AFTER_NS: u64 = 2_000_000_000;

const SLOW_CALL: Duration = Duration::from_millis(50);

/// When NVML was last opened.
static OPENED: AtomicU64 = AtomicU64::new(0);

/// A time, and the busy time up to it.
type MonitorSample = [u64; 2];

#[repr(C)]
pub struct Metrics {
    version: c_uint,
    count: c_uint,
    samples: [*const MonitorSample; 2],
    wanted: [Metric; 210],
}

#[repr(C)]
struct Metric {
    id: c_uint,
    status: c_int,
    value: f64,
    names: [usize; 3],
}

#[repr(C)]
pub struct Sample {
    microseconds: u64,
    value: u64,
}

#[repr(C)]
pub struct Process {
    pid: c_uint,
    memory: u64,
    mig_instances: [c_uint; 2],
}

fn gpu(handle: Handle) -> Result<&'static Gpu, c_int> {
    let gpu = gpus().get(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
    let began = gpu.device.first_start.load(SeqCst);
    gpu.device.nvml_calls.fetch_add(1, SeqCst);
    while has_trait("hang") && began != 0 {
        std::thread::park();
    }
    if has_trait("slow") {
        std::thread::sleep(SLOW_CALL);
    }
    let lost_at = began + LOST_AFTER_NS;
    let has_recovered = has_trait("recovers") && OPENED.load(SeqCst) > lost_at;
    if has_trait("lost") && began != 0 && now() > lost_at && !has_recovered {
        Err(GPU_IS_LOST)
    } else {
        Ok(gpu)
    }
}

fn device(handle: Handle) -> Result<&'static Device, c_int> {
    Ok(gpu(handle)?.device)
}

fn supported_unless(word: &str) -> Result<(), c_int> {
    if has_trait(word) {
        Err(NOT_SUPPORTED)
    } else {
        Ok(())
    }
}

fn latest_window() -> u64 {
    (now().saturating_sub(LATENESS_NS + stamp_lag_ns()) / WINDOW_NS).saturating_sub(1)
}

fn stamp_lag_ns() -> u64 {
    u64::from(has_trait("late-stamps")) * WINDOW_NS / 2
}

/// The distance from the monotonic clock to the one that stamps samples.
fn clock_offset_ns() -> u64 {
    static OFFSET: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    let wall = || {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos() as u64
    };
    *OFFSET.get_or_init(|| {
        if has_trait("wall-clock") {
            wall() - now()
        } else {
            0
        }
    })
}

/// Copies `items` out if they fit, and says how many there are.
unsafe fn fill<T>(items: Vec<T>, buffer: *mut T, count: *mut c_uint) -> Result<(), c_int> {
    // SAFETY: the caller passes a count, and a buffer of that many items or null.
    unsafe {
        let room = count.replace(items.len() as c_uint) as usize;
        if !items.is_empty() && (buffer.is_null() || room < items.len()) {
            return Err(INSUFFICIENT_SIZE);
        }
        for (index, item) in items.into_iter().enumerate() {
            buffer.add(index).write(item);
        }
    }
    Ok(())
}

unsafe fn fill_text(text: &str, buffer: *mut c_char, mut length: c_uint) -> Result<(), c_int> {
    let letters = text.bytes().chain([0]).map(|byte| byte as c_char).collect();
    // SAFETY: the caller passes a buffer of this length.
    unsafe { fill(letters, buffer, &raw mut length) }
}

macro_rules! export {
    ($name:ident $arguments:tt $body:block) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name $arguments -> c_int {
            #[allow(unused_unsafe, reason = "only some bodies follow pointers")]
            // SAFETY: the caller keeps the contract of NVIDIA's function of this name.
            let call = || -> Result<(), c_int> { unsafe { $body } };
            call().err().unwrap_or(SUCCESS)
        }
    };
}

export!(nvmlInit_v2() {
    if has_trait("mismatch") {
        return Err(VERSION_MISMATCH);
    }
    let first = gpus().first().filter(|_| !has_trait("not-loaded")).ok_or(DRIVER_NOT_LOADED)?;
    first.device.nvml_users.fetch_add(1, SeqCst);
    OPENED.store(now(), SeqCst);
    Ok(())
});

export!(nvmlShutdown() {
    gpus().first().ok_or(DRIVER_NOT_LOADED)?.device.nvml_users.fetch_sub(1, SeqCst);
    Ok(())
});

export!(nvmlDeviceGetCount_v2(count: *mut c_uint) {
    *count = if has_trait("mig") { 1 } else { gpus().len() as c_uint };
    Ok(())
});

export!(nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: *mut Handle) {
    *handle = if has_trait("mig") { PARENT } else { index as usize + 1 };
    gpu(index as usize + 1).map(|_| ())
});

export!(nvmlDeviceGetName(handle: Handle, name: *mut c_char, length: c_uint) {
    device(handle)?;
    fill_text("Simulated GPU", name, length)
});

export!(nvmlDeviceGetUUID(handle: Handle, text: *mut c_char, length: c_uint) {
    device(handle)?;
    fill_text(&uuid(handle - 1), text, length)
});

export!(nvmlDeviceGetUtilizationRates(handle: Handle, rates: *mut [c_uint; 2]) {
    supported_unless("no-utilization")?;
    supported_unless("mig")?;
    *rates = [device(handle)?.busy_percent(latest_window()), 0];
    Ok(())
});

export!(nvmlDeviceGetSamples(
    handle: Handle, kind: c_uint, newer_than: u64, value_type: *mut c_uint, count: *mut c_uint,
    samples: *mut Sample
) {
    const GPU_UTILIZATION: c_uint = 1;
    const UNSIGNED_INT: c_uint = 1;
    supported_unless("no-utilization")?;
    supported_unless("no-samples")?;
    supported_unless("mig")?;
    if kind != GPU_UTILIZATION {
        return Err(NOT_SUPPORTED);
    }
    let (device, latest) = (device(handle)?, latest_window());
    let ring = (latest.saturating_sub(RING_ENTRIES - 1)..=latest).map(|window| Sample {
        microseconds: ((window + 1) * WINDOW_NS + stamp_lag_ns() + clock_offset_ns()) / 1000,
        value: device.busy_percent(window).into(),
    });
    let mut newer: Vec<_> = ring.filter(|sample| sample.microseconds > newer_than).collect();
    *value_type = UNSIGNED_INT;
    if newer.is_empty() {
        return Err(NOT_FOUND);
    }
    if samples.is_null() {
        *count = newer.len() as c_uint;
        return Ok(());
    }
    newer.truncate(*count as usize);
    fill(newer, samples, count)
});

/// Under MPS, the only compute process is its server.
fn processes(handle: Handle, of_mps_clients: bool) -> Result<Vec<Process>, c_int> {
    const MPS_SERVER: c_uint = 4_000_000;
    supported_unless("no-processes")?;
    let gpu = gpu(handle)?;
    let pid = |slot: usize| {
        let local = gpu.user(slot)?;
        Some(if has_trait("host-pids") {
            gpu.device.host_pids[slot].load(SeqCst) as c_uint
        } else {
            local
        })
    };
    let pids: Vec<_> = match (has_trait("mps"), of_mps_clients) {
        (true, false) => vec![MPS_SERVER],
        (false, true) => Vec::new(),
        _ => (0..PROCESSES)
            .filter_map(pid)
            .filter(|&pid| pid != 0)
            .collect(),
    };
    let describe = |pid| Process {
        pid,
        memory: 1 << 30,
        mig_instances: [c_uint::MAX; 2],
    };
    Ok(pids.into_iter().map(describe).collect())
}

export!(nvmlDeviceGetComputeRunningProcesses_v3(handle: Handle, count: *mut c_uint, list: *mut Process) {
    fill(processes(handle, false)?, list, count)
});

export!(nvmlDeviceGetMPSComputeRunningProcesses_v3(handle: Handle, count: *mut c_uint, list: *mut Process) {
    fill(processes(handle, true)?, list, count)
});

export!(nvmlDeviceGetCurrentClocksThrottleReasons(handle: Handle, reasons: *mut u64) {
    const POWER_CAP: u64 = 0x4;
    const SOFTWARE_THERMAL: u64 = 0x20;
    device(handle)?;
    *reasons = u64::from(has_trait("hot")) * SOFTWARE_THERMAL + u64::from(has_trait("capped")) * POWER_CAP;
    Ok(())
});

export!(nvmlDeviceGetCpuAffinity(_handle: Handle, words: c_uint, mask: *mut u64) {
    let all = (0..words).map(|word| if has_trait("far") && word == 0 { 0 } else { u64::MAX });
    fill(all.collect(), mask, &mut { words })
});

export!(nvmlDeviceGetMigMode(handle: Handle, current: *mut c_uint, pending: *mut c_uint) {
    (*current, *pending) = ((handle == PARENT).into(), (handle == PARENT).into());
    Ok(())
});

export!(nvmlDeviceGetMaxMigDeviceCount(handle: Handle, count: *mut c_uint) {
    *count = if handle == PARENT { 7 } else { 0 };
    Ok(())
});

export!(nvmlDeviceGetMigDeviceHandleByIndex(_parent: Handle, index: c_uint, handle: *mut Handle) {
    *handle = index as usize + 1;
    gpu(*handle).map(|_| ()).or(Err(NOT_FOUND))
});

export!(nvmlDeviceGetGpuInstanceId(handle: Handle, id: *mut c_uint) {
    *id = handle as c_uint;
    Ok(())
});

export!(nvmlGpmQueryDeviceSupport(handle: Handle, support: *mut [c_uint; 2]) {
    (*support)[1] = (has_trait("monitor") || handle == PARENT && !has_trait("no-monitor")).into();
    Ok(())
});

export!(nvmlGpmSampleAlloc(sample: *mut *mut MonitorSample) {
    *sample = Box::into_raw(Box::default());
    Ok(())
});

export!(nvmlGpmSampleFree(sample: *mut MonitorSample) {
    drop(Box::from_raw(sample));
    Ok(())
});

export!(nvmlGpmMigSampleGet(_parent: Handle, instance: c_uint, sample: *mut MonitorSample) {
    *sample = [now(), device(instance as Handle)?.busy_so_far()];
    Ok(())
});

export!(nvmlGpmSampleGet(handle: Handle, sample: *mut MonitorSample) {
    *sample = [now(), device(handle)?.busy_so_far()];
    Ok(())
});

export!(nvmlDeviceGetMaxClockInfo(_handle: Handle, _kind: c_uint, megahertz: *mut c_uint) {
    *megahertz = 2000;
    Ok(())
});

export!(nvmlDeviceGetClockInfo(_handle: Handle, _kind: c_uint, megahertz: *mut c_uint) {
    *megahertz = if has_trait("hot") || has_trait("capped") { 1500 } else { 2000 };
    Ok(())
});

export!(nvmlGpmMetricsGet(metrics: *mut Metrics) {
    /// Of the busy time: any work, the multiprocessors, and the tensor cores.
    const SHARES: [(c_uint, f64); 3] = [(1, 1.0), (2, 0.8), (5, 0.4)];
    const SHORTEST_INTERVAL_NS: u64 = 100_000_000;
    let Metrics { count, samples, wanted, .. } = &mut *metrics;
    let [elapsed, busy] = [0, 1].map(|part| (*samples[1])[part].saturating_sub((*samples[0])[part]));
    if elapsed <= SHORTEST_INTERVAL_NS {
        return Err(INVALID_ARGUMENT);
    }
    for metric in wanted.iter_mut().take(*count as usize) {
        let share = SHARES.iter().find(|share| share.0 == metric.id);
        metric.status = share.map_or(NOT_SUPPORTED, |_| SUCCESS);
        metric.value = share.map_or(0.0, |share| share.1) * 100.0 * busy as f64 / elapsed as f64;
    }
    Ok(())
});
