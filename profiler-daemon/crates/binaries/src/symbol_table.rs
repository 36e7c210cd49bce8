//! Symbol tables for blazesym. It maps files by path, so it gets a small ELF file of our making,
//! sealed in memory, that holds one name for each function and nothing else.

use std::{
    fs::File,
    hash::Hasher,
    io::{self, BufWriter, Write},
    os::fd::AsRawFd,
};

use blazesym::{
    helper::ElfResolver,
    symbolize::{FindSymOpts, Symbolize},
};
use model::Reason;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use sys::memory;

const MAX_BYTES: usize = 256 << 20;
/// Starts each stored name, to tell a size that was given from one that was worked out.
const SIZED: u8 = b'=';
const UNSIZED: u8 = b'~';

struct Candidate {
    start: u64,
    size: u64,
    /// Among names for one address, the lowest wins.
    rank: u32,
    /// Offset in `TableBuilder::names`.
    name: u32,
}

#[derive(Default)]
pub struct TableBuilder {
    candidates: Vec<Candidate>,
    names: Vec<u8>,
    gaps: Vec<u64>,
}

impl TableBuilder {
    pub fn add(
        &mut self,
        start: u64,
        size: u64,
        name: &[u8],
        is_local: bool,
    ) -> Result<(), Reason> {
        self.push(SIZED, start, size, name, is_local)
    }

    /// For a function that reaches to the next one, or at most to `limit`.
    pub fn add_unsized(
        &mut self,
        start: u64,
        limit: u64,
        name: &[u8],
        is_local: bool,
    ) -> Result<(), Reason> {
        self.push(UNSIZED, start, limit.saturating_sub(start), name, is_local)
    }

    /// Keeps a function with no size from reaching past `address`.
    pub fn add_gap(&mut self, address: u64) {
        self.gaps.push(address);
    }

    fn push(
        &mut self,
        tag: u8,
        start: u64,
        size: u64,
        name: &[u8],
        is_local: bool,
    ) -> Result<(), Reason> {
        let (bytes, more) = (self.bytes(), name.len() + 2 + size_of::<Candidate>());
        if bytes > MAX_BYTES || !memory::may_grow(bytes, more) {
            return Err(Reason::FileTooLarge);
        }
        if name.is_empty() || size == 0 || start.checked_add(size).is_none() {
            return Ok(());
        }
        // Prefer the name that a programmer wrote: `read` to `__GI___libc_read`.
        let underscores = name.iter().take(7).take_while(|&&byte| byte == b'_').count() as u32;
        let rank = u32::from(tag == UNSIZED) << 21
            | u32::from(is_local) << 20
            | underscores << 16
            | name.len() as u32;
        self.candidates.push(Candidate { start, size, rank, name: self.names.len() as u32 });
        self.names.push(tag);
        self.names.extend(String::from_utf8_lossy(name).as_bytes());
        self.names.push(0);
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.names.len() + size_of_val(&self.candidates[..])
    }

    /// Also feeds the table to `digest`.
    pub fn seal(mut self, digest: &mut impl Hasher) -> io::Result<SealedTable> {
        self.candidates.sort_unstable_by_key(|it| (it.start, it.rank, it.name));
        // A symbol with no size inside a function is only a label.
        let is_sized = |it: &Candidate| self.names[it.name as usize] == SIZED;
        self.candidates.dedup_by(|later, first| {
            later.start == first.start
                || is_sized(first) && !is_sized(later) && later.start < first.start + first.size
        });
        for index in 1..self.candidates.len() {
            let next = self.candidates[index].start;
            let candidate = &mut self.candidates[index - 1];
            if self.names[candidate.name as usize] == UNSIZED {
                candidate.size = candidate.size.min(next - candidate.start);
            }
        }
        for &gap in &self.gaps {
            let after = self.candidates.partition_point(|it| it.start < gap);
            if let Some(before) = self.candidates[..after].last_mut() {
                before.size = before.size.min(gap - before.start);
            }
        }
        let _room = memory::claim(self.bytes() as u64).ok_or(io::ErrorKind::OutOfMemory)?;
        let file =
            File::from(memfd_create("symbols", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        let mut out = BufWriter::with_capacity(64 << 10, &file);
        let mut bytes = 0;
        self.write_elf(|part| {
            bytes += part.len();
            digest.write(part);
            out.write_all(part)
        })?;
        out.into_inner()?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
        Ok(SealedTable { file, bytes })
    }

    /// The header, four section headers, the symbols, and then the names, which serve as the names
    /// of the sections too. All of it is little-endian 64-bit words.
    fn write_elf(&self, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        const SECTION_NAMES: &[u8] = b"\0.symtab\0.strtab\0";
        const SYMBOLS_AT: u64 = 5 * 64;
        // A global function in section 3.
        const SYMBOL_KIND: u64 = 0x12 << 32 | 3 << 48;
        let name = |it: &Candidate| {
            let rest = &self.names[it.name as usize..];
            rest.split_inclusive(|&byte| byte == 0).next().unwrap_or(rest)
        };
        let symbol_bytes = 24 * (self.candidates.len() as u64 + 1);
        let name_bytes =
            SECTION_NAMES.len() + self.candidates.iter().map(|it| name(it).len()).sum::<usize>();
        let headers: [[u64; 8]; 5] = [
            [0x01_0102_464c_457f, 0, 2 | 1 << 32, 0, 0, 64, 64 << 32, 64 << 16 | 4 << 32 | 2 << 48],
            [0; 8],
            [1 | 2 << 32, 0, 0, SYMBOLS_AT, symbol_bytes, 2 | 1 << 32, 8, 24],
            [9 | 3 << 32, 0, 0, SYMBOLS_AT + symbol_bytes, name_bytes as u64, 0, 1, 0],
            [8 << 32, 6, 0, 0, u64::MAX, 0, 1, 0],
        ];
        headers.iter().try_for_each(|header| write(header.map(u64::to_le_bytes).as_flattened()))?;
        write(&[0; 24])?;
        let mut name_at = SECTION_NAMES.len() as u64;
        for it in &self.candidates {
            write([name_at | SYMBOL_KIND, it.start, it.size].map(u64::to_le_bytes).as_flattened())?;
            name_at += name(it).len() as u64;
        }
        write(SECTION_NAMES)?;
        self.candidates.iter().try_for_each(|it| write(name(it)))
    }
}

pub struct SealedTable {
    file: File,
    bytes: usize,
}

impl SealedTable {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct Symbol<'a> {
    pub name: &'a str,
    pub start: u64,
    pub end: u64,
    pub is_sized: bool,
}

/// Stays on the thread that opened it.
pub struct Table(Option<ElfResolver>);

impl Table {
    pub fn open(sealed: &SealedTable) -> Self {
        let resolver = ElfResolver::open(format!("/proc/self/fd/{}", sealed.file.as_raw_fd()));
        Self(
            resolver
                .inspect_err(|error| tracing::warn!("cannot open a symbol table: {error:#}"))
                .ok(),
        )
    }

    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        // blazesym adds one to the address.
        address.checked_add(1)?;
        let found = self.0.as_ref()?.find_sym(address, &FindSymOpts::Basic).ok()?.ok()?;
        let (tag, name) = found.name.split_at_checked(1)?;
        let end = found.addr.saturating_add(found.size.unwrap_or(0) as u64);
        Some(Symbol { name, start: found.addr, end, is_sized: tag.as_bytes() == [SIZED] })
    }
}

#[test]
fn each_address_gets_its_best_name_and_gaps_get_none() {
    let mut builder = TableBuilder::default();
    builder.add(0x100, 0x10, b"__GI___libc_read", true).unwrap();
    builder.add(0x100, 0x10, b"read", false).unwrap();
    builder.add_unsized(0x108, 0x1000, b"label", true).unwrap();
    builder.add_unsized(0x200, 0x1000, b"by_hand", false).unwrap();
    builder.add(0x300, 0x10, b"caf\xff", false).unwrap();
    let table = Table::open(&builder.seal(&mut std::hash::DefaultHasher::new()).unwrap());
    let names =
        [0xff, 0x10f, 0x110, 0x2ff, 0x300, 0x310].map(|it| table.find(it).map(|it| it.name));
    assert_eq!(names, [None, Some("read"), None, Some("by_hand"), Some("caf\u{fffd}"), None]);
}
