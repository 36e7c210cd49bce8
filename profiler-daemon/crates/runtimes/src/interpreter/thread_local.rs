//! Finds where each thread has its interpreter's state, by looking for that of one thread. No symbol
//! says so in a stripped binary, and this place is the same for all threads.

use std::sync::Arc;

use profiler_common::{arch::ByProcessor, walk::Program};

use super::walk::Walk;
use crate::memory::Memory;

/// Interpreters make their key as they start, so it is among the first.
const MAX_KEYS: i32 = 128;
/// glibc has a block for each so many keys, with a serial number before each value.
const KEYS_PER_BLOCK: i32 = 32;
const MAX_STATIC_WORDS: i32 = 2048;
/// A block of glibc's keys lies this far before the list of blocks, which starts with its address.
const FIRST_BLOCK_BYTES: u64 = 16 * KEYS_PER_BLOCK as u64;

/// Where the C library's own data of a thread is, in bytes from the thread pointer.
#[derive(Clone, Copy)]
struct ThreadLayout {
    /// It starts at most this far below. glibc's has another size in each release.
    max_below: i64,
    /// From that start.
    glibc_keys: i64,
    musl_keys: i64,
    /// Variables lie on the other side of the thread pointer.
    static_step: i32,
}

const THREAD: ThreadLayout = ByProcessor {
    x86_64: ThreadLayout { max_below: 0, glibc_keys: 0x510, musl_keys: 0x80, static_step: -8 },
    aarch64: ThreadLayout { max_below: 4096, glibc_keys: 0x310, musl_keys: -0x58, static_step: 8 },
}
.get();

/// The variable is `offset` bytes from the pointer at `pointer_offset` in the thread's own data or,
/// with none, from the thread pointer.
#[derive(Clone, Copy)]
pub struct ThreadLocal {
    pointer_offset: Option<i64>,
    offset: i32,
}

impl ThreadLocal {
    /// Whether `id` can be what `pthread_self` gives this thread.
    pub fn is_own_id(id: u64, thread_pointer: u64) -> bool {
        thread_pointer.wrapping_sub(id) <= THREAD.max_below as u64
    }

    /// The values of `pthread_getspecific`, in glibc and in musl.
    pub fn keys(memory: &Memory<'_>, thread_pointer: u64) -> impl Iterator<Item = Self> {
        let is_list = |&offset: &i64| {
            let list = thread_pointer.wrapping_add_signed(offset);
            memory.u64(list) == Some(list.wrapping_sub(FIRST_BLOCK_BYTES))
        };
        let mut places = (0..=THREAD.max_below).step_by(16).map(|below| THREAD.glibc_keys - below);
        let in_glibc = places.find(is_list).into_iter().flat_map(|list| {
            (0..MAX_KEYS).map(move |key| Self {
                pointer_offset: Some(list + 8 * i64::from(key / KEYS_PER_BLOCK)),
                offset: 16 * (key % KEYS_PER_BLOCK) + 8,
            })
        });
        let in_musl = (0..MAX_KEYS)
            .map(|key| Self { pointer_offset: Some(THREAD.musl_keys), offset: 8 * key });
        in_glibc.chain(in_musl)
    }

    /// The variables of the program and of the libraries that it was linked with.
    pub fn statics() -> impl Iterator<Item = Self> {
        (1..MAX_STATIC_WORDS)
            .map(|index| Self { pointer_offset: None, offset: THREAD.static_step * index })
    }

    /// The pointer that this thread has there.
    pub fn read(self, memory: &Memory<'_>, thread_pointer: u64) -> Option<u64> {
        let base = match self.pointer_offset {
            Some(offset) => memory.pointer(thread_pointer.checked_add_signed(offset)?)?,
            None => thread_pointer,
        };
        memory.pointer(base.checked_add_signed(self.offset.into())?)
    }

    /// For a program that starts with `Assembler::thread_local`, or for a static with `thread_static`.
    pub fn walk(self, program: Arc<Program>) -> Walk {
        Walk { program, address: self.pointer_offset.unwrap_or(0) as u64, offset: self.offset }
    }
}
