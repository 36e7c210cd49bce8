//! A file's dynamic section, and what it says about the libraries that the file is linked with.

use std::fs::File;

use object::elf;

use crate::elf::{ENDIAN, Elf, string_at};

/// Far more entries than a linker writes.
const MAX_SECTION_BYTES: u64 = 64 << 10;
const MAX_NAME_BYTES: u64 = 256;

// The tags of entries, and a flag in `DT_FLAGS_1`, as the ELF specification and glibc number them.
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
pub const DT_HASH: u64 = 4;
pub const DT_STRTAB: u64 = 5;
pub const DT_SYMTAB: u64 = 6;
pub const DT_STRSZ: u64 = 10;
const DT_SONAME: u64 = 14;
pub const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_FLAGS_1: u64 = 0x6fff_fffb;
const DF_1_PIE: u64 = 0x0800_0000;

/// The tag and the value of each entry.
pub struct DynamicSection(Vec<[u64; 2]>);

impl DynamicSection {
    /// A static program has one with no entries.
    pub fn read(elf: &Elf) -> Option<Self> {
        let segment = elf.segments.iter().find(|it| it.p_type.get(ENDIAN) == elf::PT_DYNAMIC);
        let Some(segment) = segment else { return Some(Self(vec![])) };
        let len = segment.p_filesz.get(ENDIAN).min(MAX_SECTION_BYTES);
        let bytes = elf.read(segment.p_offset.get(ENDIAN), len).ok()?;
        let entries = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        let entries = entries.map(|entry| entry.map(u64::from_ne_bytes));
        Some(Self(entries.take_while(|&[tag, _]| tag != DT_NULL).collect()))
    }

    fn all(&self, wanted: u64) -> impl Iterator<Item = u64> {
        self.0.iter().filter(move |[tag, _]| *tag == wanted).map(|[_, value]| *value)
    }

    pub fn get(&self, tag: u64) -> Option<u64> {
        self.all(tag).next()
    }
}

pub struct Linkage {
    /// Whether it is a program, which `dlopen` would refuse.
    pub is_executable: bool,
    pub soname: Option<Vec<u8>>,
    pub needed: Vec<Vec<u8>>,
}

impl Linkage {
    /// Reads only headers and a few names, whatever the size of the file.
    pub fn read(file: File) -> Option<Self> {
        let elf = Elf::parse(file).ok()??;
        let dynamic = DynamicSection::read(&elf)?;
        let name_at = |offset| {
            let address = dynamic.get(DT_STRTAB)?.checked_add(offset)?;
            Some(string_at(&elf.loaded_bytes(address, MAX_NAME_BYTES)?.ok()?, 0).to_vec())
        };
        let is_pie = dynamic.get(DT_FLAGS_1).is_some_and(|flags| flags & DF_1_PIE != 0);
        Some(Self {
            is_executable: elf.has_fixed_address || is_pie,
            soname: dynamic.get(DT_SONAME).and_then(name_at),
            needed: dynamic.all(DT_NEEDED).filter_map(name_at).collect(),
        })
    }
}
