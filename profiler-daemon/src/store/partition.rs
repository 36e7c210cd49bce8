//! One SQLite file, and all the SQL that writes it.

use std::{
    fs::{self, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use rusqlite::{Connection, OpenFlags, params};

use super::{
    Detail, Row, Snapshot,
    format::{self, Block, Columns, pack},
};
use crate::profile::Window;

const EXTENSION: &str = ".profile.db";
/// "PROF".
const APPLICATION_ID: i32 = 0x5052_4f46;
/// Small blocks are merged into a sealed one when they hold this much.
const SEAL_AFTER_MILLIS: i64 = 60_000;
const SEAL_AFTER_ROWS: usize = 65_536;

const SCHEMA: &str = "
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, sealed INTEGER NOT NULL,
        from_ms INTEGER NOT NULL, to_ms INTEGER NOT NULL, sample_count INTEGER NOT NULL,
        tallies BLOB NOT NULL, keys BLOB NOT NULL, samples BLOB NOT NULL, names BLOB NOT NULL);
    CREATE TABLE extras (name TEXT PRIMARY KEY, samples BLOB NOT NULL) WITHOUT ROWID;";

/// The files in a data folder with their numbers, oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = vec![];
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let number =
            entry.file_name().to_str().and_then(|name| name.strip_suffix(EXTENSION)?.parse().ok());
        found.extend(number.map(|number| (number, entry.path())));
    }
    found.sort();
    Ok(found)
}

pub fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}{EXTENSION}"))
}

/// The file and those that SQLite keeps beside it.
fn family(path: &Path) -> [PathBuf; 4] {
    ["db", "db-wal", "db-shm", "db-journal"].map(|extension| path.with_extension(extension))
}

pub fn bytes(path: &Path) -> u64 {
    family(path).iter().filter_map(|file| fs::metadata(file).ok()).map(|about| about.len()).sum()
}

pub fn remove(path: &Path) {
    family(path).iter().for_each(|file| drop(fs::remove_file(file)));
}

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

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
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

/// The time that a partition covers, if it has any block.
pub fn window(connection: &Connection) -> Result<Option<Window>> {
    let sql = "SELECT min(from_ms), max(to_ms) FROM blocks";
    let (from, to) = connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(Option::zip(from, to).map(|(from, to)| Window { from, to }))
}

/// The partition that is being written.
pub struct Open {
    pub path: PathBuf,
    pub ends: i64,
    connection: Connection,
    /// The blocks that are not yet sealed, as one.
    unsealed: Block,
    has_provisional: bool,
}

impl Open {
    pub fn create(path: PathBuf, log_bytes: u64) -> Result<Self> {
        // SQLite gives its other files the same mode.
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let (version, log_pages) = (format::VERSION, log_bytes / 4096);
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = {log_pages}; PRAGMA journal_size_limit = {log_bytes};
             BEGIN; {SCHEMA}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}; COMMIT;"
        ))?;
        Ok(Self { path, ends: 0, connection, unsealed: Block::default(), has_provisional: false })
    }

    pub fn append(&mut self, mut block: Block, provisional: &[Row], seal: bool) -> Result<()> {
        self.ends = self.ends.max(block.window.to);
        let transaction = self.connection.transaction()?;
        if seal
            || self.unsealed.window.millis() >= SEAL_AFTER_MILLIS
            || self.unsealed.rows.len() >= SEAL_AFTER_ROWS
        {
            self.unsealed.append(block);
            transaction.execute("DELETE FROM blocks WHERE NOT sealed", [])?;
            insert(&transaction, &mut std::mem::take(&mut self.unsealed), true)?;
        } else {
            insert(&transaction, &mut block, false)?;
            self.unsealed.append(block);
        }
        if std::mem::replace(&mut self.has_provisional, !provisional.is_empty())
            || !provisional.is_empty()
        {
            put_extra(&transaction, "provisional", provisional)?;
        }
        Ok(transaction.commit()?)
    }

    /// Provisional samples are dropped: the next partition has them.
    pub fn close(mut self) -> Result<()> {
        match self.unsealed.window {
            window if window == Window::default() => {
                put_extra(&self.connection, "provisional", &[])
            }
            window => self.append(Block { window, ..Block::default() }, &[], true),
        }
    }
}

fn insert(connection: &Connection, block: &mut Block, sealed: bool) -> Result<()> {
    block.tidy();
    let count = block.samples() as i64;
    let Block { window, keys, names, tallies, rows } = block;
    let samples = pack(&Columns::from_rows(rows))?;
    connection.execute(
        "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            sealed,
            window.from,
            window.to,
            count,
            pack(tallies)?,
            pack(keys)?,
            samples,
            pack(names)?
        ],
    )?;
    Ok(())
}

fn put_extra(connection: &Connection, name: &str, rows: &[Row]) -> Result<()> {
    let samples = pack(&Columns::from_rows(rows))?;
    connection.execute("INSERT OR REPLACE INTO extras VALUES (?, ?)", params![name, samples])?;
    Ok(())
}

/// Makes a partition that is no longer written, be it after a crash, final: it gets its roll-up
/// and becomes a single file. Returns the time that it covers, and whether a reader was in the way.
pub fn finish(path: &Path, drop_provisional: bool) -> Result<Option<(Window, bool)>> {
    let Some(mut connection) = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)? else {
        return Ok(None);
    };
    let Some(window) = window(&connection)? else { return Ok(None) };
    if drop_provisional {
        put_extra(&connection, "provisional", &[])?;
    }
    if !connection.prepare("SELECT 1 FROM extras WHERE name = 'rollup'")?.exists([])? {
        let rollup = Snapshot::read(&mut connection, Window::ALL, Detail::Samples)?
            .map(|it| roll_up(&it))
            .transpose()?;
        let transaction = connection.transaction()?;
        transaction.execute("UPDATE blocks SET sealed = 1 WHERE NOT sealed", [])?;
        put_extra(&transaction, "rollup", &rollup.unwrap_or_default())?;
        transaction.commit()?;
    }
    connection.busy_timeout(Duration::ZERO)?;
    let was_busy = connection.execute_batch("PRAGMA journal_mode = DELETE").is_err();
    Ok(Some((window, was_busy)))
}

/// One row for each process, stack and kind. Any one thread stands for its process.
fn roll_up(snapshot: &Snapshot) -> Result<Vec<Row>> {
    let mut first_threads = vec![None; snapshot.processes.len()];
    let mut totals = HashMap::<_, (u64, u64)>::default();
    snapshot.each_block(|rows| {
        for row in rows {
            let process = snapshot.threads[row.thread as usize].0 as usize;
            let thread = *first_threads[process].get_or_insert(row.thread);
            let total = totals.entry((thread, row.stack, row.kind)).or_default();
            *total = (total.0 + row.count, total.1 + row.weight_ns);
        }
        Ok(())
    })?;
    let row = |((thread, stack, kind), (count, weight_ns))| Row {
        thread,
        stack,
        kind,
        count,
        weight_ns,
        ..Row::default()
    };
    let mut rows: Vec<_> = totals.into_iter().map(row).collect();
    rows.sort_unstable();
    Ok(rows)
}
