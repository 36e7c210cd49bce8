//! Samples whose generated code may yet be named, or that may prove to be of a garbage collection.
//! Queries and the disk see those of thread time meanwhile, as provisional samples.

use std::{borrow::Cow, rc::Rc, sync::Arc};

use model::{Counts, Frame, SampleHead, SampleType, Sink};
use runtimes::ProcessRuntimes;
use sys::SECOND;

use super::{shard_sink::ShardSink, stack::UnnamedFrame};
use crate::{
    process::{Sampled, SharedProcess},
    thread_time::{Frames, WaitStack},
};

pub const MAX_WAIT: u64 = 15 * SECOND;
/// Of their lists of frames, so 2 million frames. Further samples are stored with the names that they have.
const MAX_BYTES: usize = 16 << 20;

/// Where a stack goes once it has its names.
pub enum Destination {
    Cpu(SampleHead),
    Wait(Rc<WaitStack>),
    /// With the frame of what was allocated or thrown.
    Measure(SampleType, SampleHead, Option<Arc<Frame>>),
}

impl Destination {
    /// `time` is on the clock of samples.
    pub fn deliver(
        &self,
        process: &Sampled,
        time: u64,
        frames: &[Arc<Frame>],
        sink: &mut ShardSink,
    ) {
        match self {
            Self::Cpu(head) => {
                sink.add(&process.about, head, &with_collector(process, time, head, frames))
            }
            Self::Wait(stack) => stack.set(Frames::Final(frames.into())),
            Self::Measure(sample_type, head, leaf) => {
                let is_plumbing = |it: &&Arc<Frame>| {
                    process.events().is_some_and(|source| source.is_plumbing(it))
                };
                let frames = leaf.iter().chain(frames.iter().skip_while(is_plumbing));
                sink.lock().add_measure(
                    *sample_type,
                    &process.about,
                    head,
                    &Vec::from_iter(frames.cloned()),
                )
            }
        }
    }

    /// Whether a runtime has yet to say if the sample was in its garbage collector.
    pub fn awaits_events(&self, process: &Sampled, time: u64, frames: &[Arc<Frame>]) -> bool {
        matches!(self, Self::Cpu(_))
            && process.events().is_some_and(|it| it.awaits_events(time, frames))
    }
}

fn with_collector<'a>(
    process: &Sampled,
    time: u64,
    head: &SampleHead,
    frames: &'a [Arc<Frame>],
) -> Cow<'a, [Arc<Frame>]> {
    let mut frames = Cow::from(frames);
    if let Some((index, frame)) = process.events().and_then(|it| it.collector(time, head, &frames))
    {
        frames.to_mut().insert(index, frame);
    }
    frames
}

pub struct UnnamedSample {
    pub process: SharedProcess,
    /// On the clock of samples.
    pub time: u64,
    pub destination: Destination,
    pub frames: Vec<Arc<Frame>>,
    pub unnamed: Vec<UnnamedFrame>,
}

impl UnnamedSample {
    /// The frames, with what the runtimes can say of those that have no name.
    fn described_frames(&self, process: &Sampled) -> Vec<Arc<Frame>> {
        let mut frames = self.frames.clone();
        for UnnamedFrame { index, code } in &self.unnamed {
            if let Some(frame) =
                process.runtimes.as_ref().and_then(|runtimes| runtimes.describe(code))
            {
                frames[*index] = frame.into();
            }
        }
        frames
    }

    /// Fills in the names that have come, and says whether more may.
    fn fill_in_names(&mut self, runtimes: &mut ProcessRuntimes, ending: Option<u64>) -> bool {
        let mut may_come = false;
        let len_before = self.frames.len();
        self.unnamed.retain_mut(|UnnamedFrame { index, code }| {
            // A name can stand for several frames, which moves those that follow.
            *index = *index + self.frames.len() - len_before;
            let mut named = runtimes.name_late(code);
            if named.is_none() {
                let is_expected = runtimes.request_name(code, ending);
                // A name that came between the two calls would otherwise be given up on.
                named = runtimes.name_late(code);
                may_come |= is_expected && named.is_none();
            }
            let Some(named) = named else { return true };
            self.frames.splice(*index..=*index, named);
            false
        });
        may_come
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.frames[..])
    }
}

#[derive(Default)]
pub struct UnnamedSamples {
    samples: Vec<UnnamedSample>,
    bytes: usize,
}

impl UnnamedSamples {
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES
    }

    pub fn add(&mut self, sample: UnnamedSample) {
        self.bytes += sample.bytes();
        self.samples.push(sample);
    }

    /// Fills in the names that have come, and delivers the samples that have no more to wait for.
    /// `ending` is when sampling stopped, if it has.
    pub fn settle(
        &mut self,
        now: u64,
        ending: Option<u64>,
        give_up: bool,
        counts: &mut Counts,
        sink: &mut ShardSink,
    ) {
        self.samples.retain_mut(|sample| {
            let process = sample.process.clone();
            let mut process = process.borrow_mut();
            let Some(process) = &mut process.sampled else { return false };
            if let Some(runtimes) = &mut process.runtimes {
                runtimes.refresh(now, counts).ok();
                let may_come = sample.fill_in_names(runtimes, ending);
                if may_come && !give_up && now < sample.time + MAX_WAIT {
                    return true;
                }
            }
            if !give_up && sample.destination.awaits_events(process, sample.time, &sample.frames) {
                return true;
            }
            if process.advised_at != now {
                process.update_advice(now);
            }
            sample.destination.deliver(
                process,
                sample.time,
                &sample.described_frames(process),
                sink,
            );
            false
        });
        self.samples.shrink_to(2 * self.samples.len());
        self.bytes = self.samples.iter().map(UnnamedSample::bytes).sum();
    }

    /// The system clock was set by this much.
    pub fn shift(&mut self, millis: i64) {
        for sample in &mut self.samples {
            if let Destination::Cpu(head) | Destination::Measure(_, head, _) =
                &mut sample.destination
            {
                head.time += millis;
            }
        }
    }

    pub fn deliver_provisionally(&self, sink: &mut dyn Sink) {
        for sample in &self.samples {
            if let Some(process) = &sample.process.borrow().sampled {
                let frames = || sample.described_frames(process);
                match &sample.destination {
                    Destination::Cpu(head) => {
                        let frames = frames();
                        let frames = with_collector(process, sample.time, head, &frames);
                        sink.add_provisional(&process.about, head, &frames)
                    }
                    Destination::Wait(stack) => stack.set(Frames::Provisional(frames().into())),
                    Destination::Measure(..) => {}
                }
            }
        }
    }
}
