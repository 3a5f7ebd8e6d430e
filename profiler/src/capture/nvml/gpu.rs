//! The readings of one GPU. Every call is optional: a driver may lack it or refuse it.

use nix::time::ClockId;
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, Sampling};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;

use super::monitor::Monitor;
use crate::capture::{now, read_clock};
use crate::recording::{Batch, GpuReadings, Reading};

pub struct Gpu {
    device: Device<'static>,
    identity: GpuReadings,
    monitor: Option<Monitor>,
    polls: Vec<Reading>,
    /// The newest sample's own stamp, on whichever clock the driver uses.
    cursor: u64,
    /// When the sample ring last had something to say.
    last_sampled: u64,
    lost: bool,
}

impl Gpu {
    /// The GPU itself, or its MIG instances if it is divided.
    pub fn all_of(index: u32, device: Device<'static>) -> Vec<Self> {
        let is_divided = device.mig_mode().is_ok_and(|mode| mode.current != 0);
        let slots = 0..device
            .mig_device_count()
            .ok()
            .filter(|_| is_divided)
            .unwrap_or(0);
        let instance = |slot| {
            let instance = device.mig_device_by_index(slot).ok()?;
            Some(Self::new(
                index,
                Some(slot),
                Monitor::of_instance(index, &instance),
                instance,
            ))
        };
        let instances: Vec<_> = slots.filter_map(instance).collect();
        if instances.is_empty() {
            vec![Self::new(
                index,
                None,
                Monitor::of_gpu(index, &device),
                device,
            )]
        } else {
            instances
        }
    }

    fn new(
        index: u32,
        mig_index: Option<u32>,
        monitor: Option<Monitor>,
        device: Device<'static>,
    ) -> Self {
        let identity = GpuReadings {
            uuid: device
                .uuid()
                .unwrap_or_else(|_| format!("index-{index}.{}", mig_index.unwrap_or(0))),
            name: device.name().unwrap_or_else(|_| "unnamed GPU".to_owned()),
            index,
            mig_index,
            ..GpuReadings::default()
        };
        Self {
            device,
            identity,
            monitor,
            polls: Vec::new(),
            cursor: 0,
            last_sampled: 0,
            lost: false,
        }
    }

    /// Polls only fill in where the sample ring is silent.
    pub fn needs_polls(&self) -> bool {
        const SILENCE_NS: u64 = 450_000_000;
        now() - self.last_sampled > SILENCE_NS
    }

    pub fn poll(&mut self) {
        match self.device.utilization_rates() {
            Ok(rates) => self.polls.push(reading_now(rates.gpu.into())),
            Err(error) => self.lost |= matches!(error, NvmlError::GpuLost),
        }
    }

    pub fn report(&mut self, batch: &mut Batch) {
        let reasons = self.device.current_throttle_reasons();
        let processes = self.device.running_compute_processes();
        let is_lowered = reasons
            .as_ref()
            .is_ok_and(|reasons| !(*reasons - ThrottleReasons::GPU_IDLE).is_empty());
        batch.gpus.push(GpuReadings {
            samples: self.new_samples(),
            listed_at: if processes.is_ok() { now() } else { 0 },
            clock_speeds: Vec::from_iter(is_lowered.then(|| self.clock_speed()).flatten()),
            polls: std::mem::take(&mut self.polls),
            clock_events: Vec::from_iter(reasons.map(|reasons| reading_now(reasons.bits()))),
            pids: processes
                .iter()
                .flatten()
                .map(|process| process.pid)
                .collect(),
            activity: Vec::from_iter(self.monitor.as_mut().and_then(Monitor::read)),
            ..self.identity.clone()
        });
        if std::mem::take(&mut self.lost) {
            let index = self.identity.index;
            let warning =
                format!("NVML lost contact with GPU {index}; look for Xid errors in dmesg");
            batch.warnings.push(warning);
        }
    }

    fn clock_speed(&self) -> Option<Reading> {
        let speed = u64::from(self.device.clock_info(Clock::SM).ok()?) * 1000;
        Some(reading_now(speed.checked_div(
            self.device.max_clock_info(Clock::SM).ok()?.into(),
        )?))
    }

    fn new_samples(&mut self) -> Vec<Reading> {
        let samples = self.device.samples(Sampling::GpuUtilization, self.cursor);
        let mut samples = samples.unwrap_or_default();
        samples.retain(|sample| sample.timestamp > self.cursor);
        let Some(newest) = samples.iter().map(|sample| sample.timestamp).max() else {
            return Vec::new();
        };
        self.cursor = newest;
        let time = now();
        let clocks = [ClockId::CLOCK_REALTIME, ClockId::CLOCK_BOOTTIME].map(read_clock);
        // On an unknown clock the polls say better when a window ended.
        let Some(age) = age_of(newest.saturating_mul(1000), [time, clocks[0], clocks[1]]) else {
            return Vec::new();
        };
        self.last_sampled = time;
        let reading = |stamp: u64, value: &SampleValue| Reading {
            time: time.saturating_sub(age + (newest - stamp).saturating_mul(1000)),
            value: match *value {
                SampleValue::U32(percent) => percent.into(),
                SampleValue::U64(percent) => percent,
                SampleValue::I64(percent) => percent as u64,
                SampleValue::F64(percent) => percent as u64,
            },
        };
        samples
            .iter()
            .map(|sample| reading(sample.timestamp, &sample.value))
            .collect()
    }
}

fn reading_now(value: u64) -> Reading {
    Reading { time: now(), value }
}

/// NVML does not say which clock stamps its samples: it is the one by which a new sample is recent.
fn age_of(stamp_ns: u64, clocks_now: [u64; 3]) -> Option<u64> {
    const RECENT_NS: u64 = 2_000_000_000;
    let ages = clocks_now
        .into_iter()
        .filter_map(|now| now.checked_sub(stamp_ns));
    ages.min().filter(|&age| age < RECENT_NS)
}
