//! What can be recorded besides thread time.

use std::{fmt, str::FromStr};

/// What a sample's value measures. The numbers are stored, and come after those of `ThreadState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SampleType {
    /// Bytes that were allocated.
    Allocation = 16,
    /// Exceptions that were thrown.
    Exception = 17,
    /// Nanoseconds spent waiting for a lock.
    Lock = 18,
    /// Nanoseconds for which the garbage collector paused a process. These have no stack. They repeat
    /// what the timed events say, in a form that a timeline can add up quickly.
    Pause = 19,
    /// Nanoseconds for which the CPU limit of a process's cgroup held it up. These have no stack either.
    Throttle = 20,
}

impl SampleType {
    pub const WITH_STACKS: [Self; 3] = [Self::Allocation, Self::Exception, Self::Lock];

    pub fn from_code(code: u32) -> Option<Self> {
        let mut all = Self::WITH_STACKS.into_iter().chain([Self::Pause, Self::Throttle]);
        all.find(|&it| it as u32 == code)
    }

    pub fn has_stacks(self) -> bool {
        Self::WITH_STACKS.contains(&self)
    }

    /// `None` if it does not come from a runtime.
    pub fn event_kind(self) -> Option<EventKind> {
        match self {
            Self::Allocation => Some(EventKind::Allocation),
            Self::Exception => Some(EventKind::Exception),
            Self::Lock => Some(EventKind::Lock),
            Self::Pause => Some(EventKind::Collection),
            Self::Throttle => None,
        }
    }

    /// Its name and its unit, as pprof and OTLP have them.
    pub fn value_type(self) -> (&'static str, &'static str) {
        match self {
            Self::Allocation => ("alloc_space", "bytes"),
            Self::Exception => ("exceptions", "count"),
            Self::Lock => ("lock_time", "nanoseconds"),
            Self::Pause => ("pause_time", "nanoseconds"),
            Self::Throttle => ("throttled_time", "nanoseconds"),
        }
    }
}

/// What a runtime can be asked to report. The numbers are stored, as the bits of [`EventKinds`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Collection = 0,
    Allocation = 1,
    Exception = 2,
    Lock = 3,
    Compilation = 4,
    ThreadPool = 5,
}

impl EventKind {
    pub const ALL: [Self; 6] = [
        Self::Collection,
        Self::Allocation,
        Self::Exception,
        Self::Lock,
        Self::Compilation,
        Self::ThreadPool,
    ];

    pub fn name(self) -> &'static str {
        ["gc", "alloc", "exception", "lock", "jit", "threadpool"][self as usize]
    }

    /// In any letter case, and also in the plural.
    pub fn named(word: &str) -> Option<Self> {
        let word = word.trim().to_lowercase().replace(['-', '_', ' '], "");
        let word = word.trim_end_matches('s').replace("allocation", "alloc");
        Self::ALL.into_iter().find(|kind| kind.name() == word)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventKinds(pub u32);

impl EventKinds {
    /// The option that chooses them, and its default.
    pub const OPTION: &str = "dotnet-events";
    pub const DEFAULT: &str = "gc,alloc,exception,lock,jit,threadpool";

    pub fn has(self, kind: EventKind) -> bool {
        self.0 >> kind as u32 & 1 == 1
    }

    pub fn add(&mut self, kind: EventKind) {
        self.0 |= 1 << kind as u32;
    }

    pub fn iter(self) -> impl Iterator<Item = EventKind> {
        EventKind::ALL.into_iter().filter(move |&kind| self.has(kind))
    }
}

impl FromIterator<EventKind> for EventKinds {
    fn from_iter<I: IntoIterator<Item = EventKind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | 1 << kind as u32))
    }
}

impl FromStr for EventKinds {
    type Err = String;

    fn from_str(input: &str) -> Result<Self, String> {
        if input.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::default());
        }
        let kinds: Option<Self> = input.split(',').map(EventKind::named).collect();
        kinds.ok_or_else(|| format!("expected none, or some of {}", Self::DEFAULT))
    }
}

impl fmt::Display for EventKinds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.iter().map(EventKind::name)).join(","))
    }
}

#[test]
fn kinds_are_read_as_people_type_them() {
    let read = |text: &str| text.parse::<EventKinds>().map(|kinds| kinds.to_string());
    assert_eq!(read(EventKinds::DEFAULT).unwrap(), EventKinds::DEFAULT);
    assert_eq!(read("Thread-Pool, GC ,allocations,Locks").unwrap(), "gc,alloc,lock,threadpool");
    assert_eq!(read(" None").unwrap(), "");
    assert!(["", "gc,none", "heap"].iter().all(|text| read(text).is_err()));
}
