//! Asks a JVM to write its perf map, through HotSpot's attach socket.

use std::{
    io::{self, Read, Write},
    path::Path,
    time::Duration,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags},
    process::{Gid, Signal, Uid},
    thread::{set_thread_res_gid, set_thread_res_uid},
};
use sys::ProcDir;

use super::flags::Flags;
use crate::{socket, target::Target};

/// Returns when the map has been written.
pub fn request_perf_map(target: &Target, folder: &ProcDir, flags: &Flags) -> io::Result<()> {
    as_its_user(folder, || write_perf_map(target, folder, flags))
}

/// The JVM trusts only its own user: in a user namespace, the host's root is not that user.
/// Only the effective ids change, on a thread of its own, so that user still cannot signal us.
fn as_its_user(folder: &ProcDir, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    let effective = |key| {
        folder.status_numbers(key).get(1).copied().ok_or_else(|| io::Error::other("it has ended"))
    };
    let user = effective("Uid")?;
    let group = effective("Gid")?;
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

    let temporary = target.root.locate("/tmp".as_ref())?;
    let trigger = format!(".attach_pid{}", target.ns_pid);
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
