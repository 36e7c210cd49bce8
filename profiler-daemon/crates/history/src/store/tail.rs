//! Reads a data folder's sealed blocks in order, for shipping. They never change, so a block that is
//! read twice gives the same rows under the same id.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use model::{Frame, Labels, Process, Thread, Window, label};
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    columns::Unpacker,
    damage, database,
    database::UnknownFormat,
    dictionary::{Dictionary, Places, StackAt},
    files,
    format::{
        CounterRecord, CounterRecords, EventRecord, EventRecords, Keys, Row, WaitRecord, unpack,
    },
    processes::add_processes_and_threads,
    tree::Tree,
};

/// A batch takes no further block once it has this many rows, or this many blocks.
const BATCH_ROWS: usize = 50_000;
const BATCH_BLOCKS: usize = 400;

/// A place in a data folder: all blocks up to and including this one have been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub partition: u64,
    pub block: i64,
}

impl Position {
    pub fn end_of(partition: u64) -> Self {
        Self { partition, block: i64::MAX }
    }

    /// The last block of `partition` that has been read.
    fn block_in(self, partition: u64) -> i64 {
        match partition.cmp(&self.partition) {
            std::cmp::Ordering::Less => i64::MAX,
            std::cmp::Ordering::Equal => self.block,
            std::cmp::Ordering::Greater => 0,
        }
    }
}

#[derive(Default)]
pub struct SealedBlock {
    /// Differs between all blocks of all hosts.
    pub id: u64,
    pub window: Window,
    /// Whether the daemon was watching throughout `window`.
    pub was_watched: bool,
    /// They include the part of each long wait that lies in the block. Each row's thread and stack
    /// are checked to exist.
    pub rows: Vec<Row>,
    /// Samples of other types than thread time, checked likewise.
    pub measures: Vec<Row>,
    /// The process of each is checked to exist.
    pub events: Vec<EventRecord>,
    pub counters: Vec<CounterRecord>,
    /// The sampling period, if waits were recorded.
    pub wait_period: Option<u64>,
}

/// Blocks of one partition, and what their rows refer to.
#[derive(Default)]
pub struct Batch {
    /// `host`, and the values of `--label`. Each process has them too.
    pub host: Labels,
    pub processes: Vec<Process>,
    /// Each with the number of its process.
    pub threads: Vec<(u32, Thread)>,
    /// The stacks of the rows, each with the exact place in its last function, and their coarse ones.
    pub tree: Tree,
    /// For each stack of a row, one that has only as much of that place as tells which functions are
    /// inlined there. Sums of these merge well.
    pub coarse_stacks: Vec<u32>,
    /// The frames whose sources came with these blocks. Their samples may have been in earlier ones.
    pub new_sources: Vec<Frame>,
    pub blocks: Vec<SealedBlock>,
    /// The position after the last block.
    pub end: Position,
    /// The partition's random number, which goes into the ids of its blocks.
    pub salt: u64,
}

impl Batch {
    pub fn samples(&self) -> u64 {
        self.blocks.iter().flat_map(|block| &block.rows).map(|row| row.count).sum()
    }

    pub fn block_id(&self, position: Position, window: Window) -> u64 {
        let host = self.host.get(label::HOST).map_or("", String::as_str);
        let Position { partition, block } = position;
        let Window { from, to } = window;
        xxh3_64(format!("{partition} {block} {from} {to} {host} {}", self.salt).as_bytes())
    }
}

/// The partition that could not be read.
#[derive(Debug)]
pub struct Unreadable {
    pub partition: u64,
    pub path: PathBuf,
    /// Whether it is damaged and no longer written, so that trying again cannot help.
    pub is_lost: bool,
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "cannot read {}", self.path.display())
    }
}

pub struct Tail {
    folder: PathBuf,
    /// The host's labels, for partitions that do not hold them.
    host: Labels,
    /// Its processes and threads are kept from one read to the next, up to `batch.end`.
    batch: Batch,
    dictionary: Dictionary,
    /// For each row of the batch, its coarse leaf as far as that was known in its own block.
    coarse_leaves: Vec<u32>,
    /// The long waits that go on, by number.
    waits: BTreeMap<u32, WaitRecord>,
    wait_count: u32,
    /// The time up to which those waits have been put in a block.
    waits_until: i64,
}

impl Tail {
    pub fn new(folder: &Path, host: Labels) -> Self {
        Self {
            folder: folder.into(),
            host,
            batch: Batch::default(),
            dictionary: Dictionary::default(),
            coarse_leaves: vec![],
            waits: BTreeMap::new(),
            wait_count: 0,
            waits_until: 0,
        }
    }

    /// What follows `position`, if anything. At the end of a partition it may hold no block.
    pub fn read(&mut self, position: Position) -> Result<Option<&Batch>> {
        self.batch.blocks = vec![];
        self.batch.new_sources = vec![];
        let files = files::list(&self.folder).context("cannot read the data folder")?;
        let mut ahead = files.into_iter().filter(|it| position.block_in(it.0) < i64::MAX);
        let Some((partition, path)) = ahead.next() else { return Ok(None) };
        let start = Position { partition, block: position.block_in(partition) };
        if self.batch.end != start {
            self.start_over(partition);
        }
        let is_newest = ahead.next().is_none();
        if let Err(error) =
            self.read_blocks(&path, start.block, is_newest).and_then(|()| self.make_tree())
        {
            self.start_over(0);
            damage::suspect(&path);
            let is_lost = !is_newest && (damage::is_damage(&error) || error.is::<UnknownFormat>());
            return Err(error.context(Unreadable { partition, path, is_lost }));
        }
        Ok((self.batch.end.block > start.block).then_some(&self.batch))
    }

    fn start_over(&mut self, partition: u64) {
        *self = Self::new(&self.folder, self.host.clone());
        self.batch.end.partition = partition;
        self.batch.host = self.host.clone();
    }

    /// The blocks up to `shipped` only add to the dictionaries.
    fn read_blocks(&mut self, path: &Path, shipped: i64, is_newest: bool) -> Result<()> {
        let end = Position::end_of(self.batch.end.partition);
        let Some(mut connection) = database::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)? else {
            if !is_newest {
                self.batch.end = end;
            }
            return Ok(());
        };
        let transaction = connection.transaction()?;
        let version = database::version(&transaction)?;
        let is_finished = database::is_finished(&transaction)?;
        // On a full disk a partition may stay unfinished, but it gets no more blocks.
        let is_final = is_finished || !is_newest;
        let of_runtimes =
            if version == 1 { "NULL, x''" } else { "iif(id > ?3, measures, NULL), events" };
        let mut statement = transaction.prepare(&format!(
            "SELECT id, from_ms, to_ms, keys, names, tallies, iif(id > ?3, samples, NULL), {of_runtimes}
             FROM blocks WHERE id > ?1 AND (sealed OR ?2) ORDER BY id"
        ))?;
        let mut blocks = statement.query((self.batch.end.block, is_final, shipped))?;
        let mut rows = 0;
        while let Some(block) = blocks.next()? {
            if rows >= BATCH_ROWS || self.batch.blocks.len() >= BATCH_BLOCKS {
                return Ok(());
            }
            let blob = |column| anyhow::Ok(block.get_ref(column)?.as_blob()?);
            let window = Window { from: block.get(1)?, to: block.get(2)? };
            let mut keys: Keys = unpack(blob(3)?)?;
            let batch = &mut self.batch;
            batch.end.block = block.get(0)?;
            batch.salt |= keys.salt;
            if !keys.host.is_empty() {
                batch.host = std::mem::take(&mut keys.host);
            }
            add_processes_and_threads(
                &mut keys,
                &batch.host,
                &mut batch.processes,
                &mut batch.threads,
            )?;
            self.dictionary
                .builds
                .extend(keys.builds.drain(..).map(|build| Arc::new(build.into())));
            self.dictionary.extend(blob(4)?, version)?;
            let mut new_sources = vec![];
            self.dictionary.read_sources(|site| new_sources.push(site))?;
            let waits = self.long_waits(&keys, window.to);
            if self.batch.end.block > shipped {
                let block = SealedBlock {
                    rows: Unpacker::default().rows(blob(6)?)?.into_iter().chain(waits).collect(),
                    measures: match block.get_ref(7)?.as_blob_or_null()? {
                        Some(measures) => Unpacker::default().rows(measures)?,
                        None => vec![],
                    },
                    events: unpack::<EventRecords>(blob(8)?)?.entries,
                    counters: unpack::<CounterRecords>(blob(5)?)?.entries,
                    wait_period: Some(keys.wait_period_ns).filter(|&it| it > 0),
                    was_watched: true,
                    window,
                    id: 0,
                };
                let new_sources = self.dictionary.frames(&new_sources)?;
                rows += block.rows.len()
                    + block.measures.len()
                    + block.events.len()
                    + new_sources.len();
                self.batch.new_sources.extend(new_sources);
                self.add(block)?;
            }
        }
        if is_final {
            self.batch.end = end;
        }
        if is_finished {
            self.add_provisional(&transaction)?;
        }
        Ok(())
    }

    /// Adds the provisional samples that a crash left behind, as a block of their own.
    fn add_provisional(&mut self, connection: &Connection) -> Result<()> {
        let mut rows = vec![];
        for blob in database::extras(connection, database::PROVISIONAL)? {
            rows.extend(Unpacker::default().rows(&blob)?);
        }
        let window = rows.iter().map(Row::span).reduce(Window::union);
        window.map_or(Ok(()), |window| {
            self.add(SealedBlock { window, rows, ..SealedBlock::default() })
        })
    }

    fn add(&mut self, block: SealedBlock) -> Result<()> {
        let threads = self.batch.threads.len();
        let is_defined = |row: &Row| {
            (row.thread as usize) < threads && row.stack < self.dictionary.stack_count()
        };
        let rows = || block.rows.iter().chain(&block.measures);
        ensure!(rows().all(is_defined), "a sample has no thread or no stack");
        let has_process = |it: &EventRecord| (it.process as usize) < self.batch.processes.len();
        ensure!(block.events.iter().all(has_process), "an event has no process");
        for row in rows() {
            self.coarse_leaves.push(
                self.dictionary
                    .coarse_leaf(StackAt { stack: row.stack, leaf: row.leaf })?
                    .unwrap_or(0),
            );
        }
        let id = self.batch.block_id(self.batch.end, block.window);
        self.batch.blocks.push(SealedBlock { id, ..block });
        Ok(())
    }

    /// Gives the rows the numbers that their stacks have in a tree of only those. The numbers keep
    /// their order, so that a block comes out alike in whichever batch it is.
    fn make_tree(&mut self) -> Result<()> {
        let rows = self
            .batch
            .blocks
            .iter_mut()
            .flat_map(|block| block.rows.iter_mut().chain(&mut block.measures));
        let mut rows = Vec::from_iter(rows.zip(std::mem::take(&mut self.coarse_leaves)));
        let key = |(row, coarse_leaf): &(&mut Row, u32)| (row.stack, *coarse_leaf, row.leaf);
        rows.sort_unstable_by_key(key);
        let mut stacks = vec![];
        self.batch.coarse_stacks.clear();
        for alike in rows.chunk_by_mut(|a, b| (a.0.stack, a.1) == (b.0.stack, b.1)) {
            let coarse = StackAt { stack: alike[0].0.stack, leaf: alike[0].1 };
            let coarse_number = stacks.len() as u32;
            stacks.push(coarse);
            for (row, _) in alike {
                let exact = StackAt { leaf: row.leaf, ..coarse };
                if stacks.last() != Some(&exact) {
                    stacks.push(exact);
                }
                row.stack = stacks.len() as u32 - 1;
            }
            self.batch.coarse_stacks.resize(stacks.len(), coarse_number);
        }
        self.batch.tree = self.dictionary.tree(&stacks, Places::All)?;
        Ok(())
    }

    /// The parts of long waits that a block with these keys, and this end, adds.
    fn long_waits(&mut self, keys: &Keys, end: i64) -> Vec<Row> {
        self.waits_until = self.waits_until.max(end);
        self.waits.extend((self.wait_count..).zip(keys.waits.iter().cloned()));
        self.wait_count += keys.waits.len() as u32;
        let until = |to| Window { from: i64::MIN, to };
        let ended = keys.wait_ends.iter();
        let mut rows: Vec<_> =
            ended.filter_map(|it| self.waits.remove(&it.number)?.row(until(it.time))).collect();
        for wait in self.waits.values_mut() {
            rows.extend(wait.row(until(self.waits_until)));
            wait.time = wait.time.max(self.waits_until);
        }
        rows
    }
}

/// The time span and the number of a partition's samples that come after `position`.
pub fn unread_samples(
    position: Position,
    partition: u64,
    path: &Path,
) -> Result<Option<(Window, u64)>> {
    let block = position.block_in(partition);
    if block == i64::MAX {
        return Ok(None);
    }
    let Some(connection) = database::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)? else {
        return Ok(None);
    };
    let sql =
        "SELECT min(from_ms), max(to_ms), coalesce(sum(sample_count), 0) FROM blocks WHERE id > ?";
    let (from, to, samples): (Option<i64>, Option<i64>, i64) =
        connection.query_row(sql, [block], |row| row.try_into())?;
    let mut window = from.zip(to).map(|(from, to)| Window { from, to });
    let mut samples = samples as u64;
    for blob in database::extras(&connection, database::PROVISIONAL)? {
        for row in Unpacker::default().rows(&blob)? {
            window = Some(window.map_or(row.span(), |it| it.union(row.span())));
            samples = samples.saturating_add(row.count);
        }
    }
    Ok(window.map(|window| (window, samples)))
}
