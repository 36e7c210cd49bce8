//! What a query needs of one partition. It is read in one short transaction and unpacked
//! afterwards, so that a slow client never holds up the writer's checkpoints.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use model::{Build, Counts, Effect, Process, Reason, SampleType, Thread, TimedEvent, Window};
use rusqlite::{Connection, OpenFlags};

use super::{
    columns::Unpacker,
    database,
    dictionary::{Dictionary, Places, StackAt},
    format::{
        CounterRecords, EventRecord, EventRecords, Hashes, Keys, Row, unpack, unpack_into,
        unpacked_len, without_suspends,
    },
    processes::add_processes_and_threads,
    tree::Tree,
};
use crate::{budget, prefetch::BATCH};

/// What a reader needs of the rows. Where less than `Samples` will do, it may get roll-ups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Each sample, with its time and thread.
    Samples,
    /// Sums by process and stack.
    Totals,
    /// Sums by program and stack.
    TotalsByProgram,
    /// Sums by process, in which one stack stands for all that have its flaws.
    TotalsByFlaws,
    /// Sums of CPU time by process and minute.
    Minutes,
    /// Each sample of another type than thread time.
    Measures(SampleType),
    NoRows,
}

/// Which timed events are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Events {
    None,
    Listening,
    All,
}

impl Events {
    fn includes(self, event: &TimedEvent) -> bool {
        self == Self::All || self == Self::Listening && event.listening().is_some()
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub processes: Vec<Process>,
    /// Each with the number of its process.
    pub threads: Vec<(u32, Thread)>,
    /// Empty where the detail has no stacks.
    pub stack_hashes: Vec<u64>,
    /// What went wrong in the window.
    pub counts: Counts,
    /// Stretches of time, each with the samples that were lost somewhere in it. Not cut to the window.
    pub losses: Vec<(Window, u64)>,
    /// The parts of the window in which the daemon was watching.
    pub watched: Vec<Window>,
    /// The sampling period, if waits were recorded.
    pub wait_period: Option<u64>,
    /// If they were asked for, each with the number of its process.
    pub events: Vec<(u32, TimedEvent)>,
    /// Whether the store has applied the filter itself.
    pub is_filtered: bool,
    pub(super) wanted: Window,
    pub(super) has_stacks: bool,
    /// Packed rows, each blob with whether it is a roll-up. The rows of a roll-up have no exact
    /// time, and are read only if they all lie in the window.
    pub(super) samples: Vec<(Vec<u8>, bool)>,
    pub(super) unpacked: Vec<Row>,
    /// Only rows of this kind count.
    only_kind: Option<u32>,
    /// After the partition's own stacks come these, so that a query need not know of leaves.
    pub(super) split_stacks: Vec<StackAt>,
    /// The stack that each row with a leaf has instead of its own, in the order of the rows.
    pub(super) split_rows: Vec<u32>,
    builds: Vec<Arc<Build>>,
    /// Kept for `tree`, if it has been read already.
    pub(super) dictionary: Cell<Option<Dictionary>>,
    /// `None` for a partition, whose tree is read from `path` only if a query asks for it.
    tree: Option<Tree>,
    path: PathBuf,
}

impl Snapshot {
    /// For a store that has itself filtered the rows and cut them to the window. The caller sets
    /// the public fields.
    pub fn of_rows(rows: Vec<Row>, tree: Tree) -> Self {
        Self {
            is_filtered: true,
            wanted: Window::ALL,
            has_stacks: true,
            unpacked: rows,
            tree: Some(tree),
            ..Self::default()
        }
    }

    pub(super) fn read(
        path: &Path,
        connection: &mut Connection,
        wanted: Window,
        detail: Detail,
    ) -> Result<Option<Self>> {
        let transaction = connection.transaction()?;
        let Some(window) = database::window(&transaction)?.filter(|it| it.overlaps(wanted)) else {
            return Ok(None);
        };
        let extras = |name, is_rollup| -> Result<Vec<_>> {
            let blobs = database::extras(&transaction, name)?;
            Ok(blobs.into_iter().map(|blob| (blob, is_rollup)).collect())
        };
        let mut samples = match detail {
            Detail::Totals if wanted.covers(window) => extras(database::BY_PROCESS, true)?,
            Detail::TotalsByProgram if wanted.covers(window) => extras(database::BY_PROGRAM, true)?,
            // A partition of format 1 has only the finer sums.
            Detail::TotalsByFlaws if wanted.covers(window) => {
                match extras(database::BY_FLAWS, true)? {
                    sums if sums.is_empty() => extras(database::BY_PROCESS, true)?,
                    sums => sums,
                }
            }
            Detail::Measures(_) => {
                let blobs = database::optional_column(&transaction, "measures", wanted)?;
                blobs.into_iter().map(|blob| (blob, false)).collect()
            }
            _ => vec![],
        };
        let has_stacks = match detail {
            Detail::Minutes | Detail::NoRows => false,
            Detail::Measures(sample_type) => sample_type.has_stacks() && !samples.is_empty(),
            _ => true,
        };
        let needs_blocks =
            samples.is_empty() && !matches!(detail, Detail::NoRows | Detail::Measures(_));
        if needs_blocks {
            samples = extras(database::PROVISIONAL, false)?;
        }
        let mut keys = Keys::default();
        let mut hashes = Hashes::default();
        let mut counters = CounterRecords::default();
        let mut watched = vec![];

        // SQLite reads a large column only if it is asked for. The last column holds the rows of a block
        // that overlaps the window, and the one before says whether those are its roll-up by minute.
        let mut statement = transaction.prepare(
            "SELECT from_ms, to_ms, tallies, keys, iif(?1, hashes, x''),
                    ?2 AND from_ms >= ?4 AND to_ms <= ?5 AND typeof(minutes) = 'blob',
                    CASE WHEN NOT (?3 AND from_ms < ?5 AND to_ms > ?4) THEN NULL
                         WHEN ?2 AND from_ms >= ?4 AND to_ms <= ?5 THEN coalesce(minutes, samples)
                         ELSE samples END
             FROM blocks ORDER BY id",
        )?;
        let mut blocks = statement.query((
            has_stacks,
            detail == Detail::Minutes,
            needs_blocks,
            wanted.from,
            wanted.to,
        ))?;
        while let Some(block) = blocks.next()? {
            let covered = Window { from: block.get(0)?, to: block.get(1)? };
            if covered.overlaps(wanted) {
                unpack_into(block.get_ref(2)?.as_blob()?, &mut counters)?;
                watched.push(covered.within(wanted));
            }
            unpack_into(block.get_ref(3)?.as_blob()?, &mut keys)?;
            unpack_into(block.get_ref(4)?.as_blob()?, &mut hashes)?;
            let is_rollup = block.get(5)?;
            if let Some(blob) = block.get(6)? {
                samples.push((blob, is_rollup));
            }
        }

        let unpacked = if needs_blocks { long_waits(&keys, window.to)? } else { vec![] };
        let host = std::mem::take(&mut keys.host);
        let mut processes = vec![];
        let mut threads = vec![];
        add_processes_and_threads(&mut keys, &host, &mut processes, &mut threads)?;
        Ok(Some(Self {
            processes,
            threads,
            only_kind: match detail {
                Detail::Measures(sample_type) => Some(sample_type as u32),
                _ => None,
            },
            builds: keys.builds.into_iter().map(|build| Arc::new(build.into())).collect(),
            stack_hashes: hashes.of_stacks,
            counts: counters.within(wanted),
            watched: without_suspends(watched, &counters.entries),
            wanted,
            has_stacks,
            wait_period: Some(keys.wait_period_ns).filter(|&it| it > 0),
            unpacked,
            samples,
            path: path.into(),
            losses: losses(&counters),
            ..Self::default()
        }))
    }

    /// Leaves out those of processes that are newer than the snapshot.
    pub(super) fn read_events(&mut self, connection: &Connection, which: Events) -> Result<()> {
        for blob in database::optional_column(connection, "events", self.wanted)? {
            budget::reserve(8 * unpacked_len(&blob))?;
            for EventRecord { process, event } in unpack::<EventRecords>(&blob)?.entries {
                if which.includes(&event)
                    && event.is_in(self.wanted)
                    && (process as usize) < self.processes.len()
                {
                    self.events.push((process, event));
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_sources(&self) -> bool {
        self.builds.iter().any(|build| build.has_sources)
    }

    /// For each thread, the first one whose process has the same `key`.
    pub(super) fn first_threads(&self, key: fn(&Process) -> u64) -> Vec<u32> {
        let keys = Vec::from_iter(self.processes.iter().map(key));
        let mut firsts = HashMap::default();
        let first = |(thread, (process, _)): (u32, &(u32, Thread))| {
            *firsts.entry(keys[*process as usize]).or_insert(thread)
        };
        (0..).zip(&self.threads).map(first).collect()
    }

    /// Calls `visit` with the rows, batch by batch and cut to the window. Each row's thread and
    /// stack are checked to exist.
    pub fn for_each_batch(&self, mut visit: impl FnMut(&[Row]) -> Result<()>) -> Result<()> {
        let mut unpacker = Unpacker::default();
        let mut batch = Vec::with_capacity(BATCH);
        let mut split_rows = self.split_rows.iter();
        let mut visit = |batch: &mut Vec<Row>, is_rollup: bool| {
            self.prepare(batch, is_rollup)?;
            for (row, &stack) in batch.iter_mut().filter(|row| row.leaf != 0).zip(&mut split_rows) {
                row.stack = stack;
            }
            visit(batch)
        };
        for (blob, is_rollup) in &self.samples {
            let len = unpacker.unpack(blob)?;
            for start in (0..len).step_by(BATCH) {
                unpacker.fill(start..len.min(start + BATCH), &mut batch);
                visit(&mut batch, *is_rollup)?;
            }
        }
        self.unpacked.chunks(BATCH).try_for_each(|rows| {
            rows.clone_into(&mut batch);
            visit(&mut batch, false)
        })
    }

    /// Keeps the rows that are wanted, and checks them.
    fn prepare(&self, rows: &mut Vec<Row>, is_rollup: bool) -> Result<()> {
        if let Some(kind) = self.only_kind {
            rows.retain(|row| row.kind == kind);
        }
        let Window { from, to } = self.wanted;
        let is_inside = |row: &Row| row.duration_ns == 0 && (from..to).contains(&row.time);
        if !is_rollup && !rows.iter().all(is_inside) {
            rows.retain(|row| self.wanted.overlaps(row.span()));
            rows.iter_mut().for_each(|row| *row = row.within(self.wanted));
        }
        let stacks = if self.has_stacks { self.stack_hashes.len() } else { usize::MAX };
        let is_defined =
            |row: &Row| (row.thread as usize) < self.threads.len() && (row.stack as usize) < stacks;
        ensure!(rows.iter().all(is_defined), "a sample has no thread or no stack");
        Ok(())
    }

    /// Names are only ever added, so those that the file has now include all that we need.
    pub(super) fn dictionary(&self) -> Result<Dictionary> {
        if let Some(dictionary) = self.dictionary.take() {
            return Ok(dictionary);
        }
        let connection = database::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Dictionary::read(&connection.context("it was deleted meanwhile")?, self.builds.clone())
    }

    /// A tree whose stacks are these, numbered in this order.
    pub fn tree(&self, stacks: &[u32], places: Places) -> Result<Tree> {
        if let Some(tree) = &self.tree {
            return Ok(tree.only(stacks));
        }
        let own_stacks = self.stack_hashes.len() - self.split_stacks.len();
        let stacks = stacks.iter().map(|&stack| match (stack as usize).checked_sub(own_stacks) {
            Some(index) => self.split_stacks[index],
            None => StackAt { stack, leaf: 0 },
        });
        let mut dictionary = self.dictionary()?;
        budget::reserve(dictionary.memory_needed(stacks.len()))?;
        dictionary.tree(&Vec::from_iter(stacks), places)
    }
}

fn losses(counters: &CounterRecords) -> Vec<(Window, u64)> {
    let is_loss =
        |code| Reason::from_code(code).is_some_and(|reason| reason.effect() == Effect::Lost);
    let losses = counters.entries.iter().filter(|counter| is_loss(counter.reason));
    losses.map(|counter| (Window { from: counter.from, to: counter.to }, counter.count)).collect()
}

/// A row for each long wait. One that has not ended lasts until `end`, the end of the partition.
fn long_waits(keys: &Keys, end: i64) -> Result<Vec<Row>> {
    let mut ends = vec![end; keys.waits.len()];
    for ended in &keys.wait_ends {
        *ends.get_mut(ended.number as usize).context("a wait ends that never began")? = ended.time;
    }
    let waits = keys.waits.iter().zip(ends);
    Ok(waits.filter_map(|(wait, to)| wait.row(Window { from: i64::MIN, to })).collect())
}
