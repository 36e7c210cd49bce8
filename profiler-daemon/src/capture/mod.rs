//! Gets samples and side-band records out of the kernel, in one time order.

pub mod btf;
mod clock;
mod pid_view;
mod sample;
mod sampler;
pub mod sideband;

use std::{collections::VecDeque, os::fd::BorrowedFd};

use anyhow::Result;
pub use clock::{Clock, MILLISECOND, SECOND};
pub use pid_view::PidView;
pub use sample::{OwnedSample, Sample, name_of};
pub use sampler::Control;
use sampler::Sampler;
use sideband::{Record, Sideband};

use crate::profile::Counts;

#[derive(Clone, Copy)]
pub struct Options {
    pub frequency: u32,
    pub stack_copy: u32,
}

impl Options {
    pub fn period_ns(self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }
}

pub enum Event<'a> {
    Sample(Sample<'a>),
    Sideband(Record),
}

pub struct Capture {
    sampler: Sampler,
    sideband: Sideband,
    /// Read but not yet delivered, in time order.
    records: VecDeque<Record>,
    clock: Clock,
}

impl Capture {
    pub fn start(options: Options, pids: &PidView, clock: Clock) -> Result<(Self, Control)> {
        crate::arch::ensure_supported()?;
        let cpus = online_cpus()?;
        // Side-band first, so that no sample comes before the records that explain it.
        let sideband = Sideband::open(&cpus)?;
        let (sampler, control) = Sampler::start(options, pids, &cpus)?;
        Ok((Self { sampler, sideband, records: VecDeque::new(), clock }, control))
    }

    /// These become ready when a buffer is filling or a sample is urgent. Poll them edge-triggered:
    /// the ring counts as readable whenever it holds a sample.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.wakers().chain(self.sideband.wakers())
    }

    /// Delivers all that happened before the call. The time that it takes is bounded even if
    /// samples come faster than they are handled.
    pub fn drain(&mut self, mut deliver: impl FnMut(Event<'_>)) {
        let began = self.clock.now();
        let mut known_until = began;
        self.sideband.read_into(&mut self.records, began);
        while let Some(entry) = self.sampler.ring.next() {
            let Some(sample) = Sample::parse(&entry) else { continue };
            let time = sample.header.time;
            if time > known_until {
                known_until = self.clock.now();
                self.sideband.read_into(&mut self.records, known_until);
            }
            while let Some(record) = self.records.pop_front_if(|record| record.time <= time) {
                deliver(Event::Sideband(record));
            }
            deliver(Event::Sample(sample));
            if time > began + 100_000_000 {
                break;
            }
        }
        while let Some(record) = self.records.pop_front_if(|record| record.time <= began) {
            deliver(Event::Sideband(record));
        }
        self.sampler.flush_log();
    }

    /// What the sampler has dropped since the last call.
    pub fn take_losses(&mut self) -> Counts {
        self.sampler.take_losses()
    }

    pub fn stop_sampling(&mut self) {
        self.sampler.detach();
    }
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow::anyhow!("cannot read {path}: {error}"))
}
