//! The parts of a binary's code that have been read, and the rules that were derived from them.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{
    arch::{Code, MissingCode},
    unwind::Rule,
};

const WINDOW_BYTES: u64 = 128 << 10;
/// Each window also holds the start of the next, so that no instruction is split.
const OVERLAP: u64 = 32;
/// What was derived stays, so the bytes are needed only while new addresses keep coming.
const WINDOW_LIFE: Duration = Duration::from_secs(20);

/// An executable segment.
#[derive(Clone, Hash)]
pub struct CodeSegment {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

/// Says which bytes of the file a worker should read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CodeRequest {
    start: u64,
    offsets: Range<u64>,
}

pub struct CodeWindow {
    start: u64,
    /// `None` if the file could not be read.
    bytes: Option<Box<[u8]>>,
    read_at: Instant,
}

impl CodeRequest {
    /// This can block. With no file, the answer says that the code cannot be had for now.
    pub fn read(&self, file: Option<&File>) -> CodeWindow {
        let mut bytes = vec![0; (self.offsets.end - self.offsets.start) as usize];
        let outcome = file.map(|file| file.read_exact_at(&mut bytes, self.offsets.start));
        let bytes = matches!(outcome, Some(Ok(()))).then(|| bytes.into());
        CodeWindow { start: self.start, bytes, read_at: Instant::now() }
    }
}

#[derive(Default)]
pub struct CodeCache {
    /// By their first address.
    windows: HashMap<u64, CodeWindow>,
    /// By the address that the unwinder looks up.
    pub rules: HashMap<u64, Rule>,
    pub return_points: HashMap<u64, bool>,
}

/// The code of one binary, as far as it is at hand.
pub struct CachedCode<'a> {
    pub cache: &'a CodeCache,
    pub segments: &'a [CodeSegment],
}

impl CachedCode<'_> {
    fn window_of(&self, address: u64) -> Option<CodeRequest> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let skipped = (address - segment.addresses.start) / WINDOW_BYTES * WINDOW_BYTES;
        let start = segment.addresses.start + skipped;
        let offset = segment.file_offset.checked_add(skipped)?;
        let len = (segment.addresses.end - start).min(WINDOW_BYTES + OVERLAP);
        Some(CodeRequest { start, offsets: offset..offset.checked_add(len)? })
    }

    /// `None` if the window has been asked for, and could not be read.
    pub fn request(&self, MissingCode(address): MissingCode) -> Option<CodeRequest> {
        self.window_of(address).filter(|window| !self.cache.windows.contains_key(&window.start))
    }
}

impl Code for CachedCode<'_> {
    fn at(&self, address: u64) -> Result<&[u8], MissingCode> {
        let Some(CodeRequest { start, .. }) = self.window_of(address) else { return Ok(&[]) };
        let bytes = self.cache.windows.get(&start).and_then(|window| window.bytes.as_deref());
        Ok(&bytes.ok_or(MissingCode(address))?[(address - start) as usize..])
    }
}

impl CodeCache {
    pub fn add(&mut self, window: CodeWindow) {
        self.windows.insert(window.start, window);
    }

    /// Another process may have more luck with a window that could not be read.
    pub fn drop_old_windows(&mut self) {
        self.windows.retain(|_, it| it.bytes.is_some() && it.read_at.elapsed() < WINDOW_LIFE);
    }

    pub fn bytes(&self) -> usize {
        let windows = self.windows.values().filter_map(|window| window.bytes.as_ref());
        windows.map(|bytes| bytes.len()).sum::<usize>()
            + self.rules.capacity() * size_of::<(u64, Rule)>()
            + self.return_points.capacity() * size_of::<(u64, bool)>()
    }
}
