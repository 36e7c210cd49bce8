//! The stack of one sampled wait. It is shared by all the time that is charged to it, and its frames
//! arrive later than it does.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use model::Frame;
use profiler_common::Task;
use runtimes::Walk;

use crate::process::SharedProcess;

#[derive(Clone)]
pub enum Frames {
    /// It waits for its process, its bytes or a file.
    Pending,
    /// Leaf first. Names may still come.
    Provisional(Rc<[Arc<Frame>]>),
    Final(Rc<[Arc<Frame>]>),
    /// The filter leaves the thread out.
    Unwanted,
}

/// When the bytes of a stack were copied, or that they were not in time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copied {
    NotYet,
    By(u64),
    TooLate,
}

pub struct WaitStack {
    pub process: SharedProcess,
    pub tid: u32,
    pub ns_tid: u32,
    pub thread_name: [u8; 16],
    pub frames: RefCell<Frames>,
    pub copied: Cell<Copied>,
    pub has_ended: Cell<bool>,
    /// What to run, beside the copy of its bytes, if the process has an interpreter.
    pub walk: Cell<Option<Walk>>,
}

impl WaitStack {
    pub fn new(process: SharedProcess, task: &Task, copied: Copied) -> Rc<Self> {
        Rc::new(Self {
            process,
            tid: task.ids.tid,
            ns_tid: task.ids.ns_tid,
            thread_name: task.thread_name,
            frames: Frames::Pending.into(),
            copied: copied.into(),
            has_ended: false.into(),
            walk: None.into(),
        })
    }

    pub fn set(&self, frames: Frames) {
        *self.frames.borrow_mut() = frames;
    }

    /// Has `walk` run when the thread is read. One whose wait began before the sampler had that walk,
    /// and so has no `notes`, is read again if it is still waiting.
    pub fn require_walk(&self, walk: Walk, notes: &[u8]) {
        if self.copied.get() == Copied::By(0) && notes.is_empty() && !self.has_ended.get() {
            self.copied.set(Copied::NotYet);
        }
        self.walk.set((self.copied.get() == Copied::NotYet).then_some(walk));
    }

    /// The thread ran again at `time`. Says whether the bytes are those of the wait.
    pub fn outlasted_copy(&self, time: u64) -> bool {
        self.has_ended.set(true);
        let is_sound = matches!(self.copied.get(), Copied::By(copied) if copied <= time);
        if !is_sound {
            self.copied.set(Copied::TooLate);
        }
        is_sound
    }
}
