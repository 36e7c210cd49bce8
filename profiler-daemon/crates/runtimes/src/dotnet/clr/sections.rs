//! The runtime's "range sections": which addresses hold its code, and of what kind.

use super::layout::Release;
use crate::memory::Memory;

const IS_COLLECTIBLE: u64 = 1;
const IS_CODE_HEAP: u64 = 2;
/// A process has a section for each precompiled assembly, and a few more.
const MAX_SECTIONS: usize = 16_384;
/// In the map, each leaf stands for this many bits of an address, and each level for eight more.
const LEAF_BITS: u32 = 17;
const LEVELS: u32 = 5;

pub struct Section {
    /// Unwind data has addresses as offsets from here.
    pub start: u64,
    /// Whether its code can be freed.
    pub is_collectible: bool,
    pub content: Content,
}

pub enum Content {
    CodeHeap { heap: u64 },
    ReadyToRun { module: u64 },
    Stubs,
}

impl Section {
    /// `ranges` is from `layout::find`.
    pub fn find(release: &Release, memory: &Memory<'_>, ranges: u64, address: u64) -> Option<Self> {
        let holds =
            |range: u64| Some((memory.u64(range)?..memory.u64(range + 8)?).contains(&address));
        // The lowest bit of a link says whether what it leads to is collectible.
        let link = |at: u64| memory.pointer(at).map(|it| it & !1).filter(|&it| it != 0);
        let find_in_list = |first, next: u64, range: u64| {
            let list = std::iter::successors(first, |&entry| link(entry + next));
            list.take(MAX_SECTIONS).find(|&entry| holds(entry + range) == Some(true))
        };
        let (section, [flags, heap, module]) = if release.major == 6 {
            (find_in_list(link(ranges), 24, 0)?, [40, 48, 48])
        } else {
            let mut table = ranges;
            for level in (0..LEVELS).rev() {
                table = link(table + 8 * (address >> (LEAF_BITS + 8 * level) & 0xff))?;
            }
            (memory.pointer(find_in_list(Some(table), 0, 8)? + 24)?, [16, 40, 32])
        };
        let flags = memory.u32(section + flags)?;
        let content = match flags & IS_CODE_HEAP {
            0 if memory.u64(section + module)? == 0 => Content::Stubs,
            0 => Content::ReadyToRun { module: memory.pointer(section + module)? },
            _ => Content::CodeHeap { heap: memory.pointer(section + heap)? },
        };
        Some(Self {
            start: memory.pointer(section)?,
            is_collectible: flags & IS_COLLECTIBLE != 0,
            content,
        })
    }
}
