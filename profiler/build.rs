//! Compiles the libraries that the program carries: the one that `run` preloads, and the simulated
//! driver of `whyidle demo`. They need nothing but rustc.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    for source in [
        "simulator",
        "preload",
        "src/capture/cuda_functions.rs",
        "src/capture/preload/ring.rs",
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
    // It makes a library smaller, but with `std` it takes several times as long.
    let optimise: &[&str] = if env::var("PROFILE")? == "release" {
        &["-Clto"]
    } else {
        &[]
    };
    compile("simulator/cuda.rs", "cuda.so", optimise)?;
    compile("simulator/nvml.rs", "nvml.so", optimise)?;
    compile(
        "preload/lib.rs",
        "preload.so",
        &["-Clto", "-Cforce-unwind-tables"],
    )
}

fn compile(source: &str, name: &str, flags: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .arg(source)
        .args(["--edition=2024", "--crate-type=cdylib", "--cap-lints=allow"])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(flags)
        .args(["--target", &env::var("TARGET")?, "-o"])
        .arg(PathBuf::from(env::var("OUT_DIR")?).join(name));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err(format!("cannot compile {source}").into());
    }
    Ok(())
}
