//! Partitions that cannot be read. A query that fails on one marks it as suspect. The writer then
//! checks it, and sets it aside if it is damaged.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::Result;
use rusqlite::{ErrorCode, OpenFlags};
use sys::lock;

use super::{
    database,
    database::{NewerFormat, UnknownFormat},
    dictionary::{Places, StackAt},
    snapshot::{Detail, Snapshot},
};

static SUSPECTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub fn suspect(path: &Path) {
    lock(&SUSPECTS).insert(path.into());
}

pub fn take_suspects(folder: &Path) -> Vec<PathBuf> {
    lock(&SUSPECTS).extract_if(.., |path| path.starts_with(folder)).collect()
}

/// Whether the file is to be set aside. It is not if the disk, a lock or a lack of memory is at
/// fault, or if its format is not ours.
pub fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        // A missing table or column has no code of its own.
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => true,
        Some(_) => false,
        None => !error.is::<NewerFormat>() && !error.is::<UnknownFormat>(),
    }
}

/// Reads everything that any query might read.
pub fn check(path: &Path) -> Result<()> {
    let Some(mut connection) = database::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)? else {
        return Ok(());
    };
    let sums = [Detail::Totals, Detail::TotalsByProgram, Detail::TotalsByFlaws, Detail::Minutes];
    for detail in [Detail::Samples].into_iter().chain(sums) {
        let snapshot = Snapshot::read(path, &mut connection, model::Window::ALL, detail)?;
        let Some(snapshot) = snapshot else { break };
        snapshot.for_each_batch(|_| Ok(()))?;
        if detail == Detail::Samples {
            let mut dictionary = snapshot.dictionary()?;
            let stacks =
                (0..snapshot.stack_hashes.len() as u32).map(|stack| StackAt { stack, leaf: 0 });
            dictionary.tree(&Vec::from_iter(stacks), Places::All)?;
            dictionary.read_sources(drop)?;
        }
    }
    Ok(())
}
