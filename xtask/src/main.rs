//! Development tasks. Each one fetches what it needs into `target/tools`.

mod bench;
mod build;
mod debian;
mod dist;
mod ebpf;
mod figures;
mod install;
mod layers;
mod lint;
mod modules;
mod nvidia;
mod python;
mod test;
mod training;
mod vm;
mod wheel;

use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::{Cmd, Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed eBPF object
    Ebpf {
        /// Fail if the committed object differs, and leave it alone
        #[arg(long)]
        check: bool,
    },
    /// Run a benchmark; it needs root or sudo
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Build the wheel and a release archive, which run on glibc 2.17 and later
    Dist,
    /// Check the order of layers, and run rustfmt, clippy, ruff, mypy and actionlint
    Lint,
    /// Run the tests; the kernel tests need root or sudo
    Test {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// Also boot every virtual machine, and install from a git URL and from the package
        #[arg(long, conflicts_with = "filter")]
        all: bool,
    },
    /// Run the tests that need a virtual machine, on Debian's kernels; it needs root or sudo
    Vm {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// 5.10, 6.1, 6.12 or 6.12-aarch64 [default: all]
        #[arg(long)]
        kernel: Option<String>,
    },
    /// Profile the real programs over and over in a virtual machine, and check what its kernel is left with
    Soak {
        #[arg(long, default_value_t = 30)]
        runs: u32,
        /// 6.1 or 6.12
        #[arg(long, default_value = "6.12")]
        kernel: String,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    match Task::parse() {
        Task::Ebpf { check: false } => ebpf::update(&shell),
        Task::Ebpf { check: true } => ebpf::check(&shell),
        Task::Bench(which) => bench::run(&shell, which),
        Task::Vm { filter, kernel } => vm::run(&shell, kernel.as_deref(), filter.as_deref()),
        Task::Soak { runs, kernel } => vm::soak(&shell, &kernel, runs),
        Task::Dist => dist::run(&shell),
        Task::Lint => lint::run(&shell),
        Task::Test { filter, all } => test::run(&shell, filter.as_deref(), all),
    }
}

fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Downloads and the last steps of a build each leave a CPU free.
fn side_by_side<A: Send, B>(
    first: impl FnOnce(&Shell) -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let first = scope.spawn(|| {
            let shell = Shell::new()?;
            shell.change_dir(workspace());
            first(&shell)
        });
        let second = second()?;
        Ok((
            first.join().unwrap_or_else(|panic| resume_unwind(panic))?,
            second,
        ))
    })
}

fn tools() -> PathBuf {
    workspace().join("target/tools")
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// `env`, run as root: add variables, then the program and its arguments.
fn root_command(shell: &Shell) -> Cmd<'_> {
    let is_root = std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0);
    if is_root {
        cmd!(shell, "env")
    } else {
        cmd!(shell, "sudo env")
    }
}
