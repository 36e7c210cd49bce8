//! An assembly's PE file, as it lies in the process's memory.

use crate::memory::Memory;

const DEBUG_DIRECTORY: u64 = 6;
const RUNTIME_DIRECTORY: u64 = 14;
const MAX_SECTIONS: u64 = 96;
const MAX_DEBUG_ENTRIES: u64 = 16;

pub struct Image {
    pub base: u64,
    /// The PE header.
    header: u64,
    /// An assembly with no precompiled code lies there as it does in its file.
    is_flat: bool,
}

impl Image {
    /// The image, and the root of its metadata.
    pub fn read(memory: &Memory<'_>, base: u64) -> Option<(Self, u64)> {
        let header = Self::header(memory, base)?;
        [false, true].into_iter().find_map(|is_flat| {
            let image = Self { base, header, is_flat };
            let (runtime_header, _) = image.directory(memory, RUNTIME_DIRECTORY)?;
            memory.u32(runtime_header).filter(|&size| size == 72)?;
            let root = image.address(memory, memory.u32(runtime_header + 8)?)?;
            (&memory.array(root)? == b"BSJB").then_some((image, root))
        })
    }

    fn header(memory: &Memory<'_>, base: u64) -> Option<u64> {
        let header = base + memory.u32(base + 60)?;
        (&memory.array(header)? == b"PE\0\0").then_some(header)
    }

    /// The time of the build or, more often, a hash of it.
    pub fn stamp(memory: &Memory<'_>, base: u64) -> Option<u64> {
        memory.u32(Self::header(memory, base)? + 8)
    }

    fn address(&self, memory: &Memory<'_>, offset: u64) -> Option<u64> {
        if !self.is_flat {
            return Some(self.base + offset);
        }
        let first = self.header + 24 + memory.u16(self.header + 20)?;
        (0..memory.u16(self.header + 6)?.min(MAX_SECTIONS)).find_map(|index| {
            let section = first + 40 * index;
            let within = offset.checked_sub(memory.u32(section + 12)?)?;
            (within < memory.u32(section + 16)?)
                .then_some(self.base + memory.u32(section + 20)? + within)
        })
    }

    /// Its address and its size.
    fn directory(&self, memory: &Memory<'_>, index: u64) -> Option<(u64, u64)> {
        const IS_64_BIT: u64 = 0x20b;
        let options = self.header + 24;
        let entry = options + if memory.u16(options)? == IS_64_BIT { 112 } else { 96 } + 8 * index;
        Some((self.address(memory, memory.u32(entry)?)?, memory.u32(entry + 4)?))
    }

    /// The address and the size of the debug data of this `kind`.
    pub fn debug_data(&self, memory: &Memory<'_>, kind: u64) -> impl Iterator<Item = (u64, u64)> {
        const ENTRY_BYTES: u64 = 28;
        let (first, bytes) = self.directory(memory, DEBUG_DIRECTORY).unwrap_or_default();
        (0..(bytes / ENTRY_BYTES).min(MAX_DEBUG_ENTRIES)).filter_map(move |index| {
            let entry = first + ENTRY_BYTES * index;
            memory.u32(entry + 12).filter(|&found| found == kind)?;
            Some((self.address(memory, memory.u32(entry + 20)?)?, memory.u32(entry + 16)?))
        })
    }
}
