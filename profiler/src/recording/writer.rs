//! Appends chunks. There is no footer, so the file is readable after every write.

use std::io::{self, Write};

use prost::Message;

use super::chunk::{Header, MAX_BATCH_BYTES, MAX_EXPANSION, MAX_RECORDS};
use super::{Batch, FORMAT_VERSION, MAGIC};

/// A real recording is 8% smaller than at level 1, for under a millisecond a chunk.
const COMPRESSION_LEVEL: i32 = 6;

pub struct Writer<W> {
    sink: W,
}

impl<W: Write> Writer<W> {
    pub fn new(mut sink: W) -> io::Result<Self> {
        sink.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self { sink })
    }

    pub fn append(&mut self, mut batch: Batch) -> io::Result<()> {
        if batch.encoded_len() > MAX_BATCH_BYTES || batch.len() > MAX_RECORDS {
            let later = batch.split_off_half();
            if later.is_empty() {
                return Err(io::Error::other("a record is too large for a chunk"));
            }
            self.append(batch)?;
            return self.append(later);
        }
        let encoded = batch.encode_to_vec();
        let compressed = zstd::bulk::compress(&encoded, COMPRESSION_LEVEL)?;
        let worthwhile = encoded.len().div_ceil(MAX_EXPANSION)..encoded.len();
        let payload = if worthwhile.contains(&compressed.len()) {
            &compressed
        } else {
            &encoded
        };
        let header = Header::new(payload, encoded.len());
        self.sink
            .write_all(&[bytemuck::bytes_of(&header), payload].concat())
    }
}
