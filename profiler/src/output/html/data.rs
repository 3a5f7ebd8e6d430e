//! The pictures in a compact form for the page's script. Times are microseconds, and every name is
//! an index into `strings`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::step::colour_of;
use crate::analysis::classify::Cause;
use crate::analysis::steps::Part;
use crate::output::escape::plain;
use crate::report::picture::{GpuPicture, Lane, Picture, Stacks, State};
use crate::timeline::Span;

const LONGEST_NAME: usize = 240;

#[derive(Default)]
struct Strings {
    all: Vec<String>,
    known: HashMap<String, usize>,
}

impl Strings {
    fn id(&mut self, text: &str) -> usize {
        if let Some(&id) = self.known.get(text) {
            return id;
        }
        self.known.insert(text.to_owned(), self.all.len());
        self.all
            .push(plain(text).chars().take(LONGEST_NAME).collect());
        self.all.len() - 1
    }

    fn ids(&mut self, texts: &[String]) -> Vec<usize> {
        texts.iter().map(|text| self.id(text)).collect()
    }
}

pub fn of(pictures: &[Picture]) -> Value {
    let mut strings = Strings::default();
    let (mut gpus, mut lanes) = (Vec::new(), Vec::new());
    for (number, picture) in pictures.iter().enumerate() {
        gpus.extend(
            picture
                .gpus
                .iter()
                .map(|each| gpu(each, number, &mut strings)),
        );
        lanes.extend(picture.lanes.iter().map(|each| lane(each, number)));
    }
    let name = |picture: &Picture| {
        Some(plain(&format!(
            "{} on {}",
            picture.recording.as_ref()?,
            picture.host
        )))
    };
    json!({
        "recordings": pictures.iter().map(name).collect::<Value>(),
        "causes": Cause::ALL.iter().map(|cause| json!([cause.name(), cause.declared().colour])).collect::<Value>(),
        "states": State::ALL.map(|state| (state.name(), state.colour())),
        "parts": Part::ALL.map(|part| (part.name(), colour_of(part))),
        "length": pictures.iter().map(|picture| picture.length / 1000).max().unwrap_or(0),
        "gpus": gpus,
        "lanes": lanes,
        "lanesLeftOut": pictures.iter().map(|picture| picture.lanes_left_out).sum::<usize>(),
        "strings": strings.all,
    })
}

fn micros(seconds: f64) -> i64 {
    (seconds * 1e6).round() as i64
}

fn ends(span: Span) -> [i64; 2] {
    [span.start / 1000, span.end / 1000]
}

fn id_of(cause: Cause) -> i64 {
    Cause::ALL
        .iter()
        .position(|&each| each == cause)
        .map_or(-1, |id| id as i64)
}

/// One flat list. Each row is the time since the last one ended, its length, and then its own numbers.
fn rows<const N: usize>(all: impl Iterator<Item = (Span, [i64; N])>) -> Vec<i64> {
    let mut reached = 0;
    let flat = all.flat_map(|(span, own)| {
        let [start, end] = ends(span);
        [start - std::mem::replace(&mut reached, end), end - start]
            .into_iter()
            .chain(own)
    });
    flat.collect()
}

/// Each is its frames, the user's own as the complement of their ids, and its time.
fn stacks(stacks: &Stacks, strings: &mut Strings) -> Value {
    let stacks = stacks.iter().map(|(frames, seconds)| {
        let ids = frames
            .iter()
            .map(|frame| strings.id(&frame.name) as i64 ^ -i64::from(frame.is_users));
        json!([ids.collect::<Value>(), micros(*seconds)])
    });
    stacks.collect()
}

fn gpu(gpu: &GpuPicture, recording: usize, strings: &mut Strings) -> Value {
    // Each is its start and end, its path or -1, whether it is a stall, and then each cause with its idle time.
    let slices = gpu.idle.slices.iter().map(|slice| {
        let own = [
            slice.path.map_or(-1, |path| path as i64),
            slice.is_stall.into(),
        ];
        let causes = slice
            .causes
            .iter()
            .flat_map(|&(cause, seconds)| [id_of(cause), micros(seconds)]);
        ends(slice.span)
            .into_iter()
            .chain(own)
            .chain(causes)
            .collect::<Value>()
    });
    let steps = gpu.steps.iter().map(|step| {
        let evaluating = step.span.len() / 1000 - micros(step.seconds);
        (
            step.span,
            [
                (step.number % gpu.step_stride) as i64,
                evaluating.max(0),
                micros(step.idle_s),
                step.cause.map_or(-1, id_of),
            ],
        )
    });
    let paths = gpu
        .idle
        .paths
        .iter()
        .map(|path| json!([strings.ids(&path.chain), strings.ids(&path.stack)]));
    let paths: Value = paths.collect();
    let stalls = gpu.stalls.iter().map(|stall| {
        json!([
            ends(stall.span),
            id_of(stall.cause),
            strings.ids(&stall.chain)
        ])
    });
    let stalls: Value = stalls.collect();
    let histograms = gpu
        .histograms
        .iter()
        .map(|each| json!({"title": plain(&each.title), "buckets": each.buckets}));
    let spans = |spans: &[Span]| spans.iter().copied().map(ends).collect::<Vec<_>>();
    json!({
        "recording": recording,
        "label": plain(&gpu.label),
        "window": ends(gpu.window),
        "startup": ends(gpu.startup),
        "evaluations": spans(&gpu.evaluations),
        "inferred": spans(&gpu.idle.inferred),
        "slices": slices.collect::<Value>(),
        "paths": paths,
        "stalls": stalls,
        "steps": rows(steps),
        "stride": gpu.step_stride,
        "parts": rows(gpu.parts.iter().map(|&(span, part)| (span, [part as i64]))),
        "python": stacks(&gpu.python_stacks, strings),
        "native": stacks(&gpu.native_stacks, strings),
        "histograms": histograms.collect::<Value>(),
    })
}

fn lane(lane: &Lane, recording: usize) -> Value {
    json!({
        "recording": recording,
        "label": plain(&format!("{} {}", lane.name, lane.tid)),
        "isMain": lane.tid == lane.pid,
        "runs": rows(lane.runs.iter().map(|&(span, state)| (span, [state as i64]))),
    })
}
