//! A partition as a SQLite database: its tables, how it is opened, and small reads and writes.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use model::Window;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, params};

use super::{columns, files, format, format::Row};

/// "PROF".
pub const APPLICATION_ID: i32 = 0x5052_4f46;

/// Entering and leaving WAL mode changes only the header, and is done without a rollback journal.
/// After a kill, such a journal would keep every reader out until a writer had rolled it back.
pub const NO_JOURNAL: &str = "PRAGMA journal_mode = OFF";

pub const SCHEMA: &str = "
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, sealed INTEGER NOT NULL,
        from_ms INTEGER NOT NULL, to_ms INTEGER NOT NULL, sample_count INTEGER NOT NULL,
        tallies BLOB NOT NULL, keys BLOB NOT NULL, minutes BLOB, hashes BLOB NOT NULL,
        names BLOB NOT NULL, samples BLOB NOT NULL);
    CREATE TABLE extras (name TEXT NOT NULL, samples BLOB NOT NULL);
    CREATE INDEX extras_by_name ON extras (name);";

/// The values of `extras.name`.
pub const PROVISIONAL: &str = "provisional";
pub const BY_PROCESS: &str = "by_process";
pub const BY_PROGRAM: &str = "by_likeness";

#[derive(Debug)]
pub struct NewerFormat(PathBuf, i32);

impl std::fmt::Display for NewerFormat {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (path, found, known) = (self.0.display(), self.1, format::VERSION);
        write!(
            out,
            "{path} has format {found}, and this profiler knows only {known}: upgrade it, or use another --data-dir"
        )
    }
}

impl std::error::Error for NewerFormat {}

pub fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    // Each blob is read or written once, so a cache would only take memory.
    connection.execute_batch("PRAGMA cache_size = 32")?;
    Ok(connection)
}

/// Gives `None` for a file that has been deleted, or has no tables yet.
pub fn open(path: &Path, access: OpenFlags) -> Result<Option<Connection>> {
    let opened = connect(path, access).and_then(|connection| {
        let version: i32 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        ensure!(version <= format::VERSION, NewerFormat(path.into(), version));
        Ok((version > 0).then_some(connection))
    });
    opened.or_else(|error| if path.exists() { Err(error) } else { Ok(None) })
}

/// Unlike `open`, it changes no file: even a reader makes a log and its index, or rewrites them.
pub fn refuse_newer(path: &Path) -> Result<(), NewerFormat> {
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let version = |option| {
        let access = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = connect(format!("file:{name}?{option}").as_ref(), access).ok()?;
        connection.query_row("PRAGMA user_version", [], |row| row.get(0)).ok()
    };
    let [_, log, ..] = files::with_side_files(path);
    // After a crash, the version may be only in the log. If that lacks its index, one has to be made.
    let in_log = || version("readonly_shm=1").or_else(|| version("mode=ro"));
    let found = version("immutable=1").filter(|&it| it > format::VERSION || !log.exists());
    match found.or_else(|| log.exists().then(in_log)?) {
        Some(found) if found > format::VERSION => Err(NewerFormat(path.into(), found)),
        _ => Ok(()),
    }
}

/// An estimate of the most memory that a query takes to read this partition.
pub fn memory_needed(connection: &Connection, has_stacks: bool) -> Result<u64> {
    let sql = "SELECT total(length(samples) + 32 * length(keys)
                            + ? * (12 * length(hashes) + 48 * length(names))) FROM blocks";
    Ok(connection.query_row(sql, [has_stacks], |row| row.get::<_, f64>(0))? as u64)
}

/// The time that a partition covers, if it has any block.
pub fn window(connection: &Connection) -> Result<Option<Window>> {
    let sql = "SELECT min(from_ms), max(to_ms) FROM blocks";
    let (from, to) = connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(Option::zip(from, to).map(|(from, to)| Window { from, to }))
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
