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

use model::{Counts, Frame};
use sys::{Bell, Clock, lock};

use self::state::{Phase, Shared};
use super::{Contacts, Miss, Runtime, Target, perf_map_problem};
use crate::symbolize::PerfMapState;

/// Each has a thread. Further processes are named by their perf maps, if at all.
const MAX_ATTACHED: usize = 512;
/// The runtime sends its events every 100 ms.
const STREAM_DELAY: u64 = 400_000_000;

pub struct Dotnet {
    shared: Arc<Mutex<Shared>>,
    bell: Option<Bell>,
    clock: Clock,
}

impl Dotnet {
    pub fn new(target: &Target, may_attach: bool, contacts: &Contacts) -> Self {
        let shared = Arc::new(Mutex::new(Shared::new(target.is_old_enough_at())));
        let bell = match (may_attach, contacts.others() < MAX_ATTACHED) {
            (false, _) => Err("--attach leaves out dotnet".into()),
            (_, false) => Err(format!("{MAX_ATTACHED} other .NET processes are attached")),
            _ => session::spawn(target.clone(), shared.clone(), contacts.clone())
                .map_err(|error| error.to_string()),
        };
        let bell = bell.map_err(|why| lock(&shared).phase = Phase::Unreachable(why)).ok();
        Self { shared, bell, clock: target.clock }
    }
}

impl Runtime for Dotnet {
    fn frame(&self, name: &str) -> Frame {
        names::frame(name)
    }

    /// The runtime has told us of every method, so what is left in its code heaps is a stub.
    fn label(&self, miss: Miss) -> Option<Frame> {
        let shared = lock(&self.shared);
        let knows_all =
            shared.knows_all_code.is_some_and(|(from, to)| (from..to).contains(&miss.time));
        if miss.is_anonymous {
            return (knows_all && !shared.is_doubtful(miss)).then(names::stub);
        }
        // Rundowns leave out precompiled P/Invoke stubs.
        (miss.calls_library
            && shared.was_rundown_whole
            && (miss.time < shared.last_rundown || shared.nameless.contains(&miss.address)))
        .then(names::stub)
    }

    fn ask(&mut self, miss: Miss, is_ending: bool) -> bool {
        let (mut shared, now) = (lock(&self.shared), self.clock.now());
        match shared.phase {
            Phase::Unreachable(_) | Phase::Ended => return false,
            Phase::Starting => return true,
            Phase::Attached => {}
        }
        if miss.is_anonymous && shared.knows_all_code.is_some_and(|(_, to)| miss.time < to) {
            let is_settled = now > miss.time + STREAM_DELAY;
            if is_settled && miss.time >= shared.doubtful_until {
                shared.stub_heaps.add(miss.address);
            }
            return !is_settled
                || !is_ending
                    && shared.is_doubtful(miss)
                    && now < shared.doubtful_until + 5 * STREAM_DELAY;
        }
        // No event tells of precompiled code that is called for the first time.
        if miss.time < shared.last_rundown || shared.nameless.contains(&miss.address) {
            return false;
        }
        if shared.note_miss(miss) | (is_ending && shared.hurry()) {
            self.bell.iter().for_each(Bell::ring);
        }
        true
    }

    fn gives_names(&self) -> bool {
        !matches!(lock(&self.shared).phase, Phase::Unreachable(_))
    }

    fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut lock(&self.shared).counts)
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let shared = lock(&self.shared);
        let Phase::Unreachable(why) = &shared.phase else { return None };
        let map = "DOTNET_PerfMapEnabled=1 (COMPlus_PerfMapEnabled=1 on .NET 5 and Core 3.1)";
        let socket = "give it a writable /tmp or TMPDIR, and do not set DOTNET_EnableDiagnostics=0 (COMPlus_EnableDiagnostics=0)";
        Some(match perf_map_problem(perf_map) {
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

    fn foresee(&mut self, target: &Target) -> Option<String> {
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
        self.bell.iter().for_each(Bell::ring);
    }
}
