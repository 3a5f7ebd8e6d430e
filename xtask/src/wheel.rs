//! Checks the first way to install: the wheel, in a fresh environment, for a user with no privileges.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{debian, dist, root_command, workspace};

/// The system's Python, because the user may not be able to reach any other.
const SESSION: &str = r#"
set -e
mkdir -m 700 home && cd home && export HOME=$PWD
/usr/bin/python3 -m venv env
env/bin/pip install --quiet --no-index ../whyidle-*.whl
cp ../*.py ../*.so.1 . && export LD_LIBRARY_PATH=$PWD
env/bin/whyidle run -o job.whyidle -- env/bin/python plain.py
env/bin/python -c "
import whyidle
report = whyidle.load('job.whyidle').report
gpu = report['gpus'][0]
print(report['capture']['preload'], gpu['verdict'], gpu['advice'][0]['location']['function'])"
"#;

/// It is built like the tests' binary, so that nothing is compiled twice. `dist` builds the portable one.
pub fn check(shell: &Shell) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    dist::maturin(shell, scratch, &[])?
        .args(["--compatibility", "linux", "--auditwheel", "skip"])
        .run()?;
    if cmd!(shell, "/usr/bin/python3 -c 'import ensurepip'")
        .run()
        .is_err()
    {
        debian::install(shell, "python3-venv")?;
    }
    for (from, to) in [
        ("target/debug/examples/libsimulated_cuda.so", "libcuda.so.1"),
        (
            "target/debug/examples/libsimulated_nvml.so",
            "libnvidia-ml.so.1",
        ),
        ("tests/workloads/plain.py", "plain.py"),
        ("tests/workloads/simulated_gpu.py", "simulated_gpu.py"),
    ] {
        shell.copy_file(workspace().join(from), scratch.join(to))?;
    }
    cmd!(shell, "chmod -R a+rX {scratch}").run()?;
    std::fs::set_permissions(scratch, PermissionsExt::from_mode(0o1777))?;
    let _elsewhere = shell.push_dir(scratch);
    let as_nobody =
        "-i PATH=/usr/bin:/bin setpriv --reuid=65534 --regid=65534 --clear-groups sh -c";
    root_command(shell).args(["chown", "root", "."]).run()?;
    let said = root_command(shell)
        .args(as_nobody.split(' '))
        .arg(SESSION)
        .quiet()
        .read();
    root_command(shell).args(["rm", "-rf"]).arg(scratch).run()?;
    let said = said?;
    ensure!(
        said == "True pipeline.preprocess augment_sample",
        "the installed wheel gave: {said}"
    );
    println!("the wheel works for a user with no privileges");
    Ok(())
}
