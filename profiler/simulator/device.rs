//! One simulated GPU: a file beside the libraries, mapped by every process that uses them.
//!
//! A kernel's start and end are settled the moment it is queued, so the GPU needs no thread and
//! takes no CPU from the job.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub const WINDOW_NS: u64 = 200_000_000;
/// Far more than can be queued ahead or is kept behind.
const WINDOWS: usize = 8192;
pub const PROCESSES: usize = 64;

#[repr(C)]
pub struct Device {
    /// The truth, for tests: the file starts with these six.
    pub first_start: AtomicU64,
    pub busy_until: AtomicU64,
    total_busy: AtomicU64,
    /// The part of that spent in a collective, waiting for other GPUs.
    pub total_spinning: AtomicU64,
    /// NVML's calls about it, and for the first GPU how many have NVML open.
    pub nvml_calls: AtomicU64,
    pub nvml_users: AtomicU64,
    /// How many collectives it has reached, and when it reached the last two.
    pub collectives: AtomicU64,
    pub arrivals: [AtomicU64; 2],
    /// Of each user, if it could see its id in the initial namespace.
    pub host_pids: [AtomicU64; PROCESSES],
    /// The number of a window in the high half, its busy nanoseconds in the low half.
    windows: [AtomicU64; WINDOWS],
}

unsafe extern "C" {
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    fn mmap(
        at: *mut c_void,
        len: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    fn dladdr(address: *const c_void, info: *mut [*const c_char; 4]) -> c_int;
}

/// On `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    let mut time = [0; 2];
    // SAFETY: the array has the layout of a timespec.
    unsafe { clock_gettime(1, &raw mut time) };
    time[0] * 1_000_000_000 + time[1]
}

/// `WHYIDLE_SIM` lists words, separated by commas.
fn traits() -> impl Iterator<Item = &'static str> {
    static TRAITS: OnceLock<String> = OnceLock::new();
    TRAITS
        .get_or_init(|| std::env::var("WHYIDLE_SIM").unwrap_or_default())
        .split(',')
}

pub fn has_trait(word: &str) -> bool {
    traits().any(|listed| listed == word)
}

pub struct Gpu {
    pub device: &'static Device,
    /// Each user locks one byte, so that the kernel keeps the list of them, and translates their
    /// ids into the namespace of whoever asks.
    file: File,
}

#[repr(C)]
struct Lock {
    kind: i16,
    whence: i16,
    start: i64,
    length: i64,
    pid: c_int,
}

impl Gpu {
    fn lock(&self, command: c_int, slot: usize) -> Option<Lock> {
        const FOR_WRITING: i16 = 1;
        let mut lock = Lock {
            kind: FOR_WRITING,
            whence: 0,
            start: slot as i64,
            length: 1,
            pid: 0,
        };
        // SAFETY: the structure has the layout of a `flock`.
        let status = unsafe { fcntl(self.file.as_raw_fd(), command, &raw mut lock) };
        (status == 0 && lock.kind == FOR_WRITING).then_some(lock)
    }

    /// Gives the slot that was taken.
    pub fn join(&self) -> Option<usize> {
        const SET_LOCK: c_int = 6;
        (0..PROCESSES).find(|&slot| self.lock(SET_LOCK, slot).is_some())
    }

    pub fn user(&self, slot: usize) -> Option<u32> {
        const GET_LOCK: c_int = 5;
        Some(self.lock(GET_LOCK, slot)?.pid as u32)
    }
}

pub fn gpus() -> &'static [Gpu] {
    static GPUS: OnceLock<Vec<Gpu>> = OnceLock::new();
    GPUS.get_or_init(|| {
        let count = traits().find_map(|word| word.strip_prefix("gpus=")?.parse().ok());
        let open = |index| map(&own_folder()?.join(format!("gpu{index}.state")));
        (0..count.unwrap_or(1)).map_while(open).collect()
    })
}

pub fn uuid(index: usize) -> String {
    let kind = if has_trait("mig") { "MIG" } else { "GPU" };
    format!("{kind}-00000000-0000-0000-0000-{:012}", index + 1)
}

pub fn own_folder() -> Option<PathBuf> {
    let mut info = [std::ptr::null(); 4];
    // SAFETY: the array has the layout of a Dl_info, whose first member is the library's path.
    let path = unsafe {
        (dladdr(own_folder as *const c_void, &raw mut info) != 0)
            .then(|| CStr::from_ptr(info[0]))?
    };
    Some(
        Path::new(std::ffi::OsStr::from_bytes(path.to_bytes()))
            .parent()?
            .to_owned(),
    )
}

fn map(path: &Path) -> Option<Gpu> {
    const READ_WRITE: c_int = 3;
    const SHARED: c_int = 1;
    let mut options = File::options();
    let file = options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .ok()?;
    file.set_len(size_of::<Device>() as u64).ok()?;
    // SAFETY: the mapping is as large as a `Device`, is never unmapped, and holds only atomics.
    unsafe {
        let at = mmap(
            std::ptr::null_mut(),
            size_of::<Device>(),
            READ_WRITE,
            SHARED,
            file.as_raw_fd(),
            0,
        );
        (at as isize != -1).then(|| Gpu {
            device: &*at.cast(),
            file,
        })
    }
}

impl Device {
    /// Queues a kernel behind all others, and gives the time at which it ends.
    pub fn run(&self, duration: u64, not_before: u64) -> u64 {
        let start_after = |busy_until: u64| busy_until.max(not_before);
        let before = self
            .busy_until
            .fetch_update(SeqCst, SeqCst, |until| Some(start_after(until) + duration));
        let mut time = start_after(before.unwrap_or_else(|until| until));
        let end = time + duration;
        let _ = self.first_start.compare_exchange(0, time, SeqCst, SeqCst);
        self.total_busy.fetch_add(duration, SeqCst);
        while time < end {
            let number = time / WINDOW_NS;
            let busy = end.min((number + 1) * WINDOW_NS) - time;
            let _ = self.slot(number).fetch_update(SeqCst, SeqCst, |slot| {
                Some(
                    if slot >> 32 == number {
                        slot
                    } else {
                        number << 32
                    } + busy,
                )
            });
            time += busy;
        }
        end
    }

    /// A running total, as a performance counter would give it.
    pub fn busy_so_far(&self) -> u64 {
        let queued = self.busy_until.load(SeqCst).saturating_sub(now());
        self.total_busy.load(SeqCst).saturating_sub(queued)
    }

    pub fn busy_percent(&self, window: u64) -> u32 {
        let slot = self.slot(window).load(SeqCst);
        let busy = if slot >> 32 == window {
            slot & 0xffff_ffff
        } else {
            0
        };
        ((busy * 100 + WINDOW_NS / 2) / WINDOW_NS) as u32
    }

    fn slot(&self, window: u64) -> &AtomicU64 {
        &self.windows[window as usize % WINDOWS]
    }
}
