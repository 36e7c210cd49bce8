//! Fetches many places in memory at once.
//!
//! A query's tables are larger than the processor's caches. A loop that branches on what it loads
//! waits for each miss in turn, which takes some 30 times as long as misses that overlap. So the
//! places for a batch are first loaded by a loop that does nothing else.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

/// What so many places bring in stays in the cache until it is used.
pub const BATCH: usize = 512;

/// Brings into the cache whatever `values` are copied from.
#[inline]
pub fn prefetch<T: Copy>(values: impl Iterator<Item = T>) {
    values.for_each(|value| _ = std::hint::black_box(value));
}

/// A hash table whose entries can be prefetched, which the usual one does not allow.
pub struct PrefetchMap<V> {
    /// Open addressing. The length is a power of two, and at least a third are empty.
    slots: Vec<(u64, Option<V>)>,
    len: usize,
    hasher: RandomState,
}

impl<V: Copy> Default for PrefetchMap<V> {
    fn default() -> Self {
        Self { slots: vec![(0, None); 8], len: 0, hasher: RandomState::default() }
    }
}

impl<V: Copy> PrefetchMap<V> {
    pub fn prefetch(&self, keys: impl Iterator<Item = u64>) {
        prefetch(keys.map(|key| self.slots[self.first_slot(key)].0));
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<V> {
        self.slots[self.index(key)].1
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.reserve(1);
        let index = self.index(key);
        self.len += usize::from(self.slots[index].1.is_none());
        self.slots[index] = (key, Some(value));
    }

    /// What `reserve` would allocate.
    pub fn bytes_to_add(&self, more: usize) -> usize {
        self.larger_len(more).unwrap_or(0) * size_of_val(&self.slots[0])
    }

    fn larger_len(&self, more: usize) -> Option<usize> {
        let needed = (self.len + more) * 3 / 2 + 1;
        (needed > self.slots.len()).then(|| needed.next_power_of_two())
    }

    pub fn reserve(&mut self, more: usize) {
        if let Some(len) = self.larger_len(more) {
            let larger = vec![(0, None); len];
            for (key, value) in std::mem::replace(&mut self.slots, larger) {
                if value.is_some() {
                    let index = self.index(key);
                    self.slots[index] = (key, value);
                }
            }
        }
    }

    #[inline]
    fn first_slot(&self, key: u64) -> usize {
        self.hasher.hash_one(key) as usize & (self.slots.len() - 1)
    }

    /// Where the key is, or would go.
    #[inline]
    fn index(&self, key: u64) -> usize {
        let mut index = self.first_slot(key);
        while self.slots[index].0 != key && self.slots[index].1.is_some() {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn it_holds_what_the_usual_table_does(entries in proptest::collection::vec((0_u64..300, 0_u8..9), 0..400)) {
        let mut map = PrefetchMap::default();
        entries.iter().for_each(|&(key, value)| map.insert(key, value));
        let expected = std::collections::BTreeMap::from_iter(entries);
        map.prefetch(0..300);
        proptest::prop_assert!((0..300).all(|key| map.get(key) == expected.get(&key).copied()));
    }
}
