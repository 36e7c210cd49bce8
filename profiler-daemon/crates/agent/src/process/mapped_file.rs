//! The file behind a mapping, and how far loading it has come. Processes that share the mapping
//! through a fork share this too.

use std::{
    cell::{Cell, RefCell},
    ffi::OsStr,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
};

use binaries::{Binary, LoadedFile, module_name};
use model::Reason;
use runtimes::{KindSet, Registry};
use sys::{Clock, Job, Region};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    debug_files::DebugFileWatch,
    file_locator::{FileLocator, without_deleted},
    held_file::HeldFile,
};

/// `None` stands for a file that is not ELF.
pub type Loaded = Result<Option<LoadedBinary>, Reason>;

pub struct LoadedBinary {
    pub file: LoadedFile,
    /// The file with its source lines.
    pub source_file: Option<HeldFile>,
    /// Whether the mapping's path still leads to it.
    pub is_at_path: bool,
}

pub enum Loading {
    NotStarted,
    Running(Job<Loaded>),
    /// The load for another process may do for this one too.
    Following(Rc<MappedFile>),
    Done {
        /// `None` stands for a file that is not ELF.
        binary: Option<Rc<Binary>>,
        watch: Option<DebugFileWatch>,
    },
    /// A debug file has appeared. Until that has been read, the binary serves as it is.
    Reloading {
        binary: Rc<Binary>,
        job: Job<Loaded>,
    },
    /// Another process that shares the mapping, or this one later, may have more luck.
    Failed {
        why: Reason,
        pid: u32,
        at: u64,
    },
}

pub struct MappedFile {
    pub path: PathBuf,
    pub device: (u32, u32),
    pub inode: u64,
    /// Whether a runtime names its code, so that it need not be readable.
    pub is_precompiled: bool,
    /// The runtimes that its contents have shown.
    pub runtimes: Cell<KindSet>,
    pub(super) loading: RefCell<Loading>,
    pub(super) attempts: Cell<u8>,
    /// A time at which `path` led to this file.
    pub(super) seen_at: u64,
    /// When the file was last changed, in Unix nanoseconds. It is known only for a binary that has
    /// been loaded, and that `path` then still led to.
    pub(super) changed_at: Cell<Option<i64>>,
}

impl MappedFile {
    pub fn new(region: &Region, seen_at: u64, registry: Registry) -> Self {
        let path = without_deleted(&region.path);
        Self {
            path: OsStr::from_bytes(path).into(),
            device: region.device,
            inode: region.inode,
            is_precompiled: registry.is_precompiled(path),
            runtimes: Cell::default(),
            loading: RefCell::new(Loading::NotStarted),
            attempts: Cell::new(0),
            seen_at,
            changed_at: Cell::new(None),
        }
    }

    pub fn module(&self) -> Box<str> {
        module_name(&self.path)
    }

    /// `path` is as `/proc` or a record gives it.
    pub fn is_at(&self, path: &[u8], inode: u64) -> bool {
        self.inode == inode && self.path.as_os_str().as_bytes() == without_deleted(path)
    }

    pub fn is_loaded(&self) -> bool {
        matches!(*self.loading.borrow(), Loading::Done { .. } | Loading::Reloading { .. })
    }

    /// Whether a file with this time of change had been as it is for `nanos` when this one was mapped.
    pub(super) fn is_later_by(&self, nanos: u64, changed_at: Option<i64>, clock: Clock) -> bool {
        let seen_at = self.seen_at as i64 + clock.unix_offset();
        changed_at.is_some_and(|time| time.saturating_add_unsigned(nanos) <= seen_at)
    }

    /// `addresses` are where it is mapped.
    pub fn locator(&self, addresses: Range<u64>, clock: Clock) -> FileLocator {
        FileLocator {
            path: self.path.clone(),
            inode: self.inode,
            seen_at: self.seen_at as i64 + clock.unix_offset(),
            start: addresses.start,
            end: addresses.end,
        }
    }
}

/// A file is loaded by one worker at a time, or one that hangs would take a worker each time it ran.
pub fn series_of(path: &Path, inode: u64) -> u64 {
    xxh3_64_with_seed(path.as_os_str().as_bytes(), inode)
}
