//! What the fuzz targets of the readers of memory share.

use std::{io, sync::Arc};

use binaries::{arch::Registers, unwind::Position};
use sys::{Clock, ManualClock, MemoryCopy, ProcFs, Root, SECOND, TargetMemory, Waker, Workers};

use super::{
    reader::{Reader, Sample},
    view::Memory,
};
use crate::target::{Host, Target};

const READS: u32 = 400;

/// A process whose whole memory is the input, over and over, so that every pointer leads somewhere.
pub struct Repeating<'a>(pub &'a [u8]);

impl TargetMemory for Repeating<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        // Whole words keep an aligned pointer aligned.
        let bytes = self.0.as_chunks::<8>().0.as_flattened();
        let first = address.checked_rem(bytes.len() as u64).ok_or(io::ErrorKind::InvalidInput)?;
        let source = bytes[first as usize..].iter().chain(bytes.iter().cycle());
        buffer.iter_mut().zip(source).for_each(|(byte, &source)| *byte = source);
        Ok(buffer.len())
    }
}

impl Repeating<'_> {
    pub fn memory(&self) -> Memory<'_> {
        Memory::new(self, clock(), READS)
    }

    /// The word with this index.
    pub fn number(&self, index: u64) -> u64 {
        self.word(8 * index).unwrap_or(0)
    }

    /// Has `reader` step through a few frames, in two rounds. The input is their stack too.
    pub fn step_through(&self, mut reader: impl Reader) {
        let stack = MemoryCopy { start: 0x10000, bytes: self.0 };
        let registers = Registers { sp: stack.start, fp: stack.start + 96, ..Registers::default() };
        for round in 1..=2 {
            let memory = self.memory();
            reader.begin_round(&memory, round * SECOND);
            for index in 0..3 {
                let is_caller = index > 0;
                let sample = Sample {
                    time: round * SECOND,
                    stack,
                    registers: (!is_caller).then_some(&registers),
                    code: if is_caller { &[] } else { &self.0[..self.0.len().min(32)] },
                };
                let position = Position {
                    // A mapping has been found for it, so it is an address of user space.
                    address: self.number(1 + index) & 0x7fff_ffff_ffff,
                    sp: Some(registers.sp),
                    fp: Some(registers.fp),
                    is_caller,
                    needs_check: false,
                };
                reader.step(&memory, &sample, position);
            }
        }
    }
}

fn clock() -> Clock {
    thread_local!(static CLOCK: Clock = ManualClock::new(SECOND, 0).clock());
    CLOCK.with(|clock| *clock)
}

/// A process that has no folder in `/proc`, so that no file is ever read for it.
pub fn target() -> Target {
    let workers = Workers::new(Waker::new().unwrap(), clock(), 0);
    let proc_fs = ProcFs::at("/dev/null".as_ref(), 1);
    Target {
        host: Host { clock: clock(), proc_fs, workers, sessions: Arc::default() },
        pid: 2,
        ns_pid: 2,
        local_pid: 2,
        start_time: 0,
        root: Arc::new(Root::at("/proc/self/fdinfo").unwrap()),
        owners: vec![],
    }
}

/// For a quick test of a target: inputs whose words are small numbers and near pointers.
#[cfg(test)]
pub fn inputs() -> impl Iterator<Item = Vec<u8>> {
    let word = |seed, index: u64| {
        let random = xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_ne_bytes(), seed);
        [random >> 60, random >> 48, random >> 48 & !7, random >> 40][random as usize % 4]
    };
    (0..200).map(move |seed| (0..128).flat_map(|it| word(seed, it).to_le_bytes()).collect())
}
