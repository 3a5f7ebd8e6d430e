//! Tells the programs that would not load the library, or would be the worse for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, ReadCache};

/// A program that cannot be found or read is left for `exec` to judge.
pub fn check(name: &OsStr) -> Result<()> {
    const MOST_INTERPRETERS: usize = 4;
    let first = which::which(name).ok();
    let chain = std::iter::successors(first, |script| interpreter_of(script));
    let Some(program) = chain.take(MOST_INTERPRETERS).last() else {
        return Ok(());
    };
    match obstacle(&program) {
        Some(obstacle) => bail!("{} {obstacle}", program.display()),
        None => Ok(()),
    }
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(256))
        .read_line(&mut line)
        .ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let first = Path::new(words.next()?);
    match words.find(|word| !word.starts_with('-') && !word.contains('=')) {
        Some(name) if first.ends_with("env") => which::which(name).ok(),
        _ => Some(first.into()),
    }
}

fn obstacle(program: &Path) -> Option<&'static str> {
    if program.metadata().ok()?.mode() & 0o6000 != 0 {
        return Some("is set-user-id");
    }
    let data = &ReadCache::new(File::open(program).ok()?);
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let mut segments = header.program_headers(endian, data).ok()?.iter();
    let Some(loader) = segments.find_map(|each| each.interpreter(endian, data).ok()?) else {
        // The loader can be run as a program too.
        let is_loader = program.file_name()?.as_encoded_bytes().starts_with(b"ld-");
        return (!is_loader).then_some("is statically linked");
    };
    if String::from_utf8_lossy(loader).contains("musl") {
        return Some("uses musl");
    }
    let file = ElfFile64::<Endianness, _>::parse(data).ok()?;
    let mut names = file
        .dynamic_symbols()
        .filter_map(|symbol| symbol.name().ok());
    names
        .any(|name| ["__asan_init", "__tsan_init", "__msan_init"].contains(&name))
        .then_some("has a sanitizer, which must be loaded first")
}
