//! Many GPUs, ranks and nodes.

use serde_json::{Value, json};
use whyidle_tests::{Rig, must_run, python, workload};

/// Sleeping waits, so that eight ranks fit on two CPUs.
fn rig_of(gpus: usize, traits: &str) -> Rig {
    Rig::with_driver(&format!("gpus={gpus},blocking-waits,{traits}"))
}

#[test]
fn eight_gpus_with_one_story_are_told_once() {
    let rig = rig_of(8, "");
    let outcome = rig.train_lightly("--ranks 8 --load sleep:120 --step-ms 40");
    for gpu in 0..8 {
        let outcome = rig.outcome(gpu);
        outcome.assert_verdict("pipeline.wait");
        assert_eq!(outcome.gpu()["processes"][0]["rank"], gpu);
    }
    assert!(outcome.text.starts_with("GPUs 0-7  Simulated GPU"));
    assert_eq!(outcome.text.matches("Method:").count(), 1);
    assert!(outcome.report["straggler"].is_null());
}

#[test]
fn ranks_that_spin_in_a_collective_lose_time_to_the_straggler() {
    let rig = rig_of(4, "");
    let waiting = rig
        .train_lightly("--ranks 4 --late 2 --load sleep:150 --step-ms 60 --all-reduce --steps 25");
    rig.outcome(2).assert_verdict("pipeline.wait");
    let late = &waiting.report["straggler"];
    assert_eq!(
        (&late["rank"], &late["cause"], &late["waiting_gpus"]),
        (&json!(2), &json!("pipeline.wait"), &json!(3))
    );
    assert_eq!(waiting.verdict(), "peer.wait");
    assert!(waiting.idle_share() < 0.1);
    let level = |name: &str| {
        waiting.gpu()["utilization"][name]["share"]
            .as_f64()
            .unwrap()
    };
    assert!(level("goodput") < 0.5 * level("busy"));
    assert_eq!(waiting.report["leaks"][0]["leak"], "stragglers");
    assert!((waiting.share_of("collective_wait_s") - waiting.true_spinning_share).abs() < 0.06);
    assert!(
        waiting.text.starts_with("Rank 2 is the straggler") && waiting.text.contains("GPUs 0-1,3")
    );
}

#[test]
fn ranks_of_torchrun_wait_for_the_straggler_over_gloo() {
    let rig = rig_of(2, "");
    let mut run = rig.run();
    run.env("GLOO_SOCKET_IFNAME", "lo").arg(python());
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    run.args([
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        &format!("--master-port={port}"),
    ]);
    must_run(
        run.arg(workload("train.py"))
            .args(["--late-rank=1", "--load=decode:80"]),
    );
    rig.outcome(1).assert_verdict("pipeline.preprocess");
    let waiting = rig.outcome(0);
    waiting.assert_verdict("peer.wait");
    assert_eq!(waiting.evidence("peer.wait")["process"]["rank"], 1);
    rig.assert_fits_schema();
    let late = &waiting.report["straggler"];
    assert_eq!(
        (&late["rank"], &late["cause"]),
        (&json!(1), &json!("pipeline.preprocess"))
    );
    assert!(waiting.share_of("collective_wait_s") < 0.1);
}

#[test]
fn visible_devices_reorder_the_ranks_with_or_without_a_process_list() {
    for traits in ["", "no-processes"] {
        let rig = rig_of(3, traits);
        let order = "2,GPU-00000000-0000-0000-0000-000000000001";
        must_run(
            rig.run()
                .env("CUDA_VISIBLE_DEVICES", order)
                .args(Rig::light_job(
                    "--ranks 2 --late 0 --load sleep:150 --step-ms 50",
                )),
        );
        for (gpu, rank, verdict) in [(2, 0, "pipeline.wait"), (0, 1, "healthy")] {
            let outcome = rig.outcome(gpu);
            outcome.assert_verdict(verdict);
            assert_eq!(outcome.gpu()["processes"][0]["rank"], rank);
            assert!(
                outcome.report["straggler"].is_null(),
                "they do not keep step"
            );
        }
    }
}

#[test]
fn one_process_on_two_gpus_gets_two_verdicts() {
    const FLAGS: &str = "--threads 2 --late 1 --load sleep:330 --step-ms 50";
    let started = rig_of(2, "");
    started.train_lightly(FLAGS);
    let attached = rig_of(2, "");
    let _job = attached.start_job(FLAGS);
    must_run(&mut attached.attach(&["-d", "4s"]));
    for rig in [started, attached] {
        rig.outcome(0).assert_verdict("healthy");
        rig.outcome(1).assert_verdict("pipeline.wait");
        assert!(!rig.outcome(1).warns_of("told apart"));
    }
}

#[test]
fn two_processes_on_one_gpu_get_one_verdict() {
    let rig = rig_of(1, "");
    must_run(
        rig.run()
            .env("CUDA_VISIBLE_DEVICES", "0,0")
            .args(Rig::light_job("--ranks 2 --load sleep:130")),
    );
    let outcome = rig.outcome(0);
    outcome.assert_verdict("pipeline.wait");
    assert_eq!(outcome.gpu()["processes"].as_array().unwrap().len(), 2);
}

#[test]
fn each_mig_instance_gets_its_own_verdict() {
    for (traits, method) in [("mig", "queue+nvml"), ("mig,no-monitor", "probes")] {
        let rig = rig_of(2, traits);
        rig.train_lightly("--ranks 2 --late 1 --load sleep:150 --step-ms 50")
            .assert_verdict("healthy");
        let outcome = rig.outcome(1);
        outcome.assert_verdict("pipeline.wait");
        assert_eq!(
            (&outcome.gpu()["method"], &outcome.gpu()["mig_index"]),
            (&json!(method), &json!(1))
        );
        assert!(outcome.text.starts_with("GPU 0.1  "));
    }
}

#[test]
fn recordings_from_several_nodes_name_the_slowest() {
    let rig = rig_of(3, "");
    let start_node = |(rank, host): (usize, &str)| {
        let mut node = rig.command("unshare");
        node.args([
            "--uts",
            "sh",
            "-c",
            "echo $0 > /proc/sys/kernel/hostname && exec \"$@\"",
            host,
        ])
        .arg(Rig::program());
        node.envs([
            ("RANK", rank.to_string()),
            ("CUDA_VISIBLE_DEVICES", rank.to_string()),
        ]);
        node.args(["run", "-o", "{host}-{Rank}.whyidle", "--"]);
        node.args(Rig::light_job(
            "--late 1 --load sleep:150 --step-ms 60 --all-reduce --steps 25",
        ));
        node.stderr(std::process::Stdio::null()).spawn().unwrap()
    };
    let nodes: Vec<_> = ["ash", "birch", "cedar"]
        .into_iter()
        .enumerate()
        .map(start_node)
        .collect();
    assert!(
        nodes
            .into_iter()
            .all(|mut node| node.wait().unwrap().success())
    );

    let report = |format| {
        must_run(
            rig.whyidle(&[
                "report",
                "ash-0.whyidle",
                "birch-1.whyidle",
                "cedar-2.whyidle",
                "-f",
            ])
            .arg(format),
        )
    };
    let text = report("text");
    assert!(
        text.starts_with("Rank 1 on birch is the straggler: starved by a wait in the loader"),
        "{text}"
    );
    assert!(text.contains("2 GPUs on 2 nodes"), "{text}");
    let json: Value = serde_json::from_str(&report("json")).unwrap();
    assert_eq!(
        (
            &json["nodes"][0]["host"],
            &json["straggler"]["waiting_gpus"]
        ),
        (&json!("birch"), &json!(2))
    );
}
