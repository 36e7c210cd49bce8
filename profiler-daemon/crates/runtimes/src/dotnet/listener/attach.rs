//! The thread of one process: it waits until that may be contacted, and tries again if it is paused.

use std::{
    io,
    sync::{Arc, Mutex},
};

use model::{EventKind, EventKinds};
use sys::{ProcDir, SECOND, Waker, lock, priority::Urgent};

use super::{
    session::Session,
    shared::{Context, Shared},
    subscriptions::{FIRST_GOVERNED_RELEASE, cost},
};
use crate::{
    dotnet::{
        clr,
        ipc::{self, Endpoint},
        trace_reader::wait,
    },
    target::Target,
};

const FIRST_RETRY_PAUSE: u64 = 5 * SECOND;
const LONGEST_RETRY_PAUSE: u64 = 300 * SECOND;
const NO_SOCKET: &str = "it has no diagnostics socket; give it a writable /tmp or TMPDIR, and do not set DOTNET_EnableDiagnostics=0";
const TOO_YOUNG: &str = "a process is left alone in its first 3 seconds";
const TOO_OLD: &str = "before .NET 8, only gc and jit can be recorded safely";

pub fn spawn(target: Target, wanted: EventKinds, shared: Arc<Mutex<Shared>>) -> io::Result<Waker> {
    let waker = Waker::new()?;
    let open_session = target.host.sessions.open();
    let context = Context { target, shared, waker: waker.clone() };
    std::thread::Builder::new().name("dotnet-events".into()).spawn(move || {
        let _urgent = Urgent::begin();
        run(&context, wanted);
        lock(&context.shared).has_ended = true;
        drop(open_session);
    })?;
    Ok(waker)
}

fn run(context: &Context, wanted: EventKinds) {
    let Context { target, shared, waker } = context;
    let is_wanted = || !lock(shared).is_finishing;
    while is_wanted()
        && let Some(left @ 1..) = target.is_old_enough_at().checked_sub(target.now())
    {
        lock(shared).interrupt(TOO_YOUNG.into());
        wait(waker, &[], left).ok();
    }
    let mut pause = FIRST_RETRY_PAUSE;
    while is_wanted()
        && let Some(folder) = target.folder()
        && let Err(error) = listen(context, &folder, wanted)
        && folder.is_running()
    {
        lock(shared).interrupt(error.to_string());
        // A process that does not answer may only be paused.
        if error.kind() != io::ErrorKind::WouldBlock {
            return;
        }
        wait(waker, &[], pause).ok();
        pause = (2 * pause).min(LONGEST_RETRY_PAUSE);
    }
}

fn listen(context: &Context, folder: &ProcDir, wanted: EventKinds) -> io::Result<()> {
    let target = &context.target;
    let exports = clr::runtime_exports(target, folder).ok();
    let release = exports.and_then(|exports| clr::major_version(&exports)).unwrap_or(0);
    let is_safe = |&kind: &EventKind| release >= FIRST_GOVERNED_RELEASE || cost(kind, 0).is_none();
    let kinds: EventKinds = wanted.iter().filter(is_safe).collect();
    if kinds == EventKinds::default() {
        return Err(io::Error::other(TOO_OLD));
    }
    let explain =
        |what: &str, error: io::Error| io::Error::new(error.kind(), format!("{what} ({error})"));
    let mut failure = io::Error::other(NO_SOCKET);
    for socket in ipc::sockets(target) {
        let mut session = Session::new(context, Endpoint::new(target, socket), folder);
        if let Err(error) = session.open(kinds, release) {
            session.close();
            failure = explain("its diagnostics socket does not work", error);
            continue;
        }
        let why = if kinds == wanted { "" } else { TOO_OLD };
        lock(&context.shared).begin(kinds, why, target.now());
        let outcome = session.run();
        session.close();
        return outcome.map_err(|error| explain("its trace broke off", error));
    }
    Err(failure)
}
