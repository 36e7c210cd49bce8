//! Waits that go on for long. Each is written once to every partition that it lasts into.

use std::sync::Arc;

use foldhash::HashMap;
use model::{Frame, Process, SampleHead};

use super::{
    block::Block,
    format::{WaitEnd, WaitRecord},
    interner::Interner,
};

pub struct LongWait {
    pub process: Arc<Process>,
    pub head: SampleHead,
    pub frames: Vec<Arc<Frame>>,
}

struct Ongoing {
    wait: LongWait,
    /// Its number in the open partition, once it has been written there.
    number: Option<u32>,
}

#[derive(Default)]
pub struct LongWaits {
    ongoing: HashMap<u64, Ongoing>,
    /// How many the open partition has.
    written: u32,
}

impl LongWaits {
    pub fn begin(&mut self, key: u64, wait: LongWait) {
        self.ongoing.insert(key, Ongoing { wait, number: None });
    }

    /// A wait that the open partition lacks is given back, to be stored as an ordinary sample.
    pub fn end(&mut self, key: u64, time: i64, block: &mut Block) -> Option<LongWait> {
        let Ongoing { mut wait, number } = self.ongoing.remove(&key)?;
        if let Some(number) = number {
            block.keys.wait_ends.push(WaitEnd { number, time });
            return None;
        }
        let nanos = (time - wait.head.time).max(0) as u64 * 1_000_000;
        wait.head.weight_ns = nanos;
        wait.head.duration_ns = nanos;
        (nanos > 0).then_some(wait)
    }

    /// The previous partition holds the written waits up to `time`, so they begin again there.
    pub fn start_partition(&mut self, time: i64) {
        self.written = 0;
        for ongoing in self.ongoing.values_mut().filter(|ongoing| ongoing.number.is_some()) {
            ongoing.wait.head.time = time;
            ongoing.number = None;
        }
        self.ongoing.shrink_to(2 * self.ongoing.len());
    }

    pub fn shift_unwritten(&mut self, millis: i64) {
        for ongoing in self.ongoing.values_mut().filter(|ongoing| ongoing.number.is_none()) {
            ongoing.wait.head.time += millis;
        }
    }

    /// Adds the waits that the open partition lacks, and gives the time at which the first began.
    pub fn write(&mut self, interner: &mut Interner, block: &mut Block) -> Option<i64> {
        let mut new: Vec<_> =
            self.ongoing.values_mut().filter(|ongoing| ongoing.number.is_none()).collect();
        // Neighbours that look alike compress better.
        new.sort_unstable_by_key(|ongoing| (ongoing.wait.process.id, ongoing.wait.head.tid));
        for ongoing in &mut new {
            let LongWait { process, head, frames } = &ongoing.wait;
            let thread = interner.thread(process, head, block);
            let (stack, _) = interner.stack(frames, block);
            block.keys.waits.push(WaitRecord {
                thread,
                stack,
                kind: head.state as u32,
                time: head.time,
            });
            ongoing.number = Some(self.written);
            self.written += 1;
        }
        new.iter().map(|ongoing| ongoing.wait.head.time).min()
    }
}
