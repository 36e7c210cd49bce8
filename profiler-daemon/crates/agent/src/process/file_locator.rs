//! Gets from a mapping to the very file that was mapped, and not to whatever has its path now.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use sys::{Located, ProcFs, Root};

/// The ways in to a process's files.
#[derive(Clone)]
pub struct FileAccess {
    pub pid: u32,
    /// Its folder in `/proc` still works when the main thread has ended.
    pub tid: u32,
    pub root: Option<Arc<Root>>,
}

/// What a worker needs to find a mapping's file, and to know it again.
pub struct FileLocator {
    pub path: PathBuf,
    pub inode: u64,
    /// A time at which `path` led to this file, in Unix nanoseconds.
    pub seen_at: i64,
    pub start: u64,
    pub end: u64,
}

impl FileLocator {
    pub fn open(&self, proc_fs: &ProcFs, access: &FileAccess) -> Option<File> {
        let through_proc = |id| {
            let folder = proc_fs.process(id).ok()?;
            // `map_files` needs a capability that the daemon may lack.
            let mapped = folder.follow(&format!("map_files/{:x}-{:x}", self.start, self.end)).ok();
            mapped.filter(|file| self.is_still_mapped(file)).or_else(|| {
                folder.follow("exe").ok().filter(|file| self.has_inode(file) && self.has_name(file))
            })
        };
        let file = through_proc(access.pid).or_else(|| through_proc(access.tid));
        file.or_else(|| self.by_path(access))?.open_file().ok()
    }

    /// Whether `file`, which `open` gave, could have been found without the process. If not, it may be
    /// any file that the process has since mapped in the same place.
    pub fn is_at_path(&self, file: &File, access: &FileAccess) -> bool {
        let at_path = self.by_path(access).and_then(|it| it.stat().ok());
        let both = at_path.zip(rustix::fs::fstat(file).ok());
        both.is_some_and(|(a, b)| (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
    }

    fn by_path(&self, access: &FileAccess) -> Option<Located> {
        let file = access.root.as_ref()?.locate(&self.path).ok()?;
        // A new file often gets the inode number of one just deleted.
        let about = file.stat().ok()?;
        (self.has_inode(&file) && self.is_before(about.st_ctime, about.st_ctime_nsec))
            .then_some(file)
    }

    /// overlayfs may put the number of the layer in the high bits.
    fn has_inode(&self, file: &Located) -> bool {
        file.stat().is_ok_and(|about| about.st_ino as u32 == self.inode as u32)
    }

    fn has_name(&self, file: &Located) -> bool {
        std::fs::read_link(file.path()).is_ok_and(|link| {
            Path::new(OsStr::from_bytes(without_deleted(link.as_os_str().as_bytes()))).file_name()
                == self.path.file_name()
        })
    }

    /// A file that overlayfs copied up has one inode number in a side-band record and another in `stat`.
    fn is_still_mapped(&self, file: &Located) -> bool {
        let is_unchanged =
            || file.stat().is_ok_and(|it| self.is_before(it.st_mtime, it.st_mtime_nsec));
        self.has_inode(file) || self.has_name(file) && is_unchanged()
    }

    fn is_before(&self, seconds: i64, nanos: u64) -> bool {
        seconds.saturating_mul(1_000_000_000).saturating_add_unsigned(nanos) <= self.seen_at
    }
}

pub fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}
