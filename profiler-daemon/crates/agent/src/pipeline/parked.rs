//! Samples that wait for a worker.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use sys::Ticket;

use super::wait_stack::{Copied, WaitStack};
use crate::{capture::OwnedSample, process::Shared};

/// A job that is older may hang, and its samples must leave half of the room to others.
const PROMPT: Duration = Duration::from_secs(1);

pub struct Waiting {
    pub process: Shared,
    pub sample: OwnedSample,
    /// If it is not a sample of CPU time.
    pub wait: Option<Rc<WaitStack>>,
}

pub struct Parked {
    samples: VecDeque<(Waiting, Ticket)>,
    bytes: usize,
    max_bytes: usize,
}

impl Parked {
    pub fn new(max_bytes: usize) -> Self {
        Self { samples: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub fn has_room_for(&self, ticket: &Ticket) -> bool {
        self.bytes < self.max_bytes / 2 || self.bytes < self.max_bytes && ticket.age() < PROMPT
    }

    pub fn is_nearly_empty(&self) -> bool {
        self.bytes < self.max_bytes / 16
    }

    pub fn add(&mut self, waiting: Waiting, ticket: Ticket) {
        self.bytes += waiting.sample.bytes();
        self.samples.push_back((waiting, ticket));
    }

    /// Those whose wait is over, in the order in which they came.
    pub fn take_ready(&mut self, is_patient: bool) -> Vec<Waiting> {
        let mut ready = vec![];
        for _ in 0..self.samples.len() {
            match self.samples.pop_front_if(|it| !is_patient || it.1.is_due()) {
                Some((waiting, _)) => ready.push(waiting),
                None => self.samples.rotate_left(1),
            }
        }
        self.bytes -= ready.iter().map(|it| it.sample.bytes()).sum::<usize>();
        self.samples.shrink_to(2 * (self.samples.len() + ready.len()));
        ready
    }

    pub fn oldest(&self) -> Option<u64> {
        self.samples.iter().map(|(it, _)| it.sample.get().header.time).min()
    }

    pub fn has_unread_sleepers(&self) -> bool {
        let mut stacks = self.samples.iter().filter_map(|(it, _)| it.wait.as_ref());
        stacks.any(|stack| stack.copied.get() == Copied::NotYet)
    }
}
