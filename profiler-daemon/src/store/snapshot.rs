//! What a query needs of one partition. It is read in one short transaction and unpacked
//! afterwards, so that a slow client never holds up the writer's checkpoints.

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension};

use super::{
    Row,
    format::{Columns, Keys, Names, Tallies, WaitRecord, unpack, unpack_into},
    partition,
};
use crate::profile::{Counts, Effect, Frame, Process, Reason, Thread, Window};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Each sample, with its time and thread.
    Samples,
    /// A roll-up will do where the window holds the whole partition.
    Totals,
}

/// A node of a prefix tree. Node 0 is the root, and parents come before their children.
#[derive(Clone, Copy, Default)]
pub struct Node {
    pub parent: u32,
    pub frame: u32,
}

pub struct Tree {
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    /// The node at which each stack ends.
    pub leaves: Vec<u32>,
}

pub struct Snapshot {
    pub processes: Vec<Process>,
    /// Each with the number of its process.
    pub threads: Vec<(u32, Thread)>,
    pub stack_hashes: Vec<u64>,
    /// What went wrong in the window.
    pub counts: Counts,
    /// Stretches of time, each with the samples that were lost somewhere in it. Not cut to the window.
    pub losses: Vec<(Window, u64)>,
    /// What the blocks that overlap the window cover.
    pub watched: Vec<Window>,
    /// The sampling period, if waits were recorded.
    pub wait_period: Option<u64>,
    /// Rows must lie in this window, unless they are a roll-up.
    wanted: Option<Window>,
    samples: Vec<Vec<u8>>,
    long_waits: Vec<Row>,
    names: Vec<Vec<u8>>,
}

impl Snapshot {
    pub(super) fn read(
        connection: &mut Connection,
        wanted: Window,
        detail: Detail,
    ) -> Result<Option<Self>> {
        let transaction = connection.transaction()?;
        let Some(window) = partition::window(&transaction)?.filter(|it| it.overlaps(wanted)) else {
            return Ok(None);
        };
        let extra = |name: &str| {
            let sql = "SELECT samples FROM extras WHERE name = ?";
            transaction.query_row(sql, [name], |row| row.get::<_, Vec<u8>>(0)).optional()
        };
        let rollup =
            if detail == Detail::Totals && wanted.covers(window) { extra("rollup")? } else { None };
        let is_rollup = rollup.is_some();
        let mut samples = Vec::from_iter(if is_rollup { rollup } else { extra("provisional")? });
        let (mut keys, mut tallies, mut names, mut watched) =
            (Keys::default(), Tallies::default(), vec![], vec![]);

        let mut statement = transaction.prepare(
            "SELECT from_ms, to_ms, tallies, keys, names, iif(?1 AND from_ms < ?3 AND to_ms > ?2, samples, NULL)
             FROM blocks ORDER BY id",
        )?;
        let mut blocks = statement.query((!is_rollup, wanted.from, wanted.to))?;
        while let Some(block) = blocks.next()? {
            let covered = Window { from: block.get(0)?, to: block.get(1)? };
            if covered.overlaps(wanted) {
                unpack_into(block.get_ref(2)?.as_blob()?, &mut tallies)?;
                watched.push(covered.within(wanted));
            }
            unpack_into(block.get_ref(3)?.as_blob()?, &mut keys)?;
            names.push(block.get(4)?);
            samples.extend(block.get::<_, Option<Vec<u8>>>(5)?);
        }

        let long_waits = if is_rollup { vec![] } else { long_waits(&keys, window.to)? };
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
            stack_hashes: keys.stack_hashes,
            counts: tallies.within(wanted),
            watched,
            wanted: (!is_rollup).then_some(wanted),
            wait_period: Some(keys.wait_period_ns).filter(|&it| it > 0),
            long_waits,
            samples,
            names,
            losses: (tallies.entries.iter())
                .filter(|it| {
                    Reason::from_code(it.reason).is_some_and(|it| it.effect() == Effect::Lost)
                })
                .map(|it| (Window { from: it.from, to: it.to }, it.count))
                .collect(),
        }))
    }

    /// Calls `visit` with the rows of each block, cut to the window. Their numbers are in range.
    pub fn each_block(&self, mut visit: impl FnMut(&[Row]) -> Result<()>) -> Result<()> {
        let mut rows = vec![];
        for blob in &self.samples {
            self.select(unpack::<Columns>(blob)?.rows()?, &mut rows)?;
            visit(&rows)?;
        }
        self.select(self.long_waits.iter().copied(), &mut rows)?;
        visit(&rows)
    }

    fn select(&self, all: impl Iterator<Item = Row>, rows: &mut Vec<Row>) -> Result<()> {
        rows.clear();
        match self.wanted {
            Some(window) => rows.extend(
                all.filter(|row| window.overlaps(row.span())).map(|row| row.within(window)),
            ),
            None => rows.extend(all),
        }
        let is_defined = |row: &Row| {
            (row.thread as usize) < self.threads.len()
                && (row.stack as usize) < self.stack_hashes.len()
        };
        ensure!(rows.iter().all(is_defined), "a sample has no thread or no stack");
        Ok(())
    }

    pub fn tree(&self) -> Result<Tree> {
        let mut names = Names::default();
        self.names.iter().try_for_each(|blob| unpack_into(blob, &mut names))?;
        let frames: Vec<_> = (names.frames.iter())
            .map(|it| Frame::new(it.kind(), &it.name, &it.module, Reason::from_code(it.flaw)))
            .collect();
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
        ensure!(leaves.len() == self.stack_hashes.len(), "a stack has no frames");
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
    /// The numbers of a stack's frames, leaf first.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = u32> {
        Node::path(&self.nodes, self.leaves[stack as usize])
    }
}

impl Node {
    /// The frames from `node` up to the root.
    pub fn path(nodes: &[Self], node: u32) -> impl Iterator<Item = u32> {
        let ancestors =
            std::iter::successors(Some(node), |&node| Some(nodes[node as usize].parent));
        ancestors.take_while(|&node| node != 0).map(|node| nodes[node as usize].frame)
    }
}
