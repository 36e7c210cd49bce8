//! The data folder as its one writer holds it, and the disk that it is on.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::{database, database::NewerFormat, files};

/// With less room than this, the writer is about to delete history early or to lose samples.
const FULL_DISK_BYTES: u64 = 4 << 20;

/// Keeps a second writer out. The file also holds the next partition's number, so that no number is
/// used twice even if all partitions are deleted.
pub struct FolderLock {
    path: PathBuf,
    file: File,
}

/// What a folder held when it was locked.
pub struct Contents {
    /// Oldest first, with those that have been set aside.
    pub partitions: Vec<PathBuf>,
    pub next_number: u64,
}

impl FolderLock {
    /// Creates the folder if it is missing. One that holds a newer format is refused, and not changed.
    pub fn take(folder: &Path) -> Result<(Self, Contents)> {
        let cannot_use = || format!("cannot use {} as the data folder", folder.display());
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot_use)?;
        for (_, path) in files::list(folder).with_context(cannot_use)? {
            if let Err(error) = database::peek_format(&path)
                && error.is::<NewerFormat>()
            {
                return Err(error);
            }
        }

        let path = folder.join("lock");
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file = options.open(&path).with_context(cannot_use)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another profiler is already writing to {}: stop it, or choose another --data-dir",
                folder.display()
            ),
            outcome => outcome.with_context(cannot_use)?,
        }
        files::remove(&files::draft_path(folder));

        let mut partitions = files::list(folder).with_context(cannot_use)?;
        partitions.extend(files::list_damaged(folder).with_context(cannot_use)?);
        partitions.sort();
        let noted = std::io::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok());
        let after_last = partitions.last().map_or(1, |(number, _)| number.saturating_add(1));
        let contents = Contents {
            partitions: partitions.into_iter().map(|(_, path)| path).collect(),
            next_number: after_last.max(noted.unwrap_or(0)),
        };
        Ok((Self { path, file }, contents))
    }

    /// A lock whose file was deleted keeps nobody out.
    pub fn is_in_place(&self) -> bool {
        let held = self.file.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
        held.is_ok_and(|held| files::identity(&self.path) == Some(held))
    }

    pub fn note_next_number(&self, number: u64) {
        self.file.write_all_at(format!("{number}\n").as_bytes(), 0).ok();
    }
}

/// The room on the folder's disk, with or without what the file system reserves for root. `None`
/// if the disk does not say, or is read-only.
pub fn free_bytes(folder: &Path, with_reserve: bool) -> Option<u64> {
    let disk = statvfs(folder).ok()?;
    if disk.f_blocks == 0 || disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return None;
    }
    let blocks = if with_reserve { disk.f_bfree } else { disk.f_bavail };
    Some(blocks.saturating_mul(disk.f_frsize))
}

/// It looks at the disk itself, so it also works for a query that no daemon answers.
pub fn full_disk_warning(folder: &Path) -> Option<String> {
    let free = free_bytes(folder, false).filter(|&free| free < FULL_DISK_BYTES)?;
    Some(format!(
        "the disk is full ({} KiB free for {}), so old history or new samples may be lost: make room on it",
        free >> 10,
        folder.display()
    ))
}
