//! A sink that keeps the samples for a test to look at.

use std::{cell::RefCell, rc::Rc};

use model::{Counts, Frame, OnCommit, Process, SampleHead, SampleType, Sink, TimedEvent, Window};

#[derive(Clone)]
pub struct Stored {
    /// Unix milliseconds.
    pub time: i64,
    pub process: Rc<Process>,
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

pub struct Collector(pub Rc<RefCell<Profile>>);

fn stored(process: &Rc<Process>, head: &SampleHead, frames: &[Rc<Frame>]) -> Stored {
    let spell = |frame: &Rc<Frame>| match frame.flaw {
        Some(why) if &*frame.name != "[truncated]" => format!("{}({})", frame.name, why.name()),
        _ => frame.name.to_string(),
    };
    let names: Vec<_> =
        [process.name.clone()].into_iter().chain(frames.iter().rev().map(spell)).collect();
    Stored { time: head.time, process: process.clone(), stack: names.join(";") }
}

impl Sink for Collector {
    fn add(&mut self, process: &Rc<Process>, head: &SampleHead, frames: &[Rc<Frame>]) {
        self.0.borrow_mut().samples.push(stored(process, head, frames));
    }

    fn add_provisional(&mut self, process: &Rc<Process>, head: &SampleHead, frames: &[Rc<Frame>]) {
        self.0.borrow_mut().provisional.push(stored(process, head, frames));
    }

    fn count(&mut self, counts: &Counts) {
        self.0.borrow_mut().counts.add_all(counts);
    }

    fn finish(self: Box<Self>) -> anyhow::Result<()> {
        self.0.borrow_mut().samples.sort_by_key(|sample| sample.time);
        Ok(())
    }

    // Scripts have no events, waits, suspends or queries.
    fn add_measure(&mut self, _: SampleType, _: &Rc<Process>, _: &SampleHead, _: &[Rc<Frame>]) {}
    fn add_event(&mut self, _: &Rc<Process>, _: TimedEvent) {}
    fn begin_long_wait(&mut self, _: u64, _: Rc<Process>, _: SampleHead, _: Vec<Rc<Frame>>) {}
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
