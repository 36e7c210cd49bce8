//! Settings of this process as a whole.

use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};

/// Returns the limit on open files as it was, for a command to get it back.
pub fn prepare_for_sampling() -> Rlimit {
    forbid_core_dumps();
    // Each binary in use has one descriptor.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    #[cfg(target_env = "gnu")]
    // SAFETY: these only tune the allocator. By default it keeps large freed blocks, in each of many arenas.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
    files
}

/// This holds the allocator's locks, so a thread at low priority must first become urgent.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Copies of other programs' stacks must not end up in a core file. A change of user undoes this.
pub fn forbid_core_dumps() {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
}
