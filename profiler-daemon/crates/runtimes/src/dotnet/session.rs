//! The thread that talks to one .NET process. It keeps a live trace of loads for as long as the
//! process is known, and asks for rundowns for what came before and for precompiled code.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use model::Reason;
use sys::{SECOND, Waker, lock, priority::Urgent};

use super::{
    ipc::{self, Endpoint},
    methods::{Methods, Since},
    nettrace::Event,
    rundown::{Received, Rundown},
    state::{Addresses, Phase, SessionState},
    trace_reader::{TraceReader, wait},
};
use crate::{code_map::CodeMap, target::Target};

pub const NO_SOCKET: &str = "it has no diagnostics socket";
pub const ENDED_EARLY: &str = "it ended within its first seconds, in which it is left alone";

/// The pause before a process that did not answer is tried again. It doubles each time.
const FIRST_RETRY_PAUSE: u64 = 5 * SECOND;
const LONGEST_RETRY_PAUSE: u64 = 300 * SECOND;
/// A live trace is read no faster than this, in bytes a second, and the runtime drops the rest.
const LIVE_RATE: u64 = 16 << 20;

/// What the thread works with.
struct Context<'a> {
    target: &'a Target,
    state: &'a Mutex<SessionState>,
    names: &'a Mutex<CodeMap>,
    waker: &'a Waker,
    urgent: Urgent,
}

/// The waker makes the thread look at `state` again.
pub fn spawn(
    target: Target,
    state: Arc<Mutex<SessionState>>,
    names: Arc<Mutex<CodeMap>>,
) -> io::Result<Waker> {
    let waker = Waker::new()?;
    let own_waker = waker.clone();
    let open_session = target.host.sessions.open();
    std::thread::Builder::new().name("dotnet".into()).spawn(move || {
        let urgent = Urgent::begin();
        Context { target: &target, state: &state, names: &names, waker: &own_waker, urgent }.run();
        drop(open_session);
    })?;
    Ok(waker)
}

impl Context<'_> {
    fn run(&self) {
        let mut pause = FIRST_RETRY_PAUSE;
        while self.attach_once() {
            wait(self.waker, &[], pause).ok();
            pause = (2 * pause).min(LONGEST_RETRY_PAUSE);
            let mut state = lock(self.state);
            if state.phase == Phase::Ended {
                return;
            }
            *state = SessionState::new(0);
        }
    }

    fn is_wanted(&self) -> bool {
        lock(self.state).phase != Phase::Ended
    }

    /// Says whether to try again: a process that does not answer may only be paused.
    fn attach_once(&self) -> bool {
        let outcome = self.attach();
        let is_alive = self.target.folder().is_some();
        let timed_out = outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        let mut state = lock(self.state);
        if let Some(known) = &mut state.all_code_known {
            known.end = known.end.min(self.target.now());
        }
        state.phase = match (outcome, &state.phase, is_alive) {
            (Err(error), Phase::Starting | Phase::Attached, true) => {
                Phase::Unreachable(error.to_string())
            }
            (_, Phase::Starting, false) => Phase::Unreachable(ENDED_EARLY.into()),
            _ => Phase::Ended,
        };
        timed_out && is_alive && state.phase != Phase::Ended
    }

    fn attach(&self) -> io::Result<()> {
        let target = self.target;
        while self.is_wanted()
            && let Some(left @ 1..) = target.is_old_enough_at().checked_sub(target.now())
        {
            // With no socket there is nothing to wait for, and a perf map may do.
            if ipc::sockets(target).is_empty() {
                return Err(io::Error::other(NO_SOCKET));
            }
            wait(self.waker, &[], left.min(SECOND / 4))?;
        }
        let explain = |what: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("{what} ({error})"))
        };
        let mut failure = io::Error::other(NO_SOCKET);
        for socket in ipc::sockets(target).into_iter().filter(|_| self.is_wanted()) {
            match Session::open(self, Endpoint::new(target, socket)) {
                Ok(mut session) => {
                    let outcome = session.run();
                    session.close();
                    return outcome.map_err(|error| explain("its trace broke off", error));
                }
                Err(error) => failure = explain("its diagnostics socket does not work", error),
            }
        }
        Err(failure)
    }
}

struct Session<'a> {
    context: &'a Context<'a>,
    endpoint: Endpoint<'a>,
    live: TraceReader,
    methods: Methods<'a>,
    attached_at: u64,
    /// When the live trace last had a hole, or began.
    dropped_at: u64,
}

impl<'a> Session<'a> {
    fn open(context: &'a Context<'a>, endpoint: Endpoint<'a>) -> io::Result<Self> {
        let clock = context.target.host.clock;
        let asked = clock.now();
        let trace = endpoint.start_live_trace()?;
        let now = clock.now();
        Ok(Self {
            context,
            endpoint,
            live: TraceReader::new(trace, asked..now, clock),
            methods: Methods::new(context.names, now),
            attached_at: now,
            dropped_at: now,
        })
    }

    /// Returns when the process or the daemon ends.
    fn run(&mut self) -> io::Result<()> {
        while self.context.is_wanted() {
            let pause = self.next_rundown().saturating_sub(self.context.target.now());
            if pause == 0 {
                if !self.take_rundown()? {
                    break;
                }
            } else if wait(self.context.waker, &[&self.live.trace], pause.min(3600 * SECOND))?[0] {
                let len = self.read_live()?;
                self.methods.flush();
                self.note_dropped_names();
                if len == 0 {
                    break;
                }
                std::thread::sleep(Duration::from_nanos(len as u64 * SECOND / LIVE_RATE));
            }
        }
        Ok(())
    }

    fn next_rundown(&self) -> u64 {
        let state = lock(self.context.state);
        let has_hole = state.all_code_known.is_none() && state.last_rundown < self.dropped_at;
        if has_hole || state.has_misses() { state.next_rundown() } else { u64::MAX }
    }

    /// Returns how many bytes came, which is none at the end of the trace.
    fn read_live(&mut self) -> io::Result<usize> {
        let bytes = self.live.receive()?;
        self.live.parse(&bytes, |time, event| match event {
            Event::Load(method) => self.methods.add(&method, Since::Loaded(time)),
            Event::Unload(method) => self.methods.unload(&method, time),
            Event::Module { id, path } => self.methods.add_module(id, &path),
            Event::Dropped => {
                self.dropped_at = time;
                let mut state = lock(self.context.state);
                state.all_code_known = None;
                state.counts.add(Reason::RuntimeEventsLost, 1);
            }
            Event::Start | Event::End | Event::Listed(_) => {}
        })?;
        Ok(bytes.len())
    }

    /// Says whether there were any. Code that has no name is then no longer sure to be a stub.
    fn note_dropped_names(&mut self) -> bool {
        let dropped = std::mem::take(&mut self.methods.dropped);
        if dropped > 0 {
            let mut state = lock(self.context.state);
            state.counts.add(Reason::JitNamesFull, dropped);
            state.all_code_known = None;
            state.was_rundown_whole = false;
        }
        dropped > 0
    }

    /// Says whether the session goes on.
    fn take_rundown(&mut self) -> io::Result<bool> {
        let context = self.context;
        let sought = lock(context.state).take_misses();
        lock(context.state).unread_since = Some(context.target.now());
        let received = context.urgent.despite_budget(|| {
            let mut rundown = Rundown::start(&self.endpoint, context.target.host.clock)?;
            io::Result::Ok(self.receive(&mut rundown)?.then_some(rundown))
        });
        let Some(mut rundown) = received? else { return Ok(false) };

        // What was loaded and freed meanwhile decides which of the listed methods still hold. A
        // process that keeps sending must not hold us here.
        let deadline = context.target.now() + SECOND;
        while context.target.now() < deadline
            && wait(context.waker, &[&self.live.trace], 0)?[0]
            && self.read_live()? > 0
        {}
        rundown.parse(&mut self.methods)?;
        self.methods.flush();
        self.finish_rundown(&rundown, sought);
        Ok(true)
    }

    /// The live trace waits meanwhile, in the runtime's buffer. Gives `false` if the daemon ends.
    fn receive(&mut self, rundown: &mut Rundown) -> io::Result<bool> {
        let context = self.context;
        loop {
            let left = rundown.time_left(context.target.now())?;
            if !wait(context.waker, &[&rundown.reader.trace], left)?[0] {
                if context.state.try_lock().is_ok_and(|state| state.phase == Phase::Ended) {
                    return Ok(false);
                }
                continue;
            }
            match rundown.receive()? {
                Received::More => {}
                Received::Full => rundown.parse(&mut self.methods)?,
                Received::All => return Ok(true),
            }
        }
    }

    /// `sought` are the addresses that the rundown was meant to name.
    fn finish_rundown(&mut self, rundown: &Rundown, mut sought: Addresses) {
        let lacked_room = self.note_dropped_names();
        let sought_before = sought.len();
        let names = lock(self.context.names);
        sought.retain(|&address| names.find(address, u64::MAX).is_none());
        drop(names);

        let began = rundown.began();
        let mut state = lock(self.context.state);
        state.unread_since = None;
        let is_first = state.phase == Phase::Starting;
        if is_first {
            state.phase = Phase::Attached;
        }
        state.counts.add(Reason::RuntimeEventsLost, rundown.has_dropped_events.into());
        state.was_rundown_whole =
            rundown.has_end_mark && !rundown.has_dropped_events && !lacked_room;
        if state.was_rundown_whole && state.all_code_known.is_none() && began >= self.dropped_at {
            state.all_code_known = Some(if is_first { 0 } else { began }..u64::MAX);
        }
        if is_first && !self.methods.reused_heaps.is_empty() {
            state.doubtful_until = self.attached_at;
        }
        let was_of_use = is_first || sought.len() < sought_before;
        state.schedule_after(began..self.context.target.now(), was_of_use, sought);
        drop(state);
        sys::settings::release_free_memory();
    }

    /// Otherwise the runtime would go on tracing until its next write failed.
    fn close(self) {
        drop(self.live.trace.stream);
        self.endpoint.stop(self.live.trace.id).and_then(ipc::read_reply).ok();
    }
}
