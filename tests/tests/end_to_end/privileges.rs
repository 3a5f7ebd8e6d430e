//! Only the collector is root. These use the real sudo, with rules of their own in a private
//! mount namespace.

use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Output, Stdio};

use whyidle_tests::{Rig, must_run, python, stderr_of, stdout_of};

const NOBODY: u32 = 65534;
const MAY_SUDO: &str =
    "Defaults env_reset,use_pty,secure_path=/usr/bin:/bin\nnobody ALL=(ALL) NOPASSWD: ALL\n";
const MAY_NOT_SUDO: &str = "root ALL=(ALL) ALL\n";

/// Notes who loads the user's own NVML.
const TELLTALE: &str = "#include <stdio.h>\n#include <unistd.h>
    __attribute__((constructor)) void note() { FILE *f = fopen(\"loaded-by\", \"a\"); fprintf(f, \"%d\\n\", geteuid()); fclose(f); }";

/// A user's shell with an active virtual environment, whose `python` shows how it was started.
fn as_user(rig: &Rig, sudoers: &str, line: &str) -> Output {
    rig.share();
    let write = |name: &str, text: &str, mode| {
        std::fs::write(rig.path(name), text).unwrap();
        std::fs::set_permissions(rig.path(name), PermissionsExt::from_mode(mode)).unwrap();
    };
    write("sudoers", sudoers, 0o440);
    std::fs::create_dir_all(rig.path("venv")).unwrap();
    write(
        "venv/python",
        "#!/bin/sh\necho $(id -u) $(id -G) $PATH $LD_LIBRARY_PATH $VIRTUAL_ENV; grep CapEff /proc/$PPID/status\n",
        0o755,
    );
    let session = format!(
        "mount --bind sudoers /etc/sudoers && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups \
         env PATH=$PWD/venv:/usr/bin:/bin VIRTUAL_ENV=active sh -c \"$0\""
    );
    rig.command("unshare")
        .args(["--mount", "sh", "-c", &session, line])
        .output()
        .unwrap()
}

#[test]
fn the_job_runs_as_the_user_with_or_without_sudo_in_front() {
    for prefix in ["", "sudo"] {
        let rig = Rig::default();
        std::fs::write(rig.path("telltale.c"), TELLTALE).unwrap();
        std::fs::remove_file(rig.path("driver/libnvidia-ml.so.1")).unwrap();
        let link = [
            "-shared",
            "-fPIC",
            "telltale.c",
            "-Ldriver",
            "-Wl,--no-as-needed",
            "-l:libnvidia-ml.so.0.0",
        ];
        must_run(
            rig.command("cc")
                .args(link)
                .args(["-o", "driver/libnvidia-ml.so.1"]),
        );

        let output = as_user(
            &rig,
            MAY_SUDO,
            &format!("{prefix} ./whyidle run -o job.whyidle -- python"),
        );
        assert!(output.status.success(), "{output:?}");
        let (venv, driver) = (rig.path("venv"), rig.path("driver"));
        let expected = format!(
            "{NOBODY} {NOBODY} {}:/usr/bin:/bin {} active\nCapEff:\t0000000000000000\n",
            venv.display(),
            driver.display()
        );
        assert_eq!(stdout_of(&output), expected);
        assert_eq!(rig.path("job.whyidle").metadata().unwrap().uid(), NOBODY);
        assert_eq!(
            std::fs::read_to_string(rig.path("loaded-by")).unwrap(),
            format!("{NOBODY}\n")
        );
    }
}

#[test]
fn the_demo_is_live_for_a_user_who_may_sudo() {
    for prefix in ["", "sudo"] {
        let output = as_user(
            &Rig::default(),
            MAY_SUDO,
            &format!("{prefix} ./whyidle demo wait"),
        );
        let report = stdout_of(&output);
        assert!(
            report.contains("starved by a wait in the loader"),
            "{output:?}"
        );
        assert!(report.contains("The GPU is simulated. The probes and the job are real."));
    }
}

#[test]
fn under_sudo_a_link_cannot_redirect_the_recording() {
    let rig = Rig::default();
    std::fs::write(rig.path("roots-own"), "").unwrap();
    let output = as_user(
        &rig,
        MAY_SUDO,
        "ln -s roots-own link; sudo ./whyidle run -o link -- true",
    );
    assert_eq!(output.status.code(), Some(125));
    assert!(
        stderr_of(&output).contains("Permission denied"),
        "{output:?}"
    );
    assert_eq!(rig.path("roots-own").metadata().unwrap().len(), 0);
}

#[test]
fn told_to_use_probes_without_permission_it_does_not_start_the_job() {
    let rig = Rig::default();
    let output = as_user(
        &rig,
        MAY_NOT_SUDO,
        "./whyidle run --mode ebpf -o job.whyidle -- touch ran",
    );
    assert_eq!(output.status.code(), Some(125));
    let complaint = stderr_of(&output);
    assert!(
        complaint.contains("no permission") && complaint.contains("sudo -v"),
        "{complaint}"
    );
    assert!(!rig.path("ran").exists() && !rig.path("job.whyidle").exists());
    let doctor = as_user(&rig, MAY_NOT_SUDO, "./whyidle doctor");
    assert!(
        doctor.status.success() && stdout_of(&doctor).contains("limited  eBPF"),
        "{doctor:?}"
    );
}

/// The demo's job, because a user may not be able to reach the tests' Python.
const JOB: &str = "./whyidle demo-job preprocess libcuda.so.1";
const ATTACH: &str = "attach -o job.whyidle --duration 2s --pid $!";

#[test]
fn without_permission_run_preloads_and_attach_samples() {
    for (line, preloads) in [
        (format!("./whyidle run -o job.whyidle -- {JOB}"), true),
        (
            format!("{JOB} & sleep 0.4; ./whyidle {ATTACH} && wait"),
            false,
        ),
    ] {
        let rig = Rig::default();
        let output = as_user(&rig, MAY_NOT_SUDO, &line);
        assert!(output.status.success(), "{output:?}");
        assert!(
            stderr_of(&output).starts_with("whyidle: no permission")
                && stderr_of(&output).matches("no permission").count() == 1,
            "{output:?}"
        );
        let outcome = rig.outcome(0);
        outcome.assert_family("pipeline");
        assert_eq!(outcome.report["capture"]["mode"], "procfs");
        assert_eq!(outcome.report["capture"]["preload"], preloads);
        assert_eq!(
            outcome.warns_of("sudo -v") && outcome.warns_of("but not launches"),
            !preloads
        );
    }
}

#[test]
fn a_user_attaches_through_sudo_and_owns_the_recording() {
    for prefix in ["", "sudo"] {
        let rig = Rig::default();
        let output = as_user(
            &rig,
            MAY_SUDO,
            &format!("{JOB} & {prefix} ./whyidle {ATTACH} && wait"),
        );
        assert!(output.status.success(), "{output:?}");
        assert_eq!(rig.path("job.whyidle").metadata().unwrap().uid(), NOBODY);
        let outcome = rig.outcome(0);
        assert_eq!(
            (outcome.verdict(), &outcome.gpu()["method"]),
            ("pipeline.preprocess", &"queue+nvml".into())
        );
        assert!(outcome.evidence("pipeline.preprocess")["native"][0]["library"].is_string());
    }
}

#[test]
fn leave_to_run_the_collector_is_no_leave_to_attach() {
    let rig = Rig::default();
    let rule = format!(
        "nobody ALL=(ALL) NOPASSWD: {} collector *\n",
        rig.path("whyidle").display()
    );
    let status = |line: &str| as_user(&rig, &rule, line).status.code();
    assert_eq!(
        status("./whyidle run --mode ebpf -o /dev/null -- true"),
        Some(0)
    );
    assert_eq!(
        status("./whyidle attach --mode ebpf --pid $$ -d 1s -o /dev/null"),
        Some(125)
    );
}

#[test]
fn root_without_capabilities_is_told_about_containers() {
    let doctor = must_run(&mut Rig::default().without_privileges().whyidle(&["doctor"]));
    assert!(
        doctor.contains("--privileged") && doctor.contains("ok       Preloading"),
        "{doctor}"
    );
}

#[test]
fn without_permission_the_demo_explains_a_bundled_recording() {
    let output = as_user(&Rig::default(), MAY_NOT_SUDO, "./whyidle demo");
    let report = stdout_of(&output);
    assert!(output.status.success(), "{output:?}");
    assert!(
        report
            .lines()
            .next()
            .unwrap()
            .ends_with("starved by preprocessing")
    );
    assert!(report.contains("The GPU is simulated. This is a bundled recording"));
}

#[test]
fn the_collector_keeps_few_capabilities_and_a_set_user_id_program_its_secrets() {
    const PROGRAM: &str = "#include <fcntl.h>\n#include <unistd.h>
        int main() { int file = open(\"secret/name-to-hide\", O_WRONLY | O_CREAT | O_SYNC, 0600);
        for (int round = 0; round < 300; round++) { write(file, \"x\", 1); for (volatile int spin = 0; spin < 300000; spin++); } return file < 0; }";
    /// `SETGID`, `SETUID`, `DAC_READ_SEARCH`, `SYS_PTRACE`, `SYSLOG`, `PERFMON`, `BPF`, `CHECKPOINT_RESTORE`, and before 6.6 `SYS_ADMIN`.
    const KEPT: u64 =
        1 << 6 | 1 << 7 | 1 << 2 | 1 << 19 | 1 << 34 | 1 << 38 | 1 << 39 | 1 << 40 | 1 << 21;
    let rig = Rig::default();
    std::fs::write(rig.path("program.c"), PROGRAM).unwrap();
    must_run(rig.command("sh").args([
        "-ec",
        "cc -w program.c -o program; chmod 4755 program; mkdir -m 700 secret",
    ]));
    let job = "./program && grep -h CapPrm $(dirname $(grep -l whyidle-collect /proc/[0-9]*/comm | tail -n 1))/task/*/status";
    let output = as_user(
        &rig,
        MAY_SUDO,
        &format!("./whyidle run --mode ebpf -o job.whyidle -- sh -c '{job}'"),
    );
    assert!(output.status.success(), "{output:?}");
    for line in stdout_of(&output).lines() {
        assert_eq!(
            u64::from_str_radix(&line["CapPrm:\t".len()..], 16).unwrap() & !KEPT,
            0,
            "{line}"
        );
    }
    let records = rig.records();
    let program = records
        .tasks
        .iter()
        .find(|task| task.name == "program")
        .unwrap()
        .pid;
    assert!(
        records
            .turns
            .iter()
            .any(|turn| turn.pid == program && turn.blocked_ns > 0)
    );
    assert!(
        records
            .files
            .iter()
            .all(|file| !file.path.contains("name-to-hide"))
    );
    assert!(
        records
            .cpu_samples
            .iter()
            .filter(|sample| sample.pid == program)
            .count()
            <= 1
    );
}

#[test]
fn the_collector_refuses_a_recorder_of_another_user() {
    const RECORDER: &str = "import socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind('\\0' + sys.argv[1])
listener.listen()
print(flush=True)
sys.stdout.buffer.write(listener.accept()[0].recv(4096))";
    let (rig, name) = (
        Rig::default(),
        format!("whyidle-test-{}", std::process::id()),
    );
    let mut recorder = rig.command(python());
    let mut recorder = recorder
        .args(["-c", RECORDER, &name])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    recorder
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    let collector = rig
        .whyidle(&["collector", &name])
        .env("SUDO_UID", NOBODY.to_string())
        .output()
        .unwrap();
    let said = stdout_of(&recorder.wait_with_output().unwrap()) + &stderr_of(&collector);
    assert!(said.contains("belongs to another user"), "{said}");
}

#[test]
fn a_program_that_is_rewritten_in_place_gets_its_new_names() {
    let rig = Rig::default();
    for name in ["before", "afters"] {
        let source = format!("#include <time.h>\nvoid {name}() {{ for (volatile int spin = 0; spin < 1000000; spin++); }}
            int main() {{ while (clock() < CLOCKS_PER_SEC) {name}(); }}");
        std::fs::write(rig.path("program.c"), source).unwrap();
        must_run(rig.command("cc").args(["program.c", "-o", name]));
    }
    must_run(
        rig.whyidle(&["run", "-o", "job.whyidle", "--device=cpu", "--"])
            .args([
                "sh",
                "-c",
                "cp before program; ./program; cat afters >program; ./program",
            ]),
    );
    let symbols = rig.records().native_symbols;
    for name in ["before", "afters"] {
        assert!(
            symbols.iter().any(|symbol| symbol.name == name),
            "{name}: {symbols:?}"
        );
    }
}
