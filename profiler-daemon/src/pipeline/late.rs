//! Samples whose generated code may yet be named. Queries and the disk see them meanwhile, as
//! provisional samples.

use std::rc::Rc;

use super::walk::Nameless;
use crate::{
    process::{Services, Shared},
    profile::Frame,
    store::{Recorder, SampleHead},
};

const MAX_WAIT_NS: u64 = 15_000_000_000;
/// About 16 MiB. Further samples are stored with the names that they have.
const MAX_FRAMES: usize = 2_000_000;

pub struct LateSample {
    pub process: Shared,
    /// On the clock of samples.
    pub time: u64,
    pub head: SampleHead,
    pub frames: Vec<Rc<Frame>>,
    pub nameless: Vec<Nameless>,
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
        recorder: &mut Recorder,
    ) {
        let now = services.clock.now();
        self.samples.retain_mut(|sample| {
            let mut process = sample.process.borrow_mut();
            let Some(process) = &mut process.sampled else { return false };
            let Some(jit) = &mut process.jit else { return false };
            jit.prepare(now, process.access.root.as_ref(), &process.owners, services).ok();
            // Asked first, so that names which come while we look are not given up on.
            let may_come = jit.may_name(sample.time, ending);
            sample.nameless.retain(|nameless| match jit.step(nameless.address, sample.time).1 {
                Some(frame) => {
                    sample.frames[nameless.index] = frame;
                    false
                }
                None => true,
            });
            if may_come
                && !sample.nameless.is_empty()
                && !give_up
                && now < sample.time + MAX_WAIT_NS
            {
                return true;
            }
            for nameless in sample.nameless.iter().filter(|nameless| nameless.is_anonymous) {
                sample.frames[nameless.index] = jit.unnamed().into();
            }
            let advice = jit.advice();
            process.advise(advice.as_deref().unwrap_or_default());
            recorder.add(&process.about, &sample.head, &sample.frames);
            self.frames -= sample.frames.len();
            false
        });
        self.samples.shrink_to(2 * self.samples.len());
    }

    pub fn record_provisionally(&self, recorder: &mut Recorder) {
        for sample in &self.samples {
            if let Some(process) = &sample.process.borrow().sampled {
                recorder.add_provisional(&process.about, &sample.head, &sample.frames);
            }
        }
    }
}
