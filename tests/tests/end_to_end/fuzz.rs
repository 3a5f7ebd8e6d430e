//! No file makes `report` crash, hang or outgrow a memory cap.
//!
//! Random bytes would stop at the first checksum, so this changes a real recording's records and
//! writes them with sound framing. `WHYIDLE_FUZZ_CASES` makes it go on for longer.

use std::fs::File;

use fastrand::Rng;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use whyidle_tests::recording::{
    Batch, Chunks, Cost, Coverage, GpuReadings, Loss, OffPeriod, TaskChange, Turn, Writer,
};
use whyidle_tests::{Rig, generated, project_file, stderr_of};

const FORMATS: [&str; 6] = ["text", "json", "html", "markdown", "perfetto", "folded"];

/// Makes a chunk, given its number.
type Flood<'a> = &'a dyn Fn(u32) -> Batch;

fn assert_survives(rig: &Rig, chunks: impl IntoIterator<Item = Batch>, format: &str, case: &str) {
    let mut writer = Writer::new(File::create(rig.path("job.whyidle")).unwrap()).unwrap();
    for chunk in chunks {
        writer.append(chunk).unwrap();
    }
    let mut capped = rig.command("prlimit");
    capped
        .args(["--data=2000000000", "--cpu=60"])
        .arg(Rig::program());
    let output = capped
        .args(["report", "job.whyidle", "-o", "report", "--format", format])
        .output()
        .unwrap();
    if !output.status.success() {
        let kept = std::env::temp_dir().join(format!("whyidle-fuzz-{case}.whyidle"));
        std::fs::copy(rig.path("job.whyidle"), &kept).unwrap();
        panic!(
            "{} as {format}: {}\n{}",
            kept.display(),
            output.status,
            stderr_of(&output)
        );
    }
}

fn chunks_of(file: &[u8]) -> Vec<Batch> {
    Chunks::open(file).unwrap().collect()
}

/// Changes one number in so many, at any depth.
fn mutate(mut encoded: &[u8], rarity: u32, random: &mut Rng) -> Option<Vec<u8>> {
    let (mut changed, mut previous) = (Vec::new(), 0);
    while !encoded.is_empty() {
        let (tag, kind) = decode_key(&mut encoded).ok()?;
        let mut value = decode_varint(&mut encoded).ok()?;
        encode_key(tag, kind, &mut changed);
        if kind == WireType::LengthDelimited {
            let inner = encoded.split_off(..value as usize)?;
            let is_text = str::from_utf8(inner).is_ok_and(|text| !text.contains(char::is_control));
            let inner = mutate(inner, rarity, random)
                .filter(|_| !is_text)
                .unwrap_or_else(|| inner.to_vec());
            encode_varint(inner.len() as u64, &mut changed);
            changed.extend(inner);
            continue;
        }
        if random.u32(..rarity) == 0 {
            let others = [
                0,
                1,
                random.u64(..16),
                previous,
                value ^ 1 << random.u32(..64),
                u64::MAX,
                1 << 58,
                random.u64(..),
            ];
            value = others[random.usize(..others.len())];
        }
        previous = value;
        encode_varint(value, &mut changed);
    }
    Some(changed)
}

#[test]
fn recordings_with_absurd_numbers_are_reported() {
    let rig = Rig::default();
    let seeds = ["format-1", "format-1-rests", "training/lightning_fit"].map(|name| {
        chunks_of(
            &std::fs::read(project_file(&format!("tests/recordings/{name}.whyidle"))).unwrap(),
        )
    });
    let mut of_several_parts = Vec::new();
    generated::write(&mut of_several_parts, 45).unwrap();
    let cases = std::env::var("WHYIDLE_FUZZ_CASES").map_or(120, |cases| cases.parse().unwrap());
    for case in 0..cases {
        let mut random = Rng::with_seed(case);
        let mut chunks = if case % 41 == 40 {
            chunks_of(&of_several_parts)
        } else {
            seeds[random.usize(..seeds.len())].clone()
        };
        let rarity = [10, 100, 1000, 10_000][random.usize(..4)];
        for chunk in &mut chunks {
            let mut odd = chunk.clone();
            let time = chunk.coverage.first().copied().unwrap_or_default();
            odd.losses.extend((random.u8(..8) == 0).then_some(Loss {
                from: time.from,
                to: time.to,
                events: 1,
            }));
            let changed = mutate(&odd.encode_to_vec(), rarity, &mut random);
            *chunk = changed
                .and_then(|encoded| Batch::decode(&encoded[..]).ok())
                .unwrap_or(odd);
        }
        match random.u8(..6) {
            0 => random.shuffle(&mut chunks),
            1 => chunks.retain(|_| random.bool()),
            // With a second start, it would be refused as two recordings.
            2 => chunks.extend_from_within(1..),
            _ => {}
        }
        assert_survives(
            &rig,
            chunks,
            FORMATS[case as usize % FORMATS.len()],
            &case.to_string(),
        );
    }
}

#[test]
fn a_small_file_of_very_many_records_is_reported() {
    const MANY: u32 = 300_000;
    let rig = Rig::default();
    let numbered = |chunk: u32| (1..=MANY).map(move |index| chunk * MANY + index);
    let tasks = |chunk| {
        numbered(chunk)
            .map(|tid| TaskChange {
                tid,
                pid: tid,
                ..TaskChange::default()
            })
            .collect()
    };
    let floods: [(&str, u32, Flood); 5] = [
        ("turns", 16, &|_| Batch {
            turns: vec![Turn::default(); MANY as usize],
            ..Batch::default()
        }),
        ("readings", 10, &|_| Batch {
            gpus: vec![GpuReadings::default(); MANY as usize],
            ..Batch::default()
        }),
        ("tasks", 8, &|chunk| Batch {
            tasks: tasks(chunk),
            ..Batch::default()
        }),
        ("gpus", 1, &|chunk| Batch {
            gpus: numbered(chunk)
                .map(|index| GpuReadings {
                    uuid: index.to_string(),
                    ..GpuReadings::default()
                })
                .collect(),
            tasks: tasks(chunk),
            ..Batch::default()
        }),
        ("times", 8, &|chunk| Batch {
            coverage: numbered(chunk)
                .map(|time| Coverage {
                    from: 3 * u64::from(time),
                    to: 3 * u64::from(time) + 1,
                })
                .collect(),
            off_periods: numbered(chunk)
                .map(|time| OffPeriod {
                    from: time.into(),
                    to: u64::MAX,
                    ..OffPeriod::default()
                })
                .collect(),
            costs: vec![Cost::default(); MANY as usize],
            ..Batch::default()
        }),
    ];
    for (name, chunks, flood) in floods {
        assert_survives(&rig, (0..chunks).map(flood), "text", name);
    }
}
