//! The partition that is being written.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::PathBuf, time::Instant};

use anyhow::Result;
use foldhash::HashMap;
use rusqlite::{Connection, OpenFlags, params};

use super::{
    columns,
    database::{APPLICATION_ID, NO_JOURNAL, SCHEMA, connect, set_provisional},
    format,
    format::{Block, Hashes, Row, pack},
    rollup,
};

/// Small blocks are merged into a sealed one when they hold this much.
const SEAL_AFTER_MILLIS: i64 = 60_000;
const SEAL_AFTER_ROWS: usize = 65_536;

pub struct OpenPartition {
    pub path: PathBuf,
    connection: Connection,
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
    pub fn create(path: PathBuf, log_bytes: u64) -> Result<Self> {
        // SQLite gives its other files the same mode.
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let version = format::VERSION;
        let log_pages = log_bytes / 4096;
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
            leaders: vec![],
            first_threads: HashMap::default(),
        })
    }

    pub fn append(&mut self, mut block: Block, provisional: &[Row]) -> Result<()> {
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
            || self.unsealed.rows.len() >= SEAL_AFTER_ROWS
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

    /// Provisional samples are dropped: the next partition has them.
    pub fn close(mut self) -> Result<()> {
        set_provisional(&self.connection, &[])?;
        self.seal()
    }
}

/// With `leaders`, the block is written as a sealed one, with its roll-up by minute.
fn insert(connection: &Connection, block: &mut Block, leaders: Option<&[u32]>) -> Result<()> {
    block.sort_and_merge_rows();
    let minutes = leaders.map(|leaders| columns::pack(&rollup::by_minute(&block.rows, leaders)));
    connection.execute(
        "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            leaders.is_some(),
            block.window.from,
            block.window.to,
            block.samples() as i64,
            pack(&block.counters)?,
            pack(&block.keys)?,
            minutes.transpose()?,
            pack(&Hashes { of_stacks: block.stack_hashes.clone() })?,
            pack(&block.names)?,
            columns::pack(&block.rows)?,
        ],
    )?;
    Ok(())
}
