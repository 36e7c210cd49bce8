//! Sums that stand in for samples where a query needs less. In each, any one thread stands for all
//! that its row adds up.

use anyhow::Result;
use foldhash::HashMap;

use super::{Row, Snapshot};

const MINUTE: i64 = 60_000;
/// A partition is added up in several passes, each for about this many rows, to save memory.
const ROWS_PER_PASS: usize = 400_000;

#[derive(Default)]
struct Sums(HashMap<(i64, u32, u32, u32), (u64, u64)>);

impl Sums {
    fn add(&mut self, row: Row) {
        let sum = self.0.entry((row.time, row.thread, row.stack, row.kind)).or_default();
        *sum = (sum.0.saturating_add(row.count), sum.1.saturating_add(row.weight_ns));
    }

    fn into_rows(self) -> Vec<Row> {
        let row = |((time, thread, stack, kind), (count, weight_ns))| Row {
            time,
            thread,
            stack,
            kind,
            count,
            weight_ns,
            duration_ns: 0,
        };
        let mut rows: Vec<_> = self.0.into_iter().map(row).collect();
        rows.sort_unstable();
        rows
    }
}

/// The CPU time of each process in each minute, from the start of which a row counts. `owners` has
/// the thread that stands for each.
pub fn by_minute(rows: &[Row], owners: &[u32]) -> Vec<Row> {
    let mut sums = Sums::default();
    for row in rows.iter().filter(|row| row.kind == 0) {
        let thread = owners.get(row.thread as usize).copied().unwrap_or(row.thread);
        sums.add(Row { time: row.time - row.time.rem_euclid(MINUTE), thread, stack: 0, ..*row });
    }
    sums.into_rows()
}

/// Calls `put` with parts of two roll-ups of a whole partition: by process, stack and kind, and the
/// same with processes that are alike taken as one.
pub fn by_stack(
    snapshot: &Snapshot,
    mut put: impl FnMut([Vec<Row>; 2]) -> Result<()>,
) -> Result<()> {
    let first_threads = |key: &dyn Fn(u32) -> u64| {
        let (mut firsts, threads) = (HashMap::default(), (0..).zip(&snapshot.threads));
        Vec::from_iter(threads.map(|(thread, it)| *firsts.entry(key(it.0)).or_insert(thread)))
    };
    let of_process = first_threads(&|process| process.into());
    let of_likeness = first_threads(&|process| snapshot.processes[process as usize].program_key());
    let mut rows = 0;
    snapshot.for_each_batch(|batch| {
        rows += batch.len();
        Ok(())
    })?;
    let passes = rows.div_ceil(ROWS_PER_PASS).max(1);
    let stacks_per_pass = snapshot.stack_hashes.len().div_ceil(passes).max(1) as u32;
    for pass in 0..passes as u32 {
        let (mut by_process, mut by_likeness) = (Sums::default(), Sums::default());
        snapshot.for_each_batch(|rows| {
            for row in rows.iter().filter(|row| row.stack / stacks_per_pass == pass) {
                by_process.add(Row { time: 0, thread: of_process[row.thread as usize], ..*row });
            }
            Ok(())
        })?;
        let by_process = by_process.into_rows();
        for row in &by_process {
            by_likeness.add(Row { thread: of_likeness[row.thread as usize], ..*row });
        }
        put([by_process, by_likeness.into_rows()])?;
    }
    Ok(())
}
