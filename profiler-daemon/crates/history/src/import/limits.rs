//! What one file may hold. A few bytes can refer to a long name or a deep stack many times over, so
//! the size of the file alone would bound neither memory nor time.

use anyhow::{Result, ensure};

#[derive(Clone, Copy)]
pub struct Limit {
    pub most: usize,
    what: &'static str,
}

pub const FILE_BYTES: Limit = Limit { most: 256 << 20, what: "bytes, packed or unpacked" };
pub const SAMPLE_TYPES: Limit = Limit { most: 64, what: "types of sample" };
pub const TABLE_ROWS: Limit =
    Limit { most: 2_000_000, what: "strings, functions, locations or mappings" };
pub const STACKS: Limit = Limit { most: 2_000_000, what: "distinct stacks" };
pub const PROCESSES: Limit = Limit { most: 100_000, what: "names of processes" };
pub const STACK_DEPTH: Limit = Limit { most: 65_536, what: "frames in one stack" };
pub const ALL_FRAMES: Limit = Limit { most: 100_000_000, what: "frames in all stacks together" };
pub const TREE_NODES: Limit = Limit { most: 10_000_000, what: "distinct call paths" };
pub const NAME_BYTES: Limit = Limit { most: 512 << 20, what: "bytes of names of frames" };
/// A flame graph is drawn from the text of its stacks. It has few of them, so only long ones matter.
pub const LONG_STACK_BYTES: Limit =
    Limit { most: 256 << 20, what: "bytes of names beyond the first 32 KiB of each stack" };
pub const SHORT_STACK_BYTES: usize = 32 << 10;

impl Limit {
    pub fn check(self, count: usize) -> Result<()> {
        let Self { most, what } = self;
        ensure!(count <= most, "it has more than {most} {what}: record less, or filter it first");
        Ok(())
    }

    /// Adds `more` to `count`, and checks the sum.
    pub fn add(self, count: &mut usize, more: usize) -> Result<()> {
        *count += more;
        self.check(*count)
    }
}
