//! The paths on which the daemon and the other commands agree when none is given.

pub const DEFAULT_DATA_DIR: &str = "/var/lib/profiler";
pub const DEFAULT_SOCKET: &str = "/run/profiler/profiler.sock";
