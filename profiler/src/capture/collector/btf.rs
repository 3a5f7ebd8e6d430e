//! Looks up structure members and per-CPU variables in the running kernel's type information.
//!
//! It reads the format in place. Parsers that build every type take a quarter of a second, for which
//! the job would have to wait.

use std::collections::HashMap;

use anyhow::{Context, Result};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
const POINTER_BYTES: usize = 8;

mod kind {
    pub const INTEGER: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCTURE: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUMERATION: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const WIDE_ENUMERATION: u32 = 19;
}

pub struct KernelTypes {
    words: Vec<u32>,
    strings: Vec<u8>,
    /// The index in `words` of each type, from id 1 on.
    starts: Vec<usize>,
    /// And sections.
    structures: HashMap<Vec<u8>, u32>,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub bit_offset: u32,
    type_id: u32,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    has_bit_fields: bool,
    size_or_id: u32,
    details: &'a [u32],
}

impl<'a> Type<'a> {
    fn at(words: &'a [u32]) -> Option<Self> {
        let (&[name, info, size_or_id], rest) = words.split_first_chunk()?;
        let (kind, items) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let length = match kind {
            kind::INTEGER | kind::VARIABLE | kind::DECLARATION_TAG => 1,
            kind::ARRAY => 3,
            kind::ENUMERATION | kind::PROTOTYPE => 2 * items,
            kind::STRUCTURE | kind::UNION | kind::SECTION | kind::WIDE_ENUMERATION => 3 * items,
            0..kind::WIDE_ENUMERATION => 0,
            _ => return None,
        };
        Some(Self {
            name,
            kind,
            has_bit_fields: info >> 31 != 0,
            size_or_id,
            details: rest.get(..length)?,
        })
    }
}

impl KernelTypes {
    pub fn read() -> Result<Self> {
        let bytes = std::fs::read(KERNEL_BTF).with_context(|| {
            format!("cannot read {KERNEL_BTF}; use a kernel built with CONFIG_DEBUG_INFO_BTF")
        })?;
        Self::parse(&bytes).with_context(|| format!("cannot parse {KERNEL_BTF}; upgrade whyidle"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let words = |bytes: &[u8]| -> Vec<u32> {
            let words = bytes.as_chunks().0.iter();
            words.map(|&word| u32::from_ne_bytes(word)).collect()
        };
        let header = words(bytes.strip_prefix(&MAGIC.to_ne_bytes())?.get(2..22)?);
        let body = bytes.get(header[0] as usize..)?;
        let section = |start: u32, length: u32| body.get(start as usize..)?.get(..length as usize);
        let mut types = Self {
            words: words(section(header[1], header[2])?),
            strings: section(header[3], header[4])?.to_vec(),
            starts: Vec::new(),
            structures: HashMap::new(),
        };
        let mut start = 0;
        while start < types.words.len() {
            let found = Type::at(&types.words[start..])?;
            types.starts.push(start);
            start += 3 + found.details.len();
            if matches!(found.kind, kind::STRUCTURE | kind::SECTION) {
                let (name, id) = (types.text(found.name).to_vec(), types.starts.len() as u32);
                types.structures.entry(name).or_insert(id);
            }
        }
        Some(types)
    }

    fn text(&self, offset: u32) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Looks through type names and qualifiers.
    fn get(&self, id: u32) -> Option<Type<'_>> {
        let found = Type::at(&self.words[*self.starts.get(id.checked_sub(1)? as usize)?..])?;
        match found.kind {
            kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => self.get(found.size_or_id),
            _ => Some(found),
        }
    }

    fn named(&self, name: &str) -> Option<u32> {
        self.structures.get(name.as_bytes()).copied()
    }

    /// `path` is a structure's name and then members or indices, joined by dots.
    pub fn member(&self, path: &str) -> Option<Member> {
        let mut names = path.split('.');
        let whole = Member {
            bit_offset: 0,
            type_id: self.named(names.next()?)?,
        };
        names.try_fold(whole, |outer, name| match name.parse() {
            Ok(index) => self.item(outer, index),
            Err(_) => self.within(outer, name),
        })
    }

    fn item(&self, array: Member, index: u32) -> Option<Member> {
        let found = self.get(array.type_id)?;
        match (found.kind, found.details) {
            (kind::ARRAY, &[type_id, _, items]) if index < items => Some(Member {
                bit_offset: array.bit_offset + 8 * index * self.size_of(type_id)? as u32,
                type_id,
            }),
            _ => None,
        }
    }

    /// Members without a name are searched too.
    fn within(&self, outer: Member, wanted: &str) -> Option<Member> {
        let found = self
            .get(outer.type_id)
            .filter(|found| matches!(found.kind, kind::STRUCTURE | kind::UNION))?;
        let mask = if found.has_bit_fields { 0xff_ffff } else { !0 };
        let mut members = found.details.as_chunks().0.iter();
        members.find_map(|&[name, type_id, offset]| {
            let member = Member {
                bit_offset: outer.bit_offset + (offset & mask),
                type_id,
            };
            match self.text(name) {
                [] => self.within(member, wanted),
                name => (name == wanted.as_bytes()).then_some(member),
            }
        })
    }

    fn size_of(&self, id: u32) -> Option<usize> {
        let found = self.get(id)?;
        match (found.kind, found.details) {
            (kind::POINTER, _) => Some(POINTER_BYTES),
            (kind::ARRAY, &[item, _, items]) => Some(self.size_of(item)? * items as usize),
            _ => Some(found.size_or_id as usize),
        }
    }

    pub fn size_of_member(&self, member: Member) -> Option<usize> {
        self.size_of(member.type_id)
    }

    pub fn size_of_structure(&self, name: &str) -> Option<usize> {
        self.size_of(self.named(name)?)
    }

    /// The offset of a variable within each CPU's area.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        let section = self.get(self.named(".data..percpu")?)?;
        let mut variables = section.details.as_chunks().0.iter();
        variables.find_map(|&[id, offset, _]| {
            (self.text(self.get(id)?.name) == name.as_bytes()).then_some(offset)
        })
    }
}

#[cfg(test)]
mod tests {
    /// aarch64 keeps its registers in an array.
    #[test]
    fn an_index_in_a_path_finds_an_item_of_an_array() {
        let types = super::KernelTypes::read().unwrap();
        let offset = |path| Some(types.member(path)?.bit_offset / 8);
        assert_eq!(
            offset("task_struct.comm.3"),
            offset("task_struct.comm").map(|start| start + 3)
        );
        assert_eq!(offset("task_struct.comm.4096"), None);
    }
}
