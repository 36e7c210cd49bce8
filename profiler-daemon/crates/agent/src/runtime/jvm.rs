//! HotSpot, through its perf map. With `--attach jvm` it is asked to write one.

use std::{
    io::{self, Read, Write},
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use binaries::unwind::Rule;
use model::{Frame, FrameKind};
use rustix::{
    fs::{AtFlags, Mode, OFlags},
    process::{Gid, Signal, Uid},
    thread::{set_thread_res_gid, set_thread_res_uid},
};
use sys::{Clock, ProcDir, SECOND, lock};

use super::{Chore, Miss, Runtime, Target, by_frame_pointer, perf_map_problem, socket};
use crate::symbolize::{Code, PerfMapState};

/// Writing the map holds up the JVM's compilers. So on a miss it is asked for only this often, or
/// after 100 times as long as it took.
const SHORTEST_INTERVAL: u64 = 3 * SECOND;
/// The map is a snapshot and the code cache is reused, so even without a miss it is renewed.
const LONGEST_INTERVAL: u64 = 60 * SECOND;

#[derive(Default)]
struct State {
    /// `None` until the flags have been read.
    keeps_frame_pointer: Option<bool>,
    /// When the last map was asked for, and how long that took.
    dumped: (u64, u64),
    /// Why the JVM is not asked again.
    refusal: Option<String>,
}

pub struct Jvm {
    state: Arc<Mutex<State>>,
    may_attach: bool,
    has_missed: bool,
    earliest: u64,
    clock: Clock,
}

impl Jvm {
    pub fn new(target: &Target, may_attach: bool) -> Self {
        Self {
            state: Arc::default(),
            may_attach,
            has_missed: true,
            earliest: target.is_old_enough_at(),
            clock: target.clock,
        }
    }

    fn next_dump(&self, state: &State) -> Option<u64> {
        let (at, took) = state.dumped;
        let interval =
            (100 * took).max(if self.has_missed { SHORTEST_INTERVAL } else { LONGEST_INTERVAL });
        (self.may_attach && state.refusal.is_none()).then(|| self.earliest.max(at + interval))
    }
}

impl Runtime for Jvm {
    /// From `long shop.Cart.add(int)`.
    fn frame(&self, name: &str) -> Frame {
        let method = name.split_once(' ').filter(|(result, method)| {
            !result.contains('(') && method.ends_with(')') && method.contains('.')
        });
        Frame::new(FrameKind::Managed, method.map_or(name, |(_, method)| method), "java", None)
    }

    /// By default the register is used for other things, and following it gives wrong callers.
    fn rule(&mut self, code: Option<&Code>, address: u64) -> Rule {
        if lock(&self.state).keeps_frame_pointer == Some(true) {
            by_frame_pointer(code, address)
        } else {
            Rule::Opaque
        }
    }

    fn ask(&mut self, miss: Miss, is_ending: bool) -> bool {
        let state = lock(&self.state);
        let is_new = state.dumped.0 <= miss.time;
        self.has_missed |= is_new;
        is_new
            && self
                .next_dump(&state)
                .is_some_and(|at| !is_ending || at < self.clock.now() + SHORTEST_INTERVAL)
    }

    fn chore(&mut self) -> Option<Chore> {
        let (shared, known) = (self.state.clone(), lock(&self.state));
        let dumps = self.next_dump(&known).is_some_and(|at| at <= self.clock.now());
        if !dumps && known.keeps_frame_pointer.is_some() {
            return None;
        }
        self.has_missed &= !dumps;
        Some(Box::new(move |target| {
            let Some(folder) = target.folder() else {
                return lock(&shared).refusal = Some("it has ended".into());
            };
            let flags = Flags::read(target, &folder);
            lock(&shared).keeps_frame_pointer = Some(flags.is_on("PreserveFramePointer"));
            if dumps {
                let began = target.clock.now();
                let outcome = as_its_user(&folder, || write_perf_map(target, &folder, &flags));
                let mut state = lock(&shared);
                (state.dumped, state.refusal) = (
                    (began, (target.clock.now() - began).min(SECOND)),
                    outcome
                        .err()
                        .filter(|it| it.kind() != io::ErrorKind::WouldBlock)
                        .map(|it| it.to_string()),
                );
            }
        }))
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let state = lock(&self.state);
        let names = perf_map_problem(perf_map).map(|problem| match &state.refusal {
            Some(why) => (format!("Java methods have no names, because {problem} and {why}"), "run Java 17 or later with a writable /tmp, and without -XX:+DisableAttachMechanism or -XX:-UsePerfData"),
            None => (format!("Java methods have no names, because {problem}"), "profile with --attach jvm, or run `jcmd PID Compiler.perfmap`"),
        });
        let stacks = (state.keeps_frame_pointer == Some(false)).then(|| {
            (
                "stacks end at their first Java frame".into(),
                "start the JVM with -XX:+PreserveFramePointer",
            )
        });
        let (problems, fixes): (Vec<String>, Vec<_>) = names.into_iter().chain(stacks).unzip();
        (!problems.is_empty()).then(|| format!("{}: {}", problems.join(", and "), fixes.join("; ")))
    }
}

/// What the JVM publishes about itself in `hsperfdata`, and its command line.
struct Flags {
    arguments: String,
    capabilities: Option<String>,
}

impl Flags {
    fn read(target: &Target, folder: &ProcDir) -> Self {
        let users = target
            .root
            .list("/tmp")
            .into_iter()
            .filter(|name| name.starts_with("hsperfdata_"))
            .take(100);
        let started = (target.start_time as i64 + target.clock.unix_offset()) / SECOND as i64;
        let data = users.map(|user| format!("/tmp/{user}/{}", target.ns_pid)).find_map(|path| {
            let about = target.root.locate(path.as_ref()).ok()?.stat().ok()?;
            (target.owners.contains(&about.st_uid) && about.st_mtime >= started - 1)
                .then(|| target.root.read(path, 1 << 20).ok())?
        });
        let counter = |name| data.as_deref().and_then(|data| text_counter(data, name));
        let options = folder.list("environ").into_iter().filter(|it| {
            it.split('=').next().is_some_and(|key| key.contains("JAVA") && key.ends_with("OPTIONS"))
        });
        let sources = options
            .chain(folder.list("cmdline"))
            .chain(counter("java.rt.vmFlags"))
            .chain(counter("java.rt.vmArgs"));
        Self {
            arguments: sources.collect::<Vec<_>>().join(" "),
            capabilities: counter("sun.rt.jvmCapabilities"),
        }
    }

    /// The last mention wins.
    fn is_on(&self, flag: &str) -> bool {
        self.arguments.rfind(flag).is_some_and(|at| self.arguments[..at].ends_with('+'))
    }
}

/// An entry of `hsperfdata` is a 20-byte header, which ends with the offset of the value, and its name.
fn text_counter(data: &[u8], name: &str) -> Option<String> {
    let at = data
        .windows(name.len() + 1)
        .position(|it| it.strip_suffix(b"\0") == Some(name.as_bytes()))?;
    let entry = data.get(at.checked_sub(20)?..)?;
    let value = entry.get(u32::from_ne_bytes(*entry[16..].first_chunk()?) as usize..)?;
    Some(model::name_of(value).into())
}

/// The JVM trusts only its own user: in a user namespace, the host's root is a stranger to it.
/// Only the effective ids change, on a thread of its own, so that user still cannot signal us.
fn as_its_user(folder: &ProcDir, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    let effective = |key| {
        folder.status_numbers(key).get(1).copied().ok_or_else(|| io::Error::other("it has ended"))
    };
    let (user, group) = (effective("Uid")?, effective("Gid")?);
    let switched = || {
        if user != rustix::process::geteuid().as_raw() {
            set_thread_res_gid(None, Gid::from_raw(group), None)
                .and_then(|()| set_thread_res_uid(None, Uid::from_raw(user), None))
                .map_err(|_| io::Error::other("attaching needs CAP_SETUID and CAP_SETGID"))?;
        }
        sys::settings::forbid_core_dumps();
        work()
    };
    std::thread::scope(|scope| scope.spawn(switched).join())
        .unwrap_or_else(|_| Err(io::Error::other("attaching failed")))
}

fn write_perf_map(target: &Target, folder: &ProcDir, flags: &Flags) -> io::Result<()> {
    let path = format!("/tmp/.java_pid{}", target.ns_pid);
    let connect =
        || socket::find(target, Path::new(&path)).and_then(|found| socket::connect(target, &found));
    let mut stream = connect().or_else(|_| start_listener(target, folder, flags, connect))?;
    stream.write_all(b"1\0jcmd\0Compiler.perfmap\0\0\0")?;
    let mut reply = vec![];
    stream.take(256).read_to_end(&mut reply)?;
    if reply.starts_with(b"0\n") {
        Ok(())
    } else {
        Err(io::Error::other("this JVM cannot write one (17 and later can)"))
    }
}

/// SIGQUIT makes a JVM listen if it finds a trigger file. Otherwise it prints a thread dump or dies,
/// so the signal is sent only when all that can be checked says that it is safe.
fn start_listener<T>(
    target: &Target,
    folder: &ProcDir,
    flags: &Flags,
    connect: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let caught = folder
        .status("SigCgt")
        .first()
        .and_then(|mask| u64::from_str_radix(mask, 16).ok())
        .unwrap_or(0);
    let danger = match &flags.capabilities {
        _ if caught & 1 << (libc::SIGQUIT - 1) == 0 => Some("it does not handle SIGQUIT"),
        _ if flags.arguments.contains("-Xrs") || flags.is_on("ReduceSignalUsage") => {
            Some("it leaves SIGQUIT to the app")
        }
        None => Some("without hsperfdata it is not known to be safe to signal"),
        Some(capabilities)
            if !capabilities.starts_with('1') || flags.is_on("DisableAttachMechanism") =>
        {
            Some("attaching is disabled")
        }
        Some(_) => None,
    };
    danger.map_or(Ok(()), |why| Err(io::Error::other(why)))?;

    let (temporary, trigger) =
        (target.root.locate("/tmp".as_ref())?, format!(".attach_pid{}", target.ns_pid));
    let create = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    rustix::fs::openat(&temporary, &trigger, create, Mode::RUSR)
        .map_err(|_| io::Error::other("its /tmp takes no trigger file"))?;
    let connected = folder.signal(Signal::QUIT).and_then(|()| {
        let attempt = |_| {
            std::thread::sleep(Duration::from_millis(10));
            connect().ok()
        };
        (0..300).find_map(attempt).ok_or_else(|| io::Error::other("it did not answer"))
    });
    rustix::fs::unlinkat(&temporary, &trigger, AtFlags::empty()).ok();
    connected
}

#[test]
fn the_last_mention_of_a_flag_wins() {
    let is_on = |arguments: &str| {
        Flags { arguments: arguments.into(), capabilities: None }.is_on("PreserveFramePointer")
    };
    assert_eq!(
        ["", "-XX:+PreserveFramePointer", "-XX:+PreserveFramePointer -XX:-PreserveFramePointer"]
            .map(is_on),
        [false, true, false]
    );
}
