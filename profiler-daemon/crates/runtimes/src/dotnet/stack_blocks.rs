//! The stacks that the events of an EventPipe stream refer to by number.

use std::sync::Arc;

use foldhash::HashMap;

use super::bytes::Bytes;
use crate::name_budget::Share;

/// The runtime follows a stack no further.
pub const MAX_FRAMES: usize = 100;
/// The runtime starts afresh after each 10 MiB of events. Stacks past this are left out.
const MAX_BYTES: usize = 16 << 20;

/// Return addresses in managed code, innermost first. Empty if it is not known.
pub type Stack = Arc<[u64]>;

pub struct Stacks {
    by_number: HashMap<u32, Stack>,
    share: Share,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { by_number: HashMap::default(), share: Share::new(MAX_BYTES) }
    }
}

impl Stacks {
    pub fn add(&mut self, mut block: Bytes<'_>) -> Option<()> {
        let first = block.u32()?;
        for index in 0..block.u32()? {
            let len = block.u32()? as usize;
            let words = block.take(len)?.as_chunks().0.iter().take(MAX_FRAMES);
            let stack: Stack = words.copied().map(u64::from_le_bytes).collect();
            let number = first.wrapping_add(index);
            if self.share.grow(size_of_val(&*stack) + 64) {
                self.by_number.insert(number, stack);
            } else {
                self.by_number.remove(&number);
            }
        }
        Some(())
    }

    pub fn get(&self, number: u32) -> Stack {
        self.by_number.get(&number).cloned().unwrap_or_default()
    }
}
