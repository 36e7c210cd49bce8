//! What a reader remembers of a process, within the memory that all names share.

use std::collections::BTreeMap;

use crate::name_budget::Share;

const MAX_BYTES: usize = 16 << 20;

/// When it is full it starts again, since all that it holds can be read once more.
pub struct Cache<K, V> {
    entries: BTreeMap<K, (V, usize)>,
    share: Share,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), share: Share::new(MAX_BYTES) }
    }
}

impl<K: Ord, V> Cache<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).map(|(value, _)| value)
    }

    /// The entry with the greatest key up to `key`.
    pub fn last_up_to(&mut self, key: K) -> Option<&mut V> {
        self.entries.range_mut(..=key).next_back().map(|(_, (value, _))| value)
    }

    /// `heap_bytes` is what the value points to.
    pub fn insert(&mut self, key: K, value: V, heap_bytes: usize) {
        self.remove(&key);
        // The nodes of the tree are half empty.
        let bytes = 2 * size_of::<(K, V, usize)>() + heap_bytes;
        if self.share.grow(bytes) {
            self.entries.insert(key, (value, bytes));
        } else if bytes < MAX_BYTES {
            *self = Self::default();
        }
    }

    pub fn remove(&mut self, key: &K) {
        if let Some((_, bytes)) = self.entries.remove(key) {
            self.share.shrink(bytes);
        }
    }
}

impl<V> Cache<u64, V> {
    /// For entries by their first address: drops all that overlap `start..end`, and says whether
    /// there were any.
    pub fn remove_overlapping(&mut self, start: u64, end: u64, end_of: impl Fn(&V) -> u64) -> bool {
        let mut has_removed = false;
        while let Some((&key, (value, _))) = self.entries.range(..end).next_back()
            && end_of(value) > start
        {
            self.remove(&key);
            has_removed = true;
        }
        has_removed
    }
}
