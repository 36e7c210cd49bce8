//! Adds up events by thread, stack and type, and keeps a fair sample of those sums.

use std::sync::Arc;

use foldhash::HashMap;

use crate::dotnet::stack_blocks::Stack;

/// Further ones are added to one with no stack.
const MAX_KEYS: usize = 20_000;

/// Those with one stack sort side by side.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub type_name: Arc<str>,
    pub stack: Stack,
    pub thread: u32,
}

#[derive(Clone)]
pub struct Sum {
    pub key: Key,
    /// That of its first event.
    pub time: u64,
    pub value: u64,
}

#[derive(Default)]
pub struct Tally(HashMap<Key, (u64, u64)>);

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, Sum { key, time, value }: Sum) {
        let has_room = self.0.len() < MAX_KEYS || self.0.contains_key(&key);
        let sum = self.0.entry(if has_room { key } else { Key::default() }).or_insert((time, 0));
        sum.1 = sum.1.saturating_add(value);
    }

    pub fn take(&mut self) -> Vec<Sum> {
        let sums = std::mem::take(&mut self.0).into_iter();
        let mut sums: Vec<_> = sums.map(|(key, (time, value))| Sum { key, time, value }).collect();
        sums.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        sums
    }
}

pub fn total(sums: &[Sum]) -> u64 {
    sums.iter().fold(0, |total, sum| total.saturating_add(sum.value))
}

/// At most `limit` of `sums`, whose values add up to just `wanted`. Each is picked in proportion to its
/// value, by marks at even steps along their total, so a stack's expected share is its true one.
/// `phase`, from 0 to 1, places the first mark.
pub fn resample(sums: &[Sum], wanted: u64, limit: usize, phase: f64) -> Vec<Sum> {
    let whole = total(sums);
    if wanted == whole && sums.len() <= limit {
        return sums.into();
    }
    let marks = wanted.min(limit as u64);
    let value_of = |count: u64| (u128::from(wanted) * u128::from(count) / u128::from(marks)) as u64;
    let mut passed = 0_u64;
    let mut marks_passed = 0;
    let pick = |sum: &Sum| {
        passed = passed.saturating_add(sum.value);
        let reached = (passed as f64 / whole as f64 * marks as f64 + phase) as u64;
        let before = std::mem::replace(&mut marks_passed, reached.min(marks));
        (marks_passed > before)
            .then(|| Sum { value: value_of(marks_passed) - value_of(before), ..sum.clone() })
    };
    sums.iter().filter_map(pick).collect()
}
