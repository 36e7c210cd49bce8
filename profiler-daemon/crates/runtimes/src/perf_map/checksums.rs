//! Tells a file that has only grown from one that has been rewritten in place.

use std::{fs::File, os::unix::fs::FileExt};

use xxhash_rust::xxh3::xxh3_64;

const CHUNK_BYTES: u64 = 64 << 10;
/// One check reads this many chunks besides the first and the last. A longer file takes several.
const CHUNKS_PER_CHECK: usize = 16;

/// A hash of each chunk of the part of a file that has been read. The last chunk may be short.
#[derive(Default)]
pub struct Checksums {
    hashes: Vec<u64>,
    len: u64,
    /// The chunk at which the next check goes on.
    next: usize,
}

impl Checksums {
    /// Takes account of the bytes from the known length up to `len`.
    pub fn extend(&mut self, file: &File, len: u64) {
        self.hashes.truncate((self.len / CHUNK_BYTES) as usize);
        self.len = len;
        for index in self.hashes.len()..len.div_ceil(CHUNK_BYTES) as usize {
            self.hashes.push(self.hash(file, index).unwrap_or_default());
        }
    }

    /// Whether the chunks that are checked this time are as they were.
    pub fn still_hold(&mut self, file: &File) -> bool {
        let count = self.hashes.len();
        let Some(last) = count.checked_sub(1) else { return true };
        let first = self.next;
        self.next = (first + CHUNKS_PER_CHECK) % count;
        let in_turn = (first..first + CHUNKS_PER_CHECK.min(count)).map(|index| index % count);
        let ends = [0, last].into_iter().filter(|_| count > CHUNKS_PER_CHECK);
        ends.chain(in_turn).all(|index| self.hash(file, index) == Some(self.hashes[index]))
    }

    fn hash(&self, file: &File, index: usize) -> Option<u64> {
        let start = index as u64 * CHUNK_BYTES;
        let mut bytes = vec![0; CHUNK_BYTES.min(self.len - start) as usize];
        file.read_exact_at(&mut bytes, start).ok()?;
        Some(xxh3_64(&bytes))
    }
}
