//! The names of a data folder's files.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const EXTENSION: &str = ".profile.db";
const DAMAGED_EXTENSION: &str = ".damaged.db";

/// The partitions in a data folder with their numbers, oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    list_named(folder, EXTENSION)
}

/// The partitions that `set_aside` has renamed.
pub fn list_damaged(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    list_named(folder, DAMAGED_EXTENSION)
}

fn list_named(folder: &Path, extension: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = vec![];
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(number) = number_before(&path, extension) {
            found.push((number, path));
        }
    }
    found.sort();
    Ok(found)
}

pub fn number(path: &Path) -> Option<u64> {
    number_before(path, EXTENSION)
}

fn number_before(path: &Path, extension: &str) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(extension)?.parse().ok()
}

pub fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}{EXTENSION}"))
}

/// Where a new partition is prepared before it gets its name.
pub fn draft_path(folder: &Path) -> PathBuf {
    folder.join("partition-draft.db")
}

/// The device and inode that `path` leads to, which tell whether a file was deleted or replaced.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.dev(), metadata.ino()))
}

/// The database, and the files that SQLite keeps beside it: the log, its index and the journal.
pub fn with_side_files(path: &Path) -> [PathBuf; 4] {
    ["db", "db-wal", "db-shm", "db-journal"].map(|extension| path.with_extension(extension))
}

pub fn bytes(path: &Path) -> u64 {
    with_side_files(path)
        .iter()
        .filter_map(|file| fs::metadata(file).ok())
        .map(|metadata| metadata.len())
        .sum()
}

/// When the partition was last written. No sample in it is later than this.
pub fn modified(path: &Path) -> i64 {
    let time =
        |file: &PathBuf| jiff::Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok();
    let latest = with_side_files(path)[..2].iter().filter_map(time).max();
    latest.map_or_else(model::now, |time| time.as_millisecond())
}

/// Renames a damaged partition, so that queries no longer try it. Returns its new path.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_extension("").with_extension(&DAMAGED_EXTENSION[1..]);
    for (from, to) in with_side_files(path).iter().zip(with_side_files(&aside)).rev() {
        if from.exists() {
            fs::rename(from, to)?;
        }
    }
    Ok(aside)
}

pub fn remove(path: &Path) {
    for file in with_side_files(path) {
        fs::remove_file(file).ok();
    }
}
