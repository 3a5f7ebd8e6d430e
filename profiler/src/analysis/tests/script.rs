//! Writes the recording of an imaginary job, one action at a time.

use std::collections::BTreeMap;

use crate::recording::{
    Batch, Call, Change, Coverage, CudaCall, End, GpuReadings, Operation, Party, Reading, State,
    Target, TaskChange, Turn,
};

pub const TRAINER: u32 = 10;
pub const WORKER: u32 = 20;
pub const FEEDER: u32 = 21;
pub const START: u64 = ms(1000);

const KERNELS: u64 = 4;
const WINDOW: u64 = ms(200);

pub const fn ms(milliseconds: u64) -> u64 {
    milliseconds * 1_000_000
}

pub struct Script {
    records: Batch,
    /// Each thread's turn so far.
    turns: BTreeMap<u32, Turn>,
    kernels: Vec<(u64, u64)>,
}

impl Default for Script {
    fn default() -> Self {
        let mut script = Self {
            records: Batch::default(),
            turns: BTreeMap::new(),
            kernels: Vec::new(),
        };
        for (tid, pid, name) in [
            (TRAINER, TRAINER, "trainer"),
            (WORKER, WORKER, "worker"),
            (FEEDER, WORKER, "feeder"),
        ] {
            script.records.tasks.push(TaskChange {
                change: Change::Fork.into(),
                time: START,
                tid,
                pid,
                name: name.to_owned(),
                ..TaskChange::default()
            });
            script.turns.insert(
                tid,
                Turn {
                    tid,
                    pid,
                    start: START,
                    ..Turn::default()
                },
            );
        }
        script
    }
}

impl Script {
    pub fn now(&self, tid: u32) -> u64 {
        self.turns[&tid].start + self.turns[&tid].running_ns
    }

    pub fn run(&mut self, tid: u32, nanos: u64) {
        self.turns.get_mut(&tid).unwrap().running_ns += nanos;
    }

    pub fn block(
        &mut self,
        tid: u32,
        nanos: u64,
        operation: Operation,
        target: Target,
        timeout: Option<u64>,
        waker: (Party, u32),
    ) {
        self.end_turn(Turn {
            blocked_ns: nanos,
            state: State::Sleeping.into(),
            operation: operation.into(),
            target: target.into(),
            timeout_us: (timeout.unwrap_or(0) / 1000) as u32,
            waker: waker.0.into(),
            waker_id: waker.1,
            ..self.turns[&tid]
        });
    }

    /// It loses its CPU to `successor`, and gets it back from `contender`.
    pub fn preempt(&mut self, tid: u32, nanos: u64, successor: Party, contender: (Party, u32)) {
        self.end_turn(Turn {
            queued_ns: nanos,
            state: State::Preempted.into(),
            successor: successor.into(),
            contender: contender.0.into(),
            contender_id: contender.1,
            ..self.turns[&tid]
        });
    }

    /// A whole turn of this shape, after whatever the thread has run so far.
    pub fn take_turn(&mut self, tid: u32, shape: Turn) {
        let Turn {
            pid,
            start,
            running_ns,
            ..
        } = self.turns[&tid];
        self.end_turn(Turn {
            tid,
            pid,
            start,
            running_ns: running_ns + shape.running_ns,
            ..shape
        });
    }

    fn end_turn(&mut self, ended: Turn) {
        self.records.turns.push(ended);
        let next = self.turns.get_mut(&ended.tid).unwrap();
        next.start += ended.running_ns + ended.blocked_ns + ended.queued_ns;
        next.running_ns = 0;
    }

    pub fn sleep(&mut self, tid: u32, nanos: u64) {
        self.block(
            tid,
            nanos,
            Operation::Sleep,
            Target::Unknown,
            None,
            (Party::Interrupt, 0),
        );
    }

    /// Blocks until the present moment of `waker`, in slices if there is a time-out.
    pub fn wait_for(&mut self, tid: u32, waker: u32, target: Target, timeout: Option<u64>) {
        let operation = if target == Target::Futex {
            Operation::Futex
        } else {
            Operation::Poll
        };
        while let Some(left) = self
            .now(waker)
            .checked_sub(self.now(tid))
            .filter(|&left| left > 0)
        {
            match timeout.filter(|&slice| slice < left) {
                Some(slice) => self.block(
                    tid,
                    slice,
                    operation,
                    target,
                    timeout,
                    (Party::Interrupt, 0),
                ),
                None => self.block(tid, left, operation, target, timeout, (Party::Job, waker)),
            }
            self.run(tid, 10_000);
        }
    }

    /// The trainer launches this much work, and perhaps spins until it is done.
    pub fn step(&mut self, nanos: u64, synchronizes: bool) {
        for _ in 0..KERNELS {
            let start = self.now(TRAINER).max(self.busy_until());
            self.kernels.push((start, start + nanos / KERNELS));
            self.call(Call::Launch, 0);
        }
        if synchronizes {
            self.call(Call::WaitForStream, 1);
            self.run(TRAINER, self.busy_until().saturating_sub(self.now(TRAINER)));
            self.call(Call::Return, 1);
        }
    }

    /// The trainer launches tiny kernels, too slowly to keep the GPU more than half busy.
    pub fn trickle(&mut self, kernels: u64) {
        for _ in 0..kernels {
            let start = self.now(TRAINER).max(self.busy_until());
            self.kernels.push((start, start + 50_000));
            self.call(Call::Launch, 0);
            self.run(TRAINER, 90_000);
        }
    }

    /// A kernel that starts when all earlier ones have ended.
    pub fn launch(&mut self, stream: u64, function: u64, nanos: u64) {
        let start = self.now(TRAINER).max(self.busy_until());
        self.kernels.push((start, start + nanos));
        self.call_on(Call::Launch, 0, stream, function);
    }

    /// The trainer stays in a call until then.
    pub fn stay(&mut self, call: Call, stream: u64, function: u64, until: u64) {
        self.call_on(call, 1, stream, function);
        self.run(TRAINER, until.saturating_sub(self.now(TRAINER)));
        self.call(Call::Return, 1);
    }

    fn call(&mut self, call: Call, symbol: u32) {
        self.call_on(call, symbol, 0, 0);
    }

    pub fn call_on(&mut self, call: Call, symbol: u32, stream: u64, function: u64) {
        self.records.cuda_calls.push(CudaCall {
            tid: TRAINER,
            pid: TRAINER,
            time: self.now(TRAINER),
            call: call.into(),
            symbol,
            stream,
            function,
            bytes: 0,
        });
        self.run(TRAINER, 10_000);
    }

    pub fn busy_until(&self) -> u64 {
        self.kernels.last().map_or(0, |kernel| kernel.1)
    }

    pub fn true_idle_s(&self) -> f64 {
        self.kernels
            .windows(2)
            .map(|pair| pair[1].0 - pair[0].1)
            .sum::<u64>() as f64
            / 1e9
    }

    pub fn finish(mut self) -> Batch {
        let end = self.now(TRAINER).max(self.busy_until()) + 2 * WINDOW;
        let sample = |from: u64| {
            let to = from + WINDOW;
            let busy: u64 = self
                .kernels
                .iter()
                .map(|&(start, end)| end.min(to).saturating_sub(start.max(from)))
                .sum();
            Reading {
                time: to,
                value: (busy * 100 + WINDOW / 2) / WINDOW,
            }
        };
        self.records.gpus.push(GpuReadings {
            uuid: "GPU-imaginary".to_owned(),
            samples: (0..end).step_by(WINDOW as usize).map(sample).collect(),
            pids: vec![TRAINER],
            ..GpuReadings::default()
        });
        let exit = |turn: &Turn| Turn {
            state: State::Exited.into(),
            ..*turn
        };
        self.records.turns.extend(self.turns.values().map(exit));
        self.records.coverage.push(Coverage {
            from: START,
            to: end,
        });
        self.records.ends.push(End {
            time: end,
            ..End::default()
        });
        self.records
    }
}
