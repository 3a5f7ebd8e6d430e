//! Limits, swap, disks and NFS.

use whyidle_tests::Setting::{CpuQuota, ThrottledDisk};
use whyidle_tests::{Cgroup, Outcome, Rig, Setting, must_run};

use crate::{PACE, rig, shell, train};

fn train_in(setting: Setting, flags: &str) -> Outcome {
    let rig = rig();
    let (more_flags, _parts) = setting.build(&rig);
    train(&rig, &format!("{flags} {more_flags}"))
}

#[test]
fn a_cpu_limit_of_version_2() {
    let outcome = train_in(CpuQuota(0.2), "--load compute:80");
    outcome.assert_verdict("cpu.quota");
    assert_eq!(outcome.evidence("cpu.quota")["cpus"], 0.2);
}

#[test]
fn a_disk_limit_of_version_2() {
    let outcome = train_in(ThrottledDisk(1), "--load read:512");
    outcome.assert_verdict("storage.disk");
    assert_eq!(
        outcome.evidence("storage.disk")["disk"]["limit"],
        "rbps=1048576"
    );
}

#[test]
fn a_slow_disk_under_device_mapper() {
    let rig = rig();
    shell(
        &rig,
        "dmsetup create volume --noudevsync --table '0 131072 linear /dev/vdb 0'
         mkfs.ext4 -q /dev/dm-0; mkdir data; mount /dev/dm-0 data
         head -c 4M /dev/zero > data/shard-0; sync",
    );
    let outcome = train(&rig, "--load touch:80");
    shell(&rig, "umount data");
    outcome.assert_verdict("storage.disk");
    let evidence = outcome.evidence("storage.disk");
    let disk = &evidence["disk"];
    assert_eq!(
        (&disk["name"], &disk["members"][0]),
        (&"dm-0".into(), &"vdb".into())
    );
    assert_eq!(
        (&evidence["operation"], &disk["condition"]),
        (&"mmap fault".into(), &"slow".into())
    );
}

#[test]
fn a_worker_that_swaps() {
    let rig = rig();
    shell(&rig, "mkswap -q /dev/vda; swapon /dev/vda");
    // The simulated GPU lives in the trainer's memory, and must not be swapped out with it.
    let cgroup = Cgroup::limiting_memory(24 << 20);
    let outcome = train(
        &rig,
        &format!(
            "--load allocate:32 --seconds 6 --worker-cgroup {}",
            cgroup.path.display()
        ),
    );
    outcome.assert_verdict("cpu.memory");
    assert_eq!(outcome.evidence("cpu.memory")["limit_bytes"], 24 << 20);
}

#[test]
fn small_files_on_nfs_with_and_without_probes() {
    let rig = rig();
    std::fs::create_dir(rig.path("export")).unwrap();
    for (step, number) in (0..30).flat_map(|step| (0..8).map(move |number| (step, number))) {
        std::fs::write(rig.path(&format!("export/sample-{step}-{number}")), "").unwrap();
    }
    shell(
        &rig,
        "mkdir -p data /var/lib/nfs; touch /var/lib/nfs/etab
         mount -t nfsd nfsd /proc/fs/nfsd
         exportfs -i -o ro,fsid=0,insecure,no_root_squash,no_subtree_check 127.0.0.1:$PWD/export
         rpc.mountd -N 3 >/dev/null 2>&1
         rpc.nfsd -N 3 --host 127.0.0.1 --grace-time 10 2
         echo Y > /proc/fs/nfsd/v4_end_grace || true
         mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ data
         cat data/sample-29-7
         tc qdisc add dev lo root netem delay 15ms",
    );
    let probed = train(&rig, "--load open_files:8");
    let mut run = rig.whyidle(&["run", "-o", "job.whyidle", "--mode", "procfs", "--"]);
    std::fs::remove_file(rig.path("driver/gpu0.state")).unwrap();
    must_run(run.args(Rig::light_job(&format!("{PACE} --load open_files:8"))));
    shell(&rig, "tc qdisc del dev lo root; umount data");

    probed.assert_verdict("storage.network");
    let evidence = probed.evidence("storage.network");
    assert_eq!(
        (&evidence["file_system"], &evidence["operation"]),
        (&"nfs4".into(), &"open/stat".into())
    );
    assert_eq!(evidence["mount"], rig.path("data").to_str().unwrap());
    let sampled = rig.outcome(0);
    sampled.assert_family("storage");
    assert_eq!(sampled.verdict(), "storage.network");
}
