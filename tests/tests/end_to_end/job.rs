//! The job cannot tell that it is being profiled.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use whyidle_tests::{Rig, must_run, python, signal, stderr_of, stdout_of, workload};

fn start(command: &mut Command) -> Child {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    piped.process_group(0).spawn().unwrap()
}

#[test]
fn streams_and_exit_status_are_the_jobs() {
    let rig = Rig::default();
    let mut child = start(
        rig.run()
            .args(["sh", "-c", "cat; echo to-stderr >&2; exit 7"]),
    );
    child.stdin.take().unwrap().write_all(b"through").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(stdout_of(&output), "through");
    assert!(
        stderr_of(&output).starts_with("to-stderr\nNo GPU work seen"),
        "{output:?}"
    );
    assert_eq!(rig.report()["job"]["exit_status"], 7);
}

#[test]
fn descriptors_environment_and_signal_state_are_untouched() {
    let rig = Rig::default();
    // The cut leaves out the signals that glibc keeps for itself.
    let inspect = "ls /proc/self/fd; env | sort | cksum; grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c18-; ulimit -n";
    let under_nohup = |prefix: &str| {
        let script = format!("trap '' HUP; exec {prefix} sh -c \"$0\"");
        must_run(rig.command("sh").args(["-c", &script, inspect]))
    };
    assert_eq!(
        under_nohup(&format!(
            "{} run -o job.whyidle --",
            Rig::program().display()
        )),
        under_nohup("")
    );
}

#[test]
fn failures_to_start_give_a_shells_status_and_spare_an_old_recording() {
    let rig = Rig::default();
    let status = |job: &[&str]| rig.run().args(job).output().unwrap().status.code();
    assert_eq!(status(&["sh", "-c", "kill -KILL $$"]), Some(128 + 9));
    let before = std::fs::read(rig.path("job.whyidle")).unwrap();
    assert_eq!(status(&["no-such-program"]), Some(127));
    assert_eq!(status(&["./job.whyidle"]), Some(126));
    assert_eq!(status(&[]), Some(125));
    assert_eq!(std::fs::read(rig.path("job.whyidle")).unwrap(), before);
}

#[test]
fn each_signal_reaches_the_job_once_however_it_is_sent() {
    let rig = Rig::default();
    let count = "import signal, sys
for number in signal.SIGINT, signal.SIGTERM: signal.signal(number, lambda n, _: print(n, flush=True))
print('ready', flush=True)
sys.stdin.read()";
    let mut child = start(rig.run().arg(python()).args(["-c", count]));
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let pid = child.id() as i32;
    signal(-pid, libc::SIGINT);
    assert_eq!(lines.next().unwrap(), "2");
    signal(pid, libc::SIGTERM);
    assert_eq!(lines.next().unwrap(), "15");
    std::thread::sleep(Duration::from_millis(500));
    assert!(child.wait().unwrap().success());
    assert_eq!(lines.next(), None);
    assert_eq!(rig.report()["job"]["stopped"], true);
}

#[test]
fn ctrl_c_on_a_terminal_gives_a_coloured_report() {
    let rig = Rig::default();
    let line = format!(
        "exec {} run -o job.whyidle -- sh -c 'test -t 0 && test -t 1 && read x && exec \"$@\"' sh {} {} --load sleep:60 --seconds 100",
        Rig::program().display(),
        python().display(),
        workload("light.py").display(),
    );
    // A test that is run in the background has SIGINT ignored.
    let mut terminal = rig.command("env");
    terminal.args([
        "--default-signal=INT",
        "TERM=xterm",
        "script",
        "-qec",
        &line,
        "/dev/null",
    ]);
    let mut child = start(&mut terminal);
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(b"go\n").unwrap();
    rig.wait_for_recorded_work();
    keyboard.write_all(b"\x03").unwrap();
    let output = child.wait_with_output().unwrap();
    let screen = stdout_of(&output);
    assert_eq!(output.status.code(), Some(130), "{screen}");
    assert!(screen.contains("KeyboardInterrupt"));
    assert!(
        screen.contains("\x1b[31mstarved by a wait in the loader"),
        "{screen}"
    );
    assert_eq!(rig.report()["capture"]["truncated"], false);
}

#[test]
fn a_job_whose_seccomp_filter_forbids_return_probes_survives() {
    let rig = Rig::default();
    let kill_on_uretprobe = "import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, 335), (6, 0, 0, 0x80000000), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *each) for each in code))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code))) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])";
    let mut run = rig.run();
    run.arg(python())
        .args(["-c", kill_on_uretprobe])
        .arg(workload("light.py"));
    must_run(run.args(["--load", "sleep:60", "--seconds", "3"]));
    rig.outcome(0).assert_verdict("pipeline.wait");
}
