//! The thread that talks to one .NET process: a live trace of loads for as long as the process is
//! known, and rundowns for what came before it and for precompiled code.

use std::{
    io::{self, Read},
    sync::{Arc, Mutex},
    time::Duration,
};

use model::Reason;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::{SECOND, Waker, lock};

use super::{
    ipc,
    ipc::{Endpoint, Trace},
    methods::{Methods, Since},
    nettrace::{Event, Parser},
    state::{Addresses, Phase, Shared},
};
use crate::{code_map::CodeMap, target::Target};

pub const NO_SOCKET: &str = "it has no diagnostics socket";
pub const ENDED_EARLY: &str = "it ended within its first seconds, in which it is left alone";

/// The first and the longest pause before a process that did not answer is tried again.
const RETRY: (u64, u64) = (5 * SECOND, 300 * SECOND);
const LONGEST_RUNDOWN: u64 = 60 * SECOND;
/// A live trace is read no faster than this, in bytes a second, and the runtime drops the rest.
const LIVE_RATE: u64 = 16 << 20;
const MAX_RUNDOWN_BYTES: u64 = 1 << 30;

/// The waker makes the thread look at `shared` again.
pub fn spawn(
    target: Target,
    shared: Arc<Mutex<Shared>>,
    names: Arc<Mutex<CodeMap>>,
) -> io::Result<Waker> {
    let waker = Waker::new()?;
    let own_waker = waker.clone();
    let open_session = target.host.sessions.open();
    std::thread::Builder::new().name("dotnet".into()).spawn(move || {
        let mut pause = RETRY.0;
        while attach_once(&target, &shared, &names, &own_waker) {
            wait(&own_waker, &[], pause).ok();
            pause = (2 * pause).min(RETRY.1);
            let mut shared = lock(&shared);
            if shared.phase == Phase::Ended {
                break;
            }
            *shared = Shared::new(0);
        }
        drop(open_session);
    })?;
    Ok(waker)
}

/// Says whether to try again: a process that does not answer may only be paused.
fn attach_once(
    target: &Target,
    shared: &Mutex<Shared>,
    names: &Mutex<CodeMap>,
    waker: &Waker,
) -> bool {
    let (outcome, is_alive) = (attach(target, shared, names, waker), target.folder().is_some());
    let timed_out = outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    let mut shared = lock(shared);
    shared.knows_all_code = shared.knows_all_code.map(|(from, to)| (from, to.min(target.now())));
    shared.phase = match (outcome, &shared.phase, is_alive) {
        (Err(error), Phase::Starting | Phase::Attached, true) => {
            Phase::Unreachable(error.to_string())
        }
        (_, Phase::Starting, false) => Phase::Unreachable(ENDED_EARLY.into()),
        _ => Phase::Ended,
    };
    timed_out && is_alive && shared.phase != Phase::Ended
}

fn attach(
    target: &Target,
    shared: &Mutex<Shared>,
    names: &Mutex<CodeMap>,
    waker: &Waker,
) -> io::Result<()> {
    let is_wanted = || lock(shared).phase != Phase::Ended;
    while is_wanted() && target.now() < target.is_old_enough_at() {
        // With no socket there is nothing to wait for, and a perf map may do.
        if ipc::sockets(target).is_empty() {
            return Err(io::Error::other(NO_SOCKET));
        }
        wait(waker, &[], target.is_old_enough_at().saturating_sub(target.now()).min(SECOND / 4))?;
    }
    let mut failure = io::Error::other(NO_SOCKET);
    for socket in ipc::sockets(target).into_iter().filter(|_| is_wanted()) {
        let (endpoint, asked) = (Endpoint::new(target, socket), target.now());
        match endpoint.start_live_trace() {
            Ok(trace) => {
                let now = target.now();
                let (live, methods) = (Reading::new(trace, (asked, now)), Methods::new(names, now));
                let mut session = Session {
                    target,
                    shared,
                    names,
                    waker,
                    endpoint,
                    live,
                    methods,
                    rundown: None,
                    attached: now,
                    dropped_at: now,
                };
                let outcome = session.run();
                session.close();
                return outcome.map_err(|error| {
                    io::Error::new(error.kind(), format!("its trace broke off ({error})"))
                });
            }
            Err(error) => {
                failure = io::Error::new(
                    error.kind(),
                    format!("its diagnostics socket does not work ({error})"),
                )
            }
        }
    }
    Err(failure)
}

/// Returns which of the traces can be read.
fn wait(waker: &Waker, traces: &[&Trace], nanos: u64) -> io::Result<Vec<bool>> {
    let mut sources: Vec<_> =
        traces.iter().map(|trace| PollFd::new(&trace.stream, PollFlags::IN)).collect();
    sources.push(PollFd::new(waker, PollFlags::IN));
    let timeout = Timespec::try_from(Duration::from_nanos(nanos)).map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| poll(&mut sources, Some(&timeout)))?;
    waker.reset();
    Ok(sources.iter().map(|source| !source.revents().is_empty()).collect())
}

struct Reading {
    trace: Trace,
    parser: Parser,
    /// The trace started between these times.
    started: (u64, u64),
    /// From the runtime's clock to that of samples.
    offset: i64,
    bytes: u64,
}

impl Reading {
    fn new(trace: Trace, started: (u64, u64)) -> Self {
        Self { trace, parser: Parser::default(), started, offset: 0, bytes: 0 }
    }

    /// Reads once, and returns how many bytes came.
    fn read(&mut self, target: &Target, mut visit: impl FnMut(u64, Event)) -> io::Result<u64> {
        let mut buffer = [0; 32 << 10];
        let len = self.trace.stream.read(&mut buffer)?;
        let fed = self.parser.feed(&buffer[..len], |time, event| {
            // Exact, unless the process has a time namespace of its own.
            if event == Event::Start {
                let start = time
                    .wrapping_add_signed(target.host.clock.monotonic_offset())
                    .clamp(self.started.0, self.started.1);
                self.offset = start.wrapping_sub(time) as i64;
            }
            visit(time.wrapping_add_signed(self.offset).min(target.now()), event);
        });
        self.bytes += len as u64;
        fed.map(|()| len as u64).map_err(|_| io::Error::other("it is malformed"))
    }
}

struct Rundown {
    reading: Reading,
    /// The addresses that it is meant to name.
    sought: Addresses,
    has_dropped: bool,
    lacked_room: bool,
    has_end: bool,
    /// Closed only afterwards, so that the runtime can send its reply.
    _stop: std::os::unix::net::UnixStream,
}

struct Session<'a> {
    target: &'a Target,
    shared: &'a Mutex<Shared>,
    names: &'a Mutex<CodeMap>,
    waker: &'a Waker,
    endpoint: Endpoint<'a>,
    live: Reading,
    rundown: Option<Rundown>,
    methods: Methods<'a>,
    attached: u64,
    /// When the live trace last had a hole, or began.
    dropped_at: u64,
}

impl Session<'_> {
    /// Returns when the process or the daemon ends.
    fn run(&mut self) -> io::Result<()> {
        loop {
            let (now, shared) = (self.target.now(), lock(self.shared));
            let is_needed = shared.knows_all_code.is_none()
                && shared.last_rundown < self.dropped_at
                || shared.has_misses();
            let (has_ended, due) = (
                shared.phase == Phase::Ended,
                if is_needed { shared.next_rundown() } else { u64::MAX },
            );
            drop(shared);
            let deadline =
                self.rundown.as_ref().map_or(due, |it| it.reading.started.0 + LONGEST_RUNDOWN);
            match &self.rundown {
                _ if has_ended => return Ok(()),
                None if due <= now => {
                    self.start_rundown()?;
                    continue;
                }
                Some(it) if deadline <= now || it.reading.bytes > MAX_RUNDOWN_BYTES => {
                    return Err(io::Error::other("a rundown had no end"));
                }
                _ => {}
            }
            let traces: Vec<_> = [&self.live.trace]
                .into_iter()
                .chain(self.rundown.iter().map(|it| &it.reading.trace))
                .collect();
            let ready = wait(self.waker, &traces, (deadline - now).min(3600 * SECOND))?;
            if ready[0] && !self.read_live()? {
                return Ok(());
            }
            if self.rundown.is_some() && ready[1] {
                self.read_rundown()?;
            }
            self.note_lack_of_room();
        }
    }

    /// Code that is missing from our names is then no longer sure to be a stub.
    fn note_lack_of_room(&mut self) {
        let dropped = std::mem::take(&mut self.methods.dropped);
        if dropped > 0 {
            let mut shared = lock(self.shared);
            shared.counts.add(Reason::JitNamesFull, dropped);
            (shared.knows_all_code, shared.was_rundown_whole) = (None, false);
            self.rundown.iter_mut().for_each(|it| it.lacked_room = true);
        }
    }

    /// Says whether the trace goes on.
    fn read_live(&mut self) -> io::Result<bool> {
        let (methods, shared) = (&mut self.methods, self.shared);
        let len = self.live.read(self.target, |time, event| match event {
            Event::Load(method) => methods.add(&method, Since::Loaded(time)),
            Event::Unload(method) => methods.unload(&method, time),
            Event::Module { id, path } => methods.add_module(id, &path),
            Event::Dropped => {
                self.dropped_at = time;
                let mut shared = lock(shared);
                shared.knows_all_code = None;
                shared.counts.add(Reason::RuntimeEventsLost, 1);
            }
            Event::Start | Event::End => {}
        })?;
        if self.rundown.is_none() {
            self.methods.flush();
            std::thread::sleep(Duration::from_nanos(len * SECOND / LIVE_RATE));
        }
        Ok(len > 0)
    }

    fn start_rundown(&mut self) -> io::Result<()> {
        let (sought, began) = (lock(self.shared).take_misses(), self.target.now());
        let trace = self.endpoint.start_rundown()?;
        let _stop = self.endpoint.stop(trace.id)?;
        self.rundown = Some(Rundown {
            reading: Reading::new(trace, (began, self.target.now())),
            sought,
            has_dropped: false,
            lacked_room: false,
            has_end: false,
            _stop,
        });
        Ok(())
    }

    fn read_rundown(&mut self) -> io::Result<()> {
        let Some(rundown) = &mut self.rundown else { return Ok(()) };
        let (methods, began) = (&mut self.methods, rundown.reading.started.0);
        let len = rundown.reading.read(self.target, |_, event| match event {
            Event::Load(method) => methods.add(&method, Since::Listed(began)),
            Event::Module { id, path } => methods.add_module(id, &path),
            Event::Dropped => rundown.has_dropped = true,
            Event::End => rundown.has_end = true,
            Event::Start | Event::Unload(_) => {}
        })?;
        if len == 0 {
            self.methods.flush();
            self.note_lack_of_room();
        }
        if let Some(rundown) = self.rundown.take_if(|_| len == 0) {
            self.finish_rundown(rundown, began);
        }
        Ok(())
    }

    fn finish_rundown(&mut self, rundown: Rundown, began: u64) {
        let Rundown { mut sought, has_dropped, lacked_room, has_end, .. } = rundown;
        let (now, before) = (self.target.now(), sought.len());
        let names = lock(self.names);
        sought.retain(|&address| names.find(address, u64::MAX).is_none());
        drop(names);

        let mut shared = lock(self.shared);
        let is_first = shared.phase == Phase::Starting;
        if is_first {
            shared.phase = Phase::Attached;
        }
        shared.counts.add(Reason::RuntimeEventsLost, has_dropped.into());
        shared.was_rundown_whole = has_end && !has_dropped && !lacked_room;
        if shared.was_rundown_whole && shared.knows_all_code.is_none() && began >= self.dropped_at {
            shared.knows_all_code = Some((if is_first { 0 } else { began }, u64::MAX));
        }
        if is_first && !self.methods.churned.is_empty() {
            shared.doubtful_until = self.attached;
        }
        shared.schedule_after((began, now), is_first || sought.len() < before, sought);
        drop(shared);
        sys::settings::release_free_memory();
    }

    /// Otherwise the runtime would go on tracing until its next write failed.
    fn close(self) {
        drop((self.rundown, self.live.trace.stream));
        self.endpoint.stop(self.live.trace.id).and_then(ipc::read_reply).ok();
    }
}
