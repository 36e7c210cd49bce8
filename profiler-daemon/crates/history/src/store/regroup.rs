//! Fits the rows of a snapshot to a query: tells stacks apart by their leaves, and adds up the samples
//! of a partition whose roll-ups cannot be used, so that the query reads them only once.

use anyhow::{Context, Result};
use foldhash::HashMap;
use model::{Process, stack_hash};

use super::{
    dictionary::{Dictionary, StackAt},
    flaw_classes::first_stacks_by_flaws,
    format::Row,
    snapshot::Snapshot,
};
use crate::{budget, prefetch::prefetch};

/// Fewer bytes of samples are not worth adding up.
const MANY_SAMPLE_BYTES: usize = 256 << 10;

/// Makes a stack of its own of each pair of stack and leaf.
struct Splitter {
    /// With one, leaves that have the same inlined functions are merged, as they are in roll-ups.
    dictionary: Option<Dictionary>,
    own_stacks: usize,
    stacks: Vec<StackAt>,
    numbers: HashMap<StackAt, u32>,
}

impl Splitter {
    /// Adds the stack of each row to `stacks`.
    fn split<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a Row>,
        stacks: &mut Vec<u32>,
    ) -> Result<()> {
        let mut places =
            Vec::from_iter(rows.map(|row| StackAt { stack: row.stack, leaf: row.leaf }));
        if let Some(dictionary) = &mut self.dictionary {
            // A leaf with no source stays, so that the query can say that one is missing.
            dictionary.coarsen_leaves(&mut places)?;
        }
        let is_short = |len: usize, capacity: usize| len + places.len() > capacity;
        if is_short(self.numbers.len(), self.numbers.capacity())
            || is_short(stacks.len(), stacks.capacity())
        {
            budget::reserve(80 * (self.numbers.capacity() + places.len()) + 8 * stacks.len())?;
            self.numbers.reserve(places.len());
        }
        let number = |at: StackAt| match at.leaf {
            0 => at.stack,
            _ => *self.numbers.entry(at).or_insert_with(|| {
                self.stacks.push(at);
                (self.own_stacks + self.stacks.len() - 1) as u32
            }),
        };
        stacks.extend(places.into_iter().map(number));
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    thread: u32,
    kind: u32,
    count: u64,
    weight_ns: u64,
}

impl Snapshot {
    fn sample_bytes(&self) -> usize {
        self.samples.iter().filter(|(_, is_rollup)| !is_rollup).map(|(blob, _)| blob.len()).sum()
    }

    pub(super) fn has_many_samples(&self) -> bool {
        self.sample_bytes() > MANY_SAMPLE_BYTES
    }

    fn reserved_dictionary(&self) -> Result<Dictionary> {
        let dictionary = self.dictionary()?;
        budget::reserve(dictionary.memory_needed(self.stack_hashes.len()))?;
        Ok(dictionary)
    }

    fn splitter(&self, is_exact: bool) -> Result<Splitter> {
        let must_merge = !is_exact && self.sample_bytes() > 0;
        Ok(Splitter {
            dictionary: must_merge.then(|| self.reserved_dictionary()).transpose()?,
            own_stacks: self.stack_hashes.len(),
            stacks: vec![],
            numbers: HashMap::default(),
        })
    }

    fn add_split_stacks(&mut self, Splitter { dictionary, stacks, .. }: Splitter) {
        for at in &stacks {
            let parts = [self.stack_hashes[at.stack as usize], at.leaf.into()];
            self.stack_hashes.push(stack_hash(parts.into_iter()));
        }
        self.split_stacks = stacks;
        self.dictionary = dictionary.into();
    }

    /// Unless `is_exact`, leaves with the same inlined functions are merged.
    pub(super) fn split_stacks_by_leaf(&mut self, is_exact: bool) -> Result<()> {
        if !self.has_stacks {
            return Ok(());
        }
        let mut splitter = self.splitter(is_exact)?;
        let mut split_rows = vec![];
        self.for_each_batch(|rows| {
            splitter.split(rows.iter().filter(|row| row.leaf != 0), &mut split_rows)
        })?;
        self.split_rows = split_rows;
        self.add_split_stacks(splitter);
        Ok(())
    }

    /// Gives the rows that the roll-up by program would have for the window.
    pub(super) fn sum_by_program(&mut self, wants_inlined: bool) -> Result<()> {
        if !wants_inlined {
            return self.sum(Process::program_key, |rows, stacks| {
                stacks.extend(rows.iter().map(|row| row.stack));
                Ok(())
            });
        }
        let mut splitter = self.splitter(false)?;
        self.sum(Process::program_key, |rows, stacks| splitter.split(rows.iter(), stacks))?;
        self.add_split_stacks(splitter);
        Ok(())
    }

    /// Gives the rows that the roll-up by flaws would have for the window.
    pub(super) fn sum_by_flaws(&mut self) -> Result<()> {
        let mut dictionary = self.reserved_dictionary()?;
        let first_stacks = first_stacks_by_flaws(&mut dictionary)?;
        self.dictionary = Some(dictionary).into();
        self.sum(
            |process| process.id,
            |rows, stacks| {
                for row in rows {
                    stacks.push(
                        *first_stacks.get(row.stack as usize).context("a stack has no frames")?,
                    );
                }
                Ok(())
            },
        )
    }

    /// Replaces the rows with their sums by the `key` of their process, their stack and their kind.
    /// `add_stacks` lists the stacks under which some rows count.
    fn sum(
        &mut self,
        key: fn(&Process) -> u64,
        mut add_stacks: impl FnMut(&[Row], &mut Vec<u32>) -> Result<()>,
    ) -> Result<()> {
        let first_threads = self.first_threads(key);
        // Most stacks have only one sum, so the first of each is in a list, which needs no hashing.
        let mut firsts: Vec<Sum> = vec![];
        let mut others = HashMap::<_, Sum>::default();
        let mut stacks = vec![];
        self.for_each_batch(|rows| {
            stacks.clear();
            add_stacks(rows, &mut stacks)?;
            let len = stacks.iter().max().map_or(0, |&last| last as usize + 1);
            if len > firsts.capacity() || others.len() + rows.len() > others.capacity() {
                budget::reserve(150 * len + 200 * others.capacity())?;
                others.reserve(rows.len());
            }
            firsts.resize(firsts.len().max(len), Sum::default());
            prefetch(stacks.iter().map(|&stack| firsts[stack as usize]));
            for (row, &stack) in rows.iter().zip(&stacks) {
                let (thread, kind) = (first_threads[row.thread as usize], row.kind);
                let mut sum = &mut firsts[stack as usize];
                if (sum.thread, sum.kind) != (thread, kind) && !sum.is_empty() {
                    sum = others.entry((stack, thread, kind)).or_default();
                }
                let count = sum.count.saturating_add(row.count);
                let weight_ns = sum.weight_ns.saturating_add(row.weight_ns);
                *sum = Sum { thread, kind, count, weight_ns };
            }
            Ok(())
        })?;
        let others = others.into_iter().map(|((stack, ..), sum)| (stack, sum));
        let sums = (0..).zip(firsts).chain(others).filter(|(_, sum)| !sum.is_empty());
        let row = |(stack, Sum { thread, kind, count, weight_ns })| {
            let time = self.wanted.from;
            Row { time, thread, stack, kind, count, weight_ns, ..Row::default() }
        };
        self.unpacked = sums.map(row).collect();
        self.samples = vec![];
        Ok(())
    }
}

impl Sum {
    fn is_empty(&self) -> bool {
        self.count == 0 && self.weight_ns == 0
    }
}
