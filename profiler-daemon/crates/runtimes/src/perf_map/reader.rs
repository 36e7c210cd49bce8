//! Reads what is new in a perf map. The process controls the file, so nothing about it is trusted.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
    sync::Mutex,
};

use model::{Counts, Reason};
use sys::{Clock, Root, SECOND, lock};

use super::{checksums::Checksums, entries::Entries, state::PerfMapState};
use crate::code_map::{CodeMap, Handover};

const CHUNK_BYTES: usize = 64 << 10;
/// A longer line is skipped.
const MAX_LINE_BYTES: usize = 16 << 10;
/// One refresh reads no more than this, and the next goes on from there.
const MAX_REFRESH_BYTES: u64 = 512 << 20;
/// A map with more bytes that are no entries is given up, such as a sparse file of zeros.
const MAX_SKIPPED_BYTES: u64 = 64 << 20;
/// File times come from a coarse clock, and can be this much too early.
const CLOCK_SLACK: i64 = 20_000_000;

pub struct PerfMap {
    path: PathBuf,
    /// When the process started.
    started: u64,
    /// When the last read began.
    read_at: u64,
    clock: Clock,
    progress: Progress,
    /// Kept open for the last lines: a container's `/tmp` goes with its last process.
    file: Option<File>,
}

/// How far one version of the file has been read.
#[derive(Default)]
struct Progress {
    inode: u64,
    /// In Unix nanoseconds.
    modified: i64,
    offset: u64,
    checksums: Checksums,
    in_long_line: bool,
    skipped_bytes: u64,
}

impl PerfMap {
    pub fn new(ns_pid: u32, started: u64, clock: Clock) -> Self {
        Self {
            path: format!("/tmp/perf-{ns_pid}.map").into(),
            started,
            read_at: 0,
            clock,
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
        let last_read_at = std::mem::replace(&mut self.read_at, self.clock.now());
        match root.open_file(&self.path) {
            Ok(file) => self.file = Some(file),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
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
            about.mtime().saturating_mul(SECOND as i64).saturating_add(about.mtime_nsec());
        let written_by =
            modified.saturating_sub(self.clock.unix_offset()).saturating_add(CLOCK_SLACK).max(0);
        let is_stale = (written_by as u64) < self.started;

        let progress = &mut self.progress;
        let is_same_file = about.ino() == progress.inode;
        // Within one tick of the file's clock, a change may not show in its time.
        let is_untouched = is_same_file
            && (modified, about.len()) == (progress.modified, progress.offset)
            && (written_by as u64) < last_read_at;
        if !is_untouched {
            let was_only_extended = is_same_file
                && about.len() >= progress.offset
                && progress.checksums.still_hold(file);
            let listing = (!was_only_extended).then(|| lock(names).start_listing());
            if listing.is_some() {
                *progress = Progress { inode: about.ino(), ..Progress::default() };
            }
            if is_stale {
                // If this process appends to it later, only its own lines are read.
                progress.offset = about.len().min(MAX_REFRESH_BYTES);
            } else {
                let new_since = (written_by as u64).clamp(last_read_at, self.clock.now());
                let entries = Entries::new(Handover { old_until: last_read_at, new_since });
                progress.read(file, about.len(), entries, names, counts);
            }
            progress.modified = modified;
            progress.checksums.extend(file, progress.offset);
            if let Some(listing) = listing {
                lock(names).remove_unlisted(listing, last_read_at);
            }
        }
        if is_stale {
            PerfMapState::Stale
        } else if progress.skipped_bytes > MAX_SKIPPED_BYTES {
            PerfMapState::Garbage
        } else {
            PerfMapState::Read
        }
    }
}

impl Progress {
    /// Reads up to `len`, but stops before a last line that has no end yet.
    fn read(
        &mut self,
        file: &File,
        len: u64,
        mut entries: Entries,
        names: &Mutex<CodeMap>,
        counts: &mut Counts,
    ) {
        let mut buffer = vec![0; CHUNK_BYTES];
        let limit = len.min(self.offset.saturating_add(MAX_REFRESH_BYTES));
        while self.offset < limit && self.skipped_bytes <= MAX_SKIPPED_BYTES {
            let wanted = (len - self.offset).min(CHUNK_BYTES as u64) as usize;
            let Ok(read) = file.read_at(&mut buffer[..wanted], self.offset) else { return };
            let used = self.consume(&buffer[..read], &mut entries, &mut lock(names), counts);
            if used == 0 {
                return;
            }
            self.offset += used as u64;
        }
    }

    /// Returns how many bytes were used.
    fn consume(
        &mut self,
        chunk: &[u8],
        entries: &mut Entries,
        names: &mut CodeMap,
        counts: &mut Counts,
    ) -> usize {
        let mut used = 0;
        for line in chunk.split_inclusive(|&byte| byte == b'\n') {
            let has_end = line.ends_with(b"\n");
            let is_long = line.len() > MAX_LINE_BYTES;
            if !has_end && !is_long {
                break;
            }
            used += line.len();
            let is_rest_of_long_line = std::mem::replace(&mut self.in_long_line, !has_end);
            let text = String::from_utf8_lossy(line);
            match parse_line(&text).filter(|_| !is_long && !is_rest_of_long_line) {
                Some((addresses, name)) => {
                    counts.add(Reason::JitNamesFull, entries.add(names, addresses, name));
                }
                None => {
                    self.skipped_bytes += line.len() as u64;
                    let is_bad = !is_rest_of_long_line && !text.trim().is_empty();
                    counts.add(Reason::PerfMapBadLine, is_bad.into());
                }
            }
        }
        used
    }
}

/// `START SIZE NAME`, with both numbers in hexadecimal.
pub(super) fn parse_line(line: &str) -> Option<(Range<u64>, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (word, rest) = text.trim_start().split_once([' ', '\t'])?;
        let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line.trim_start_matches('\u{feff}'))?;
    let (len, name) = number(rest)?;
    Some((start..start.checked_add(len)?, name.trim())).filter(|(_, name)| !name.is_empty())
}
