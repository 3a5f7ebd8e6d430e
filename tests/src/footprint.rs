//! What a running whyidle holds and has used, as the kernel sees it from outside.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

/// Its command line has the name of the recorder's socket, and that has the recorder's id.
pub fn collector_of(recorder: u32) -> Option<i32> {
    let socket = format!("collector\0whyidle-{recorder}-");
    Path::new("/proc")
        .read_dir()
        .unwrap()
        .flatten()
        .find_map(|entry| {
            let line = std::fs::read_to_string(entry.path().join("cmdline")).ok()?;
            line.contains(&socket)
                .then(|| entry.file_name().to_str()?.parse().ok())?
        })
}

const RING_BUFFER: u64 = 27;
const RESET_PEAK: &str = "5";

pub struct Footprint {
    /// Of both processes, and in the probes' programs.
    pub cpu_s: f64,
    /// Their share of every page that they have mapped, files included, and the kernel's maps.
    pub megabytes: f64,
    /// Since the last reading. It errs upwards, as if both had peaked at once and shared nothing more.
    pub peak_megabytes: f64,
}

fn fact(facts: &str, key: &str) -> Option<u64> {
    let value = facts
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

impl Footprint {
    pub fn of(recorder: u32) -> Self {
        let (mut nanos, mut bytes, mut given_back) = (0, 0, 0);
        let (mut programs, mut maps) = (BTreeMap::new(), BTreeMap::new());
        for pid in [recorder as i32, collector_of(recorder).unwrap()] {
            let (mut clock, mut time) = (
                0,
                libc::timespec {
                    tv_sec: 0,
                    tv_nsec: 0,
                },
            );
            // SAFETY: each call writes only to the variable that it is given.
            unsafe {
                assert_eq!(libc::clock_getcpuclockid(pid, &raw mut clock), 0);
                libc::clock_gettime(clock, &raw mut time);
            }
            nanos += time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
            let [pages, status] = ["smaps_rollup", "status"]
                .map(|name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap());
            std::fs::write(format!("/proc/{pid}/clear_refs"), RESET_PEAK).unwrap();
            let [share, resident] = ["Pss", "Rss"].map(|key| fact(&pages, key).unwrap() * 1024);
            bytes += share;
            given_back += (fact(&status, "VmHWM").unwrap() * 1024).saturating_sub(resident);
            for descriptor in std::fs::read_dir(format!("/proc/{pid}/fdinfo"))
                .unwrap()
                .flatten()
            {
                let facts = std::fs::read_to_string(descriptor.path()).unwrap_or_default();
                programs.extend(fact(&facts, "prog_id").zip(fact(&facts, "run_time_ns")));
                // The ring buffer is among the pages already.
                let is_mapped = fact(&facts, "map_type") == Some(RING_BUFFER);
                maps.extend(
                    fact(&facts, "map_id")
                        .zip(fact(&facts, "memlock"))
                        .filter(|_| !is_mapped),
                );
            }
        }
        bytes += maps.values().sum::<u64>();
        Self {
            cpu_s: (nanos + programs.values().sum::<u64>()) as f64 / 1e9,
            megabytes: bytes as f64 / 1e6,
            peak_megabytes: (bytes + given_back) as f64 / 1e6,
        }
    }
}

/// Runs a command that has to succeed, and gives the most memory that it had resident.
#[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
pub fn peak_megabytes(command: &mut Command) -> f64 {
    let child = command.spawn().unwrap();
    // SAFETY: zeroes are a valid `rusage`, and the call writes only to the variables that it is given.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as i32, &raw mut status, 0, &raw mut usage);
        (status, usage)
    };
    assert_eq!(status, 0, "{command:?}");
    usage.ru_maxrss as f64 * 1024.0 / 1e6
}
