//! What a query needs of one partition. It is read in one short transaction and unpacked
//! afterwards, so that a slow client never holds up the writer's checkpoints.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags};

use super::{
    Row,
    columns::Unpacker,
    format::{FrameRecord, Hashes, Keys, Names, Tallies, WaitRecord, unpack_into},
    partition,
};
use crate::profile::{Counts, Effect, Frame, Node, Process, Reason, Thread, Window};

/// Rows are handed on in batches that stay in the cache.
const BATCH_ROWS: usize = 4096;

/// What a reader needs of the rows. Where less than `Samples` will do, it may get roll-ups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Each sample, with its time and thread.
    Samples,
    /// Process and stack.
    Totals,
    /// Stack, and a process of the same likeness.
    TotalsByLikeness,
    /// Process and minute, of CPU time alone.
    Minutes,
    NoRows,
}

pub struct Tree {
    frames: Vec<FrameRecord>,
    pub nodes: Vec<Node>,
    /// The node at which each stack ends.
    pub leaves: Vec<u32>,
}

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
    /// What the blocks that overlap the window cover.
    pub watched: Vec<Window>,
    /// The sampling period, if waits were recorded.
    pub wait_period: Option<u64>,
    wanted: Window,
    has_stacks: bool,
    /// Each with whether it is a roll-up, whose rows all count.
    samples: Vec<(Vec<u8>, bool)>,
    long_waits: Vec<Row>,
    path: PathBuf,
}

impl Snapshot {
    pub(super) fn read(
        path: &Path,
        connection: &mut Connection,
        wanted: Window,
        detail: Detail,
    ) -> Result<Option<Self>> {
        let transaction = connection.transaction()?;
        let Some(window) = partition::window(&transaction)?.filter(|it| it.overlaps(wanted)) else {
            return Ok(None);
        };
        let extras = |name: &str, is_rollup| -> Result<Vec<_>> {
            let mut statement = transaction.prepare("SELECT samples FROM extras WHERE name = ?")?;
            let blobs = statement.query_map([name], |row| Ok((row.get(0)?, is_rollup)))?;
            Ok(blobs.collect::<Result<_, _>>()?)
        };
        let mut samples = match detail {
            Detail::Totals if wanted.covers(window) => extras(partition::BY_PROCESS, true)?,
            Detail::TotalsByLikeness if wanted.covers(window) => {
                extras(partition::BY_LIKENESS, true)?
            }
            _ => vec![],
        };
        let needs_blocks = samples.is_empty() && detail != Detail::NoRows;
        if needs_blocks {
            samples = extras(partition::PROVISIONAL, false)?;
        }
        let has_stacks = !matches!(detail, Detail::Minutes | Detail::NoRows);
        let (mut keys, mut hashes, mut tallies, mut watched) =
            (Keys::default(), Hashes::default(), Tallies::default(), vec![]);

        // SQLite reads a large column only if it is asked for.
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
                unpack_into(block.get_ref(2)?.as_blob()?, &mut tallies)?;
                watched.push(covered.within(wanted));
            }
            unpack_into(block.get_ref(3)?.as_blob()?, &mut keys)?;
            unpack_into(block.get_ref(4)?.as_blob()?, &mut hashes)?;
            samples.extend(block.get::<_, Option<Vec<u8>>>(6)?.zip(block.get(5)?));
        }

        let long_waits = if needs_blocks { long_waits(&keys, window.to)? } else { vec![] };
        let mut processes = vec![];
        for it in keys.processes {
            let process = Process {
                id: it.id,
                pid: it.pid,
                ns_pid: it.ns_pid,
                name: it.name,
                labels: it.labels,
                advice: it.advice,
            };
            match it.number as usize {
                number if number == processes.len() => processes.push(process),
                number => {
                    *processes.get_mut(number).context("a process is out of order")? = process
                }
            }
        }
        ensure!(
            keys.threads.iter().all(|it| (it.process as usize) < processes.len()),
            "a thread has no process"
        );
        let threads = keys
            .threads
            .into_iter()
            .map(|it| (it.process, Thread { tid: it.tid, ns_tid: it.ns_tid, name: it.name }));
        Ok(Some(Self {
            processes,
            threads: threads.collect(),
            stack_hashes: hashes.of_stacks,
            counts: tallies.within(wanted),
            watched,
            wanted,
            has_stacks,
            wait_period: Some(keys.wait_period_ns).filter(|&it| it > 0),
            long_waits,
            samples,
            path: path.into(),
            losses: (tallies.entries.iter())
                .filter(|it| {
                    Reason::from_code(it.reason).is_some_and(|it| it.effect() == Effect::Lost)
                })
                .map(|it| (Window { from: it.from, to: it.to }, it.count))
                .collect(),
        }))
    }

    /// Calls `visit` with the rows, batch by batch and cut to the window. Their numbers are in range.
    pub fn each_block(&self, mut visit: impl FnMut(&[Row]) -> Result<()>) -> Result<()> {
        let (mut unpacker, mut batch) = (Unpacker::default(), Vec::with_capacity(BATCH_ROWS));
        for (blob, is_rollup) in &self.samples {
            self.each_batch(unpacker.rows(blob)?, *is_rollup, &mut batch, &mut visit)?;
        }
        self.each_batch(self.long_waits.iter().copied(), false, &mut batch, &mut visit)
    }

    fn each_batch(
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
    pub fn tree(&self) -> Result<Tree> {
        let connection = partition::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let connection = connection.context("it was deleted meanwhile")?;
        let mut statement = connection.prepare("SELECT names FROM blocks ORDER BY id")?;
        let (mut blocks, mut names) = (statement.query([])?, Names::default());
        while let Some(block) = blocks.next()? {
            unpack_into(block.get_ref(0)?.as_blob()?, &mut names)?;
        }
        let frames = names.frames;
        let mut nodes = Vec::with_capacity(names.node_frames.len() + 1);
        nodes.push(Node::default());
        let mut leaves = Vec::with_capacity(names.branch_parents.len());
        let mut node_frames =
            names.node_frames.iter().filter(|&&frame| (frame as usize) < frames.len());
        for (&(mut parent), &length) in names.branch_parents.iter().zip(&names.branch_lengths) {
            ensure!((parent as usize) < nodes.len(), "a stack has no parent");
            for _ in 0..length {
                nodes.push(Node {
                    parent,
                    frame: *node_frames.next().context("a stack lacks a frame")?,
                });
                parent = nodes.len() as u32 - 1;
            }
            leaves.push(parent);
        }
        ensure!(leaves.len() >= self.stack_hashes.len(), "a stack has no frames");
        Ok(Tree { frames, nodes, leaves })
    }
}

/// `end` is that of the partition.
fn long_waits(keys: &Keys, end: i64) -> Result<Vec<Row>> {
    let mut ends = vec![end; keys.waits.len()];
    for it in &keys.wait_ends {
        *ends.get_mut(it.number as usize).context("a wait ends that never began")? = it.time;
    }
    let rows =
        keys.waits.iter().zip(ends).filter(|(wait, end)| wait.time < *end).map(|(wait, end)| {
            let nanos = end.abs_diff(wait.time).saturating_mul(1_000_000);
            let WaitRecord { thread, stack, kind, time } = *wait;
            Row { time, thread, stack, kind, count: 0, weight_ns: nanos, duration_ns: nanos }
        });
    Ok(rows.collect())
}

impl Tree {
    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    pub fn frame(&self, number: u32) -> Frame {
        let it = &self.frames[number as usize];
        Frame::new(it.kind(), &it.name, &it.module, Reason::from_code(it.flaw))
    }

    /// The numbers of a stack's frames, leaf first.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = u32> {
        Node::path(&self.nodes, self.leaves[stack as usize])
    }
}
