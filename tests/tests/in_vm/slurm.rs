//! Debian's Slurm on one node, with its cgroup plugin.

use std::fs::File;

use serde_json::Value;
use whyidle_tests::{Background, Rig, get, must_run, wait_for};

use crate::{PACE, rig, shell};

const METRICS: &str = "127.0.0.1:9400";
const SET_UP: &str = "
mkdir -p /etc/slurm /var/spool/slurm/node /sys/fs/cgroup/system.slice
echo node >/proc/sys/kernel/hostname
# With only 127.0.0.1, glibc resolves no name for Slurm. The guest has no network card.
ip address add 127.0.0.2/32 dev lo
echo '127.0.0.1 localhost node' >/etc/hosts
printf 'root:x:0:0::/:/bin/sh\\nstudent:x:1000:1000::/:/bin/sh\\nnobody:x:65534:65534::/:/bin/sh\\n' >/etc/passwd
printf 'root:x:0:\\nstudent:x:1000:\\n' >/etc/group
echo '+cpuset +cpu +memory' | tee /sys/fs/cgroup/cgroup.subtree_control /sys/fs/cgroup/system.slice/cgroup.subtree_control
echo IgnoreSystemd=yes >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=node
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/cgroup
StateSaveLocation=/var/spool/slurm
SlurmdSpoolDir=/var/spool/slurm/node
KillWait=20
SlurmctldDebug=fatal
SlurmdDebug=error
NodeName=node CPUs=2
PartitionName=all Nodes=node Default=YES
END
for name in slurmctld slurmd slurmstepd; do ln -s $name-wlm /usr/sbin/$name; done";

fn as_student(rig: &Rig, words: &str) -> std::process::Command {
    let mut command = rig.command("setpriv");
    command
        .args(["--reuid=1000", "--regid=1000", "--clear-groups"])
        .args(words.split(' '));
    command
}

#[test]
fn watch_names_the_job_and_its_user_and_a_cancelled_run_is_a_stop() {
    let rig = rig();
    rig.share();
    shell(&rig, SET_UP);
    let _daemons =
        ["slurmctld", "slurmd"].map(|name| Background::start(rig.command(name).arg("-D")));
    wait_for("the node", || {
        must_run(rig.command("sinfo").args(["-h", "-o%t"])) == "idle\n"
    });

    let job = Rig::light_job(&format!("{PACE} --load sleep:300 --seconds 300"));
    // Without the variable, only the cgroup can tell.
    let _first = Background::start(as_student(&rig, "srun env -u SLURM_JOB_ID").args(&job));
    // Any sooner, and the alert would be about the driver's slow start.
    rig.wait_for_training(0);

    let flags = "watch --interval=2s --alert-idle=30% --alert-for=4s --alert-dir=alerts --listen";
    let mut watch = rig.whyidle(&flags.split(' ').collect::<Vec<_>>());
    let watch = Background::start(
        watch
            .arg(METRICS)
            .stdout(File::create(rig.path("log")).unwrap()),
    );
    let log = || std::fs::read_to_string(rig.path("log")).unwrap();
    let alert = || {
        log()
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).ok())
    };
    wait_for("an alert", || alert().is_some());
    let alert = alert().unwrap();
    assert_eq!(
        [&alert["slurm_job"], &alert["user"], &alert["cause"]],
        ["1", "student", "pipeline.wait"]
    );
    let metrics = get(METRICS.parse().unwrap(), "/metrics").unwrap();
    assert!(
        metrics.contains(r#"{gpu="0",slurm_job="1",user="student",cause="pipeline.wait"}"#),
        "{metrics}"
    );
    drop(watch);
    shell(&rig, "scancel 1; rm training-0");

    let mut second =
        Background::start(as_student(&rig, "srun ./whyidle run -o job.whyidle --").args(&job));
    rig.wait_for_training(0);
    rig.wait_for_recorded_work();
    shell(&rig, "scancel 2");
    second.0.wait().unwrap();
    let report = rig.report();
    assert_eq!(
        (
            &report["gpus"][0]["verdict"],
            &report["capture"]["truncated"]
        ),
        (&"pipeline.wait".into(), &false.into())
    );
    let text = must_run(&mut rig.whyidle(&["report", "job.whyidle"]));
    assert!(!text.contains("crash"), "{text}");
}
