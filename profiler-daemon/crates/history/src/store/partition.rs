//! One SQLite file, and all the SQL that writes it.

use std::{
    fs::{self, OpenOptions},
    io,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::Window;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, params};

use super::{
    Row, Snapshot, columns, format,
    format::{Block, Hashes, pack},
    rollup,
    snapshot::Detail,
};

const EXTENSION: &str = ".profile.db";
const DAMAGED_EXTENSION: &str = ".damaged.db";
/// "PROF".
const APPLICATION_ID: i32 = 0x5052_4f46;
/// Small blocks are merged into a sealed one when they hold this much.
const SEAL_AFTER_MILLIS: i64 = 60_000;
const SEAL_AFTER_ROWS: usize = 65_536;

/// For the way into and out of WAL mode, which changes only the header. After a kill, a rollback
/// journal would keep every reader out until a writer has come.
const NO_JOURNAL: &str = "PRAGMA journal_mode = OFF";

const SCHEMA: &str = "
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, sealed INTEGER NOT NULL,
        from_ms INTEGER NOT NULL, to_ms INTEGER NOT NULL, sample_count INTEGER NOT NULL,
        tallies BLOB NOT NULL, keys BLOB NOT NULL, minutes BLOB, hashes BLOB NOT NULL,
        names BLOB NOT NULL, samples BLOB NOT NULL);
    CREATE TABLE extras (name TEXT NOT NULL, samples BLOB NOT NULL);
    CREATE INDEX extras_by_name ON extras (name);";

/// The names of extras.
pub const PROVISIONAL: &str = "provisional";
pub const BY_PROCESS: &str = "by_process";
pub const BY_LIKENESS: &str = "by_likeness";

/// The files in a data folder with their numbers, oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    list_named(folder, EXTENSION)
}

/// Those that have been set aside.
pub fn list_damaged(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    list_named(folder, DAMAGED_EXTENSION)
}

fn list_named(folder: &Path, extension: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = vec![];
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(number_before(&path, extension).map(|number| (number, path)));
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

/// The file and those that SQLite keeps beside it.
fn family(path: &Path) -> [PathBuf; 4] {
    ["db", "db-wal", "db-shm", "db-journal"].map(|extension| path.with_extension(extension))
}

pub fn bytes(path: &Path) -> u64 {
    family(path).iter().filter_map(|file| fs::metadata(file).ok()).map(|about| about.len()).sum()
}

/// Nothing in it is later than this.
pub fn modified(path: &Path) -> i64 {
    let time =
        |file: &PathBuf| jiff::Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok();
    let latest = family(path)[..2].iter().filter_map(time).max();
    latest.map_or_else(model::now, |time| time.as_millisecond())
}

/// Gives its new name.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_extension("").with_extension(&DAMAGED_EXTENSION[1..]);
    for (from, to) in family(path).iter().zip(family(&aside)).rev().filter(|it| it.0.exists()) {
        fs::rename(from, to)?;
    }
    Ok(aside)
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

/// Unlike `open`, it changes no file: even a reader makes a log and its index, or rewrites them.
pub fn refuse_newer(path: &Path) -> Result<(), NewerFormat> {
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let version = |option| {
        let access = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = connect(format!("file:{name}?{option}").as_ref(), access).ok()?;
        connection.query_row("PRAGMA user_version", [], |row| row.get(0)).ok()
    };
    let [_, log, ..] = family(path);
    // After a crash, the version may be only in the log. If that lacks its index, one has to be made.
    let in_log = || version("readonly_shm=1").or_else(|| version("mode=ro"));
    let found = version("immutable=1").filter(|&it| it > format::VERSION || !log.exists());
    match found.or_else(|| log.exists().then(in_log)?) {
        Some(found) if found > format::VERSION => Err(NewerFormat(path.into(), found)),
        _ => Ok(()),
    }
}

/// About the most memory that a query takes for it.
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

/// The partition that is being written.
pub struct Open {
    pub path: PathBuf,
    connection: Connection,
    /// The blocks that are not yet sealed, as one.
    unsealed: Block,
    /// When the first of them was written.
    pub unsealed_since: Option<Instant>,
    has_provisional: bool,
    /// For each thread, and for each process, the first thread of that process.
    owners: Vec<u32>,
    first_threads: HashMap<u32, u32>,
}

impl Open {
    pub fn create(path: PathBuf, log_bytes: u64) -> Result<Self> {
        // SQLite gives its other files the same mode.
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let (version, log_pages) = (format::VERSION, log_bytes / 4096);
        connection.execute_batch(&format!(
            "{NO_JOURNAL}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = {log_pages}; PRAGMA journal_size_limit = {log_bytes};
             BEGIN; {SCHEMA}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}; COMMIT;"
        ))?;
        Ok(Self {
            path,
            connection,
            unsealed: Block::default(),
            unsealed_since: None,
            has_provisional: false,
            owners: vec![],
            first_threads: HashMap::default(),
        })
    }

    pub fn append(&mut self, mut block: Block, provisional: &[Row]) -> Result<()> {
        for thread in &block.keys.threads {
            self.owners.push(
                *self.first_threads.entry(thread.process).or_insert(self.owners.len() as u32),
            );
        }
        let transaction = self.connection.transaction()?;
        insert(&transaction, &mut block, None)?;
        self.unsealed.append(block);
        self.unsealed_since.get_or_insert_with(Instant::now);
        if std::mem::replace(&mut self.has_provisional, !provisional.is_empty())
            || !provisional.is_empty()
        {
            set_provisional(&transaction, provisional)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn is_due_for_sealing(&self) -> bool {
        self.unsealed.window.millis() >= SEAL_AFTER_MILLIS
            || self.unsealed.rows.len() >= SEAL_AFTER_ROWS
    }

    /// Puts one block in place of the small ones. A power cut must not bring those back once it has
    /// been shipped, so this alone waits for the disk.
    pub fn seal(&mut self) -> Result<()> {
        if self.unsealed_since.take().is_some() {
            self.connection.execute_batch("PRAGMA synchronous = FULL")?;
            let transaction = self.connection.transaction()?;
            transaction.execute("DELETE FROM blocks WHERE NOT sealed", [])?;
            insert(&transaction, &mut std::mem::take(&mut self.unsealed), Some(&self.owners))?;
            transaction.commit()?;
            self.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        Ok(())
    }

    /// Provisional samples are dropped: the next partition has them.
    pub fn close(mut self) -> Result<()> {
        set_provisional(&self.connection, &[])?;
        self.seal()
    }
}

/// With `owners`, the block is sealed.
fn insert(connection: &Connection, block: &mut Block, owners: Option<&[u32]>) -> Result<()> {
    block.tidy();
    let minutes = owners.map(|owners| columns::pack(&rollup::by_minute(&block.rows, owners)));
    connection.execute(
        "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            owners.is_some(),
            block.window.from,
            block.window.to,
            block.samples() as i64,
            pack(&block.tallies)?,
            pack(&block.keys)?,
            minutes.transpose()?,
            pack(&Hashes { of_stacks: block.stack_hashes.clone() })?,
            pack(&block.names)?,
            columns::pack(&block.rows)?,
        ],
    )?;
    Ok(())
}

pub fn extras(connection: &Connection, name: &str) -> Result<Vec<Vec<u8>>> {
    let mut statement = connection.prepare("SELECT samples FROM extras WHERE name = ?")?;
    Ok(statement.query_map([name], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn add_extra(connection: &Connection, name: &str, rows: &[Row]) -> Result<()> {
    connection.execute("INSERT INTO extras VALUES (?, ?)", params![name, columns::pack(rows)?])?;
    Ok(())
}

fn set_provisional(connection: &Connection, rows: &[Row]) -> Result<()> {
    connection.execute("DELETE FROM extras WHERE name = ?", [PROVISIONAL])?;
    if rows.is_empty() { Ok(()) } else { add_extra(connection, PROVISIONAL, rows) }
}

/// Whether nothing more will be added.
pub fn is_finished(connection: &Connection) -> Result<bool> {
    Ok(connection.prepare("SELECT 1 FROM extras WHERE name = ?")?.exists([BY_PROCESS])?)
}

/// Makes a partition that is no longer written, be it after a crash, final: it gets its roll-ups
/// and becomes a single file. Returns the time that it covers, and whether a reader was in the way.
pub fn finish(path: &Path, drop_provisional: bool) -> Result<Option<(Window, bool)>> {
    let Some(mut connection) = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)? else {
        return Ok(None);
    };
    let Some(window) = window(&connection)? else { return Ok(None) };
    if drop_provisional {
        set_provisional(&connection, &[])?;
    }
    if !is_finished(&connection)?
        && let Some(snapshot) = Snapshot::read(path, &mut connection, Window::ALL, Detail::Samples)?
    {
        let transaction = connection.transaction()?;
        transaction.execute("UPDATE blocks SET sealed = 1 WHERE NOT sealed", [])?;

        rollup::by_stack(&snapshot, |[by_process, by_likeness]| {
            add_extra(&transaction, BY_PROCESS, &by_process)?;
            add_extra(&transaction, BY_LIKENESS, &by_likeness)
        })?;
        transaction.commit()?;
    }
    connection.busy_timeout(Duration::ZERO)?;
    let was_busy = connection.execute_batch(NO_JOURNAL).is_err();
    Ok(Some((window, was_busy)))
}
