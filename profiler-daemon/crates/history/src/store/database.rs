//! A partition as a SQLite database: its tables, how it is opened, and small reads and writes.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{PoisonError, RwLock},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use model::Window;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, params};

use super::{columns, files, format, format::Row};

/// "PROF".
const APPLICATION_ID: i32 = 0x5052_4f46;

/// No SQLite database is shorter than its header.
const HEADER_BYTES: u64 = 100;
/// No later format will have a higher number than this.
const MAX_FORMAT: i32 = 9999;

/// A process's connections to a file share the index of its log, as the first of them opened it. One
/// that joined a peek would keep the index read-only for all, so a peek holds this lock alone.
static OPENING: RwLock<()> = RwLock::new(());

/// Entering and leaving WAL mode changes only the header, and is done without a rollback journal.
/// After a kill, such a journal would keep every reader out until a writer had rolled it back.
pub const NO_JOURNAL: &str = "PRAGMA journal_mode = OFF";

const SCHEMA: &str = "
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, sealed INTEGER NOT NULL,
        from_ms INTEGER NOT NULL, to_ms INTEGER NOT NULL, sample_count INTEGER NOT NULL,
        tallies BLOB NOT NULL, keys BLOB NOT NULL, minutes BLOB, hashes BLOB NOT NULL,
        names BLOB NOT NULL, samples BLOB NOT NULL, measures BLOB, events BLOB NOT NULL);
    CREATE TABLE extras (name TEXT NOT NULL, samples BLOB NOT NULL);
    CREATE INDEX extras_by_name ON extras (name);";

/// The values of `extras.name`.
pub const PROVISIONAL: &str = "provisional";
pub const BY_PROCESS: &str = "by_process";
pub const BY_PROGRAM: &str = "by_likeness";
pub const BY_FLAWS: &str = "by_flaws";

#[derive(Debug)]
pub struct NewerFormat(PathBuf, i32);

impl std::fmt::Display for NewerFormat {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (path, found, known) = (self.0.display(), self.1, format::VERSION);
        write!(
            out,
            "{path} has format {found}, and this profiler knows none after {known}: upgrade it, or use another --data-dir"
        )
    }
}

impl std::error::Error for NewerFormat {}

/// A format number that no profiler writes. The rest of the file is probably sound, and the user
/// can repair it, so it is skipped but never changed, renamed or deleted.
#[derive(Debug)]
pub struct UnknownFormat {
    found: i32,
    /// The format that its tables have.
    likely: i32,
}

impl std::fmt::Display for UnknownFormat {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "its format number is {}, which no profiler writes, so its header is damaged; \
             delete it, or repair it with SQLite's `PRAGMA user_version = {}`",
            self.found, self.likely
        )
    }
}

impl std::error::Error for UnknownFormat {}

/// Later formats skip the numbers that differ from one of ours in one bit, so that a flipped bit cannot
/// pass for one of them.
fn is_later_format(version: i32) -> bool {
    (format::VERSION + 1..=MAX_FORMAT).contains(&version)
        && format::READABLE_VERSIONS.iter().all(|known| (version ^ known).count_ones() > 1)
}

pub fn version(connection: &Connection) -> Result<i32> {
    Ok(connection.query_row("PRAGMA user_version", [], |row| row.get(0))?)
}

fn check_format(connection: &Connection, path: &Path) -> Result<()> {
    match version(connection)? {
        version if format::READABLE_VERSIONS.contains(&version) => Ok(()),
        version if is_later_format(version) => bail!(NewerFormat(path.into(), version)),
        0 if !connection.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? => {
            bail!("it has no tables")
        }
        found => {
            let has_events = connection.prepare("SELECT events FROM blocks").is_ok();
            bail!(UnknownFormat { found, likely: if has_events { 2 } else { 1 } })
        }
    }
}

/// SQLite takes a file of 0 or 1 byte for a new database, and deletes its log. A partition has its
/// tables before it has its name, so such a file has been cut short.
fn check_length(path: &Path) -> Result<()> {
    if let Ok(metadata) = path.metadata() {
        ensure!(metadata.len() >= HEADER_BYTES, "it has been cut to {} bytes", metadata.len());
    }
    Ok(())
}

pub fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    // Each blob is read or written once, so a cache would only take memory.
    connection.execute_batch("PRAGMA cache_size = 32")?;
    Ok(connection)
}

/// For a file that is not yet under a partition's name.
pub fn create_tables(connection: &Connection) -> Result<()> {
    let version = format::VERSION;
    Ok(connection.execute_batch(&format!(
        "{NO_JOURNAL}; BEGIN; {SCHEMA}
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}; COMMIT"
    ))?)
}

/// Gives `None` for a file that has been deleted.
pub fn open(path: &Path, access: OpenFlags) -> Result<Option<Connection>> {
    let _opening = OPENING.read().unwrap_or_else(PoisonError::into_inner);
    let opened = check_length(path).and_then(|()| {
        let connection = connect(path, access)?;
        check_format(&connection, path)?;
        Ok(Some(connection))
    });
    opened.or_else(|error| if path.exists() { Err(error) } else { Ok(None) })
}

/// Checks the format as `open` does, but changes no file. Even a read-only `open` makes a log and
/// its index, or rewrites the index.
pub fn peek_format(path: &Path) -> Result<()> {
    check_length(path)?;
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let check = |option| {
        let access = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        check_format(&connect(format!("file:{name}?{option}").as_ref(), access)?, path)
    };
    let without_log = check("immutable=1");
    let [_, log, ..] = files::with_side_files(path);
    if !log.exists() || without_log.as_ref().is_err_and(anyhow::Error::is::<NewerFormat>) {
        return without_log;
    }
    let _alone = OPENING.write().unwrap_or_else(PoisonError::into_inner);
    // After a crash, the number may be only in the log. If that lacks its index, one has to be made.
    match check("readonly_shm=1") {
        Err(error) if error.is::<rusqlite::Error>() => check("mode=ro"),
        outcome => outcome,
    }
}

/// An estimate of the memory that a snapshot of this partition takes, without its names.
pub fn memory_needed(connection: &Connection, wanted: Window) -> Result<usize> {
    if window(connection)?.is_none_or(|window| !window.overlaps(wanted)) {
        return Ok(0);
    }
    // Unpacking a blob of rows takes up to 50 bytes for each, and a row takes at least one.
    let sql = "SELECT total(length(samples) + 32 * length(keys) + 2 * length(hashes))
                      + 50 * max(length(samples)) FROM blocks";
    Ok(connection.query_row(sql, [], |row| row.get::<_, f64>(0))? as usize)
}

/// The time that a partition covers, if it has any block.
pub fn window(connection: &Connection) -> Result<Option<Window>> {
    let sql = "SELECT min(from_ms), max(to_ms) FROM blocks";
    let (from, to) = connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(Option::zip(from, to).map(|(from, to)| Window { from, to }))
}

/// Of the blocks that overlap `window`.
pub fn sample_count(connection: &Connection, window: Window) -> Result<i64> {
    let sql = "SELECT coalesce(sum(sample_count), 0) FROM blocks WHERE from_ms < ? AND to_ms > ?";
    Ok(connection.query_row(sql, [window.to, window.from], |row| row.get(0))?)
}

/// The column `measures` or `events` of the blocks that overlap `window`. Format 1 has neither.
pub fn optional_column(
    connection: &Connection,
    name: &str,
    window: Window,
) -> Result<Vec<Vec<u8>>> {
    if version(connection)? == 1 {
        return Ok(vec![]);
    }
    let sql = format!(
        "SELECT {name} FROM blocks WHERE length({name}) > 0 AND from_ms < ? AND to_ms > ? ORDER BY id"
    );
    let mut statement = connection.prepare(&sql)?;
    Ok(statement
        .query_map([window.to, window.from], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

pub fn extras(connection: &Connection, name: &str) -> Result<Vec<Vec<u8>>> {
    let mut statement = connection.prepare("SELECT samples FROM extras WHERE name = ?")?;
    Ok(statement.query_map([name], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn add_extra(connection: &Connection, name: &str, rows: &[Row]) -> Result<()> {
    connection.execute("INSERT INTO extras VALUES (?, ?)", params![name, columns::pack(rows)?])?;
    Ok(())
}

pub fn set_provisional(connection: &Connection, rows: &[Row]) -> Result<()> {
    connection.execute("DELETE FROM extras WHERE name = ?", [PROVISIONAL])?;
    if rows.is_empty() { Ok(()) } else { add_extra(connection, PROVISIONAL, rows) }
}

/// Whether nothing more will be added.
pub fn is_finished(connection: &Connection) -> Result<bool> {
    Ok(connection.prepare("SELECT 1 FROM extras WHERE name = ?")?.exists([BY_PROCESS])?)
}
