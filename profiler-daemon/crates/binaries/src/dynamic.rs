//! What a file's dynamic section says about the libraries that it is linked with.

use std::fs::File;

use object::elf;

use crate::elf::{ENDIAN, Elf, string_at};

/// Far more entries than a linker writes.
const MAX_SECTION_BYTES: u64 = 64 << 10;
const MAX_NAME_BYTES: u64 = 256;

// The tags of entries, and a flag in `DT_FLAGS_1`, as the ELF specification and glibc number them.
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_SONAME: u64 = 14;
const DT_FLAGS_1: u64 = 0x6fff_fffb;
const DF_1_PIE: u64 = 0x0800_0000;

#[derive(Default)]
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
        let mut linkage = Self { is_executable: elf.has_fixed_address, ..Self::default() };
        let is_dynamic =
            |segment: &&crate::elf::Segment| segment.p_type.get(ENDIAN) == elf::PT_DYNAMIC;
        let Some(segment) = elf.segments.iter().find(is_dynamic) else { return Some(linkage) };
        let len = segment.p_filesz.get(ENDIAN).min(MAX_SECTION_BYTES);
        let section = elf.read(segment.p_offset.get(ENDIAN), len).ok()?;
        let entries = (section.as_chunks::<8>().0.as_chunks::<2>().0.iter())
            .map(|entry| entry.map(u64::from_ne_bytes))
            .take_while(|&[tag, _]| tag != DT_NULL);

        let [_, strings] = entries.clone().find(|&[tag, _]| tag == DT_STRTAB)?;
        let name_at = |offset| {
            let bytes = elf.loaded_bytes(strings.checked_add(offset)?, MAX_NAME_BYTES)?.ok()?;
            Some(string_at(&bytes, 0).to_vec())
        };
        for [tag, value] in entries {
            match tag {
                DT_NEEDED => linkage.needed.extend(name_at(value)),
                DT_SONAME => linkage.soname = name_at(value),
                DT_FLAGS_1 => linkage.is_executable |= value & DF_1_PIE != 0,
                _ => {}
            }
        }
        Some(linkage)
    }
}
