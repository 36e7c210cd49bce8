//! A sorted map whose copies share all but the parts that differ.

use std::rc::Rc;

const MAX_CHUNK_LEN: usize = 64;

type Chunk<V> = Rc<Vec<(u64, V)>>;

/// Cloning it copies one pointer. The first change to a clone then copies the list of chunks and
/// one chunk, so a thousand forks of a large process cost little more than one.
#[derive(Clone)]
pub struct SharedMap<V> {
    /// In order, and none is empty.
    chunks: Rc<Vec<Chunk<V>>>,
    len: usize,
}

impl<V> Default for SharedMap<V> {
    fn default() -> Self {
        Self { chunks: Rc::default(), len: 0 }
    }
}

impl<V: Clone> SharedMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.chunks.iter().flat_map(|chunk| chunk.iter().map(|(_, value)| value))
    }

    /// The value with the greatest key that is at most `key`.
    pub fn at_or_before(&self, key: u64) -> Option<&V> {
        let chunk = self.chunks.get(self.chunk_for(key))?;
        let index = chunk.partition_point(|entry| entry.0 <= key).checked_sub(1)?;
        Some(&chunk[index].1)
    }

    pub fn insert(&mut self, key: u64, value: V) {
        let place = self.chunk_for(key);
        let chunks = Rc::make_mut(&mut self.chunks);
        if chunks.is_empty() {
            chunks.push(Rc::default());
        }
        let chunk = Rc::make_mut(&mut chunks[place]);
        match chunk.binary_search_by_key(&key, |entry| entry.0) {
            Ok(index) => chunk[index].1 = value,
            Err(index) => {
                chunk.insert(index, (key, value));
                self.len += 1;
            }
        }
        if chunk.len() > MAX_CHUNK_LEN {
            let upper = chunk.split_off(MAX_CHUNK_LEN / 2);
            chunk.shrink_to_fit();
            chunks.insert(place + 1, Rc::new(upper));
        }
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let place = self.chunk_for(key);
        let index = self.chunks.get(place)?.binary_search_by_key(&key, |entry| entry.0).ok()?;
        let chunks = Rc::make_mut(&mut self.chunks);
        let (_, value) = Rc::make_mut(&mut chunks[place]).remove(index);
        if chunks[place].is_empty() {
            chunks.remove(place);
        }
        self.len -= 1;
        Some(value)
    }

    /// About how much a clone comes to hold alone, once the original has changed.
    pub fn bytes_of_clone(&self) -> usize {
        size_of_val(&self.chunks[..]) + self.len.min(MAX_CHUNK_LEN) * size_of::<(u64, V)>()
    }

    /// The chunk that holds `key`, or would.
    fn chunk_for(&self, key: u64) -> usize {
        self.chunks.get(1..).map_or(0, |later| later.partition_point(|chunk| chunk[0].0 <= key))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_changed_clone_shares_all_but_one_chunk() {
        let mut parent = SharedMap::default();
        (0..10_000).for_each(|key| parent.insert(2 * key, key));
        let mut child = parent.clone();
        child.insert(5001, 0);
        assert_eq!(child.chunks.iter().filter(|chunk| Rc::strong_count(chunk) == 1).count(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(50))]

        #[test]
        fn it_acts_as_a_plain_map_and_clones_stay_as_they_were(
            changes in prop::collection::vec((0_u64..400, prop::bool::weighted(0.6)), 0..1500),
        ) {
            let mut versions = vec![];
            let mut map = SharedMap::default();
            let mut plain = BTreeMap::new();
            for (step, (key, inserts)) in changes.into_iter().enumerate() {
                if inserts {
                    map.insert(key, step);
                    plain.insert(key, step);
                } else {
                    prop_assert_eq!(map.remove(key), plain.remove(&key));
                }
                if step % 100 == 0 {
                    versions.push((map.clone(), plain.clone()));
                }
            }
            for (map, plain) in versions {
                prop_assert!(map.len() == plain.len() && map.values().eq(plain.values()));
                for key in 0..400 {
                    let expected = plain.range(..=key).next_back().map(|(_, value)| value);
                    prop_assert_eq!(map.at_or_before(key), expected);
                }
            }
        }
    }
}
