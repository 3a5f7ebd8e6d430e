//! `watch`, with a real Prometheus and a real terminal.

use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::Value;
use whyidle_tests::{Background, Rig, get, must_run, project_file, signal, wait_for};

fn prometheus_program(name: &str) -> PathBuf {
    let folder =
        std::env::var_os("WHYIDLE_TEST_PROMETHEUS").expect("run the tests with `cargo xtask test`");
    PathBuf::from(folder).join(name)
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics
        .lines()
        .find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
    found.unwrap_or(0.0)
}

fn assert_counts_both_jobs(metrics: &str) {
    let idle = |cause| {
        value(
            metrics,
            &format!(r#"whyidle_gpu_idle_seconds_total{{gpu="0",cause="{cause}"}}"#),
        )
    };
    assert!(
        (3.5..4.8).contains(&idle("pipeline.wait"))
            && (0.8..1.6).contains(&idle("trainer.compute")),
        "{metrics}"
    );
    assert!(
        (8.5..11.5).contains(&value(
            metrics,
            r#"whyidle_gpu_measured_seconds_total{gpu="0"}"#
        )),
        "{metrics}"
    );
    let of_gpu = |name| value(metrics, &format!(r#"whyidle_gpu_{name}_total{{gpu="0"}}"#));
    // The two jobs' steps take 100 ms and 30 ms.
    let step_s = of_gpu("step_seconds") / of_gpu("steps");
    assert!((0.025..0.11).contains(&step_s), "{metrics}");
}

#[test]
fn jobs_come_and_go_under_prometheus_and_a_stall_raises_one_alert() {
    let rig = Rig::with_driver("blocking-waits");
    let (address, prometheus_address) = (free_address(), free_address());
    let mut watch = rig.whyidle(&[
        "watch",
        "--interval=1s",
        "--alert-idle=50%",
        "--alert-for=3s",
        "--alert-dir=alerts",
        "--listen",
    ]);
    let mut whyidle = Background::start(
        watch
            .arg(address.port().to_string())
            .stdout(File::create(rig.path("log")).unwrap()),
    );
    let rules = project_file("docs/examples/alerts.yml");
    let settings = format!(
        "rule_files: [{}]\nscrape_configs: [{{job_name: whyidle, scrape_interval: 1s, static_configs: [{{targets: ['{address}']}}]}}]",
        rules.display()
    );
    std::fs::write(rig.path("prometheus.yml"), settings).unwrap();
    let mut prometheus = rig.command(prometheus_program("prometheus"));
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        &format!("--web.listen-address={prometheus_address}"),
    ]);
    let _prometheus = Background::start(prometheus.stderr(Stdio::null()));
    let log = || std::fs::read_to_string(rig.path("log")).unwrap();
    wait_for("the first line", || log().contains("unallocated"));

    for flags in [
        "--load sleep:100 --seconds 6",
        "--trainer spin:10 --seconds 4",
    ] {
        must_run(
            rig.command("env")
                .arg("SLURM_JOB_ID=4711")
                .args(Rig::light_job(flags)),
        );
    }
    wait_for("the jobs to be gone", || log().ends_with("unallocated\n"));
    let metrics = get(address, "/metrics").unwrap();
    assert_counts_both_jobs(&metrics);
    let of_job = r#"whyidle_job_idle_seconds_total{gpu="0",slurm_job="4711",user="root",cause="pipeline.wait"}"#;
    assert!(value(&metrics, of_job) > 3.0, "{metrics}");
    std::fs::write(rig.path("metrics"), metrics).unwrap();
    must_run(
        rig.command(prometheus_program("promtool"))
            .args(["check", "metrics"])
            .stdin(File::open(rig.path("metrics")).unwrap()),
    );
    wait_for("Prometheus to have the series", || {
        get(
            prometheus_address,
            "/api/v1/query?query=whyidle_gpu_idle_seconds_total%3E3",
        )
        .is_some_and(|answer| answer.contains("pipeline.wait"))
    });
    signal(whyidle.0.id() as i32, libc::SIGTERM);
    assert!(whyidle.0.wait().unwrap().success());

    let log = log();
    assert!(
        log.lines()
            .any(|line| line.contains("GPU 0  idle 7") && line.contains("pipeline.wait  python (")),
        "{log}"
    );
    let alerts: Vec<Value> = log
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    assert_eq!(
        (alerts.len(), &alerts[0]["cause"], &alerts[0]["slurm_job"]),
        (1, &"pipeline.wait".into(), &"4711".into()),
        "{log}"
    );
    std::fs::copy(
        rig.path(alerts[0]["recording"].as_str().unwrap()),
        rig.path("job.whyidle"),
    )
    .unwrap();
    let outcome = rig.outcome(0);
    assert_eq!(
        (outcome.verdict(), &outcome.report["capture"]["truncated"]),
        ("pipeline.wait", &false.into())
    );
    assert_eq!(
        outcome.evidence("pipeline.wait")["functions"][0]["function"],
        "sleep"
    );
}

#[test]
fn neither_a_full_pipe_nor_silent_clients_stop_metrics_or_alerts() {
    let (rig, address) = (Rig::with_driver("blocking-waits"), free_address());
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    pipe.write_all(&vec![0; 64 << 10]).unwrap();
    let mut watch = rig.whyidle(&[
        "watch",
        "--interval=1s",
        "--alert-idle=50%",
        "--alert-for=2s",
        "--alert-dir=alerts",
    ]);
    let _whyidle = Background::start(
        watch
            .arg(format!("--listen={}", address.port()))
            .stdout(pipe),
    );
    let _job = rig.start_job("--load sleep:100");
    wait_for("an alert", || {
        get(address, "/metrics").is_some_and(|page| value(&page, "whyidle_alerts_total") > 0.0)
    });
    let silent: Vec<_> = (0..300)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    assert!(
        get(address, "/metrics")
            .unwrap()
            .contains("whyidle_gpu_idle_seconds_total")
    );
    // It answered without waiting for the newest of them to time out.
    silent[299].set_nonblocking(true).unwrap();
    assert!(silent[299].peek(&mut [0]).is_err());
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    let tests = project_file("tests/prometheus/alerts.test.yml");
    must_run(
        Rig::default()
            .command(prometheus_program("promtool"))
            .args(["test", "rules"])
            .arg(tests),
    );
}

#[test]
fn the_live_view_shows_each_gpu_and_gives_the_terminal_back() {
    let rig = Rig::with_driver("gpus=2,blocking-waits");
    let _job = rig.start_job("--load compute:100");
    let tmux = |arguments: &[&str]| {
        must_run(
            rig.command("tmux")
                .args(["-u", "-S", "tmux", "-f", "/dev/null"])
                .args(arguments),
        )
    };
    let line = format!(
        "{} watch --interval 1s -d 1m --gpu-hour-cost 2; echo left with $?; sleep 5",
        Rig::program().display()
    );
    tmux(&["new-session", "-d", "-x", "140", "-y", "20", &line]);
    let screen = || tmux(&["capture-pane", "-p"]);
    wait_for("the cause on the screen", || {
        let screen = screen();
        [
            "pipeline.preprocess",
            "compute (stages.py:",
            "unallocated",
            "wastes 2.00 an hour",
            "█",
        ]
        .iter()
        .all(|words| screen.contains(words))
    });
    tmux(&["send-keys", "q"]);
    wait_for("the shell", || screen().contains("left with 0"));
    assert!(!screen().contains("q quits"));
    tmux(&["kill-server"]);
}
