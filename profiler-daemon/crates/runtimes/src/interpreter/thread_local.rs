//! Finds where each thread has its interpreter's state, by looking for that of one thread. No symbol
//! says so in a stripped binary, and this place is the same for all threads.

use std::sync::Arc;

use profiler_common::{arch, walk::Program};

use super::walk::Walk;
use crate::memory::Memory;

/// Interpreters make their key as they start, so it is among the first.
const MAX_KEYS: i32 = 128;
/// glibc has a block for each so many keys, with a serial number before each value.
const KEYS_PER_BLOCK: i32 = 32;
const MAX_STATIC_WORDS: i32 = 2048;

/// The variable is `offset` bytes from the pointer at `pointer_offset` in the thread's own data.
#[derive(Clone, Copy)]
pub struct ThreadLocal {
    pointer_offset: u64,
    offset: i32,
}

impl ThreadLocal {
    /// The values of `pthread_getspecific`, in glibc and in musl.
    pub fn keys() -> impl Iterator<Item = Self> {
        let in_glibc = (0..MAX_KEYS).map(|key| Self {
            pointer_offset: arch::GLIBC_KEYS_OFFSET + 8 * (key / KEYS_PER_BLOCK) as u64,
            offset: 16 * (key % KEYS_PER_BLOCK) + 8,
        });
        let in_musl = (0..MAX_KEYS)
            .map(|key| Self { pointer_offset: arch::MUSL_KEYS_OFFSET, offset: 8 * key });
        in_glibc.chain(in_musl)
    }

    /// The variables of the program and of the libraries that it was linked with. They lie below the
    /// thread's own data, which starts with a pointer to itself.
    pub fn statics() -> impl Iterator<Item = Self> {
        (1..MAX_STATIC_WORDS).map(|index| Self { pointer_offset: 0, offset: -8 * index })
    }

    /// The pointer that this thread has there.
    pub fn read(self, memory: &Memory<'_>, thread_pointer: u64) -> Option<u64> {
        let base = memory.pointer(thread_pointer.checked_add(self.pointer_offset)?)?;
        memory.pointer(base.checked_add_signed(self.offset.into())?)
    }

    /// For a program that starts with `Assembler::thread_local`.
    pub fn walk(self, program: Arc<Program>) -> Walk {
        Walk { program, address: self.pointer_offset, offset: self.offset }
    }
}
