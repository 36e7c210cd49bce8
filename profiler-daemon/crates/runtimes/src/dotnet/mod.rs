//! .NET, through EventPipe on its diagnostics socket, or else through its perf map.
//! EnablePerfMap is never sent: it can hang .NET 10.0.0 for good, and leaves out precompiled code.

mod ipc;
mod methods;
mod names;
mod nettrace;
mod session;
mod state;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use model::{Counts, Frame, FrameKind};
use sys::{Clock, Pending, Waker, lock};

use self::state::{Phase, Shared};
use crate::{
    app::Launcher,
    code_map::CodeMap,
    frames::Frames,
    interface::{Resolved, Runtime, Site, UnnamedCode, by_frame_pointer},
    kind::{Module, RuntimeKind},
    perf_map::PerfMapState,
    target::Target,
};

const RUNTIME_LIBRARY: &str = "libcoreclr.so";
/// The runtime maps its generated code twice, through this file.
const CODE_MEMORY: &[u8] = b"/memfd:doublemapper";
/// Each has a thread. Further processes are named by their perf maps, if at all.
const MAX_ATTACHED: usize = 512;
/// The runtime sends its events every 100 ms.
const STREAM_DELAY: u64 = 400_000_000;

pub struct DotnetKind;

impl RuntimeKind for DotnetKind {
    /// A single-file app has the runtime linked in, and shows only by its memory.
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.name_starts_with(&[RUNTIME_LIBRARY]) || self.is_code_memory(module.path)
    }

    fn start(&self, target: &Target, may_attach: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Dotnet::new(target, may_attach)))
    }

    fn attach_names(&self) -> &'static [&'static str] {
        &["dotnet", ".net"]
    }

    fn is_code_memory(&self, path: &[u8]) -> bool {
        path.starts_with(CODE_MEMORY)
    }

    fn is_precompiled(&self, path: &[u8]) -> bool {
        path.ends_with(b".dll")
    }

    fn launcher(&self, program: &str) -> Option<Launcher> {
        (program == "dotnet").then_some(Launcher {
            options_with_value: &[
                "--runtimeconfig",
                "--depsfile",
                "--roll-forward",
                "--fx-version",
            ],
            introduces_code: |_| false,
        })
    }
}

struct Dotnet {
    shared: Arc<Mutex<Shared>>,
    /// The methods that the runtime has reported.
    methods: Arc<Mutex<CodeMap>>,
    /// Wakes the session's thread, if there is one.
    waker: Option<Waker>,
    clock: Clock,
}

impl Dotnet {
    fn new(target: &Target, may_attach: bool) -> Self {
        let shared = Arc::new(Mutex::new(Shared::new(target.is_old_enough_at())));
        let methods = Arc::<Mutex<CodeMap>>::default();
        let waker = if !may_attach {
            Err("--attach leaves out dotnet".into())
        } else if target.host.sessions.count() >= MAX_ATTACHED {
            Err(format!("{MAX_ATTACHED} other .NET processes are attached"))
        } else {
            session::spawn(target.clone(), shared.clone(), methods.clone())
                .map_err(|error| error.to_string())
        };
        let waker = waker.map_err(|why| lock(&shared).phase = Phase::Unreachable(why)).ok();
        Self { shared, methods, waker, clock: target.host.clock }
    }
}

impl Runtime for Dotnet {
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        let address = site.position.address;
        // Once the session has broken off, the perf map is the more recent of the two.
        let listed = site.listed.filter(|_| self.uses_perf_map());
        let methods = lock(&self.methods);
        let code = listed.or_else(|| methods.find(address, site.time));
        Ok(Resolved {
            is_named: frames.push_code(code, names::frame),
            next: by_frame_pointer(code, address),
        })
    }

    /// The runtime has told us of every method, so what is left in its code heaps is a stub.
    fn describe(&self, code: &UnnamedCode) -> Option<Frame> {
        let shared = lock(&self.shared);
        let knows_all =
            shared.knows_all_code.is_some_and(|(from, to)| (from..to).contains(&code.time));
        if code.is_anonymous {
            return (knows_all && !shared.is_doubtful(code)).then(names::stub);
        }
        // Rundowns leave out precompiled P/Invoke stubs. Any method may call the runtime's own library.
        let is_library =
            |callee: &Frame| callee.kind == FrameKind::Native && &*callee.module != RUNTIME_LIBRARY;
        (code.callee.as_deref().is_some_and(is_library)
            && shared.was_rundown_whole
            && (code.time < shared.last_rundown || shared.nameless.contains(&code.address)))
        .then(names::stub)
    }

    fn request_name(&mut self, code: &UnnamedCode, is_ending: bool) -> bool {
        let (mut shared, now) = (lock(&self.shared), self.clock.now());
        match shared.phase {
            Phase::Unreachable(_) | Phase::Ended => return false,
            Phase::Starting => return true,
            Phase::Attached => {}
        }
        if code.is_anonymous && shared.knows_all_code.is_some_and(|(_, to)| code.time < to) {
            let is_settled = now > code.time + STREAM_DELAY;
            if is_settled && code.time >= shared.doubtful_until {
                shared.stub_heaps.add(code.address);
            }
            return !is_settled
                || !is_ending
                    && shared.is_doubtful(code)
                    && now < shared.doubtful_until + 5 * STREAM_DELAY;
        }
        // No event tells of precompiled code that is called for the first time.
        if code.time < shared.last_rundown || shared.nameless.contains(&code.address) {
            return false;
        }
        if shared.note_miss(code) | (is_ending && shared.hurry()) {
            self.waker.iter().for_each(Waker::wake);
        }
        true
    }

    fn uses_perf_map(&self) -> bool {
        matches!(lock(&self.shared).phase, Phase::Unreachable(_))
    }

    fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut lock(&self.shared).counts)
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let shared = lock(&self.shared);
        let Phase::Unreachable(why) = &shared.phase else { return None };
        let map = "DOTNET_PerfMapEnabled=1 (COMPlus_PerfMapEnabled=1 on .NET 5 and Core 3.1)";
        let socket = "give it a writable /tmp or TMPDIR, and do not set DOTNET_EnableDiagnostics=0 (COMPlus_EnableDiagnostics=0)";
        Some(match perf_map.problem() {
            _ if why == session::ENDED_EARLY => format!(
                ".NET methods have no names, because {why}: let it run longer, or set {map}"
            ),
            Some(problem) => format!(
                ".NET methods have no names, because {why} and {problem}: {socket}; or set {map}"
            ),
            None => format!(
                "precompiled .NET methods have no names, because {why} and a perf map omits them: {socket}; or set DOTNET_ReadyToRun=0"
            ),
        })
    }

    fn diagnose(&mut self, target: &Target) -> Option<String> {
        if ipc::sockets(target).is_empty() {
            lock(&self.shared).phase = Phase::Unreachable(session::NO_SOCKET.into());
            return None;
        }
        Some(".NET has a diagnostics socket, over which its methods are named".into())
    }
}

impl Drop for Dotnet {
    fn drop(&mut self) {
        lock(&self.shared).phase = Phase::Ended;
        self.waker.iter().for_each(Waker::wake);
    }
}
