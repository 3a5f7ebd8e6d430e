//! The performance monitor (GPM) of Hopper and later. Under MIG it is the only source of utilisation.

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId::{AnyTensorUtil, GraphicsUtil, SmUtil};
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use crate::capture::now;
use crate::recording::GpuActivity;

/// About one of NVML's windows. The driver wants samples more than 100 ms apart.
const SHORTEST_INTERVAL_NS: u64 = 180_000_000;

pub struct Monitor<'a> {
    /// The whole GPU, also for an instance.
    device: Device<'a>,
    instance: Option<u32>,
    previous: Option<(u64, GpmSample<'a>)>,
}

impl<'a> Monitor<'a> {
    pub fn of_gpu(index: u32, device: &Device<'a>) -> Option<Self> {
        let device = device.nvml().device_by_index(index).ok()?;
        // A sample's `Drop` calls this without checking that it is there.
        let can_free = device.nvml().lib().nvmlGpmSampleFree.is_ok();
        (can_free && device.gpm_support().ok()?).then_some(Self {
            device,
            instance: None,
            previous: None,
        })
    }

    pub fn of_instance(index: u32, instance: &Device<'a>) -> Option<Self> {
        let get_id = instance
            .nvml()
            .lib()
            .nvmlDeviceGetGpuInstanceId
            .as_ref()
            .ok()?;
        let mut id = 0;
        // SAFETY: the handle is this library's own, and the id outlives the call.
        let status = unsafe { get_id(instance.handle(), &raw mut id) };
        let whole = Self::of_gpu(index, instance).filter(|_| status == 0)?;
        Some(Self {
            instance: Some(id),
            ..whole
        })
    }

    /// The activity since the last call that gave any.
    pub fn read(&mut self) -> Option<GpuActivity> {
        if self
            .previous
            .as_ref()
            .is_some_and(|(taken, _)| now() - taken < SHORTEST_INTERVAL_NS)
        {
            return None;
        }
        let sample = self.instance.map_or_else(
            || self.device.gpm_sample(),
            |id| self.device.gpm_mig_sample(id),
        );
        let (from, before) = self.previous.replace((now(), sample.ok()?))?;
        let (to, after) = self.previous.as_ref()?;
        let metrics = gpm_metrics_get(
            self.device.nvml(),
            &before,
            after,
            &[GraphicsUtil, SmUtil, AnyTensorUtil],
        )
        .ok()?;
        let percent = |index: usize| Some(metrics.get(index)?.as_ref().ok()?.value as f32);
        Some(GpuActivity {
            from,
            to: *to,
            busy: percent(0),
            multiprocessors: percent(1),
            tensor_cores: percent(2),
        })
    }
}
