//! The framing of one chunk, and the limits that keep a reader's memory in proportion to the file.

use bytemuck::{Pod, Zeroable};

pub const MARKER: [u8; 4] = *b"\xf5WIC";
pub const HEADER_BYTES: usize = size_of::<Header>();
pub const MAX_BATCH_BYTES: usize = 4 << 20;
/// An empty record takes two bytes in a file, and a hundred times that in memory.
pub const MAX_RECORDS: usize = 400_000;
/// Real batches shrink about fourfold. One that shrinks more than this is stored as it is.
pub const MAX_EXPANSION: usize = 32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    marker: [u8; 4],
    stored_len: [u8; 4],
    batch_len: [u8; 4],
    payload_crc: [u8; 4],
    crc: [u8; 4],
}

impl Header {
    pub fn new(payload: &[u8], batch_len: usize) -> Self {
        let mut header = Self {
            marker: MARKER,
            stored_len: (payload.len() as u32).to_le_bytes(),
            batch_len: (batch_len as u32).to_le_bytes(),
            payload_crc: crc(payload),
            crc: [0; 4],
        };
        header.crc = header.own_crc();
        header
    }

    /// Gives only a header whose lengths are safe to allocate.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(bytes.get(..HEADER_BYTES)?);
        let sound = header.marker == MARKER
            && header.crc == header.own_crc()
            && header.batch_len() <= MAX_BATCH_BYTES
            && header.stored_len() <= header.batch_len()
            && header.batch_len() <= header.stored_len() * MAX_EXPANSION;
        sound.then_some(header)
    }

    pub fn stored_len(self) -> usize {
        u32::from_le_bytes(self.stored_len) as usize
    }

    pub fn batch_len(self) -> usize {
        u32::from_le_bytes(self.batch_len) as usize
    }

    pub fn vouches_for(self, payload: &[u8]) -> bool {
        self.payload_crc == crc(payload)
    }

    fn own_crc(self) -> [u8; 4] {
        crc(&bytemuck::bytes_of(&self)[..HEADER_BYTES - 4])
    }
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}
