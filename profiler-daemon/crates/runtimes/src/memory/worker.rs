//! The worker's side: takes the stacks that wait, and has the reader walk them.

use std::sync::Mutex;

use binaries::{
    arch::Registers,
    unwind::{self, Input, Position},
};
use sys::{Clock, MemoryCopy, TargetMemory, lock};

use super::{
    reader::{Reader, Sample, Step},
    view::Memory,
};
use crate::target::Target;

/// A process starts with this many reads, which is room for its tables and its first stacks. Each
/// stack adds some, so that memory made to waste our time gets no more than 1 ms for a sample.
const MAX_READS: u32 = 1 << 18;
const READS_PER_STACK: u32 = 400;

/// A frame of a sample, by the time, its stack pointer and its address.
pub type Key = (u64, u64, u64);

/// The stack from the first frame that has no answer yet.
pub struct Request {
    pub time: u64,
    pub position: Position,
    pub stack: Vec<u8>,
    pub registers: Option<Registers>,
    pub code: Vec<u8>,
}

/// The answers for a stretch of frames. It ends at the first that is not the runtime's.
pub type Run = Vec<(Position, Option<Step>)>;

pub fn key(time: u64, position: &Position) -> Key {
    (time, position.sp.unwrap_or(0), position.address)
}

#[derive(Default)]
pub struct Exchange {
    pub requests: Vec<Request>,
    /// Whether a job will still take new requests.
    pub is_served: bool,
    pub has_ended: bool,
    pub answers: Vec<(Key, Run)>,
    /// The runtime's description, or why it cannot be read. `None` until that is known.
    pub verdict: Option<Result<String, String>>,
}

pub struct Opened<R> {
    /// It stays with the program that it was opened for, through an exec or a reuse of the PID.
    file: Box<dyn TargetMemory + Send>,
    pub reader: R,
    round: u64,
    reads_left: u32,
    has_ended: bool,
}

impl<R: Reader> Opened<R> {
    pub fn new(target: &Target) -> Result<Self, String> {
        const ENDED: &str = "it ended before its memory was read";
        let folder = target.folder().filter(|folder| folder.is_running()).ok_or(ENDED)?;
        let file = folder.memory().map_err(|error| format!("its memory is closed: {error}"))?;
        let reader = R::open(target, &folder, &Memory::new(&file, target.host.clock, MAX_READS))
            .map_err(|why| if folder.is_running() { why } else { ENDED.into() })?;
        Ok(Self { file: Box::new(file), reader, round: 0, reads_left: MAX_READS, has_ended: false })
    }

    fn answer(&mut self, requests: &[Request], clock: Clock) -> Vec<(Key, Run)> {
        let earned = READS_PER_STACK.saturating_mul(requests.len() as u32);
        let reads = self.reads_left.saturating_add(earned).min(MAX_READS);
        let memory = Memory::new(&*self.file, clock, reads);
        if requests.iter().any(|request| request.time >= self.round || request.stack.is_empty()) {
            self.round = clock.now();
            self.reader.begin_round(&memory, self.round);
        }
        let answer =
            |it: &Request| (key(it.time, &it.position), walk(&mut self.reader, &memory, it));
        let answers = requests.iter().map(answer).collect();
        self.reads_left = memory.reads_left();
        self.has_ended |= memory.is_gone();
        answers
    }
}

/// Answers requests until there are none.
pub fn serve<R: Reader>(
    target: &Target,
    exchange: &Mutex<Exchange>,
    opened: &mut Option<Opened<R>>,
) {
    if opened.is_none() {
        let outcome = Opened::<R>::new(target);
        let verdict = outcome.as_ref().map(|it| it.reader.describe()).map_err(Clone::clone);
        lock(exchange).verdict = Some(verdict);
        *opened = outcome.ok();
    }
    let mut answers = vec![];
    loop {
        let mut shared = lock(exchange);
        shared.answers.append(&mut answers);
        shared.has_ended = opened.as_ref().is_some_and(|opened| opened.has_ended);
        let requests = std::mem::take(&mut shared.requests);
        let Some(opened) = opened.as_mut().filter(|_| !requests.is_empty()) else {
            shared.is_served = false;
            return;
        };
        drop(shared);
        answers = opened.answer(&requests, target.host.clock);
    }
}

fn walk(reader: &mut impl Reader, memory: &Memory<'_>, request: &Request) -> Run {
    let Request { time, position: first, ref stack, ref registers, ref code } = *request;
    let start = Registers {
        ip: first.address,
        sp: first.sp.unwrap_or(0),
        fp: first.fp.unwrap_or(0),
        ..registers.unwrap_or_default()
    };
    let input = Input { code, ..Input::new(&start, stack) };
    let stack = MemoryCopy { start: start.sp, bytes: stack };
    let mut run = Run::new();
    let visit = |position| {
        let (position, sample) = match run.is_empty() {
            true => (first, Sample { time, stack, registers: registers.as_ref(), code }),
            false => (position, Sample { time, stack, registers: None, code: &[] }),
        };
        let mut step = reader.step(memory, &sample, position);
        if let Some(step) = &mut step {
            // A read that failed may have cost it a name or a line.
            step.is_lasting &= memory.reads_left() > 0 && !memory.is_gone();
        }
        let next = step.as_ref().map(|step| step.next);
        run.push((position, step));
        Ok::<_, ()>(next)
    };
    unwind::unwind(&input, visit).ok();
    run
}
