//! What the profiler needs from Linux, with no knowledge of profiles. Not public API.
//!
//! A [`ProcFs`] opens the [`ProcDir`] of a process. From there, its [`Root`] opens the files that
//! the process sees, and cannot be led outside them, and a [`TargetMemory`] reads its memory.
//!
//! Any of those reads can hang, so they run on [`Workers`]. Asking for one gives a [`Job`], and
//! polling the job gives either its result or a [`Pending`], which says when to ask again.
//!
//! Times come from a [`Clock`]. A test can supply the clock and the `/proc` folder, and can run the
//! workers' jobs itself.
//!
//! [`memory`] tells how much room the daemon's cgroup has left, and [`query_memory`] shares that out
//! among queries. [`priority`] keeps sampling ahead of an overloaded host.

mod clock;
mod cpu_limit;
mod job;
mod lock;
pub mod memory;
mod pid_view;
pub mod priority;
mod proc_dir;
mod proc_fs;
pub mod query_memory;
mod root;
mod secret;
pub mod settings;
mod target_memory;
mod waker;
mod workers;

pub use clock::{Clock, MILLISECOND, ManualClock, SECOND};
pub use cpu_limit::{CpuLimit, Throttled};
pub use job::{Job, Pending};
pub use lock::lock;
pub use pid_view::PidView;
pub use proc_dir::{ProcDir, Region};
pub use proc_fs::ProcFs;
pub use root::{Located, Root, RootId};
pub use secret::Secret;
pub use target_memory::{MemoryCopy, TargetMemory};
pub use waker::Waker;
pub use workers::Workers;
