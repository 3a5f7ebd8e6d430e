//! Finds the function that a hook stands in for, in the symbol tables of the loaded objects.
//!
//! `dlsym(RTLD_NEXT, …)` will not do. It is itself hooked, it may allocate and spoil `dlerror`, and it
//! does not see the libraries that Python loads locally.

use core::ffi::{CStr, c_char, c_int, c_void};

use crate::sys::{LoadedObject, ProgramHeader, dl_iterate_phdr};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const OLDER_VERSION: u16 = 0x8000;

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

struct Search<'a> {
    name: &'a [u8],
    is_past_this_library: bool,
    found: Option<usize>,
}

/// In the first object that was loaded after this one and defines it.
pub fn next_definition(name: &[u8]) -> Option<usize> {
    let mut search = Search {
        name,
        is_past_this_library: false,
        found: None,
    };
    // SAFETY: `visit` takes the pointer for what it is, and the loader keeps each object mapped meanwhile.
    unsafe { dl_iterate_phdr(visit, (&raw mut search).cast()) };
    search.found
}

unsafe extern "C" fn visit(object: *const LoadedObject, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that it has mapped, and `search` is the caller's.
    unsafe {
        let (object, search) = (&*object, &mut *search.cast::<Search>());
        let headers = core::slice::from_raw_parts(object.headers, object.header_count.into());
        if search.is_past_this_library {
            search.found = definition(object.base, headers, search.name);
        }
        let own = (visit as *const () as usize).wrapping_sub(object.base);
        search.is_past_this_library |= headers
            .iter()
            .any(|each| each.kind == PT_LOAD && own.wrapping_sub(each.address) < each.size);
        search.found.is_some().into()
    }
}

/// The object must be mapped at `base`.
unsafe fn definition(base: usize, headers: &[ProgramHeader], name: &[u8]) -> Option<usize> {
    let dynamic = headers.iter().find(|each| each.kind == PT_DYNAMIC)?;
    let entries = base.wrapping_add(dynamic.address) as *const [usize; 2];
    // SAFETY: these are the tables that the loader itself searches, read as it reads them.
    unsafe {
        let table = |tag| {
            let mut entries = (0..)
                .map(|index| *entries.add(index))
                .take_while(|each| each[0] != 0);
            let address = entries.find(|each| each[0] == tag)?[1];
            // glibc relocates most of them in place, and musl none.
            Some(if address < base {
                address + base
            } else {
                address
            })
        };
        let (symbols, strings) = (table(DT_SYMTAB)? as *const Symbol, table(DT_STRTAB)?);
        let versions = table(DT_VERSYM).map(|address| address as *const u16);
        let mut best: Option<&Symbol> = None;
        let consider = |index: usize| {
            let symbol = &*symbols.add(index);
            let its_name = CStr::from_ptr((strings + symbol.name as usize) as *const c_char);
            // Programs that were built for an older glibc call some that it has no current version of.
            let is_current = versions.is_none_or(|all| *all.add(index) & OLDER_VERSION == 0);
            if symbol.section != 0 && its_name.to_bytes() == name && (is_current || best.is_none())
            {
                best = Some(symbol);
            }
        };
        match table(DT_GNU_HASH) {
            Some(hashes) => search_gnu_hash(hashes as *const u32, name, consider),
            None => search_sysv_hash(table(DT_HASH)? as *const u32, name, consider),
        }
        let address = base.wrapping_add(best?.value);
        Some(match best?.info & 0xf {
            STT_GNU_IFUNC => core::mem::transmute::<usize, extern "C" fn(u64) -> usize>(address)(0),
            _ => address,
        })
    }
}

unsafe fn search_gnu_hash(table: *const u32, name: &[u8], mut consider: impl FnMut(usize)) {
    let hash = name.iter().fold(5381_u32, |hash, &byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    });
    // SAFETY: the caller gives a whole table.
    let word = |index: usize| unsafe { *table.add(index) as usize };
    let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let Some(bucket) = (hash as usize).checked_rem(bucket_count) else {
        return;
    };
    let first = word(buckets + bucket);
    for index in (first..).take_while(|_| first >= first_hashed.max(1)) {
        consider(index);
        if word(buckets + bucket_count + index - first_hashed) & 1 == 1 {
            break;
        }
    }
}

unsafe fn search_sysv_hash(table: *const u32, name: &[u8], mut consider: impl FnMut(usize)) {
    let hash = name.iter().fold(0_u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    // SAFETY: the caller gives a whole table.
    let word = |index: usize| unsafe { *table.add(index) as usize };
    let mut index = (hash as usize)
        .checked_rem(word(0))
        .map_or(0, |bucket| word(2 + bucket));
    while index != 0 {
        consider(index);
        index = word(2 + word(0) + index);
    }
}
