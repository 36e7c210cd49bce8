//! A process's view of the file system. No path opened through it can lead outside.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};

pub struct Root(pub(crate) OwnedFd);

/// The mount and the inode.
pub type RootId = (u64, u64);

impl Root {
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path.as_ref(), flags, Mode::empty())?))
    }

    pub fn id(&self) -> io::Result<RootId> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let about = rustix::fs::statx(&self.0, "", flags, StatxFlags::MNT_ID | StatxFlags::INO)?;
        Ok((about.stx_mnt_id, about.stx_ino))
    }

    /// Finds `path` without opening it, so that a FIFO does not block and a device sees nothing.
    pub fn locate(&self, path: &Path) -> io::Result<Located> {
        let (flags, resolve) =
            (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
        let attempt = || rustix::fs::openat2(&self.0, path, flags, Mode::empty(), resolve);
        // The kernel asks for another try when any rename or mount races with a `..`.
        let settled =
            (0..8).map(|_| attempt()).find(|it| !matches!(it, Err(rustix::io::Errno::AGAIN)));
        Ok(Located(settled.unwrap_or_else(attempt)?))
    }

    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        self.locate(path)?.open_file()
    }

    /// At most the first `limit` bytes.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
        let (file, mut bytes) = (self.open_file(path.as_ref())?, vec![]);
        // Going by the size keeps us from reading a file such as `/proc/kmsg`, which would block.
        (&file).take(file.metadata()?.len().min(limit)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The first 100,000 names in a folder.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        let entries =
            self.locate(path.as_ref()).and_then(|folder| std::fs::read_dir(folder.path()));
        let names = entries.into_iter().flatten().map_while(Result::ok).take(100_000);
        names.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}

/// A file of any type that has been found but not opened.
pub struct Located(pub(crate) OwnedFd);

impl Located {
    /// Leads to this very file, whatever becomes of its name.
    pub fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }

    pub fn stat(&self) -> io::Result<rustix::fs::Stat> {
        Ok(rustix::fs::fstat(&self.0)?)
    }

    /// Fails with `InvalidInput` for all but a regular file.
    pub fn open_file(&self) -> io::Result<File> {
        if FileType::from_raw_mode(self.stat()?.st_mode) != FileType::RegularFile {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // A lease on the file would block an ordinary open.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.path(), flags, Mode::empty())?.into())
    }
}

impl AsFd for Located {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
