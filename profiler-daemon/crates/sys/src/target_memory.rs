//! The memory of a profiled process. It is only ever read, and nothing in it is trusted.

use std::{fs::File, io, os::unix::fs::FileExt};

/// A read of a live process can block, so only workers may do one.
pub trait TargetMemory {
    /// Gives the number of bytes read, which is less than asked for where readable memory ends.
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// The 8 bytes at `address`.
    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes).ok()? == bytes.len()).then(|| u64::from_ne_bytes(bytes))
    }
}

/// `/proc/PID/mem`.
impl TargetMemory for File {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, address)
    }
}

/// Bytes that were at `start`, such as a sample's stack, or memory that a test has made up.
#[derive(Clone, Copy, Default)]
pub struct MemoryCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl TargetMemory for MemoryCopy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = address.wrapping_sub(self.start) as usize;
        let mut rest = self.bytes.get(offset..).ok_or(io::ErrorKind::InvalidInput)?;
        io::Read::read(&mut rest, buffer)
    }
}
