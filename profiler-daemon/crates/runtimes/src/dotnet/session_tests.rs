//! A session with a made-up runtime that listens on a real socket.

use std::{
    io::{Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex},
    time::Duration,
};

use sys::{Clock, ProcFs, Root, Waker, Workers, lock};

use super::{
    nettrace::Method,
    session,
    state::{Phase, SessionState},
    tests::{head, loads_of, push_object},
};
use crate::{
    code_map::CodeMap,
    target::{Host, Target},
};

/// Takes the next command, and answers that it has succeeded.
fn accept(listener: &UnixListener) -> UnixStream {
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(30))).unwrap();
    assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
    stream.write_all(b"DOTNET_IPC_V1\0\x1c\0\xff\0\0\0\x01\0\0\0\0\0\0\0").unwrap();
    stream
}

#[test]
fn a_rundown_is_taken_whole_while_our_locks_are_held() {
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
