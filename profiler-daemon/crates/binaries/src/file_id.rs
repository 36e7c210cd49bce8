//! Tells files apart without reading them.

use std::{fs::File, io, os::unix::fs::MetadataExt};

/// Changes whenever the file's bytes may have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub len: u64,
    inode: u64,
    changed: (i64, i64),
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
            is_fuse: rustix::fs::fstatfs(file)?.f_type == libc::FUSE_SUPER_MAGIC,
        })
    }

    /// Equal in all containers of one image, although each has a device of its own. No process can
    /// give its file another's time of change.
    pub fn across_mounts(self) -> Self {
        Self { device: if self.is_fuse { self.device } else { 0 }, ..self }
    }
}
