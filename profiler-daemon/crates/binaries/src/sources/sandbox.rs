//! The limits that the helper puts on itself before it reads a byte of its file.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::messages::Request;
use crate::arch;

const MAX_CPU_SECONDS: u64 = 120;
/// The thread that starts the helper may be urgent, and its priority is inherited.
const NICE: i32 = 10;
pub const MAX_REPLY_BYTES: u64 = 32 << 20;

pub fn enter(request: &Request) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"profiler-lines")?;
    // If memory runs out all the same, the kernel should pick this process.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    for (resource, limit) in
        [(Resource::Data, request.max_bytes), (Resource::Cpu, MAX_CPU_SECONDS), (Resource::Core, 0)]
    {
        // This fails only if the limit is lower already.
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).ok();
    }
    rustix::process::setpriority_process(None, NICE).ok();
    if request.is_idle {
        // SAFETY: the call only reads its last argument.
        unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
    }
    hide_paths()
}

/// A file can name others in `.gnu_debuglink` and `.gnu_debugaltlink`, and blazesym would look for
/// those on the host. It opens one only if `stat` has found it, so from here on `stat` finds no path.
fn hide_paths() -> io::Result<()> {
    // These are offsets in `seccomp_data`.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const ARGUMENTS: u32 = 16;
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip_unless = |value, count| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count);
    let allow = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
    let refuse = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOENT as u32, 0, 0);

    let mut filter =
        vec![load(ARCH), instruction(BPF_JMP | BPF_JEQ | BPF_K, arch::SECCOMP_ARCH, 1, 0), refuse];
    filter.push(load(NUMBER));
    for call in arch::LEGACY_PATH_CALLS.into_iter().chain([libc::SYS_readlinkat as u32]) {
        filter.extend([skip_unless(call, 1), refuse]);
    }
    // With `AT_EMPTY_PATH`, these ask about an open file.
    for (call, flags_index) in [(libc::SYS_statx, 2), (libc::SYS_newfstatat, 3)] {
        let has_no_path = instruction(BPF_JMP | BPF_JSET | BPF_K, libc::AT_EMPTY_PATH as u32, 0, 1);
        let flags = load(ARGUMENTS + 8 * flags_index);
        filter.extend([skip_unless(call as u32, 4), flags, has_no_path, allow, refuse]);
    }
    filter.push(allow);

    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which has that many instructions.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
