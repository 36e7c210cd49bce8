//! What the profiler needs from Linux.

mod clock;
pub mod memory;
mod pid_view;
mod proc_dir;
mod root;
mod secret;
pub mod settings;
mod workers;

pub use clock::{Clock, MILLISECOND, SECOND};
pub use pid_view::PidView;
pub use proc_dir::{ProcDir, Region};
pub use root::{Located, Root, RootId};
pub use secret::Secret;
pub use workers::{Bell, Job, Ticket, Workers, lock};
