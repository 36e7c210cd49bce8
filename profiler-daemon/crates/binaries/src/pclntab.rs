//! Go's table of functions, `.gopclntab`, which stripping leaves in place. Go 1.18 and later.
//!
//! ```text
//! header ─┬─► names        NUL-ended
//!         ├─► units        for each compilation unit, offsets into the file names
//!         ├─► file names
//!         ├─► pc tables    a value for each stretch of a function: its stack depth, its line, ...
//!         └─► index        each function's start, and the offset of its record
//! ```

use model::Reason;
use object::elf::PF_W;

use crate::{
    elf::{ENDIAN, Elf, string_at},
    sectionless,
};

// Where the header has the offset of each part.
const NAMES: usize = 32;
const UNITS: usize = 40;
const FILE_NAMES: usize = 48;
const PC_TABLES: usize = 56;
const INDEX: usize = 64;
/// Where the runtime's `moduledata` has the address of the code.
const MODULE_TEXT: usize = 176;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Go118,
    /// It added the line on which each function starts.
    Go120,
}

pub struct Pclntab {
    pub version: Version,
    data: Vec<u8>,
    /// The address that the starts of functions count from.
    text: u64,
}

pub struct FunctionRecord<'a> {
    pub start: u64,
    pub end: u64,
    pub name: &'a [u8],
    bytes: &'a [u8],
    version: Version,
}

pub fn word(data: &[u8], at: usize) -> Option<u32> {
    data.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn long(data: &[u8], at: usize) -> Option<u64> {
    data.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

impl Pclntab {
    pub fn read(elf: &Elf) -> Result<Option<Self>, Reason> {
        let section = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        let data = match section {
            Some(section) => Some(elf.data(section)?),
            None => sectionless::go_table(elf),
        };
        Ok(data.and_then(|data| Self::parse(elf, data)))
    }

    fn parse(elf: &Elf, data: Vec<u8>) -> Option<Self> {
        let version = match word(&data, 0)? {
            0xffff_fff0 => Version::Go118,
            0xffff_fff1 => Version::Go120,
            _ => return None,
        };
        let mut table = Self { version, data, text: 0 };
        table.text = table.text_start(elf)?;
        Some(table)
    }

    /// Since Go 1.26 only the module data has it.
    fn text_start(&self, elf: &Elf) -> Option<u64> {
        let from_module = || long(&self.module_data(elf)?, MODULE_TEXT);
        // This is right only when Go's own linker was used, and then the entry point is a Go function.
        let from_section = || {
            let text = elf.section(".text")?.sh_addr.get(ENDIAN);
            let entry = u32::try_from(elf.entry_point.checked_sub(text)?).ok()?;
            let is_function = self.index()?.iter().any(|function| word(function, 0) == Some(entry));
            (entry > 0 && is_function).then_some(text)
        };
        let is_set = |address: &u64| *address != 0;
        let from_header = long(&self.data, 24).filter(is_set);
        from_header.or_else(|| from_module().filter(is_set)).or_else(from_section)
    }

    /// The runtime's `moduledata` starts with pointers to this table's header and to its parts.
    fn module_data(&self, elf: &Elf) -> Option<Vec<u8>> {
        const WORDS: usize = 48;
        if let Some(section) = elf.section(".go.module") {
            return elf.data(section).ok();
        }
        let [names, units] = [long(&self.data, NAMES)?, long(&self.data, UNITS)?];
        let is_module = |words: &[[u8; 8]]| {
            let distance = |index: usize| {
                u64::from_ne_bytes(words[index]).wrapping_sub(u64::from_ne_bytes(words[0]))
            };
            distance(1) == names && distance(4) == units
        };
        elf.loads().filter(|it| it.p_flags.get(ENDIAN).contains(PF_W)).find_map(|segment| {
            let bytes =
                elf.read(segment.p_offset.get(ENDIAN), segment.p_filesz.get(ENDIAN)).ok()?;
            let found = bytes.as_chunks().0.windows(WORDS).find(|words| is_module(words))?;
            Some(found.as_flattened().to_vec())
        })
    }

    /// The address that the offsets from `FunctionRecord::data` count from.
    pub fn function_data_start(&self, elf: &Elf) -> Option<u64> {
        let field = if self.version == Version::Go118 { 304 } else { 320 };
        long(&self.module_data(elf)?, field).filter(|&address| address != 0)
    }

    /// The lengths in pc tables count in so many bytes, which is the size of the shortest instruction.
    pub fn quantum(&self) -> u8 {
        self.data.get(6).copied().unwrap_or(0).max(1)
    }

    fn part(&self, field: usize) -> Option<&[u8]> {
        self.data.get(long(&self.data, field)? as usize..)
    }

    pub fn names(&self) -> Option<&[u8]> {
        self.part(NAMES)
    }

    /// It has one more entry than there are functions, for the end of the last.
    fn index(&self) -> Option<&[[u8; 8]]> {
        self.part(INDEX)?.as_chunks().0.get(..=long(&self.data, 8)? as usize)
    }

    pub fn function_count(&self) -> usize {
        self.index().map_or(0, |index| index.len() - 1)
    }

    /// They are in the order of their addresses.
    pub fn function(&self, number: usize) -> Option<FunctionRecord<'_>> {
        let [entry, next] = self.index()?.get(number..)?.first_chunk()?;
        let bytes = self.part(INDEX)?.get(word(entry, 4)? as usize..)?;
        Some(FunctionRecord {
            start: self.text.checked_add(word(entry, 0)?.into())?,
            end: self.text.checked_add(word(next, 0)?.into())?,
            name: string_at(self.names()?, word(bytes, 4)?),
            bytes,
            version: self.version,
        })
    }

    pub fn function_at(&self, address: u64) -> Option<FunctionRecord<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let after = self.index()?.partition_point(|entry| word(entry, 0) <= Some(offset));
        self.function(after.checked_sub(1)?).filter(|it| (it.start..it.end).contains(&address))
    }

    /// Offset zero stands for no table, as in C code that was linked in.
    pub fn pc_table(&self, offset: u32) -> Option<&[u8]> {
        self.part(PC_TABLES)?.get(offset as usize..).filter(|_| offset != 0)
    }

    pub fn file_name(&self, function: &FunctionRecord<'_>, number: i32) -> Option<&[u8]> {
        let index = word(function.bytes, 32)? as usize + usize::try_from(number).ok()?;
        Some(string_at(self.part(FILE_NAMES)?, word(self.part(UNITS)?, 4 * index)?))
    }
}

impl FunctionRecord<'_> {
    pub fn depth_table(&self) -> Option<u32> {
        word(self.bytes, 16)
    }

    pub fn file_table(&self) -> Option<u32> {
        word(self.bytes, 20)
    }

    pub fn line_table(&self) -> Option<u32> {
        word(self.bytes, 24)
    }

    pub fn start_line(&self) -> u32 {
        word(self.bytes, 36).filter(|_| self.version == Version::Go120).unwrap_or(0)
    }

    /// The length of the fixed part, which ends with the flags and the count of `data`.
    fn fixed_len(&self) -> usize {
        if self.version == Version::Go118 { 40 } else { 44 }
    }

    pub fn flags(&self) -> Option<u8> {
        self.bytes.get(self.fixed_len() - 3).copied()
    }

    fn pc_data_count(&self) -> Option<usize> {
        word(self.bytes, 28).map(|count| count as usize)
    }

    /// The offset of one of its further pc tables.
    pub fn pc_data(&self, number: usize) -> Option<u32> {
        word(self.bytes, self.fixed_len() + 4 * number)
            .filter(|_| Some(number) < self.pc_data_count())
    }

    pub fn data(&self, number: usize) -> Option<u32> {
        let count = usize::from(*self.bytes.get(self.fixed_len() - 1)?);
        let offset = word(self.bytes, self.fixed_len() + 4 * (self.pc_data_count()? + number));
        offset.filter(|&offset| number < count && offset != u32::MAX)
    }
}

/// Reads a pc table, which is pairs of varints: a change of the value, and a length of code. It yields
/// where each stretch of the function ends, and the value within it.
pub struct PcValues<'a> {
    pub rest: &'a [u8],
    quantum: u8,
    end: u64,
    value: i32,
}

impl<'a> PcValues<'a> {
    pub fn new(table: &'a [u8], quantum: u8) -> Self {
        Self { rest: table, quantum, end: 0, value: -1 }
    }

    /// The value at this offset into the function.
    pub fn at(mut self, offset: u64) -> Option<i32> {
        self.find(|&(end, _)| offset < end).map(|(_, value)| value)
    }
}

impl Iterator for PcValues<'_> {
    type Item = (u64, i32);

    fn next(&mut self) -> Option<Self::Item> {
        let mut varint = || prost::encoding::decode_varint(&mut self.rest).ok();
        let change = varint().filter(|&change| change != 0 || self.end == 0)? as u32;
        self.end = self.end.saturating_add(varint()?.saturating_mul(self.quantum.into()));
        self.value = self.value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        Some((self.end, self.value))
    }
}
