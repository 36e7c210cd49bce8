//! A session with a made-up runtime that listens on a real socket.

use std::{
    io::{Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex},
    time::Duration,
};

use model::{Counts, EventDetail};
use sys::{Clock, ProcFs, Root, Waker, Workers, lock};

use super::{
    listener::Listener,
    nettrace::Method,
    session,
    state::{Phase, SessionState},
    tests::{head, loads_of, push_object},
};
use crate::{
    code_map::CodeMap,
    event_source::{EventSource, Report},
    target::{Host, Target},
};

/// Takes the next command, and answers that it has succeeded.
fn accept(listener: &UnixListener) -> UnixStream {
    accept_command(listener).0
}

/// Also gives the command's bytes.
pub fn accept_command(listener: &UnixListener) -> (UnixStream, [u8; 1024]) {
    let mut command = [0; 1024];
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(30))).unwrap();
    assert!(stream.read(&mut command).unwrap() > 0);
    stream.write_all(b"DOTNET_IPC_V1\0\x1c\0\xff\0\0\0\x01\0\0\0\0\0\0\0").unwrap();
    (stream, command)
}

/// This process as if it were a runtime, with its socket.
pub fn made_up_runtime() -> (Target, UnixListener, tempfile::TempDir) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join(std::env::temp_dir().strip_prefix("/").unwrap());
    std::fs::create_dir_all(&folder).unwrap();
    let listener = UnixListener::bind(folder.join("dotnet-diagnostic-7-0-socket")).unwrap();
    let clock = Clock::system();
    let workers = Workers::new(Waker::new().unwrap(), clock, 0);
    let stat = ProcFs::system().process(std::process::id()).unwrap().stat().unwrap();
    let target = Target {
        host: Host { clock, proc_fs: ProcFs::system(), workers, sessions: Arc::default() },
        pid: std::process::id(),
        ns_pid: 7,
        local_pid: std::process::id(),
        start_time: clock.since_boot(stat.starttime),
        root: Arc::new(Root::at(root.path()).unwrap()),
        owners: vec![rustix::process::geteuid().as_raw()],
    };
    (target, listener, root)
}

#[test]
fn a_malformed_stream_ends_the_events_of_its_process_with_a_reason() {
    let (target, socket, _root) = made_up_runtime();
    let mut listener = Listener::new(&target, true, "gc".parse().unwrap());
    let mut trace = accept(&socket);
    trace.write_all(&[head(), vec![7; 64]].concat()).unwrap();
    let _stop = socket.accept().unwrap();
    while listener.finish() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let now = target.now();
    let reports = listener.take(now, now - 1000..now, &mut Counts::default());
    let [Report::Event { detail: EventDetail::Listening(listening), .. }] = &reports[..] else {
        panic!("{} reports", reports.len())
    };
    assert_eq!((listening.recorded, &*listening.why), (0, "its trace broke off (it is malformed)"));
}

#[test]
fn a_rundown_is_taken_whole_while_our_locks_are_held() {
    let (target, listener, _root) = made_up_runtime();
    let state = Arc::new(Mutex::new(SessionState::new(0)));
    let names = Arc::<Mutex<CodeMap>>::default();
    let _waker = session::spawn(target, state.clone(), names.clone()).unwrap();

    let _live = accept(&listener);
    let mut rundown = accept(&listener);
    let held = (lock(&state), lock(&names));
    let _stop = accept(&listener);
    // This is many times what the socket's buffer holds.
    let mut stream = head();
    for number in 0..10_000 {
        let name = "x".repeat(200);
        let method = Method { start: 16 * number, len: 16, name, ..Method::default() };
        push_object(&mut stream, "EventBlock", &loads_of(&[method]));
    }
    rundown.write_all(&stream).unwrap();
    drop((rundown, held));

    while lock(&state).phase == Phase::Starting {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(lock(&names).len(), 10_000);
}
