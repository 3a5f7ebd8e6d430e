//! Finds the function at an offset of an ELF file.
//!
//! It reads the file instead of mapping it, and keeps 16 bytes for each function. Mapped, PyTorch's
//! tables come to 20 MB.

use std::cmp::Reverse;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{FileHeader64, PT_LOAD, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, STT_GNU_IFUNC, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache};

const MOST_SYMBOLS: u64 = 2_000_000;
const SYMBOLS_AT_ONCE: usize = 4096;
const SYMBOL_BYTES: u64 = size_of::<Sym64<Endianness>>() as u64;
const LONGEST_MANGLED_NAME: usize = 4096;

struct Function {
    address: u64,
    size: u32,
    name_offset: u32,
}

pub struct FunctionTable {
    /// Ranges of the file, and the address at which each is loaded.
    segments: Vec<(Range<u64>, u64)>,
    /// Sorted by address.
    functions: Vec<Function>,
    names_offset: u64,
}

impl FunctionTable {
    /// Gives nothing unless the file is 64-bit ELF with symbols.
    pub fn read(file: &File) -> Option<Self> {
        let headers = &ReadCache::new(file);
        let elf = FileHeader64::<Endianness>::parse(headers).ok()?;
        let endian = elf.endian().ok()?;
        let segments = elf.program_headers(endian, headers).ok()?.iter();
        let segments = segments
            .filter(|segment| segment.p_type(endian) == PT_LOAD)
            .map(|segment| {
                let (start, length) = segment.file_range(endian);
                (start..start.saturating_add(length), segment.p_vaddr(endian))
            });
        let sections = elf.section_headers(endian, headers).ok()?;
        let of_type = |kind| sections.iter().find(|each| each.sh_type(endian) == kind);
        let symbols = of_type(SHT_SYMTAB).or_else(|| of_type(SHT_DYNSYM))?;
        let names = sections.get(symbols.sh_link(endian) as usize)?;
        Some(Self {
            segments: segments.collect(),
            functions: read_functions(file, symbols.file_range(endian)?, endian)?,
            names_offset: names.sh_offset(endian),
        })
    }

    pub fn name_at(&self, file: &File, offset: u64) -> Option<String> {
        let mut segments = self.segments.iter();
        let (range, loaded_at) = segments.find(|(range, _)| range.contains(&offset))?;
        let address = loaded_at.checked_add(offset - range.start)?;
        let after = self
            .functions
            .partition_point(|each| each.address <= address);
        let function = self.functions[..after]
            .last()
            .filter(|function| address - function.address < function.size.into())?;

        let mut bytes = [0; LONGEST_MANGLED_NAME];
        let start = self.names_offset.checked_add(function.name_offset.into())?;
        let length = file.read_at(&mut bytes, start).ok()?;
        let name = bytes[..length].split(|&byte| byte == 0).next()?;
        (!name.is_empty()).then(|| demangle(&String::from_utf8_lossy(name)))
    }
}

/// Those of unknown size are left out, because they would lend their name to whatever follows.
fn read_functions(
    file: &File,
    (start, length): (u64, u64),
    endian: Endianness,
) -> Option<Vec<Function>> {
    let count = (length / SYMBOL_BYTES).min(MOST_SYMBOLS);
    let mut buffer = vec![Sym64::<Endianness>::default(); SYMBOLS_AT_ONCE];
    let mut functions = Vec::new();
    for first in (0..count).step_by(SYMBOLS_AT_ONCE) {
        let symbols = &mut buffer[..SYMBOLS_AT_ONCE.min((count - first) as usize)];
        let offset = start.checked_add(first * SYMBOL_BYTES)?;
        file.read_exact_at(object::bytes_of_slice_mut(symbols), offset)
            .ok()?;
        let defined = symbols.iter().filter(|symbol| {
            matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC) && !symbol.is_undefined(endian)
        });
        functions.extend(defined.filter_map(|symbol| {
            let size = u32::try_from(symbol.st_size(endian)).ok()?;
            (size > 0).then(|| Function {
                address: symbol.st_value(endian),
                size,
                name_offset: symbol.st_name(endian),
            })
        }));
    }
    functions.sort_unstable_by_key(|each| (each.address, Reverse(each.size), each.name_offset));
    functions.dedup_by_key(|each| each.address);
    functions.shrink_to_fit();
    Some(functions)
}

fn demangle(name: &str) -> String {
    // Rust's older mangling is valid C++ too, which would keep its hash.
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // A C function named `f` or `i` would be read as a type.
    let symbol = name
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(name));
    symbol
        .and_then(|symbol| symbol.ok()?.demangle().ok())
        .unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::mappings;

    fn file_and_offset(address: u64) -> (File, u64) {
        let code = mappings::code_of(std::process::id());
        let mapping = code.iter().find(|each| each.range.contains(&address));
        let mapping = mapping.unwrap();
        let file = File::open(&mapping.path).unwrap();
        (file, mapping.offset_of(address).unwrap())
    }

    fn name_of(address: u64) -> Option<String> {
        let (file, offset) = file_and_offset(address);
        FunctionTable::read(&file)?.name_at(&file, offset)
    }

    #[test]
    fn functions_of_a_program_and_of_a_stripped_library_are_named() {
        let own = name_of(demangle as *const () as u64 + 4).unwrap();
        assert_eq!(own, "whyidle::capture::inspect::functions::demangle");
        let libcs = name_of(libc::getaddrinfo as *const () as u64 + 4).unwrap();
        assert!(libcs.ends_with("getaddrinfo"), "{libcs}");
    }

    #[test]
    fn an_offset_outside_every_function_has_no_name() {
        let (file, _) = file_and_offset(libc::getaddrinfo as *const () as u64);
        let table = FunctionTable::read(&file).unwrap();
        let [(_, _), .., (data, _)] = &table.segments[..] else {
            panic!("libc has one segment");
        };
        for offset in [0, data.start, u64::MAX] {
            assert_eq!(table.name_at(&file, offset), None);
        }
    }

    #[test]
    fn a_library_that_is_cut_short_gives_no_table_and_no_name() {
        let (mut library, offset) = file_and_offset(libc::getaddrinfo as *const () as u64);
        let mut copy = tempfile::tempfile().unwrap();
        std::io::copy(&mut library, &mut copy).unwrap();
        let table = FunctionTable::read(&copy).unwrap();
        copy.set_len(100).unwrap();
        assert!(FunctionTable::read(&copy).is_none());
        assert_eq!(table.name_at(&copy, offset), None);
    }

    #[test]
    fn cpp_names_are_demangled_and_c_names_are_kept() {
        assert_eq!(
            demangle("_ZN2at6native3addEii"),
            "at::native::add(int, int)"
        );
        assert_eq!(demangle("f"), "f");
    }
}
