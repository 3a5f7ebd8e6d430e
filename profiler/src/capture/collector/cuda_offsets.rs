//! Where a given library has the driver functions that are probed.

use std::fs::File;

use anyhow::Result;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};
use object::{Endianness, ReadCache, ReadRef};

use super::instructions;
use super::mapped_file::file_offset;
use crate::capture::cuda_symbols::{Symbol, Symbols};

/// Bytes. The driver's exports are wrappers of about a hundred.
const LONGEST_DECODED: u64 = 4096;

pub struct Located {
    /// The file offset at which each is probed. Aliases count once.
    pub points: Vec<(Symbol, u64)>,
    /// Those whose probes take two traps.
    pub stepped: Symbols,
}

pub fn locate(library: &File) -> Result<Located> {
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
            let offset = file_offset(segments, endian, entry.st_value(endian))?;
            Some((offset, symbol, entry.st_size(endian)))
        })
        .collect();
    found.sort_unstable();
    found.dedup_by_key(|&mut (offset, ..)| offset);
    let (mut points, mut stepped) = (Vec::new(), Symbols::default());
    for (offset, symbol, size) in found {
        let code = data.read_bytes_at(offset, size.min(LONGEST_DECODED));
        let emulated = code
            .ok()
            .and_then(|code| instructions::first_emulated(code, size <= LONGEST_DECODED));
        if emulated.is_none() {
            stepped.insert(symbol);
        }
        points.push((symbol, offset + emulated.unwrap_or(0)));
    }
    points.sort_unstable();
    Ok(Located { points, stepped })
}
