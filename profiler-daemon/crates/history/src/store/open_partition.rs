//! The partition that is being written.

use std::{
    fs,
    fs::OpenOptions,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::Window;
use rusqlite::{Connection, OpenFlags, params};

use super::{
    block::Block,
    columns, database,
    database::{connect, set_provisional},
    files,
    format::{Hashes, Row, pack},
    rollup,
};

/// Small blocks are merged into a sealed one when they hold this much.
const SEAL_AFTER_MILLIS: i64 = 60_000;
const SEAL_AFTER_ROWS: usize = 65_536;
const SEAL_AFTER_EVENTS: usize = 10_000;

pub struct OpenPartition {
    pub path: PathBuf,
    /// The time that its blocks cover, if it has any.
    pub window: Option<Window>,
    connection: Connection,
    /// The files that `connection` has open, with what `files::identity` gave for each.
    identities: Vec<(PathBuf, (u64, u64))>,
    /// The blocks that are not yet sealed, as one.
    unsealed: Block,
    /// When the first of them was written.
    pub unsealed_since: Option<Instant>,
    has_provisional: bool,
    /// For each thread, the first thread of its process, which stands for it in roll-ups.
    leaders: Vec<u32>,
    /// The first thread of each process.
    first_threads: HashMap<u32, u32>,
}

impl OpenPartition {
    pub fn create(folder: &Path, number: u64, log_bytes: u64) -> Result<Self> {
        let path = files::path(folder, number);
        ensure!(!path.exists(), "{} exists already", path.display());
        let draft = files::draft_path(folder);
        let created = create_tables(&draft).and_then(|()| {
            fs::rename(&draft, &path)?;
            Self::open(path.clone(), log_bytes)
        });
        if created.is_err() {
            files::remove(&draft);
            files::remove(&path);
        }
        created
    }

    fn open(path: PathBuf, log_bytes: u64) -> Result<Self> {
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let log_pages = log_bytes / 4096;
        // The read makes SQLite create its log and the log's index.
        connection.execute_batch(&format!(
            "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {log_pages};
             PRAGMA journal_size_limit = {log_bytes}; SELECT 1 FROM blocks"
        ))?;
        let with_identity = |file: PathBuf| files::identity(&file).map(|identity| (file, identity));
        let identities =
            files::with_side_files(&path).into_iter().filter_map(with_identity).collect();
        Ok(Self {
            path,
            window: None,
            connection,
            identities,
            unsealed: Block::default(),
            unsealed_since: None,
            has_provisional: false,
            leaders: vec![],
            first_threads: HashMap::default(),
        })
    }

    /// One of its files that has been deleted or replaced, if any. Writes to such a file still
    /// succeed, but no query can see them.
    pub fn deleted_file(&self) -> Option<&Path> {
        let mut opened = self.identities.iter();
        let (file, _) = opened.find(|(file, identity)| files::identity(file) != Some(*identity))?;
        Some(file)
    }

    pub fn append(&mut self, mut block: Block, provisional: &[Row]) -> Result<()> {
        self.window = Some(self.window.map_or(block.window, |window| window.union(block.window)));
        for thread in &block.keys.threads {
            let number = self.leaders.len() as u32;
            let leader = *self.first_threads.entry(thread.process).or_insert(number);
            self.leaders.push(leader);
        }
        let transaction = self.connection.transaction()?;
        insert(&transaction, &mut block, None)?;
        self.unsealed.append(block);
        self.unsealed_since.get_or_insert_with(Instant::now);
        if self.has_provisional || !provisional.is_empty() {
            set_provisional(&transaction, provisional)?;
        }
        self.has_provisional = !provisional.is_empty();
        Ok(transaction.commit()?)
    }

    pub fn is_due_for_sealing(&self) -> bool {
        self.unsealed.window.millis() >= SEAL_AFTER_MILLIS
            || self.unsealed.rows.len() + self.unsealed.measures.len() >= SEAL_AFTER_ROWS
            || self.unsealed.events.entries.len() >= SEAL_AFTER_EVENTS
    }

    /// The room that sealing takes for a moment, since the merged block goes to the log first.
    /// That block is no larger than the partition's files are now.
    pub fn bytes_to_seal(&self, file_bytes: u64) -> u64 {
        self.unsealed.largest_size().min(file_bytes)
    }

    /// Replaces the small blocks by one sealed block. This is the only write that waits for the
    /// disk: once the sealed block has been shipped, a power cut must not bring the small ones back.
    pub fn seal(&mut self) -> Result<()> {
        if self.unsealed_since.take().is_some() {
            self.connection.execute_batch("PRAGMA synchronous = FULL")?;
            let transaction = self.connection.transaction()?;
            transaction.execute("DELETE FROM blocks WHERE NOT sealed", [])?;
            insert(&transaction, &mut std::mem::take(&mut self.unsealed), Some(&self.leaders))?;
            transaction.commit()?;
            self.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        Ok(())
    }

    /// Provisional samples are dropped: the next partition has them. If merging the small blocks
    /// would take it past `max_bytes`, they stay, and `finish` seals each as it does after a crash.
    pub fn close(mut self, max_bytes: u64) -> Result<()> {
        set_provisional(&self.connection, &[])?;
        let file_bytes = files::bytes(&self.path);
        if file_bytes + self.bytes_to_seal(file_bytes) <= max_bytes {
            self.seal()?;
        }
        Ok(())
    }
}

/// A partition is made under another name, so that one without its tables is always damage, and
/// never one that is still being made.
fn create_tables(draft: &Path) -> Result<()> {
    // SQLite gives its other files the same mode.
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft)?;
    let connection = connect(draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database::create_tables(&connection)?;
    Ok(connection.execute_batch("PRAGMA journal_mode = WAL")?)
}

/// With `leaders`, the block is written as a sealed one, with its roll-up by minute.
fn insert(connection: &Connection, block: &mut Block, leaders: Option<&[u32]>) -> Result<()> {
    block.sort_and_merge_rows();
    block.measures.sort_unstable_by_key(|row| (row.kind, row.time));
    block.events.merge_spans();
    let minutes = leaders.map(|leaders| columns::pack(&rollup::by_minute(&block.rows, leaders)));
    connection.execute(
        "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            leaders.is_some(),
            block.window.from,
            block.window.to,
            block.samples() as i64,
            pack(&block.counters)?,
            pack(&block.keys)?,
            minutes.transpose()?,
            pack(&Hashes { of_stacks: block.stack_hashes.clone() })?,
            block.names.pack()?,
            columns::pack(&block.rows)?,
            (!block.measures.is_empty()).then(|| columns::pack(&block.measures)).transpose()?,
            pack(&block.events)?,
        ],
    )?;
    Ok(())
}

#[test]
fn blocks_are_merged_at_the_close_only_if_there_is_room_and_are_sealed_either_way() {
    for (spare_bytes, sealed_blocks) in [(0, 2), (1 << 20, 1)] {
        let folder = tempfile::tempdir().unwrap();
        let mut open = OpenPartition::create(folder.path(), 1, 1 << 20).unwrap();
        for from in [1000, 2000] {
            let mut block = Block { window: Window { from, to: from + 1000 }, ..Block::default() };
            // An empty block would need no room.
            block.keys.salt = 1;
            open.append(block, &[]).unwrap();
        }
        let path = open.path.clone();
        open.close(files::bytes(&path) + spare_bytes).unwrap();
        let finished = super::finish::finish(&path, false).unwrap().unwrap();
        assert_eq!(finished.window, Window { from: 1000, to: 3000 });
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        let counts = connection.query_row("SELECT count(*), sum(sealed) FROM blocks", [], |row| {
            Ok((row.get(0)?, row.get(1)?))
        });
        assert_eq!(counts, Ok((sealed_blocks, sealed_blocks)));
    }
}
