//! The plain data that the stages pass on. It depends on none of them.

mod filter;
mod reason;
mod refusal;
mod sink;
mod state;
mod tree;

use std::collections::BTreeMap;

pub use filter::Filter;
pub use reason::{Counts, Effect, Reason};
pub use refusal::Refusal;
pub use sink::{OnCommit, Progress, SampleHead, Sink};
pub use state::State;
pub use tree::{Node, TreeBuilder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum FrameKind {
    Native = 0,
    Kernel = 1,
    Managed = 2,
    /// Not code: `[truncated]`, for one.
    Marker = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Of the other fields, and the same on every host.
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

pub type Labels = BTreeMap<String, String>;

/// Keys of `Labels`.
pub mod label {
    pub const CONTAINER_ID: &str = "container_id";
    pub const CONTAINER_NAME: &str = "container_name";
    pub const POD_ID: &str = "pod_id";
    pub const POD_NAME: &str = "pod_name";
    pub const NAMESPACE: &str = "namespace";
    pub const UNIT: &str = "unit";
    /// What an interpreter or virtual machine runs.
    pub const APP: &str = "app";
    pub const HOST: &str = "host";
    /// Those that differ between the processes of a host. All others are the host's.
    pub const OF_PROCESSES: [&str; 7] =
        [CONTAINER_ID, CONTAINER_NAME, POD_ID, POD_NAME, NAMESPACE, UNIT, APP];
}

/// One program in one process: an exec starts a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Differs between boots, and stays the same when the daemon restarts.
    pub id: u64,
    pub pid: u32,
    pub ns_pid: u32,
    pub name: String,
    pub labels: Labels,
    /// What the user can do about frames that lack names or callers.
    pub advice: String,
}

impl Process {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Equal for processes that a flame graph cannot tell apart.
    pub fn program_key(&self) -> u64 {
        xxh3_64_with_seed(self.name.as_bytes(), xxh3_64_with_seed(self.advice.as_bytes(), 0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub tid: u32,
    pub ns_tid: u32,
    pub name: String,
}

/// Unix milliseconds, from `from` up to but not including `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: i64,
    pub to: i64,
}

impl Window {
    pub const ALL: Self = Self { from: 0, to: i64::MAX };

    pub fn contains(self, time: i64) -> bool {
        self.from <= time && time < self.to
    }

    pub fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }

    pub fn union(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// The part inside `other`, which may have no length or less.
    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    /// Leaves out what is past an age limit.
    pub fn younger_than(self, age: Option<std::time::Duration>) -> Self {
        let oldest = age.map_or(0, |it| now().saturating_sub(it.as_millis() as i64));
        Self { from: self.from.max(oldest), ..self }
    }

    pub fn millis(self) -> i64 {
        self.to.saturating_sub(self.from)
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let local = |millis| {
            let time = jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX);
            time.to_zoned_datetime(jiff::tz::TimeZone::system())
        };
        let (from, to) = (local(self.from), local(self.to));
        let end = if from.date() == to.date() { "%T %Z" } else { "%F %T %Z" };
        write!(out, "{} to {}", from.strftime("%F %T"), to.strftime(end))
    }
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Makes text that a profiled process chose safe for one line of a terminal or a file.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let not_in_xml = |c| matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(|c: char| c.is_control() || reorders(c) || not_in_xml(c), "\u{fffd}")
}

/// The text of a NUL-padded name.
pub fn name_of(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}
