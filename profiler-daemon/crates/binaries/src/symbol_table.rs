//! Symbol tables for blazesym. It maps files by path, so it gets a small ELF file of our making,
//! sealed in memory, that holds one symbol for each function and nothing else.
//!
//! The file has a header and four section headers, then the names, which serve as the names of the
//! sections too, and then the symbols. Names go there as they come, so that none is held twice.

use std::{
    fs::File,
    hash::Hasher,
    io::{self, Seek, SeekFrom, Write},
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

const HEADER_BYTES: usize = 5 * 64;
const SECTION_NAMES: &[u8] = b"\0.symtab\0.strtab\0";
const BUFFER_BYTES: usize = 64 << 10;
const RANK_OF_UNSIZED: u32 = 1 << 21;

struct Candidate {
    start: u64,
    size: u64,
    /// Among names for one address, the lowest wins.
    rank: u32,
    /// Its offset among the names.
    name: u32,
}

impl Candidate {
    fn is_sized(&self) -> bool {
        self.rank < RANK_OF_UNSIZED
    }
}

/// The file, while it is being written.
#[derive(Default)]
struct Draft {
    file: Option<File>,
    /// The bytes after the headers: how many are in the file, and the others.
    written: usize,
    buffer: Vec<u8>,
}

impl Draft {
    fn len(&self) -> usize {
        self.written + self.buffer.len()
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend(bytes);
        if self.buffer.len() > BUFFER_BYTES { self.flush().map(drop) } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                memfd_create("symbols", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into()
            }
        };
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start((HEADER_BYTES + self.written) as u64))?;
        file.write_all(&self.buffer)?;
        self.written += self.buffer.len();
        self.buffer.clear();
        Ok(file)
    }
}

pub struct TableBuilder {
    candidates: Vec<Candidate>,
    /// So many of them are sorted.
    sorted: usize,
    draft: Draft,
    gaps: Vec<u64>,
}

impl Default for TableBuilder {
    fn default() -> Self {
        let draft = Draft { buffer: SECTION_NAMES.into(), ..Draft::default() };
        Self { candidates: vec![], sorted: 0, draft, gaps: vec![] }
    }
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
        let rank = if tag == UNSIZED { RANK_OF_UNSIZED } else { 0 }
            | u32::from(is_local) << 20
            | underscores << 16
            | name.len().min(0xffff) as u32;
        let sorted = &self.candidates[..self.sorted];
        let best = sorted.get(sorted.partition_point(|it| it.start < start));
        if best.is_some_and(|best| best.start == start && best.rank <= rank) {
            return Ok(());
        }
        self.candidates.push(Candidate { start, size, rank, name: self.draft.len() as u32 });
        let name = String::from_utf8_lossy(name);
        let parts = [&[tag], name.as_bytes(), &[0]];
        parts.iter().try_for_each(|part| self.draft.append(part)).map_err(|_| Reason::FileTooLarge)
    }

    /// Call this before a table that repeats names, which then take no room.
    pub fn sort(&mut self) {
        self.candidates.sort_unstable_by_key(|it| (it.start, it.rank, it.name));
        self.sorted = self.candidates.len();
    }

    fn bytes(&self) -> usize {
        self.draft.len() + size_of_val(&self.candidates[..])
    }

    /// Also feeds the table to `digest`.
    pub fn seal(mut self, digest: &mut impl Hasher) -> io::Result<SealedTable> {
        self.sort();
        // A symbol with no size inside a function is only a label.
        self.candidates.dedup_by(|later, first| {
            later.start == first.start
                || first.is_sized() && !later.is_sized() && later.start < first.start + first.size
        });
        for index in 1..self.candidates.len() {
            let next = self.candidates[index].start;
            let candidate = &mut self.candidates[index - 1];
            if !candidate.is_sized() {
                candidate.size = candidate.size.min(next - candidate.start);
            }
        }
        for &gap in &self.gaps {
            let after = self.candidates.partition_point(|it| it.start < gap);
            if let Some(before) = self.candidates[..after].last_mut() {
                before.size = before.size.min(gap - before.start);
            }
        }
        let symbol_bytes = size_of_val(&self.candidates[..]) as u64;
        let _room = memory::claim(symbol_bytes).ok_or(io::ErrorKind::OutOfMemory)?;
        let file = self.write_symbols_and_headers()?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
        let bytes = io::copy(&mut &file, &mut Digesting(digest))? as usize;
        Ok(SealedTable { file, bytes })
    }

    /// All of it is little-endian 64-bit words.
    fn write_symbols_and_headers(mut self) -> io::Result<File> {
        // A global function in section 3.
        const SYMBOL_KIND: u64 = 0x12 << 32 | 3 << 48;
        const NAMES_AT: u64 = HEADER_BYTES as u64;
        let name_bytes = self.draft.len().next_multiple_of(8);
        // The first symbol is all zeros.
        self.draft.append(&vec![0; name_bytes - self.draft.len() + 24])?;
        for it in &self.candidates {
            let symbol = [u64::from(it.name) | SYMBOL_KIND, it.start, it.size];
            self.draft.append(symbol.map(u64::to_le_bytes).as_flattened())?;
        }
        let (name_bytes, symbol_bytes) =
            (name_bytes as u64, (self.draft.len() - name_bytes) as u64);
        let headers: [[u64; 8]; 5] = [
            [0x01_0102_464c_457f, 0, 2 | 1 << 32, 0, 0, 64, 64 << 32, 64 << 16 | 4 << 32 | 2 << 48],
            [0; 8],
            [1 | 2 << 32, 0, 0, NAMES_AT + name_bytes, symbol_bytes, 2 | 1 << 32, 8, 24],
            [9 | 3 << 32, 0, 0, NAMES_AT, name_bytes, 0, 1, 0],
            [8 << 32, 6, 0, 0, u64::MAX, 0, 1, 0],
        ];
        let headers = headers.map(|header| header.map(u64::to_le_bytes));
        let file = self.draft.flush()?;
        file.rewind()?;
        file.write_all(headers.as_flattened().as_flattened())?;
        file.rewind()?;
        file.try_clone()
    }
}

struct Digesting<'a, H>(&'a mut H);

impl<H: Hasher> Write for Digesting<'_, H> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
    builder.sort();
    builder.add(0x100, 0x10, b"read", false).unwrap();
    builder.add_unsized(0x108, 0x1000, b"label", true).unwrap();
    builder.add_unsized(0x200, 0x1000, b"by_hand", false).unwrap();
    builder.add(0x300, 0x10, b"caf\xff", false).unwrap();
    let table = Table::open(&builder.seal(&mut std::hash::DefaultHasher::new()).unwrap());
    let names =
        [0xff, 0x10f, 0x110, 0x2ff, 0x300, 0x310].map(|it| table.find(it).map(|it| it.name));
    assert_eq!(names, [None, Some("read"), None, Some("by_hand"), Some("caf\u{fffd}"), None]);
}
