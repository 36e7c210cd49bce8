//! The variables that a loaded binary exports. Runtimes describe their own layout through them.

use std::{fs::File, ops::Range};

use object::{NativeEndian, elf};

use crate::{
    arch::start_of_page,
    elf::{ENDIAN, Elf, items, string_at},
    sectionless,
};

/// A version text is among a binary's initialised variables, which are far smaller than this.
const MAX_DATA_BYTES: u64 = 16 << 20;
const MAX_DATA_SEGMENTS: usize = 4;

pub struct Exports {
    elf: Elf,
    symbols: Vec<u8>,
    strings: Vec<u8>,
    /// From an address in the file's tables to that in the process.
    bias: u64,
}

impl Exports {
    /// The process has the code from `offset` in `file` at the address `start`.
    pub fn read(file: File, start: u64, offset: u64) -> Option<Self> {
        let elf = Elf::parse(file).ok()??;
        let mut code = elf.loads().filter(|it| it.p_flags.get(ENDIAN).contains(elf::PF_X));
        let address = code.find_map(|segment| {
            let first = segment.p_offset.get(ENDIAN);
            let offsets = start_of_page(first)..first.saturating_add(segment.p_filesz.get(ENDIAN));
            let address = segment.p_vaddr.get(ENDIAN).wrapping_sub(first).wrapping_add(offset);
            offsets.contains(&offset).then_some(address)
        })?;
        drop(code);
        let (symbols, strings) = sectionless::dynamic_symbols(&elf)?;
        Some(Self { elf, symbols, strings, bias: start.wrapping_sub(address) })
    }

    /// Where the variable is in the process.
    pub fn address(&self, name: &str) -> Option<u64> {
        let is_wanted = |symbol: &&elf::Sym64<NativeEndian>| {
            let offset = symbol.st_name.get(ENDIAN);
            // The first test is the quick one, and a large binary has 100,000 symbols.
            self.strings.get(offset as usize..).is_some_and(|it| it.starts_with(name.as_bytes()))
                && string_at(&self.strings, offset).len() == name.len()
                && symbol.st_shndx.get(ENDIAN).0 != 0
        };
        let symbol = items(&self.symbols).iter().find(is_wanted)?;
        Some(self.in_process(symbol.st_value.get(ENDIAN)))
    }

    /// For an address in the file's own tables.
    pub fn in_process(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    /// Where the variables that have a first value are in the process.
    pub fn initialised_data(&self) -> impl Iterator<Item = Range<u64>> {
        let data = self.elf.loads().filter(|it| it.p_flags.get(ENDIAN).contains(elf::PF_W));
        data.take(MAX_DATA_SEGMENTS).map(|segment| {
            let start = self.in_process(segment.p_vaddr.get(ENDIAN));
            start..start.saturating_add(segment.p_filesz.get(ENDIAN))
        })
    }

    /// Where a constant that holds just this text is in the process.
    pub fn constant(&self, text: &str) -> Option<u64> {
        let wanted = [text.as_bytes(), b"\0"].concat();
        let constants = self.elf.loads().filter(|it| !it.p_flags.get(ENDIAN).contains(elf::PF_W));
        constants.take(MAX_DATA_SEGMENTS).find_map(|segment| {
            let start = segment.p_vaddr.get(ENDIAN);
            let bytes = self.elf.loaded_bytes(start, MAX_DATA_BYTES)?.ok()?;
            let at = bytes.windows(wanted.len()).position(|it| it == wanted)?;
            Some(self.in_process(start.wrapping_add(at as u64)))
        })
    }

    /// The rest of the text in a variable that starts with `marker`.
    pub fn text_after(&self, marker: &str) -> Option<String> {
        let data = self.elf.loads().filter(|it| it.p_flags.get(ENDIAN).contains(elf::PF_W));
        data.take(MAX_DATA_SEGMENTS).find_map(|segment| {
            let bytes = self.elf.loaded_bytes(segment.p_vaddr.get(ENDIAN), MAX_DATA_BYTES)?.ok()?;
            let at = bytes.windows(marker.len()).position(|it| it == marker.as_bytes())?;
            Some(String::from_utf8_lossy(string_at(&bytes, (at + marker.len()) as u32)).into())
        })
    }
}
