//! Reads every sound chunk, and steps over the rest.

use std::borrow::Cow;
use std::io::{self, Read};

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::chunk::{HEADER_BYTES, Header, MARKER, MAX_RECORDS};
use super::{Batch, FORMAT_VERSION, MAGIC};

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is empty. Make a recording with `whyidle run -o FILE -- COMMAND`")]
    Empty,
    #[error("it is not a whyidle recording. Make one with `whyidle run -o FILE -- COMMAND`")]
    Foreign,
    #[error("it is cut short inside its header, so it holds no data. Copy or record it again")]
    CutInHeader,
    #[error(
        "it is in format version {0}, newer than the version {FORMAT_VERSION} that this whyidle \
         reads. Upgrade whyidle"
    )]
    Newer(u32),
    #[error("it holds several recordings, one after another. Give each as a file of its own")]
    Joined,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn is_recording(source: impl Read) -> bool {
    let mut source = Lookahead::new(source);
    source.peek(MAGIC.len()).is_ok_and(|start| start == MAGIC)
}

/// Batches in order of time, each with its coverage.
pub trait Source: Iterator<Item = Batch> {
    /// Bytes that were part of no sound chunk.
    fn skipped_bytes(&self) -> u64 {
        0
    }
}

impl<R: Read> Source for Chunks<R> {
    fn skipped_bytes(&self) -> u64 {
        self.skipped_bytes
    }
}

pub struct Chunks<R> {
    source: Lookahead<R>,
    skipped_bytes: u64,
    has_started: bool,
    /// It ended the recording early.
    pub error: Option<Unreadable>,
}

impl<R: Read> Chunks<R> {
    pub fn open(source: R) -> Result<Self, Unreadable> {
        let mut source = Lookahead::new(source);
        check_file_header(&mut source)?;
        Ok(Self {
            source,
            skipped_bytes: 0,
            has_started: false,
            error: None,
        })
    }

    fn read(&mut self) -> Result<Option<Batch>, Unreadable> {
        loop {
            let start = self.source.peek(HEADER_BYTES)?;
            if start.is_empty() {
                return Ok(None);
            }
            let (length, batch) = if let Some(header) = Header::parse(start) {
                let chunk = self.source.peek(HEADER_BYTES + header.stored_len())?;
                (chunk.len(), decode(header, &chunk[HEADER_BYTES..]))
            } else {
                let next_candidate = start[1..].iter().position(|&byte| byte == MARKER[0]);
                (
                    next_candidate.map_or(start.len(), |position| position + 1),
                    None,
                )
            };
            self.source.consume(length);
            if let Some(batch) = batch {
                if !batch.starts.is_empty() && std::mem::replace(&mut self.has_started, true) {
                    return Err(Unreadable::Joined);
                }
                return Ok(Some(batch));
            }
            self.skipped_bytes += length as u64;
        }
    }
}

impl<R: Read> Iterator for Chunks<R> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        self.read().map_err(|error| self.error = Some(error)).ok()?
    }
}

fn check_file_header(source: &mut Lookahead<impl Read>) -> Result<(), Unreadable> {
    let length = MAGIC.len() + size_of::<u32>();
    let header = source.peek(length)?;
    if header.is_empty() {
        return Err(Unreadable::Empty);
    }
    let (magic, version) = header.split_at(header.len().min(MAGIC.len()));
    if !MAGIC.starts_with(magic) {
        return Err(Unreadable::Foreign);
    }
    match version.try_into().map(u32::from_le_bytes) {
        Err(_) => return Err(Unreadable::CutInHeader),
        Ok(0) => return Err(Unreadable::Foreign),
        Ok(version) if version > FORMAT_VERSION => return Err(Unreadable::Newer(version)),
        Ok(_) => source.consume(length),
    }
    Ok(())
}

fn decode(header: Header, payload: &[u8]) -> Option<Batch> {
    if payload.len() != header.stored_len() || !header.vouches_for(payload) {
        return None;
    }
    let encoded = if header.stored_len() == header.batch_len() {
        Cow::Borrowed(payload)
    } else {
        zstd::bulk::decompress(payload, header.batch_len())
            .ok()?
            .into()
    };
    if encoded.len() / 2 > MAX_RECORDS && count_records(&encoded)? > MAX_RECORDS {
        return None;
    }
    Batch::decode(&encoded[..]).ok()
}

fn count_records(mut encoded: &[u8]) -> Option<usize> {
    let mut records = 0;
    while !encoded.is_empty() {
        let (tag, wire_type) = decode_key(&mut encoded).ok()?;
        skip_field(wire_type, tag, &mut encoded, DecodeContext::default()).ok()?;
        records += 1;
    }
    Some(records)
}

/// A reader that can look ahead by a whole chunk, so that pipes work as well as files.
struct Lookahead<R> {
    source: R,
    buffer: Vec<u8>,
    position: usize,
}

impl<R: Read> Lookahead<R> {
    fn new(source: R) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            position: 0,
        }
    }

    /// Gives fewer bytes only at the end of the source.
    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        const READ_AHEAD: usize = 64 << 10;
        if self.buffer.len() - self.position < wanted {
            self.buffer.drain(..self.position);
            self.position = 0;
            let missing = (wanted - self.buffer.len()).max(READ_AHEAD);
            let mut limited = self.source.by_ref().take(missing as u64);
            limited.read_to_end(&mut self.buffer)?;
        }
        let available = &self.buffer[self.position..];
        Ok(&available[..wanted.min(available.len())])
    }

    fn consume(&mut self, bytes: usize) {
        self.position += bytes;
    }
}
