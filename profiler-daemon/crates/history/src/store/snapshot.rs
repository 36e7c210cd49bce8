//! What a query needs of one partition. It is read in one short transaction and unpacked
//! afterwards, so that a slow client never holds up the writer's checkpoints.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use model::{Counts, Effect, Process, Reason, Thread, Window};
use rusqlite::{Connection, OpenFlags};

use super::{
    columns::Unpacker,
    database,
    dictionary::{Tree, add_processes_and_threads},
    format::{
        CounterRecords, Hashes, Keys, Row, unpack, unpack_into, unpacked_len, without_suspends,
    },
};
use crate::budget;

/// Rows are handed on in batches that stay in the cache.
const BATCH_ROWS: usize = 4096;

/// What a reader needs of the rows. Where less than `Samples` will do, it may get roll-ups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Each sample, with its time and thread.
    Samples,
    /// Sums by process and stack.
    Totals,
    /// Sums by program and stack.
    TotalsByProgram,
    /// Sums of CPU time by process and minute.
    Minutes,
    NoRows,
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
    /// Whether the store has applied the filter itself.
    pub is_filtered: bool,
    wanted: Window,
    has_stacks: bool,
    /// Packed rows, each blob with whether it is a roll-up. The rows of a roll-up have no exact
    /// time, and are read only if they all lie in the window.
    samples: Vec<(Vec<u8>, bool)>,
    unpacked: Vec<Row>,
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
            _ => vec![],
        };
        let needs_blocks = samples.is_empty() && detail != Detail::NoRows;
        if needs_blocks {
            samples = extras(database::PROVISIONAL, false)?;
        }
        let has_stacks = !matches!(detail, Detail::Minutes | Detail::NoRows);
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
            is_filtered: false,
            tree: None,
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
        }))
    }

    /// Calls `visit` with the rows, batch by batch and cut to the window. Each row's thread and
    /// stack are checked to exist.
    pub fn for_each_batch(&self, mut visit: impl FnMut(&[Row]) -> Result<()>) -> Result<()> {
        let mut unpacker = Unpacker::default();
        let mut batch = Vec::with_capacity(BATCH_ROWS);
        for (blob, is_rollup) in &self.samples {
            self.visit_rows(unpacker.rows(blob)?, *is_rollup, &mut batch, &mut visit)?;
        }
        self.visit_rows(self.unpacked.iter().copied(), false, &mut batch, &mut visit)
    }

    fn visit_rows(
        &self,
        rows: impl Iterator<Item = Row>,
        is_rollup: bool,
        batch: &mut Vec<Row>,
        visit: &mut impl FnMut(&[Row]) -> Result<()>,
    ) -> Result<()> {
        let stacks = if self.has_stacks { self.stack_hashes.len() } else { usize::MAX };
        batch.clear();
        for row in rows.filter(|row| is_rollup || self.wanted.overlaps(row.span())) {
            let is_defined =
                (row.thread as usize) < self.threads.len() && (row.stack as usize) < stacks;
            ensure!(is_defined, "a sample has no thread or no stack");
            batch.push(row.within(self.wanted));
            if batch.len() == BATCH_ROWS {
                visit(batch)?;
                batch.clear();
            }
        }
        visit(batch)
    }

    /// Names are only ever added, so those that the file has now include all that we need.
    pub fn tree(&self) -> Result<Cow<'_, Tree>> {
        if let Some(tree) = &self.tree {
            return Ok(Cow::Borrowed(tree));
        }
        let connection = database::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let connection = connection.context("it was deleted meanwhile")?;
        let mut statement = connection.prepare("SELECT names FROM blocks ORDER BY id")?;
        let mut blocks = statement.query([])?;
        let mut tree = Tree::default();
        while let Some(block) = blocks.next()? {
            let blob = block.get_ref(0)?.as_blob()?;
            budget::reserve(12 * unpacked_len(blob))?;
            tree.extend(unpack(blob)?)?;
        }
        ensure!(tree.leaves.len() >= self.stack_hashes.len(), "a stack has no frames");
        Ok(Cow::Owned(tree))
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
