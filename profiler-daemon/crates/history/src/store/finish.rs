//! Makes a partition final once it is no longer written, whether it was closed or left by a crash.

use std::{path::Path, time::Duration};

use anyhow::Result;
use model::Window;
use rusqlite::OpenFlags;

use super::{
    database,
    database::NO_JOURNAL,
    rollup,
    snapshot::{Detail, Snapshot},
};

pub struct Finished {
    /// The time that the partition covers.
    pub window: Window,
    /// A reader had the file open, so it still has a log, and must be finished again.
    pub was_busy: bool,
}

/// Adds the roll-ups, and merges the log into the file. Gives `None` if the partition is gone or
/// has no block.
pub fn finish(path: &Path, drop_provisional: bool) -> Result<Option<Finished>> {
    let Some(mut connection) = database::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)? else {
        return Ok(None);
    };
    let Some(window) = database::window(&connection)? else { return Ok(None) };
    if drop_provisional {
        database::set_provisional(&connection, &[])?;
    }
    if !database::is_finished(&connection)?
        && let Some(snapshot) = Snapshot::read(path, &mut connection, Window::ALL, Detail::Samples)?
    {
        let transaction = connection.transaction()?;
        transaction.execute("UPDATE blocks SET sealed = 1 WHERE NOT sealed", [])?;
        rollup::by_stack(&snapshot, |name, rows| database::add_extra(&transaction, name, rows))?;
        transaction.commit()?;
    }
    connection.busy_timeout(Duration::ZERO)?;
    let was_busy = connection.execute_batch(NO_JOURNAL).is_err();
    Ok(Some(Finished { window, was_busy }))
}
