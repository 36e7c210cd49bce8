//! Reads one EventPipe trace, and puts its events on the clock of samples.

use std::{
    io::{self, Read},
    ops::Range,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::{Clock, Waker};

use super::{
    ipc::Trace,
    nettrace::{Event, Parser},
};

const READ_BYTES: usize = 64 << 10;

pub struct TraceReader {
    pub trace: Trace,
    /// The trace started at some time within this.
    pub started: Range<u64>,
    pub parser: Parser,
    /// From the runtime's clock to that of samples.
    offset: i64,
    clock: Clock,
}

impl TraceReader {
    pub fn new(trace: Trace, started: Range<u64>, clock: Clock) -> Self {
        Self { trace, started, parser: Parser::default(), offset: 0, clock }
    }

    /// Reads once. No bytes mean the end of the trace.
    pub fn receive(&mut self) -> io::Result<Box<[u8]>> {
        let mut buffer = [0; READ_BYTES];
        let len = self.trace.stream.read(&mut buffer)?;
        Ok(buffer[..len].into())
    }

    /// Takes what `receive` gave, in the same order.
    pub fn parse(&mut self, bytes: &[u8], mut visit: impl FnMut(u64, Event)) -> io::Result<()> {
        let fed = self.parser.feed(bytes, |time, event| {
            // This is exact, unless the process has a time namespace of its own.
            if event == Event::Start {
                let start = time.wrapping_add_signed(self.clock.monotonic_offset());
                let start = start.clamp(self.started.start, self.started.end);
                self.offset = start.wrapping_sub(time) as i64;
            }
            visit(time.wrapping_add_signed(self.offset).min(self.clock.now()), event);
        });
        fed.map_err(|_| io::Error::other("it is malformed"))
    }
}

/// Waits for a wake-up, for one of the traces, or for `nanos`. Returns which traces can be read.
pub fn wait(waker: &Waker, traces: &[&Trace], nanos: u64) -> io::Result<Vec<bool>> {
    let mut sources: Vec<_> =
        traces.iter().map(|trace| PollFd::new(&trace.stream, PollFlags::IN)).collect();
    sources.push(PollFd::new(waker, PollFlags::IN));
    let timeout = Timespec::try_from(Duration::from_nanos(nanos)).map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| poll(&mut sources, Some(&timeout)))?;
    waker.reset();
    Ok(sources.iter().map(|source| !source.revents().is_empty()).collect())
}
