//! What each processor's module is asked about machine code, and what it answers.

use std::ops::Range;

use super::rules::RegisterRules;

/// The code at this address has to be fetched first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingCode(pub u64);

pub trait Code {
    /// At least 32 bytes from `address` on, unless the code ends before. Outside all code, none.
    fn at(&self, address: u64) -> Result<&[u8], MissingCode>;
}

/// A place in a binary, and what its symbols say about it.
pub struct CodeSite {
    /// That of the next instruction to run.
    pub address: u64,
    pub is_return_address: bool,
    pub function: Option<Range<u64>>,
    /// Where the binary starts to run, if it is a program.
    pub entry_point: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derived {
    Rules(RegisterRules),
    /// The start of a process or a thread.
    Root,
    SignalTrampoline,
    Unknown,
}

/// Which thread this is, just after a call of `clone`.
pub enum CloneSide {
    Parent,
    Child,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PltEntry {
    pub addresses: Range<u64>,
    /// The address of the GOT slot that it jumps through.
    pub slot: u64,
}
