//! `run` on the real programs, over and over. `cargo xtask soak` runs this.

use std::time::Instant;

use whyidle_tests::training::{Bed, Program};
use whyidle_tests::{Rig, must_run};

use crate::{rig, shell};

/// With few steps, since emulation is slow. Building a language model takes it too long.
const PROGRAMS: [(&str, &str); 4] = [
    ("resnet", "--steps 3"),
    ("gan", "--steps 4"),
    ("mixed_precision", "--steps 4"),
    ("graphs", "--steps 6"),
];
/// Of `/proc/meminfo`: what the kernel holds and cannot reclaim.
const HELD: [&str; 5] = [
    "SUnreclaim:",
    "VmallocUsed:",
    "Percpu:",
    "KernelStack:",
    "PageTables:",
];
const MOST_GROWTH_KB: i64 = 16_000;

fn held_kilobytes() -> i64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap();
    let of = |name| {
        text.split_whitespace()
            .skip_while(|&word| word != name)
            .nth(1)?
            .parse::<i64>()
            .ok()
    };
    HELD.iter().map(|&name| of(name).unwrap()).sum()
}

/// Programs, maps and links. A probe cannot outlive them all.
fn kinds_of_bpf_object() -> usize {
    const GET_NEXT_ID: [libc::c_long; 3] = [11, 12, 31];
    // SAFETY: each command reads a start id and writes the next, within the size given.
    let exists = |&command: &libc::c_long| unsafe {
        libc::syscall(libc::SYS_bpf, command, [0_u32; 3].as_mut_ptr(), 12) == 0
    };
    GET_NEXT_ID.iter().filter(|command| exists(command)).count()
}

fn complaints(rig: &Rig) -> String {
    must_run(
        rig.command("dmesg")
            .args(["--read-clear", "--level=emerg,alert,crit,err,warn"]),
    )
}

#[test]
fn the_kernel_is_left_as_it_was() {
    let rig = rig();
    let runs: usize = std::env::var("WHYIDLE_SOAK_RUNS")
        .expect("run `cargo xtask soak`")
        .parse()
        .unwrap();
    shell(
        &rig,
        "mkdir /host; mount -o ro /dev/vdc /host
        while read -r folder; do mkdir -p $folder; mount --bind /host$folder $folder; done </host/folders",
    );
    let bed = Bed::with_gpus(1);
    complaints(&rig);
    let (mut held, mut said) = (Vec::new(), String::new());
    for (run, (name, flags)) in PROGRAMS.iter().cycle().take(runs).enumerate() {
        let began = Instant::now();
        bed.profile(Program::named(name), flags);
        let report = bed.rig.report();
        assert_eq!(report["capture"]["mode"], "ebpf");
        whyidle_tests::wait_for("the probes to go", || kinds_of_bpf_object() == 0);
        held.push(held_kilobytes());
        let new = complaints(&rig);
        println!(
            "{run} {name}: {:.0?}, {} launches, the kernel holds {} kB\n{new}",
            began.elapsed(),
            report["gpus"][0]["launches"],
            held[run]
        );
        said += &new;
    }
    assert!(
        !["BUG", "WARNING", "Oops", "stall", "lockup", "Out of memory"]
            .iter()
            .any(|word| said.contains(word)),
        "{said}"
    );
    assert!(held[runs - 1] - held[0] < MOST_GROWTH_KB, "{held:?}");
}
