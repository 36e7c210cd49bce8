//! One shard's way to the sink that all share. While another has it, samples are kept for later:
//! waiting for the lock would put the thread to sleep, which costs more than many samples.

use std::sync::{Arc, Mutex, MutexGuard};

use model::{Frame, Process, SampleHead, Sink};
use sys::lock;

/// Of samples and their frames together.
const MAX_KEPT: usize = 1 << 15;

pub type SharedSink = Arc<Mutex<Box<dyn Sink>>>;

pub struct ShardSink {
    sink: SharedSink,
    backlog: Backlog,
}

impl ShardSink {
    pub fn new(sink: SharedSink) -> Self {
        Self { sink, backlog: Backlog::default() }
    }

    /// The kept samples go first, since their processes may have older labels.
    pub fn lock(&mut self) -> MutexGuard<'_, Box<dyn Sink>> {
        let mut sink = lock(&self.sink);
        self.backlog.deliver(&mut **sink);
        sink
    }

    pub fn add(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) {
        let mut sink = match self.sink.try_lock() {
            Ok(sink) => sink,
            Err(_) if self.backlog.is_full() => lock(&self.sink),
            Err(_) => return self.backlog.add(process, head, frames),
        };
        self.backlog.deliver(&mut **sink);
        sink.add(process, head, frames);
    }
}

#[derive(Default)]
struct Backlog {
    /// Each with the number of its frames.
    samples: Vec<(Arc<Process>, SampleHead, usize)>,
    frames: Vec<Arc<Frame>>,
}

impl Backlog {
    fn is_full(&self) -> bool {
        self.samples.len() + self.frames.len() >= MAX_KEPT
    }

    fn add(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) {
        self.samples.push((process.clone(), *head, frames.len()));
        self.frames.extend_from_slice(frames);
    }

    fn deliver(&mut self, sink: &mut dyn Sink) {
        let mut rest = &self.frames[..];
        for (process, head, len) in self.samples.drain(..) {
            let frames;
            (frames, rest) = rest.split_at(len);
            sink.add(&process, &head, frames);
        }
        self.frames.clear();
    }
}
