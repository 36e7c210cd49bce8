//! The frames that stacks are made of.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::reason::Reason;

/// The numbers are written to the store, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum FrameKind {
    Native = 0,
    Kernel = 1,
    Managed = 2,
    /// A frame that stands for no code, such as `[truncated]`.
    Marker = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// A hash of the other fields. It is the same on every host.
    pub hash: u64,
    pub kind: FrameKind,
    pub name: Box<str>,
    pub module: Box<str>,
    /// Why this frame has no real name or, for `[truncated]`, why the stack was cut.
    pub flaw: Option<Reason>,
}

impl Frame {
    pub const MAX_NAME_BYTES: usize = 4096;

    pub fn new(kind: FrameKind, name: &str, module: &str, flaw: Option<Reason>) -> Self {
        let name = &name[..name.floor_char_boundary(Self::MAX_NAME_BYTES)];
        let module = &module[..module.floor_char_boundary(255)];
        let seed = (kind as u64) << 32 | flaw.map_or(0, |reason| reason as u64);
        let hash = xxh3_64_with_seed(name.as_bytes(), xxh3_64_with_seed(module.as_bytes(), seed));
        Self { hash, kind, name: name.into(), module: module.into(), flaw }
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

/// The content hash of a stack, from those of its frames, outermost first. It is stored.
pub fn stack_hash(frames: impl Iterator<Item = u64>) -> u64 {
    frames.fold(0, |hash: u64, frame| {
        (hash.rotate_left(29) ^ frame).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1)
    })
}
