//! The frames that stacks are made of.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    hash::{keyed_hash, keyed_hasher},
    reason::Reason,
};

/// The numbers are written to the store, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum FrameKind {
    Native = 0,
    Kernel = 1,
    Managed = 2,
    /// A frame that stands for no code, such as `[truncated]`.
    Marker = 3,
}

/// Frames sort by name, and then by module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub name: Box<str>,
    pub module: Box<str>,
    pub kind: FrameKind,
    /// Why this frame has no real name or, for `[truncated]`, why the stack was cut.
    pub flaw: Option<Reason>,
    /// Stands for the other fields. No process can make two collide, but it differs between runs of
    /// the profiler, so nothing may be sorted by it.
    pub hash: u64,
}

impl Frame {
    pub const MAX_NAME_BYTES: usize = 4096;

    pub fn new(kind: FrameKind, name: &str, module: &str, flaw: Option<Reason>) -> Self {
        let name = &name[..name.floor_char_boundary(Self::MAX_NAME_BYTES)];
        let module = &module[..module.floor_char_boundary(255)];
        let hash = keyed_hash((name, module, kind as u8, flaw));
        Self { name: name.into(), module: module.into(), kind, flaw, hash }
    }

    /// About how much memory it takes, with its entry in a table.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.module.len() + 80
    }

    /// A number that is the same in every run, for putting stacks in a repeatable order. A process
    /// can make two collide, so it must never stand for the frame.
    pub fn sort_key(&self) -> u64 {
        let seed = (self.kind as u64) << 32 | self.flaw.map_or(0, |reason| reason as u64);
        xxh3_64_with_seed(self.name.as_bytes(), xxh3_64_with_seed(self.module.as_bytes(), seed))
    }

    pub fn unknown(kind: FrameKind, why: Reason) -> Self {
        Self::new(kind, "[unknown]", "", Some(why))
    }

    pub fn at_offset(kind: FrameKind, module: &str, offset: u64, why: Reason) -> Self {
        Self::new(kind, &format!("{module}+{offset:#x}"), module, Some(why))
    }

    pub fn truncated(why: Reason) -> Self {
        Self::new(FrameKind::Marker, "[truncated]", "", Some(why))
    }
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

/// Stands for a stack, given the hashes of its frames. Like those, it differs between runs.
pub fn stack_hash(frame_hashes: impl Iterator<Item = u64>) -> u64 {
    let mut hasher = keyed_hasher();
    for hash in frame_hashes {
        hasher.write_u64(hash);
    }
    hasher.finish()
}

/// What [`Frame::sort_key`] is for a frame, given the sort keys of a stack's frames.
pub fn stack_sort_key(frame_keys: impl Iterator<Item = u64>) -> u64 {
    frame_keys.fold(0, |key: u64, frame| {
        (key.rotate_left(29) ^ frame).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1)
    })
}
