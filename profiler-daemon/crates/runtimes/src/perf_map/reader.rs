//! Reads what is new in a perf map. The process controls the file, so nothing about it is trusted.

use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
    sync::Mutex,
};

use model::{Counts, Reason};
use sys::{Root, lock};

use super::state::PerfMapState;
use crate::code_map::CodeMap;

const CHUNK_BYTES: usize = 64 << 10;
/// A longer line is skipped.
const MAX_LINE_BYTES: usize = 16 << 10;
/// One refresh reads no more than this, and the next goes on from there.
const MAX_REFRESH_BYTES: u64 = 512 << 20;
/// A map with more bytes that are no entries is given up, such as a sparse file of zeros.
const MAX_SKIPPED_BYTES: u64 = 64 << 20;
/// File times come from a coarse clock.
const CLOCK_SLACK_NS: i64 = 20_000_000;

pub struct PerfMap {
    path: PathBuf,
    /// When the process started, in Unix nanoseconds.
    started: i64,
    progress: Progress,
    /// Kept open for the last lines: a container's `/tmp` goes with its last process.
    file: Option<File>,
}

#[derive(Default)]
struct Progress {
    inode: u64,
    modified: i64,
    offset: u64,
    /// The bytes at the start and just before `offset`. If they change, the file was rewritten.
    landmarks: Vec<u8>,
    in_long_line: bool,
    skipped_bytes: u64,
}

impl PerfMap {
    pub fn new(ns_pid: u32, started: i64) -> Self {
        Self {
            path: format!("/tmp/perf-{ns_pid}.map").into(),
            started,
            progress: Progress::default(),
            file: None,
        }
    }

    /// Reads what is new into `names`. `owners` are the user ids of the process.
    pub fn refresh(
        &mut self,
        root: &Root,
        owners: &[u32],
        names: &Mutex<CodeMap>,
        counts: &mut Counts,
    ) -> PerfMapState {
        match root.open_file(&self.path) {
            Ok(file) => self.file = Some(file),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {
                return PerfMapState::NotAFile;
            }
            Err(_) => {}
        }
        let Some((file, Ok(about))) = self.file.as_ref().map(|file| (file, file.metadata())) else {
            return PerfMapState::Missing;
        };
        if !owners.contains(&about.uid()) {
            return PerfMapState::OtherOwner;
        }
        let modified =
            about.mtime().saturating_mul(1_000_000_000).saturating_add(about.mtime_nsec());
        let progress = &mut self.progress;
        let is_same_file = about.ino() == progress.inode;
        let is_untouched =
            is_same_file && modified == progress.modified && about.len() == progress.offset;
        // A runtime that only appends leaves the file longer.
        let is_extended = || {
            about.len() > progress.offset && landmarks(file, progress.offset) == progress.landmarks
        };
        if !(is_untouched || is_same_file && is_extended()) {
            if progress.offset > 0 {
                *lock(names) = CodeMap::default();
            }
            *progress = Progress { inode: about.ino(), ..Progress::default() };
        }
        let is_stale = modified < self.started - CLOCK_SLACK_NS;
        if !is_untouched {
            match is_stale {
                // If this process appends to it later, only its own lines are read.
                true => progress.offset = about.len(),
                false => progress.read(file, about.len(), names, counts),
            }
            (progress.modified, progress.landmarks) = (modified, landmarks(file, progress.offset));
        }
        match () {
            () if is_stale => PerfMapState::Stale,
            () if progress.skipped_bytes > MAX_SKIPPED_BYTES => PerfMapState::Garbage,
            () => PerfMapState::Read,
        }
    }
}

impl Progress {
    /// Stops before a last line that has no end yet.
    fn read(&mut self, file: &File, len: u64, names: &Mutex<CodeMap>, counts: &mut Counts) {
        let mut buffer = vec![0; CHUNK_BYTES];
        let limit = len.min(self.offset.saturating_add(MAX_REFRESH_BYTES));
        while self.offset < limit && self.skipped_bytes <= MAX_SKIPPED_BYTES {
            let Ok(read) = file.read_at(&mut buffer, self.offset) else { return };
            let used = self.consume(&buffer[..read], &mut lock(names), counts);
            if used == 0 {
                return;
            }
            self.offset += used as u64;
        }
    }

    /// Returns how many bytes were used.
    fn consume(&mut self, chunk: &[u8], names: &mut CodeMap, counts: &mut Counts) -> usize {
        let mut used = 0;
        for line in chunk.split_inclusive(|&byte| byte == b'\n') {
            let (has_end, is_long) = (line.ends_with(b"\n"), line.len() > MAX_LINE_BYTES);
            if !has_end && !is_long {
                break;
            }
            used += line.len();
            let is_rest_of_long_line = std::mem::replace(&mut self.in_long_line, !has_end);
            let text = String::from_utf8_lossy(line);
            match parse_line(&text).filter(|_| !is_long && !is_rest_of_long_line) {
                Some((start, len, name)) => {
                    counts.add(Reason::JitNamesFull, (!names.insert(start, len, name, 0)).into())
                }
                None => {
                    self.skipped_bytes += line.len() as u64;
                    counts.add(
                        Reason::PerfMapBadLine,
                        (!is_rest_of_long_line && !text.trim().is_empty()).into(),
                    );
                }
            }
        }
        used
    }
}

fn landmarks(file: &File, offset: u64) -> Vec<u8> {
    let len = offset.min(512);
    let mut bytes = vec![0; 2 * len as usize];
    let (first, last) = bytes.split_at_mut(len as usize);
    file.read_exact_at(first, 0).and_then(|()| file.read_exact_at(last, offset - len)).ok();
    bytes
}

/// `START SIZE NAME`, with both numbers in hexadecimal.
fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (word, rest) = text.trim_start().split_once([' ', '\t'])?;
        let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line.trim_start_matches('\u{feff}'))?;
    let (len, name) = number(rest)?;
    start.checked_add(len)?;
    Some((start, len, name.trim())).filter(|(_, _, name)| !name.is_empty())
}
