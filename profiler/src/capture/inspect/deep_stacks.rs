//! Reads the innermost frames of each Python thread. py-spy gives up on a process with a stack over 4,096 deep.

use anyhow::{Context, Result, ensure};
use py_spy::{Frame, PythonSpy, StackTrace};
use remoteprocess::{Process, ProcessMemory};

const FRAMES: usize = 48;
const MOST_THREADS: usize = 1024;
const LONGEST_OBJECT: usize = 1 << 16;
const NEXT_THREAD: usize = 8;

/// Offsets in a 64-bit CPython's structures, from its headers.
#[derive(Clone, Copy)]
struct Layout {
    first_thread: usize,
    /// In a thread's state: `pthread_self`, the kernel's id, and the pointers to follow to its frame.
    thread_id: usize,
    native_id: Option<usize>,
    frame: &'static [usize],
    /// In a frame.
    previous: usize,
    code: usize,
    instruction: usize,
    /// In a code object. Before 3.11 a frame has the index of its instruction, and not an address.
    bytecode: Option<usize>,
    file: usize,
    name: usize,
    first_line: usize,
    lines: usize,
    /// Where the text of an ASCII string starts, and of any other.
    text: [usize; 2],
}

#[rustfmt::skip]
fn layout(minor: u64) -> Option<Layout> {
    let v10 = Layout { first_thread: 8, thread_id: 176, native_id: None, frame: &[24], previous: 24, code: 32, instruction: 96,
        bytecode: None, file: 104, name: 112, first_line: 40, lines: 120, text: [48, 72] };
    let v11 = Layout { first_thread: 16, thread_id: 152, native_id: Some(160), frame: &[56, 8], previous: 48, instruction: 56,
        bytecode: Some(184), file: 112, name: 128, first_line: 72, lines: 136, ..v10 };
    let v12 = Layout { first_thread: 72, thread_id: 136, native_id: Some(144), frame: &[56, 0], previous: 8, code: 0,
        bytecode: Some(192), first_line: 68, text: [40, 56], ..v11 };
    let v13 = Layout { first_thread: 7344, thread_id: 152, native_id: Some(160), frame: &[72], bytecode: Some(200), ..v12 };
    let v14 = Layout { bytecode: Some(208), ..v13 };
    [v10, v11, v12, v13, v14].get(usize::try_from(minor.checked_sub(10)?).ok()?).copied()
}

pub fn is_needed(error: &anyhow::Error) -> bool {
    error
        .chain()
        .any(|cause| cause.to_string().contains("frame recursion depth"))
}

pub fn read(spy: &PythonSpy) -> Result<Vec<StackTrace>> {
    let layout = layout(spy.version.minor).context("a stack is too deep for this Python")?;
    let reader = Reader {
        process: &spy.process,
        layout,
    };
    let mut thread = reader.word(spy.addresses.interpreter_address, layout.first_thread)?;
    let mut traces = Vec::new();
    while thread != 0 && traces.len() < MOST_THREADS {
        let mut frame = layout
            .frame
            .iter()
            .try_fold(thread, |base, &offset| reader.word(base, offset))?;
        let mut frames = Vec::new();
        for _ in 0..FRAMES {
            // The interpreter's own entry frames have no code of the user's.
            frames.extend(
                reader
                    .frame(frame)
                    .ok()
                    .filter(|each| each.filename != "<shim>"),
            );
            frame = reader.word(frame, layout.previous).unwrap_or(0);
        }
        traces.push(StackTrace {
            pid: spy.pid,
            thread_id: reader.word(thread, layout.thread_id)? as u64,
            thread_name: None,
            os_thread_id: layout
                .native_id
                .and_then(|offset| Some(reader.word(thread, offset).ok()? as u64)),
            active: true,
            owns_gil: false,
            frames,
            process_info: None,
        });
        thread = reader.word(thread, NEXT_THREAD)?;
    }
    Ok(traces)
}

struct Reader<'a> {
    process: &'a Process,
    layout: Layout,
}

impl Reader<'_> {
    fn word(&self, base: usize, offset: usize) -> Result<usize> {
        ensure!(base != 0, "a null pointer");
        Ok(self.process.copy_struct(base.wrapping_add(offset))?)
    }

    /// Both strings and bytes have their length after the object's header.
    fn contents(&self, object: usize, start: usize, width: usize) -> Result<Vec<u8>> {
        let length = self.word(object, 16)?;
        ensure!(length < LONGEST_OBJECT, "no name is so long");
        Ok(self
            .process
            .copy(object.wrapping_add(start), length * width)?)
    }

    fn text(&self, string: usize) -> Result<String> {
        let state = self.word(string, 32)?;
        let (width, is_compact, is_ascii) =
            (state >> 2 & 7, state >> 5 & 1 == 1, state >> 6 & 1 == 1);
        ensure!(is_compact && [1, 2, 4].contains(&width), "not a string");
        let bytes = self.contents(string, self.layout.text[usize::from(!is_ascii)], width)?;
        let letter = |bytes: &[u8]| {
            char::from_u32(
                bytes
                    .iter()
                    .rfold(0, |sum, &byte| sum << 8 | u32::from(byte)),
            )
        };
        Ok(bytes.chunks(width).filter_map(letter).collect())
    }

    fn frame(&self, frame: usize) -> Result<Frame> {
        let layout = self.layout;
        // From 3.14, the lowest bit is a tag.
        let code = self.word(frame, layout.code)? & !1;
        let (instruction, table) = (
            self.word(frame, layout.instruction)?,
            self.contents(self.word(code, layout.lines)?, 32, 1)?,
        );
        let lines_in = match layout.bytecode {
            Some(start) => by_locations(
                &table,
                instruction.wrapping_sub(code).wrapping_sub(start) / 2,
            ),
            None => by_pairs(&table, (instruction as i32).max(0) as usize),
        };
        Ok(Frame {
            name: self.text(self.word(code, layout.name)?)?,
            filename: self.text(self.word(code, layout.file)?)?,
            line: (self.word(code, layout.first_line)? as i32).wrapping_add(lines_in),
            module: None,
            short_filename: None,
            locals: None,
            is_entry: false,
            is_shim_entry: false,
        })
    }
}

/// 3.10's table: each entry is a length in bytes and a change of line.
fn by_pairs(table: &[u8], index: usize) -> i32 {
    let mut reached = 0;
    let begun = table.as_chunks().0.iter().take_while(|&&[length, _]| {
        reached += usize::from(length);
        reached - usize::from(length) <= 2 * index
    });
    let changes = begun.map(|&[_, change]| change as i8);
    changes
        .filter(|&change| change != i8::MIN)
        .map(i32::from)
        .sum()
}

/// The later table: an entry's first byte, the only one with its top bit set, has its kind and its length.
fn by_locations(table: &[u8], index: usize) -> i32 {
    let (mut reached, mut line) = (0, 0_i32);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        if reached > index {
            break;
        }
        reached += usize::from(entry[0] & 7) + 1;
        line = line.wrapping_add(match entry[0] >> 3 & 15 {
            kind @ 10..=12 => i32::from(kind - 10),
            13 | 14 => {
                let digits = entry[1..]
                    .split_inclusive(|byte| byte & 0x40 == 0)
                    .next()
                    .unwrap_or_default();
                let value = digits
                    .iter()
                    .take(5)
                    .rfold(0, |sum, byte| sum << 6 | i32::from(byte & 0x3f));
                (value >> 1) * (1 - 2 * (value & 1))
            }
            _ => 0,
        });
    }
    line
}
