//! Samples that a shard keeps while another has the sink. Waiting for the lock would put the thread
//! to sleep, which costs more than many samples.

use std::sync::Arc;

use model::{Frame, Process, SampleHead, Sink};

const MAX_FRAMES: usize = 1 << 15;

#[derive(Default)]
pub struct Backlog {
    /// Each with the number of its frames.
    samples: Vec<(Arc<Process>, SampleHead, usize)>,
    frames: Vec<Arc<Frame>>,
}

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.samples.len() + self.frames.len() >= MAX_FRAMES
    }

    pub fn add(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) {
        self.samples.push((process.clone(), *head, frames.len()));
        self.frames.extend_from_slice(frames);
    }

    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        let mut rest = &self.frames[..];
        for (process, head, len) in self.samples.drain(..) {
            let frames;
            (frames, rest) = rest.split_at(len);
            sink.add(&process, &head, frames);
        }
        self.frames.clear();
    }
}
