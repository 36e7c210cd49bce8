//! What happens in a managed process and has no stack. These messages are stored: fields may be added,
//! and never changed.

use prost::{Message, Oneof};

use crate::window::Window;

/// Spans of listening are merged up to this length, so a query need not look further back for them.
pub const LONGEST_SPAN_MILLIS: i64 = 60_000;

#[derive(Clone, PartialEq, Message)]
pub struct TimedEvent {
    /// Unix microseconds.
    #[prost(int64, tag = "1")]
    pub time_us: i64,
    #[prost(uint64, tag = "2")]
    pub duration_ns: u64,
    /// In the process's own PID namespace.
    #[prost(uint32, tag = "3")]
    pub ns_tid: u32,
    #[prost(oneof = "EventDetail", tags = "4, 5, 6, 7")]
    pub detail: Option<EventDetail>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum EventDetail {
    #[prost(message, tag = "4")]
    Collection(Collection),
    #[prost(message, tag = "5")]
    Compilation(Compilation),
    #[prost(message, tag = "6")]
    Starvation(Starvation),
    #[prost(message, tag = "7")]
    Listening(Listening),
}

/// One garbage collection. The event's duration is its pause, or for a background one all its pauses.
#[derive(Clone, PartialEq, Message)]
pub struct Collection {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(uint32, tag = "2")]
    pub generation: u32,
    /// These three have the runtime's own numbers.
    #[prost(uint32, tag = "3")]
    pub reason: u32,
    #[prost(uint32, tag = "4")]
    pub kind: u32,
    #[prost(uint32, tag = "5")]
    pub mechanisms: u32,
    /// The part of the pause that it took to stop the threads.
    #[prost(uint64, tag = "6")]
    pub suspension_ns: u64,
    /// Since the collection before.
    #[prost(uint64, tag = "7")]
    pub allocated_bytes: u64,
    /// Each has the generations 0 to 2, the large objects and the pinned ones, over all heaps.
    #[prost(uint64, repeated, tag = "8")]
    pub bytes_before: Vec<u64>,
    #[prost(uint64, repeated, tag = "9")]
    pub bytes_after: Vec<u64>,
    #[prost(uint64, repeated, tag = "10")]
    pub free_bytes_after: Vec<u64>,
    #[prost(uint64, repeated, tag = "11")]
    pub promoted_bytes: Vec<u64>,
}

impl Collection {
    pub fn is_background(&self) -> bool {
        self.kind == 1
    }

    /// As PerfView spells it.
    pub fn reason_name(&self) -> &'static str {
        const NAMES: [&str; 14] = [
            "AllocSmall",
            "Induced",
            "LowMemory",
            "Empty",
            "AllocLarge",
            "OutOfSpaceSOH",
            "OutOfSpaceLOH",
            "InducedNotForced",
            "Internal",
            "InducedLowMemory",
            "InducedCompacting",
            "LowMemoryHost",
            "PMFullGC",
            "LowMemoryHostBlocking",
        ];
        NAMES.get(self.reason as usize).unwrap_or(&"Other")
    }
}

/// One method that the JIT compiled.
#[derive(Clone, PartialEq, Message)]
pub struct Compilation {
    #[prost(string, tag = "1")]
    pub class: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub signature: String,
    #[prost(uint32, tag = "4")]
    pub bytecode_bytes: u32,
    #[prost(uint32, tag = "5")]
    pub code_bytes: u32,
    /// The runtime's own, which hold the tier.
    #[prost(uint32, tag = "6")]
    pub flags: u32,
}

/// The thread pool grew because its work was not getting done.
#[derive(Clone, PartialEq, Message)]
pub struct Starvation {
    /// How many it now aims for.
    #[prost(uint32, tag = "1")]
    pub workers: u32,
    /// Whether it knew that workers were blocked on tasks. If not, it saw its queue stand still.
    #[prost(bool, tag = "2")]
    pub is_blocking: bool,
}

/// What was recorded of a process during the event. There is none for time in which it was idle.
#[derive(Clone, PartialEq, Message)]
pub struct Listening {
    /// These three are `EventKinds`.
    #[prost(uint32, tag = "1")]
    pub wanted: u32,
    #[prost(uint32, tag = "2")]
    pub recorded: u32,
    /// Those that were heard for only part of the time.
    #[prost(uint32, tag = "3")]
    pub estimated: u32,
    /// Why wanted kinds were not recorded.
    #[prost(string, tag = "4")]
    pub why: String,
    /// The size of its thread pool, or zero if that is not known.
    #[prost(uint32, tag = "5")]
    pub workers: u32,
    /// For how long it had been listened to, at the event's end.
    #[prost(uint64, tag = "6")]
    pub listened_ms: u64,
    /// Whether that ended here.
    #[prost(bool, tag = "7")]
    pub is_last: bool,
}

impl TimedEvent {
    pub fn span(&self) -> Window {
        let from = self.time_us.div_euclid(1000);
        Window { from, to: self.end_us().div_euclid(1000).max(from + 1) }
    }

    fn end_us(&self) -> i64 {
        self.time_us.saturating_add_unsigned(self.duration_ns / 1000)
    }

    pub fn listening(&self) -> Option<&Listening> {
        match &self.detail {
            Some(EventDetail::Listening(listening)) => Some(listening),
            _ => None,
        }
    }

    /// A span of listening is in each window that it overlaps, and any other event in only one.
    pub fn is_in(&self, window: Window) -> bool {
        let span = self.span();
        let start = Window { to: span.from + 1, ..span };
        window.overlaps(if self.listening().is_some() { span } else { start })
    }

    /// Takes in `next` if that only continues this span of listening, and says whether it did.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let (Some(own), Some(later)) = (self.listening(), next.listening()) else { return false };
        let length_us = next.end_us() - self.time_us;
        let continues = (next.time_us - self.end_us()).abs() < 1000
            && (0..=1000 * LONGEST_SPAN_MILLIS).contains(&length_us)
            && *later == Listening { listened_ms: later.listened_ms, ..own.clone() };
        if continues {
            self.duration_ns = 1000 * length_us as u64;
            self.detail.clone_from(&next.detail);
        }
        continues
    }
}
