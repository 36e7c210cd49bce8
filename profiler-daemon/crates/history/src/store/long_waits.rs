//! Waits that go on for long. Each is written once to every partition that it lasts into.

use std::rc::Rc;

use foldhash::HashMap;
use model::{Frame, Process, SampleHead};

use super::{
    format::{Block, WaitEnd, WaitRecord},
    interner::Interner,
};

pub struct LongWait {
    pub process: Rc<Process>,
    pub head: SampleHead,
    pub frames: Vec<Rc<Frame>>,
}

#[derive(Default)]
pub struct LongWaits {
    /// Each with its number in the open partition, if that has it.
    open: HashMap<u64, (LongWait, Option<u32>)>,
    numbered: u32,
}

impl LongWaits {
    pub fn begin(&mut self, key: u64, wait: LongWait) {
        self.open.insert(key, (wait, None));
    }

    /// Gives the wait back if the open partition has not heard of it.
    pub fn end(&mut self, key: u64, time: i64, block: &mut Block) -> Option<LongWait> {
        let (mut wait, number) = self.open.remove(&key)?;
        block.keys.wait_ends.extend(number.map(|number| WaitEnd { number, time }));
        let nanos = (time - wait.head.time).max(0) as u64 * 1_000_000;
        (wait.head.weight_ns, wait.head.duration_ns) = (nanos, nanos);
        (number.is_none() && nanos > 0).then_some(wait)
    }

    /// The last partition holds them up to `time`.
    pub fn start_partition(&mut self, time: i64) {
        self.numbered = 0;
        for (wait, number) in self.open.values_mut().filter(|(_, number)| number.is_some()) {
            (wait.head.time, *number) = (time, None);
        }
        self.open.shrink_to(2 * self.open.len());
    }

    pub fn shift_unwritten(&mut self, millis: i64) {
        self.open.values_mut().filter(|it| it.1.is_none()).for_each(|it| it.0.head.time += millis);
    }

    /// Adds those that the open partition lacks, and gives the time at which the first began.
    pub fn write(&mut self, interner: &mut Interner, block: &mut Block) -> Option<i64> {
        let mut new: Vec<_> = self.open.values_mut().filter(|it| it.1.is_none()).collect();
        // Neighbours that look alike compress better.
        new.sort_unstable_by_key(|(wait, _)| (wait.process.id, wait.head.tid));
        for (LongWait { process, head, frames }, number) in &mut new {
            let (thread, stack) =
                (interner.thread(process, head, block), interner.stack(frames, block));
            block.keys.waits.push(WaitRecord {
                thread,
                stack,
                kind: head.state as u32,
                time: head.time,
            });
            *number = Some(self.numbered);
            self.numbered += 1;
        }
        new.iter().map(|(wait, _)| wait.head.time).min()
    }
}
