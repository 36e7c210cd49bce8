//! A program with what it runs on, and how the daemon runs it for a thread that is asleep.

use std::sync::Arc;

use profiler_common::walk::{
    MAX_STEPS, MAX_TEXT_BYTES, MAX_WORDS, Machine, Notes, Program, REGISTERS, Source, Start,
};
use sys::{Clock, TargetMemory};

use crate::memory::Memory;

/// Enough for the deepest stack that the notes have room for.
const MAX_READS: u32 = 8192;

#[derive(Clone)]
pub struct Walk {
    pub program: Arc<Program>,
    pub address: u64,
    pub offset: i32,
}

impl Source for Memory<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.u64(address)
    }

    fn text(&self, address: u64, out: &mut [u64; MAX_TEXT_BYTES / 8]) -> u64 {
        let mut bytes = [0; MAX_TEXT_BYTES];
        let mut len = 0;
        while len < MAX_TEXT_BYTES - 1 {
            match self.u8(address.wrapping_add(len as u64)) {
                None => return 0,
                Some(0) => break,
                Some(byte) => bytes[len] = byte,
            }
            len += 1;
        }
        *out = std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]));
        len as u64 + 1
    }
}

impl Walk {
    /// `program` is its place among the sampler's programs.
    pub fn start(&self, program: u32) -> Start {
        Start { address: self.address, offset: self.offset, program }
    }

    /// Gives the notes that the sampler would have sent. This blocks.
    pub fn run(
        &self,
        memory: &dyn TargetMemory,
        clock: Clock,
        thread_pointer: u64,
        hint: u64,
    ) -> Box<[u8]> {
        let mut memory = Memory::new(memory, clock, MAX_READS);
        let notes = Notes { tag: 0, tid: 0, words: [0; MAX_WORDS] };
        let mut machine = Machine { registers: [0; REGISTERS], next: 0, len: 0, notes };
        machine.reset(&self.start(0), thread_pointer, hint);
        for _ in 0..MAX_STEPS {
            if !machine.step(&self.program, &mut memory) {
                break;
            }
        }
        machine.notes.words[..machine.len as usize].iter().flat_map(|it| it.to_ne_bytes()).collect()
    }
}
