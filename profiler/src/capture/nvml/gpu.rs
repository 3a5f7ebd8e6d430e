//! The readings of one GPU. Every call is optional: a driver may lack it or refuse it.

use nix::time::ClockId;
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, Sampling};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::Sample;

use super::monitor::Monitor;
use crate::capture::{now, read_clock};
use crate::recording::{Batch, GpuReadings, Reading};

const CPU_MASK_WORDS: usize = 16;
/// Longer than two windows.
const SILENCE_NS: u64 = 450_000_000;

pub struct Gpu<'a> {
    device: Device<'a>,
    /// Its identity, and what has been polled since the last report.
    pub readings: GpuReadings,
    monitor: Option<Monitor<'a>>,
    /// The newest sample's own stamp, on whichever clock the driver uses.
    pub cursor: u64,
    /// When the sample ring last had something to say.
    last_sampled: u64,
    /// Polls only fill in where the sample ring is silent.
    pub needs_polls: bool,
    pub is_lost: bool,
    pub has_list: bool,
    /// As last listed.
    pub pids: Vec<u32>,
}

impl<'a> Gpu<'a> {
    /// The GPU itself, or its MIG instances if it is divided.
    pub fn all_of(index: u32, device: Device<'a>) -> Vec<Self> {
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
        monitor: Option<Monitor<'a>>,
        device: Device<'a>,
    ) -> Self {
        let identity = GpuReadings {
            uuid: device
                .uuid()
                .unwrap_or_else(|_| format!("index-{index}.{}", mig_index.unwrap_or(0))),
            name: device.name().unwrap_or_else(|_| "unnamed GPU".to_owned()),
            index,
            mig_index,
            near_cpus: device.cpu_affinity(CPU_MASK_WORDS).unwrap_or_default(),
            ..GpuReadings::default()
        };
        Self {
            device,
            readings: identity,
            monitor,
            cursor: 0,
            last_sampled: 0,
            needs_polls: false,
            is_lost: false,
            has_list: false,
            pids: Vec::new(),
        }
    }

    /// Gives the utilisation, if the driver has it.
    pub fn poll(&mut self) -> Option<u32> {
        let activity = self.monitor.as_mut().and_then(Monitor::read);
        self.readings.activity.extend(activity);
        let rates = self
            .readings
            .mig_index
            .is_none()
            .then(|| self.device.utilization_rates());
        let percent = rates?.ok()?.gpu;
        self.readings.polls.push(reading_now(percent.into()));
        Some(percent)
    }

    pub fn report(&mut self, batch: &mut Batch) {
        let samples = self.device.samples(Sampling::GpuUtilization, self.cursor);
        let has_ring = matches!(samples, Ok(_) | Err(NvmlError::NotFound));
        let (reasons, processes) = (
            self.device.current_throttle_reasons(),
            self.device.running_compute_processes(),
        );
        let errors = [
            samples.as_ref().err(),
            reasons.as_ref().err(),
            processes.as_ref().err(),
        ];
        self.is_lost = errors
            .iter()
            .any(|error| matches!(error, Some(NvmlError::GpuLost | NvmlError::ResetRequired)));
        let samples = self.on_own_clock(samples.unwrap_or_default());
        let is_silent = now() - self.last_sampled > SILENCE_NS;
        self.needs_polls = is_silent
            && match self.poll() {
                // Some drivers leave the ring empty while the GPU is idle.
                Some(percent) => percent > 0 || !has_ring,
                None => self.monitor.is_some(),
            };
        let activity = self.monitor.as_mut().and_then(Monitor::read);
        self.readings.activity.extend(activity);
        // The compute list has the MPS server, and not its clients.
        let is_in_use = processes.as_ref().is_ok_and(|all| !all.is_empty());
        let clients = is_in_use.then(|| self.device.mps_running_compute_processes().ok());
        let clients = clients.flatten().unwrap_or_default();
        let listed = processes.iter().flatten().chain(&clients);
        self.has_list = processes.is_ok();
        self.pids = listed.map(|process| process.pid).collect();
        let is_lowered = reasons
            .as_ref()
            .is_ok_and(|reasons| !(*reasons - ThrottleReasons::GPU_IDLE).is_empty());
        batch.gpus.push(GpuReadings {
            samples,
            listed_at: if processes.is_ok() { now() } else { 0 },
            clock_speeds: Vec::from_iter(is_lowered.then(|| self.clock_speed()).flatten()),
            polls: std::mem::take(&mut self.readings.polls),
            clock_events: Vec::from_iter(reasons.map(|reasons| reading_now(reasons.bits()))),
            pids: self.pids.clone(),
            has_mps_clients: !clients.is_empty(),
            activity: std::mem::take(&mut self.readings.activity),
            ..self.readings.clone()
        });
    }

    fn clock_speed(&self) -> Option<Reading> {
        let speed = u64::from(self.device.clock_info(Clock::SM).ok()?) * 1000;
        Some(reading_now(speed.checked_div(
            self.device.max_clock_info(Clock::SM).ok()?.into(),
        )?))
    }

    fn on_own_clock(&mut self, mut samples: Vec<Sample>) -> Vec<Reading> {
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
