//! Notices when kernel modules are loaded or unloaded, for which perf sends no record.

use std::{
    os::unix::{ffi::OsStrExt, fs::DirEntryExt},
    path::{Path, PathBuf},
};

use sys::Clock;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Stands for the set of loaded modules. A module that is loaded again has a folder with a new inode.
pub fn fingerprint(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let hashes = entries.map(|entry| xxh3_64_with_seed(entry.file_name().as_bytes(), entry.ino()));
    hashes.fold(0, u64::wrapping_add)
}

pub struct KernelModules {
    pub folder: PathBuf,
    fingerprint: u64,
    /// The first and the last time at which it was seen.
    since: u64,
    until: u64,
    clock: Clock,
}

impl KernelModules {
    pub fn new(folder: PathBuf, clock: Clock) -> Self {
        Self { fingerprint: fingerprint(&folder), folder, since: 0, until: clock.now(), clock }
    }

    /// The fingerprint as of `time` or later. The folder is in sysfs, so reading it does not block.
    pub fn fingerprint_after(&mut self, time: u64) -> u64 {
        if self.until < time {
            self.until = self.clock.now();
            let current = fingerprint(&self.folder);
            if current != self.fingerprint {
                self.fingerprint = current;
                self.since = self.clock.now();
            }
        }
        self.fingerprint
    }

    /// Whether exactly those modules are known to have been loaded at `time`.
    pub fn held_at(&mut self, fingerprint: u64, time: u64) -> bool {
        self.fingerprint_after(time) == fingerprint && self.since <= time
    }
}
