//! Typed reads of untrusted memory, in blocks and within an allowance.

use std::{
    cell::{Cell, RefCell},
    collections::hash_map::Entry,
};

use binaries::arch::{self, CALL_BYTES, is_pointer};
use foldhash::HashMap;
use sys::{Clock, TargetMemory};

/// A system call costs far more than copying this much, and most structures fit.
const BLOCK_BYTES: usize = 256;
const MAX_BLOCKS: usize = 2048;
/// A long read counts as one for each so many bytes.
const BYTES_PER_READ: usize = 4096;
/// Cached blocks are counted too, so that no loop over them is free.
const COST_OF_READ: u32 = 64;

pub struct Memory<'a> {
    source: &'a dyn TargetMemory,
    clock: Clock,
    blocks: RefCell<HashMap<u64, Vec<u8>>>,
    allowance: Cell<u32>,
    is_gone: Cell<bool>,
}

impl<'a> Memory<'a> {
    /// All reads fail after about `reads` system calls.
    pub fn new(source: &'a dyn TargetMemory, clock: Clock, reads: u32) -> Self {
        let allowance = Cell::new(reads * COST_OF_READ);
        Self { source, clock, blocks: RefCell::default(), allowance, is_gone: Cell::new(false) }
    }

    /// All that has been read so far is from before this time.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    pub fn reads_left(&self) -> u32 {
        self.allowance.get() / COST_OF_READ
    }

    /// Whether a read has shown that the process has ended.
    pub fn is_gone(&self) -> bool {
        self.is_gone.get()
    }

    fn charge(&self, cost: usize) -> Option<()> {
        let left = self.allowance.get().checked_sub(cost.try_into().ok()?);
        self.allowance.set(left.unwrap_or(0));
        left.map(drop)
    }

    /// Gives fewer bytes where readable memory ends.
    fn read_source(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        self.charge(len.div_ceil(BYTES_PER_READ) * COST_OF_READ as usize)?;
        let mut bytes = vec![0; len];
        let read = self.source.read(arch::untagged(address), &mut bytes);
        // An address that is not mapped gives an error instead.
        self.is_gone.set(self.is_gone() || matches!(read, Ok(0)));
        bytes.truncate(read.unwrap_or(0));
        Some(bytes)
    }

    fn fill(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        self.charge(1)?;
        let mut blocks = self.blocks.borrow_mut();
        if blocks.len() >= MAX_BLOCKS {
            blocks.clear();
        }
        while !buffer.is_empty() {
            let offset = address as usize % BLOCK_BYTES;
            let start = address - offset as u64;
            let block = match blocks.entry(start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.read_source(start, BLOCK_BYTES)?),
            };
            let part = buffer.split_off_mut(..buffer.len().min(BLOCK_BYTES - offset))?;
            part.copy_from_slice(block.get(offset..offset + part.len())?);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }

    pub fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The caller bounds `len`.
    pub fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        if len > 2 * BLOCK_BYTES {
            return self.read_source(address, len).filter(|bytes| bytes.len() == len);
        }
        let mut bytes = vec![0; len];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn u8(&self, address: u64) -> Option<u8> {
        self.array(address).map(u8::from_le_bytes)
    }

    // The wider numbers come as `u64`, since nearly all of them are added to an address.

    pub fn u16(&self, address: u64) -> Option<u64> {
        self.array(address).map(u16::from_le_bytes).map(u64::from)
    }

    pub fn u32(&self, address: u64) -> Option<u64> {
        self.array(address).map(u32::from_le_bytes).map(u64::from)
    }

    pub fn u64(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// `None` also for null, and for what cannot be an address. An offset that is added to the result
    /// therefore cannot overflow.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.u64(address).filter(|&value| value != 0 && is_pointer(value))
    }

    /// Whether the instruction before `address` is a call.
    pub fn follows_call(&self, address: u64) -> Option<bool> {
        let before = self.array::<CALL_BYTES>(address.checked_sub(CALL_BYTES as u64)?)?;
        Some(arch::is_return_point(&before, &[]))
    }

    /// A NUL-ended text of at most 1,024 bytes.
    pub fn text(&self, address: u64) -> Option<String> {
        let mut bytes = vec![];
        for offset in 0..1024 {
            match self.u8(address.checked_add(offset)?)? {
                0 => return Some(String::from_utf8_lossy(&bytes).into()),
                byte => bytes.push(byte),
            }
        }
        None
    }
}

#[test]
fn reads_cross_blocks_and_end_with_the_allowance() {
    let bytes: Vec<u8> = (0..600).map(|index| index as u8).collect();
    let copy = sys::MemoryCopy { start: 0x1000, bytes: &bytes };
    let memory = Memory::new(&copy, Clock::system(), 10);
    assert_eq!(memory.array(0x10fe), Some([254, 255, 0, 1]));
    assert_eq!([memory.u8(0x1000 + 599), memory.u8(0x1000 + 600)], [Some(87), None]);
    assert_eq!([memory.u64(0xff8), memory.u64(u64::MAX - 3)], [None; 2]);
    let steps = (0..).take_while(|_| memory.u8(0x1000).is_some()).count();
    assert!((1..640).contains(&steps), "{steps}");
}
