//! A sink that keeps the samples for a test to look at.

use std::sync::{Arc, Mutex};

use model::{Counts, Frame, OnCommit, Process, SampleHead, SampleType, Sink, TimedEvent, Window};
use sys::lock;

#[derive(Clone)]
pub struct Stored {
    /// Unix milliseconds.
    pub time: i64,
    pub process: Arc<Process>,
    /// As in a folded file, with the reason in brackets after a frame that has no name.
    pub stack: String,
}

#[derive(Default)]
pub struct Profile {
    pub samples: Vec<Stored>,
    /// What queries would have seen of samples that still waited for names.
    pub provisional: Vec<Stored>,
    pub counts: Counts,
}

impl Profile {
    /// In the order in which they were sampled.
    pub fn stacks(&self) -> Vec<&str> {
        self.samples.iter().map(|sample| &*sample.stack).collect()
    }
}

pub struct Collector(pub Arc<Mutex<Profile>>);

fn stored(process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) -> Stored {
    let spell = |frame: &Arc<Frame>| match frame.flaw {
        Some(why) if &*frame.name != "[truncated]" => format!("{}({})", frame.name, why.name()),
        _ => frame.name.to_string(),
    };
    let names: Vec<_> =
        [process.name.clone()].into_iter().chain(frames.iter().rev().map(spell)).collect();
    Stored { time: head.time, process: process.clone(), stack: names.join(";") }
}

impl Sink for Collector {
    fn add(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) {
        lock(&self.0).samples.push(stored(process, head, frames));
    }

    fn add_provisional(
        &mut self,
        process: &Arc<Process>,
        head: &SampleHead,
        frames: &[Arc<Frame>],
    ) {
        lock(&self.0).provisional.push(stored(process, head, frames));
    }

    fn count(&mut self, counts: &Counts) {
        lock(&self.0).counts.add_all(counts);
    }

    fn finish(self: Box<Self>) -> anyhow::Result<()> {
        lock(&self.0).samples.sort_by_key(|sample| sample.time);
        Ok(())
    }

    // Scripts have no events, waits, suspends or queries.
    fn add_measure(&mut self, _: SampleType, _: &Arc<Process>, _: &SampleHead, _: &[Arc<Frame>]) {}
    fn add_event(&mut self, _: &Arc<Process>, _: TimedEvent) {}
    fn begin_long_wait(&mut self, _: u64, _: Arc<Process>, _: SampleHead, _: Vec<Arc<Frame>>) {}
    fn end_long_wait(&mut self, _: u64, _: i64) {}
    fn add_gap(&mut self, _: Window) {}
    fn step_clock(&mut self, _: i64) {}
    fn expect_from(&mut self, _: Option<i64>) {}
    fn wants_sources(&self) -> bool {
        false
    }

    fn shed(&mut self) {}
    fn commit(&mut self, _: i64, _: Vec<OnCommit>) {}
    fn is_nearly_full(&self, _: usize) -> bool {
        false
    }
}
