//! Keeps what events cost a process within 1% of its CPU time, or 1% of a core if that is more.
//!
//! The process earns an allowance, and each event is charged to it. When it is used up, the kinds that
//! took it are paused. Each is then heard again for a short slice, whenever enough has been saved.

use model::EventKind;
use sys::{MILLISECOND, SECOND};

const ONE_PART_IN: u64 = 100;
/// A short burst is heard whole.
const MAX_SAVINGS: i64 = 50 * MILLISECOND as i64;
/// The events of a storm's first 100 ms come before we can act. Part of that debt is forgiven, or the
/// estimate would rest on old events for long.
const MAX_DEBT: i64 = 10 * MILLISECOND as i64;
/// What it costs the process to start and stop a trace and to refresh its keywords, and what the events
/// of one slice may cost.
const TRACE_COST: u64 = 4 * MILLISECOND;
const SLICE_COST: u64 = 8 * MILLISECOND;
/// A trace takes about this long to stop. Meanwhile each throw still costs this much.
const STOPPING_TIME: u64 = 100 * MILLISECOND;
const UNSENT_THROW_COST: f64 = 5000.0;
/// Even if the process does nothing but throw, one stop in this time costs it under 1%.
const LONGEST_REST: u64 = 10 * SECOND;
/// In a storm of allocations the collections, which are never paused, take most of the allowance.
const REST_OF_ALLOCATIONS: u64 = 4 * SECOND;
const SHORTEST_SLICE: u64 = 5 * MILLISECOND;

pub struct Governor {
    /// In nanoseconds of CPU time.
    balance: i64,
    /// What each kind has cost lately. It halves each second.
    recent: [f64; EventKind::ALL.len()],
    updated_at: u64,
}

impl Governor {
    pub fn new(now: u64) -> Self {
        Self { balance: MAX_SAVINGS, recent: Default::default(), updated_at: now }
    }

    /// The process has used `cpu_ns` since the last call.
    pub fn earn(&mut self, now: u64, cpu_ns: u64) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.updated_at, now));
        let earned = (elapsed.max(cpu_ns) / ONE_PART_IN) as i64;
        self.balance = (self.balance + earned).min(MAX_SAVINGS);
        let decay = 0.5_f64.powf(elapsed as f64 / SECOND as f64);
        self.recent.iter_mut().for_each(|cost| *cost *= decay);
    }

    pub fn charge(&mut self, kind: EventKind, cost_ns: u64) {
        self.balance = (self.balance - cost_ns as i64).max(-MAX_DEBT);
        self.recent[kind as usize] += cost_ns as f64;
    }

    /// Whether it matters how much CPU time the process has used.
    pub fn is_short(&self) -> bool {
        self.balance < MAX_SAVINGS / 2
    }

    /// A kind that costs little goes on, whatever storm another is in.
    pub fn must_pause(&self, kind: EventKind) -> bool {
        let cost = self.recent[kind as usize];
        self.balance < 0 && cost > MILLISECOND as f64 && 8.0 * cost > self.recent.iter().sum()
    }

    /// If a paused kind may be heard again: for how long, given the share of a core that it last cost.
    pub fn resume(&mut self, kind: EventKind, share: f64) -> Option<u64> {
        if self.balance < (TRACE_COST + SLICE_COST) as i64 {
            return None;
        }
        self.charge(kind, TRACE_COST);
        let slice = (SLICE_COST as f64 / share) as u64;
        Some(if slice > SECOND { u64::MAX } else { slice.max(SHORTEST_SLICE) })
    }
}

/// How long a kind stays paused at least, after a stop at `rate` events in a nanosecond. It is for
/// costs that, as a debt, would keep the other kinds paused too.
pub fn rest(kind: EventKind, rate: f64) -> u64 {
    match kind {
        EventKind::Allocation => REST_OF_ALLOCATIONS,
        EventKind::Exception => {
            // The stop may take half of the allowance.
            let cost = rate * STOPPING_TIME as f64 * UNSENT_THROW_COST;
            ((2.0 * cost * ONE_PART_IN as f64) as u64).min(LONGEST_REST)
        }
        _ => 0,
    }
}
