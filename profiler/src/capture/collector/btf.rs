//! Looks up structure members and per-CPU variables in the running kernel's type information.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use btfparse::{Error, ErrorKind, Offset, Readable, TypeInformation, TypeVariant};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

pub struct KernelTypes {
    types: TypeInformation,
    /// The parser's own index mixes structures with functions and variables of the same name.
    structures: HashMap<String, u32>,
}

pub struct Member {
    pub bit_offset: u32,
    pub type_id: u32,
}

struct Bytes(Vec<u8>);

impl Readable for Bytes {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let rest = self.0.get(offset as usize..).unwrap_or_default();
        let bytes = rest.get(..buffer.len());
        buffer.copy_from_slice(bytes.ok_or_else(|| Error::new(ErrorKind::EOF, "cut short"))?);
        Ok(())
    }
}

impl KernelTypes {
    pub fn read() -> Result<Self> {
        let bytes = std::fs::read(KERNEL_BTF).with_context(|| {
            format!("cannot read {KERNEL_BTF}; use a kernel built with CONFIG_DEBUG_INFO_BTF")
        })?;
        let types = TypeInformation::new(&Bytes(bytes))
            .map_err(|error| anyhow!("cannot parse {KERNEL_BTF}: {}", error.message()))?;
        let mut structures = HashMap::new();
        for (&id, found) in types.get() {
            if let TypeVariant::Struct(structure) = found
                && let Some(name) = structure.name()
            {
                structures.entry(name.clone()).or_insert(id);
            }
        }
        Ok(Self { types, structures })
    }

    /// `path` is a structure's name and then members, joined by dots.
    pub fn member(&self, path: &str) -> Option<Member> {
        let (structure, members) = path.split_once('.')?;
        self.member_of(*self.structures.get(structure)?, members)
    }

    fn member_of(&self, type_id: u32, members: &str) -> Option<Member> {
        let (type_id, offset) = self.types.offset_of(type_id, members).ok()?;
        let bit_offset = match offset {
            Offset::ByteOffset(bytes) => bytes * 8,
            Offset::BitOffsetAndSize(bits, _) => bits,
        };
        Some(Member {
            bit_offset,
            type_id,
        })
    }

    pub fn size_of_member(&self, member: &Member) -> Option<usize> {
        self.types.size_of(member.type_id).ok()
    }

    pub fn size_of_structure(&self, name: &str) -> Option<usize> {
        self.types.size_of(*self.structures.get(name)?).ok()
    }

    /// The offset of a variable within each CPU's area.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        let section = self.types.from_id(self.types.id_of(".data..percpu")?)?;
        let TypeVariant::DataSec(section) = section else {
            return None;
        };
        let mut variables = section.variable_list().iter();
        let named = |id| self.types.name_of(id).is_some_and(|found| found == name);
        Some(
            variables
                .find(|variable| named(variable.var_decl_id))?
                .offset,
        )
    }
}
