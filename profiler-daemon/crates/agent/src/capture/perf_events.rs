//! Opens the perf events of one CPU.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};

/// A software event, for all processes.
pub fn open(cpu: u32, attributes: perf::perf_event_attr) -> io::Result<OwnedFd> {
    let mut attributes = perf::perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: perf::PERF_ATTR_SIZE_VER6,
        ..attributes
    };
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are initialised and at least as large as their `size` says.
    match unsafe { perf_event_open(&mut attributes, -1, cpu as i32, -1, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

/// Runs a BPF program at each tick that finds the CPU busy, until the result is dropped.
/// aya's own events cannot leave out the idle ones.
pub fn start_ticks(cpu: u32, period_ns: u64, program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes = perf::perf_event_attr {
        config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = period_ns;
    attributes.set_exclude_idle(1);
    let event = open(cpu, attributes)?;
    // SAFETY: both descriptors are open, and the request takes no pointer.
    match unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(event),
    }
}
