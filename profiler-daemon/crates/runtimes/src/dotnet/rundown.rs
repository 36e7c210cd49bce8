//! A rundown: the list of all methods and modules, which a runtime sends when a trace is stopped.
//!
//! The runtime holds a lock while it sends one, and any thread that creates an `EventSource` waits
//! for that lock. So the bytes are taken as fast as they come, with no lock of ours, and parsed later.

use std::{io, os::unix::net::UnixStream};

use sys::{Clock, SECOND};

use super::{
    ipc::Endpoint,
    methods::{Methods, Since},
    nettrace::Event,
    trace_reader::TraceReader,
};
use crate::name_budget::Share;

const LONGEST: u64 = 60 * SECOND;
const MAX_BYTES: usize = 1 << 30;
/// About 400,000 methods. The rest of a longer rundown is read only as fast as it is parsed.
const MAX_UNPARSED_BYTES: usize = 128 << 20;
/// What a piece takes besides its bytes.
const PIECE_OVERHEAD: usize = 48;

pub struct Rundown {
    pub reader: TraceReader,
    unparsed: Vec<Box<[u8]>>,
    share: Share,
    received_bytes: usize,
    pub has_dropped_events: bool,
    pub has_end_mark: bool,
    /// Closed only afterwards, so that the runtime can send its reply.
    _stop: UnixStream,
}

#[derive(PartialEq, Eq)]
pub enum Received {
    More,
    /// There is no room to keep more, so `parse` must come first.
    Full,
    All,
}

impl Rundown {
    pub fn start(endpoint: &Endpoint<'_>, clock: Clock) -> io::Result<Self> {
        let began = clock.now();
        let trace = endpoint.start_rundown()?;
        let _stop = endpoint.stop(trace.id)?;
        Ok(Self {
            reader: TraceReader::new(trace, began..clock.now(), clock),
            unparsed: vec![],
            share: Share::new(MAX_UNPARSED_BYTES),
            received_bytes: 0,
            has_dropped_events: false,
            has_end_mark: false,
            _stop,
        })
    }

    pub fn began(&self) -> u64 {
        self.reader.started.start
    }

    /// How much longer it may take.
    pub fn time_left(&self, now: u64) -> io::Result<u64> {
        let left = (self.began() + LONGEST).checked_sub(now);
        let left = left.filter(|_| self.received_bytes <= MAX_BYTES);
        left.ok_or_else(|| io::Error::other("a rundown had no end"))
    }

    /// Reads once.
    pub fn receive(&mut self) -> io::Result<Received> {
        let piece = self.reader.receive()?;
        if piece.is_empty() {
            return Ok(Received::All);
        }
        self.received_bytes += piece.len();
        let has_room = self.share.grow(piece.len() + PIECE_OVERHEAD);
        self.unparsed.push(piece);
        Ok(if has_room { Received::More } else { Received::Full })
    }

    pub fn parse(&mut self, methods: &mut Methods<'_>) -> io::Result<()> {
        let began = self.began();
        // The methods take less room than their events, which are freed one piece at a time.
        self.share.clear();
        for piece in std::mem::take(&mut self.unparsed) {
            self.reader.parse(&piece, |_, event| match event {
                Event::Load(method) => methods.add(&method, Since::Listed(began)),
                Event::Module { id, path } => methods.add_module(id, &path),
                Event::Dropped => self.has_dropped_events = true,
                Event::End => self.has_end_mark = true,
                Event::Start | Event::Unload(_) | Event::Listed(_) => {}
            })?;
        }
        Ok(())
    }
}
