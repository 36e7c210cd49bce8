//! Tells files apart without reading them.

use std::{fs::File, io, os::unix::fs::MetadataExt};

/// Changes whenever the file's bytes may have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub len: u64,
    inode: u64,
    changed: (i64, i64),
    modified: (i64, i64),
    /// Whether a program in user space makes up these numbers.
    is_fuse: bool,
}

impl FileId {
    pub fn of(file: &File) -> io::Result<Self> {
        let about = file.metadata()?;
        Ok(Self {
            device: about.dev(),
            len: about.len(),
            inode: about.ino(),
            changed: (about.ctime(), about.ctime_nsec()),
            modified: (about.mtime(), about.mtime_nsec()),
            // Such a program need not answer at all.
            is_fuse: !rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type != libc::FUSE_SUPER_MAGIC),
        })
    }

    /// In Unix nanoseconds.
    pub fn changed_at(self) -> i64 {
        self.changed.0.saturating_mul(1_000_000_000).saturating_add(self.changed.1)
    }

    /// Whether `file`, which was opened as this one, has not been written to since. Deleting it
    /// changes its id, but not its bytes.
    pub fn has_same_bytes(self, file: &File) -> bool {
        Self::of(file).is_ok_and(|now| (now.len, now.modified) == (self.len, self.modified))
    }

    /// Equal in all containers of one image, although each has a device of its own. No process can
    /// give its file another's time of change.
    pub fn across_mounts(self) -> Self {
        Self { device: if self.is_fuse { self.device } else { 0 }, ..self }
    }
}
