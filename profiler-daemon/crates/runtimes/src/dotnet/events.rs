//! Names from EventPipe on the diagnostics socket, or else from the perf map.
//!
//! A thread for each process keeps two kinds of trace going, and fills a code map from them:
//!
//! ```text
//! live trace   load and unload events, as they happen     ─┐
//!                                                           ├─► Methods ─► CodeMap ─► frames
//! rundown      every method and module, when asked for    ─┘
//! ```
//!
//! The first rundown names the code from before the attach. Later ones are asked for when a sample
//! lands in precompiled code with no name, since no event tells of a first call into such code.
//!
//! Since .NET 9, a trace can be started without stacks and with a choice of rundown events. Older
//! runtimes refuse that command, and get the one before it. EnablePerfMap is never sent: it can hang
//! .NET 10.0.0 for good, and leaves out precompiled code.

use std::sync::{Arc, Mutex};

use model::{Counts, Frame, FrameKind};
use sys::{Clock, Pending, Waker, lock};

use super::{
    ipc, names, session,
    state::{Phase, SessionState},
};
use crate::{
    code_map::CodeMap,
    frames::Frames,
    interface::{Resolved, Runtime, Site, UnnamedCode, by_frame_pointer},
    perf_map::PerfMapState,
    target::Target,
};

/// Each has a thread. Further processes are named by their perf maps, if at all.
const MAX_ATTACHED: usize = 512;
/// The runtime sends its events every 100 ms.
const STREAM_DELAY: u64 = 400_000_000;

pub struct Events {
    state: Arc<Mutex<SessionState>>,
    /// The methods that the runtime has reported.
    methods: Arc<Mutex<CodeMap>>,
    /// Wakes the session's thread, if there is one.
    waker: Option<Waker>,
    clock: Clock,
}

impl Events {
    pub fn new(target: &Target, may_attach: bool) -> Self {
        let state = Arc::new(Mutex::new(SessionState::new(target.is_old_enough_at())));
        let methods = Arc::<Mutex<CodeMap>>::default();
        let waker = if !may_attach {
            Err("--attach leaves out dotnet".into())
        } else if target.host.sessions.count() >= MAX_ATTACHED {
            Err(format!("{MAX_ATTACHED} other .NET processes are attached"))
        } else {
            session::spawn(target.clone(), state.clone(), methods.clone())
                .map_err(|error| error.to_string())
        };
        let waker = waker.map_err(|why| lock(&state).phase = Phase::Unreachable(why)).ok();
        Self { state, methods, waker, clock: target.host.clock }
    }

    /// Whether the loads and unloads up to `time` are in `methods`, as far as they will ever be.
    fn has_all_events(&self, state: &SessionState, time: u64) -> bool {
        !matches!(state.phase, Phase::Starting | Phase::Attached)
            || time + STREAM_DELAY < state.unread_since.unwrap_or_else(|| self.clock.now())
    }
}

impl Runtime for Events {
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        let address = site.position.address;
        // Once the session has broken off, the perf map is the more recent of the two.
        let listed = site.listed.filter(|_| self.uses_perf_map());
        // The event which says that a dynamic method was freed may still be on its way.
        let has_all_events = self.has_all_events(&lock(&self.state), site.time);
        let methods = lock(&self.methods);
        let reported = methods.find(address, site.time);
        let code = listed.or(reported.filter(|it| has_all_events || !names::is_dynamic(&it.name)));
        Ok(Resolved {
            is_named: frames.push_code(code, names::frame),
            next: by_frame_pointer(code, address),
        })
    }

    /// The runtime has told us of every method, so what is left in its code heaps is a stub.
    fn describe(&self, code: &UnnamedCode) -> Option<Frame> {
        let state = lock(&self.state);
        let knows_all = state.all_code_known.as_ref().is_some_and(|it| it.contains(&code.time));
        if code.is_anonymous {
            return (knows_all && !state.is_doubtful(code)).then(names::stub);
        }
        // Rundowns leave out precompiled P/Invoke stubs. Any method may call the runtime's own library.
        let is_library = |callee: &Frame| {
            callee.kind == FrameKind::Native && &*callee.module != names::RUNTIME_LIBRARY
        };
        (code.callee.as_deref().is_some_and(is_library)
            && state.was_rundown_whole
            && (code.time < state.last_rundown || state.nameless.contains(&code.address)))
        .then(names::stub)
    }

    fn request_name(&mut self, code: &UnnamedCode, is_ending: bool) -> bool {
        let mut state = lock(&self.state);
        let now = self.clock.now();
        match state.phase {
            Phase::Unreachable(_) | Phase::Ended => return false,
            Phase::Starting => return true,
            Phase::Attached => {}
        }
        if code.is_anonymous && !self.has_all_events(&state, code.time) {
            return true;
        }
        if code.is_anonymous && state.all_code_known.as_ref().is_some_and(|it| code.time < it.end) {
            if code.time >= state.doubtful_until {
                state.stub_heaps.add(code.address);
            }
            // Later samples may yet show that its heap holds stubs.
            let may_prove_stub =
                state.is_doubtful(code) && now < state.doubtful_until + 5 * STREAM_DELAY;
            return may_prove_stub && !is_ending;
        }
        // No event tells of precompiled code that is called for the first time.
        if code.time < state.last_rundown || state.nameless.contains(&code.address) {
            return false;
        }
        let is_sooner = state.note_miss(code);
        if is_ending && state.hurry() || is_sooner {
            self.waker.iter().for_each(Waker::wake);
        }
        true
    }

    fn uses_perf_map(&self) -> bool {
        matches!(lock(&self.state).phase, Phase::Unreachable(_))
    }

    fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut lock(&self.state).counts)
    }

    /// It starts with the cause, and leaves the problem to its caller.
    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let state = lock(&self.state);
        let Phase::Unreachable(why) = &state.phase else { return None };
        let map = "DOTNET_PerfMapEnabled=1 (COMPlus_PerfMapEnabled=1 on .NET 5 and Core 3.1)";
        let socket = "give it a writable /tmp or TMPDIR, and do not set DOTNET_EnableDiagnostics=0 (COMPlus_EnableDiagnostics=0)";
        Some(match perf_map.problem() {
            _ if why == session::ENDED_EARLY => format!("{why}: let it run longer, or set {map}"),
            Some(problem) => format!("{why} and {problem}: {socket}; or set {map}"),
            None => format!(
                "{why} and a perf map omits precompiled methods: {socket}; or set DOTNET_ReadyToRun=0"
            ),
        })
    }

    fn diagnose(&mut self, target: &Target) -> Option<String> {
        if ipc::sockets(target).is_empty() {
            lock(&self.state).phase = Phase::Unreachable(session::NO_SOCKET.into());
            return None;
        }
        Some(".NET has a diagnostics socket, over which its methods are named".into())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        lock(&self.state).phase = Phase::Ended;
        self.waker.iter().for_each(Waker::wake);
    }
}
