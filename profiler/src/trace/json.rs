//! Streams the JSON of a trace, an event at a time.

use std::fmt;
use std::io::{BufReader, ErrorKind, Read};

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_bytes::ByteBuf;
use serde_json::Value;

use super::events::{Event, Trace};

const OF_ANOTHER_TOOL: &str = "it is JSON, but not a trace of PyTorch's profiler. Write one with `torch.profiler.profile().export_chrome_trace(FILE)`";

/// By the start of some JSON.
pub fn could_be_trace(start: &str) -> bool {
    let keys = [
        "\"traceEvents\"",
        "\"schemaVersion\"",
        "\"deviceProperties\"",
    ];
    start.starts_with('[') || keys.iter().any(|key| start.contains(key))
}

pub fn read(source: impl Read) -> Result<Trace> {
    let mut trace = Trace::default();
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, source));
    let outcome = Document(&mut trace)
        .deserialize(&mut json)
        .and_then(|()| json.end());
    match outcome {
        Err(error) if error.is_eof() || error.io_error_kind() == Some(ErrorKind::UnexpectedEof) => {
            bail!(
                "the trace is cut short, and its kernels come last. Copy it again, or let the profiler finish writing it"
            )
        }
        Err(error) if error.is_io() => Err(error.into()),
        Err(error) if error.is_syntax() => bail!("the trace is damaged ({error}). Export it again"),
        Err(_) if trace.is_too_large() => bail!(
            "the trace has more than {} calls, kernels and frames. Profile fewer steps, or without `with_stack`",
            Trace::MOST_EVENTS
        ),
        Err(error) => Err(anyhow!(error).context(OF_ANOTHER_TOOL)),
        Ok(()) if !trace.is_pytorchs => bail!(OF_ANOTHER_TOOL),
        Ok(()) => trace.finish(),
    }
}

/// Ids and times are numbers or strings, by release.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    ph: ByteBuf,
    cat: ByteBuf,
    name: ByteBuf,
    pid: Value,
    tid: Value,
    ts: Value,
    dur: Value,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    correlation: Value,
    stream: Value,
    device: Value,
    bytes: Value,
    name: Value,
}

fn number(value: &Value) -> Option<f64> {
    let parsed = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    parsed.filter(|number| number.is_finite())
}

impl Raw {
    fn add_to(&self, trace: &mut Trace) {
        let (none, name) = (Arguments::default(), String::from_utf8_lossy(&self.name));
        let arguments = self.args.as_ref().unwrap_or(&none);
        let whole = |value| number(value).map(|number| number as i64 as u64);
        let (pid, tid) = (
            whole(&self.pid).unwrap_or(0) as u32,
            whole(&self.tid).unwrap_or(0) as u32,
        );
        if name == "thread_name" {
            return trace.name_thread(tid, arguments.name.as_str().unwrap_or_default());
        }
        let nanos = |value| number(value).map(|micros| (micros * 1e3).min(4e18) as u64);
        if let (b"X", Some(start), Some(duration_ns)) =
            (&self.ph[..], nanos(&self.ts), nanos(&self.dur))
        {
            trace.add(&Event {
                category: &String::from_utf8_lossy(&self.cat).to_ascii_lowercase(),
                name: &name,
                pid,
                tid,
                start,
                duration_ns,
                correlation: whole(&arguments.correlation),
                stream: whole(&arguments.stream).unwrap_or(0) as u32,
                device: whole(&arguments.device).unwrap_or(pid.into()) as u32,
                bytes: whole(&arguments.bytes).unwrap_or(0),
            });
        }
    }
}

/// An object that has the events, or only their list.
struct Document<'a>(&'a mut Trace);

impl<'de> DeserializeSeed<'de> for Document<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element::<Raw>()? {
            event.add_to(self.0);
            if self.0.is_too_large() {
                return Err(Error::custom("too large"));
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut keys: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Device {
            id: u32,
            name: String,
        }
        #[derive(Deserialize)]
        struct Distributed {
            rank: Option<i64>,
        }
        while let Some(key) = keys.next_key::<String>()? {
            match &*key {
                "traceEvents" => keys.next_value_seed(Document(self.0))?,
                "deviceProperties" => {
                    let devices = keys.next_value::<Vec<Device>>()?.into_iter();
                    self.0.device_names = devices.map(|each| (each.id, each.name)).collect();
                }
                "distributedInfo" => {
                    let rank = keys.next_value::<Distributed>()?.rank;
                    self.0.rank = rank.and_then(|rank| rank.try_into().ok());
                }
                "host_name" => self.0.host = keys.next_value()?,
                "baseTimeNanoseconds" => self.0.base_ns = keys.next_value()?,
                _ => drop(keys.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}
