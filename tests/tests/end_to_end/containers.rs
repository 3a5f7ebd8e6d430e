//! Jobs in PID and mount namespaces of their own, with their own driver, Python and paths.

use std::process::Command;

use whyidle_tests::{Background, Outcome, Rig, Setting, must_run, python, workload};

/// It has whyidle read the container's mounts just before the data's is made.
const SYNC_AND_STAY: &str =
    r#"import os, time; os.fsync(os.open("log", os.O_CREAT)); time.sleep(0.3)"#;

/// Runs a shell line where Python, the driver and the data are at paths that the host does not have.
fn container(rig: &Rig, line: &str) -> Command {
    let prefix = python().parent().unwrap().parent().unwrap().to_owned();
    let setup = format!(
        "mkdir -p driver/host-proc data && mount --bind /proc driver/host-proc && mount -t proc proc /proc && \
         mount -t tmpfs tmpfs /srv && mkdir /srv/python /srv/driver /srv/set && \
         mount --bind {} /srv/python && mount --rbind driver /srv/driver && \
         /srv/python/bin/python -Sc '{SYNC_AND_STAY}' && mount --bind data /srv/set && \
         export LD_LIBRARY_PATH=/srv/driver JOB='/srv/python/bin/python {} --data /srv/set' WHYIDLE={}",
        prefix.display(),
        workload("light.py").display(),
        Rig::program().display(),
    );
    let mut unshare = rig.command("unshare");
    unshare.args([
        "--pid",
        "--mount",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        &format!("{setup} && {{ {line}; }}"),
    ]);
    unshare
}

fn assert_sees_inside(outcome: &Outcome) {
    outcome.assert_verdict("storage.cache");
    let evidence = outcome.evidence("storage.cache");
    assert_eq!(evidence["mount"], "/srv/set");
    assert!(!outcome.report.to_string().contains("/data/shard-"));
    assert!(
        evidence["files"][0]["path"]
            .as_str()
            .unwrap()
            .starts_with("/srv/set/shard-")
    );
    assert_eq!(evidence["functions"][0]["function"], "read_cached");
    assert!(evidence["native"][0]["symbol"].is_string(), "{evidence}");
}

const FLAGS: &str = "--load read_cached:70";

#[test]
fn from_the_host_into_a_container() {
    let rig = Rig::default();
    let _disk = Setting::Disk.build(&rig);
    let _job = Background::start(&mut container(&rig, &format!("$JOB {FLAGS} --seconds 60")));
    let inner_pid = rig.wait_for_training(0);
    must_run(&mut rig.attach(&["-d", "3s"]));
    let outcome = rig.outcome(0);
    assert_sees_inside(&outcome);
    assert_ne!(outcome.gpu()["processes"][0]["pid"], inner_pid);
}

#[test]
fn a_container_that_run_starts() {
    let rig = Rig::default();
    let _disk = Setting::Disk.build(&rig);
    let job = container(&rig, &format!("$JOB {FLAGS}"));
    must_run(rig.run().arg(job.get_program()).args(job.get_args()));
    assert_sees_inside(&rig.outcome(0));
}

/// The other GPU is busy too, so that only NVML's list of host ids can say which is the job's.
#[test]
fn from_inside_where_nvml_lists_the_hosts_ids() {
    for line in [
        format!("$WHYIDLE run -o job.whyidle -- $JOB {FLAGS}"),
        format!("$JOB {FLAGS} --seconds 60 & sleep 1; $WHYIDLE attach -o job.whyidle -d 3s"),
    ] {
        let rig = Rig::with_driver("gpus=2,host-pids,blocking-waits");
        let _disk = Setting::Disk.build(&rig);
        let mut other = rig.command("env");
        let _other = Background::start(
            other
                .args(["RANK=1", "LOCAL_RANK=1"])
                .args(Rig::light_job("--seconds 60")),
        );
        must_run(&mut container(&rig, &line));
        let outcome = rig.outcome(0);
        assert_sees_inside(&outcome);
        assert_eq!(outcome.report["gpus"].as_array().unwrap().len(), 1);
        assert_eq!(
            outcome.gpu()["uuid"],
            "GPU-00000000-0000-0000-0000-000000000001"
        );
    }
}
