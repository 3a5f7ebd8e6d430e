//! Where a given library has the driver functions that are probed.

use std::fs::File;

use anyhow::Result;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};
use object::{Endianness, ReadCache};

use super::mapped_file::file_offset;
use crate::capture::cuda_symbols::Symbol;

/// The file offset of each probed function that the library defines. Aliases count once.
pub fn locate(library: &File) -> Result<Vec<(Symbol, u64)>> {
    // Read, not mapped: its owner could truncate the file under a mapping.
    let data = &ReadCache::new(library);
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    let segments = header.program_headers(endian, data)?;
    let table = header
        .sections(endian, data)?
        .symbols(endian, data, SHT_DYNSYM)?;
    let mut found: Vec<_> = table
        .iter()
        .filter(|entry| entry.is_definition(endian, table.strings()))
        .filter_map(|entry| {
            let symbol = Symbol::named(table.symbol_name(endian, entry).ok()?)?;
            Some((
                symbol,
                file_offset(segments, endian, entry.st_value(endian))?,
            ))
        })
        .collect();
    found.sort_unstable_by_key(|&(symbol, offset)| (offset, symbol));
    found.dedup_by_key(|&mut (_, offset)| offset);
    found.sort_unstable();
    Ok(found)
}
