//! Roll-ups: sums of samples, for queries that do not need each one.
//!
//! A row has a thread and no process, so a sum over many threads names the first of them.

use anyhow::{Context, Result};
use foldhash::HashMap;
use model::Process;

use super::{
    database::{BY_FLAWS, BY_PROCESS, BY_PROGRAM},
    dictionary::StackAt,
    flaw_classes::first_stacks_by_flaws,
    format::Row,
    snapshot::Snapshot,
};

const MINUTE: i64 = 60_000;
/// A partition is added up in several passes, each for about this many rows, to save memory.
const ROWS_PER_PASS: usize = 400_000;

/// A time, a thread, a stack, a kind and a leaf.
type Key = (i64, u32, u32, u32, u32);

/// Counts and weights.
#[derive(Default)]
struct Sums(HashMap<Key, (u64, u64)>);

impl Sums {
    fn add(&mut self, row: Row) {
        let sum = self.0.entry((row.time, row.thread, row.stack, row.kind, row.leaf)).or_default();
        *sum = (sum.0.saturating_add(row.count), sum.1.saturating_add(row.weight_ns));
    }

    fn into_rows(self) -> Vec<Row> {
        let row = |((time, thread, stack, kind, leaf), (count, weight_ns))| Row {
            time,
            thread,
            stack,
            kind,
            count,
            weight_ns,
            duration_ns: 0,
            leaf,
        };
        let mut rows: Vec<_> = self.0.into_iter().map(row).collect();
        rows.sort_unstable();
        rows
    }
}

/// The CPU time of each process in each minute. A row has the time at which its minute starts.
/// `leaders` gives, for each thread, the first thread of its process.
pub fn by_minute(rows: &[Row], leaders: &[u32]) -> Vec<Row> {
    let mut sums = Sums::default();
    for row in rows.iter().filter(|row| row.kind == 0) {
        let thread = leaders.get(row.thread as usize).copied().unwrap_or(row.thread);
        sums.add(Row {
            time: row.time - row.time.rem_euclid(MINUTE),
            thread,
            stack: 0,
            leaf: 0,
            ..*row
        });
    }
    sums.into_rows()
}

/// Makes the roll-ups of a whole partition, and calls `put` with the name and each part of each. Of
/// the leaf, they keep only which functions were inlined there.
pub fn by_stack(
    snapshot: &Snapshot,
    mut put: impl FnMut(&str, &[Row]) -> Result<()>,
) -> Result<()> {
    let of_process = snapshot.first_threads(|process| process.id);
    let of_program = snapshot.first_threads(Process::program_key);
    let mut rows = 0;
    snapshot.for_each_batch(|batch| {
        rows += batch.len();
        Ok(())
    })?;
    let mut dictionary = snapshot.dictionary()?;
    let first_stacks = first_stacks_by_flaws(&mut dictionary)?;
    let mut by_flaws = Sums::default();
    // Then the same place stands for the same inlined functions throughout.
    dictionary.read_sources(drop)?;
    let mut dictionary = snapshot.has_sources().then_some(dictionary);
    let passes = rows.div_ceil(ROWS_PER_PASS).max(1);
    let stacks_per_pass = snapshot.stack_hashes.len().div_ceil(passes).max(1) as u32;
    for pass in 0..passes as u32 {
        let mut by_process = Sums::default();
        snapshot.for_each_batch(|rows| {
            for row in rows.iter().filter(|row| row.stack / stacks_per_pass == pass) {
                let at = StackAt { stack: row.stack, leaf: row.leaf };
                let leaf =
                    dictionary.as_mut().map_or(Ok(None), |it| it.coarse_leaf(at))?.unwrap_or(0);
                by_process.add(Row {
                    time: 0,
                    thread: of_process[row.thread as usize],
                    leaf,
                    ..*row
                });
            }
            Ok(())
        })?;
        let by_process = by_process.into_rows();
        let mut by_program = Sums::default();
        for row in &by_process {
            by_program.add(Row { thread: of_program[row.thread as usize], ..*row });
            let stack = *first_stacks.get(row.stack as usize).context("a stack has no frames")?;
            by_flaws.add(Row { stack, leaf: 0, ..*row });
        }
        put(BY_PROCESS, &by_process)?;
        put(BY_PROGRAM, &by_program.into_rows())?;
    }
    put(BY_FLAWS, &by_flaws.into_rows())
}
