//! The `*.whyidle` file: what was observed, never what was concluded. See `docs/recording.md`.

mod carried;
mod chunk;
mod cutter;
mod delay;
mod excerpt;
mod many_files;
mod part;
mod reader;
mod recent_marks;
mod records;
mod ring;
mod secrets;
mod short_threads;
#[cfg(test)]
mod tests;
mod writer;

pub use cutter::{Cutter, USUAL_EXCERPT_BYTES};
pub use delay::Delay;
pub use excerpt::Excerpt;
pub use part::Part;
pub use reader::{Chunks, Source, is_recording};
pub use records::*;
pub use ring::{Ring, UNUSED_IDS_LAST};
pub use secrets::mask_secrets;
pub use writer::Writer;

const MAGIC: [u8; 8] = *b"WHYIDLE\0";
/// Changes only when an older reader would misread a file. New fields and records do not need it.
const FORMAT_VERSION: u32 = 1;
