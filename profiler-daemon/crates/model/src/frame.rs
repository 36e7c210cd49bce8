//! The frames that stacks are made of.

use std::{
    borrow::Cow,
    cmp::Ordering,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    hash::{keyed_hash, keyed_hasher},
    location::{Build, Line, Location, Source},
    reason::{Effect, Reason},
};

const TYPE_MODULE: &str = "type";
const COLLECTOR: &str = "[GC]";
const CUT_MARK: &str = "…";

/// The numbers are written to the store, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Enumeration)]
pub enum FrameKind {
    Native = 0,
    Kernel = 1,
    Managed = 2,
    /// A frame that stands for no code, such as `[truncated]`.
    Marker = 3,
}

/// Frames are equal if they are of one function, wherever in it they are. They sort by name, and
/// then by module.
#[derive(Clone, Debug)]
pub struct Frame {
    pub name: Arc<str>,
    pub module: Arc<str>,
    pub kind: FrameKind,
    /// Why this frame has no real name or, for `[truncated]`, why the stack was cut.
    pub flaw: Option<Reason>,
    /// Stands for the fields above and, if it was made with one, for its location. No process can make
    /// two collide, but it differs between runs of the profiler, so nothing may be sorted by it.
    pub hash: u64,
    pub location: Option<Arc<Location>>,
    /// In the result of a query: whether the function was inlined wherever it was seen.
    pub is_inlined: bool,
}

impl Frame {
    pub const MAX_NAME_BYTES: usize = 4096;

    pub fn new(kind: FrameKind, name: &str, module: &str, flaw: Option<Reason>) -> Self {
        let module = &module[..module.floor_char_boundary(255)];
        Self::of_shared(kind, Self::cut_name(name).into(), module.into(), flaw)
    }

    /// A name that is too long to keep whole ends in `…`, so that nobody takes it for the real one.
    pub fn cut_name(name: &str) -> Cow<'_, str> {
        if name.len() <= Self::MAX_NAME_BYTES {
            return name.into();
        }
        let kept = name.floor_char_boundary(Self::MAX_NAME_BYTES - CUT_MARK.len());
        format!("{}{CUT_MARK}", &name[..kept]).into()
    }

    /// For texts that are within their limits already.
    pub fn of_shared(
        kind: FrameKind,
        name: Arc<str>,
        module: Arc<str>,
        flaw: Option<Reason>,
    ) -> Self {
        let hash = keyed_hash((&name, &module, kind as u8, flaw));
        Self { name, module, kind, flaw, hash, location: None, is_inlined: false }
    }

    /// Makes a new frame that of the function at `function_start` in one binary.
    pub fn in_build(self, build: Arc<Build>, function_start: u64) -> Self {
        let hash = keyed_hash((self.hash, build.key, function_start));
        let source = OnceLock::new();
        let location =
            Location { build, function_start, address: None, source, function_hash: hash };
        Self { hash, location: Some(Arc::new(location)), ..self }
    }

    /// The frame of one address in this function. It has no source yet.
    pub fn at_address(&self, address: u64) -> Self {
        self.moved_to(Some(address))
    }

    /// The same, for a number from [`Location::offset_code`].
    pub fn at_offset_code(&self, code: u32) -> Self {
        let start = self.location.as_ref().map_or(0, |location| location.function_start);
        self.moved_to(code.checked_sub(1).map(|offset| start.wrapping_add(offset.into())))
    }

    fn moved_to(&self, address: Option<u64>) -> Self {
        let Some(location) = &self.location else { return self.clone() };
        let function_hash = location.function_hash;
        let moved = Location {
            build: location.build.clone(),
            function_start: location.function_start,
            address,
            source: OnceLock::new(),
            function_hash,
        };
        Self {
            name: self.name.clone(),
            module: self.module.clone(),
            hash: address.map_or(function_hash, |address| keyed_hash((function_hash, address))),
            location: Some(Arc::new(moved)),
            ..*self
        }
    }

    /// Has no effect on a frame that has no location, or that has its source already.
    pub fn with_source(self, source: Option<&Source>) -> Self {
        if let Some((location, source)) = self.location.as_ref().zip(source) {
            location.source.set(source.clone()).ok();
        }
        self
    }

    #[inline]
    pub fn source(&self) -> Option<&Source> {
        self.location.as_ref()?.source.get()
    }

    /// In its binary's own tables. For a whole function, that of its start.
    pub fn address(&self) -> Option<u64> {
        self.location.as_ref().map(|location| location.address.unwrap_or(location.function_start))
    }

    /// As `address`, if that is in [`Build::mapping`]. A program can also run code from other parts of
    /// its file, as .NET does, and a reader would refuse or misread such an address.
    pub fn mapped_address(&self) -> Option<u64> {
        let (addresses, _) = self.location.as_ref()?.build.mapping();
        self.address().filter(|address| addresses.contains(address))
    }

    /// The functions that it stands for, innermost first. The last is the frame's own.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = self.source().map_or(vec![], |source| source.to_vec());
        let mut own = lines.pop().unwrap_or_default();
        if !self.is_unnamed() || own.function.is_empty() {
            own.function = self.name.clone();
        }
        // The source of a whole function is that of its start, which says nothing of the rest.
        if self.location.as_ref().is_some_and(|location| location.address.is_none()) {
            lines.clear();
            own.line = 0;
        }
        lines.push(own);
        lines
    }

    pub fn is_unnamed(&self) -> bool {
        self.flaw.is_some_and(|flaw| flaw.effect() == Effect::Unnamed)
    }

    /// About how much memory it takes, with its entry in a table.
    pub fn bytes(&self) -> usize {
        let location = if self.location.is_some() { size_of::<Location>() + 32 } else { 0 };
        size_of::<Self>() + self.name.len() + self.module.len() + location + 80
    }

    fn function(&self) -> (&str, &str, FrameKind, Option<Reason>) {
        (&self.name, &self.module, self.kind, self.flaw)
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

    /// The leaf of a stack of allocations or of throws.
    pub fn of_type(name: &str) -> Self {
        Self::new(FrameKind::Marker, name, TYPE_MODULE, None)
    }

    pub fn is_type(&self) -> bool {
        self.kind == FrameKind::Marker && &*self.module == TYPE_MODULE
    }

    /// The caller of the native frames that collect garbage, which seldom have names.
    pub fn collector(module: &str) -> Self {
        Self::new(FrameKind::Managed, COLLECTOR, module, None)
    }

    pub fn is_collector(&self) -> bool {
        self.kind == FrameKind::Managed && &*self.name == COLLECTOR
    }

    pub fn truncated(why: Reason) -> Self {
        Self::new(FrameKind::Marker, "[truncated]", "", Some(why))
    }
}

impl PartialEq for Frame {
    fn eq(&self, other: &Self) -> bool {
        self.function() == other.function()
    }
}

impl Eq for Frame {}

impl PartialOrd for Frame {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Frame {
    fn cmp(&self, other: &Self) -> Ordering {
        self.function().cmp(&other.function())
    }
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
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

#[test]
fn only_a_name_that_was_cut_ends_in_a_mark() {
    let name_of = |name: &str| Frame::new(FrameKind::Native, name, "", None).name;
    let longest = "é".repeat(Frame::MAX_NAME_BYTES / 2);
    assert_eq!(*name_of(&longest), longest);
    let cut = name_of(&format!("{longest}x"));
    assert_eq!(*cut, "é".repeat(2046) + "…");
    assert_eq!(name_of(&cut), cut);
}

#[test]
fn an_address_outside_the_code_is_not_exported() {
    let build = Arc::new(Build { code: 0x1000..0x2000, ..Build::default() });
    let at = |start| Frame::new(FrameKind::Native, "f", "a", None).in_build(build.clone(), start);
    assert_eq!([0x1010, 0x7000].map(|start| at(start).mapped_address()), [Some(0x1010), None]);
}
