//! Opens and closes NVML.

use std::mem::ManuallyDrop;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::gpu::Gpu;

pub fn with_gpus<T>(library: Option<&Path>, read: impl FnOnce(Vec<Gpu>) -> T) -> Result<T> {
    let path = library.unwrap_or(Path::new("libnvidia-ml.so.1"));
    let mut builder = Nvml::builder();
    let opened = builder.lib_path(path.as_os_str()).init();
    // Dropping it calls `nvmlShutdown`, which a library may lack.
    let nvml = ManuallyDrop::new(opened.map_err(|error| explain(&error))?);
    // It may have started threads, so its code has to stay.
    // SAFETY: it is loaded already, so no initialiser runs.
    std::mem::forget(unsafe { libloading::Library::new(path) });
    let outcome = list_gpus(&nvml).map(read);
    if nvml.lib().nvmlShutdown.is_ok() {
        drop(ManuallyDrop::into_inner(nvml));
    }
    outcome
}

fn list_gpus(nvml: &Nvml) -> Result<Vec<Gpu<'_>>> {
    let count = nvml.device_count().map_err(|error| explain(&error))?;
    // The count includes GPUs that this user or container may not open.
    let devices = (0..count).filter_map(|index| Some((index, nvml.device_by_index(index).ok()?)));
    let gpus: Vec<_> = devices
        .flat_map(|(index, device)| Gpu::all_of(index, device))
        .collect();
    if gpus.is_empty() {
        bail!("the NVIDIA driver shows no GPU that you may use. Check `nvidia-smi -L`");
    }
    Ok(gpus)
}

fn explain(error: &NvmlError) -> anyhow::Error {
    match error {
        NvmlError::LibloadingError(cause) => anyhow!(
            "no NVIDIA driver found ({cause}). Install the driver, start the container with \
             `--gpus all`, or add the library's folder to LD_LIBRARY_PATH. Without a GPU, use `--device cpu`, \
             or try `whyidle demo`"
        ),
        NvmlError::DriverNotLoaded => anyhow!(
            "the NVIDIA driver is installed but not loaded. Run `sudo modprobe nvidia` and check \
             `nvidia-smi`"
        ),
        NvmlError::LibRmVersionMismatch => anyhow!(
            "the NVIDIA driver and its NVML library have different versions, as after an upgrade. \
             Reboot, or reload the driver"
        ),
        other => anyhow!("the NVIDIA driver's NVML failed: {other}. Check that `nvidia-smi` works"),
    }
}
