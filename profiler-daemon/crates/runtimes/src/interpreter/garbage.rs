//! For tests: memory in which every word is a small number, or a pointer to more of the same.

use std::{io, sync::Arc};

use profiler_common::walk::{MAX_WORDS, Program};
use sys::{Clock, TargetMemory};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    language::CodeKey,
    notes::{Note, Notes},
    walk::Walk,
};
use crate::memory::Memory;

struct Garbage(u64);

impl TargetMemory for Garbage {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        for (index, byte) in (0..).zip(buffer.iter_mut()) {
            let at = address.wrapping_add(index);
            let random = xxh3_64_with_seed(&(at / 8).to_ne_bytes(), self.0);
            let word =
                [random, random >> 60, random >> 48 & !7, random >> 52 & !7][random as usize % 4];
            *byte = word.to_le_bytes()[at as usize % 8];
        }
        Ok(buffer.len())
    }
}

/// Runs `program` over such memory, and has `read` look at each function that it notes.
pub fn assert_survives(program: Arc<Program>, read: impl Fn(&Memory<'_>, CodeKey)) {
    let (walk, clock) = (Walk { program, address: 0x1000, offset: 8 }, Clock::system());
    let mut count = 0;
    for garbage in (0..20).map(Garbage) {
        let bytes = walk.run(&garbage, clock, 0x2000, 0);
        assert!(bytes.len() <= 8 * MAX_WORDS);
        for note in Notes::new(&bytes).take(100) {
            count += 1;
            if let Note::Code { key, .. } = note {
                read(&Memory::new(&garbage, clock, 128), key);
            }
        }
    }
    assert!(count > 0, "the program never got as far as a frame");
}
