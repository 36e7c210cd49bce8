//! One kind of event: its trace, what has come of it, and the estimate for the time that it is paused.

use std::{ops::Range, os::unix::net::UnixStream};

use model::EventKind;

use super::{
    decoder::Decoder,
    governor,
    tally::{self, Sum, Tally},
};
use crate::dotnet::{ipc::Subscription, trace_reader::TraceReader};

/// Four times a second, each kind gives at most this many sums. So a storm takes about as much room as
/// the samples of one busy CPU.
const MAX_SUMS: usize = 24;
/// No honest process comes near this between two estimates, and no sum of many overflows.
const MAX_VALUE: u64 = 1 << 44;
/// Steps of this size never repeat, and so spread the marks of `resample` evenly.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// The time in which a kind is paused, as far as it has not been estimated yet.
pub struct Gap {
    pub since: u64,
    /// What the process's own total of this kind must pass before there is more to estimate, if that
    /// total is known.
    pub counter: Option<u64>,
}

pub struct OpenTrace {
    pub reader: TraceReader,
    pub decoder: Decoder,
    /// When it is to be stopped, or `u64::MAX`.
    pub until: u64,
    /// Once it has been asked to stop: when, and the connection for the reply.
    pub stopping: Option<(u64, Option<UnixStream>)>,
}

/// What has been heard since the sums were last taken.
#[derive(Default)]
pub struct Heard {
    pub tally: Tally,
    pub cost_ns: u64,
    /// From the first event to the last.
    pub during: Option<Range<u64>>,
}

pub struct Channel {
    /// Kinds that are never paused may share the trace of the first of them.
    pub kind: EventKind,
    pub subscription: Subscription,
    /// `None` while it is paused.
    pub trace: Option<OpenTrace>,
    pub heard: Heard,
    /// It lasts through the slices, until the kind is heard steadily again.
    pub gap: Option<Gap>,
    /// When it may be heard again, if the governor allows it.
    pub rests_until: u64,
    /// The share of a core that its events cost when it was last heard.
    pub cost_share: f64,
    /// The latest sums. A gap is taken to have been like them.
    basis: Vec<Sum>,
    /// Their value for each nanosecond.
    rate: f64,
    phase: f64,
}

impl Channel {
    pub fn new(kind: EventKind, subscription: Subscription) -> Self {
        Self {
            kind,
            subscription,
            trace: None,
            heard: Heard::default(),
            gap: None,
            rests_until: 0,
            cost_share: 0.0,
            basis: vec![],
            rate: 0.0,
            phase: 0.5,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.stopping.is_some())
    }

    /// Whether it is heard until further notice.
    pub fn is_steady(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.until == u64::MAX) && !self.is_stopping()
    }

    pub fn take_sums(&mut self) -> Vec<Sum> {
        let Heard { mut tally, .. } = std::mem::take(&mut self.heard);
        if tally.is_empty() {
            return vec![];
        }
        self.basis = tally.take();
        self.sample_basis(tally::total(&self.basis))
    }

    /// The trace has been read to its end. It was asked to stop at `stopped`.
    pub fn close(&mut self, stopped: u64) -> Vec<Sum> {
        let slice = self.trace.take().filter(|trace| trace.until != u64::MAX);
        let was_slice = slice.is_some();
        let events = self.heard.during.clone().unwrap_or(stopped..stopped);
        let start = slice.map_or(events.start, |trace| trace.reader.started.end.min(events.start));
        let length = (events.end.max(stopped) - start).max(1) as f64;
        self.cost_share = self.heard.cost_ns as f64 / length;
        let sums = self.take_sums();
        self.rate = tally::total(&sums) as f64 / length;
        self.rests_until = stopped + governor::rest(self.kind, self.rate);
        if let Some(gap) = self.gap.as_mut().filter(|_| was_slice) {
            gap.counter = gap.counter.map(|before| before.saturating_add(tally::total(&sums)));
        }
        sums
    }

    /// Sums for the gap up to `now`, at which the process's own total was `counter`.
    pub fn estimate(&mut self, now: u64, counter: Option<u64>) -> Vec<Sum> {
        let Some(gap) = &mut self.gap else { return vec![] };
        let next = Gap { since: now, counter: counter.max(gap.counter) };
        let Gap { since, counter: before } = std::mem::replace(gap, next);
        let length = now.saturating_sub(since);
        let counted = counter.zip(before).map(|(counter, before)| counter.saturating_sub(before));
        let mut sums = self.sample_basis(counted.unwrap_or((self.rate * length as f64) as u64));
        let step = length / sums.len().max(1) as u64;
        (0..).zip(&mut sums).for_each(|(index, sum)| sum.time = since + index * step);
        sums
    }

    fn sample_basis(&mut self, value: u64) -> Vec<Sum> {
        self.phase = (self.phase + GOLDEN_RATIO).fract();
        tally::resample(&self.basis, value.min(MAX_VALUE), MAX_SUMS, self.phase)
    }
}
