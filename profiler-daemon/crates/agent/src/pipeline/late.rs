//! Samples whose generated code may yet be named. Queries and the disk see them meanwhile, as
//! provisional samples.

use std::rc::Rc;

use model::{Frame, SampleHead, Sink};

use super::{
    wait_stack::{Frames, WaitStack},
    walk::Nameless,
};
use crate::{
    process::{Sampled, Services, Shared},
    runtime::Jit,
};

const MAX_WAIT_NS: u64 = 15_000_000_000;
/// About 16 MiB. Further samples are stored with the names that they have.
const MAX_FRAMES: usize = 2_000_000;

/// What a stack is for.
pub enum Purpose {
    Cpu(SampleHead),
    Wait(Rc<WaitStack>),
}

impl Purpose {
    pub fn fulfil(&self, process: &Sampled, frames: &[Rc<Frame>], recorder: &mut dyn Sink) {
        match self {
            Self::Cpu(head) => recorder.add(&process.about, head, frames),
            Self::Wait(stack) => drop(stack.frames.replace(Frames::Final(frames.into()))),
        }
    }
}

pub struct LateSample {
    pub process: Shared,
    /// On the clock of samples.
    pub time: u64,
    pub purpose: Purpose,
    pub frames: Vec<Rc<Frame>>,
    pub nameless: Vec<Nameless>,
}

impl LateSample {
    fn labelled_frames(&self, process: &Sampled) -> Vec<Rc<Frame>> {
        let mut frames = self.frames.clone();
        for nameless in &self.nameless {
            if let Some(label) = process.jit.as_ref().and_then(|jit| jit.label(nameless.miss)) {
                frames[nameless.index] = label.into();
            }
        }
        frames
    }

    /// Fills in the names that have come, and says whether more may.
    fn look_again(&mut self, jit: &mut Jit, ending: Option<u64>) -> bool {
        let mut may_come = false;
        self.nameless.retain(|&Nameless { index, miss }| {
            let name = |jit: &mut Jit| jit.step(miss.address, miss.time).1;
            // Looked up once more after asking, or a name that came in between would be given up on.
            let mut is_expected = false;
            let frame = name(jit).or_else(|| {
                is_expected = jit.may_name(miss, ending);
                name(jit)
            });
            may_come |= is_expected && frame.is_none();
            frame.map(|frame| self.frames[index] = frame).is_none()
        });
        may_come
    }
}

#[derive(Default)]
pub struct Late {
    samples: Vec<LateSample>,
    frames: usize,
}

impl Late {
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.frames < MAX_FRAMES
    }

    pub fn add(&mut self, sample: LateSample) {
        self.frames += sample.frames.len();
        self.samples.push(sample);
    }

    /// Fills in the names that have come, and records the samples that have no more to wait for.
    /// `ending` is when sampling stopped, if it has.
    pub fn settle(
        &mut self,
        ending: Option<u64>,
        give_up: bool,
        services: &mut Services,
        recorder: &mut dyn Sink,
    ) {
        let now = services.clock.now();
        self.samples.retain_mut(|sample| {
            let process = sample.process.clone();
            let mut process = process.borrow_mut();
            let Some(process) = &mut process.sampled else { return false };
            if let Some(jit) = &mut process.jit {
                jit.prepare(now, services).ok();
                if sample.look_again(jit, ending) && !give_up && now < sample.time + MAX_WAIT_NS {
                    return true;
                }
            }
            if process.advised_at != now {
                process.update_advice(now);
            }
            sample.purpose.fulfil(process, &sample.labelled_frames(process), recorder);
            self.frames -= sample.frames.len();
            false
        });
        self.samples.shrink_to(2 * self.samples.len());
    }

    /// The clock was set by this much.
    pub fn shift(&mut self, millis: i64) {
        for sample in &mut self.samples {
            if let Purpose::Cpu(head) = &mut sample.purpose {
                head.time += millis;
            }
        }
    }

    pub fn record_provisionally(&self, recorder: &mut dyn Sink) {
        for sample in &self.samples {
            if let Some(process) = &sample.process.borrow().sampled {
                let frames = sample.labelled_frames(process);
                match &sample.purpose {
                    Purpose::Cpu(head) => recorder.add_provisional(&process.about, head, &frames),
                    Purpose::Wait(stack) => {
                        drop(stack.frames.replace(Frames::Provisional(frames.into())))
                    }
                }
            }
        }
    }
}
