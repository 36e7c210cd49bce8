//! The caller's side of work that was given to the workers.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use crate::{clock::Clock, lock::lock};

/// Dropping it discards the result.
pub struct Job<T> {
    pub(crate) result: Arc<Mutex<Option<T>>>,
    pub(crate) pending: Pending,
}

impl<T> Job<T> {
    /// Gives the result once. It is `None` if the job panicked, or the queue was full.
    pub fn poll(&self) -> Result<Option<T>, Pending> {
        if self.pending.is_done() { Ok(lock(&self.result).take()) } else { Err(self.pending()) }
    }

    pub fn pending(&self) -> Pending {
        self.pending.clone()
    }
}

/// Stands for a job that a sample waits for, and tells when to try the sample again.
#[derive(Clone)]
pub struct Pending {
    pub(crate) done: Arc<AtomicBool>,
    pub(crate) clock: Clock,
    /// When the job was asked for or, in a series, when the job that was then running began.
    pub(crate) began: u64,
    pub(crate) deadline: u64,
}

impl Pending {
    /// Only time decides, because a job can end just after it was polled, and its result must not
    /// be missed.
    pub fn is_worth_waiting(&self) -> bool {
        self.clock.now() < self.deadline
    }

    /// Whether the job has ended or timed out.
    pub fn is_due(&self) -> bool {
        self.is_done() || !self.is_worth_waiting()
    }

    /// In nanoseconds.
    pub fn age(&self) -> u64 {
        self.clock.now().saturating_sub(self.began)
    }

    fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }
}
