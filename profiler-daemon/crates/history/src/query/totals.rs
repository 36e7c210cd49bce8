//! The weight of each pair of stack and owner. An owner is a process and the name of a thread in it.

use foldhash::HashMap;

use super::{
    profile::{Entry, Weight},
    stack_table::{Stack, StackTable, UNSET},
};

/// Most stacks have only one owner, so the first of each is kept in a list, which needs no hashing.
#[derive(Default)]
pub struct Totals {
    /// For each stack, an owner and its weight.
    pub first: Vec<(u32, Weight)>,
    /// By stack and owner.
    pub others: HashMap<(u32, u32), Weight>,
    pub thread_names: Vec<String>,
    thread_numbers: HashMap<String, u32>,
    /// Each is the number of a process and that of a thread's name.
    owners: Vec<(u32, u32)>,
    owner_numbers: HashMap<(u32, u32), u32>,
}

impl Totals {
    pub fn owner(&mut self, process: u32, thread_name: &str) -> u32 {
        let thread = *self.thread_numbers.entry(thread_name.into()).or_insert_with(|| {
            self.thread_names.push(thread_name.into());
            self.thread_names.len() as u32 - 1
        });
        *self.owner_numbers.entry((process, thread)).or_insert_with(|| {
            self.owners.push((process, thread));
            self.owners.len() as u32 - 1
        })
    }

    #[inline]
    pub fn add(&mut self, stack: u32, owner: u32, weight: Weight) {
        let (first_owner, total) = &mut self.first[stack as usize];
        if *first_owner == owner || *first_owner == UNSET {
            *first_owner = owner;
            *total += weight;
        } else {
            *self.others.entry((stack, owner)).or_default() += weight;
        }
    }

    /// Each is a stack, an owner and their weight.
    fn all(&self) -> impl Iterator<Item = (u32, u32, Weight)> {
        let first = (0..).zip(&self.first).map(|(stack, &(owner, weight))| (stack, owner, weight));
        let others = self.others.iter().map(|(&(stack, owner), &weight)| (stack, owner, weight));
        first.filter(|&(_, owner, _)| owner != UNSET).chain(others)
    }

    /// The time of the stacks that pass `test`.
    pub fn nanos(&self, test: impl Fn(u32) -> bool) -> u64 {
        let passing = self.all().filter(|&(stack, ..)| test(stack));
        passing.fold(0, |sum, (.., weight)| sum.saturating_add(weight.nanos))
    }

    /// Only of the stacks that the table keeps.
    pub fn into_entries(self, table: &StackTable) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(self.first.len() + self.others.len());
        for (stack, owner, weight) in self.all().filter(|&(stack, ..)| table.is_kept(stack)) {
            let Stack { node, state, flaws, unnamed, .. } = table.stacks[stack as usize];
            let (process, thread) = self.owners[owner as usize];
            entries.push(Entry { process, thread, node, state, flaws, unnamed, weight });
        }
        entries
    }
}
