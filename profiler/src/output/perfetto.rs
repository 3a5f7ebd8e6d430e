//! A Perfetto trace: tracks for each GPU, its steps and each thread, with an arrow for each wake-up.
//!
//! The messages are the few fields of Perfetto's `TracePacket` that this needs.

use std::collections::HashMap;
use std::io::{self, Write};

use prost::Message;

use super::escape::plain;
use crate::report::picture::{GpuPicture, Picture};
use crate::timeline::Span;

const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

#[derive(Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, tag = "5")]
    parent: u64,
}

#[derive(Message)]
struct Event {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    starts_flows: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    ends_flows: Vec<u64>,
}

#[derive(Message)]
struct Annotation {
    #[prost(string, tag = "6")]
    value: String,
    #[prost(string, tag = "10")]
    name: String,
}

pub struct Perfetto<W> {
    out: W,
    /// Of tracks and flows alike.
    last_id: u64,
    /// By parent and name.
    tracks: HashMap<(u64, String), u64>,
    /// How many steps each track has had.
    steps: HashMap<u64, usize>,
    outcome: io::Result<()>,
}

fn annotation(name: &str, value: &str) -> Annotation {
    Annotation {
        name: name.to_owned(),
        value: plain(value),
    }
}

fn event(kind: i32, track: u64, name: &str) -> Event {
    Event {
        kind,
        track,
        name: name.to_owned(),
        ..Event::default()
    }
}

impl<W: Write> Perfetto<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            last_id: 0,
            tracks: HashMap::new(),
            steps: HashMap::new(),
            outcome: Ok(()),
        }
    }

    /// The pictures of one recording must come in order. `finish` gives any error.
    pub fn add(&mut self, picture: &Picture) {
        if self.outcome.is_ok() {
            self.outcome = self.picture(picture);
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.outcome.and_then(|()| self.out.flush())
    }

    /// Traces that are joined end to end are one trace.
    fn packet(&mut self, packet: Packet) -> io::Result<()> {
        let packets = vec![Packet {
            sequence: 1,
            ..packet
        }];
        self.out.write_all(&Trace { packets }.encode_to_vec())
    }

    fn track(&mut self, parent: u64, name: &str) -> io::Result<u64> {
        if let Some(&known) = self.tracks.get(&(parent, name.to_owned())) {
            return Ok(known);
        }
        self.last_id += 1;
        self.tracks.insert((parent, name.to_owned()), self.last_id);
        let track = Track {
            uuid: self.last_id,
            name: plain(name),
            parent,
        };
        self.packet(Packet {
            track: Some(track),
            ..Packet::default()
        })?;
        Ok(self.last_id)
    }

    fn event(&mut self, time: i64, event: Event) -> io::Result<()> {
        self.packet(Packet {
            timestamp: Some(time.max(0) as u64),
            event: Some(event),
            ..Packet::default()
        })
    }

    fn slice(
        &mut self,
        track: u64,
        span: Span,
        name: &str,
        annotations: Vec<Annotation>,
    ) -> io::Result<()> {
        self.event(
            span.start,
            Event {
                annotations,
                ..event(BEGIN, track, name)
            },
        )?;
        self.event(span.end, event(END, track, ""))
    }

    fn picture(&mut self, picture: &Picture) -> io::Result<()> {
        let file = picture
            .recording
            .as_ref()
            .map_or(String::new(), |file| format!(" {file}"));
        let host = self.track(0, &format!("{}{file}", picture.host))?;
        for gpu in &picture.gpus {
            self.gpu(host, gpu)?;
        }
        let mut tracks = Vec::new();
        for lanes in picture.lanes.chunk_by(|a, b| a.pid == b.pid) {
            let process =
                self.track(host, &format!("{} {}", lanes[0].process_name, lanes[0].pid))?;
            for lane in lanes {
                let track = self.track(process, &format!("{} {}", lane.name, lane.tid))?;
                tracks.push(track);
                for &(span, state) in &lane.runs {
                    self.slice(track, span, state.name(), Vec::new())?;
                }
            }
        }
        for wake in &picture.wakes {
            self.last_id += 1;
            let flow = vec![self.last_id];
            // Just before, so that the arrow's start sorts before its end.
            self.event(
                wake.time - 1,
                Event {
                    starts_flows: flow.clone(),
                    ..event(INSTANT, tracks[wake.from], "wakes")
                },
            )?;
            self.event(
                wake.time,
                Event {
                    ends_flows: flow,
                    ..event(INSTANT, tracks[wake.to], "woken")
                },
            )?;
        }
        Ok(())
    }

    fn gpu(&mut self, host: u64, gpu: &GpuPicture) -> io::Result<()> {
        let track = |trace: &mut Self, what| trace.track(host, &format!("{} {what}", gpu.label));
        let idle = track(self, "idle")?;
        for slice in &gpu.idle.slices {
            let chain = slice
                .path
                .map(|path| annotation("chain", &gpu.idle.paths[path].chain.join(" ← ")));
            let causes = slice
                .causes
                .iter()
                .map(|(cause, seconds)| annotation(cause.name(), &format!("{seconds:.6} s")));
            let name = slice
                .causes
                .first()
                .map_or("idle", |(cause, _)| cause.name());
            self.slice(
                idle,
                slice.span,
                name,
                chain.into_iter().chain(causes).collect(),
            )?;
        }
        for step in &gpu.steps {
            let steps = track(self, "steps")?;
            let count = self.steps.entry(steps).or_default();
            let facts = vec![
                annotation("number", &count.to_string()),
                annotation("idle", &format!("{:.6} s", step.idle_s)),
            ];
            *count += 1;
            self.slice(steps, step.span, "step", facts)?;
        }
        let parts = gpu
            .parts
            .iter()
            .map(|&(span, part)| ("parts of steps", span, part.name()));
        let evaluations = gpu
            .evaluations
            .iter()
            .map(|&span| ("evaluations", span, "evaluation"));
        let inferred = gpu
            .idle
            .inferred
            .iter()
            .map(|&span| ("launches not watched", span, "idle time is inferred"));
        for (what, span, name) in parts.chain(evaluations).chain(inferred) {
            let track = track(self, what)?;
            self.slice(track, span, name, Vec::new())?;
        }
        Ok(())
    }
}
